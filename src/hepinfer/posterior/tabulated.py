"""Any density of one variable, integrated as Chebyshev series on adaptive panels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import bracketed_newton
from hepinfer.posterior.distributions import EDGE, Distribution, ImproperError
from hepinfer.posterior.highest import level_holding

# The ln density is off by at most this many times the accuracy of its integral. A shallower
# valley splits no interval.
_DENSITY_ERROR = 1e3
# In ln density: the least noise that is assumed, however accurate the integral.
_DENSITY_FLOOR = 1e-7
# Each round puts this many points between the two that bracket an end of a piece.
_REFINEMENTS = 4
# Four rounds of these place an end to a millionth of the first spacing.
_REFINING_POINTS = 32
# Beyond this probability from either end, the series are mostly noise.
_FAR_TAIL = 1e-6
_IMPROPER = (
    "The posterior is improper: it has no finite, positive integral. "
    "Use a proper prior that allows the data, such as uniform:LOW:HIGH."
)
# The degree of each series. A higher one needs fewer panels, but wastes more on each split.
_ORDER = 16
_NODES = chebyshev.chebpts2(_ORDER + 1)
# From values at the nodes to Chebyshev coefficients, and from those to the integral's.
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _ORDER)).T
_TO_INTEGRAL = chebyshev.chebint(np.eye(_ORDER + 1), lbnd=-1).T
# The end of the logarithmic axis: e⁶⁹⁰ is near the largest double.
_FURTHEST = 690.0


class Tabulated(Distribution):
    """Any density, as Chebyshev series on panels that are halved until they agree with it.

    It works in ln f, on a logarithmic (or logistic) axis where the range ends, so neither huge
    counts, singular ends nor long tails cost accuracy.

    Parameters
    ----------
    log_density
        ln f for an array of values, up to a constant.
    low, high
        The range, which may be infinite.
    landmarks
        Values that span the bulk. Panels grow outwards from them until f is negligible.
    tolerance
        The wanted error of cumulative probabilities. `accuracy` says what was reached.
    max_panels
        No panel is halved once there are so many.
    floor
        An endless tail is cut where it holds less than this probability in a factor e.

    Raises
    ------
    ImproperError
        If the density has no finite, positive integral.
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
        if len(breaks) == 1:
            breaks = breaks[0] + np.array([-1.0, 0.0, 1.0])
        self._panels = np.empty((0, 2))
        self._logs = np.empty((0, _ORDER + 1))
        self._overflows: list[float] = []
        wanted = np.column_stack([breaks[:-1], breaks[1:]])
        with np.errstate(all="ignore"):
            while len(wanted):
                self._add(wanted, log_density)
                wanted = self._next(tolerance, len(self._panels) < max_panels)
        self._cumulative = self._integral @ chebyshev.chebvander(_NODES, _ORDER + 1).T
        self._before = self._tails[0] + np.append(0, np.cumsum(self._cumulative[:-1, -1]))
        self._refuse_overflow()

    @staticmethod
    def even_landmarks(low: float, high: float, pieces: int) -> list[float]:
        """Landmarks for a density that may peak anywhere; none if the range is infinite.

        Parameters
        ----------
        low, high
            The range.
        pieces
            Into how many equal pieces they cut it.
        """
        if not high - low < math.inf:
            return []
        return np.linspace(low, high, pieces + 1)[1:-1].tolist()

    def _refuse_overflow(self) -> None:
        """A density must not end merely where its formula overflows."""
        if self._overflows:
            ends = self._to_axis(self.quantile([[_FAR_TAIL], [1 - _FAR_TAIL]]))
            if np.abs(self._to_axis(np.array(self._overflows)) - ends).min() < 0.1:
                raise ImproperError(_IMPROPER)

    def _to_axis(self, x: Array) -> Array:
        """The coordinate y of the panels, which takes any value."""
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
        """Evaluate the density of y at the nodes of new panels, and keep all panels in order."""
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
        tails = np.array([self._tail(values, 0), self._tail(values, -1)])
        mass = (series @ _TO_INTEGRAL * half).sum() + tails.sum()
        self._tails = tails / mass
        self._series = series / mass
        self._integral = series @ _TO_INTEGRAL * half / mass
        self.log_mass = float(peak + np.log(mass))

        # The last coefficients of a series tell its error.
        errors = np.abs(self._series[:, -2:]).sum(axis=1) * half[:, 0] / 4
        self.accuracy = float(errors.sum()) + tolerance / 10
        # No panel can beat the rounding of a large logarithm.
        allowed = max(tolerance / 4, 2e-16 * abs(peak))
        split = (errors > allowed) & (half[:, 0] > 1e-13) & may_split
        middle = self._panels[split].mean(axis=1)
        wanted = [np.c_[self._panels[split, 0], middle], np.c_[middle, self._panels[split, 1]]]
        for end in (0, -1):
            has_died = mass > 0 and values[end, end] < self._negligible(end, tolerance) * mass
            if not (tails[end] or has_died):
                wanted.append(self._panel_beyond(end))
        self._panels = self._panels[~split]
        self._logs = self._logs[~split]
        return np.vstack(wanted)

    def _negligible(self, end: int, tolerance: float) -> float:
        """The density of y at which the first (0) or last (−1) panel may be the outermost."""
        negligible = float(tolerance / 30 / max(1, abs(self._panels[end, end])))
        if math.isinf((self.low, self.high)[end]):
            return max(negligible, self._floor)
        return negligible

    def _panel_beyond(self, end: int) -> Array:
        """A new panel outside the first (0) or last (−1), and twice as wide."""
        outwards = -1 if end == 0 else 1
        edge = self._panels[end, end]
        if outwards * edge >= _FURTHEST:
            raise ImproperError(_IMPROPER)
        further = np.clip(edge + outwards * 2 * np.ptp(self._panels[end]), -_FURTHEST, _FURTHEST)
        return np.sort([[edge, further]])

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
        """The probability below each value.

        Parameters
        ----------
        x
            An array of values.
        """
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
        """How far ln density may be off."""
        return max(_DENSITY_ERROR * self.accuracy, _DENSITY_FLOOR)

    def _outline(self) -> Array:
        """Values that resolve every mode, without the far tails, where the series are noise."""
        x = np.unique(self.rule(4)[0])
        first, last = self.quantile([_FAR_TAIL, 1 - _FAR_TAIL])
        return np.concatenate([[first], x[(first < x) & (x < last)], [last]])

    def mode(self) -> float:
        x = self._outline()
        best = int(np.argmax(self.log_density(x)))
        around = self.cdf(x[[max(best - 1, 0), min(best + 1, len(x) - 1)]])
        first = EDGE if best == 0 else around[0]
        last = 1 - EDGE if best == len(x) - 1 else around[1]
        # A search by quantiles can miss a narrow mode of little probability.
        by_quantiles = super().mode()
        by_outline = self._mode_between(first, last)
        heights = self.log_density(np.array([by_quantiles, by_outline]))
        return by_outline if heights[1] > heights[0] + self._noise else by_quantiles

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
        """Nodes and weights for expectation values, by a Gauss-Legendre rule on each panel.

        Parameters
        ----------
        pieces
            Into how many equal pieces each panel is cut first.
        """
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
        if inside[0]:
            found = np.append(steps[0], found)
        if inside[-1]:
            found = np.append(found, steps[-1])
        gaps = found[1:-1].reshape(-1, 2)
        deep = [heights[int(a) : int(b) + 1].min() < level - noise for a, b in gaps]
        return np.concatenate([found[:1], gaps[deep].ravel(), found[-1:]])

    def probability(level: float) -> float:
        return float(np.diff(np.interp(places(level), steps, cdf))[::2].sum())

    return places(level_holding(cl, probability, heights.min() - 1, heights.max())[0])


def _series_at(coefficients: Array, t: Array) -> Array:
    """Each Chebyshev series at its own point, from Tₖ(cos θ) = cos kθ."""
    angles = np.arccos(np.clip(t, -1, 1))[..., None] * np.arange(coefficients.shape[-1])
    return (coefficients * np.cos(angles)).sum(axis=-1)
