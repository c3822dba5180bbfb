"""A model with its nuisance parameters held, as if they were known."""

from __future__ import annotations

import numpy as np

from hepinfer.model.counting import Counting
from hepinfer.model.model import Model
from hepinfer.model.specification import Channel, Factor, Sample, Specification
from hepinfer.numerics import Array
from hepinfer_frequentist.hypothesis import no_asimov

# The signal is read off at so large a strength that no background rounds it away.
_LARGE_STRENGTH = 2.0**20
_TRIAL_STRENGTHS = (1e-3, 0.3, 7.0, 1e3)  # where the yields must lie on that line
# Yields that differ by less than this share of themselves are equal.
_ROUNDING = 1e-8


def at_measurement(model: Model, experiment: Counting) -> Model:
    """The count ``experiment``, which ``model`` is, with its background as measured.

    Parameters
    ----------
    model, experiment
        The model, and the same as a counting experiment.
    """
    background = np.clip([experiment.background], *experiment.bounds)
    return _counts(
        model, np.array([experiment.observed]), np.array([experiment.signal]), background
    )


def allows_no_signal(model: Model, x: Array) -> bool:
    """Whether every yield at ``x`` stays possible without the signal, which tests of it need.

    Parameters
    ----------
    model, x
        The model, and the values of all its parameters.
    """
    null = x.copy()
    null[model.index(model.poi)] = 0.0
    return no_asimov(model) is not None or bool(
        np.isfinite(model.log_likelihood(null, model.expected(null))[0])
    )


def at_point(model: Model, x: Array) -> Model:
    """The model with all but its parameter of interest fixed at ``x``.

    Parameters
    ----------
    model, x
        The model, and the values of all its parameters.
    """
    nuisances = [i for i in np.flatnonzero(model.free) if model.names[i] != model.poi]
    return model.with_parameters(fix={model.names[i]: float(x[i]) for i in nuisances})


def as_counts(model: Model, x: Array) -> Model | None:
    """`at_point` as plain counts of mean μs + b, which are quick to fit; ``None`` if it is not.

    Bins without signal then say nothing and are left out. Bins that all have the same ratio of
    background to signal say no more than their sum, which is a single count.

    Parameters
    ----------
    model, x
        The model, and the values of all its parameters.
    """
    index = model.index(model.poi)
    if not model.spec.main_is_templates or model.poi in model.spec.constrained:
        return None
    trials = np.array(_TRIAL_STRENGTHS)
    if model.low[index] < 0:
        trials = np.append(trials, -trials)
    points = np.tile(x, (2 + len(trials), 1))
    points[:, index] = [0.0, _LARGE_STRENGTH, *trials]
    with np.errstate(all="ignore"):
        background, large, *others = model.expected(points).parts[0]
        signal = (large - background) / _LARGE_STRENGTH
        line = np.maximum(background + np.outer(trials, signal), 0)
        linear = np.all(np.abs(others - line) <= _ROUNDING * (line + background))
    if not linear or np.any(signal < 0) or not signal.any():
        return None
    bins = np.array([model.observed.parts[0][0], signal, background])[:, signal > 0]
    ratios = bins[2] / bins[1]
    if np.ptp(ratios) <= _ROUNDING * ratios.max():
        bins = bins.sum(axis=1, keepdims=True)
    return _counts(model, *bins)


def _counts(model: Model, observed: Array, signal: Array, background: Array) -> Model:
    samples = (Sample("signal", signal, (Factor(model.poi),)), Sample("background", background))
    channel = Channel("counts", observed, samples)
    poi = model.parameters[model.index(model.poi)]
    return Model(Specification((poi,), (channel,), pois=(model.poi,)))
