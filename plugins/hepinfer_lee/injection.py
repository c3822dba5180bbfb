"""Importance sampling: toys with a signal injected anywhere, weighted back to no signal."""

from __future__ import annotations

import numpy as np

from hepinfer.numerics import Array, exponentiate
from hepinfer_lee.cells import EMPTY
from hepinfer_lee.experiments import Experiments
from hepinfer_lee.screen import fit_backgrounds

# With this share of plain toys among the injected ones, no weight exceeds its inverse.
PLAIN_SHARE = 0.02
# The variance, in units of the nuisances' own, that toys may lack without being scattered.
MAX_MISSING_VARIANCE = 0.3
# Beyond it, this share of the signals is injected on scattered backgrounds. They scatter this many
# times as much as is missing, since a proposal that is too wide costs less than a narrow one.
SCATTERED_SHARE = 0.8
SCATTER = 1.5  # in standard deviations of what is missing
# Every toy is weighed against every scattered background, so they are limited in number and cells.
MAX_SCATTERED = 1600
MAX_SCATTERED_CELLS = 1_000_000  # backgrounds × cells
# A signal's strength is sought in so many steps, until its significance is this near the aim. One
# that misses only makes the toys less efficient.
STRENGTH_STEPS = 12
AIM_TOLERANCE = 0.03  # in σ
# Toys are weighed against every signal, so more functions than this share the masses out.
MAX_WHOLE_SETS = 6
# The most by which one step changes a strength.
MAX_STRENGTH_FACTOR = 30


class Injection:
    """A mixture of signals at all masses, each just large enough to reach a significance ``z``.

    The nuisance parameters are shifted so that a fit without signal finds the true background.
    That is the likeliest way for background alone to give such a peak. A toy's weight is its
    probability without signal over that under the whole mixture, so any mixture is unbiased.

    With few events, the peak takes a good part of them, and the fits to such toys scatter less
    than those to background. Rare toys would then have huge weights, so the missing scatter is
    put back: most signals are injected on backgrounds of their own, drawn around the true one.

    Parameters
    ----------
    experiments
        The background and the signals.
    z
        The local significance of the data.
    """

    def __init__(self, experiments: Experiments, z: float) -> None:
        cells = experiments.cells
        grid = experiments.grid
        self.mean = cells.mean
        directions = cells.directions
        signals = experiments.signals * (self.mean > EMPTY)
        # A peak that needs a scale systematic pulled by d σ gets the share exp(−d²/4).
        nearness = np.exp(-(grid.pulls**2) / 4).repeat(grid.points.shape[1])
        visible = cells.unit(signals).any(axis=1)
        nearness = np.resize(nearness, len(signals))[visible]
        signals = signals[visible]
        rates, shares = _injected(self.mean[None], signals, directions, z)
        shares = _summing_to(1 - PLAIN_SHARE, shares * nearness)
        missing = np.maximum(self.mean - rates, 0)
        if (missing @ (directions**2).sum(axis=0)).max() > MAX_MISSING_VARIANCE:
            count = min(MAX_SCATTERED, 1 + MAX_SCATTERED_CELLS // len(self.mean))
            rows = np.linspace(0, len(signals), count, endpoint=False).astype(int)
            noise = np.sqrt(missing[rows]) * np.random.default_rng(0).normal(size=rates[rows].shape)
            log_change = np.clip(SCATTER * noise @ directions.T @ directions, -10, 3)
            backgrounds = self.mean * np.exp(log_change)
            more_rates, more_shares = _injected(backgrounds, signals[rows], directions, z)
            more_shares = _summing_to(SCATTERED_SHARE * shares.sum(), more_shares * nearness[rows])
            rates = np.vstack([rates, more_rates])
            shares = np.append((1 - SCATTERED_SHARE) * shares, more_shares)
        # An envelope's Z is at most that of one of its functions, so each gets signals of its own.
        others = experiments.other_directions
        stride = 1 + len(others) // MAX_WHOLE_SETS
        for k, own in enumerate(others):
            rows = np.arange(min(k % stride, len(signals) - 1), len(signals), stride)
            more_rates, more_shares = _injected(self.mean[None], signals[rows], own, z)
            rates = np.vstack([rates, more_rates])
            shares = np.append(shares, _summing_to(1 - PLAIN_SHARE, more_shares * nearness[rows]))
        shares /= 1 + len(others)
        self.rates = np.vstack([self.mean, rates])
        self.shares = np.append(PLAIN_SHARE, shares)
        self._logs = np.log(self.rates / self.mean)
        surplus = (self.rates - self.mean).sum(axis=1)
        self._offsets = np.log(self.shares) + self._logs @ self.mean - surplus

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Counts from the mixture.

        Parameters
        ----------
        rng, count
            The source of random numbers, and the number of toys.
        """
        return rng.poisson(self.rates[rng.choice(len(self.rates), count, p=self.shares)]) * 1.0

    def log_weights(self, counts: Array) -> Array:
        """ln of each toy's weight.

        Parameters
        ----------
        counts
            Shape (toys, cells).
        """
        return -log_sum_exp((counts - self.mean) @ self._logs.T + self._offsets)


def log_sum_exp(terms: Array) -> Array:
    """ln Σ exp along rows of finite numbers, several times as fast as SciPy's.

    Parameters
    ----------
    terms
        Shape (rows, terms).
    """
    top = terms.max(axis=1)
    terms = terms - top[:, None]
    exponentiate(terms)
    return top + np.log(terms.sum(axis=1))


def _summing_to(total: float, shares: Array) -> Array:
    return total * shares / shares.sum()


def _injected(means: Array, signals: Array, directions: Array, z: float) -> tuple[Array, Array]:
    """Rates with each signal at a Kullback-Leibler distance z²/2 from its mean.

    Each comes with a share of the toys, which falls if it cannot get that far.
    """
    strength = z / np.sqrt((signals**2 / np.maximum(means, 0.1)).sum(axis=1) + 1e-200)
    # A deficit can at most empty a bin.
    deepest = 0.99 / np.maximum((-signals / means).max(axis=1), 1e-200)
    weak = np.zeros(len(signals))
    strong = np.full(len(signals), np.inf)
    shift = np.ones(1)
    for attempt in range(STRENGTH_STEPS):
        strength = np.minimum(strength, deepest)
        unshifted = means + strength[:, None] * signals
        shift = fit_backgrounds(means, unshifted * shift, directions) / unshifted
        # The shift scales a peak as a whole, for a steep one would drag it from its mass.
        scale = (shift * np.abs(signals)).sum(axis=1) / np.abs(signals).sum(axis=1)
        rates = np.maximum(means * shift + (strength * scale)[:, None] * signals, 1e-6 * means)
        divergence = (rates * np.log(rates / means) - (rates - means)).sum(axis=1)
        reached = np.sqrt(2 * np.maximum(divergence, 1e-12))
        if np.abs(reached - z).max() < AIM_TOLERANCE:
            break
        # With few events the distance grows ever more slowly, so steps lengthen until they bracket.
        weak = np.where(reached < z, strength, weak)
        strong = np.where(reached < z, strong, strength)
        factor = np.minimum(z / reached, MAX_STRENGTH_FACTOR) ** (1.2 + attempt)
        stepped = strength * np.clip(factor, 1 / MAX_STRENGTH_FACTOR, MAX_STRENGTH_FACTOR)
        between = np.sqrt(weak) * np.sqrt(np.minimum(strong, 1e300))
        strength = np.where((weak <= stepped) & (stepped <= strong), stepped, between)
    return rates, np.exp(-((z - reached) ** 2)) + 1e-100
