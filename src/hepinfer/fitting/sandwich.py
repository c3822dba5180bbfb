"""The covariance of a fit to weighted data (C. Langenbruch, arXiv:1911.01303).

The estimate solves ∂ ln L = 0, so its covariance is H⁻¹ J H⁻¹, where H = −∂² ln L and J is the
variance of the gradient. A true likelihood adds its own H to J, and weighted events add Σ w² s sᵀ,
with the scores s = ∂ ln f.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

# A parameter is on its bound within this share of its width, as in `confirm`.
ON_BOUND = 1e-6
# Differences for second derivatives span this share of a width, as in `Model.hessian`.
STEP = 1e-4
# Data with less than this share of the expected information lack the events that carry it. At 25
# effective events, chance would need a deficit of nearly 4σ.
LEAST_INFORMATION = 0.25


class Calibration(NamedTuple):
    """What the weights do to the profile likelihood of one parameter.

    Attributes
    ----------
    inflation
        Its variance over that which the curvature implies. −2 ln λ over this follows χ².
    events
        The effective number of events behind that variance, whose relative error is 1/√events.
    """

    inflation: float
    events: float


def gradient_variance(model: Model, x: Array, without: Collection[int] = ()) -> Array:
    """J at the point ``x``, shape (P, P).

    Parameters
    ----------
    model, x
        The model, and its best fit.
    without
        The positions of terms to leave out.
    """
    variance = np.diag(model.auxiliary.derivatives(x[None], model.observed.auxiliary)[2][0])
    steps = np.where(model.free, STEP * model.widths(x), 0.0)
    pieces = zip(model.terms, model.columns, model.observed.parts, strict=True)
    for position, (term, own, data) in enumerate(pieces):
        if position in without:
            continue
        if term.weighted:
            rows = term.fluctuations(x[own])[0]
            variance[np.ix_(own, own)] += rows.T @ rows
        else:
            variance[np.ix_(own, own)] += term.hessian(x[own], data, steps[own])
    return np.where(np.outer(model.free, model.free), variance, 0.0)


def sandwich(model: Model, x: Array, inverse_hessian: Array) -> Array:
    """The covariance of the parameters inside their ranges, shape (P, P).

    Parameters
    ----------
    model, x
        The model, and its best fit.
    inverse_hessian
        H⁻¹ of those parameters, with zeros for the others.
    """
    covariance = inverse_hessian @ np.nan_to_num(gradient_variance(model, x)) @ inverse_hessian
    return (covariance + covariance.T) / 2


def inverse_hessian(model: Model, x: Array, including: Collection[int] = ()) -> Array:
    """H⁻¹ of the free parameters that are on no bound, with zeros for the others.

    Parameters
    ----------
    model, x
        The model, and its best fit.
    including
        The positions of parameters that count even on a bound.
    """
    room = np.minimum(x - model.low, model.high - x)
    moving = model.free & (room > ON_BOUND * model.widths(x))
    moving[list(including)] = True
    block = np.ix_(moving, moving)
    hessian = model.hessian(x)[0][block]
    if not (np.isfinite(hessian).all() and (np.linalg.eigvalsh(_scaled(hessian)[0]) > 0).all()):
        hessian = model.curvature(x)[2][0][block]  # on a bound, ln L need not bend downwards
    scaled, units = _scaled(hessian)
    inverse = np.zeros((len(x), len(x)))
    inverse[block] = np.linalg.pinv(scaled, hermitian=True) / units
    return inverse


def _scaled(matrix: Array) -> tuple[Array, Array]:
    """The matrix with a unit diagonal, and what it was divided by."""
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
    units = np.outer(scale, scale)
    return matrix / units, units


def calibration(model: Model, x: Array, name: str) -> Calibration:
    """How to rescale the profile likelihood of a parameter.

    Parameters
    ----------
    model, x
        The model, and its best fit.
    name
        The parameter.
    """
    index = model.index(name)
    response = inverse_hessian(model, x, [index])[index]
    variance = float(response @ np.nan_to_num(gradient_variance(model, x)) @ response)
    if not (variance > 0 and response[index] > 0):
        raise NoAnswerError(
            f"The weighted data do not determine {name!r}. Fix or constrain a parameter (--fix)."
        )
    noise = 0.0
    for term, own in zip(model.terms, model.columns, strict=True):
        if term.weighted:
            rows, events = term.fluctuations(x[own])
            noise += float(np.sum(((rows @ response[own]) ** 2 / variance) ** 2 / events))
    count = 1 / noise if noise else np.inf
    if _lacks_events(model, x, index):
        count = min(count, 1.0)
    return Calibration(variance / float(response[index]), count)


@np.errstate(all="ignore")
def _lacks_events(model: Model, x: Array, index: int) -> bool:
    """Whether the data are all but empty where the model is most sensitive to a parameter.

    Sums over the events cannot show that, and they know no weight for the events that are absent.
    """
    steps = np.where(np.arange(len(x)) == index, STEP * model.widths(x), 0.0)
    missing = 0.0
    for term, own, data in zip(model.terms, model.columns, model.observed.parts, strict=True):
        if term.weighted and index in own:
            at = own.tolist().index(index)
            with contextlib.suppress(InputError):  # a term need not define expected data
                expected = term.fisher(x[None, own])[0, at, at]
                missing += expected - term.hessian(x[own], data, steps[own])[at, at]
    if not missing > 0:
        return False
    observed = model.hessian(x)[0, index, index]
    return bool(observed < LEAST_INFORMATION * (observed + missing))
