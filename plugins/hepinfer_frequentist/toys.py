"""The toys of limits, intervals and significances: weighted profile likelihood ratios."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Data, Model
from hepinfer.numerics import Array
from hepinfer.toys import Proposal, affordable, fit_failures, likelihood_ratios

# A first round has at least enough toys to place a 5% tail roughly. Cheap toys fill this time.
MIN_PILOT = 200
MAX_PILOT = 6000  # a pilot's toys are often discarded
PILOT_SECONDS = 0.02  # too short to notice
# Toys of more bins than this are seldom alike, so equal ones are not looked for.
MAX_BINS_THAT_REPEAT = 8


def pilot_size(model: Model, precision: float) -> int:
    """The toys of a first round: more where they are cheap, unless little is asked.

    Parameters
    ----------
    model
        The model that is fitted.
    precision
        The relative error that later rounds will reach.
    """
    cheap = affordable(model, PILOT_SECONDS, MIN_PILOT, MAX_PILOT)
    return int(np.clip(0.5 / precision**2, MIN_PILOT, cheap))


def signed_t(profile: Profile, value: float) -> float:
    """The observed −2 ln λ, negative if the best fit is above the value.

    Parameters
    ----------
    profile, value
        The profile of the data, and the value that is tested.
    """
    return math.copysign(profile.t(value), value - profile.estimate)


def point_at(profile: Profile, value: float) -> Array:
    """The conditional fit; or, if the value cannot give the data, the best nuisance parameters.

    Parameters
    ----------
    profile, value
        The profile of the data, and the value of its parameter.
    """
    fit = profile.fit(value)
    if not np.isfinite(fit.nll[0]):
        fit = profile.best
    x = fit.x[0].copy()
    x[profile.index] = value
    return x


@dataclass(frozen=True)
class RatioTask:
    """Toys from ``proposal``, tested at ``values`` and weighted to each of ``points``."""

    proposal: Proposal
    values: tuple[float, ...]
    points: Array
    keeps_fits: bool = False


def weighted_ratios(
    model: Model, task: RatioTask, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    """One batch of toys.

    Parameters
    ----------
    model, task, size, rng
        As `Toys` gives them.

    Returns
    -------
    ``t``, the signed −2 ln λ with shape (toys, values), and ``log_weight`` with shape (toys,
    points). If the task ``keeps_fits``, each toy's best fit is there as ``x``.
    """
    origins, data = task.proposal.draw(model, size, rng)
    distinct, which = _distinct(model, data)
    data = data.take(distinct)
    t, fits = likelihood_ratios(model, data, origins[distinct], task.values)
    log_weight = task.proposal.log_weights(model, data, task.points)
    batch = {"t": t.T[which], "log_weight": log_weight.T[which]}
    if task.keeps_fits:
        batch["x"] = fits[0].x[which]
    return {**batch, **fit_failures(*(fit.take(which) for fit in fits))}


def _distinct(model: Model, data: Data) -> tuple[Array, Array]:
    """The toys that need a fit, and each toy's place among them. A few counts repeat often."""
    only_counts = model.spec.only_templates and model.auxiliary.poisson.all()
    if not only_counts or data.parts[0].shape[1] > MAX_BINS_THAT_REPEAT:
        return np.arange(len(data)), np.arange(len(data))
    rows = np.hstack([*data.parts, data.auxiliary])
    row_bytes = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
    _, distinct, which = np.unique(row_bytes, return_index=True, return_inverse=True)
    return distinct, which
