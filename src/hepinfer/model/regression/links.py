"""Links between a predictor η and a mean."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hepinfer.numerics.arrays import Array

Derivatives = tuple[Array, Array, Array]
"""A logarithm, its slope in η, and minus its second derivative."""

# Just short of where exp(η) overflows.
_LARGEST_ETA = 700.0
# Below this η, ln(1 − exp(−exp(η))) equals η to a double's precision.
_LINEAR_BELOW = -40.0


class Link(NamedTuple):
    """The ``mean`` as a function of η.

    For a probability p, ``log_chance(eta, y)`` gives ln p where y is 1, and ln(1 − p) where 0.
    """

    mean: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_chance: Callable[[Array, Any], Derivatives] | None = None


def _identity(eta: Array, y: Any) -> Derivatives:
    signed_chance = eta + (y - 1)
    slope = 1 / signed_chance
    return np.log(np.abs(signed_chance)), slope, slope * slope


def _probit(eta: Array, y: Any) -> Derivatives:
    sign = 2 * y - 1
    z = sign * eta
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
    return special.log_ndtr(z), sign * hazard, hazard * (hazard + z)


def _cloglog(eta: Array, y: Any) -> Derivatives:
    rate = np.exp(np.minimum(eta, _LARGEST_ETA))
    slope = 1 / special.exprel(rate)
    log_p = np.where(eta < _LINEAR_BELOW, eta, np.log(-np.expm1(-rate)))
    weight = np.where(y, slope * (slope + rate - 1), rate)
    return np.where(y, log_p, -rate), np.where(y, slope, -rate), weight


LINKS = {
    "identity": Link(np.positive, np.ones_like, np.positive, _identity),
    "log": Link(np.exp, np.exp, np.log),
    "logit": Link(
        special.expit, lambda eta: special.expit(eta) * special.expit(-eta), special.logit
    ),
    "probit": Link(
        special.ndtr,
        lambda eta: np.exp(-0.5 * eta**2) / math.sqrt(2 * math.pi),
        special.ndtri,
        _probit,
    ),
    "cloglog": Link(
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
        lambda mean: np.log(-np.log1p(-mean)),
        _cloglog,
    ),
}
