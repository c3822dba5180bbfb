"""Checks that a model keeps the promises that backends rely on."""

from __future__ import annotations

import pickle

import numpy as np
from numpy.testing import assert_allclose

from hepinfer.errors import InputError
from hepinfer.fitting.profile import best_fit
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.testing.failures import checking

# More than one point shows a mix-up of rows; each further one only costs time.
_POINTS = 5
# With so many toys, a bias of a quarter of a standard deviation fails.
_TOYS = 400
# More than for a backend's claim, since a model may have hundreds of parameters to test.
_TOY_SIGMAS = 5
# The same sum in another order differs by less than this.
_ROUNDING = 1e-10
# In widths of a parameter: the step of a finite difference, and the error allowed in its slope.
_STEP = 1e-3


def check_model(model: Model) -> None:
    """Check a model that uses a new term, shape or format, at points near its best fit.

    Batches must equal single points, derivatives must match finite differences, the model must
    pickle (for Dask), and toys must follow the likelihood in mean and in spread.

    Parameters
    ----------
    model
        The model, with data that it fits.
    """
    rng = np.random.default_rng(1)
    x, widths = points_near_best_fit(model, rng)
    _check_values(model, x)
    _check_gradient(model, x, widths)
    _check_samples(model, x)
    _check_toys(model, x[0], widths, rng)


def points_near_best_fit(model: Model, rng: np.random.Generator) -> tuple[Array, Array]:
    """A few points of ``model`` drawn by ``rng``, and each parameter's width, 0 if it is fixed."""
    best = best_fit(model).x[0]
    widths = np.where(model.free, model.widths(best), 0.0)
    inside = np.clip(best, model.low + widths / 4, model.high - widths / 4)
    return inside + widths * rng.uniform(-0.1, 0.1, (_POINTS, len(best))), widths


def _check_values(model: Model, x: Array) -> None:
    singly = [model.log_likelihood(point)[0] for point in x]
    assert np.isfinite(singly).all(), "ln L is not finite near the best fit"
    with checking("The model must pickle, for Dask"):
        copied = pickle.loads(pickle.dumps(model))
    for message, values in (
        ("A batch differs from its single points", model.log_likelihood(x)),
        ("`gradient` gives another ln L", model.gradient(x)[0]),
        ("A pickled copy differs", copied.log_likelihood(x)),
    ):
        assert_allclose(values, singly, _ROUNDING, _ROUNDING, err_msg=message)


def _check_gradient(model: Model, x: Array, widths: Array) -> None:
    gradient = model.gradient(x)[1]
    for i in np.flatnonzero(model.free):
        step = np.zeros_like(widths)
        step[i] = _STEP * widths[i]
        change = (model.log_likelihood(x + step) - model.log_likelihood(x - step)) / (2 * _STEP)
        message = f"The derivative by {model.names[i]!r} is wrong"
        assert_allclose(gradient[:, i] * widths[i], change, _STEP, _STEP, err_msg=message)


def _check_samples(model: Model, x: Array) -> None:
    for term, columns in zip(model.terms, model.columns, strict=True):
        if bins := term.poisson_bins:
            by_sample = np.concatenate([y.sum(axis=1) for y in bins.yields(x[:, columns])], axis=1)
            rates = bins.rates(x[:, columns])
            assert_allclose(by_sample, rates, 1e-9, 1e-9, err_msg="The samples do not add up")


def _check_toys(model: Model, x: Array, widths: Array, rng: np.random.Generator) -> None:
    """Bartlett's identities: the score has mean 0, and its variance is the mean curvature."""
    try:
        toys = model.simulate(x, rng, _TOYS)
    except InputError:  # a model need not simulate
        return
    scores = model.gradient(x, toys)[1][:, model.free]
    assert _has_zero_mean(scores), (
        "Toys do not follow the likelihood: they are biased, or ln L lacks a part of its "
        "normalisation that depends on the parameters"
    )
    # One direction, in which every free parameter moves by its width, stands for them all.
    direction = widths[model.free]
    slopes = scores @ direction
    further = model.gradient(x + _STEP * widths, toys)[1][:, model.free] @ direction
    curvatures = (slopes - further) / _STEP
    assert _has_zero_mean(slopes**2 - curvatures), (
        "Toys do not follow the likelihood: their spread is "
        f"{np.sqrt(np.mean(slopes**2) / abs(curvatures.mean())):.2g} times what ln L implies"
    )


def _has_zero_mean(values: Array) -> bool:
    allowed = _TOY_SIGMAS * values.std(axis=0) / np.sqrt(len(values)) + _ROUNDING
    return bool(np.all(np.abs(values.mean(axis=0)) <= allowed))
