"""The bias study: toys from one background function, fitted with each."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hepinfer.fitting.profile import Profile, best_fit
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.numerics import Array
from hepinfer.plugin import Options
from hepinfer.results import Bias, Pulls
from hepinfer.toys import Toys, affordable, fit_failures, likelihood_ratios
from hepinfer_lee.functions import ENVELOPE, each_function, either_sign
from hepinfer_lee.options import BiasOptions

# The error of a mean pull, unless one is asked for. The usual tolerance of a bias is 0.14.
PRECISION = 0.03
# In errors: the default signal is one that the analysis would just exclude.
DEFAULT_SIGNAL = 2.0
# A batch of toys is fitted twice with each function, and takes a few times this long.
BATCH_SECONDS = 0.05


def no_signal_to_study(model: Model, options: Options) -> str | None:
    """Why the model has no signal strength whose bias could be studied, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if not model.free[model.index(model.poi)] or model.poi in model.spec.search_over:
        return f"{model.poi!r} is no free signal strength. Free it, or choose another (--poi)."
    return None


def unsuitable(model: Model, options: Options) -> str | None:
    """Why no bias study can be made, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if model.floating:
        return (
            f"{model.floating[0]!r} floats. Hold it (--mass, or --fix {model.floating[0]}=VALUE)."
        )
    return no_signal_to_study(model, options)


def bias(model: Model, options: BiasOptions) -> Bias:
    """The pulls and the coverage of each function, and of the envelope, on toys from each.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    models = each_function(either_sign(model), options.function, options.index)
    whole = list(models.values())[-1]
    strength = options.strength
    if strength is None:
        profile = Profile(whole)
        strength = DEFAULT_SIGNAL * (profile.crossing(1.0, 1) - profile.estimate)
    starts = np.vstack([best_fit(one).x for one in models.values()])
    starts[:, whole.index(whole.poi)] = strength
    count = options.toys or math.ceil((options.precision or PRECISION) ** -2)
    size = affordable(whole, BATCH_SECONDS, 4, 500)
    rows = []
    with Toys(options, (list(models.values()), starts), "Bias study", batch_size=size) as toys:
        for truth, name in enumerate(models):
            if name == ENVELOPE:
                continue
            found = toys.draw(_pulls, truth, count)
            for k, fitted in enumerate(models):
                shifts = found["estimate"][:, k] - strength
                rows.append(_summary(name, fitted, found["pull"][:, k], shifts, options.cl))
    return Bias(
        poi=whole.poi,
        strength=strength,
        cl=options.cl,
        pulls=tuple(rows),
        notes=toys.notes,
        diagnostics=dict(toys.counts),
    )


def _pulls(
    shared: tuple[list[Model], Array], truth: int, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    """The signed root of −2 ln λ at the true signal. For a parabola it is (fit − truth) / error."""
    models, starts = shared
    poi = models[truth].index(models[truth].poi)
    data = models[truth].simulate(starts[truth], rng, size)
    pulls = []
    estimates = []
    everything = []
    for model, start in zip(models, starts, strict=True):
        (t,), fits = likelihood_ratios(model, data, start, [start[poi]])
        pulls.append(-np.sign(t) * np.sqrt(np.abs(t)))
        estimates.append(fits[0].x[:, poi])
        everything += fits
    return {
        "pull": np.transpose(pulls),
        "estimate": np.transpose(estimates),
        **fit_failures(*everything),
    }


def _summary(truth: str, fitted: str, pulls: Array, shifts: Array, cl: float) -> Pulls:
    count = len(pulls)
    covered = int(np.sum(np.abs(pulls) <= sigmas(cl)))
    smoothed = (covered + 1) / (count + 2)  # so that the error is never 0
    width = float(pulls.std(ddof=1))
    return Pulls(
        truth=truth,
        fitted=fitted,
        mean=float(pulls.mean()),
        mean_error=width / math.sqrt(count),
        width=width,
        width_error=float(np.std((pulls - pulls.mean()) ** 2)) / (2 * width * math.sqrt(count)),
        coverage=covered / count,
        coverage_error=math.sqrt(smoothed * (1 - smoothed) / count),
        shift=float(shifts.mean()),
        shift_error=float(shifts.std(ddof=1)) / math.sqrt(count),
    )
