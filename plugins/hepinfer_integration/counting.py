"""The posterior of a counting experiment, which needs no compiled kernel."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from hepinfer.model.counting import Counting, as_counting
from hepinfer.model.model import Model
from hepinfer.model.priors import Flat, Jeffreys, Prior, Reference
from hepinfer.numerics import Array
from hepinfer.posterior import (
    CountingLikelihood,
    Distribution,
    Posterior,
    Tabulated,
    TruncatedGamma,
    prior_of,
)

# SciPy's incomplete gamma function keeps all its digits up to here.
_CLOSED_FORM_UP_TO = 1e4
# A narrow range makes the closed form a difference of near equals. Past this, tabulating is better.
_CLOSED_FORM_ACCURACY = 1e-10
# Nodes of less weight than this change no sum of probabilities.
_LEAST_WEIGHT = 1e-18
# The signal's weight is shared among the nodes of the background.
_LEAST_JOINT_WEIGHT = 1e-22


class CountingPosterior:
    """The signal's posterior for a model from `with_priors`, at any observed count.

    Parameters
    ----------
    model
        It gives the signal's prior and range.
    experiment
        The same model as a counting experiment.
    """

    def __init__(self, model: Model, experiment: Counting) -> None:
        e = experiment
        self.experiment = experiment
        self._likelihood = CountingLikelihood(experiment)
        position = model.index(model.poi)
        prior = prior_of(model, model.poi)
        self.low = max(float(model.low[position]), 0.0 - e.background / e.signal)
        self.high = float(model.high[position])
        # Jeffreys's prior is a power of the expected count. So is the reference prior for known b.
        formal = isinstance(prior, Jeffreys) or (isinstance(prior, Reference) and e.kind == "known")
        self.power = -0.5 if formal else 0.0
        self.prior: Prior | None = None
        if not (formal or isinstance(prior, Flat)):
            self.prior = Posterior(model).original_prior(model.poi)

    @classmethod
    def of(cls, model: Model) -> CountingPosterior | None:
        """That of a model which is a counting experiment with a prior on its signal alone.

        Parameters
        ----------
        model
            One from `with_priors`. Any other kind gives ``None``.
        """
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
        """The signal's prior up to a constant; Jeffreys's at the central background.

        Parameters
        ----------
        s
            Signal strengths.
        """
        e = self.experiment
        if self.prior is not None:
            return self.prior.log_density(s[:, None])
        return special.xlogy(self.power, s * e.signal + max(e.background, 0))

    def marginal(self, count: float | None = None) -> Distribution:
        """The posterior: a truncated gamma distribution where it is one, else integrated.

        Parameters
        ----------
        count
            A count in place of the observed one.
        """
        e = self.experiment if count is None else replace(self.experiment, observed=count)
        if e.kind == "known" and self.prior is None and e.observed < _CLOSED_FORM_UP_TO:
            shape = e.observed + 1 + self.power
            origin = -e.background / e.signal
            gamma = TruncatedGamma(shape, 1 / e.signal, self.low, self.high, origin)
            if gamma.is_valid and gamma.accuracy < _CLOSED_FORM_ACCURACY:
                return gamma

        def log_density(s: Array) -> Array:
            if e.kind == "known":
                value = self._relative_likelihood(e, s)
            else:
                value = self._likelihood.log_marginal(e.observed, s * e.signal, self.power)
            return value if self.prior is None else value + self.prior.log_density(s[:, None])

        spread = math.sqrt(e.observed + 1) + np.ptp(self._likelihood.background_range(1))
        best = max(e.observed - e.background, self.low * e.signal)
        marks = [*((best + spread * np.array([-4, -1, 0.05, 1, 4])) / e.signal)]
        if self.prior is not None:
            marks += self.prior.landmarks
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
        low, high = self._likelihood.background_range(2)
        prior = Tabulated(
            lambda b: self._likelihood.log_background_prior(np.log(b)) - np.log(b),
            0.0,
            math.inf,
            (low, (low + high) / 2, high),
            tolerance=1e-8,
        )
        return prior.rule(int(np.clip((high - low) / math.sqrt(high) / 4, 1, 32)))

    @np.errstate(all="ignore")
    def rate_rule(self, marginal: Distribution, level: int) -> tuple[Array, Array]:
        """Expected counts s + b and weights that average over the joint posterior.

        Parameters
        ----------
        marginal
            The signal's posterior.
        level
            Each one more doubles the nodes in both s and b.
        """
        e = self.experiment
        if not isinstance(marginal, Tabulated):
            marks = marginal.quantile([0.01, 0.5, 0.99])
            marginal = Tabulated(marginal.log_density, self.low, self.high, marks)
        s, weights = marginal.rule(2**level)
        s = s[weights > _LEAST_WEIGHT] * e.signal
        weights = weights[weights > _LEAST_WEIGHT]
        counts = np.full(len(s), e.observed)
        backgrounds, logs = self._likelihood.background_rule(counts, s, self.power, 64 * 2**level)
        shares = special.softmax(logs, axis=1) * weights[:, None]
        matters = shares > _LEAST_JOINT_WEIGHT
        return (s[:, None] + backgrounds)[matters], shares[matters]
