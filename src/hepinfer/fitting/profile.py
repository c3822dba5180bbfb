"""The best fit, and the profile likelihood of one parameter."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from hepinfer.arrays import Array
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.model.data import Data
from hepinfer.model.model import Model

_SEARCH_POINTS = 400
_MINIMA_KEPT = 3
# Past this many parameters, extra starts would take minutes.
_MAX_FOR_EXTRA_STARTS = 1000


def best_fit(model: Model, data: Data | None = None, *, tolerance: float = 1e-10) -> Minima:
    """The global fit of one data set: the lowest of `local_minima`."""
    return local_minima(model, data, tolerance=tolerance).lowest().checked("the fit")


def local_minima(model: Model, data: Data | None = None, *, tolerance: float = 1e-10) -> Minima:
    """The distinct minima reached from several starts, lowest first.

    A floating mass is scanned, as it has a minimum at every bump. Asymmetric systematics can
    have one on either side of 0, so constrained parameters also start from scattered values.
    """
    start = _best_on_grid(model, data) if model.floating else model.start
    starts = np.tile(start, (1 + _scattered_starts(model), 1))
    arrays = model.auxiliary.arrays
    gaussian = arrays.parameter[~model.auxiliary.poisson]
    if len(starts) > 1:
        shifts = np.random.default_rng(0).standard_normal((len(starts) // 2, len(gaussian)))
        widths = arrays.sigma[~model.auxiliary.poisson]
        starts[1:, gaussian] += 0.7 * widths * np.vstack([shifts, -shifts])
        # A start among negative yields tells nothing new.
        starts = np.clip(starts, model.low, model.high)
        possible = np.isfinite(model.log_likelihood(np.where(model.free, starts, start), data))
        starts = starts[possible | (np.arange(len(starts)) == 0)]
    fits = minimise(model, data, start=starts, tolerance=tolerance)
    if np.isfinite(fits.nll[0]):
        model.check_maximum(fits.x[0], data)
    found = np.flatnonzero(fits.converged) if fits.converged.any() else np.arange(1)
    order = found[np.argsort(fits.nll[found], kind="stable")]
    groups = np.split(order, 1 + np.flatnonzero(np.diff(fits.nll[order]) > 1e-3))[:_MINIMA_KEPT]
    # Of equal minima the one from the nominal start is kept, so that flat directions stay put.
    return fits.take([g[fits.nll[g] <= fits.nll[g[0]] + 1e-7].min() for g in groups])


def _scattered_starts(model: Model) -> int:
    constrained = any(p.constraint is not None and not p.fixed for p in model.parameters)
    return (
        8
        if constrained and model.spec.channels and len(model.names) <= _MAX_FOR_EXTRA_STARTS
        else 0
    )


def _best_on_grid(model: Model, data: Data | None) -> Array:
    count = round(_SEARCH_POINTS ** (1 / len(model.floating)))
    places = [model.index(name) for name in model.floating]
    if not np.isfinite(model.high[places] - model.low[places]).all():
        raise InputError(f"Searching over {model.floating[0]!r} needs a finite range. Give one.")
    axes = np.meshgrid(*(np.linspace(model.low[p], model.high[p], count) for p in places))
    # The start value is a candidate too, in case the peak is narrower than the grid.
    grid = [np.append(axis, model.start[p]) for axis, p in zip(axes, places, strict=True)]
    return minimise(model, data, fix=dict(zip(model.floating, grid, strict=True))).lowest().x[0]


class Profile:
    """−ln L of one data set, minimised over all but one parameter.

    Each conditional fit starts from the nearest one already done. If it beats the best fit, that
    was only a local minimum and is redone from there.
    """

    def __init__(self, model: Model, data: Data | None = None, name: str | None = None) -> None:
        self.model, self.data, self.name = model, data, name or model.poi
        self.index = model.index(self.name)
        if not model.free[self.index]:
            raise InputError(
                f"Parameter {self.name!r} is fixed. Free it, or choose another (--poi)."
            )
        self._fits: dict[float, Minima] = {}
        self._others = np.empty((0, len(model.names)))

    @cached_property
    def best(self) -> Minima:
        """The unconditional fit."""
        minima = local_minima(self.model, self.data)
        self._others = minima.x[1:]
        return minima.lowest().checked("the fit")

    @property
    def estimate(self) -> float:
        """The parameter's best value."""
        return float(self.best.x[0, self.index])

    def fit(self, value: float) -> Minima:
        """The conditional fit; its ``nll`` is infinite if ``value`` cannot give the data."""
        if value in self._fits:
            return self._fits[value]
        done = [self.best, *(fit for fit in self._fits.values() if fit.converged[0])]
        near = min(done, key=lambda fit: abs(fit.x[0, self.index] - value))
        # Another local minimum may be the deeper one at this value.
        starts = np.vstack([near.x, self.model.start, self._others])
        if len(self.model.names) > _MAX_FOR_EXTRA_STARTS:
            starts = near.x
        held = {self.name: value}
        fit = minimise(self.model, self.data, fix=held, start=starts, tolerance=1e-10).lowest()
        if np.isfinite(fit.nll[0]):
            fit.checked(f"the fit at {self.name} = {value:g}")
        allowed = self.model.low[self.index] <= value <= self.model.high[self.index]
        if allowed and fit.nll[0] < self.best.nll[0] - 1e-6:
            self.best = minimise(self.model, self.data, start=fit.x).checked("the fit")
        self._fits[value] = fit
        return fit

    def t(self, value: float) -> float:
        """−2 ln λ: twice the rise of the profile above its minimum."""
        nll = self.fit(value).nll[0]
        return max(0.0, 2 * float(nll - self.best.nll[0]))

    @cached_property
    def width(self) -> float:
        """A rough error of the parameter, to scale searches by."""
        return float(self.model.widths(self.best.x[0], self.data)[self.index])

    def crossing(self, level: float, direction: int) -> float:
        """Where `t` reaches ``level`` above (+1) or below (−1) the estimate, or else the bound."""
        bound = (self.model.high if direction > 0 else self.model.low)[self.index]
        target = math.sqrt(level)
        return find_crossing(
            lambda value: math.sqrt(self.t(value)) - target,
            self.estimate,
            direction * target * self.width,
            float(bound),
            self.name,
        )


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
    """
    inner, below = origin, excess(origin)
    if below >= 0:
        return origin
    first = below
    for _ in range(40):
        outer = min(origin + step, bound) if step > 0 else max(origin + step, bound)
        above = excess(outer)
        if above >= 0:
            break
        if outer == bound:
            return bound
        inner, below = outer, above
        step *= min(max(1.2 * first / (first - above), 1.2), 10.0) if above > first else 10.0
    else:
        raise NoAnswerError(
            f"The data do not bound {name!r}: the likelihood stays flat however far it goes. Check "
            "that the signal is not zero, and that no free factor or systematic can cancel it."
        )
    old, old_value, new, new_value = inner, below, outer, above
    for _ in range(200):
        if math.isfinite(old_value - new_value):
            guess = new - new_value * (new - old) / (new_value - old_value)
        else:
            guess = (old + new) / 2
        if min(abs(guess - new), abs(new - old)) <= tolerance * abs(new - origin):
            break
        value = excess(guess)
        if (value < 0) == (new_value < 0):
            shrink = 1 - value / new_value if math.isfinite(new_value) else 0.5
            old_value *= shrink if shrink > 0.1 else 0.5
        else:
            old, old_value = new, new_value
        new, new_value = guess, value
    return guess
