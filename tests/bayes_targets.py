"""Posteriors with known answers, for the sampler tests and the calibration study."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

import hepinfer
from hepinfer.model.custom import from_likelihood


class Target(NamedTuple):
    """A model, with the exact mean, sd and 95% quantile of its first parameter."""

    model: object
    mean: float
    sd: float
    quantile: float


def _model(function, gradient, starts, **more):
    return from_likelihood(function, starts, gradient=gradient, vectorised=True, **more)


def _of(model, distribution):
    return Target(model, distribution.mean(), distribution.std(), distribution.ppf(0.95))


def bounded():
    """A beta distribution that piles up on one bound, beside an exponential one."""
    model = _model(
        lambda x, y: 3 * np.log(x) - 1e3 * y,
        lambda x, y: (3 / x, -1e3 + 0 * y),
        {"x": 0.5, "y": 1.0},
        range={"x": (0, 1), "y": (0, np.inf)},
    )
    return _of(model, stats.beta(4, 1))


def correlated():
    """Four Gaussians with 99% correlations and widths from 1e-3 to 1e3."""
    widths = np.array([2.0, 1e-3, 1e3, 1.0])
    precision = np.linalg.inv((0.99 + 0.01 * np.eye(4)) * np.outer(widths, widths))

    def gradient(p):
        return (10 * widths - p) @ precision

    starts = dict.fromkeys("xabc", 1.0)
    model = _model(lambda p: (gradient(p) * (p - 10 * widths)).sum(axis=1) / 2, gradient, starts)
    return _of(model, stats.norm(20, 2))


def funnel(width=1.0):
    """Neal's funnel: x − 10 is the log variance of two more parameters."""

    def gradient(x, a, b):
        tight = np.exp(10 - x)
        pull = (10 - x) / width**2 - 1 + (a**2 + b**2) * tight / 2
        return pull, -a * tight, -b * tight

    model = _model(
        lambda x, a, b: -(((x - 10) / width) ** 2 + (a**2 + b**2) * np.exp(10 - x)) / 2 - x,
        gradient,
        {"x": 10.0, "a": 0.5, "b": 0.5},
    )
    return _of(model, stats.norm(10, width))


def two_modes():
    """Narrow peaks at x = 2 and 9 that hold 70% and 30%."""
    centres, widths, shares = np.array([[2.0, -3.0], [9.0, 4.0]]), np.array([0.2, 0.4]), [0.7, 0.3]

    def parts(p):
        pulls = (centres - p[:, None]) / widths[:, None]
        return np.log(shares / widths**2) - (pulls**2).sum(axis=2) / 2, pulls / widths[:, None]

    def gradient(p):
        logs, slopes = parts(p)
        return (special.softmax(logs, axis=1)[:, :, None] * slopes).sum(axis=1)

    model = _model(
        lambda p: np.logaddexp.reduce(parts(p)[0], axis=1),
        gradient,
        {"x": 2.0, "y": -3.0},
        range={"x": (0, 15), "y": (-10, 10)},
    )
    mean = shares @ centres[:, 0]
    sd = (shares @ (centres[:, 0] ** 2 + widths**2) - mean**2) ** 0.5
    return Target(model, mean, sd, stats.norm(9, 0.4).ppf(0.25 / 0.3))


def on_off():
    """Ten events over a control count of 6 at τ = 2: a mixture of gamma distributions."""
    k = np.arange(11)
    shares = stats.nbinom.pmf(10 - k, 7, 2 / 3)
    shares /= shares.sum()
    mean = shares @ (k + 1)
    grid = np.linspace(0, 30, 30_001)
    quantile = np.interp(0.95, special.gammainc(k + 1, grid[:, None]) @ shares, grid)
    sd = (shares @ ((k + 1) * (k + 2)) - mean**2) ** 0.5
    return Target(hepinfer.load(observed=10, control=6, tau=2), mean, sd, quantile)


TARGETS = {one.__name__: one for one in (bounded, correlated, funnel, two_modes, on_off)}


def calibration_ranks(method, repeats, seed):
    """Simulation-based calibration: the share of draws below each true value, which is uniform."""
    rng, ranks = np.random.default_rng(seed), []
    for repeat in range(repeats):
        truth = np.array([rng.gamma(2, 3), rng.gamma(5, 1)])
        found = hepinfer.sample(
            observed=rng.poisson(truth.sum()),
            control=4,
            tau=1,
            prior="gamma:2:3",
            method=method,
            seed=repeat,
            chains=8,
            warmup=40,
            precision=0.1,
        )
        ranks.append((found.draws < truth).mean(axis=(0, 1)))
    return np.array(ranks)
