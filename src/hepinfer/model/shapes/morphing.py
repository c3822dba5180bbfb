"""Signal templates at several masses, interpolated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Shape, Slot
from hepinfer.numerics.arrays import Array


class Morphing(Shape):
    """Slides and stretches the two nearest templates to a common position and width, and blends.

    Position (the median), width (16% to 84%) and yield are monotone cubics in the mass, as each
    template's cumulative sum is in x. So the result has a continuous slope in the mass, and at a
    template's own mass it is that template. Past the last mass, the last template slides on.
    """

    normalised = analytic = True

    def __init__(self, edges: Array, templates: Mapping[float, Array]) -> None:
        from scipy.interpolate import PchipInterpolator

        self.masses = np.array(sorted(templates))
        self.ends = (edges[0], edges[-1])
        self.slots = (Slot("mass", float(self.masses.mean())),)
        self.cumulative = []
        features = []
        for mass in self.masses:
            running = np.concatenate([[0.0], np.cumsum(templates[mass])])
            if not running[-1] > 0:
                raise InputError(f"The template at {mass:g} is empty in this range. Leave it out.")
            shares = running / running[-1]
            low, median, high = np.interp([0.16, 0.5, 0.84], np.maximum.accumulate(shares), edges)
            features.append((median, high - low, running[-1]))
            self.cumulative.append(_rising_spline(edges, shares))
        self.features = np.array(features)
        self.trend = PchipInterpolator(self.masses, self.features)

    def step(self, slot: int, arguments: Sequence[Array]) -> Array:
        return np.array(1e-6 * np.diff(self.masses).min())

    def values(self, x: Array, arguments: Sequence[Array]) -> Array:
        def height(i: int, source: Array, stretch: Array) -> Array:
            inside = (source >= self.ends[0]) & (source <= self.ends[1])
            return np.where(inside, self.cumulative[i](source, 1) * stretch, 0.0)

        return self._blend(x, arguments[0][:, 0], height)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        def area(i: int, source: Array, stretch: Array) -> Array:
            found = np.diff(self.cumulative[i](np.clip(source, *self.ends)))
            # Rounding must not make an empty bin negative.
            return np.pad(np.where(np.abs(found) < 1e-14, 0.0, found), ((0, 0), (0, 1)))

        return self._blend(edges[None], arguments[0][:, 0], area)[:, :-1]

    def _blend(self, x: Array, mass: Array, part: Callable[[int, Array, Array], Array]) -> Array:
        inside = np.clip(mass, self.masses[0], self.masses[-1])
        median, width, total = self.trend(inside).T[:, :, None]
        median = median + (self.trend(inside, 1)[:, 0] * (mass - inside))[:, None]
        place = np.interp(inside, self.masses, np.arange(len(self.masses)))
        standard = (x - median) / width
        found = np.zeros(standard.shape)
        for i, (own_median, own_width, _) in enumerate(self.features):
            rows = np.flatnonzero(np.abs(place - i) < 1)
            if len(rows):
                near = 1 - np.abs(place[rows, None] - i)
                moved = part(i, own_median + own_width * standard[rows], own_width / width[rows])
                found[rows] += near**2 * (3 - 2 * near) * moved
        return found * total


def _rising_spline(edges: Array, shares: Array) -> Any:
    """A cubic spline, with slopes cut to three times the secants so that it never dips."""
    from scipy.interpolate import CubicHermiteSpline, CubicSpline

    secants = np.pad(np.maximum(np.diff(shares) / np.diff(edges), 0), 1, "edge")
    steepest = 3 * np.minimum(secants[1:], secants[:-1])
    slopes = np.clip(CubicSpline(edges, shares)(edges, 1), 0, steepest)
    return CubicHermiteSpline(edges, shares, slopes)
