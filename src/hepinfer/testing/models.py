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
# Slopes are small near the best fit, so they are also compared this many widths away.
_FAR = 2.0
# In widths, and in ln L: how far the fit of expected data may be from the point that gave them.
_ASIMOV_TOLERANCE = 0.02


def check_model(model: Model) -> None:
    """Check a model that uses a new term, shape or format, at points near its best fit.

    Batches must equal single points, derivatives must match finite differences, the model must
    pickle (for Dask), and toys must follow the likelihood in mean and in spread. Expected data
    must have their maximum where they were made, and there equal any saturated likelihood.

    Parameters
    ----------
    model
        The model, with data that it fits.
    """
    rng = np.random.default_rng(1)
    x, widths = points_near_best_fit(model, rng)
    _check_values(model, x)
    _check_gradient(model, np.vstack([x, _further_out(model, x[0], widths, rng)]), widths)
    _check_samples(model, x)
    _check_toys(model, x[0], widths, rng)
    _check_expected(model, x[:1], widths)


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


def _further_out(model: Model, x: Array, widths: Array, rng: np.random.Generator) -> Array:
    """Points a few widths from ``x``, as far as they lie well inside what is possible."""
    shifts = _FAR * widths * rng.uniform(-1, 1, (_POINTS, len(x)))
    beyond = x + 2 * shifts
    is_inside = ((model.low <= beyond) & (beyond <= model.high)).all(axis=1)
    return (x + shifts)[is_inside & np.isfinite(model.log_likelihood(beyond))]


def _check_gradient(model: Model, x: Array, widths: Array) -> None:
    gradient = model.gradient(x)[1]
    for i in np.flatnonzero(model.free):
        step = np.zeros_like(widths)
        step[i] = _STEP * widths[i]
        change = (model.log_likelihood(x + step) - model.log_likelihood(x - step)) / (2 * step[i])
        misses = np.abs(gradient[:, i] - change) / (1 / widths[i] + np.abs(change))
        worst = np.argmax(np.nan_to_num(misses, nan=np.inf))
        assert misses[worst] <= _STEP, (
            f"The derivative by {model.names[i]!r} is wrong: it is {gradient[worst, i]:.6g}, "
            f"where finite differences give {change[worst]:.6g}"
        )


def _check_expected(model: Model, x: Array, widths: Array) -> None:
    try:
        asimov = model.expected(x)
    except InputError:  # a model need not have expected data
        return
    pulls = np.abs(model.gradient(x, asimov)[1][0] * widths)[model.free]
    assert (pulls <= _ASIMOV_TOLERANCE).all(), (
        "`expected` is wrong: ln L of the expected data has no maximum at the point that gave "
        f"them, but {pulls.max():.2g} standard deviations away"
    )
    for term, columns, part in zip(model.terms, model.columns, asimov.parts, strict=True):
        saturated = term.saturated(part)
        if saturated is not None:
            excess = saturated[0] - term.log_likelihood(x[:, columns], part)[0]
            assert abs(excess) <= _ASIMOV_TOLERANCE, (
                f"`saturated` of {term.describe()} is wrong: on data that the term predicts "
                f"exactly, it differs from ln L by {excess:.3g}"
            )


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
