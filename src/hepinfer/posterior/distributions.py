"""Distributions of one variable, in closed form or integrated from a log density."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import bracketed_newton
from hepinfer.posterior.highest import level_holding

_EDGE = 1e-8
# Tabulated ln density is off by at most this many times the accuracy of its integral, or by the
# floor. A shallower valley splits no interval.
_DENSITY_ERROR = 1e3
_DENSITY_FLOOR = 1e-7
# Each round puts this many points between the two that bracket an end of a piece.
_REFINEMENTS = 4
_REFINING_POINTS = 32


class Distribution(abc.ABC):
    """A normalised density between ``low`` and ``high``.

    Attributes
    ----------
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
        """The logarithm of the normalised density."""

    @abc.abstractmethod
    def quantile(self, p: Any) -> Array:
        """The values below which lie the probabilities ``p``."""

    def error(self, x: float) -> float:
        """The numerical error of a quantile at ``x``."""
        if x in (self.low, self.high):
            return 0.0
        return float(self.accuracy * np.exp(-self.log_density(np.array([x]))[0]) + 1e-14 * abs(x))

    def mode(self) -> float:
        """Where the density is highest."""
        return self._mode_between(_EDGE, 1 - _EDGE)

    def _mode_between(self, first: float, last: float) -> float:
        p = np.linspace(first, last, 257)
        for _ in range(5):
            best = int(np.argmax(self.log_density(self.quantile(p))))
            p = np.linspace(p[max(best - 1, 0)], p[min(best + 1, len(p) - 1)], 33)
        return self._snapped(p[16], 1e-5)

    def shortest(self, cl: float) -> tuple[float, float]:
        """The shortest interval that holds ``cl``: its ends are equally dense, or on a bound."""
        p = np.linspace(_EDGE, 1 - _EDGE, 129) * (1 - cl)
        best = int(np.argmin(self.quantile(p + cl) - self.quantile(p)))
        left = p[max(best - 1, 0)]
        right = p[min(best + 1, len(p) - 1)]
        for _ in range(7):
            p = np.linspace(left, right, 41)
            lower, upper = self.log_density(self.quantile([p, p + cl]))
            past = int(np.argmax(np.append(lower >= upper, True)))
            left = p[max(past - 1, 0)]
            right = p[min(past, len(p) - 1)]
        edge = 2 * _EDGE * (1 - cl)
        below = 0.0 if left < edge else 1 - cl if left > 1 - cl - edge else left
        return self._snapped(below, edge / 4), self._snapped(below + cl, edge / 4)

    def highest(self, cl: float) -> tuple[float, ...]:
        """The ends of all pieces of the region of highest density that holds ``cl``, in order."""
        return self.shortest(cl)

    def _snapped(self, p: float, edge: float) -> float:
        if p < edge and math.isfinite(self.low):
            return self.low
        return self.high if p > 1 - edge and math.isfinite(self.high) else float(self.quantile(p))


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

    Valid where `inside`, the share of the whole gamma distribution in the range, does not vanish.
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
        self.inside = float(abs(self._ends[1] - self._ends[0]))
        self.log_mass = math.log(scale * self.inside or 5e-324) + math.lgamma(shape)
        self.accuracy = 1e-13 * (1 + ends[0]) * self._ends.max() / (self.inside or 5e-324)

    def log_density(self, x: Array) -> Array:
        y = (x - self.origin) / self.scale
        return special.xlogy(self.shape - 1, y) - y - self.log_mass

    def quantile(self, p: Any) -> Array:
        tail = self._ends[0] + np.asarray(p) * (self._ends[1] - self._ends[0])
        x = self.origin + self.scale * self._inverse(self.shape, tail)
        return np.clip(x, self.low, self.high)


class ImproperError(NoAnswerError):
    """A density has no finite integral, so no other method will do better."""


_IMPROPER = (
    "The posterior is improper: it has no finite, positive integral. "
    "Use a proper prior that allows the data, such as uniform:LOW:HIGH."
)
_ORDER = 16
_NODES = chebyshev.chebpts2(_ORDER + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _ORDER)).T
_TO_INTEGRAL = chebyshev.chebint(np.eye(_ORDER + 1), lbnd=-1).T
_FURTHEST = 690.0


class Tabulated(Distribution):
    """Any density, as Chebyshev series on panels that are halved until they agree with it.

    It works in ln f, on a logarithmic (or logistic) axis where the range ends, so neither huge
    counts, singular ends nor long tails cost accuracy.

    Parameters
    ----------
    log_density
        ln f for an array of values, up to a constant.
    landmarks
        Values that span the bulk. Panels grow outwards from them until f is negligible.
    tolerance
        The wanted error of cumulative probabilities. `accuracy` says what was reached.
    floor
        An endless tail is cut where it holds less than this probability in a factor e.
    """

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        low: float,
        high: float,
        landmarks: Iterable[float] = (),
        tolerance: float = 1e-11,
        max_panels: int = 600,
        floor: float = 0.0,
    ) -> None:
        self.low = low
        self.high = high
        self._floor = floor
        marks = np.array([x for x in landmarks if low < x < high])
        self._centre = float(np.median(marks)) if len(marks) else 0.0
        offsets = np.abs(marks - self._centre)
        self._width = float(offsets[offsets > 0].min()) if offsets.any() else 1.0
        breaks = np.unique(self._to_axis(marks)) if len(marks) else np.zeros(1)
        breaks = breaks if len(breaks) > 1 else breaks[0] + np.array([-1.0, 0.0, 1.0])
        self._panels = np.empty((0, 2))
        self._logs = np.empty((0, _ORDER + 1))
        self._overflows: list[float] = []
        wanted = np.column_stack([breaks[:-1], breaks[1:]])
        with np.errstate(all="ignore"):
            while len(wanted):
                self._add(wanted, log_density)
                wanted = self._next(tolerance, len(self._panels) < max_panels)
        self._cumulative = self._integral @ chebyshev.chebvander(_NODES, _ORDER + 1).T
        self._before = self._past[0] + np.append(0, np.cumsum(self._cumulative[:-1, -1]))
        if self._overflows:  # a density must not end merely where its formula overflows
            ends = self._to_axis(self.quantile([[1e-6], [1 - 1e-6]]))
            if np.abs(self._to_axis(np.array(self._overflows)) - ends).min() < 0.1:
                raise ImproperError(_IMPROPER)

    def _to_axis(self, x: Array) -> Array:
        if self.low == -math.inf and self.high == math.inf:
            return np.arcsinh((x - self._centre) / self._width)
        with np.errstate(divide="ignore"):
            above = np.log(x - self.low) if self.low > -math.inf else 0.0
            return above - (np.log(self.high - x) if self.high < math.inf else np.zeros_like(x))

    def _from_axis(self, y: Array) -> tuple[Array, Array]:
        """The values, and ln dx/dy."""
        if self.low == -math.inf and self.high == math.inf:
            return self._centre + self._width * np.sinh(y), np.log(self._width * np.cosh(y))
        if self.high == math.inf:
            return self.low + np.exp(y), y
        if self.low == -math.inf:
            return self.high - np.exp(-y), -y
        span = self.high - self.low
        near = span * special.expit(-np.abs(y))
        slope = math.log(span) + special.log_expit(y) + special.log_expit(-y)
        return np.where(y < 0, self.low + near, self.high - near), slope

    def _add(self, panels: Array, log_density: Callable[[Array], Array]) -> None:
        x, slope = self._from_axis(panels.mean(axis=1)[:, None] + np.diff(panels) / 2 * _NODES)
        distinct, where = np.unique(x, return_inverse=True)
        logs = log_density(distinct)[where].reshape(x.shape) + slope
        self._overflows += x[(logs == np.inf) & (self.low < x) & (x < self.high)].tolist()
        logs = np.where(logs < np.inf, logs, -np.inf)
        panels = np.vstack([self._panels, panels])
        logs = np.vstack([self._logs, logs])
        order = np.argsort(panels[:, 0])
        self._panels = panels[order]
        self._logs = logs[order]

    def _next(self, tolerance: float, may_split: bool) -> Array:
        """Normalise what is known, and return the panels still to be evaluated."""
        peak = self._logs.max()
        half = np.diff(self._panels) / 2
        values = np.nan_to_num(np.exp(self._logs - peak))
        series = values @ _TO_SERIES
        past = np.array([self._tail(values, 0), self._tail(values, -1)])
        mass = (series @ _TO_INTEGRAL * half).sum() + past.sum()
        self._past = past / mass
        self._series = series / mass
        self._integral = series @ _TO_INTEGRAL * half / mass
        self.log_mass = float(peak + np.log(mass))
        errors = np.abs(self._series[:, -2:]).sum(axis=1) * half[:, 0] / 4
        self.accuracy = float(errors.sum()) + tolerance / 10
        # No panel can beat the rounding of a large logarithm.
        split = (errors > max(tolerance / 4, 2e-16 * abs(peak))) & (half[:, 0] > 1e-13) & may_split
        middle = self._panels[split].mean(axis=1)
        wanted = [np.c_[self._panels[split, 0], middle], np.c_[middle, self._panels[split, 1]]]
        for end, sign in ((0, -1), (-1, 1)):
            edge = self._panels[end, end]
            negligible = max(
                tolerance / 30 / max(1, abs(edge)),
                self._floor * math.isinf((self.low, self.high)[end]),
            )
            if past[end] or (mass > 0 and values[end, end] < negligible * mass):
                continue
            if sign * edge >= _FURTHEST:
                raise ImproperError(_IMPROPER)
            further = np.clip(edge + sign * 4 * half[end, 0], -_FURTHEST, _FURTHEST)
            wanted.append(np.sort([[edge, further]]))
        self._panels = self._panels[~split]
        self._logs = self._logs[~split]
        return np.vstack(wanted)

    def _tail(self, values: Array, end: int) -> float:
        """The integral closer to a bound than doubles reach, where f goes on as a power.

        A pole such as that of a gamma prior of shape 0.001 holds half its probability there.
        """
        panel = self._panels[end]
        logs = self._logs[end]
        if abs(panel[end]) < _FURTHEST or math.isinf((self.low, self.high)[end]):
            return 0.0
        power = (logs[_ORDER // 2] - logs[end]) / (panel[1] - panel[0]) * 2
        return float(values[end, end] / power) if power > 1e-6 else 0.0

    def log_density(self, x: Array) -> Array:
        y = np.clip(self._to_axis(x), self._panels[0, 0], self._panels[-1, 1])
        panel, t = self._place(y)
        value = _series_at(self._series[panel], t)
        return np.log(np.maximum(value, 1e-300)) - self._from_axis(y)[1]

    def quantile(self, p: Any) -> Array:
        p = np.asarray(p, dtype=float)
        table = np.maximum.accumulate((self._before[:, None] + self._cumulative)[:, :-1].ravel())
        place = np.maximum(np.searchsorted(table, p, side="right") - 1, 0)
        panel, node = np.divmod(place, _ORDER)
        left = _NODES[node]
        right = _NODES[node + 1]
        start = self._panels[panel, 0]
        half = np.diff(self._panels)[panel, 0] / 2

        def excess(t: Array) -> tuple[Array, Array]:
            below = self._before[panel] + _series_at(self._integral[panel], t)
            return below - p, half * _series_at(self._series[panel], t)

        middle = (left + right) / 2
        t, _ = bracketed_newton(excess, middle, left, right, steps=30, value_tolerance=1e-15)
        return self._from_axis(start + half * (t + 1))[0]

    def cdf(self, x: Array) -> Array:
        """The probability below each value."""
        panel, t = self._place(self._to_axis(x))
        return self._before[panel] + _series_at(self._integral[panel], t)

    def _place(self, y: Array) -> tuple[Array, Array]:
        """The panel of each point on the axis, and its position there from −1 to 1."""
        y = np.clip(y, self._panels[0, 0], self._panels[-1, 1])
        panel = np.searchsorted(self._panels[:, 0], y, side="right") - 1
        left = self._panels[panel, 0]
        right = self._panels[panel, 1]
        return panel, 2 * (y - left) / (right - left) - 1

    @property
    def _noise(self) -> float:
        return max(_DENSITY_ERROR * self.accuracy, _DENSITY_FLOOR)

    def _outline(self) -> Array:
        """Values that resolve every mode, without the far tails, where the series are noise."""
        x = np.unique(self.rule(4)[0])
        first, last = self.quantile([1e-6, 1 - 1e-6])
        return np.concatenate([[first], x[(first < x) & (x < last)], [last]])

    def mode(self) -> float:
        x = self._outline()
        best = int(np.argmax(self.log_density(x)))
        around = self.cdf(x[[max(best - 1, 0), min(best + 1, len(x) - 1)]])
        first = _EDGE if best == 0 else around[0]
        last = 1 - _EDGE if best == len(x) - 1 else around[1]
        found = [super().mode(), self._mode_between(first, last)]
        heights = self.log_density(np.array(found))
        return found[int(heights[1] > heights[0] + self._noise)]

    def highest(self, cl: float) -> tuple[float, ...]:
        x = self._outline()
        for _ in range(_REFINEMENTS):
            places = _region(self.log_density(x), self.cdf(x), cl, self._noise)
            if len(places) <= 2:
                return self.shortest(cl)
            ends = np.interp(places, np.arange(len(x)), x)
            before = np.minimum(places.astype(int), len(x) - 2)
            if places[0] == 0 and math.isfinite(self.low):
                ends[0] = self.low
            if places[-1] == len(x) - 1 and math.isfinite(self.high):
                ends[-1] = self.high
            x = np.union1d(x, np.linspace(x[before], x[before + 1], _REFINING_POINTS))
        return tuple(ends.tolist())

    def rule(self, pieces: int) -> tuple[Array, Array]:
        """Nodes and weights for expectation values, with each panel cut into ``pieces``."""
        t, weights = np.polynomial.legendre.leggauss(12)
        t = ((2 * np.arange(pieces)[:, None] + 1 + t) / pieces - 1).ravel()
        half = np.diff(self._panels) / 2
        density = self._series @ chebyshev.chebvander(t, _ORDER).T
        x = self._from_axis(self._panels[:, :1] + half * (t + 1))[0]
        return x.ravel(), (density * half * np.tile(weights, pieces) / pieces).ravel()


def _region(heights: Array, cdf: Array, cl: float, noise: float) -> Array:
    """Where on a grid, in fractional steps, the pieces of highest density start and end."""
    steps = np.arange(len(heights))

    def places(level: float) -> Array:
        inside = heights > level
        changes = np.flatnonzero(np.diff(inside))
        found = changes + (level - heights[changes]) / np.diff(heights)[changes]
        found = np.concatenate([steps[:1][inside[:1]], found, steps[-1:][inside[-1:]]])
        gaps = found[1:-1].reshape(-1, 2)
        deep = [heights[int(a) : int(b) + 1].min() < level - noise for a, b in gaps]
        return np.concatenate([found[:1], gaps[deep].ravel(), found[-1:]])

    def probability(level: float) -> float:
        return float(np.diff(np.interp(places(level), steps, cdf))[::2].sum())

    return places(level_holding(cl, probability, heights.min() - 1, heights.max())[0])


@np.errstate(all="ignore")
def curve(log_density: Array, values: Array) -> tuple[float, ...]:
    """A density on evenly spaced ``values``, with unit area over them, for a plot."""
    return tuple(np.nan_to_num(special.softmax(log_density) / (values[1] - values[0])).tolist())


def _series_at(coefficients: Array, t: Array) -> Array:
    angles = np.arccos(np.clip(t, -1, 1))[..., None] * np.arange(coefficients.shape[-1])
    return (coefficients * np.cos(angles)).sum(axis=-1)
