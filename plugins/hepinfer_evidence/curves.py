"""What comes with every Bayes factor: its dependence on the prior, and the posterior of a mass."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.posterior import Hypotheses, LogEstimate, Posterior, StretchedPrior
from hepinfer.results import Density
from hepinfer_evidence.estimate import EvidenceEstimate, WeightedDraws
from hepinfer_evidence.weights import effective_size, log_mean, mean_error, shares

# With fewer effective draws after reweighting, a point's error is above 0.14.
_LEAST_DRAWS = 50
# With more of the posterior in the prior's outer tenths, a wider prior would add unseen mass.
_NEGLIGIBLE_EDGE = 3e-3
# Enough to show the bumps along a mass, while each still holds tens of draws.
_BINS = 200


def by_width(
    hypotheses: Hypotheses, first: EvidenceEstimate, run: Callable[[Posterior], EvidenceEstimate]
) -> dict[float, LogEstimate]:
    """ln Z of H1 for each stretch of the signal prior that can be had.

    Draws are reweighted where they cover the stretched prior's posterior. If the posterior presses
    against the end of the prior, wider ones need another ``run``. A prior so narrow that hardly
    any draws lie in it is left out.

    Parameters
    ----------
    hypotheses
        They give the stretches.
    first
        The estimate under the prior as it was given.
    run
        The estimator, for another posterior.
    """
    known = {1.0: first}
    points = {}
    for factor in sorted(hypotheses.factors(), reverse=True):
        wanted = hypotheses.stretched_prior(factor)
        found = [
            _reweighted(one, hypotheses.stretched_prior(k), wanted) for k, one in known.items()
        ]
        usable = [point for point in found if point is not None]
        if factor == 1:
            points[factor] = first.point
        elif usable:
            points[factor] = min(usable, key=lambda point: point.error or 0)
        elif factor > 1 and len(known) < 3:
            try:
                known[factor] = run(hypotheses.stretched(factor))
            except NoAnswerError:
                known[factor] = EvidenceEstimate(math.nan, None)
            else:
                points[factor] = known[factor].point
    return points


def _reweighted(
    estimate: EvidenceEstimate, used: StretchedPrior, wanted: StretchedPrior
) -> LogEstimate | None:
    """ln Z under the prior ``wanted``, if the draws under ``used`` can tell it."""
    if estimate.cloud is None:
        return None
    values = estimate.cloud.values[used.names[0]]
    log_weights = estimate.cloud.log_weights
    missing = 0.0
    weights = shares(log_weights)
    inside = used.support[0] <= used.origin <= used.support[1]
    if not (inside and wanted.factor < used.factor):
        # What lies beyond the prior is judged by the posterior's share in its outer tenths.
        low, high = map(used.moved, used.original.quantile([0.1, 0.9]))
        outer = (values < low) & (used.support[0] != used.origin)
        outer |= (values > high) & (used.support[1] != used.origin)
        missing = float(weights[outer].sum())
    column = values.reshape(-1, 1)
    with np.errstate(invalid="ignore"):
        change = (wanted.log_density(column) - used.log_density(column)).reshape(values.shape)
    moved = log_weights + np.where(np.isfinite(change), change, -np.inf)
    if missing > _NEGLIGIBLE_EDGE or effective_size(moved) < _LEAST_DRAWS:
        return None
    shift = log_mean(moved)[0] - log_mean(log_weights)[0]
    noise = mean_error(values.size * (shares(moved) - weights))
    return LogEstimate(estimate.value + shift, math.hypot(estimate.error or 0, noise, missing))


def posteriors(posterior: Posterior, cloud: WeightedDraws) -> dict[str, Density]:
    """The marginal posterior of each floating parameter, as a histogram of its central 99.9%.

    Parameters
    ----------
    posterior
        That of H1.
    cloud
        Its draws.
    """
    found = {}
    weights = shares(cloud.log_weights).ravel()
    for name in posterior.model.floating:
        values = cloud.values[name].ravel()
        ends = np.quantile(values, [5e-4, 1 - 5e-4], weights=weights, method="inverted_cdf")
        heights, edges = np.histogram(values, _BINS, tuple(ends), weights=weights)
        centres = (edges[1:] + edges[:-1]) / 2
        prior = posterior.marginal_priors[name]
        found[name] = Density(
            values=tuple(centres.tolist()),
            posterior=tuple((heights / np.diff(edges)).tolist()),
            prior=tuple(np.exp(prior.log_density(centres)).tolist()) if prior else (),
        )
    return found
