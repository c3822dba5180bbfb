"""Nested sampling, through dynesty."""

from __future__ import annotations

import math
import warnings

from hepinfer.arrays import Array
from hepinfer.errors import NoAnswerError
from hepinfer.posterior import Posterior
from hepinfer_evidence.estimate import Attempt, Cloud, Estimate

MAX_PARAMETERS = 30


def nested(posterior: Posterior, attempt: Attempt) -> Estimate:
    """Skilling's nested sampling, from the posterior's proper base density.

    It uses no modes and no gradients, so it is independent of the other estimators. Its error is
    √(information / live points), and it can miss a mode that no live point falls in.
    """
    import dynesty

    base, size = posterior.base, len(posterior.names)

    def log_ratio(cube: Array) -> float:
        x = base.from_unit(cube)
        if base is posterior.prior:
            return float(posterior.log_likelihood(x)[0])
        value = float(posterior.log_density(x)[0])
        return value - float(base.log_density(x)[0]) if value > -math.inf else value

    live = max(round(attempt.options.live_points * attempt.effort), 5 * size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice on speed, for options that users do not set
        try:
            sampler = dynesty.NestedSampler(
                log_ratio, _same, size, nlive=live, bootstrap=0, rstate=attempt.rng()
            )
            sampler.run_nested(print_progress=False, save_bounds=False, dlogz=0.1)
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise NoAnswerError(f"dynesty failed ({cause}). Use --method auto.") from None
        run = sampler.results
    cloud = Cloud.of(posterior, base.from_unit(run.samples), run.logwt)
    diagnostics = {
        "live_points": live,
        "evaluations": int(sum(run.ncall)),
        "dynesty": dynesty.__version__,
    }
    return Estimate(float(run.logz[-1]), float(run.logzerr[-1]), cloud, diagnostics)


def _same(cube: Array) -> Array:
    return cube
