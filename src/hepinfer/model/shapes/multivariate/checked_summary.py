"""Decides at which points the summary of a large sample may stand in for its events."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from hepinfer.model.shapes.likelihood import pieces, zeros
from hepinfer.model.shapes.multivariate.events import EventDensity, Sums
from hepinfer.model.shapes.multivariate.factors import windows_of
from hepinfer.model.shapes.multivariate.panels import split
from hepinfer.model.shapes.multivariate.summary import (
    PLANNED_ERROR,
    Summary,
    rule_along,
    summarised,
)
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.numerics.arrays import Array
from hepinfer.runtime import rough_sums

# Fewer events than this are summed as quickly as their summary would be.
_FEWEST_EVENTS = 40_000
# In more columns, a cell has more nodes than events.
_MOST_COLUMNS = 3
# In ln L. It is well above the planned error, so that no fit ends where the summary gives way.
_LARGEST_ERROR = 10 * PLANNED_ERROR
# A search for minima may be off by this share of the distance in ln L below the best fit.
_SEARCH_SHARE = 1e-4
# It only needs to tell points that are 45σ from the best fit from better ones.
_HOPELESS = 1000.0
# So this share of any further distance is allowed too.
_HOPELESS_SHARE = 0.02
# The summary's slopes must be those of the events to this many standard deviations.
_SLOPE_ERROR = 1e-3
# The panels resolve each factor to 10⁻⁷. One that loses this much more has fallen between nodes.
_LOST_AREA = 1e-5


class CheckedSummary:
    """A summary with the tests of its accuracy.

    Parameters
    ----------
    term, summary
        The densities, and the summary of their events.
    edges
        The first cells along each column, by its name.
    best
        ln L near the best fit.
    """

    def __init__(
        self, term: EventDensity, summary: Summary, edges: Mapping[str, Array], best: float
    ) -> None:
        self.rows = summary.rows
        self._term = term
        self._summary = summary
        self._best = best
        self._blocks = list(term.blocks_of(summary.rows[None]))
        # Formulas in several variables are kept from sharpening by their own quadrature.
        single = (f for f in term.factors if f.names and len(f.variables) == 1)
        self._factors = [f for f in single if not f.shape.linear]
        self._columns = {name: own[None, [len(own) // 2]] for name, own in term.typical.items()}
        self._rules = {}
        for each in term.variables:
            nodes, weights = rule_along(edges[each.name])
            windows = windows_of(each)
            self._rules[each.name] = (
                windows.nearest(nodes)[None],
                weights * windows.contain(nodes),
            )
        self._probed_areas = self._areas(term.probe)

    def _areas(self, x: Array) -> Array:
        """What the nodes make of the unit area of each factor that can narrow, (K, factors)."""
        areas = np.empty((len(x), len(self._factors)))
        for i, factor in enumerate(self._factors):
            nodes, weights = self._rules[factor.variables[0]]
            columns = {**self._columns, factor.variables[0]: nodes}
            for rows, _ in pieces(x, x, len(weights)):
                values = self._term.values_at(x[rows])
                areas[rows, i] = factor.density(values, columns, len(x[rows]), False)[0] @ weights
        return areas

    def add_sums(self, x: Array, order: int, sums: Sums) -> tuple[PredictedEvents, Array]:
        """Add Σ w ln f, and give the prediction for the last rows and the error at each point.

        The error is 0 where the densities are undefined, since the events would not change that.

        Parameters
        ----------
        x, order, sums
            K points, the highest derivative that is wanted, and the three arrays to add to.
        """
        parts = []
        for block in self._blocks:
            predicted = self._term.predict(x, block.columns, order > 0, block.constants)
            parts.append(block.add_signed_sums(predicted, order, sums))
        logs = np.hstack(parts) if len(parts) > 1 else parts[0]
        errors = np.sqrt((self._summary.errors(logs) ** 2).sum(axis=(1, 2)))
        if np.isnan(errors).any():
            errors[np.isnan(logs).any(axis=1)] = 0.0
        return predicted, errors

    def fails(self, x: Array, error: Array, values: Array) -> Array:
        """At which of K points the events themselves must be summed.

        Parameters
        ----------
        x, error, values
            The points, and the error and the value of ln L that the summary gives.
        """
        # A density can vanish at a node but at no event, as a narrow one's tail does.
        failed = ~(error <= _LARGEST_ERROR)
        permission = rough_sums.permission()
        distance = np.maximum(self._best - values, 0)
        if permission is not None:
            allowed = _LARGEST_ERROR + _SEARCH_SHARE * distance
            allowed += _HOPELESS_SHARE * np.maximum(distance - _HOPELESS, 0)
            failed = ~(error <= allowed)
            permission.used = True
        # A peak between the nodes leaves no trace in ln f there.
        tested = ~failed if permission is None else ~failed & (distance < _HOPELESS)
        if self._factors and tested.any():
            lost = np.abs(self._areas(x[tested]) - self._probed_areas)
            failed[tested] = (lost > _LOST_AREA).any(axis=1)
        return failed


@np.errstate(all="ignore")
def checked_summary(
    term: EventDensity, events: Array, sums: Callable[[Array, int], Sums]
) -> CheckedSummary | None:
    """Some events in few nodes, if those keep ln L and its slopes near the best fit.

    Parameters
    ----------
    term, events
        The densities, and the data set.
    sums
        Gives the term's `derivatives` from every one of the events.
    """
    if len(events) < _FEWEST_EVENTS or len(term.observables) > _MOST_COLUMNS:
        return None
    # A kink or jump between two nodes need not show in the highest terms.
    if term.spectrum.templates or any(factor.shape.broken for factor in term.factors):
        return None
    # Along the others, ln f bends only where one sample takes over from another.
    curved = {name for f in term.factors if not f.shape.linear for name in (*f.variables, *f.given)}
    pairs = zip(term.variables, term.panels, strict=True)
    edges = {each.name: split(own, 2 if each.name in curved else 1) for each, own in pairs}
    for each in term.conditional:
        edges[each.name] = np.union1d(term.typical[each.name][1::3], [each.low, each.high])
    x = term.probe

    def logs_at(rows: Array) -> Array:
        return np.log(term.predict(x, term.columns_of(rows[None])).events())

    summary = summarised(events, [edges[each.name] for each in term.observables], logs_at)
    if summary is None:
        return None
    exact, slopes, _ = sums(x, 1)
    checked = CheckedSummary(term, summary, edges, float(exact[0]))
    value, gradient, matrix = found = zeros(x, 2)
    checked.add_sums(x, 2, found)[0].subtract_total(2, found)
    close = np.abs(slopes - gradient) <= _SLOPE_ERROR * np.sqrt(matrix.diagonal(0, 1, 2))
    is_right = close.all() and abs(value[0] - exact[0]) < PLANNED_ERROR
    return checked if is_right else None
