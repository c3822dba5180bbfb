"""Profile-likelihood scans."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import TOLERANCE, searched
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.profile import Profile, local_minima
from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.parallel import Runner
from hepinfer.results import Scan
from hepinfer.toys import affordable
from hepinfer_frequentist.asymptotic import ERROR_OF_Q
from hepinfer_frequentist.options import ScanOptions

# By default a scan reaches 3σ to each side.
_DEFAULT_LEVEL = 9
# The lowest few other minima are starts too; each costs a fit at every point.
_OTHER_MINIMA = 3


def scan(model: Model, options: ScanOptions) -> Scan:
    """−2 ln λ on a grid of one or two parameters. The fit at each point is global.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    names = options.parameter or (model.poi,)
    if len(set(names)) < len(names) or len(options.span) not in (0, len(names)):
        raise InputError("Scan different parameters, and give the --span of each or of none.")
    profiles = [Profile(model, name=name) for name in names]
    spans = options.span or [_default_span(profile) for profile in profiles]
    axes = [_axis(p, *span, options.points) for p, span in zip(profiles, spans, strict=True)]
    grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes, indexing="ij")])
    best = min((profile.best for profile in profiles), key=lambda fit: fit.nll[0])
    starts = np.vstack([best.x, model.start, local_minima(model).x[1 : 1 + _OTHER_MINIMA]])
    each = affordable(model, 0.01, 1, 2000)
    with Runner(options, model, "Scanning") as runner:
        tasks = [(names, grid[i : i + each], starts) for i in range(0, len(grid), each)]
        outputs = runner.map(_fit_points, tasks)
    x, nll, converged = (np.concatenate([o[key] for o in outputs]) for key in ("x", "nll", "done"))
    failed = np.flatnonzero(np.isfinite(nll) & ~converged)
    if len(failed):
        where = ", ".join(f"{n} = {v:g}" for n, v in zip(names, grid[failed[0]], strict=True))
        raise NoAnswerError(
            f"{len(failed)} of the {len(grid)} fits did not converge, the first at {where}. "
            "Narrow the scan with --span, or fix parameters that the data barely determine."
        )
    profiles[0].consider(Minima(x, nll, converged, ~converged).lowest())
    best = best.joined(profiles[0].best).lowest()
    impossible = int(np.isinf(nll).sum())
    return Scan(
        parameters=names,
        axes=tuple(tuple(axis.tolist()) for axis in axes),
        twice_delta_nll=tuple(np.maximum(2 * (nll - best.nll[0]), 0).tolist()),
        best=tuple(float(best.x[0, profile.index]) for profile in profiles),
        error=ERROR_OF_Q,
        notes=(f"At {impossible} points the data cannot occur.",) if impossible else (),
    )


def _default_span(profile: Profile) -> tuple[float, float]:
    return profile.crossing(_DEFAULT_LEVEL, -1), profile.crossing(_DEFAULT_LEVEL, 1)


def _axis(profile: Profile, start: float, stop: float, points: int) -> Array:
    low = profile.model.low[profile.index]
    high = profile.model.high[profile.index]
    if not (math.isfinite(stop - start) and low <= start < stop <= high):
        raise InputError(
            f"The span of {profile.name!r} must be finite, rising, and within its range "
            f"[{low:g}, {high:g}]. Change --span, or widen the range with --range."
        )
    return np.linspace(start, stop, points)


def _fit_points(model: Model, task: Any, rng: np.random.Generator) -> dict[str, Any]:
    """The lowest fit at each point, from any of the starts and from a search."""
    names, points, starts = task
    fix = dict(zip(names, points.T, strict=True))
    fits = [minimise(model, fix=fix, start=start, tolerance=TOLERANCE) for start in starts]
    lowest = np.argmin([fit.merit for fit in fits], axis=0)
    rows = lowest * len(points) + np.arange(len(points))
    chosen = functools.reduce(Minima.joined, fits).take(rows)
    found = searched(model, None, chosen, held=names, starts=starts[lowest], tolerance=TOLERANCE)
    return {"x": found.x, "nll": found.nll, "done": found.converged}
