"""Families whose yields are not linear in the parameter of interest."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minima.draws import (
    POSITIVE,
    Draw,
    analysis,
    gaussian_setting,
    log_uniform,
    measured,
    observe,
    zero_or_up_to,
)
from minima.likelihood import Parameter


class Parabola(NamedTuple):
    """A change of the yields by linear × c + quadratic × c², deepest near c = ``vertex``."""

    linear: np.ndarray
    quadratic: np.ndarray
    vertex: float

    def at(self, c: np.ndarray) -> np.ndarray:
        return self.linear * c + self.quadratic * c**2

    def samples(self, name: str) -> dict:
        return {
            f"linear_{name}": (self.linear, [name]),
            f"quadratic_{name}": (self.quadratic, [f"{name}^2"]),
        }

    def coefficient(self, rng: np.random.Generator, nodes: int, most: float = math.inf):
        """The coefficient, with a truth on either side of the vertex and within ±``most``."""
        span = (self.vertex - 3 * abs(self.vertex), self.vertex + 3 * abs(self.vertex))
        return Parameter(self.vertex * rng.uniform(-0.6, 2.6), span, nodes, (-most, most))


def _background(rng: np.random.Generator, fewest_bins: int = 2) -> np.ndarray:
    bins = rng.integers(fewest_bins, fewest_bins + 4)
    return log_uniform(rng, 40, 1000) * np.exp(-rng.uniform(0.5, 2.5) * np.linspace(0, 1, bins))


def _parabola(rng: np.random.Generator, background: np.ndarray, sign: float) -> Parabola:
    """A dip of 0.7 to 8σ. Its vertex differs between bins, so the two minima differ in depth."""
    bins = len(background)
    vertex = sign * log_uniform(rng, 0.1, 10)
    vertices = vertex * np.exp(log_uniform(rng, 0.02, 0.3) * rng.normal(size=bins))
    dips = log_uniform(rng, 0.7, 8) * np.sqrt(background / bins) * rng.uniform(0.5, 1.5, bins)
    quadratic = np.minimum(dips, 0.3 * background) / vertices**2
    return Parabola(-2 * quadratic * vertices, quadratic, vertex)


def interference(rng: np.random.Generator) -> Draw:
    """A signal ∝ μ, and its interference with the background ∝ √μ, mostly destructive."""
    background = _background(rng)
    parabola = _parabola(rng, background, rng.choice([1, -1], p=[0.85, 0.15]))
    scale = abs(parabola.vertex)
    truth = (scale * zero_or_up_to(rng, 2.5 if parabola.vertex > 0 else 0.5)) ** 2
    mu = Parameter(truth, (0, (4 * scale) ** 2), 601, POSITIVE, power=2)
    likelihood = observe(rng, lambda mu: background + parabola.at(np.sqrt(mu)), [mu])
    samples = {
        "background": (background, []),
        "interference": (parabola.linear, ["sqrt(mu)"]),
        "signal": (parabola.quadratic, ["mu"]),
    }
    return Draw(analysis(likelihood, samples, "mu"), likelihood)


def _wilson(rng: np.random.Generator, has_range: bool) -> Draw:
    background = _background(rng)
    parabola = _parabola(rng, background, rng.choice([1, -1]))
    most = abs(parabola.vertex) * log_uniform(rng, 2.7, 30) if has_range else math.inf
    c = parabola.coefficient(rng, 601, most)
    likelihood = observe(rng, lambda c: background + parabola.at(c), [c])
    samples = {"standard": (background, []), **parabola.samples("c")}
    settings = {"c": {"range": [-most, most]}} if has_range else {}
    return Draw(analysis(likelihood, samples, "c", settings), likelihood, is_signal=False)


def wilson(rng: np.random.Generator) -> Draw:
    """A Wilson coefficient with a linear and a quadratic term, within a range."""
    return _wilson(rng, has_range=True)


def wilson_no_range(rng: np.random.Generator) -> Draw:
    """The same without a range, so that it may have either sign."""
    return _wilson(rng, has_range=False)


def wilson_normalised(rng: np.random.Generator) -> Draw:
    """The same with a constrained normalisation of every sample."""
    background = _background(rng)
    parabola = _parabola(rng, background, rng.choice([1, -1]))
    c = parabola.coefficient(rng, 201)
    norm = measured(rng, 1, log_uniform(rng, 0.02, 0.1), 61, POSITIVE)
    likelihood = observe(rng, lambda c, norm: norm * (background + parabola.at(c)), [c, norm])
    plain = {"standard": (background, []), **parabola.samples("c")}
    samples = {name: (counts, [*factors, "norm"]) for name, (counts, factors) in plain.items()}
    settings = {"c": {"range": [None, None]}, "norm": gaussian_setting(norm)}
    return Draw(analysis(likelihood, samples, "c", settings), likelihood, is_signal=False)


def two_wilson(rng: np.random.Generator) -> Draw:
    """Two Wilson coefficients with a cross term; the second is profiled."""
    background = _background(rng, fewest_bins=4)
    first = _parabola(rng, background, rng.choice([1, -1]))
    second = _parabola(rng, background, rng.choice([1, -1]))
    overlap = rng.uniform(-0.3, 0.3, len(background))  # small enough to keep every yield positive
    cross = 2 * overlap * np.sqrt(first.quadratic * second.quadratic)

    def means(c, d):
        return background + first.at(c) + second.at(d) + cross * c * d

    likelihood = observe(rng, means, [first.coefficient(rng, 201), second.coefficient(rng, 201)])
    samples = {
        "standard": (background, []),
        **first.samples("c"),
        **second.samples("d"),
        "cross": (cross, ["c * d"]),
    }
    settings = {name: {"range": [None, None]} for name in "cd"}
    return Draw(analysis(likelihood, samples, "c", settings), likelihood, is_signal=False)


def zero_slope(rng: np.random.Generator) -> Draw:
    """A signal ∝ μ² that starts at μ = 0, which is a bound in half of the models."""
    background = _background(rng)
    signal = log_uniform(rng, 0.01, 3) * np.sqrt(background) * rng.uniform(0.2, 1, len(background))
    scale = (signal**2 / background).sum() ** -0.25  # the μ of a 1σ excess
    bounded = rng.random() < 0.5
    bounds = POSITIVE if bounded else (-math.inf, math.inf)
    mu = Parameter(scale * math.sqrt(zero_or_up_to(rng, 6)), (-4 * scale, 4 * scale), 601, bounds)
    likelihood = observe(rng, lambda mu: background + signal * mu**2, [mu])
    samples = {"background": (background, []), "signal": (signal, ["mu^2"])}
    settings = {"mu": {"start": 0, "range": [0 if bounded else None, None]}}
    return Draw(analysis(likelihood, samples, "mu", settings), likelihood)


def asymmetry(rng: np.random.Generator) -> Draw:
    """An asymmetry of either sign between two sets of bins, with a free total and no range."""
    total = log_uniform(rng, 80, 3000)
    bins = rng.integers(1, 4)
    shape = rng.dirichlet(np.full(bins, 5.0))
    plus = np.append(shape, np.zeros(bins))
    minus = np.append(np.zeros(bins), shape)
    background = total * log_uniform(rng, 0.05, 0.5) * rng.dirichlet(np.full(2 * bins, 5.0))

    def means(a, n):
        return background + n * ((1 + a) * plus + (1 - a) * minus) / 2

    truth = rng.uniform(-0.8, 0.8)
    width = 10 / math.sqrt(total)
    a = Parameter(truth, (truth - width, truth + width), 81)
    n = Parameter(total, (total * (1 - width), total * (1 + width)), 41, POSITIVE)
    likelihood = observe(rng, means, [a, n])
    samples = {
        "background": (background, []),
        "plus": (plus, ["N * (1 + A) / 2"]),
        "minus": (minus, ["N * (1 - A) / 2"]),
    }
    settings = {"N": {"start": total * log_uniform(rng, 0.3, 3), "range": [0, None]}}
    return Draw(analysis(likelihood, samples, "A", settings), likelihood, is_signal=False)
