"""Maximum-likelihood fits of many data sets or hypotheses at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hepinfer.arrays import Array, doubles
from hepinfer.errors import NoAnswerError
from hepinfer.fitting import newton
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.templates import Templates

Objective = Callable[[Array, Data], tuple[Array, Array, Array]]
"""Gives a log density to maximise, its gradient and its curvature, like `Model.curvature`."""

_PATIENCE, _LONG_PATIENCE = 80, 400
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
) -> Minima:
    """Minimise −ln L over the free parameters, within their bounds.

    Newton's method does nearly all fits. One that it fails is retried along a logarithmic
    barrier, which finds minima against a wall of negative yields, and then by MIGRAD.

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
    """
    data = model.observed if data is None else data
    start = model.start if start is None else np.clip(start, model.low, model.high)
    count = max(len(data), start.size // len(model.names), *map(np.size, (fix or {}).values()))
    x, free = np.empty((count, len(model.names))), model.free.copy()
    x[:] = np.where(free, start, model.start)
    for name, value in (fix or {}).items():
        x[:, model.index(name)], free[model.index(name)] = value, False
    problem = _Problem(model, free, tolerance, objective)
    best, nll, converged = problem.descend(x.copy(), data, _PATIENCE)
    retried = ~converged
    for rescue in (problem.along_barrier, problem.by_migrad):
        if converged.all():
            break
        rows = np.flatnonzero(~converged)
        found, value, done = rescue(best[rows], nll[rows], data.take(rows))
        better = value <= nll[rows] + 1e-6
        rows = rows[better]
        best[rows], nll[rows], converged[rows] = found[better], value[better], done[better]
    return Minima(best, nll, converged, retried)


@dataclass(frozen=True)
class _Problem:
    """Each method takes K points, and returns points, −ln L and whether each converged."""

    model: Model
    free: Array
    tolerance: float
    objective: Objective | None

    def descend(self, x: Array, data: Data, patience: int) -> tuple[Array, Array, Array]:
        model, first = self.model, self.model.terms[0]
        search = newton.begin(x, model.low, model.high, self.free, float(self.tolerance))
        if self.objective is None and len(model.terms) == 1 and isinstance(first, Templates):
            counts, auxiliary = doubles(data.parts[0]), doubles(data.auxiliary)
            newton.minimise_templates(
                search, first.layout, model.auxiliary.arrays, counts, auxiliary, patience
            )
        else:
            size = x.shape[1] * max(x.shape[1], sum(part[0].size for part in data.parts))
            for rows in np.array_split(
                range(len(x)), min(len(x), 1 + len(x) * size // _LOCKSTEP_DOUBLES)
            ):
                self._in_lockstep(search, rows, data, patience)
        return search.x, search.value, search.status == newton.CONVERGED

    def _in_lockstep(self, search: newton.Search, rows: Array, data: Data, patience: int) -> None:
        objective = self.objective or self.model.curvature
        for _ in range(patience):
            value, gradient, matrix = objective(search.trial[rows], data.take(rows))
            newton.advance_dense(search, rows, -value, doubles(-gradient), doubles(matrix))
            rows = rows[search.status[rows] == newton.RUNNING]
            if not len(rows):
                break

    def along_barrier(self, x: Array, nll: Array, data: Data) -> tuple[Array, Array, Array]:
        lost = ~np.isfinite(nll)
        x[lost] = np.where(self.free, self.model.start, x[lost])
        pairs = list(zip(self.model.terms, data.parts, strict=True))
        for strength in 0.1 ** np.arange(1, 9):
            softened = Data(
                tuple(t.with_barrier(part, strength) for t, part in pairs), data.auxiliary
            )
            if all(map(np.array_equal, softened.parts, data.parts)):
                return self.descend(x, data, _LONG_PATIENCE)
            x, _, converged = self.descend(x, softened, _LONG_PATIENCE)
        value = self.objective(x, data)[0] if self.objective else self.model.log_likelihood(x, data)
        return x, -value, converged

    def by_migrad(self, x: Array, nll: Array, data: Data) -> tuple[Array, Array, Array]:
        from hepinfer.fitting.minuit import rescue

        converged = np.zeros(len(x), dtype=bool)
        for k in np.flatnonzero(np.isfinite(nll)):
            one = data.take(slice(k, k + 1))
            x[k], nll[k], converged[k] = rescue(self.model, one, x[k], self.free, self.objective)
        return x, nll, converged
