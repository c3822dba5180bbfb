"""Checks that a model keeps the promises that backends rely on."""

from __future__ import annotations

import pickle

import numpy as np
from numpy.testing import assert_allclose

from hepinfer.errors import InputError
from hepinfer.fitting.profile import best_fit
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

_POINTS = 5
_TOYS = 400


def check_model(model: Model) -> None:
    """Check a model that uses a new term, shape or format, at points near its best fit.

    Batches must equal single points, derivatives must match finite differences, the model must
    pickle (for Dask), and toys must follow the likelihood.
    """
    rng = np.random.default_rng(1)
    best = best_fit(model).x[0]
    widths = np.where(model.free, model.widths(best), 0.0)
    inside = np.clip(best, model.low + widths / 4, model.high - widths / 4)
    x = inside + widths * rng.uniform(-0.1, 0.1, (_POINTS, len(best)))
    value, gradient = model.gradient(x)
    assert np.isfinite(value).all(), "ln L is not finite near the best fit"
    singly = [model.log_likelihood(point)[0] for point in x]
    assert_allclose(model.log_likelihood(x), singly, 1e-10, 1e-10, err_msg="A batch differs")
    assert_allclose(value, singly, 1e-10, 1e-10, err_msg="`gradient` gives another ln L")
    copied = pickle.loads(pickle.dumps(model))
    assert_allclose(copied.log_likelihood(x), singly, 1e-10, 1e-10, err_msg="A copy differs")
    for i in np.flatnonzero(model.free):
        step = 1e-3 * widths * (np.arange(len(best)) == i)
        change = (model.log_likelihood(x + step) - model.log_likelihood(x - step)) / 2e-3
        message = f"The derivative by {model.names[i]!r} is wrong"
        assert_allclose(gradient[:, i] * widths[i], change, 1e-3, 1e-3, err_msg=message)
    for term, columns in zip(model.terms, model.columns, strict=True):
        if bins := term.poisson_bins:
            by_sample = np.concatenate([y.sum(axis=1) for y in bins.yields(x[:, columns])], axis=1)
            rates = bins.rates(x[:, columns])
            assert_allclose(by_sample, rates, 1e-9, 1e-9, err_msg="The samples do not add up")
    _check_toys(model, x[0], rng)


def _check_toys(model: Model, x: Array, rng: np.random.Generator) -> None:
    """The score has zero mean if, and almost only if, toys follow the likelihood."""
    try:
        toys = model.simulate(x, rng, _TOYS)
    except InputError:  # a model need not simulate
        return
    scores = model.gradient(x, toys)[1][:, model.free]
    allowed = 5 * scores.std(axis=0) / np.sqrt(_TOYS) + 1e-9
    assert np.all(np.abs(scores.mean(axis=0)) <= allowed), "Toys do not follow the likelihood"
