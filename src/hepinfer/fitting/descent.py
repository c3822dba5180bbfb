"""Newton's method on a model, for K fits at once.

Templates alone run through in compiled code. Other terms and formulas are Python's work, so with
any of them all fits advance in lockstep: each term is evaluated once for all trial points, and
the compiled loop then adds templates and constraints and takes one step of each fit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepinfer.fitting import newton
from hepinfer.fitting.constrained import nothing_held
from hepinfer.fitting.driver import NOTHING_KNOWN, AmongEdges, Blocks, Known, run_searches
from hepinfer.model.data import Data
from hepinfer.model.edges import Edges, joined, walls
from hepinfer.model.model import Model
from hepinfer.model.template_layout import no_templates
from hepinfer.numerics.arrays import Array, doubles

if TYPE_CHECKING:
    from hepinfer.model.templates import Templates

Objective = Callable[[Array, Data], tuple[Array, Array, Array]]
"""Gives a log density to maximise, its gradient and its curvature, like `Model.curvature`."""

# The numbers that fits in lockstep hold together (32 MB). More would save little of Python's time.
_LOCKSTEP_DOUBLES = 4_000_000
# For each parameter, a search holds its points, its step and the memory of L-BFGS.
_DOUBLES_PER_PARAMETER = 16
_NO_COUNTS = np.zeros((1, 0))
_NO_EDGES = joined([walls(np.zeros((1, 0)), np.zeros((1, 0, 0)))], [np.zeros(0, dtype=int)])


class Effort(NamedTuple):
    """How one run of Newton's method goes about its fits.

    Attributes
    ----------
    evaluations, walls
        After how many evaluations, or signs of a wall or kink, a fit gives up.
    tolerance
        In −ln L, if the fits may stop earlier than usual.
    heeds_edges
        Whether the walls and kinks that the terms declare are constraints of the steps.
    """

    evaluations: int
    walls: int
    tolerance: float = 0.0
    heeds_edges: bool = False


class Fits(NamedTuple):
    """K points, −ln L at each, and whether its fit converged."""

    x: Array
    nll: Array
    converged: Array

    def update(self, rows: Array, others: Fits) -> None:
        """Overwrite some of the fits.

        Parameters
        ----------
        rows
            Their positions.
        others
            One new fit for each.
        """
        self.x[rows] = others.x
        self.nll[rows] = others.nll
        self.converged[rows] = others.converged

    def take(self, rows: Array) -> Fits:
        """The fits in ``rows``.

        Parameters
        ----------
        rows
            Their positions, or a mask.
        """
        return Fits(self.x[rows], self.nll[rows], self.converged[rows])


def templates_position(model: Model) -> int | None:
    """Which term, if any, is the templates that take the model's own points.

    Parameters
    ----------
    model
        The likelihood.
    """
    for position, term in enumerate(model.terms):
        if term.as_templates() is not None and term.names == model.names:
            return position
    return None


class _OtherTerms:
    """The terms that Python evaluates: all but the templates, or else one whole objective."""

    def __init__(self, model: Model, skipped: int | None, objective: Objective | None) -> None:
        self.model = model
        self.objective = objective
        self.positions = [i for i in range(len(model.terms)) if i != skipped]
        self.columns = [model.columns[i] for i in self.positions]
        if objective is not None:
            self.columns = [np.arange(len(model.names))]
        self.start = np.zeros(len(self.columns) + 1, dtype=np.int64)
        self.entries = 0
        for t, columns in enumerate(self.columns):
            self.start[t + 1] = self.start[t] + len(columns)
            self.entries += len(columns) ** 2
        self.column = np.zeros(0, dtype=np.uint32)
        if self.columns:
            self.column = np.concatenate(self.columns).astype(np.uint32)

    def doubles_per_fit(self, data: Data) -> int:
        """Roughly the room that one evaluation takes: the blocks, and the largest Jacobian."""
        if self.objective is not None:
            return self.entries + len(self.column) * sum(part[0].size for part in data.parts)
        pairs = zip(self.positions, self.columns, strict=True)
        return self.entries + max((len(own) * data.parts[i][0].size for i, own in pairs), default=0)

    def blocks(self, trial: Array, data: Data, rows: Array) -> Blocks:
        """The terms' values and derivatives at the trial points in ``rows``."""
        count = len(rows)
        total = np.zeros(count)
        gradients = np.empty((count, len(self.column)))
        curvatures = np.empty((count, self.entries))
        column = 0
        entry = 0
        for value, gradient, matrix in self._expansions(trial, data, rows):
            width = np.shape(gradient)[-1]
            total += value
            gradients[:, column : column + width] = gradient
            curvatures[:, entry : entry + width**2].reshape(count, width, width)[:] = matrix
            column += width
            entry += width**2
        is_whole = self.objective is not None
        return Blocks(self.start, self.column, total, gradients, curvatures, is_whole)

    def edges(self, trial: Array, data: Data, rows: Array) -> Edges:
        """The terms' walls and kinks at the trial points in ``rows``."""
        if not self.positions:
            return _NO_EDGES
        terms = self.model.terms
        found = [terms[i].linearised_edges(x, part) for i, x, part in self._own(trial, data, rows)]
        return joined(found, [self.model.columns[i] for i in self.positions])

    def _expansions(
        self, trial: Array, data: Data, rows: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        if self.objective is not None:
            yield self.objective(trial[rows], data.take(rows))
            return
        for position, x, part in self._own(trial, data, rows):
            yield self.model.terms[position].curvature(x, part)

    def _own(self, trial: Array, data: Data, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each term's position, its columns of the points in ``rows``, and their data."""
        all_running = len(rows) == len(trial)
        for position in self.positions:
            x = trial.take(self.model.columns[position], axis=1)
            part = data.parts[position]
            if not all_running:
                x = x[rows]
                part = part if len(data) == 1 else part[rows]
            yield position, x, part


class Descent:
    """Runs Newton's method on one model, with one choice of free parameters.

    Parameters
    ----------
    model
        The likelihood.
    free
        Which parameters the fits may move.
    tolerance
        The estimated distance to the minimum in −ln L at which a fit stops.
    objective
        What to maximise in place of the likelihood. Its curvature is one dense block.
    bounds
        The lower and the upper bounds, if the objective has other coordinates than the model.
    """

    def __init__(
        self,
        model: Model,
        free: Array,
        tolerance: float,
        objective: Objective | None = None,
        bounds: tuple[Array, Array] | None = None,
    ) -> None:
        self.model = model
        self.free = free
        self.tolerance = tolerance
        self.objective = objective
        self._position = templates_position(model) if objective is None else None
        self._others = _OtherTerms(model, self._position, objective)
        self._templates: Templates | None = None
        self._formulas = None
        if self._position is not None:
            self._templates = model.terms[self._position].as_templates()
        low, high = bounds or (model.low, model.high)
        if self._templates is not None and self._templates.derived.arguments:
            # The values and slopes of formulas follow the parameters as entries that are held.
            self._formulas = self._templates.derived
            extra = len(self._formulas.entries) - len(free)
            low = np.append(low, np.full(extra, -np.inf))
            high = np.append(high, np.full(extra, np.inf))
            free = np.append(free, np.zeros(extra, dtype=bool))
        self._limits = (low, high, free)
        self._in_lockstep = bool(self._others.columns) or self._formulas is not None

    def nll(self, x: Array, data: Data) -> Array:
        """What the fits minimise.

        Parameters
        ----------
        x, data
            K points, and one or K data sets.
        """
        if self.objective is None:
            return -self.model.log_likelihood(x, data)
        return -self.objective(x, data)[0]

    def has_edges(self, x: Array, data: Data) -> bool:
        """Whether any term declares a wall or kink.

        Parameters
        ----------
        x, data
            Points and data sets, of which only the first are looked at.
        """
        if self._templates is not None:
            return True
        return self.model.linearised_edges(x[:1], data.take([0])).gap.size > 0

    def run(self, x: Array, data: Data, effort: Effort, known: Known = NOTHING_KNOWN) -> Fits:
        """Newton steps until each fit converges or gives up.

        Parameters
        ----------
        x, data
            K points to start from, which may be overwritten, and one or K data sets.
        effort
            Which steps to take, and how many.
        known
            For each fit, a minimum on which it may end as soon as it clearly returns to it.
        """
        if self._templates is None or self._formulas is not None:
            known = NOTHING_KNOWN  # a return is judged by the constraints of templates
        if len(x) == 1 or not self._in_lockstep:
            return self._run_batch(x, data, effort, known)
        count = max(1, _LOCKSTEP_DOUBLES // self._doubles_per_fit(data, effort))
        batches = []
        for first in range(0, len(x), count):
            rows = slice(first, first + count)
            own = Known(known.x[rows], known.value[rows])
            batches.append(self._run_batch(x[rows], data.take(rows), effort, own))
        return Fits(*map(np.concatenate, zip(*batches, strict=True)))

    def _doubles_per_fit(self, data: Data, effort: Effort) -> int:
        total = _DOUBLES_PER_PARAMETER * len(self._limits[0]) + self._others.doubles_per_fit(data)
        if effort.heeds_edges and self._templates is not None:
            total += len(self._templates.layout.nominal)
        return total

    def _run_batch(self, x: Array, data: Data, effort: Effort, known: Known) -> Fits:
        size = x.shape[1]
        if self._formulas is not None:
            x = self._formulas.extend(x)
        tolerance = float(max(self.tolerance, effort.tolerance))
        slots = len(x) if self._in_lockstep else 1
        search = newton.begin(x, *self._limits, tolerance, effort.walls, slots)
        constraints = (self.model.auxiliary.arrays, doubles(data.auxiliary))
        layout = no_templates() if self._templates is None else self._templates.layout
        counts = _NO_COUNTS if self._position is None else doubles(data.parts[self._position])
        rounds = effort.evaluations if self._in_lockstep else 1
        at_once = 1 if self._in_lockstep else effort.evaluations
        rows = np.arange(len(x))
        among = None
        for _ in range(rounds):
            blocks = self._others.blocks(search.trial, data, rows)
            if effort.heeds_edges:
                block_edges = self._others.edges(search.trial, data, rows)
                among = among or self._begin_among_edges(search, block_edges)
                among = among._replace(block_edges=block_edges)
            run_searches(search, rows, at_once, known, blocks, *constraints, layout, counts, among)
            rows = rows[search.status[rows] == newton.RUNNING]
            if not len(rows):
                break
            if self._formulas is not None:
                search.trial[rows] = self._formulas.extend(search.trial[rows, :size])
        return Fits(doubles(search.x[:, :size]), search.value, search.status == newton.CONVERGED)

    def _begin_among_edges(self, search: newton.Searches, block_edges: Edges) -> AmongEdges:
        if self._templates is None:
            edges = block_edges.first_point()
        else:
            edges = self._templates.empty_edges(1)
            if len(block_edges.wall):
                every_column = np.arange(search.x.shape[1])
                edges = joined([edges, block_edges.first_point()], [every_column, every_column])
        return AmongEdges(nothing_held(search, edges), edges, block_edges)
