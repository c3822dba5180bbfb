"""The best fit, and the profile likelihood of one parameter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.envelope import require_common
from hepinfer.fitting.global_fit import searched
from hepinfer.fitting.landscape import (
    MAX_FOR_SCATTERED_STARTS,
    TOLERANCE,
    observed_landscape,
    survey,
)
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import false_position
from hepinfer.runtime import better_fits

__all__ = [
    "Piece",
    "Profile",
    "Valley",
    "best_fit",
    "find_crossing",
    "local_minima",
    "offer_fits",
    "regions",
]

# Each conditional fit also starts from so many of the lowest other minima, and of the nearest.
OTHER_MINIMA = 2
# A ridge is located among this many points, each of which costs a fit.
RIDGE_POINTS = 5
# Each round does so again around the highest, in a third of the stretch.
RIDGE_ROUNDS = 3
# In −2 ln λ. A lower ridge, or a smaller gap between two branches, is the fits' tolerance.
MIN_RIDGE = 2e-3
# In errors of the parameter. Minima this close differ only in the others.
SAME_PLACE = 1e-3

Piece = tuple[float, float]
"""The two ends of one stretch of an interval."""


def best_fit(model: Model, data: Data | None = None, *, tolerance: float = TOLERANCE) -> Minima:
    """The global fit of one data set: the lowest of `local_minima`.

    Parameters
    ----------
    model
        The likelihood.
    data
        The data set; by default the observed one.
    tolerance
        The estimated distance to the minimum in −ln L at which the fit stops.
    """
    best = local_minima(model, data).take([0]).checked("the fit")
    if tolerance < TOLERANCE:
        best = minimise(model, data, start=best.x, tolerance=tolerance).joined(best).lowest()
    return best


def offer_fits(model: Model, points: Array) -> None:
    """Hand over fits of the observed data. If one beats the best fit, the question is redone.

    Parameters
    ----------
    model, points
        The model, and K rows of values of its parameters.
    """
    better_fits.offer(model, points)


def local_minima(model: Model, data: Data | None = None) -> Minima:
    """The distinct minima of one data set that a global search finds, lowest first.

    Parameters
    ----------
    model
        The likelihood.
    data
        The data set; by default the observed one.
    """
    if data is None:
        minima = better_fits.once(model, lambda hints: survey(model, None, hints).minima)
    else:
        minima = survey(model, data).minima
    if np.isfinite(minima.nll[0]):
        model.check_maximum(minima.x[0], data)
    return minima


class Valley(NamedTuple):
    """A stretch of a profile that rises on both sides of ``best``, up to a ridge or a bound."""

    low: float
    best: float
    high: float


class Profile:
    """−ln L of one data set, minimised over all but one parameter.

    Each conditional fit is global, and starts from the nearest one already done. If it beats the
    best fit, that is redone from there, and so is the question that is being answered.

    Parameters
    ----------
    model, data
        The model and one data set, by default the observed one.
    name
        The parameter, by default that of interest.
    """

    def __init__(self, model: Model, data: Data | None = None, name: str | None = None) -> None:
        self.model = model
        self.data = data
        self.name = name or model.poi
        self.index = model.index(self.name)
        if not model.free[self.index]:
            raise InputError(
                f"Parameter {self.name!r} is fixed. Free it, or choose another (--poi)."
            )
        require_common(model, self.name)
        self._fits: dict[float, Minima] = {}
        self._others = np.empty((0, len(model.names)))

    @cached_property
    def minima(self) -> Minima:
        """The `local_minima`."""
        minima = local_minima(self.model, self.data)
        self._others = minima.x[1:]
        return minima

    @cached_property
    def best(self) -> Minima:
        """The unconditional fit. Asimov data know theirs, and may set it."""
        return self.minima.take([0]).checked("the fit")

    @property
    def estimate(self) -> float:
        """The parameter's best value."""
        return float(self.best.x[0, self.index])

    @property
    def bounds(self) -> Piece:
        """The parameter's range."""
        return float(self.model.low[self.index]), float(self.model.high[self.index])

    def fit(self, value: float) -> Minima:
        """The conditional fit; its ``nll`` is infinite if ``value`` cannot give the data.

        Parameters
        ----------
        value
            The value at which the parameter is held. It may lie outside the `bounds`.
        """
        if value not in self._fits:
            fit = self._conditional(value)
            if np.isfinite(fit.nll[0]):
                fit.checked(f"the fit at {self.name} = {value:g}")
            if self.bounds[0] <= value <= self.bounds[1]:
                self.consider(fit)
            self._fits[value] = fit
        return self._fits[value]

    def _conditional(self, value: float) -> Minima:
        done = [self.best, *(fit for fit in self._fits.values() if fit.converged[0])]
        starts = min(done, key=lambda fit: abs(fit.x[0, self.index] - value)).x
        if len(self.model.names) <= MAX_FOR_SCATTERED_STARTS:
            # Another local minimum may be the deeper one at this value.
            nearest = np.argsort(np.abs(self._others[:, self.index] - value))[:OTHER_MINIMA]
            rows = sorted({*nearest.tolist(), *range(min(OTHER_MINIMA, len(self._others)))})
            starts = np.vstack([starts, self.model.start, self._others[rows]])
        fix = {self.name: value}
        fit = minimise(self.model, self.data, fix=fix, start=starts, tolerance=TOLERANCE).lowest()
        return searched(
            self.model, self.data, fit, held=[self.name], starts=starts[:1], tolerance=TOLERANCE
        )

    def consider(self, fit: Minima) -> None:
        """Start again from one allowed ``fit`` if it is better than the best.

        Parameters
        ----------
        fit
            A fit of the same data, such as a conditional one.
        """
        gain = self.best.nll[0] - fit.nll[0]
        if gain <= 1e-6:
            return
        refit = minimise(self.model, self.data, start=fit.x, tolerance=TOLERANCE)
        if self.model.is_spurious(refit.x, incumbent=self.best.x[0])[0]:
            return
        self.best = refit.checked("the fit")
        if gain > better_fits.MIN_GAIN and self.data is None:
            better_fits.report(self.model, self.best.x[0])

    def t(self, value: float) -> float:
        """−2 ln λ: twice the rise of the profile above its minimum.

        Parameters
        ----------
        value
            The value at which the parameter is held.
        """
        nll = self.fit(value).nll[0]
        return max(0.0, 2 * float(nll - self.best.nll[0]))

    @cached_property
    def width(self) -> float:
        """A rough error of the parameter, to scale searches by."""
        return float(self.model.widths(self.best.x[0], self.data)[self.index])

    def landmarks(self, level: float = math.inf) -> list[float]:
        """The profile's minima in rising order of the parameter, with a ridge between each two.

        Parameters
        ----------
        level
            Minima with a higher `t` are left out, and any place above it may stand for a ridge.
        """
        marks: list[float] = []
        for value in self._bottoms(level):
            if not marks:
                marks.append(value)
            elif (ridge := self._ridge(marks[-1], value, level)) is not None:
                marks += [ridge, value]
            elif value == self.estimate or self.t(value) < self.t(marks[-1]) - MIN_RIDGE:
                marks[-1] = value
        return marks

    def valleys(self, level: float = math.inf) -> list[Valley]:
        """The `landmarks`, as one `Valley` for each minimum.

        Parameters
        ----------
        level
            Minima with a higher `t` are left out.
        """
        stops = [self.bounds[0], *self.landmarks(level), self.bounds[1]]
        return [Valley(*stops[i : i + 3]) for i in range(0, len(stops) - 1, 2)]

    @property
    def own_valley(self) -> Valley:
        """The valley of the estimate."""
        return min(self.valleys(), key=lambda valley: abs(valley.best - self.estimate))

    def _bottoms(self, level: float) -> list[float]:
        """The parameter's value in each minimum that no other branch passes below."""
        is_curved = self.name in self.model.nonlinear or self.model.discrete
        if self.data is not None and not is_curved:
            return [self.estimate]
        found = []
        for x, nll in zip(self.minima.x, self.minima.nll, strict=True):
            value = float(x[self.index])
            if value == self.estimate or 2 * (nll - self.best.nll[0]) >= level:
                continue
            if 2 * (nll - self.fit(value).nll[0]) < MIN_RIDGE:
                found.append(value)
        if found and self.data is None and self._repeats():
            raise NoAnswerError(
                f"The likelihood repeats without end in {self.name!r}, as for a phase or a "
                f"frequency. Give it a range (--range {self.name}=LOW:HIGH)."
            )
        return sorted({self.estimate, *found})

    def _repeats(self) -> bool:
        grid = observed_landscape(self.model).grids.get(self.index)
        sides = [side for side, end in zip((-1, 1), self.bounds, strict=True) if math.isinf(end)]
        return grid is not None and any(grid.keeps_turning(self.estimate, s) for s in sides)

    def _ridge(self, left: float, right: float, enough: float) -> float | None:
        """The highest place between two values if it is above both, or one above ``enough``."""
        if right - left < SAME_PLACE * self.width:
            return None
        least = max(self.t(left), self.t(right)) + MIN_RIDGE
        for _ in range(RIDGE_ROUNDS):
            values = np.linspace(left, right, RIDGE_POINTS + 2).tolist()
            top = 1 + int(np.argmax([self.t(value) for value in values[1:-1]]))
            left, ridge, right = values[top - 1 : top + 2]
            if self.t(ridge) > max(enough, least):
                break
        return ridge if self.t(ridge) > least else None

    def pieces(self, level: float) -> list[Piece]:
        """The stretches in which `t` is below ``level``, in order.

        Parameters
        ----------
        level
            The threshold in −2 ln λ.
        """
        return regions(
            self.landmarks(level),
            self.bounds,
            lambda value: self.t(value) < level,
            lambda origin, stop: self.crossing_between(origin, stop, level),
        )

    def own_piece(self, level: float) -> Piece:
        """The one of the `pieces` that holds the estimate.

        Parameters
        ----------
        level
            The threshold in −2 ln λ.
        """
        return next(p for p in self.pieces(level) if p[0] <= self.estimate <= p[1])

    def crossing(self, level: float, direction: int) -> float:
        """The outermost place above (+1) or below (−1) the estimate where `t` reaches ``level``.

        ``direction`` is that sign. The place is the bound if `t` stays lower.
        """
        end = -1 if direction > 0 else 0
        return self.crossing_between(self.landmarks(level)[end], self.bounds[end], level)

    def crossing_between(self, origin: float, stop: float, level: float) -> float:
        """Where `t` rises to ``level`` on the way from ``origin`` to ``stop``, or else ``stop``."""
        target = math.sqrt(level)
        step = math.copysign(target * self.width, stop - origin)
        return find_crossing(
            lambda value: math.sqrt(self.t(value)) - target, origin, step, stop, self.name
        )


def regions(
    marks: Sequence[float],
    bounds: Piece,
    accepts: Callable[[float], bool],
    end: Callable[[float, float], float],
) -> list[Piece]:
    """The stretches that a test accepts, in order.

    Parameters
    ----------
    marks
        Rising values, between and beyond which the test changes its verdict at most once.
    bounds
        The range of the parameter.
    accepts
        The test, which is only asked about the marks.
    end
        ``end(origin, stop)`` finds that change between an accepted mark and the next mark or bound.
    """
    stops = [bounds[0], *marks, bounds[1]]
    pieces = []
    for is_accepted, run in itertools.groupby(range(len(marks)), lambda i: accepts(marks[i])):
        places = list(run)
        if is_accepted:
            low = end(marks[places[0]], stops[places[0]])
            high = end(marks[places[-1]], stops[places[-1] + 2])
            pieces.append((low, high))
    return pieces


def find_crossing(
    excess: Callable[[float], float],
    origin: float,
    step: float,
    bound: float,
    name: str,
    tolerance: float = 1e-9,
) -> float:
    """The root of ``excess``, negative at ``origin``, in the direction of ``step``; or ``bound``.

    Steps grow until they bracket the root, so the first need only have the right sign. The
    root is refined to ``tolerance`` of its distance from ``origin`` by the Anderson-Björck
    method, which tolerates infinite values and spares the start-up cost of `scipy.optimize`.
    Messages call the variable ``name``.
    """
    inner = origin
    below = excess(origin)
    if below >= 0 or origin == bound:
        return origin
    first = below
    for _ in range(40):
        outer = min(origin + step, bound) if step > 0 else max(origin + step, bound)
        above = excess(outer)
        if above >= 0:
            break
        if outer == bound:
            return bound
        inner = outer
        below = above
        step *= min(max(1.2 * first / (first - above), 1.2), 10.0) if above > first else 10.0
    else:
        raise NoAnswerError(
            f"The data do not bound {name!r}: the likelihood stays flat however far it goes. Check "
            "that the signal is not zero, and that no free factor or systematic can cancel it."
        )
    return false_position(excess, (inner, below), (outer, above), tolerance, origin)
