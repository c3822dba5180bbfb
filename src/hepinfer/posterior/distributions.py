"""Distributions of one variable, and those of them that have a closed form."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.numerics.arrays import Array
from hepinfer.results.curve import Density

# The probability left out at each end in a search, since an endless range has no last point.
EDGE = 1e-8
# A mode with less probability than this between it and a bound is on that bound.
_MODE_ON_BOUND = 1e-5
# Enough for a smooth plot of one mode.
_CURVE_POINTS = 200
# Safely above the smallest double, near which the incomplete gamma function loses its digits.
_LEAST_SHARE = 1e-250


class Distribution(abc.ABC):
    """A normalised density between ``low`` and ``high``.

    Attributes
    ----------
    low, high
        The ends of its range, which may be infinite.
    log_mass
        The logarithm of the integral by which it was normalised.
    accuracy
        The numerical error of its cumulative probabilities.
    """

    low: float
    high: float
    log_mass: float
    accuracy: float = 1e-13

    @abc.abstractmethod
    def log_density(self, x: Array) -> Array:
        """The logarithm of the normalised density.

        Parameters
        ----------
        x
            An array of values within the range.
        """

    @abc.abstractmethod
    def quantile(self, p: Any) -> Array:
        """The values below which lie given probabilities.

        Parameters
        ----------
        p
            One probability, or an array of them.
        """

    def error(self, x: float) -> float:
        """The numerical error of a quantile.

        Parameters
        ----------
        x
            Its value.
        """
        if x in (self.low, self.high):
            return 0.0
        return float(self.accuracy * np.exp(-self.log_density(np.array([x]))[0]) + 1e-14 * abs(x))

    def mode(self) -> float:
        """Where the density is highest."""
        return self._mode_between(EDGE, 1 - EDGE)

    def _mode_between(self, first: float, last: float) -> float:
        """The mode between two cumulative probabilities, from grids that each zoom in 16-fold."""
        p = np.linspace(first, last, 257)
        for _ in range(5):
            best = int(np.argmax(self.log_density(self.quantile(p))))
            p = np.linspace(p[max(best - 1, 0)], p[min(best + 1, len(p) - 1)], 33)
        return self._quantile_or_bound(p[len(p) // 2], _MODE_ON_BOUND)

    def shortest(self, cl: float) -> tuple[float, float]:
        """The shortest interval of a given probability. Its ends are equally dense, or on a bound.

        Parameters
        ----------
        cl
            That probability.
        """
        # p is the probability below the interval. A coarse grid finds the shortest roughly.
        p = np.linspace(EDGE, 1 - EDGE, 129) * (1 - cl)
        best = int(np.argmin(self.quantile(p + cl) - self.quantile(p)))
        left = p[max(best - 1, 0)]
        right = p[min(best + 1, len(p) - 1)]
        # The length is flat there, so finer grids look for equal densities instead.
        for _ in range(7):
            p = np.linspace(left, right, 41)
            lower, upper = self.log_density(self.quantile([p, p + cl]))
            past = int(np.argmax(np.append(lower >= upper, True)))
            left = p[max(past - 1, 0)]
            right = p[min(past, len(p) - 1)]
        edge = 2 * EDGE * (1 - cl)
        below = left
        if left < edge:
            below = 0.0
        elif left > 1 - cl - edge:
            below = 1 - cl
        low = self._quantile_or_bound(below, edge / 4)
        high = self._quantile_or_bound(below + cl, edge / 4)
        return low, high

    def highest(self, cl: float) -> tuple[float, ...]:
        """The ends of all pieces of the region of highest density, in order.

        Parameters
        ----------
        cl
            The probability that the region holds.
        """
        return self.shortest(cl)

    def _quantile_or_bound(self, p: float, edge: float) -> float:
        """The quantile; or a finite bound, if less probability than ``edge`` lies between them."""
        if p < edge and math.isfinite(self.low):
            return self.low
        if p > 1 - edge and math.isfinite(self.high):
            return self.high
        return float(self.quantile(p))

    @np.errstate(all="ignore")
    def for_plot(self, log_prior: Callable[[Array], Array]) -> Density:
        """This distribution as a posterior beside its prior, for the ``density`` of a result.

        Parameters
        ----------
        log_prior
            ln of the prior for an array of values, up to a constant.
        """
        low, high = self.quantile([1e-4, 1 - 1e-4])
        if low - self.low < 0.2 * (high - low):  # a nearby bound is shown
            low = self.low
        # Modes that are far apart are narrow on the plot, and need more points.
        narrowest = np.diff(self.quantile(np.linspace(0.05, 0.95, 10))).min()
        is_narrow = high - low > _CURVE_POINTS * narrowest
        count = _CURVE_POINTS * (5 if is_narrow else 1)
        values = low + (high - low) * (np.arange(count) + 0.5) / count
        return Density(
            values=tuple(values.tolist()),
            posterior=tuple(np.exp(self.log_density(values)).tolist()),
            prior=curve(log_prior(values), values),
        )


class Uniform(Distribution):
    """Constant on a finite range."""

    def __init__(self, low: float, high: float) -> None:
        self.low = low
        self.high = high
        self.log_mass = math.log(high - low)

    def log_density(self, x: Array) -> Array:
        return np.full(np.shape(x), -self.log_mass)

    def quantile(self, p: Any) -> Array:
        return self.low + np.asarray(p) * (self.high - self.low)


class TruncatedNormal(Distribution):
    """exp(−(x − mean)² / 2σ²) on a range, however far out in its tail."""

    def __init__(self, mean: float, sigma: float, low: float, high: float) -> None:
        self.mean = mean
        self.sigma = sigma
        self.low = low
        self.high = high
        # Mirrored if need be, so that the range lies where Φ is small and exact.
        self._side = -1.0 if low > mean else 1.0
        self._ends = special.log_ndtr(self._side * (np.array([low, high]) - mean) / sigma)
        inside = self._ends.max() + math.log(-math.expm1(self._ends.min() - self._ends.max()))
        self.log_mass = float(inside) + math.log(math.sqrt(2 * math.pi) * sigma)

    def log_density(self, x: Array) -> Array:
        return -0.5 * ((x - self.mean) / self.sigma) ** 2 - self.log_mass

    def quantile(self, p: Any) -> Array:
        p = np.asarray(p)
        with np.errstate(divide="ignore"):
            below = np.logaddexp(np.log1p(-p) + self._ends[0], np.log(p) + self._ends[1])
        pull = self._side * special.ndtri_exp(np.minimum(below, 0))
        return np.clip(self.mean + self.sigma * pull, self.low, self.high)


class TruncatedGamma(Distribution):
    """y^(shape − 1) exp(−y) on a range, for y = (x − origin) / scale.

    It can be used only if `is_valid`.

    Parameters
    ----------
    shape, scale, origin
        As in that formula.
    low, high
        The range of x, from ``origin`` up.
    """

    def __init__(
        self, shape: float, scale: float, low: float, high: float, origin: float = 0.0
    ) -> None:
        self.shape = shape
        self.scale = scale
        self.origin = origin
        self.low = low
        self.high = high
        ends = (np.array([low, high]) - origin) / scale
        upper = ends[0] > shape  # the tail that is small there keeps its digits
        self._inverse = special.gammainccinv if upper else special.gammaincinv
        self._ends = (special.gammaincc if upper else special.gammainc)(shape, ends)
        self._share = float(abs(self._ends[1] - self._ends[0]))
        smallest = math.ulp(0.0)
        self.log_mass = math.log(scale * self._share or smallest) + math.lgamma(shape)
        self.accuracy = 1e-13 * (1 + ends[0]) * self._ends.max() / (self._share or smallest)

    @property
    def is_valid(self) -> bool:
        """Whether the range holds enough of the whole gamma distribution not to underflow."""
        return self._share > _LEAST_SHARE

    def log_density(self, x: Array) -> Array:
        y = (x - self.origin) / self.scale
        return special.xlogy(self.shape - 1, y) - y - self.log_mass

    def quantile(self, p: Any) -> Array:
        tail = self._ends[0] + np.asarray(p) * (self._ends[1] - self._ends[0])
        x = self.origin + self.scale * self._inverse(self.shape, tail)
        return np.clip(x, self.low, self.high)


class ImproperError(NoAnswerError):
    """A density has no finite integral, so no other method will do better."""


@np.errstate(all="ignore")
def curve(log_density: Array, values: Array) -> tuple[float, ...]:
    """A density with unit area over the values that a plot shows.

    Parameters
    ----------
    log_density
        Its logarithm at each value, up to a constant.
    values
        Evenly spaced.
    """
    return tuple(np.nan_to_num(special.softmax(log_density) / (values[1] - values[0])).tolist())
