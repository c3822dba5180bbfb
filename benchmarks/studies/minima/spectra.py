"""Families of a peak on a smooth background, with no start values.

The oracle works in bins, u = (x − low edge) / bin width, where nothing overflows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfc, ndtr

from minima.draws import (
    POSITIVE,
    Draw,
    gaussian_setting,
    log_uniform,
    measured,
    observe,
    zero_or_up_to,
)
from minima.likelihood import Likelihood, Parameter

BINS = 32
EDGES = np.arange(BINS + 1.0)
CENTRES = EDGES[:-1] + 0.5
EXPONENTIAL = {"shape": "exponential"}


class Axis(NamedTuple):
    """The channel's variable."""

    low: float
    width: float

    def x(self, u: float) -> float:
        return self.low + self.width * u

    def gaussian(self, mean: float | str, sigma: float) -> dict:
        return {"shape": "gaussian", "mean": mean, "sigma": sigma * self.width, "yield": "mu"}

    def analysis(self, likelihood: Likelihood, background: dict, signal: dict, settings: dict):
        channel = {
            "data": {"counts": likelihood.counts.tolist()},
            "bins": {"count": BINS, "range": [self.low, self.x(BINS)]},
            "samples": {"background": background, "signal": signal},
        }
        return {"channels": {"spectrum": channel}, "parameters": settings, "poi": "mu"}


def _axis(rng: np.random.Generator, nearest: float = 40, farthest: float = 200) -> Axis:
    """An axis that starts between ``nearest`` and ``farthest`` bins from 0."""
    width = log_uniform(rng, 0.05, 20)
    return Axis(width * log_uniform(rng, nearest, farthest), width)


def _centred(u: np.ndarray) -> np.ndarray:
    return 2 * u / BINS - 1


def peak(mean: np.ndarray | float, sigma: np.ndarray | float) -> np.ndarray:
    """The share of a Gaussian in each bin."""
    return np.diff(ndtr((EDGES - mean) / sigma))


def exponential(level: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """An exponential, whose integrals over equal bins are again one."""
    return np.exp(level + slope * _centred(CENTRES))


def integrated(density, order: int) -> np.ndarray:
    """The integral of ``density(u)`` over each bin, by Gauss-Legendre."""
    offsets, weights = GAUSS_LEGENDRE[order]
    return sum(w / 2 * density(CENTRES + t / 2) for t, w in zip(offsets, weights, strict=True))


GAUSS_LEGENDRE = {order: np.polynomial.legendre.leggauss(order) for order in (2, 3)}


def _smooth(truth: float) -> Parameter:
    return Parameter(truth, (truth - 1, truth + 1))


def _falling(rng: np.random.Generator, fewest: float = 30, most: float = 1000) -> list[Parameter]:
    """The logarithm of the central bin's count, and the slope."""
    return [_smooth(math.log(log_uniform(rng, fewest, most))), _smooth(-rng.uniform(0.2, 1.2))]


def _yield(level: Parameter, sigma: float, significance: float) -> Parameter:
    """The yield of a peak of about that many σ."""
    error = math.sqrt(4 * sigma * math.exp(level.truth))
    span = (max(significance - 12, 0) * error, (significance + 12) * error)
    return Parameter(significance * error, span, 31, POSITIVE)


def mass_scale(rng: np.random.Generator) -> Draw:
    """A peak whose mass scale is less certain than its resolution."""
    axis = _axis(rng)
    sigma = rng.uniform(0.6, 1.1)
    mass = axis.x(BINS / 2 + rng.uniform(-1, 1))
    scale = measured(rng, 1, sigma * rng.uniform(1.2, 2.2) * axis.width / mass, 61)
    background = _falling(rng)

    def means(mu, scale, level, slope):
        return mu * peak((mass * scale - axis.low) / axis.width, sigma) + exponential(level, slope)

    mu = _yield(background[0], sigma, zero_or_up_to(rng, 6))
    likelihood = observe(rng, means, [mu, scale, *background])
    signal = axis.gaussian(f"{float(mass)!r} * scale", sigma)
    source = axis.analysis(likelihood, EXPONENTIAL, signal, {"scale": gaussian_setting(scale)})
    return Draw(source, likelihood, is_counting=False)


def _position(rng: np.random.Generator, nodes: int) -> Parameter:
    bounds = (rng.uniform(3, 7), BINS - rng.uniform(3, 7))
    return Parameter(rng.uniform(bounds[0] + 1, bounds[1] - 1), bounds, nodes, bounds)


def free_mass(rng: np.random.Generator) -> Draw:
    """A weak or absent peak with a free mass. Its limit and significance are a search's."""
    axis = _axis(rng)
    sigma = rng.uniform(0.8, 1.5)
    mass = _position(rng, 61)
    background = _falling(rng)

    def means(mu, mass, level, slope):
        return mu * peak(mass, sigma) + exponential(level, slope)

    mu = _yield(background[0], sigma, zero_or_up_to(rng, 6))
    likelihood = observe(rng, means, [mu, mass, *background])
    settings = {"mass": {"range": [axis.x(u) for u in mass.bounds]}}
    source = axis.analysis(likelihood, EXPONENTIAL, axis.gaussian("mass", sigma), settings)
    return Draw(source, likelihood, is_signal=False, is_counting=False)


def formula_peak(rng: np.random.Generator) -> Draw:
    """A clear peak written as a formula, with a free position and width."""
    axis = _axis(rng)
    position = _position(rng, 25)
    width = Parameter(rng.uniform(0.9, 1.8), (0.5, 3.5), 5, (0.5, 3.5))
    background = _falling(rng)

    def means(mu, position, width, level, slope):
        shares = peak(position, width)
        return mu * shares / shares.sum(axis=1, keepdims=True) + exponential(level, slope)

    mu = _yield(background[0], width.truth, rng.uniform(10, 25))
    likelihood = observe(rng, means, [mu, position, width, *background])
    signal = {"shape": "formula", "formula": "exp(-((x - m) / w)^2 / 2)", "yield": "mu"}
    settings = {
        "m": {"range": [axis.x(u) for u in position.bounds]},
        "w": {"range": [axis.width * u for u in width.bounds]},
    }
    source = axis.analysis(likelihood, EXPONENTIAL, signal, settings)
    return Draw(source, likelihood, is_signal=False, is_counting=False)


def _on_formula(rng, axis: Axis, formula: str, background, parameters, earliest: float) -> Draw:
    """A peak of known position and width on the ``background`` that ``formula`` describes."""
    sigma = rng.uniform(0.7, 1.4)
    position = rng.uniform(earliest, BINS - 5)
    shares = peak(position, sigma)
    mu = _yield(parameters[0], sigma, zero_or_up_to(rng, 5))
    likelihood = observe(rng, lambda mu, *rest: mu * shares + background(*rest), [mu, *parameters])
    signal = axis.gaussian(axis.x(position), sigma)
    source = axis.analysis(likelihood, {"shape": "formula", "formula": formula}, signal, {})
    return Draw(source, likelihood, is_counting=False)


def far_formula(rng: np.random.Generator) -> Draw:
    """An exponential of a polynomial in x, so far from 0 that it overflows as written."""
    axis = _axis(rng, 300, 10_000)
    if rng.random() < 0.3:
        return _on_formula(rng, axis, "exp(-k * x)", exponential, _falling(rng), 5)

    def background(level, slope, bend):
        return integrated(lambda u: np.exp(level + (slope + bend * _centred(u)) * _centred(u)), 2)

    parameters = [*_falling(rng), _smooth(rng.uniform(-0.4, 0.4))]
    return _on_formula(rng, axis, "exp(a * x + b * x^2)", background, parameters, 5)


def turn_on(rng: np.random.Generator) -> Draw:
    """An exponential times a trigger's turn-on, an error function or a logistic curve."""
    if rng.random() < 0.5:
        formula = "exp(-k * x) * (1 + erf((x - t) / w))"
        efficiency = _error_function
    else:
        formula = "exp(-k * x) / (1 + exp(-(x - t) / w))"
        efficiency = _logistic

    def background(level, slope, threshold, width):
        def density(u):
            return np.exp(level + slope * _centred(u)) * efficiency((u - threshold) / width)

        return integrated(density, 3)

    turn = [_smooth(rng.uniform(3, 7)), _smooth(rng.uniform(2, 4))]
    return _on_formula(rng, _axis(rng), formula, background, [*_falling(rng, 300, 3000), *turn], 9)


def _error_function(t: np.ndarray) -> np.ndarray:
    return erfc(-t) / 2


def _logistic(t: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-2 * t))  # as steep as the error function, near enough
