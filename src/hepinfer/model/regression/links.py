"""Links between a predictor η and a mean."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hepinfer.arrays import Array

Derivatives = tuple[Array, Array, Array]
"""A logarithm, its slope in η, and minus its second derivative."""


class Link(NamedTuple):
    """The ``mean`` as a function of η. For a probability, ``logs`` gives ln p and ln(1 − p)."""

    mean: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    logs: Callable[[Array], tuple[Derivatives, Derivatives]] | None = None


def _identity_logs(eta: Array) -> tuple[Derivatives, Derivatives]:
    rise, fall = 1 / eta, 1 / (eta - 1)
    return (np.log(eta), rise, rise * rise), (np.log1p(-eta), fall, fall * fall)


def _probit_logs(eta: Array) -> tuple[Derivatives, Derivatives]:
    def side(z: Array, sign: float) -> Derivatives:
        hazard = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
        return special.log_ndtr(z), sign * hazard, hazard * (hazard + z)

    return side(eta, 1.0), side(-eta, -1.0)


def _cloglog_logs(eta: Array) -> tuple[Derivatives, Derivatives]:
    rate = np.exp(np.minimum(eta, 700.0))
    slope = 1 / special.exprel(rate)
    log_p = np.where(eta < -40, eta, np.log(-np.expm1(-rate)))
    return (log_p, slope, slope * (slope + rate - 1)), (-rate, -rate, rate)


LINKS = {
    "identity": Link(np.positive, np.ones_like, np.positive, _identity_logs),
    "log": Link(np.exp, np.exp, np.log),
    "logit": Link(
        special.expit, lambda eta: special.expit(eta) * special.expit(-eta), special.logit
    ),
    "probit": Link(
        special.ndtr,
        lambda eta: np.exp(-0.5 * eta**2) / math.sqrt(2 * math.pi),
        special.ndtri,
        _probit_logs,
    ),
    "cloglog": Link(
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
        lambda mean: np.log(-np.log1p(-mean)),
        _cloglog_logs,
    ),
}
