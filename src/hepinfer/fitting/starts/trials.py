"""Start values for a shape that a user wrote, from many trial points and short fits of the best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.model.model import Model
from hepinfer.model.shapes.base import Unit
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.spectrum import Component
from hepinfer.numerics.arrays import Array

# A trial costs one evaluation and no fit, so there can be many.
TRIALS_FOR_EACH_PARAMETER = 200
# The best trials are often alike and featureless. So as many starts again are each the best of
# only a few.
STARTS_FOR_EACH_PARAMETER = 5
# The best of so few is a fair start, and still unlike the others.
GROUP_SIZE = 6
# Each round after the first also redraws only some parameters of the best fit so far.
MAX_ROUNDS = 5
# Yields are fitted first, since a shape with the wrong yield is pulled far away.
YIELD_EVALUATIONS = 15
# These fits only rank the starts, so they need not converge.
EVALUATIONS = 30
# In −ln L: a smaller gain is no reason for another round.
MIN_GAIN = 0.1
# A parameter is a mere scale if it changes the shape at none of this many trial points.
SCALE_TESTS = 64
# The powers of x that a parameter of unknown unit may have, each as often as it is usual.
USUAL_UNITS = (0, 0, 0, 1, 1, 1, 1, -1, -1, 2, -2)


@dataclass(frozen=True)
class Trials:
    """The search for the best values of some of one component's shape parameters.

    Attributes
    ----------
    model, term
        The samples so far with the ``component``, at their present values, and their one term.
    others
        The events that the other samples expect in each bin.
    units
        The parameters to try, each with its unit if that is known.
    """

    model: Model
    term: BinnedShapes
    component: Component
    others: Array
    units: Mapping[str, Unit | None]

    def best(self) -> Array:
        """The lowest point found, which is the model's start if no trial is possible."""
        rng = np.random.default_rng(0)
        x = self.model.start
        nll = np.nan_to_num(-self.model.log_likelihood(x)[0], nan=np.inf, posinf=np.inf)
        has_one_minimum = self.component.shape.linear and not self.others.any()
        for turn in range(1 if has_one_minimum or len(self.units) == 1 else MAX_ROUNDS):
            trials = self._drawn(x, rng, share=0.6 if turn else 1.0)
            starts = self._promising(trials)[: 2 if has_one_minimum else None]
            if not len(starts):
                continue
            fit = self._fitted(starts)
            gain = nll - fit.nll[0] if np.isfinite(fit.nll[0]) else 0.0
            if gain > 0:
                x = fit.x[0]
                nll = fit.nll[0]
            if turn and gain < MIN_GAIN and np.isfinite(nll):
                break
        return self._positive(x)

    @property
    def _columns(self) -> list[int]:
        return [self.model.index(name) for name in self.units]

    @cached_property
    def _alone(self) -> BinnedShapes:
        alone = replace(self.component, size=1.0, modifiers=())
        spectrum = replace(self.term.spectrum, components=(alone,), templates=())
        return self.term.with_spectrum(spectrum)

    @np.errstate(all="ignore")
    def _shares(self, points: Array) -> Array:
        """The share of the component's events in each bin."""
        rates = self._alone.rates(points[:, [self.model.index(n) for n in self._alone.names]])
        return rates / rates.sum(axis=1, keepdims=True)

    @cached_property
    def _scales(self) -> dict[str, float]:
        """The parameters that only scale the shape, at their start. Fits would let them drift."""
        model = self.model
        points = self._drawn(model.start, np.random.default_rng(0), 1.0)[:SCALE_TESTS]
        found = {}
        for name in self.component.shape_names:
            changed = points.copy()
            changed[:, model.index(name)] *= 1.5
            change = np.abs(self._shares(changed) - self._shares(points)).max(axis=1)
            change = change[np.isfinite(change)]
            if len(change) > SCALE_TESTS / 4 and change.max() < 1e-6:
                found[name] = model.start[model.index(name)]
        return found

    def _drawn(self, x: Array, rng: np.random.Generator, share: float) -> Array:
        """``x``, the points with at most one parameter not 0, points drawn afresh, and points
        at which a ``share`` of the parameters is."""
        columns = self._columns
        trials = np.tile(x, (TRIALS_FOR_EACH_PARAMETER * len(columns), 1))
        shares = np.where(np.arange(len(trials)) < len(trials) / 2, 1.0, share)
        for column, unit in zip(columns, self.units.values(), strict=True):
            values = _likely_values(unit, self.term.spectrum.span, rng, len(trials))
            low = self.model.low[column]
            high = self.model.high[column]
            outside = (values < low) | (values > high)
            if np.isfinite(high - low):
                values[outside] = rng.uniform(low, high, outside.sum())
            elif outside.any():
                inward = np.abs(values[outside])
                values[outside] = low + inward if np.isfinite(low) else high - inward
            trials[:, column] = np.where(rng.random(len(trials)) < shares, values, x[column])
        trials[-1] = x
        trials[-len(columns) - 2 : -1, columns] = np.eye(len(columns) + 1, len(columns))
        return np.clip(trials, self.model.low, self.model.high)

    @np.errstate(all="ignore")
    def _promising(self, trials: Array) -> Array:
        """The distinct trials that suit the data best, once the yields are adjusted."""
        for name, value in self._scales.items():
            trials[:, self.model.index(name)] = value
        counts = self.term.observed
        rates = _blended(self._shares(trials), self.others, counts)
        losses = -np.log(rates[:, counts > 0]) @ counts[counts > 0]
        losses[(rates < 0).any(axis=1) | np.isnan(losses)] = np.inf
        count = STARTS_FOR_EACH_PARAMETER * len(self.units)
        best = np.unique(losses.round(3), return_index=True)[1][:count]
        groups = losses[: count * GROUP_SIZE].reshape(count, GROUP_SIZE)
        varied = GROUP_SIZE * np.arange(count) + groups.argmin(axis=1)
        rows = np.append(best, np.setdiff1d(varied, best))
        return trials[rows[np.isfinite(losses[rows])]]

    def _fitted(self, starts: Array) -> Minima:
        model = self.model
        shaping = {name for c in self.term.spectrum.components for name in c.shape_names}
        held = {name: starts[:, model.index(name)] for name in shaping}
        scaled = minimise(
            model, fix=held, start=starts, tolerance=1e-2, evaluations=YIELD_EVALUATIONS
        )
        fits = minimise(
            model, fix=self._scales, start=scaled.x, tolerance=1e-3, evaluations=EVALUATIONS
        )
        return fits.lowest()

    def _positive(self, x: Array) -> Array:
        """``x`` without the minus signs that change nothing, as that of a Gaussian's width."""
        for column in self._columns:
            if 0 < -x[column] <= self.model.high[column]:
                both = np.tile(x, (2, 1))
                both[1, column] *= -1
                before, after = self.model.log_likelihood(both)
                x = both[int(after >= before - 1e-9)]
        return x


def _likely_values(
    unit: Unit | None, span: tuple[float, float], rng: np.random.Generator, count: int
) -> Array:
    """Pure numbers near 1, places in the range, and powers of lengths that the range can show."""
    low, high = span
    powers = rng.choice(USUAL_UNITS, count)
    placed = (powers == 1) & (rng.random(count) < 0.5)
    if unit is not None:  # a few keep another unit, as a constant in the formula can hide one
        usual = rng.random(count) < 0.9
        powers[usual] = unit.power
        chance = 1.0 if unit.position else 0.15 * (unit.power == 1)
        placed[usual] = rng.random(usual.sum()) < chance
    widths = (high - low) * 10 ** rng.uniform(-2.2, 0.3, count)
    distances = max(abs(low), abs(high)) * 10 ** rng.uniform(-1, 1, count)
    lengths = np.where(rng.random(count) < 0.9, widths, distances)
    values = np.where(powers == 0, 10 ** rng.uniform(-1.3, 1.3, count), lengths**powers)
    values *= rng.choice([1.0, -1.0, 0.0], count, p=[0.72, 0.25, 0.03])
    places = low + (high - low) * rng.uniform(-0.1, 1.1, count)
    return np.where(placed, places, values)


def _blended(shares: Array, others: Array, counts: Array) -> Array:
    """Each row of ``shares`` mixed with the ``others`` as least squares would, with unit sum."""
    if not others.sum() > 0:
        return shares
    others = others / others.sum()
    seen = counts / max(counts.sum(), 1.0)
    change = shares - others
    weighted = change / (np.abs(others) + seen + 1e-3 / len(counts))
    fraction = weighted @ (seen - others) / (weighted * change).sum(axis=1)
    return others + np.clip(np.nan_to_num(fraction), 1e-6, 1 - 1e-6)[:, None] * change
