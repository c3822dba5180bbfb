"""The fits of toys: their profile likelihood ratios, and which of them failed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.minimise import Minima
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

FIT_TOLERANCE = 1e-6
"""The accuracy in ln L of a toy's fit: well within what `at_least` takes for a tie."""
# A conditional fit must beat the free one by this much in ln L to count as another minimum.
DEEPER_MINIMUM = 1e-4


def likelihood_ratios(
    model: Model, data: Data, start: Array, values: Sequence[float]
) -> tuple[Array, list[Minima]]:
    """The profile likelihood ratio of each toy, at some values of the parameter of interest.

    Parameters
    ----------
    model
        The model. The range of its parameter of interest bounds the free fits.
    data
        The toys.
    start
        Where the fits start: one point, or one for each toy.
    values
        The values that are tested.

    Returns
    -------
    t
        −2 ln λ, shape (values, toys). It is negative where the best fit is above the value.
    fits
        The free fits, and then the conditional ones at each value.
    """
    fits = [minimise_globally(model, data, start=start, tolerance=FIT_TOLERANCE)]
    for value in values:
        fix = {model.poi: value}
        conditional = minimise_globally(
            model, data, fix=fix, start=fits[-1].x, tolerance=FIT_TOLERANCE
        )
        fits.append(conditional)
    nll = np.array([fit.nll for fit in fits])
    poi_values = np.array([fit.x[:, model.index(model.poi)] for fit in fits])

    # A conditional fit that beats the free one has found the deeper of two minima.
    ranking = nll.copy()
    ranking[0] -= DEEPER_MINIMUM
    deepest = np.argmin(ranking, axis=0)
    toys = np.arange(len(deepest))
    with np.errstate(invalid="ignore"):
        t = np.fmax(2 * (nll[1:] - nll[deepest, toys]), 0)
    return np.where(poi_values[1:] < poi_values[deepest, toys], -t, t), fits


def fit_failures(*fits: Minima) -> dict[str, int]:
    """The numbers of toys with a retried and with a failed fit, for a batch to return to `Toys`.

    A hypothesis that cannot give the toy at all is an answer, not a failure.

    Parameters
    ----------
    *fits
        Each holds one fit of every toy.
    """
    retried = np.any([fit.retried & np.isfinite(fit.nll) for fit in fits], axis=0)
    failed = np.any([~fit.converged & np.isfinite(fit.nll) for fit in fits], axis=0)
    return {"retried_toys": int(retried.sum()), "failed_toys": int(failed.sum())}
