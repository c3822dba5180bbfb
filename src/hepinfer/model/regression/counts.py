"""Responses that count: successes among trials, and events in an exposure."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from hepinfer.model.regression.base import NewResponse, Regression
from hepinfer.model.regression.links import LINKS, Derivatives
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.poisson import log_poisson
from hepinfer.plugin.registry import recommended

_ONE_SIGMA_TAIL = float(special.ndtr(-1))
# Rows whose inverse chances share one logarithm: more are faster, but overflow sooner.
_ROWS_IN_PRODUCT = 64
# Rates are capped here, so that twice the rate is still finite.
_LARGEST_RATE = 1e300
# No count's upper quantile is above twice its rate plus this.
_COUNT_MARGIN = 100


class CountRegression(Regression):
    """A response whose expectation is its size times the mean."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.link == "identity":
            edge = "0 or 1" if self.limits[1] == 1 else "0"
            self.wall = (
                f"The fit ends where the mean of {self.label!r} reaches {edge}, so there is no "
                "valid error. Give the parameter that stops there a 'range' ending at that value, "
                "choose another link, or use "
                f"`interval --method {recommended('interval', 'no covariance')}`."
            )

    def size(self, rows: slice = slice(None)) -> Any:
        """The trials or exposure of some rows.

        Parameters
        ----------
        rows
            Which rows; by default all.
        """
        return 1.0 if self.sizes is None else self.sizes[rows]

    def total_size(self) -> float:
        """The trials or exposure of all rows together."""
        return float(self.rows if self.sizes is None else self.sizes.sum())

    def expected(self, x: Array) -> Array:
        return self.size() * np.clip(self.means(x, self.predictor)[:, 0], *self.limits)


class Proportions(Regression):
    """A response whose outputs each count successes among trials, with a probability as mean."""

    size_name = "trials"
    limits = (0.0, 1.0)

    @property
    def are_labels(self) -> bool:
        return self.sizes is None

    def variance(self, means: Array, size: Array | float) -> Array:
        return size * means * (1 - means)

    def new_response(self, means: Array, size: Array | float, level: float) -> NewResponse:
        def cdf(y: Array) -> Array:
            if size == 1:
                return 1 - means
            return special.betainc(size - np.minimum(y, size - 1), y + 1, 1 - means)

        shape = means.shape[1:]
        return NewResponse(cdf, np.full(shape, -1.0), np.full(shape, size))

    def pooled(self, y: Array, sizes: Array, group: Array) -> tuple[Array, Array, Array]:
        """With the central interval of Clopper and Pearson."""
        successes = np.bincount(group, y)
        trials = np.bincount(group, sizes)
        failures = trials - successes
        low = special.betaincinv(np.maximum(successes, 1), failures + 1, _ONE_SIGMA_TAIL)
        high = special.betaincinv(successes + 1, np.maximum(failures, 1), 1 - _ONE_SIGMA_TAIL)
        low = np.where(successes > 0, low, 0.0)
        high = np.where(failures > 0, high, 1.0)
        return successes / trials, low, high


class Binomial(Proportions, CountRegression):
    """y ~ Binomial(trials, p), and so Bernoulli for one trial."""

    def average_mean(self) -> float:
        # Half a success and half a failure keep it off 0 and 1.
        return float((self.observed.sum() + 0.5) / (self.total_size() + 1))

    def pointwise(self, eta: Array, y: Array, rows: slice) -> Derivatives:
        trials = self.size(rows)
        log_chance = LINKS[self.link].log_chance
        if log_chance is None:
            return _logistic(eta, y, trials)
        if self._all_zero_or_one(y):
            value, slope, weight = log_chance(eta, y)
        else:
            failures = trials - y
            # An outcome that did not occur adds nothing, even where it is impossible.
            value, slope, weight = (
                np.where(y > 0, y * success, 0) + np.where(failures > 0, failures * failure, 0)
                for success, failure in zip(log_chance(eta, 1), log_chance(eta, 0), strict=True)
            )
        if self.link == "identity":
            value[~((eta >= 0) & (eta <= 1))] = -np.inf
        return value, slope, weight

    def summed(self, eta: Array, y: Array, rows: slice, order: int) -> list[Array]:
        if self.link == "logit" and self._all_zero_or_one(y):
            found = _logistic_labels(eta, y, order)
            if np.isfinite(found[0]).all():
                return found
        return super().summed(eta, y, rows, order)

    def _all_zero_or_one(self, y: Array) -> bool:
        """Whether each row is one success or failure. In Asimov data it is a share of both."""
        return self.are_labels and bool((y * y == y).all())

    def constant(self, data: Array) -> Array:
        if self.sizes is None:
            return np.zeros(len(data))
        return -(np.log1p(self.sizes) + special.betaln(data + 1, self.sizes - data + 1)).sum(axis=1)

    def saturated(self, data: Array) -> Array | None:
        if self.sizes is None or self.sizes.max() == 1:
            return None
        both = (special.xlogy(y, y / self.sizes) for y in (data, self.sizes - data))
        return self.constant(data) + np.add(*both).sum(axis=1)

    def outcomes(self, data: Array) -> Array:
        return np.array([data[0] < self.size(), data[0] > 0])

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        p = np.clip(self.means(x, self.predictor)[:, 0], 0, 1)
        if self.sizes is None:
            return (rng.random(p.shape) < p).astype(float)
        return rng.binomial(self.sizes.astype(int), p).astype(float)

    def with_barrier(self, data: Array, strength: float) -> Array:
        if self.link != "identity":
            return data
        return (data + strength * self.size()) / (1 + 2 * strength)


def _logistic(eta: Array, y: Array, trials: Any) -> Derivatives:
    """Written around the likelier outcome, so that the tails keep their precision."""
    odds = np.exp(-np.abs(eta))
    likelier = 1 / (1 + odds)
    rarer = odds * likelier * trials
    surprise = y - trials * ~np.signbit(eta)
    value = surprise * eta - trials * np.log1p(odds)
    return value, surprise + np.copysign(rarer, eta), rarer * likelier


def _logistic_labels(eta: Array, y: Array, order: int) -> list[Array]:
    """The same for labels, summed, at the cost of one exponential a row.

    The logarithm is taken of products of many rows, which overflow far from any good fit.
    """
    against = 1 - 2 * y
    odds = eta * against
    np.exp(odds, out=odds)
    inverse_chance = odds + 1
    products = np.multiply.reduceat(
        inverse_chance, np.arange(0, eta.shape[1], _ROWS_IN_PRODUCT), axis=1
    )
    found = [-np.log(products).sum(axis=1)]
    if order > 0:
        missed = np.divide(odds, inverse_chance, out=odds)
        weight = [missed / inverse_chance] if order == 2 else []
        found += [np.multiply(missed, -against, out=missed), *weight]
    return found


class Poisson(CountRegression):
    """y ~ Poisson(exposure × rate)."""

    size_name = "exposure"
    limits = (0.0, math.inf)

    def average_mean(self) -> float:
        # Half an event keeps it off 0.
        return float((self.observed.sum() + 0.5) / self.total_size())

    def variance(self, means: Array, size: Array | float) -> Array:
        return size * means

    def new_response(self, means: Array, size: Array | float, level: float) -> NewResponse:
        rates = np.minimum(size * means, _LARGEST_RATE)
        most = np.ceil(2 * rates.max(axis=0) + _COUNT_MARGIN)
        return NewResponse(lambda y: special.pdtr(y, rates), np.full_like(most, -1), most)

    def pooled(self, y: Array, sizes: Array, group: Array) -> tuple[Array, Array, Array]:
        """With Garwood's central interval."""
        count = np.bincount(group, y)
        exposure = np.bincount(group, sizes)
        low = np.where(count > 0, special.gammaincinv(np.maximum(count, 1), _ONE_SIGMA_TAIL), 0.0)
        high = special.gammaincinv(count + 1, 1 - _ONE_SIGMA_TAIL)
        return count / exposure, low / exposure, high / exposure

    def pointwise(self, eta: Array, y: Array, rows: slice) -> Derivatives:
        exposure = self.size(rows)
        mean = exposure * LINKS[self.link].mean(eta)
        # Relative to the saturated model, large counts do not cancel.
        rate = np.where(y > 0, y / exposure, 1.0)
        if self.link == "log":
            excess = y - mean
            return y * (eta - np.log(rate)) + excess, excess, mean
        value = y * np.log(np.where(y > 0, eta / rate, 1.0)) + (y - mean)
        value[mean < 0] = -np.inf
        pull = np.where(y > 0, y / eta, 0.0)
        return value, pull - exposure, np.where(y > 0, pull / eta, 0.0)

    def constant(self, data: Array) -> Array:
        return np.asarray(log_poisson(data, data).sum(axis=1))

    def saturated(self, data: Array) -> Array:
        return self.constant(data)

    def outcomes(self, data: Array) -> Array:
        return np.array([np.ones(self.rows, dtype=bool), data[0] > 0])

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(self.expected(x)).astype(float)

    def with_barrier(self, data: Array, strength: float) -> Array:
        return data + strength if self.link == "identity" else data
