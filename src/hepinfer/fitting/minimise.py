"""Maximum-likelihood fits of many data sets or hypotheses at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepinfer.arrays import Array, doubles
from hepinfer.errors import NoAnswerError
from hepinfer.fitting import newton
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.templates import Templates

Objective = Callable[[Array, Data], tuple[Array, Array, Array]]
"""Gives a log density to maximise, its gradient and its curvature, like `Model.curvature`."""


class _Effort(NamedTuple):
    evaluations: int
    walls: int
    tolerance: float = 0.0


# A fit that keeps running into walls or kinks needs the barrier.
_QUICK, _PATIENT = _Effort(100, 6), _Effort(300, 200)
_BARRIERS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
_LOCKSTEP_DOUBLES = 4_000_000


@dataclass(frozen=True)
class Minima:
    """K fits: points (K, P), −ln L, whether each converged, and whether it had to be retried.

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

    def lowest(self) -> Minima:
        """The best of several attempts at one fit, preferring one that converged."""
        return self.take([int(np.argmin(self.nll + 1e-4 * ~self.converged))])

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
) -> Minima:
    """Minimise −ln L over the free parameters, within their bounds.

    Newton's method does nearly all fits. One that it fails is retried along a logarithmic
    barrier and with kinks rounded off, which finds minima against a wall of negative yields or
    where a template meets its floor, and then by MIGRAD.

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
    """
    data = model.observed if data is None else data
    start = model.start if start is None else _inside(model, start)
    held = {model.index(name): np.asarray(value) for name, value in (fix or {}).items()}
    count = max(len(data), start.size // len(model.names), *[v.size for v in held.values()])
    x, free = np.empty((count, len(model.names))), model.free.copy()
    x[:] = start
    for position, value in held.items():
        x[:, position], free[position] = value, False
    problem = _Problem(model, free, tolerance, objective)
    if evaluations is not None:
        trial = problem.descend(x, data, _QUICK._replace(evaluations=evaluations))
        return Minima(*trial, retried=np.zeros(count, dtype=bool))
    best, nll, converged = problem.descend(x, data, _QUICK)
    retried = ~converged
    for rescue in (problem.along_barrier, problem.by_migrad):
        rows = (~converged).nonzero()[0]
        if not len(rows):
            break
        found, value, done = rescue(best[rows], nll[rows], data.take(rows))
        better = value <= nll[rows] + 1e-6
        rows = rows[better]
        best[rows], nll[rows], converged[rows] = found[better], value[better], done[better]
    return Minima(best, nll, converged, retried)


def _inside(model: Model, start: Array) -> Array:
    return np.where(model.free, np.minimum(np.maximum(start, model.low), model.high), model.start)


class _Problem(NamedTuple):
    """Each method takes K points, and returns points, −ln L and whether each converged."""

    model: Model
    free: Array
    tolerance: float
    objective: Objective | None

    def descend(self, x: Array, data: Data, effort: _Effort) -> tuple[Array, Array, Array]:
        model, size, first = self.model, x.shape[1], self.model.terms[0]
        limits = (float(max(self.tolerance, effort.tolerance)), effort.walls)
        bounds = (model.low, model.high, self.free)
        drive: Callable[[newton.Search, Data, int], None] = self._in_lockstep
        doubles_each = size * max(size, 16, sum(part[0].size for part in data.parts))
        if self.objective is None and len(model.terms) == 1 and isinstance(first, Templates):
            if not first.derived.arguments:
                search = newton.begin(x, *bounds, *limits, slots=1)
                self._on_kernel(first, search, data, effort.evaluations)
                return search.x, search.value, search.status == newton.CONVERGED
            x = first.derived.extend(x)
            drive, doubles_each = functools.partial(self._with_formulas, first), 16 * x.shape[1]
            low, high, free = (
                np.append(array, np.full(x.shape[1] - size, filling))
                for array, filling in zip(bounds, (-np.inf, np.inf, False), strict=True)
            )
            bounds = (low, high, free)
        count, searches = max(1, _LOCKSTEP_DOUBLES // doubles_each), []
        for rows in (slice(k, k + count) for k in range(0, len(x), count)):
            search = newton.begin(x[rows], *bounds, *limits, slots=len(x[rows]))
            drive(search, data.take(rows), effort.evaluations)
            searches.append((search.x[:, :size], search.value, search.status == newton.CONVERGED))
        points, values, converged = map(np.concatenate, zip(*searches, strict=True))
        return points, values, converged

    def _on_kernel(
        self, term: Templates, search: newton.Search, data: Data, evaluations: int
    ) -> None:
        seen = (doubles(data.parts[0]), doubles(data.auxiliary))
        newton.minimise_templates(
            search, term.layout, self.model.auxiliary.arrays, *seen, evaluations
        )

    def _with_formulas(
        self, term: Templates, search: newton.Search, data: Data, evaluations: int
    ) -> None:
        """Return from the kernel after each evaluation, since formulas are Python's work."""
        for _ in range(evaluations):
            self._on_kernel(term, search, data, 1)
            rows = np.flatnonzero(search.status == newton.RUNNING)
            if not len(rows):
                break
            search.trial[rows] = term.derived.extend(search.trial[rows, : len(term.names)])

    def _in_lockstep(self, search: newton.Search, data: Data, evaluations: int) -> None:
        objective, rows = self.objective or self.model.curvature, np.arange(len(search.x))
        constraints = (self.model.auxiliary.arrays, doubles(data.auxiliary))
        for _ in range(evaluations):
            value, gradient, matrix = objective(search.trial[rows], data.take(rows))
            newton.advance_dense(
                search, rows, -value, doubles(-gradient), doubles(matrix), *constraints
            )
            rows = rows[search.status[rows] == newton.RUNNING]
            if not len(rows):
                break

    def along_barrier(self, x: Array, nll: Array, data: Data) -> tuple[Array, Array, Array]:
        lost = ~np.isfinite(nll)
        x[lost] = np.where(self.free, self.model.start, x[lost])
        pairs = list(zip(self.model.terms, data.parts, strict=True))
        converged = np.zeros(len(x), dtype=bool)
        for strength in _BARRIERS:
            parts = tuple(term.with_barrier(part, strength) for term, part in pairs)
            smooth = self._replace(model=self.model.rounded(strength))
            if smooth.model is self.model and all(map(np.array_equal, parts, data.parts)):
                return self.descend(x, data, _PATIENT)
            effort = _PATIENT._replace(tolerance=0.01 * strength)
            x, _, done = smooth.descend(x, Data(parts, data.auxiliary), effort)
            # Later stages only refine: they can gain no more than about the strength.
            converged |= done & (strength <= 1e-3)
        value = self.objective(x, data)[0] if self.objective else self.model.log_likelihood(x, data)
        return x, -value, converged

    def by_migrad(self, x: Array, nll: Array, data: Data) -> tuple[Array, Array, Array]:
        from hepinfer.fitting.minuit import rescue

        converged = np.zeros(len(x), dtype=bool)
        for k in np.flatnonzero(np.isfinite(nll)):
            one = data.take(slice(k, k + 1))
            x[k], nll[k], converged[k] = rescue(self.model, one, x[k], self.free, self.objective)
        return x, nll, converged
