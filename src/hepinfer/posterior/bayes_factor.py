"""The Bayes factor from any estimator of ln Z."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.posterior.density import Posterior
from hepinfer.posterior.hypotheses import Hypotheses, LogEstimate
from hepinfer.results.evidence import Evidence

if TYPE_CHECKING:
    from hepinfer.plugin.evidence import EvidenceOptions


def bayes_factor(
    name: str,
    log_evidence: Callable[[Posterior, Any], tuple[float, float | None]],
    model: Model,
    options: EvidenceOptions,
) -> Evidence:
    """Run an estimator on both hypotheses, once it is clear that their ratio means something.

    Parameters
    ----------
    name, log_evidence
        As given to `hepinfer.plugin.evidence.evidence_backend`.
    model, options
        As an `evidence` backend gets them.
    """
    hypotheses = Hypotheses(model, options)
    hypotheses.check()
    posteriors = hypotheses.posteriors
    # The errors are added in quadrature, so no two runs may share their random numbers.
    seeds = np.random.SeedSequence(options.seed).generate_state(len(posteriors)).tolist()
    precision = options.precision
    if precision is not None:
        precision /= math.sqrt(max(sum(bool(one.names) for one in posteriors), 1))

    def estimate(posterior: Posterior, seed: int) -> LogEstimate:
        if not posterior.names:  # there is nothing to integrate over
            return LogEstimate(float(posterior.log_density(posterior.model.start)[0]), 0.0)
        own = options.model_copy(update={"seed": seed, "precision": precision})
        value, error = log_evidence(posterior, own)
        if not math.isfinite(value) or not (error is None or 0 <= error < math.inf):
            raise NoAnswerError(
                f"The estimator {name!r} gave ln Z = {value} ± {error}. Use another --method."
            )
        return LogEstimate(float(value), None if error is None else float(error))

    values, errors = zip(*map(estimate, posteriors, seeds), strict=True)
    result = hypotheses.result(values, errors)
    if options.precision and (result.error or 0) > options.precision:
        raise NoAnswerError(
            f"The estimator {name!r} reaches an error of only {result.error:.2g}, where "
            f"{options.precision:g} is asked for. Raise --precision, or use another --method."
        )
    return result
