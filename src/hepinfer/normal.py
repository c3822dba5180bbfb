"""Conversions between p-values and significances, exact far into the tails."""

from __future__ import annotations

import math
from statistics import NormalDist

__all__ = ["BAND_QUANTILES", "BAND_SIGMAS", "log_tail", "sigmas", "z_of_log_tail"]

BAND_SIGMAS = (-2, -1, 0, 1, 2)
"""The quantiles of an expected band, in standard deviations."""
# Within these, p is far from underflow, and a short run is spared the import of scipy.special.
_MODERATE_Z = 20.0
_MODERATE_LOG_P = -200.0  # about ln p at that Z


def log_tail(z: float) -> float:
    """ln(1 − Φ(z)).

    Parameters
    ----------
    z
        A significance, in standard deviations.
    """
    if z < 0:
        return math.log1p(-math.erfc(-z / math.sqrt(2)) / 2)
    if z < _MODERATE_Z:
        return math.log(math.erfc(z / math.sqrt(2)) / 2)
    from scipy.special import log_ndtr

    return float(log_ndtr(-z))


def z_of_log_tail(log_p: float) -> float:
    """Φ⁻¹(1 − p), from ln p.

    Parameters
    ----------
    log_p
        The natural logarithm of a one-sided p-value.
    """
    if -math.log(2) <= log_p < 0:
        return NormalDist().inv_cdf(-math.expm1(log_p))
    if _MODERATE_LOG_P < log_p < 0:
        return -NormalDist().inv_cdf(math.exp(log_p)) + 0.0
    from scipy.special import ndtri_exp

    return -float(ndtri_exp(log_p)) + 0.0


def sigmas(cl: float) -> float:
    """The half-width, in standard deviations, of the central interval of probability ``cl``.

    Parameters
    ----------
    cl
        A probability between 0 and 1; 0.6827 gives 1.
    """
    return -NormalDist().inv_cdf((1 - cl) / 2)


BAND_QUANTILES = tuple(math.erfc(-sigma / math.sqrt(2)) / 2 for sigma in BAND_SIGMAS)
"""The probability below each of `BAND_SIGMAS`."""
