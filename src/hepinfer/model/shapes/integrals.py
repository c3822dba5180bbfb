"""Integrals of shapes over bins, which stay accurate wherever a fit takes the shape.

A rule is made for the shape at some probes. If fits can sharpen the shape or move its features,
each integral is checked, and taken again in finer panels if it fails. Kinks and jumps that move
are located for each row of arguments, and become edges of its panels.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepinfer.model.shapes import gauss_rules
from hepinfer.model.shapes.base import Breaks, Shape, Sloped, distinct_rows
from hepinfer.model.shapes.gauss_rules import Quadrature
from hepinfer.numerics.arrays import Array

# Errors of a normalisation are multiplied by the number of events.
UNBINNED_TOLERANCE = 1e-11
# Enough to rank trial values of a shape whose features are a percent of the range wide.
_ROUGH_PANELS = 48
# Nodes in each of those panels.
_ROUGH_ORDER = 2
# Two breaks of one kind are told apart if they are this share of the range from each other.
_BREAK_SEPARATION = 1 / 32
# Panels halve towards a break, where a root or a power may begin, down to 10⁻⁸ of the range.
_BREAK_DISTANCES = 0.5 ** np.arange(5, 27)
# Further breaks get no panel edges of their own, and are found by refinement.
_MOST_BREAKS = 16
# A spike on the edge of a panel shows at the node near that end, if the panel is this narrow.
_SPIKE_DISTANCES = np.array([1e-4])
# A panel that fails is cut into this many.
_PARTS = 4
# After so many cuts a panel is 10⁻¹⁰ of what it was, and is given up.
_MOST_CUTS = 16
# No more is spent on a row with this many failing panels, such as a very fast oscillation has.
_MOST_FAILING = 256
# A smooth shape that passes its check is closer than this share of its height to the polynomial
# through a panel's nodes.
_SPIKE = 3e-3
# Panels that integrate a shape this well are a few times narrower than any of its features.
_RESOLVED = 1e-8


class Integrals(NamedTuple):
    """Areas of bins and their derivatives, with (K, any) values of the density that include the
    highest one seen. All are divided by exp(scale); see `Shape.scaled`."""

    areas: Sloped
    heights: Array
    scale: Array


def with_knots(edges: Array, knots: Array) -> Array:
    """The ``edges``, and those of a shape's ``knots`` that lie between them."""
    return np.union1d(edges, knots[(edges[0] < knots) & (knots < edges[-1])])


def rough_quadrature(edges: Array) -> Quadrature:
    """A cheap rule for any shape, good enough to compare trial values of its arguments."""
    panels = gauss_rules.subdivided(edges, np.ptp(edges) / _ROUGH_PANELS)
    return Quadrature(gauss_rules.gauss_rule(edges, panels, _ROUGH_ORDER), panels)


def planned_quadrature(
    shape: Shape,
    arguments: Sequence[Array],
    edges: Array,
    tolerance: float,
    *,
    searched: bool,
    floats: bool,
    may_vanish: bool,
    unbinned: bool,
) -> Quadrature:
    """The cheapest quadrature that keeps a shape's integrals to a relative tolerance.

    Parameters
    ----------
    shape, arguments
        The shape, and its arguments at the probes.
    edges, tolerance
        The bins, and the relative error that each may have.
    searched
        Whether the probes only sample a range over which the shape moves.
    floats
        Whether it depends on parameters that the probes hold at one value.
    may_vanish
        Whether the data may not hold it, and so leave those parameters free to go anywhere.
    unbinned
        Whether the integral normalises a density at events. A fit gains from any error in that,
        while bins that are normalised by their own sum always hold a proper distribution.
    """
    cuts = with_knots(edges, shape.knots)
    if shape.broken:
        panels = gauss_rules.subdivided(cuts, _BREAK_SEPARATION * np.ptp(edges))
        return Quadrature(gauss_rules.checked_rule(edges, panels), panels, tolerance)
    scale = None
    if not shape.normalised:
        everywhere = gauss_rules.gauss_rule(edges, np.linspace(edges[0], edges[-1], 513))
        scale = shape.scaled(everywhere.nodes[None], arguments, ())[1]

    def density(x: Array) -> Array:
        return shape.scaled(x[None], arguments, (), scale)[0][0]

    checked = floats and (unbinned or not shape.linear or (shape.written and may_vanish))
    can_sharpen = checked and (
        unbinned or may_vanish or (shape.written and _inside(arguments, edges).any())
    )
    if not can_sharpen and len(cuts) == len(edges):
        rule = gauss_rules.low_order_rule(density, edges, tolerance)
        if rule is not None:
            return Quadrature(rule, edges)
    panels = gauss_rules.adapted_panels(density, cuts, tolerance, checked)
    if searched:
        panels = gauss_rules.uniform_panels(density, cuts, panels)
    if checked:
        return Quadrature(gauss_rules.checked_rule(edges, panels), panels, tolerance)
    return Quadrature(gauss_rules.gauss_rule(edges, panels), panels)


def bin_areas(
    shape: Shape,
    plan: Quadrature | None,
    edges: Array,
    arguments: Sequence[Array],
    wanted: Sequence[int],
) -> Sloped:
    """The integrals of a shape over bins, before any scaling to unit area."""
    if plan is None:
        return shape.integrals(edges, arguments, wanted)
    return integrate(shape, plan, arguments, wanted).areas


def unplanned_areas(
    shape: Shape,
    edges: Array,
    arguments: Sequence[Array],
    wanted: Sequence[int],
    scale: Array | None = None,
) -> tuple[Sloped, Array]:
    """The integrals of a shape over bins for which no rule was planned, and their scale.

    Parameters
    ----------
    shape, edges, arguments, wanted
        The shape, the bins, K rows of its arguments, and the slots to differentiate by.
    scale
        The integrals are divided by exp(scale); see `Shape.scaled`. By default it is chosen.
    """
    if shape.analytic:
        areas = shape.integrals(edges, arguments, wanted)
        own_scale = np.zeros((1, 1))
    else:
        plan = _general_plan(edges.tobytes(), shape.knots.tobytes())
        distinct, rows = distinct_rows(arguments)
        (values, slopes), _, own_scale = integrate(shape, plan, distinct, wanted)
        areas = values[rows], [slope[rows] for slope in slopes]
        own_scale = np.broadcast_to(own_scale, (len(values), 1))[rows]
    if scale is None:
        return areas, own_scale
    factor = np.exp(own_scale - scale)
    return (areas[0] * factor, [slope * factor for slope in areas[1]]), scale


@functools.lru_cache(maxsize=64)
def _general_plan(packed_edges: bytes, packed_knots: bytes) -> Quadrature:
    edges = np.frombuffer(packed_edges)
    cuts = with_knots(edges, np.frombuffer(packed_knots))
    panels = gauss_rules.subdivided(cuts, _BREAK_SEPARATION * np.ptp(edges))
    return Quadrature(gauss_rules.checked_rule(edges, panels), panels, UNBINNED_TOLERANCE)


def integrate(
    shape: Shape, plan: Quadrature, arguments: Sequence[Array], wanted: Sequence[int]
) -> Integrals:
    """The integrals of a shape at K rows of ``arguments``, with the derivatives ``wanted``."""
    if plan.tolerance is not None and shape.broken:
        return _Refinement(shape, plan, arguments, wanted).integrals()
    rule = plan.rule
    (heights, slopes), scale = shape.scaled(rule.nodes[None], arguments, wanted)
    areas = [rule.integrate(each) for each in (heights, *slopes)]
    if plan.tolerance is not None:
        failed = _failing_rows(shape, plan, arguments, heights, scale)
        if failed.any():
            finer = _Refinement(shape, plan, [a[failed] for a in arguments], wanted).integrals()
            heights = heights.max(axis=1, keepdims=True)
            scale = scale + np.zeros(heights.shape)
            better = (finer.heights, finer.scale, finer.areas[0], *finer.areas[1])
            for whole, part in zip((heights, scale, *areas), better, strict=True):
                whole[failed] = part
    return Integrals((areas[0], areas[1:]), heights, scale)


@np.errstate(all="ignore")
def outgrows(shape: Shape, plan: Quadrature, arguments: Sequence[Array]) -> Array:
    """Which rows of ``arguments`` make a shape clearly sharper than a checked plan resolves."""
    (heights, _), scale = shape.scaled(plan.nodes[None], arguments, ())
    return _failing_rows(shape, plan._replace(tolerance=_RESOLVED), arguments, heights, scale)


def _failing_rows(
    shape: Shape, plan: Quadrature, arguments: Sequence[Array], heights: Array, scale: Array
) -> Array:
    assert plan.tolerance is not None
    failed = gauss_rules.failing_panels(plan.rule, plan.panels, heights, plan.tolerance).any(axis=1)
    if shape.written or shape.parts:
        failed |= _hides_spike(shape, plan, arguments, heights, scale)
    return np.asarray(failed)


def _inside(arguments: Sequence[Array], edges: Array) -> Array:
    """Which of the (K, slots) arguments lie in the range, and so may be a feature's position."""
    values = np.concatenate(arguments, axis=1) if arguments else np.zeros((1, 0))
    return (edges[0] < values) & (values < edges[-1])


def _places_inside(shape: Shape, arguments: Sequence[Array], edges: Array) -> Array:
    inside = _inside(arguments, edges)
    if shape.parts:
        inside &= np.array([slot in shape.place_slots for slot in range(len(arguments))], bool)
    return inside


def _hides_spike(
    shape: Shape, plan: Quadrature, arguments: Sequence[Array], heights: Array, scale: Array
) -> Array:
    """The rows whose density, where x equals an argument, is not what the nodes there suggest."""
    rows, slots = np.nonzero(_places_inside(shape, arguments, plan.panels))
    if not len(rows):
        return np.zeros(len(heights), dtype=bool)
    values = np.hstack(arguments)[rows]
    places = values[np.arange(len(rows)), slots]
    scales = np.broadcast_to(scale, (len(heights), 1))[rows]
    found = shape.scaled(places[:, None], list(values.T[:, :, None]), (), scales)[0][0][:, 0]
    panels = np.searchsorted(plan.panels, places) - 1
    shares = (places - plan.panels[panels]) / np.diff(plan.panels)[panels]
    around = heights.reshape(-1, *plan.rule.weights.shape)[rows, :, panels]
    misses = np.abs(found - gauss_rules.interpolated(around, 2 * shares - 1))
    hidden = misses > _SPIKE * np.abs(heights).max(axis=1)[rows]
    return np.bincount(rows, hidden, len(heights)) > 0


class _Panels(NamedTuple):
    """Panels of all rows in one list. A ``central`` one touches a break."""

    rows: Array
    left: Array
    width: Array
    central: Array

    def cut(self, which: Array) -> _Panels:
        """The parts of some of the panels."""
        rows, left, width, central = (each[which].repeat(_PARTS) for each in self)
        width = width / _PARTS
        return _Panels(rows, left + width * (np.arange(len(rows)) % _PARTS), width, central)


class _Refinement:
    """Adaptive quadrature, in which each row of arguments has panels of its own."""

    def __init__(
        self, shape: Shape, plan: Quadrature, arguments: Sequence[Array], wanted: Sequence[int]
    ) -> None:
        assert plan.tolerance is not None
        self.shape = shape
        self.plan = plan
        self.tolerance = plan.tolerance
        self.arguments = arguments
        self.wanted = wanted
        self.count = len(arguments[0]) if arguments else 1
        self.bin_starts = plan.panels[plan.rule.first]
        # The areas, and then their derivatives, over the panels that have passed so far.
        self.sums = np.zeros((1 + len(wanted), self.count, len(self.bin_starts)))
        self.highest = np.zeros(self.count)
        self.scale = np.full(self.count, -np.inf)
        self.unresolved = np.zeros(self.count)  # the errors of the panels that were given up

    def integrals(self) -> Integrals:
        breaks = self._breaks()
        panels = self._first_panels(breaks)
        for cuts in range(_MOST_CUTS + 1):
            failed = self._add(panels, last=cuts == _MOST_CUTS)
            if not failed.any():
                break
            panels = panels.cut(failed)
        if self.wanted and len(breaks.rows):
            self._add_motion(breaks)
        unknown = self.unresolved > np.sqrt(self.tolerance) * np.abs(self.sums[0]).sum(axis=1)
        self.sums[:, unknown] = np.nan
        areas = self.sums[0], list(self.sums[1:])
        return Integrals(areas, self.highest[:, None], self.scale[:, None])

    @property
    def _gap(self) -> float:
        """The width of the two central panels at a break."""
        return float(np.ptp(self.plan.panels) * _BREAK_DISTANCES[-1])

    def _breaks(self) -> Breaks:
        if not self.shape.broken:
            return Breaks(np.zeros(0, int), np.zeros(0), np.zeros((0, len(self.wanted))))
        found = self.shape.breaks(self.plan.panels, self.arguments, self.wanted)
        kept = _ranks(found.rows) < _MOST_BREAKS
        kept[1:] &= (np.diff(found.rows) > 0) | (np.diff(found.places) > self._gap)
        return Breaks(*(each[kept] for each in found))

    def _first_panels(self, breaks: Breaks) -> _Panels:
        shared = self.plan.panels
        ranks = _ranks(breaks.rows)
        places = np.full((self.count, ranks.max(initial=-1) + 1, 1), -np.inf)
        places[breaks.rows, ranks, 0] = breaks.places
        distances = np.ptp(shared) * np.concatenate([-_BREAK_DISTANCES, [0.0], _BREAK_DISTANCES])
        own = (places + distances).reshape(self.count, -1)
        # A spike lies where x equals an argument.
        if (self.shape.written or self.shape.parts) and self.arguments:
            inside = _places_inside(self.shape, self.arguments, shared)
            centres = np.where(inside, np.hstack(self.arguments), -np.inf)[:, inside.any(axis=0)]
            around = np.ptp(shared) * np.concatenate([-_SPIKE_DISTANCES, [0.0], _SPIKE_DISTANCES])
            own = np.hstack([own, (centres[:, :, None] + around).reshape(self.count, -1)])
        own = np.clip(own, shared[0], shared[-1])
        edges = np.sort(np.hstack([np.tile(shared, (self.count, 1)), own]), axis=1)
        widths = np.diff(edges)
        # A sliver's nodes would round onto its edges, where the shape may be singular.
        rows, columns = np.nonzero(widths > 1e-4 * self._gap * self.shape.broken)
        left = edges[rows, columns]
        width = widths[rows, columns]
        central = np.abs(places[rows, :, 0] - (left + width / 2)[:, None]) < self._gap
        return _Panels(rows, left, width, central.any(axis=1))

    def _add(self, panels: _Panels, last: bool) -> Array:
        """Add the panels that pass to the sums, and say which fail."""
        nodes, weights, _ = gauss_rules.checked_nodes()
        x = panels.left[:, None] + panels.width[:, None] * (1 + nodes) / 2
        own = [argument[panels.rows] for argument in self.arguments]
        (values, slopes), scale = self.shape.scaled(x, own, self.wanted)
        factor = self._to_common_scale(panels.rows, scale[:, 0])
        np.fmax.at(self.highest, panels.rows, factor * values.max(axis=1))
        inner = weights > 0
        areas = [each[:, inner] @ weights[inner] for each in (values, *slopes)]
        areas = [area * factor * panels.width / 2 for area in areas]
        cells = self._cells(panels.rows, panels.left + panels.width / 2)
        allowed = gauss_rules.allowed_errors(
            self.sums[0] + self._in_bins(cells, areas[0]), self.tolerance
        )
        errors = factor * gauss_rules.estimated_errors(values.T, panels.width)
        wrong = (errors > allowed.ravel()[cells]) & ~panels.central
        failed = (
            wrong & (np.bincount(panels.rows, wrong)[panels.rows] <= _MOST_FAILING) & (not last)
        )
        np.add.at(self.unresolved, panels.rows[wrong & ~failed], errors[wrong & ~failed])
        self.sums[0] += self._in_bins(cells[~failed], areas[0][~failed])
        regular = ~failed & ~panels.central  # the slopes of the others come from `_add_motion`
        for total, area in zip(self.sums[1:], areas[1:], strict=True):
            total += self._in_bins(cells[regular], area[regular])
        return failed

    def _to_common_scale(self, rows: Array, scales: Array) -> Array:
        """Raise each row's scale to the highest of its panels', and give the panels' factors."""
        before = self.scale.copy()
        np.maximum.at(self.scale, rows, scales)
        shrinking = np.exp(before - self.scale)
        self.sums *= shrinking[:, None]
        self.highest *= shrinking
        self.unresolved *= shrinking
        return np.exp(scales - self.scale[rows])

    def _add_motion(self, breaks: Breaks) -> None:
        """Leibniz's rule: a break that moves trades the density on one side for the other's."""
        sides = breaks.places[:, None] + np.array([-self._gap, self._gap])
        sides = np.clip(sides, self.plan.panels[0], self.plan.panels[-1])
        own = [argument[breaks.rows] for argument in self.arguments]
        values = self.shape.scaled(sides, own, (), self.scale[breaks.rows, None])[0][0]
        cells = self._cells(breaks.rows, breaks.places)
        for total, slope in zip(self.sums[1:], breaks.slopes.T, strict=True):
            total += self._in_bins(cells, (values[:, 0] - values[:, 1]) * slope)

    def _cells(self, rows: Array, places: Array) -> Array:
        """The positions in a flattened (K, bins) array."""
        return rows * len(self.bin_starts) + np.searchsorted(self.bin_starts[1:], places, "right")

    def _in_bins(self, cells: Array, values: Array) -> Array:
        return np.bincount(cells, values, self.sums[0].size).reshape(self.count, -1)


def _ranks(rows: Array) -> Array:
    """How many earlier entries of a sorted array equal each one."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)
