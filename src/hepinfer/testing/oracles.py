"""The right answers for the example models, from closed forms and plain sums."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammainc, gammaincinv, ndtr, ndtri, pdtr

from hepinfer.numerics.arrays import Array
from hepinfer.testing import examples

# Enough to average a Poisson tail over a background error as wide as the count's own.
_HERMITE_NODES = 41
# Quantiles from a sum over so many cells are right to a small share of any tolerance.
_CELLS = 20_000


@dataclass(frozen=True)
class Reading:
    """A Gaussian measurement ``estimate`` ± ``sigma`` of a signal that is at least 0."""

    estimate: float
    sigma: float

    def p_value(self) -> float:
        """The probability of so high a reading without a signal."""
        return float(ndtr(-self.estimate / self.sigma))

    def limit(self, cl: float, modified: bool = True) -> float:
        """The limit at level ``cl``: CLs or a flat prior if ``modified``, and else Neyman's."""
        power = ndtr(self.estimate / self.sigma) if modified else 1.0
        return float(self.estimate - self.sigma * ndtri((1 - cl) * power))

    def fluctuated(self, sigmas: float) -> Reading:
        """The reading of no signal, ``sigmas`` above its median."""
        return Reading(sigmas * self.sigma, self.sigma)

    def log_bayes_factor(self, high: float) -> float:
        """ln B10 for a signal that is uniform from 0 to ``high``."""
        z = self.estimate / self.sigma
        inside = ndtr(high / self.sigma - z) - ndtr(-z)
        return math.log(inside * self.sigma * math.sqrt(2 * math.pi) / high) + z**2 / 2


@dataclass(frozen=True)
class Count:
    """A Poisson count over a ``background`` with a Gaussian ``error``, which is averaged over."""

    observed: float
    background: float
    error: float = 0.0

    @property
    def estimate(self) -> float:
        """The best-fitting signal."""
        return self.observed - self.background

    @property
    def sigma(self) -> float:
        """Its standard error."""
        return math.sqrt(self.observed + self.error**2)

    def _at_most(self, count: float, signal: float) -> float:
        nodes, weights = _hermite_rule()
        means = signal + self.background + self.error * nodes
        return float(np.average(pdtr(count, means), weights=weights))

    def p_value(self) -> float:
        """The probability of at least this count without a signal."""
        return 1 - self._at_most(self.observed - 1, 0)

    def limit(self, cl: float, modified: bool = True) -> float:
        """The limit at level ``cl``: CLs or a flat prior if ``modified``, and else Neyman's."""
        power = self._at_most(self.observed, 0) if modified else 1.0

        def above_level(signal: float) -> float:
            return self._at_most(self.observed, signal) - (1 - cl) * power

        return float(brentq(above_level, -self.background / 2, self.observed))

    def fluctuated(self, sigmas: float) -> Count:
        """The count of no signal, ``sigmas`` above its median."""
        spread = math.sqrt(self.background + self.error**2)
        return Count(round(self.background + sigmas * spread), self.background, self.error)

    def log_bayes_factor(self, high: float) -> float:
        """ln B10 over a known background, for a signal that is uniform from 0 to ``high``."""
        n = self.observed
        b = self.background
        inside = gammainc(n + 1, b + high) - gammainc(n + 1, b)
        return math.log(inside / high) - (n * math.log(b) - b - math.lgamma(n + 1))

    def credible_limit(self, cl: float, mean: float, sd: float) -> float:
        """The ``cl`` quantile over a known background, for a prior N(``mean``, ``sd``)."""
        edges = np.linspace(0, mean + 10 * sd, _CELLS + 1)
        signal = (edges[1:] + edges[:-1]) / 2
        log_likelihood = self.observed * np.log(signal + self.background) - signal
        log_posterior = log_likelihood - ((signal - mean) / sd) ** 2 / 2
        return grid_quantile(edges, log_posterior, cl)


@dataclass(frozen=True)
class KnownDistribution:
    """A posterior's mean, standard deviation, and quantiles at −1σ, the median and +1σ."""

    mean: float
    sd: float
    quantiles: tuple[float, ...]


def normal(reading: Reading) -> KnownDistribution:
    """The posterior of a ``reading`` far from any bound."""
    quantiles = tuple(reading.estimate + z * reading.sigma for z in (-1, 0, 1))
    return KnownDistribution(reading.estimate, reading.sigma, quantiles)


def gamma(shape: float, scale: float = 1.0) -> KnownDistribution:
    """The gamma distribution of this ``shape`` and ``scale``: a count without a background."""
    quantiles = tuple(scale * float(gammaincinv(shape, ndtr(z))) for z in (-1, 0, 1))
    return KnownDistribution(shape * scale, math.sqrt(shape) * scale, quantiles)


def grid_quantile(edges: Array, log_density: Array, level: float) -> float:
    """The ``level`` quantile of a ``log_density`` in the equal cells between ``edges``."""
    cumulative = np.cumsum(np.exp(log_density - log_density.max()))
    return float(np.interp(level * cumulative[-1], cumulative, edges[1:]))


def line_posterior(
    slope_mean: float = 0.0, slope_sd: float = examples.LINE_PRIOR
) -> tuple[Array, Array]:
    """Mean and covariance of intercept and slope, for a prior N(``slope_mean``, ``slope_sd``)."""
    design = np.stack([np.ones_like(examples.LINE_X), examples.LINE_X], axis=1)
    prior_precision = np.diag([examples.LINE_PRIOR**-2, slope_sd**-2])
    covariance = np.linalg.inv(design.T @ design + prior_precision)
    mean = covariance @ (design.T @ examples.LINE_Y + prior_precision @ [0.0, slope_mean])
    return mean, covariance


def slope(mean: float = 0.0, sd: float = examples.LINE_PRIOR) -> Reading:
    """The posterior of the line's slope, for a prior N(``mean``, ``sd``)."""
    centre, covariance = line_posterior(mean, sd)
    return Reading(float(centre[1]), math.sqrt(covariance[1, 1]))


def line_log_bayes_factor() -> float:
    """Savage and Dickey: the prior over the posterior density of the slope, at 0."""
    found = slope()
    return math.log(found.sigma / examples.LINE_PRIOR) + (found.estimate / found.sigma) ** 2 / 2


def global_p(local_z: float) -> float:
    """Rice's formula for the spectrum; within a few percent for a ``local_z`` above 3."""
    length = np.ptp(examples.MASSES) / (math.sqrt(2) * examples.PEAK_WIDTH)
    return float(ndtr(-local_z) + length / (2 * math.pi) * math.exp(-(local_z**2) / 2))


@functools.cache
def _hermite_rule() -> tuple[Array, Array]:
    return np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)
