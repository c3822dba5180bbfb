"""The posterior of a counting experiment, which needs no compiled kernel."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from hepinfer.model.counting import Counting, as_counting
from hepinfer.model.model import Model
from hepinfer.model.priors import Flat, Jeffreys, Reference
from hepinfer.numerics.arrays import Array
from hepinfer.posterior import counting
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.distributions import Distribution, Tabulated, TruncatedGamma
from hepinfer.posterior.formal import bind

# SciPy's incomplete gamma function keeps all its digits up to here.
_CLOSED_FORM_UP_TO = 1e4


class CountingPosterior:
    """The signal's posterior for a model from `with_priors`, at any observed count."""

    def __init__(self, model: Model, experiment: Counting) -> None:
        self.experiment = e = experiment
        position = model.index(model.poi)
        prior = prior_of(model, model.poi)
        self.low = max(float(model.low[position]), 0.0 - e.background / e.signal)
        self.high = float(model.high[position])
        # Jeffreys's prior is a power of the expected count. So is the reference prior for known b.
        formal = isinstance(prior, Jeffreys) or (isinstance(prior, Reference) and e.kind == "known")
        self.power = -0.5 if formal else 0.0
        self.prior = None if formal or isinstance(prior, Flat) else bind(prior, model)

    @classmethod
    def of(cls, model: Model) -> CountingPosterior | None:
        """That of a model which is a counting experiment with a prior on its signal alone."""
        experiment = as_counting(model)
        if experiment is None:
            return None
        priors = [prior for prior in model.spec.priors if not isinstance(prior, Flat)]
        if any(prior.names != (model.poi,) for prior in priors):
            return None
        joint = any(isinstance(prior, Jeffreys) and prior.joint for prior in priors)
        if experiment.kind != "known" and (joint or model.low[model.index(model.poi)] < 0):
            return None
        return cls(model, experiment)

    def log_prior(self, s: Array) -> Array:
        """The signal's prior up to a constant; Jeffreys's at the central background."""
        e = self.experiment
        if self.prior is not None:
            return self.prior.log_density(s[:, None])
        return special.xlogy(self.power, s * e.signal + max(e.background, 0))

    def marginal(self, count: float | None = None) -> Distribution:
        """The posterior: a truncated gamma distribution where it is one, else integrated."""
        e = self.experiment if count is None else replace(self.experiment, observed=count)
        if e.kind == "known" and self.prior is None and e.observed < _CLOSED_FORM_UP_TO:
            shape = e.observed + 1 + self.power
            origin = -e.background / e.signal
            gamma = TruncatedGamma(shape, 1 / e.signal, self.low, self.high, origin)
            if gamma.inside > 1e-250 and gamma.accuracy < 1e-10:
                return gamma

        def log_density(s: Array) -> Array:
            if e.kind == "known":
                value = self._relative_likelihood(e, s)
            else:
                value = counting.log_marginal(e, e.observed, s, self.power)
            return value if self.prior is None else value + self.prior.log_density(s[:, None])

        spread = math.sqrt(e.observed + 1) + np.ptp(counting.background_range(e, 1))
        best = max(e.observed - e.background, self.low * e.signal)
        marks = [*((best + spread * np.array([-4, -1, 0.05, 1, 4])) / e.signal)]
        marks += self.prior.landmarks if self.prior else ()
        return Tabulated(log_density, self.low, self.high, marks)

    def _relative_likelihood(self, e: Counting, s: Array) -> Array:
        """ln L up to a constant, with no large numbers that cancel, whatever n and b are."""
        reference = min(max(e.observed - e.background, self.low * e.signal), self.high * e.signal)
        rate = reference + e.background
        step = s * e.signal - reference
        if rate < 1e3:
            total = s * e.signal + e.background
            return special.xlogy(e.observed + self.power, total) - step
        return (e.observed + self.power) * np.log1p(step / rate) - step

    def background_rule(self) -> tuple[Array, Array]:
        """Backgrounds and weights that average over its prior, finely enough to place a count."""
        e = self.experiment
        if e.kind == "known":
            return np.array([e.background]), np.ones(1)
        low, high = counting.background_range(e, 2)
        prior = Tabulated(
            lambda b: counting.log_background_prior(e, np.log(b)) - np.log(b),
            0.0,
            math.inf,
            (low, (low + high) / 2, high),
            tolerance=1e-8,
        )
        return prior.rule(int(np.clip((high - low) / math.sqrt(high) / 4, 1, 32)))

    @np.errstate(all="ignore")
    def rate_rule(self, marginal: Tabulated | Distribution, level: int) -> tuple[Array, Array]:
        """Expected counts s + b and weights that average over the joint posterior."""
        e = self.experiment
        if not isinstance(marginal, Tabulated):
            marks = marginal.quantile([0.01, 0.5, 0.99])
            marginal = Tabulated(marginal.log_density, self.low, self.high, marks)
        s, weights = marginal.rule(2**level)
        s = s[weights > 1e-18] * e.signal
        weights = weights[weights > 1e-18]
        counts = np.full(len(s), e.observed)
        backgrounds, logs = counting.background_rule(e, counts, s, self.power, 64 * 2**level)
        shares = special.softmax(logs, axis=1) * weights[:, None]
        return (s[:, None] + backgrounds)[shares > 1e-22], shares[shares > 1e-22]
