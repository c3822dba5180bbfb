"""The posterior predictive distribution of a regression, from Markov chains."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.model.regression import Forecast
from hepinfer.numerics import FRESH_RUNS, Array
from hepinfer.plugin import delegate
from hepinfer.plugin.prediction import SampledOptions
from hepinfer.posterior import effective_size
from hepinfer.results import Prediction

# In standard deviations of the curve: an error too small to see on its plot.
_PRECISION = 0.02


def predict(model: Model, options: SampledOptions) -> Prediction:
    """p(y | x, D) = ∫ p(y | x, θ) p(θ | D) dθ, as an average over draws of θ.

    The chains grow until the mean is known everywhere to ``precision`` of the curve's
    standard deviation.
    """
    forecast = Forecast(model, options)
    precision = options.precision or _PRECISION
    least = 0
    for _ in range(4):
        sample = delegate("sample", options.sampler or "hmc", model, options, draws=least)
        chains, length, _ = sample.draws.shape
        # Close draws add more time than knowledge.
        fewest = min(marginal.ess for marginal in sample.parameters.values())
        stride = max(1, int(chains * length / max(2 * fewest, 4 / precision**2)))
        draws = sample.draws[:, ::stride]
        x = np.tile(model.start, (draws[..., 0].size, 1))
        x[:, [model.index(name) for name in sample.names]] = draws.reshape(len(x), -1)
        result = forecast.from_draws(x, functools.partial(_error, chains=chains))
        excess = _worst_share(result) / precision
        if excess <= 1:
            notes = (*result.notes, *sample.notes)
            return replace(result, notes=notes, diagnostics=sample.diagnostics)
        least = FRESH_RUNS.next_total(chains * length, excess, options.max_draws)
    raise NoAnswerError(
        f"The Monte Carlo error of the prediction stays {excess:.2g} times its target. "
        "Raise --precision, or predict closer to the data."
    )


def _error(means: Array, chains: int) -> Array:
    by_chain = np.moveaxis(means, 0, -1).reshape(*means.shape[1:], chains, -1)
    return means.std(axis=0, ddof=1) / np.sqrt(effective_size(by_chain))


def _worst_share(result: Prediction) -> float:
    """The largest error in units of the curve's width, where rounding leaves it one."""
    errors, widths, means = np.hstack([(s.error, s.curve_sd, s.mean) for s in result.series])
    varies = widths > 1e-12 * np.abs(means)
    return float((errors[varies] / widths[varies]).max(initial=0.0))
