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
    """``mean`` of η and its ``inverse``. For a probability, ``logs`` gives ln p and ln(1 − p)."""

    mean: Callable[[Any], Any]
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


def _cloglog_mean(eta: Any) -> Any:
    return -np.expm1(-np.exp(eta))


def _cloglog(mean: Any) -> Any:
    return np.log(-np.log1p(-mean))


LINKS = {
    "identity": Link(np.positive, np.positive, _identity_logs),
    "log": Link(np.exp, np.log),
    "logit": Link(special.expit, special.logit),
    "probit": Link(special.ndtr, special.ndtri, _probit_logs),
    "cloglog": Link(_cloglog_mean, _cloglog, _cloglog_logs),
}
