"""Maximum-likelihood fits of many data sets or hypotheses at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting import constrained, newton, square_roots
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.templates import Templates
from hepinfer.numerics.arrays import Array, doubles

Objective = Callable[[Array, Data], tuple[Array, Array, Array]]
"""Gives a log density to maximise, its gradient and its curvature, like `Model.curvature`."""


class _Effort(NamedTuple):
    evaluations: int
    walls: int
    tolerance: float = 0.0
    heeds_edges: bool = False
    known: newton.Known = newton.NOTHING_KNOWN


# Plain steps give up once they keep running into walls or kinks.
_QUICK = _Effort(evaluations=100, walls=6)
_PATIENT = _Effort(evaluations=300, walls=200)
_AMONG_EDGES = _Effort(evaluations=400, walls=0, heeds_edges=True)
_BARRIERS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
_LOCKSTEP_DOUBLES = 4_000_000
# In −ln L: an attempt that has not converged must be this much lower to win.
_UNCONVERGED_HANDICAP = 1e-4
# An impossible start is scattered by these shares of each parameter's size, so many times each.
_SCATTER_REACHES = (1e-3, 0.03, 0.3, 1.0, 3.0, 30.0)
_SCATTERED_POINTS = 12
# Curved walls can mislead a projection, so it is tried from so many points too.
_PROJECTED_POINTS = 12
# A fit that is stuck among kinks is moved aside by these shares of each parameter's size.
_SIDESTEPS = (0.2, 0.03, 1e-3)


@dataclass(frozen=True)
class Minima:
    """K fits: points (K, P), −ln L, whether each converged, and whether it had to be retried.

    A fit is retried if Newton's method fails even with walls and kinks as constraints.
    A fit that found no possible point has ``nll`` infinite and has not converged.
    """

    x: Array
    nll: Array
    converged: Array
    retried: Array

    def take(self, rows: Array | list[int]) -> Minima:
        """The fits in ``rows``."""
        return Minima(self.x[rows], self.nll[rows], self.converged[rows], self.retried[rows])

    def joined(self, other: Minima) -> Minima:
        """These fits followed by the ``other`` ones."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Minima(*map(np.concatenate, pairs))

    @property
    def merit(self) -> Array:
        """−ln L for ranking attempts at one fit, with a handicap for not converging."""
        return self.nll + _UNCONVERGED_HANDICAP * ~self.converged

    def lowest(self) -> Minima:
        """The best of several attempts at one fit, preferring one that converged."""
        return self.take([int(np.argmin(self.merit))])

    def checked(self, what: str) -> Minima:
        """These fits, or a `NoAnswerError` about ``what`` if one of them failed."""
        if not np.isfinite(self.nll).all():
            raise NoAnswerError(
                f"The likelihood is zero wherever {what} looked: some data cannot occur under "
                "that hypothesis. Check for bins with data but no background, and the start values."
            )
        if not self.converged.all():
            raise NoAnswerError(
                f"{what[0].upper()}{what[1:]} did not converge. Look for parameters that the data "
                "cannot tell apart, and fix or constrain them (--fix, --range)."
            )
        return self


def minimise(
    model: Model,
    data: Data | None = None,
    *,
    fix: Mapping[str, float | Array] | None = None,
    start: Array | None = None,
    tolerance: float = 1e-8,
    objective: Objective | None = None,
    evaluations: int | None = None,
    known: Minima | None = None,
) -> Minima:
    """Minimise −ln L over the free parameters, within their bounds.

    The fit is local. Newton's method does nearly all fits, with the walls and kinks that the
    terms declare as constraints once it meets one. It also brings an impossible start back inside
    the walls; failing that, the start is scattered until it is possible. Edges that no term
    declares are left to a logarithmic barrier, and then to MIGRAD.

    Parameters
    ----------
    data
        One or K data sets; by default the observed one.
    fix
        Parameters to hold, each at one value or at K.
    start
        One or K points to start from.
    tolerance
        The estimated distance to the minimum in −ln L at which a fit stops.
    objective
        What to maximise in place of the likelihood, such as a posterior density.
    evaluations
        Stop after this many and retry nothing, as suits the many trials of a global search.
    known
        For each such trial, a minimum on which it may end as soon as it clearly returns to it.
    """
    data = model.observed if data is None else data
    start = model.start if start is None else _inside(model, start)
    held = {model.index(name): np.asarray(value) for name, value in (fix or {}).items()}
    count = max(len(data), start.size // len(model.names), *[v.size for v in held.values()])
    x = np.empty((count, len(model.names)))
    free = model.free.copy()
    x[:] = start
    for position, value in held.items():
        x[:, position] = value
        free[position] = False
    problem = _Problem(model, free, tolerance, objective)
    if evaluations is not None:
        trials = problem.by_trial(x, data, evaluations, known)
        return Minima(*trials, retried=np.zeros(count, dtype=bool))
    best, nll, converged = problem.by_newton(x, data)
    retried = ~converged
    rescues = (
        (problem.from_scattered, False),
        (problem.from_projected, False),
        (problem.from_beside, True),
        (problem.along_barrier, True),
        (problem.by_migrad, True),
    )
    for rescue, from_possible in rescues if retried.any() else ():
        rows = np.flatnonzero(~converged & (np.isfinite(nll) == from_possible))
        if len(rows):
            found, value, done = rescue(best[rows], data.take(rows))
            better = value <= nll[rows] + 1e-6
            rows = rows[better]
            best[rows] = found[better]
            nll[rows] = value[better]
            converged[rows] = done[better]
    return Minima(best, nll, converged, retried)


def _inside(model: Model, start: Array) -> Array:
    return np.where(model.free, np.minimum(np.maximum(start, model.low), model.high), model.start)


class _Problem(NamedTuple):
    """Each method takes K points, and returns points, −ln L and whether each converged."""

    model: Model
    free: Array
    tolerance: float
    objective: Objective | None

    def by_newton(self, x: Array, data: Data) -> tuple[Array, Array, Array]:
        """Plain steps, and constrained ones for the fits that those leave unfinished."""
        fits = self._in_square_roots(self.descend(x, data, _QUICK), data)
        if fits[2].all() or not self._has_edges(x[:1], data.take([0])):
            return fits
        return self._continued(fits, data, _AMONG_EDGES)

    def by_trial(
        self, x: Array, data: Data, evaluations: int, known: Minima | None
    ) -> tuple[Array, Array, Array]:
        """A few plain steps, and as many constrained ones where a kink may have stopped those."""
        has_kinks = any(term.has_kinks for term in self.model.terms)
        effort = _QUICK._replace(evaluations=evaluations)
        if known is not None and not has_kinks:  # a kink can part two minima however close
            values = np.where(known.converged, known.nll, np.inf)
            effort = effort._replace(known=newton.Known(doubles(known.x), values))
        fits = self._in_square_roots(self.descend(x, data, effort), data)
        if fits[2].all() or not has_kinks:
            return fits
        return self._continued(fits, data, _AMONG_EDGES._replace(evaluations=evaluations))

    def _in_square_roots(
        self, fits: tuple[Array, Array, Array], data: Data
    ) -> tuple[Array, Array, Array]:
        """``fits``, with those finished that an infinite slope at 0 has stopped."""
        x, nll, converged = fits
        rows = np.flatnonzero(~converged & np.isfinite(nll))
        columns = square_roots.rooted(self.model, self.free) if len(rows) else None
        if columns is None or not columns.any():
            return fits
        own = data.take(rows)
        objective = self.objective or self.model.curvature
        found, done = square_roots.descend(
            self.model, objective, x[rows], own, self.free, self.tolerance
        )
        x[rows] = found
        nll[rows] = self._nll(found, own)
        converged[rows] = done
        return x, nll, converged

    def _continued(
        self, fits: tuple[Array, Array, Array], data: Data, effort: _Effort
    ) -> tuple[Array, Array, Array]:
        x, nll, converged = fits
        rows = np.flatnonzero(~converged)
        x[rows], nll[rows], converged[rows] = self.descend(x[rows], data.take(rows), effort)
        return x, nll, converged

    def _has_edges(self, x: Array, data: Data) -> bool:
        return self._templates() is not None or self.model.linearised_edges(x, data).gap.size > 0

    def _templates(self) -> Templates | None:
        """The model's templates, if they are all that there is to fit."""
        only = self.model.terms[0] if len(self.model.terms) == 1 else None
        return only if self.objective is None and isinstance(only, Templates) else None

    def descend(self, x: Array, data: Data, effort: _Effort) -> tuple[Array, Array, Array]:
        model = self.model
        size = x.shape[1]
        templates = self._templates()
        limits = (float(max(self.tolerance, effort.tolerance)), effort.walls)
        bounds = (model.low, model.high, self.free)
        drive: Callable[[newton.Search, Data, _Effort], None] = self._in_lockstep
        doubles_each = size * max(size, 16, sum(part[0].size for part in data.parts))
        if templates is not None:
            drive = functools.partial(self._on_kernel, templates)
            if not templates.derived.arguments:
                search = newton.begin(x, *bounds, *limits, slots=1)
                drive(search, data, effort)
                return search.x, search.value, search.status == newton.CONVERGED
            x = templates.derived.extend(x)
            doubles_each = 16 * x.shape[1] + effort.heeds_edges * len(templates.layout.nominal)
            low, high, free = (
                np.append(array, np.full(x.shape[1] - size, filling))
                for array, filling in zip(bounds, (-np.inf, np.inf, False), strict=True)
            )
            bounds = (low, high, free)
        count = max(1, _LOCKSTEP_DOUBLES // doubles_each)
        searches = []
        for rows in (slice(k, k + count) for k in range(0, len(x), count)):
            search = newton.begin(x[rows], *bounds, *limits, slots=len(x[rows]))
            drive(search, data.take(rows), effort)
            searches.append((search.x[:, :size], search.value, search.status == newton.CONVERGED))
        points, values, converged = map(np.concatenate, zip(*searches, strict=True))
        return points, values, converged

    def _on_kernel(
        self, term: Templates, search: newton.Search, data: Data, effort: _Effort
    ) -> None:
        given = (self.model.auxiliary.arrays, doubles(data.parts[0]), doubles(data.auxiliary))
        known = newton.NOTHING_KNOWN if term.derived.arguments else effort.known
        run = functools.partial(newton.minimise_templates, search, known, term.layout, *given)
        if effort.heeds_edges:
            edges = term.empty_edges(1)
            holding = constrained.begin(search, edges)
            driver = constrained.minimise_templates
            run = functools.partial(driver, search, holding, term.layout, edges, *given)
        if not term.derived.arguments:
            run(effort.evaluations)
            return
        # Return from the kernel after each evaluation, since formulas are Python's work.
        for _ in range(effort.evaluations):
            run(1)
            rows = np.flatnonzero(search.status == newton.RUNNING)
            if not len(rows):
                break
            search.trial[rows] = term.derived.extend(search.trial[rows, : len(term.names)])

    def _in_lockstep(self, search: newton.Search, data: Data, effort: _Effort) -> None:
        objective = self.objective or self.model.curvature
        rows = np.arange(len(search.x))
        constraints = (self.model.auxiliary.arrays, doubles(data.auxiliary))
        holding = None
        for _ in range(effort.evaluations):
            trial = search.trial[rows]
            own = data.take(rows)
            value, gradient, matrix = objective(trial, own)
            expansion = (rows, -value, doubles(-gradient), doubles(matrix))
            if effort.heeds_edges:
                edges = self.model.linearised_edges(trial, own)
                holding = holding or constrained.begin(search, edges)
                constrained.advance_dense(search, holding, *expansion, edges, *constraints)
            else:
                newton.advance_dense(search, *expansion, *constraints)
            rows = rows[search.status[rows] == newton.RUNNING]
            if not len(rows):
                break

    def _nll(self, x: Array, data: Data) -> Array:
        value = self.objective(x, data)[0] if self.objective else self.model.log_likelihood(x, data)
        return -value

    def _random_shift(self, reach: float, rng: np.random.Generator) -> Array:
        model = self.model
        sizes = np.minimum(1.0 + np.abs(model.start), model.high - model.low)
        return reach * sizes * rng.standard_normal(len(sizes))

    def _scattered(self, x: Array, reach: float, rng: np.random.Generator) -> Array:
        """``x`` with the free parameters at one random point around the model's start."""
        model = self.model
        shift = self._random_shift(reach, rng)
        return np.where(self.free, _inside(model, model.start + shift), x)

    def from_scattered(self, x: Array, data: Data) -> tuple[Array, Array, Array]:
        """Fit again from the model's own start, or else from a possible point around it."""
        rng = np.random.default_rng(0)
        x = np.where(self.free, self.model.start, x)
        nll = self._nll(x, data)
        for reach in _SCATTER_REACHES if self.free.any() else ():
            rows = np.flatnonzero(~np.isfinite(nll))
            for _ in range(_SCATTERED_POINTS if len(rows) else 0):
                moved = self._scattered(x[rows], reach, rng)
                value = self._nll(moved, data.take(rows))
                better = value < nll[rows]
                x[rows[better]] = moved[better]
                nll[rows[better]] = value[better]
        converged = np.zeros(len(x), dtype=bool)
        rows = np.flatnonzero(np.isfinite(nll))
        if len(rows):
            x[rows], nll[rows], converged[rows] = self.by_newton(x[rows], data.take(rows))
        return x, nll, converged

    def from_projected(self, x: Array, data: Data) -> tuple[Array, Array, Array]:
        """Fit from impossible points around the model's start, until one is brought inside."""
        rng = np.random.default_rng(0)
        nll = np.full(len(x), np.inf)
        converged = np.zeros(len(x), dtype=bool)
        can_project = self.free.any() and self._has_edges(x[:1], data.take([0]))
        for _ in range(_PROJECTED_POINTS if can_project else 0):
            rows = np.flatnonzero(np.isinf(nll))
            if not len(rows):
                break
            starts = self._scattered(x[rows], 1.0, rng)
            x[rows], nll[rows], converged[rows] = self.descend(
                starts, data.take(rows), _AMONG_EDGES
            )
        return x, nll, converged

    def from_beside(self, x: Array, data: Data) -> tuple[Array, Array, Array]:
        """Fit again from opposite points nearby, which lie on both sides of any kink at ``x``.

        At a kink the edges are linearised for one side, and may hide the way down on the other.
        """
        rng = np.random.default_rng(0)
        nll = self._nll(x, data)
        converged = np.zeros(len(x), dtype=bool)
        for reach in _SIDESTEPS if any(term.has_kinks for term in self.model.terms) else ():
            shift = self._random_shift(reach, rng)
            for moved in (x + shift, x - shift):
                starts = np.where(self.free, _inside(self.model, moved), x)
                found, value, done = self.descend(starts, data, _AMONG_EDGES)
                better = value - 1e-6 * done < nll - 1e-6 * converged
                x[better] = found[better]
                nll[better] = value[better]
                converged[better] = done[better]
        return x, nll, converged

    def along_barrier(self, x: Array, data: Data) -> tuple[Array, Array, Array]:
        pairs = list(zip(self.model.terms, data.parts, strict=True))
        converged = np.zeros(len(x), dtype=bool)
        for strength in _BARRIERS:
            parts = tuple(term.with_barrier(part, strength) for term, part in pairs)
            if all(map(np.array_equal, parts, data.parts)):
                return self.descend(x, data, _PATIENT)
            effort = _PATIENT._replace(tolerance=0.01 * strength)
            x, _, done = self.descend(x, Data(parts, data.auxiliary), effort)
            # Later stages only refine: they can gain no more than about the strength.
            converged |= done & (strength <= 1e-3)
        return x, self._nll(x, data), converged

    def by_migrad(self, x: Array, data: Data) -> tuple[Array, Array, Array]:
        from hepinfer.fitting.minuit import rescue

        nll = np.empty(len(x))
        converged = np.zeros(len(x), dtype=bool)
        for k in range(len(x)):
            one = data.take(slice(k, k + 1))
            x[k], nll[k], converged[k] = rescue(self.model, one, x[k], self.free, self.objective)
        return x, nll, converged
