"""Averages of weights that are known by their logarithms, and the checks on them."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import expit

from hepinfer.numerics import Array, bisect

# Above this, the mean of the weights converges too slowly to be of use; see `pareto_k`.
MAX_PARETO_K = 0.7
# So many batch means give an error to 13%.
_BATCHES = 32
# In ln Z: this far beyond all draws, the bridge's terms are 0 or 1 to the precision of a double.
_BRIDGE_MARGIN = 50
# They leave 1e-15 of the bracket.
_BRIDGE_BISECTIONS = 50


def log_sum(log_weights: Array, axis: int | None = None) -> Array:
    """ln Σ w, which is −inf if every weight is zero.

    Parameters
    ----------
    log_weights
        ln w.
    axis
        The one to sum over; by default all.
    """
    peak = np.maximum(log_weights.max(axis=axis, keepdims=True), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_weights - peak).sum(axis=axis)) + peak.squeeze(axis=axis)


def shares(log_weights: Array) -> Array:
    """Weights that sum to 1.

    Parameters
    ----------
    log_weights
        ln w.
    """
    return np.exp(log_weights - log_sum(log_weights))


def effective_size(log_weights: Array) -> float:
    """Kish's number of equal weights that would average as well.

    Parameters
    ----------
    log_weights
        ln w.
    """
    return float(1 / np.sum(shares(log_weights) ** 2)) if log_weights.max() > -np.inf else 0.0


def mean_error(values: Array) -> float:
    """The standard error of the mean of independent draws (n,) or of chains (chains, n).

    Chains are cut into at least 32 long batches in all. Their means show both autocorrelation and
    disagreement between chains.

    Parameters
    ----------
    values
        The draws.
    """
    if values.ndim == 2:
        pieces = np.array_split(values, math.ceil(_BATCHES / len(values)), axis=1)
        values = np.concatenate([piece.mean(axis=1) for piece in pieces])
    return float(values.std(ddof=1) / math.sqrt(len(values)))


def log_mean(log_weights: Array) -> tuple[float, float]:
    """ln of the mean weight, and its standard error.

    Parameters
    ----------
    log_weights
        ln w of independent draws (n,), or of chains (chains, n).
    """
    if log_weights.max() == -np.inf:
        return -math.inf, math.inf
    value = float(log_sum(log_weights)) - math.log(log_weights.size)
    return value, mean_error(np.exp(log_weights - value))


def controlled_log_mean(log_weights: Array, log_control: Array) -> tuple[float, float]:
    """`log_mean`, less the noise that it shares with a bounded ratio whose true mean is 1.

    A. Owen and Y. Zhou, J. Am. Stat. Assoc. 95 (2000) 135.

    Parameters
    ----------
    log_weights, log_control
        ln w, and ln of that ratio, at the same independent draws.
    """
    value, _ = log_mean(log_weights)
    weights = np.exp(log_weights - value)
    control = np.expm1(log_control)
    slope = np.clip(np.mean((weights - 1) * control) / control.var(), 0, 1)
    rest = weights - slope * control
    return value + math.log(rest.mean()), mean_error(rest / rest.mean())


def pareto_k(log_weights: Array) -> float:
    """The shape k̂ of the generalised Pareto distribution that fits the largest weights.

    Weights have about 1/k finite moments. Above 0.7 their mean cannot be trusted, whatever its
    apparent error (Vehtari, Simpson, Gelman, Yao and Gabry, arXiv:1507.02646). The fit is Zhang
    and Stephens's, Technometrics 51 (2009) 316.

    Parameters
    ----------
    log_weights
        ln w.
    """
    if not log_weights.max() < math.inf or effective_size(log_weights) < 20:
        return math.inf
    ordered = np.sort(log_weights, axis=None)
    size = math.ceil(min(len(ordered) / 5, 3 * math.sqrt(len(ordered))))
    tail = np.exp(ordered[-size - 1 :] - ordered[-1])
    excess = (tail[1:] - tail[0])[tail[1:] > tail[0] * (1 + 1e-9)]
    if len(excess) < 5:  # the largest weights are equal
        return 0.0
    size = len(excess)
    grid = 30 + math.isqrt(len(excess))
    quartile = excess[int(size / 4 + 0.5) - 1]
    theta = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-theta[:, None] * excess).mean(axis=1)
    best = theta @ shares(size * (np.log(-theta / shapes) - shapes - 1))
    return float((size * np.log1p(-best * excess).mean() + 5) / (size + 10))


def optimal_bridge(at_posterior: Array, at_proposal: Array) -> tuple[float, float, float]:
    """ln Z by Meng and Wong's iteration, its error, and the overlap of the two distributions.

    The arguments are ln(posterior density / proposal density) at the chains' draws, shape
    (chains, n), and at independent draws of the proposal. The error is that of
    Frühwirth-Schnatter, Econometrics J. 7 (2004) 143. The overlap is 1 for equal distributions.

    Parameters
    ----------
    at_posterior, at_proposal
        Those two log ratios.
    """
    odds = at_proposal.size / at_posterior.size

    def terms(level: float) -> tuple[Array, Array]:
        """The terms of the two means that balance at the level ln(Z × odds)."""
        return odds * expit(at_proposal - level), expit(level - at_posterior)

    def is_too_low(level: float) -> bool:
        forward, backward = terms(level)
        return bool(forward.mean() > backward.mean())

    # The balance is monotonic in ln Z, so bisection cannot fail to converge.
    low = at_posterior.min() - _BRIDGE_MARGIN
    high = at_posterior.max() + _BRIDGE_MARGIN
    level = float(bisect(is_too_low, low, high, steps=_BRIDGE_BISECTIONS).middle)
    forward, backward = terms(level)
    share = float(backward.mean())
    error = math.hypot(mean_error(forward), mean_error(backward)) / share
    return level - math.log(odds), error, share * (1 + odds) / odds


def stepping_stones(betas: Array, log_likelihoods: Array) -> tuple[float, float]:
    """ln Z(last β) − ln Z(first β) and its error, from ln L of shape (temperatures, chains, n).

    Each ratio is estimated from both of its ends, through the geometric mean of the two tempered
    densities, which has half the step of Xie et al., Syst. Biol. 60 (2011) 150. Swaps correlate
    the temperatures, so the error comes from their sum, draw by draw.

    Parameters
    ----------
    betas
        The rising inverse temperatures.
    log_likelihoods
        ln L at the draws of each.
    """
    value = 0.0
    linearised = np.zeros(log_likelihoods.shape[1:])
    for k, step in enumerate(np.diff(betas) / 2):
        for sign, draws in ((1, log_likelihoods[k]), (-1, log_likelihoods[k + 1])):
            mean, _ = log_mean(sign * step * draws)
            value += sign * mean
            linearised += sign * np.exp(sign * step * draws - mean)
    return value, mean_error(linearised)


def thermodynamic_integral(betas: Array, log_likelihoods: Array) -> float:
    """∫ ⟨ln L⟩ dβ.

    The trapezoid rule runs in ln β, in which ladders are even, and is corrected with the slope
    d⟨ln L⟩/dβ = Var(ln L) (Friel, Hurn and Wyse, Stat. Comput. 24 (2014) 709).

    Parameters
    ----------
    betas, log_likelihoods
        As for `stepping_stones`, but with every β above 0.
    """
    means = log_likelihoods.mean(axis=(1, 2))
    variances = log_likelihoods.var(axis=(1, 2))
    height = betas * (means - means[-1])
    slope = height + betas**2 * variances
    step = np.diff(np.log(betas))
    areas = step / 2 * (height[1:] + height[:-1]) - step**2 / 12 * np.diff(slope)
    return float(areas.sum() + means[-1] * (betas[-1] - betas[0]))
