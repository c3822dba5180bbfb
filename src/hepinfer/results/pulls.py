"""How far the counts in bins lie from their expectation, in standard deviations."""

from __future__ import annotations

import numpy as np
from scipy.special import gammainc, gammaincc, ndtri, xlogy

from hepinfer.numerics.arrays import Array


@np.errstate(all="ignore")
def poisson_pulls(counts: Array, expected: Array) -> Array:
    """The normal quantile of each count's mid-p value, P(N < n) + P(N = n)/2.

    Unlike (n − ν)/√ν or (n − ν)/√n, it has a mean near 0 and normal tails at any ν.

    Parameters
    ----------
    counts, expected
        The observed and the expected events in each bin.
    """
    is_empty = counts == 0
    less = np.where(is_empty, 0.0, gammaincc(counts, expected))
    at_least = np.where(is_empty, 1.0, gammainc(counts, expected))
    below = (less + gammaincc(counts + 1, expected)) / 2
    above = (at_least + gammainc(counts + 1, expected)) / 2
    pulls = np.where(below < above, ndtri(below), -ndtri(above))
    # Beyond 37σ the tails underflow.
    return np.where(np.isinf(pulls), deviance_pulls(counts, expected), pulls)


@np.errstate(all="ignore")
def deviance_pulls(counts: Array, expected: Array) -> Array:
    """The signed root of each bin's deviance, which is 0 for Asimov data.

    Parameters
    ----------
    counts, expected
        The events in each bin, which need not be whole, and their expectation.
    """
    deviance = 2 * (xlogy(counts, counts / expected) - counts + expected)
    return np.asarray(np.sign(counts - expected) * np.sqrt(np.maximum(deviance, 0)))


@np.errstate(all="ignore")
def weighted_pulls(sums: Array, variances: Array, expected: Array) -> Array:
    """(Σw − ν)/√Σw². An empty bin gets the variance of ν events with the weights of the others.

    Parameters
    ----------
    sums, variances, expected
        Σw, Σw² and the expectation ν in each bin.
    """
    typical = np.abs(expected * np.nansum(variances) / np.nansum(sums))
    return np.asarray((sums - expected) / np.sqrt(np.where(variances > 0, variances, typical)))
