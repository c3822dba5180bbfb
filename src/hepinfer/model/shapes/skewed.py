"""Skewed peaks: Johnson's S_U, Novosibirsk and Bukin."""

from __future__ import annotations

import math

import numpy as np

from hepinfer.model.shapes.base import Slot
from hepinfer.model.shapes.compiled import MEAN, SIGMA, WIDTH, CompiledPeak, Floats, Kernels
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.elementary import LN2, exp
from hepinfer.numerics.special import ROOT_TWO_PI, asinh, asinhrel, logrel, normal_tail, positive

# The half width of a Gaussian at half its height, in sigma.
_HALF_WIDTH = math.sqrt(2 * LN2)
# A normal density and its tail are 0 in doubles this far out.
_VANISHED = 40.0
# Keeps a median that is far outside any range finite.
_LARGEST_ASINH = 200.0


@inner
def _prepare_johnson(arguments: Array, settings: Array) -> Floats:
    mean = arguments[0]
    width = positive(arguments[1])
    gamma = arguments[2]
    delta = positive(arguments[3])
    median = mean - width * math.sinh(min(max(gamma / delta, -_LARGEST_ASINH), _LARGEST_ASINH))
    return median, mean, 1.0 / width, gamma, delta, settings[0]


@inner
def _johnson(x: float, constants: Floats) -> Floats:
    _, mean, inverse, gamma, delta, threshold = constants
    t = (x - mean) * inverse
    angle = asinh(t)
    z = gamma + delta * angle
    stretch = 1.0 / math.sqrt(1.0 + t * t)
    value = delta * inverse / ROOT_TWO_PI * stretch * exp(-0.5 * z * z)
    value = 0.0 if x < threshold else value
    fall = stretch * (z * delta + t * stretch)
    by_width = (fall * t - 1.0) * inverse
    by_delta = 1.0 / delta - z * angle
    return value, value * fall * inverse, value * by_width, -value * z, value * by_delta


@inner
def _johnson_primitive(x: float, constants: Floats, above: bool) -> Floats:
    _, mean, inverse, gamma, delta, threshold = constants
    t = (max(x, threshold) - mean) * inverse
    angle = asinh(t)
    z = gamma + delta * angle
    beyond, bell = normal_tail(z if above else -z)
    height = bell * delta * inverse / math.sqrt(1.0 + t * t)
    return (-beyond if above else beyond), -height, -height * t, bell, bell * angle


class Johnson(CompiledPeak):
    """Johnson's S_U, in which γ + δ asinh((x − mean)/width) is normal (RooJohnson).

    Parameters
    ----------
    threshold
        The density is 0 below this; what it would have there is not shared out.
    """

    # Below δ = 0.2 most events lie over 10 widths out, and above 20 the peak is as good as normal.
    slots = (MEAN, WIDTH, Slot("gamma", 0.0, -20.0, 20.0), Slot("delta", 1.5, 0.2, 20.0))
    kernels = Kernels(_prepare_johnson, _johnson, _johnson_primitive)

    def __init__(self, threshold: float = -math.inf) -> None:
        self.settings = np.array([threshold], dtype=float)


@inner
def _prepare_novosibirsk(arguments: Array, settings: Array) -> Floats:
    skew = arguments[2]
    ratio, slope = asinhrel(skew * _HALF_WIDTH)
    return arguments[0], 1.0 / positive(arguments[1]), skew, ratio, slope * _HALF_WIDTH / ratio


@inner
def _novosibirsk_score(x: float, constants: Floats) -> Floats:
    """t, 1/(1 − skew·t), and the variable z that is normal, with its derivative by the skew."""
    mean, inverse, skew, ratio, log_ratio_slope = constants
    t = (x - mean) * inverse
    ended = skew * t >= 1.0
    product = 0.0 if ended else skew * t
    bend, bend_slope = logrel(-product)
    y = t * bend / ratio
    z = math.copysign(_VANISHED, skew) if ended else y + skew * ratio
    by_skew = ratio - t * t * bend_slope / ratio + (skew * ratio - y) * log_ratio_slope
    return t, 1.0 / (1.0 - product), z, by_skew


@inner
def _novosibirsk(x: float, constants: Floats) -> Floats:
    _, inverse, skew, ratio, log_ratio_slope = constants
    t, stretch, z, z_by_skew = _novosibirsk_score(x, constants)
    value = exp(-0.5 * z * z) * stretch * inverse / (ratio * ROOT_TWO_PI)
    fall = stretch * (z / ratio - skew)
    by_skew = t * stretch - log_ratio_slope - z * z_by_skew
    return value, value * fall * inverse, value * (fall * t - 1.0) * inverse, value * by_skew


@inner
def _novosibirsk_primitive(x: float, constants: Floats, above: bool) -> Floats:
    t, stretch, z, z_by_skew = _novosibirsk_score(x, constants)
    beyond, bell = normal_tail(z if above else -z)
    height = bell * stretch * constants[1] / constants[3]
    return (-beyond if above else beyond), -height, -height * t, bell * z_by_skew


class Novosibirsk(CompiledPeak):
    """A log-normal peak with its mode at ``mean`` and a full width at half height of 2.355 sigma.

    ``skew`` is the tail of RooNovosibirsk: a positive one gives a tail on the low side
    (H. Ikeda et al., Nucl. Instrum. Meth. A 441 (2000) 401).
    """

    slots = (MEAN, SIGMA, Slot("skew", 0.0, -5.0, 5.0))
    kernels = Kernels(_prepare_novosibirsk, _novosibirsk, _novosibirsk_primitive)


@inner
def _prepare_bukin(arguments: Array, settings: Array) -> Floats:
    xi = arguments[2]
    root = math.sqrt(1.0 + xi * xi)
    ratio, slope = asinhrel(xi)
    # The logarithm of the density is −ln 2 (gain × t)² at the peak, with t in full widths.
    gain = 2.0 * root / ratio
    log_gain_slope = xi / (root * root) - slope / ratio
    inverse = 0.5 / (_HALF_WIDTH * positive(arguments[1]))
    return arguments[0], inverse, xi, root, gain, log_gain_slope, arguments[3], arguments[4]


@inner
def _bukin(x: float, constants: Floats) -> Floats:
    mean, inverse, xi, root, gain, log_gain_slope, rho_low, rho_high = constants
    t = (x - mean) * inverse
    side = 1.0 if t > 0.0 else -1.0
    joint = 0.5 * (xi / root + side)
    if side * t > side * joint:
        rho = rho_high if t > 0.0 else rho_low
        past = t / joint - 1.0
        rate = side * 2.0 * LN2 * gain / (root + side * xi) ** 2
        exponent = rho * past * past - LN2 - rate * (t - joint)
        by_t = 2.0 * rho * past / joint - rate
        by_joint = rate - 2.0 * rho * past * t / (joint * joint)
        by_xi = 0.5 * by_joint / (root * root * root)
        by_xi -= rate * (t - joint) * (log_gain_slope - 2.0 * side / root)
        by_rho = past * past
    else:
        bend, bend_slope = logrel(4.0 * xi * root * t)
        y = gain * t * bend
        exponent = -LN2 * y * y
        by_t = -2.0 * LN2 * y * gain / (1.0 + 4.0 * xi * root * t)
        y_by_xi = y * log_gain_slope + 4.0 * gain * t * t * bend_slope * (root + xi * xi / root)
        by_xi = -2.0 * LN2 * y * y_by_xi
        by_rho = 0.0
    value = exp(exponent)
    return (
        value,
        -value * by_t * inverse,
        -value * by_t * t * inverse * 2.0 * _HALF_WIDTH,
        value * by_xi,
        0.0 if t > 0.0 else value * by_rho,
        value * by_rho if t > 0.0 else 0.0,
    )


@inner
def _bukin_landmarks(constants: Floats) -> Floats:
    mean, inverse, xi, root = constants[:4]
    return mean + 0.5 * (xi / root - 1.0) / inverse, mean, mean + 0.5 * (xi / root + 1.0) / inverse


class Bukin(CompiledPeak):
    """RooBukinPdf: a Novosibirsk core, whose logarithm goes on as a parabola below half height.

    A positive ``rho`` makes a tail rise in the end, so the yield counts only the range. RooFit
    leaves the asymmetry out of the core while |xi| < e⁻⁶; here the density is smooth in xi.
    """

    # A free rho stays below 0 by default: a tail that rises again can take the background's place.
    slots = (
        MEAN,
        SIGMA,
        Slot("xi", 0.0, -5.0, 5.0),
        Slot("rho_low", -0.1, -10.0, 0.0),
        Slot("rho_high", -0.1, -10.0, 0.0),
    )
    kernels = Kernels(_prepare_bukin, _bukin, landmarks=_bukin_landmarks)
    normalised = False
