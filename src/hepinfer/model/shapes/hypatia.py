"""The Hypatia function (D. Martínez Santos and F. Dupertuis, arXiv:1312.5000).

With t = (x − mean)/sigma and ν = λ − ½, the core is exp(β(x − mean)) zᵛ K_ν(z) at
z² = q = ζ² + A t², where A = ζ K_(λ+1)(ζ)/K_λ(ζ). At ζ = 0 RooFit has qᵛ with q = 1 + t² in place
of zᵛ K_ν(z). Below, M is the logarithm of that factor, and W = −2 dM/dq.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from hepinfer.model.shapes.base import Slot
from hepinfer.model.shapes.compiled import MEAN, SIGMA, CompiledPeak, Floats, Kernels
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.elementary import exp
from hepinfer.numerics.special import bessel_k, log1p, positive


class _Core(NamedTuple):
    """ν, ζ, q at the peak, A with its derivatives, and M at the peak with its derivatives."""

    order: float
    zeta: float
    least: float
    gain: float
    gain_by_lambda: float
    gain_by_zeta: float
    level: float
    level_by_lambda: float
    level_by_zeta: float


class _Tail(NamedTuple):
    """A joint, the index beyond it, and the symmetric core there: its logarithm (``level``) and
    the ``rate`` at which that falls with |t|, each with derivatives."""

    alpha: float
    n: float
    level: float
    level_by_lambda: float
    level_by_zeta: float
    rate: float
    rate_by_alpha: float
    rate_by_lambda: float
    rate_by_zeta: float


Constants = tuple[float, float, float, _Core, _Tail, _Tail]


@inner
def _factor(order: float, zeta: float, q: float) -> tuple[float, float, float]:
    """M, its derivative by ν, and W."""
    log_q = math.log(q)
    if zeta == 0.0:
        return order * log_q, log_q, -2.0 * order / q
    z = math.sqrt(q)
    logarithm, by_order, ratio = bessel_k(order, z)
    return 0.5 * order * log_q + logarithm, 0.5 * log_q + by_order, ratio / z


@inner
def _steepness(order: float, zeta: float, q: float) -> tuple[float, float, float]:
    """W, and the derivatives of ln W by ν and by q."""
    if zeta == 0.0:
        return -2.0 * order / q, 1.0 / order, -1.0 / q
    _, by_order, w = _factor(order, zeta, q)
    _, lower_by_order, lower_w = _factor(order - 1.0, zeta, q)
    return w, lower_by_order - by_order, 0.5 * (w - lower_w)


@inner
def _core(lam: float, zeta: float) -> _Core:
    if zeta == 0.0:
        return _Core(-positive(-lam) - 0.5, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    least = positive(zeta) ** 2
    inverse, by_order, by_q = _steepness(lam + 1.0, zeta, least)
    gain = 1.0 / inverse
    level, level_by_order, w = _factor(lam - 0.5, zeta, least)
    by_lambda = -gain * by_order
    by_zeta = -2.0 * zeta * gain * by_q
    return _Core(lam - 0.5, zeta, least, gain, by_lambda, by_zeta, level, level_by_order, -zeta * w)


@inner
def _log_core(u: float, core: _Core) -> tuple[float, float, float, float]:
    """M at |t| = u less that at the peak, its derivatives by λ and ζ, and its rate of fall."""
    level, by_order, w = _factor(core.order, core.zeta, core.least + core.gain * u * u)
    by_lambda = by_order - 0.5 * w * core.gain_by_lambda * u * u - core.level_by_lambda
    by_zeta = -w * (core.zeta + 0.5 * core.gain_by_zeta * u * u) - core.level_by_zeta
    return level - core.level, by_lambda, by_zeta, core.gain * u * w


@inner
def _tail(alpha: float, n: float, core: _Core) -> _Tail:
    level, level_by_lambda, level_by_zeta, rate = _log_core(alpha, core)
    square = alpha * alpha
    w, by_order, by_q = _steepness(core.order, core.zeta, core.least + core.gain * square)
    by_gain = 1.0 / core.gain + by_q * square
    by_alpha = core.gain * w * (1.0 + 2.0 * by_q * core.gain * square)
    by_lambda = rate * (by_order + by_gain * core.gain_by_lambda)
    by_zeta = rate * (2.0 * core.zeta * by_q + by_gain * core.gain_by_zeta)
    return _Tail(
        alpha, n, level, level_by_lambda, level_by_zeta, rate, by_alpha, by_lambda, by_zeta
    )


@inner
def _prepare(arguments: Array, settings: Array) -> Constants:
    core = _core(arguments[2], arguments[3])
    low = _tail(positive(arguments[5]), positive(arguments[6]), core)
    high = _tail(positive(arguments[7]), positive(arguments[8]), core)
    # The product carries the NaN of an impossible joint to every x.
    sigma = positive(arguments[1]) + 0.0 * low.alpha * high.alpha
    return arguments[0], sigma, arguments[4], core, low, high


@inner
def _density(x: float, constants: Constants) -> Floats:
    mean, sigma, beta, core, low, high = constants
    above = x >= mean
    side = 1.0 if above else -1.0
    tail = high if above else low
    u = abs(x - mean) / sigma
    tilt = side * beta * sigma
    by_alpha = 0.0
    by_n = 0.0
    if u > tail.alpha:
        rate = tail.rate - tilt
        growth = rate * (u - tail.alpha) / tail.n
        log_base = log1p(growth)
        past = (u - tail.alpha) / (1.0 + growth)
        level = tilt * tail.alpha + tail.level - tail.n * log_base
        fall = rate / (1.0 + growth)
        by_tilt = tail.alpha + past
        by_lambda = tail.level_by_lambda - past * tail.rate_by_lambda
        by_zeta = tail.level_by_zeta - past * tail.rate_by_zeta
        by_alpha = fall - rate - past * tail.rate_by_alpha
        by_n = growth / (1.0 + growth) - log_base
    else:
        level, by_lambda, by_zeta, rate = _log_core(u, core)
        level += tilt * u
        fall = rate - tilt
        by_tilt = u
    value = exp(level)
    return (
        value,
        value * side * fall / sigma,
        value * (fall * u + by_tilt * tilt) / sigma,
        value * by_lambda,
        value * by_zeta,
        value * by_tilt * side * sigma,
        0.0 if above else value * by_alpha,
        0.0 if above else value * by_n,
        value * by_alpha if above else 0.0,
        value * by_n if above else 0.0,
    )


@inner
def _landmarks(constants: Constants) -> Floats:
    mean, sigma, _, _, low, high = constants
    return mean - low.alpha * sigma, mean, mean + high.alpha * sigma


class Hypatia(CompiledPeak):
    """RooHypatia2: a generalised hyperbolic core with a power law on each side.

    Its yield counts only the range. With ``zeta`` at 0, ``lambda`` must be negative.
    """

    slots = (
        MEAN,
        SIGMA,
        Slot("lambda", -2.5, -50.0, 50.0),
        Slot("zeta", 0.5, 0.0, 100.0),
        Slot("beta"),
        Slot("alpha_low", 2.0, 0.05, 20.0),
        Slot("n_low", 3.0, 0.05, 100.0),
        Slot("alpha_high", 2.0, 0.05, 20.0),
        Slot("n_high", 3.0, 0.05, 100.0),
    )
    kernels = Kernels(_prepare, _density, landmarks=_landmarks)
    normalised = False
