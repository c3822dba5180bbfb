"""Nested sampling, through dynesty."""

from __future__ import annotations

import math
import threading

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array
from hepinfer.parallel import ignoring_warnings
from hepinfer.posterior import Posterior
from hepinfer_evidence.estimate import Attempt, EvidenceEstimate, WeightedDraws

# Beyond so many, new live points are slow to find and no longer independent.
MAX_PARAMETERS = 30
# A lighter mode than this moves ln Z by less than the run's error.
_HEAVY_MODE = 0.1
# A run that finds a mode leaves hundreds of points in its bulk, and one that misses it a few.
_LEAST_POINTS = 10
# dynesty saves and restores the warnings filters, so two runs at once would leave them changed.
_ONE_RUN = threading.RLock()


def nested(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """Skilling's nested sampling, from the posterior's proper base density.

    No modes or gradients steer it, so it is independent of the other estimators. Its error is
    √(information / live points). A run that misses a known mode is refused.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    import dynesty

    base = posterior.base
    size = len(posterior.names)

    def log_ratio(cube: Array) -> float:
        x = base.from_unit(cube)
        if base is posterior.prior:
            return float(posterior.log_likelihood(x)[0])
        value = float(posterior.log_density(x)[0])
        return value - float(base.log_density(x)[0]) if value > -math.inf else value

    live = max(round(attempt.options.live_points * attempt.effort), 5 * size)
    # Its warnings are advice on speed, for options that users do not set.
    with _ONE_RUN, ignoring_warnings(module="dynesty"), np.errstate(all="ignore"):
        try:
            sampler = dynesty.NestedSampler(
                log_ratio, _same, size, nlive=live, bootstrap=0, rstate=attempt.rng()
            )
            sampler.run_nested(print_progress=False, save_bounds=False, dlogz=0.1)
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise NoAnswerError(f"dynesty failed ({cause}). Use --method auto.") from None
        run = sampler.results
    x = base.from_unit(run.samples)
    _require_every_mode(posterior, x)
    cloud = WeightedDraws.of(posterior, x, run.logwt)
    diagnostics = {
        "live_points": live,
        "evaluations": int(sum(run.ncall)),
        "dynesty": dynesty.__version__,
    }
    return EvidenceEstimate(float(run.logz[-1]), float(run.logzerr[-1]), cloud, diagnostics)


def _require_every_mode(posterior: Posterior, x: Array) -> None:
    """Refuse a run whose points ``x`` never came near a heavy mode that the fits know."""
    space = posterior.space
    if not space.curved:
        return
    laplace = space.approximation
    u = space.from_model(x)
    size = u.shape[1]
    for peak, root, weight in zip(laplace.peaks, laplace.roots, laplace.weights, strict=False):
        squares = (np.linalg.solve(root, (u - peak).T) ** 2).sum(axis=0)
        if weight > _HEAVY_MODE and np.sum(squares < 2 * size) < _LEAST_POINTS:
            raise NoAnswerError(
                "Nested sampling missed a narrow mode of the posterior. "
                "Raise --live-points, or use --method auto."
            )


def _same(cube: Array) -> Array:
    return cube
