"""Measures whether the large-sample formulae hold for a model.

Two things break them. Few events make the statistic skewed and discrete, which
`effective_events` sees in the Asimov data. Nonlinear or bounded nuisance parameters shift and
stretch it, which `departure` measures on a few toys. docs/frequentist.md has the calibration.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import kl_div

from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.normal import log_tail
from hepinfer.numerics import Array
from hepinfer.toys import Toys, affordable, fit_failures, likelihood_ratios
from hepinfer_frequentist.asymptotic import asimov_profile

# With fewer effective events, the skewness 1/√n is over 0.14, and the formulae are not tried.
ENOUGH_EVENTS = 50.0
# The non-linearity of the nuisance parameters that is tolerated, as a share of the signed root.
MAX_CURVATURE = 0.03
# The share by which fits that land in another valley may raise a p-value: 0.025σ at 2σ.
MAX_CONFUSION = 0.06
# In σ: the score is the slope of ln L over this step, within which that is straight.
_SMALL_STEP = 0.05
# Trial toys stop once the departure is so many errors from what is allowed.
_DECISIVE_ERRORS = 4


def _divergences(model: Model, first: Array, second: Array) -> tuple[Array, Array]:
    """Kullback-Leibler divergences both ways, for each independent piece of the data."""
    both = np.array([first, second])
    data = model.expected(both)
    pieces = []
    for term, columns, part in zip(model.terms, model.columns, data.parts, strict=True):
        if term.poisson_bins:
            pieces.append(_poisson_divergences(part))
        else:
            logs = [term.log_likelihood(both[:, columns], part[k, None]) for k in (0, 1)]
            pieces.append(np.array([[logs[0][0] - logs[0][1]], [logs[1][1] - logs[1][0]]]))
    counted = model.auxiliary.poisson
    shift = np.diff(data.auxiliary[:, ~counted], axis=0) / model.auxiliary.arrays.sigma[~counted]
    pieces += [_poisson_divergences(data.auxiliary[:, counted]), np.tile(shift**2 / 2, (2, 1))]
    forward, backward = np.hstack(pieces)
    return forward, backward


def _poisson_divergences(means: Array) -> Array:
    means = np.maximum(means, 1e-9 * means.max(axis=0))
    return kl_div(means, means[::-1])


def effective_events(model: Model, first: Array, second: Array) -> float:
    """The size of the counting experiment that is as skewed as the test of two points.

    The sum of the two divergences is the variance of the log-likelihood ratio, and six times
    their difference its third cumulant. A count of mean ν has the skewness 1/√ν.

    Parameters
    ----------
    model
        The model.
    first, second
        The two parameter points.
    """
    forward, backward = _divergences(model, first, second)
    with np.errstate(divide="ignore", invalid="ignore"):
        events = np.sum(forward + backward) ** 3 / (6 * np.abs(forward - backward).sum()) ** 2
    return 0.0 if math.isnan(events) else float(events)


def confusable(asimov: Profile, z: float) -> float | None:
    """Another minimum of the Asimov data that spoils a test at ``z`` σ, if there is one.

    A point d σ away beats the true one by z² when the data move (d² + z²)/2d towards it.

    Parameters
    ----------
    asimov
        The profile of the Asimov data.
    z
        The significance of the test.
    """
    z = max(abs(z), 1.0)
    for valley in asimov.valleys():
        if valley.best != asimov.estimate:
            distance = max(math.sqrt(asimov.t(valley.best)), z)
            needed = (distance**2 + z**2) / (2 * distance)
            if log_tail(needed) - log_tail(z) > math.log(MAX_CONFUSION):
                return valley.best
    return None


def curvature(asimov: Profile, value: float) -> float:
    """Non-linearity of the nuisance parameters: 1 − √(t_profiled / t_fixed); 0 for a linear model.

    Both test the best fit on the Asimov data of the conditional fit at ``value``: one with the
    nuisance parameters fitted again, and one with them as they were.

    Parameters
    ----------
    asimov
        The profile of the Asimov data.
    value
        The other value of its parameter.
    """
    model = asimov.model
    first = asimov.best.x[0]
    second = asimov.fit(value).x[0]
    back = asimov_profile(model, second)
    direct = model.log_likelihood(np.array([second, first]), back.data)
    t_fixed = max(2 * (direct[0] - direct[1]), 1e-300)
    return 1 - math.sqrt(back.t(asimov.estimate) / t_fixed)


@dataclass(frozen=True)
class Departure:
    """By how much the signed root's mean and width differ from 0 and 1, plus a standard error."""

    shift: float
    stretch: float

    def at(self, z: float) -> float:
        """The most by which they change a significance near ``z``.

        Parameters
        ----------
        z
            In σ.
        """
        return self.shift + self.stretch * min(abs(z), 8.0)


def departure(toys: Toys, x: Array, z: float, allowed: float) -> Departure:
    """The signed root of −2 ln λ on toys at ``x``. The parameter of interest must be unbounded.

    The score has exactly mean 0 and width 1, and follows the root closely. So their difference
    needs a hundred times fewer toys than the root alone. Toys stop once it is clear whether
    ``Departure.at(z)`` is within ``allowed``.

    Parameters
    ----------
    toys
        Runs the batches, on the model.
    x
        The true parameters.
    z, allowed
        The significance of the test, and the change of it that is tolerated.
    """
    model = toys.shared
    asimov = asimov_profile(model, x)
    step = _SMALL_STEP * (
        asimov.crossing_between(asimov.estimate, asimov.own_valley.high, 1.0) - asimov.estimate
    )
    pair = np.array([asimov.fit(asimov.estimate + side * step).x[0] for side in (-1, 1)])
    logs = model.log_likelihood(pair, asimov.data)
    if not np.isfinite(logs).all():
        return Departure(math.inf, math.inf)
    forward, backward = _divergences(model, *pair)
    mean = logs[0] - logs[1]
    width = math.sqrt(np.sum(forward + backward))
    if width == 0:  # the likelihood has no slope here
        return Departure(math.inf, math.inf)
    moments = np.empty((2, 0))
    for size in (32, 96, affordable(model, 0.1, 128, 4000)):
        sample = toys.draw(_roots, (x, pair), size)
        root = sample["root"]
        score = (sample["log_ratio"] - mean) / width
        if not np.isfinite([root, score]).all():
            return Departure(math.inf, math.inf)
        moments = np.hstack([moments, [root - score, (root**2 - score**2) / 2]])
        means = np.abs(moments.mean(axis=1))
        errors = moments.std(axis=1) / math.sqrt(moments.shape[1])
        if abs(Departure(*means).at(z) - allowed) > _DECISIVE_ERRORS * Departure(*errors).at(z):
            break
    return Departure(*(means + errors).tolist())


def _roots(
    model: Model, task: tuple[Array, Array], size: int, rng: np.random.Generator
) -> dict[str, Any]:
    x, pair = task
    data = model.simulate(x, rng, size)
    (t,), fits = likelihood_ratios(model, data, x, [x[model.index(model.poi)]])
    with np.errstate(invalid="ignore"):
        log_ratio = model.log_likelihood(pair[0], data) - model.log_likelihood(pair[1], data)
    return {"root": np.sign(t) * np.sqrt(np.abs(t)), "log_ratio": log_ratio, **fit_failures(*fits)}
