"""Families with a linear signal and awkward nuisance parameters, walls or floors."""

from __future__ import annotations

import math

import numpy as np

from minima.draws import (
    POSITIVE,
    Card,
    Draw,
    analysis,
    gaussian_setting,
    log_uniform,
    measured,
    observe,
    zero_or_up_to,
)
from minima.likelihood import Likelihood, Parameter

PYHF_BOUNDS = (-5.0, 5.0)
COMBINE_SHAPE_BOUNDS = (-4.0, 4.0)
COMBINE_FLOOR = 1e-9
COMBINE_LEAST_RATE_CHANGE = 1e-3


def smooth_sign(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -1, 1)
    square = x * x
    return x * (15 + square * (3 * square - 10)) / 8


def shape_shift(theta: np.ndarray, nominal: np.ndarray, up: np.ndarray, down: np.ndarray):
    """HistFactory's code 4p, which is also Combine's vertical morph."""
    return theta / 2 * (up - down + smooth_sign(theta) * (up + down - 2 * nominal))


def normsys(up: float, down: float):
    """HistFactory's code 4 as a function of θ: exponential beyond ±1, a polynomial within."""
    powers = np.arange(1, 7)
    rows = []
    targets = []
    for side, ratio in ((1.0, up), (-1.0, down)):
        rate = side * math.log(ratio)
        rows.append(side**powers)
        rows.append(powers * side ** (powers - 1))
        rows.append(powers * (powers - 1) * side ** (powers - 2))
        targets += [ratio - 1, ratio * rate, ratio * rate**2]
    coefficients = [*np.linalg.solve(rows, targets)[::-1], 1]

    def factor(theta):
        outside = np.exp(theta * np.where(theta > 0, math.log(up), -math.log(down)))
        return np.where(abs(theta) < 1, np.polyval(coefficients, theta), outside)

    return factor


def _strength(
    rng: np.random.Generator, signal: np.ndarray, variance: np.ndarray, nodes: int
) -> Parameter:
    """A signal strength of up to about 4σ, or a few events."""
    sigma = (signal**2 / variance).sum() ** -0.5 + 1 / signal.sum()
    truth = sigma * zero_or_up_to(rng, 4)
    return Parameter(truth, (0, truth + 10 * sigma), nodes, POSITIVE)


def _workspace(likelihood: Likelihood, signal, background, modifiers: list[tuple]) -> dict:
    """A pyhf workspace whose background has one modifier for each nuisance parameter."""
    names = [f"theta{i}" for i in range(len(modifiers))]
    on_background = [
        {"name": name, "type": kind, "data": data}
        for name, (kind, data) in zip(names, modifiers, strict=True)
    ]
    on_signal = [{"name": "mu", "type": "normfactor", "data": None}]
    samples = [
        {"name": "signal", "data": signal.tolist(), "modifiers": on_signal},
        {"name": "background", "data": background.tolist(), "modifiers": on_background},
    ]
    settings = [
        {"name": name, "auxdata": [theta.measured]}
        for name, theta in zip(names, likelihood.parameters[1:], strict=True)
    ]
    return {
        "version": "1.0.0",
        "channels": [{"name": "region", "samples": samples}],
        "observations": [{"name": "region", "data": likelihood.counts.tolist()}],
        "measurements": [{"name": "main", "config": {"poi": "mu", "parameters": settings}}],
    }


def _histosys(up: np.ndarray, down: np.ndarray) -> tuple[str, dict]:
    return "histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()}


def _one_sided(rng: np.random.Generator, has_shape: bool) -> Draw:
    bins = rng.integers(1, 4) + has_shape
    background = log_uniform(rng, 20, 400) * rng.uniform(0.3, 1, bins)
    signal = log_uniform(rng, 0.2, 5) * np.sqrt(background) * rng.uniform(0.1, 1, bins)

    def sides():
        """Two relative changes of one sign, the larger by 0.5 to 3 statistical errors."""
        size = min(log_uniform(rng, 0.5, 3) / math.sqrt(background.sum()), 0.15)
        return rng.choice([1, -1]) * size * rng.permutation([1, rng.uniform(0.1, 1)])

    high, low = 1 + sides()
    rate = normsys(high, low)
    tilt = rng.uniform(0, 1, bins)
    up, down = (background * (1 + side * tilt) for side in sides())

    def means(mu, theta, second=0.0):
        return mu * signal + rate(theta) * (background + shape_shift(second, background, up, down))

    modifiers = [("normsys", {"hi": high, "lo": low})]
    if has_shape:
        modifiers.append(_histosys(up, down))
    thetas = [measured(rng, 0, 1, 35 if has_shape else 81, PYHF_BOUNDS) for _ in modifiers]
    variance = background + (background * (high - low)) ** 2
    mu = _strength(rng, signal, variance, 41 if has_shape else 121)
    likelihood = observe(rng, means, [mu, *thetas])
    return Draw(_workspace(likelihood, signal, background, modifiers), likelihood)


def one_sided(rng: np.random.Generator) -> Draw:
    """A normalisation whose two variations point the same way."""
    return _one_sided(rng, has_shape=False)


def two_one_sided(rng: np.random.Generator) -> Draw:
    """The same with a one-sided shape variation as well."""
    return _one_sided(rng, has_shape=True)


def _scaled_background(rng, signal, background, mu: Parameter, sigma: float, settings) -> Draw:
    norm = measured(rng, 1, sigma, 41, POSITIVE)
    likelihood = observe(rng, lambda mu, norm: mu * signal + norm * background, [mu, norm])
    samples = {"signal": (signal, ["mu"]), "background": (background, ["norm"])}
    settings = {**settings, "norm": gaussian_setting(norm)}
    return Draw(analysis(likelihood, samples, "mu", settings), likelihood)


def low_counts(rng: np.random.Generator) -> Draw:
    """One or two bins with 0.01 to 5 background events, known to 2 to 20%."""
    bins = rng.choice([1, 2], p=[0.7, 0.3])
    background = log_uniform(rng, 0.01, 5) * rng.dirichlet(np.full(bins, 3.0))
    signal = log_uniform(rng, 0.3, 10) * rng.dirichlet(np.full(bins, 3.0))
    mu = _strength(rng, signal, background, 161)
    return _scaled_background(rng, signal, background, mu, log_uniform(rng, 0.02, 0.2), {})


def negative_signal(rng: np.random.Generator) -> Draw:
    """A signal that may be negative, until the yield of a mostly empty bin reaches 0."""
    bins = rng.integers(2, 5)
    background = np.append(log_uniform(rng, 2, 30, bins - 1), log_uniform(rng, 0.2, 1.5))
    signal = log_uniform(rng, 0.3, 3) * np.sqrt(background) * rng.uniform(0.3, 1, bins)
    wall = -(background / signal).min()
    positive = _strength(rng, signal, background, 1)
    truth = wall * rng.uniform(0, 0.8) if rng.random() < 0.3 else positive.truth / 2
    lowest = wall * log_uniform(rng, 3, 30)
    mu = Parameter(truth, (2 * wall, positive.span[1]), 161, (lowest, math.inf))
    settings = {"mu": {"range": [lowest, None]}}
    return _scaled_background(rng, signal, background, mu, log_uniform(rng, 0.03, 0.2), settings)


def _thin_tail(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A signal, a background and its variations, one of which empties the last bin at 1 to 2σ."""
    bins = rng.integers(3, 6)
    background = np.append(log_uniform(rng, 4, 60, bins - 1), log_uniform(rng, 0.3, 2))
    signal = log_uniform(rng, 0.3, 3) * np.sqrt(background) * rng.uniform(0.1, 1, bins)
    change = np.append(rng.uniform(-0.2, 0.2, bins - 1), rng.uniform(0.5, 0.95))
    sides = [background * (1 + change * rng.uniform(0.7, 1.3)), background * (1 - change)]
    return signal, background, *rng.permutation(sides)


def shape_wall(rng: np.random.Generator) -> Draw:
    """A shape variation that takes the yield of a mostly empty bin below 0."""
    signal, background, up, down = _thin_tail(rng)

    def means(mu, theta):
        return mu * signal + background + shape_shift(theta, background, up, down)

    parameters = [_strength(rng, signal, background, 101), measured(rng, 0, 1, 101, PYHF_BOUNDS)]
    likelihood = observe(rng, means, parameters)
    return Draw(_workspace(likelihood, signal, background, [_histosys(up, down)]), likelihood)


FLOOR_CARD = """\
imax 1
jmax 1
kmax 1
shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC
bin region
observation -1
bin region region
process signal background
process 0 1
rate -1 -1
tilt shape - 1
"""


def combine_floor(rng: np.random.Generator) -> Draw:
    """The same in a datacard, where the template stops at a floor.

    A card's auxiliary measurement is 0, so the truth is drawn around it instead.
    """
    # Combine holds templates in single precision.
    signal, background, up, down = np.float32(_thin_tail(rng)).astype(float)
    shapes = [template / template.sum() for template in (background, up, down)]
    ratios = np.array([up.sum(), down.sum()]) / background.sum()
    changes_rate = (abs(ratios - 1) >= COMBINE_LEAST_RATE_CHANGE).any()
    rise, fall = np.log(ratios) * changes_rate

    def means(r, theta):
        shape = np.maximum(shapes[0] + shape_shift(theta, *shapes), COMBINE_FLOOR)
        rate = np.exp(theta / 2 * (rise - fall + smooth_sign(2 * theta) * (rise + fall)))
        return r * signal + background.sum() * rate * shape / shape.sum(axis=1, keepdims=True)

    truth = np.clip(rng.normal(), *COMBINE_SHAPE_BOUNDS)
    theta = Parameter(truth, COMBINE_SHAPE_BOUNDS, 101, COMBINE_SHAPE_BOUNDS, measured=0.0)
    likelihood = observe(rng, means, [_strength(rng, signal, background, 101), theta])
    histograms = {
        "data_obs": likelihood.counts,
        "signal": signal,
        "background": background,
        "background_tiltUp": up,
        "background_tiltDown": down,
    }
    return Draw(Card(FLOOR_CARD, histograms), likelihood)
