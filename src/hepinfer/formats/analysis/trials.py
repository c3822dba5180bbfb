"""Start values for a shape that a user wrote, from many trial points and short fits of the best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hepinfer.arrays import Array
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.model.model import Model
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.mixture import Component

TRIALS_FOR_EACH_PARAMETER = 200
STARTS_FOR_EACH_PARAMETER = 5
# Each round after the first redraws some parameters of the best fit so far.
MAX_ROUNDS = 5
# Yields are fitted first, since a shape with the wrong yield is pulled far away.
YIELD_EVALUATIONS = 5
EVALUATIONS = 30
# In −ln L: a smaller gain is no reason for another round.
MIN_GAIN = 0.1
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
        The parameters to try, each with the power of x that is its unit, if that is known.
    """

    model: Model
    term: BinnedShapes
    component: Component
    others: Array
    units: Mapping[str, int | None]

    def best(self) -> Array:
        """The lowest point found, which is the model's start if no trial is possible."""
        rng = np.random.default_rng(0)
        x = self.model.start
        nll = np.inf
        has_one_minimum = self.component.shape.linear and not self.others.any()
        for turn in range(1 if has_one_minimum or len(self.units) == 1 else MAX_ROUNDS):
            trials = self._drawn(x, rng, share=0.6 if np.isfinite(nll) else 1.0)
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

    def _drawn(self, x: Array, rng: np.random.Generator, share: float) -> Array:
        """``x``, the points with at most one parameter not 0, and points with a share redrawn."""
        columns = self._columns
        trials = np.tile(x, (TRIALS_FOR_EACH_PARAMETER * len(columns), 1))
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
            trials[:, column] = np.where(rng.random(len(trials)) < share, values, x[column])
        trials[0] = x
        trials[1 : len(columns) + 2, columns] = np.eye(len(columns) + 1, len(columns))
        return np.clip(trials, self.model.low, self.model.high)

    @np.errstate(all="ignore")
    def _promising(self, trials: Array) -> Array:
        """The distinct trials that suit the data best, once the yields are adjusted."""
        alone = replace(self.component, size=1.0, modifiers=())
        spectrum = replace(self.term.spectrum, components=(alone,), templates=())
        counts = self.term.observed
        term = BinnedShapes(spectrum, self.term.edges, counts)
        shares = term.rates(trials[:, [self.model.index(name) for name in term.names]])
        rates = _blended(shares / shares.sum(axis=1, keepdims=True), self.others, counts)
        losses = -np.log(rates[:, counts > 0]) @ counts[counts > 0]
        losses[(rates < 0).any(axis=1)] = np.inf
        losses, rows = np.unique(losses.round(3), return_index=True)
        return trials[rows[np.isfinite(losses)][: STARTS_FOR_EACH_PARAMETER * len(self.units)]]

    def _fitted(self, starts: Array) -> Minima:
        model = self.model
        shaping = {name for c in self.term.spectrum.components for name in c.shape_names}
        held = {name: starts[:, model.index(name)] for name in shaping}
        scaled = minimise(
            model, fix=held, start=starts, tolerance=1e-2, evaluations=YIELD_EVALUATIONS
        )
        return minimise(model, start=scaled.x, tolerance=1e-3, evaluations=EVALUATIONS).lowest()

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
    unit: int | None, span: tuple[float, float], rng: np.random.Generator, count: int
) -> Array:
    """Pure numbers near 1, places in the range, and powers of lengths that the range can show."""
    low, high = span
    powers = rng.choice(USUAL_UNITS, count)
    if unit is not None:  # a few keep another unit, as a constant in the formula can hide one
        powers[rng.random(count) < 0.9] = unit
    widths = (high - low) * 10 ** rng.uniform(-2.2, 0.5, count)
    distances = max(abs(low), abs(high)) * 10 ** rng.uniform(-1, 1, count)
    lengths = np.where(rng.random(count) < 0.8, widths, distances)
    values = np.where(powers == 0, 10 ** rng.uniform(-1.3, 1.3, count), lengths**powers)
    values *= rng.choice([1.0, -1.0, 0.0], count, p=[0.67, 0.28, 0.05])
    places = low + (high - low) * rng.uniform(-0.1, 1.1, count)
    return np.where((powers == 1) & (rng.random(count) < 0.5), places, values)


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
