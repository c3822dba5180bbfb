"""Conversions between p-values and significances, exact far into the tails."""

from __future__ import annotations

import math
from statistics import NormalDist

BAND_SIGMAS = (-2, -1, 0, 1, 2)
"""The quantiles of an expected band, in standard deviations."""


def log_tail(z: float) -> float:
    """ln(1 − Φ(z))."""
    from scipy.special import log_ndtr

    return float(log_ndtr(-z))


def z_of_log_tail(log_p: float) -> float:
    """Φ⁻¹(1 − p), from ln p."""
    from scipy.special import ndtri_exp

    return -float(ndtri_exp(log_p)) + 0.0


def sigmas(cl: float) -> float:
    """The half-width, in standard deviations, of the central interval of probability ``cl``."""
    return -NormalDist().inv_cdf((1 - cl) / 2)


BAND_QUANTILES = tuple(math.erfc(-sigma / math.sqrt(2)) / 2 for sigma in BAND_SIGMAS)
