"""Convergence diagnostics and Monte Carlo errors of Markov chains.

Draws have shape (..., chains, length). R-hat and the effective sizes are those of A. Vehtari,
A. Gelman, D. Simpson, B. Carpenter and P.-C. Bürkner, Bayesian Analysis 16 (2021) 667.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from hepinfer.numerics.arrays import Array


def _halves(draws: Array) -> Array:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def _normal_scores(draws: Array) -> Array:
    """Each draw's rank among all chains, as a normal quantile. Ties share their mean rank."""
    flat = draws.reshape(-1, draws.shape[-2] * draws.shape[-1])
    size = flat.shape[1]
    table = special.ndtri((np.arange(2 * size - 1) / 2 + 0.625) / (size + 0.25))
    scores = np.empty(flat.shape)
    for row, score in zip(flat, scores, strict=True):
        order = np.argsort(row)
        first = np.flatnonzero(np.diff(row[order], prepend=np.nan) != 0)
        ties = np.diff(first, append=size)
        score[order] = table[np.repeat(2 * first + ties - 1, ties)]
    return scores.reshape(draws.shape)


@np.errstate(all="ignore")
def split_rhat(draws: Array) -> Array:
    """Gelman and Rubin's ratio for the halves of the chains; infinite if they never move.

    Parameters
    ----------
    draws
        Shape (..., chains, length).
    """
    halves = _halves(draws)
    length = halves.shape[-1]
    within = halves.var(axis=-1, ddof=1).mean(axis=-1)
    between = halves.mean(axis=-1).var(axis=-1, ddof=1)
    return np.fmin(np.sqrt((length - 1) / length + between / within), np.inf)


def rank_diagnostics(draws: Array) -> tuple[Array, Array]:
    """The rank-normalised split R-hat, the larger of bulk and folded, and the bulk size.

    Parameters
    ----------
    draws
        Shape (..., chains, length).
    """
    scores = _normal_scores(draws)
    folded = _normal_scores(np.abs(draws - np.median(draws, axis=(-2, -1), keepdims=True)))
    return np.maximum(split_rhat(scores), split_rhat(folded)), effective_size(scores)


@np.errstate(all="ignore")
def autocorrelation(draws: Array) -> Array:
    """The autocorrelation by lag, shape (..., length). Disagreement of the chains raises it.

    Parameters
    ----------
    draws
        Shape (..., chains, length).
    """
    length = draws.shape[-1]
    means = draws.mean(axis=-1, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(draws - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = np.fft.irfft(power, padded)[..., :length] / length
    within = covariance[..., :1] * length / (length - 1)
    total = covariance[..., :1] + means.var(axis=-2, ddof=1)
    found = np.nan_to_num(1 - (within - covariance) / total, nan=1.0)
    found[..., 0] = 1
    return found


def effective_size(draws: Array) -> Array:
    """The number of independent draws that would know the mean as well.

    The autocorrelation time is summed over Geyer's initial monotone sequence.

    Parameters
    ----------
    draws
        Shape (..., chains, length). The result has the leading axes.
    """
    halves = _halves(np.asarray(draws, dtype=float))
    total = halves.shape[-2] * halves.shape[-1]
    even = halves.shape[-1] // 2 * 2
    lags = autocorrelation(halves)
    pairs = np.minimum.accumulate(lags[..., 0:even:2] + lags[..., 1:even:2], axis=-1)
    time = 2 * np.maximum(pairs, 0).sum(axis=-1) - 1
    return total / np.maximum(time, 1 / math.log10(total))


def tail_size(draws: Array) -> Array:
    """The smaller effective size for the 5% and the 95% quantile.

    Parameters
    ----------
    draws
        Shape (..., chains, length).
    """
    ends = np.quantile(draws, [0.05, 0.95], axis=(-2, -1), keepdims=True)
    return effective_size(draws <= ends).min(axis=0)


def quantile(draws: Array, p: float) -> tuple[float, float]:
    """A quantile of one parameter, and its Monte Carlo error; infinite for too few in the tail.

    Parameters
    ----------
    draws
        Shape (chains, length).
    p
        The probability below it.
    """
    value = float(np.quantile(draws, p))
    size = float(effective_size(draws <= value))
    tail = min(p, 1 - p)
    if size * tail < 20:
        return value, math.inf
    # The slope of the quantile function, over a window wide enough to be steady.
    spread = math.sqrt(p * (1 - p) / size)
    window = min(max(2 * spread, 0.2 * tail), 0.5 * tail)
    below, above = np.quantile(draws, [p - window, p + window])
    return value, float(spread * (above - below) / (2 * window))
