"""Backgrounds that start or end somewhere. Each is scaled to unit area in its channel's range."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Breaks, Slot
from hepinfer.model.shapes.compiled import CompiledShape, Floats, Kernels, Span
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.elementary import exp, log
from hepinfer.numerics.special import (
    ROOT_TWO_PI,
    digamma,
    exprel,
    log1p,
    lower_gamma,
    normal_tail,
    positive,
    upper_gamma,
)

# A power that is this many errors above 1 is taken to be so.
_POWER_SIGMAS = 1.0
# Once the term in b is uncertain by this share of the other, c, a and b trade against each other
# along a curved valley.
_MOST_LINEAR_TERM = 0.1
_AT_ENDPOINT = (
    "ln L is no parabola at a free endpoint where the density starts with a free power of 1 or "
    "less. Fix the endpoint or the power"
)


class _Bounded(CompiledShape):
    """A density with an endpoint, which is the slot ``endpoint``."""

    positive = broken = True
    endpoint = 0

    def breaks(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Breaks:
        places = arguments[self.endpoint][:, 0]
        rows = np.flatnonzero((edges[0] < places) & (places < edges[-1]))
        slopes = np.array([slot == self.endpoint for slot in wanted], dtype=float)
        return Breaks(rows, places[rows], np.tile(slopes, (len(rows), 1)))


def _irregular_endpoint(errors: Array, power: float, is_bare: bool) -> bool:
    """Whether an endpoint and the ``power`` with which the density starts there have no normal
    errors: both are free, and no event lies beyond (R. L. Smith, Biometrika 72 (1985) 67)."""
    return bool(is_bare and errors.all() and power - _POWER_SIGMAS * errors[1] <= 1)


def _require_positive(name: str, span: Span) -> None:
    if span[0] < 0:
        raise InputError(f"The shape {name!r} needs a range from 0 up, not {span[0]:g}. Narrow it.")


@inner
def _prepare_argus(arguments: Array, settings: Array) -> Floats:
    end = positive(arguments[0])
    c = arguments[1]
    power = arguments[2] if arguments[2] > -1.0 else math.nan
    # Far below the end of a steep spectrum, the integral is an upper incomplete gamma function.
    centre = end * math.sqrt(1.0 + (power + 2.0) / c) if -c > power + 2.0 else 0.0
    return centre, end, c, power


@inner
def _argus(x: float, constants: Floats) -> Floats:
    _, end, c, power = constants
    ended = x >= end
    u = 1.0 if ended else (end - x) * (end + x) / (end * end)
    log_u = log(u)
    value = 0.0 if ended else x * exp(power * log_u + c * u)
    by_end = (power / u + c) * 2.0 * x * x / (end * end * end)
    return value, value * by_end, value * u, value * log_u


@inner
def _argus_primitive(x: float, constants: Floats, above: bool) -> Floats:
    centre, end, c, power = constants
    if x >= end:
        return 0.0, 0.0, 0.0, 0.0
    u = (end - x) * (end + x) / (end * end)
    a = power + 1.0
    factor = 0.5 * end * end * math.exp(a * math.log(u) + c * u)
    if above or centre == 0.0:
        factor = -factor
        series, by_a = lower_gamma(a, -c * u)
        raised = lower_gamma(a + 1.0, -c * u)[0]
    else:
        series, by_a = upper_gamma(a, -c * u)
        raised = upper_gamma(a + 1.0, -c * u)[0]
    area = factor * series
    by_end = (2.0 * area - x * _argus(x, constants)[0]) / end
    return area, by_end, factor * u * raised, area * math.log(u) + factor * by_a


class Argus(_Bounded):
    """RooArgusBG: x uᵖ exp(cu) with u = 1 − (x/end)². ``span`` is the channel's range."""

    kernels = Kernels(_prepare_argus, _argus, _argus_primitive)

    def __init__(self, span: Span) -> None:
        _require_positive("argus", span)
        low, high = span
        # It starts beyond every event, and with exp(cu) changing by a factor e across the range.
        end = Slot("end", high + 1e-3 * (high - low), low, 2 * high - low)
        c = Slot("c", -1 / (1 - (low / high) ** 2))
        self.slots = (end, c, Slot("power", 0.5, 0.0, 10.0))

    def without_errors(
        self, values: Array, errors: Array, span: Span, events: Array
    ) -> tuple[tuple[int, ...], str]:
        is_bare = len(events) > 0 and events.max() <= values[0] < span[1]
        irregular = _irregular_endpoint(errors[[0, 2]], values[2], is_bare)
        return ((0, 2) if irregular else ()), _AT_ENDPOINT


@inner
def _prepare_threshold(arguments: Array, settings: Array) -> Floats:
    return positive(arguments[0]), positive(arguments[1]), arguments[2], arguments[3]


@inner
def _threshold(x: float, constants: Floats) -> Floats:
    start, c, a, b = constants
    distance = 0.0 if x < start else x - start
    excess = distance / start
    log_ratio = log1p(excess)
    power = exp(a * log_ratio)
    z = distance / c
    main = z * exprel(-z)[0] * power
    rise = exp(-z) * power / c
    value = main + b * excess
    by_start = -rise - (a * main + b * (1.0 + excess)) / start
    # At the threshold itself the slopes are those just above it, where a panel begins.
    kept = 0.0 if (x < start) | (value < 0.0) else 1.0
    return kept * value, kept * by_start, -kept * rise * z, kept * main * log_ratio, kept * excess


@inner
def _threshold_landmarks(constants: Floats) -> Floats:
    # The derivative by the threshold jumps there, so the panel below ends just short of it.
    return constants[0] * (1.0 - 1e-15), constants[0]


class Threshold(_Bounded):
    """RooDstD0BG: (1 − exp(−(x − x₀)/c)) (x/x₀)ᵃ + b (x/x₀ − 1) above the ``threshold`` x₀.

    It is 0 where that is negative. ``span`` is the channel's range.
    """

    kernels = Kernels(_prepare_threshold, _threshold, landmarks=_threshold_landmarks)

    def __init__(self, span: Span) -> None:
        _require_positive("threshold", span)
        low, high = span
        length = high - low
        # It starts below every event.
        start = max(low - 1e-3 * length, 1e-3 * low, 1e-6 * length)
        self.slots = (
            Slot("threshold", start, 0.0, high),
            Slot("c", length / 4, 1e-5 * length, 100 * length),
            Slot("a"),
            Slot("b"),
        )

    def without_errors(
        self, values: Array, errors: Array, span: Span, events: Array
    ) -> tuple[tuple[int, ...], str]:
        curved = errors[2] > 0 and errors[3] * (span[1] / values[0] - 1) > _MOST_LINEAR_TERM
        reason = "the data hardly tell the terms of the threshold function apart. Fix its a or b"
        return ((1, 2, 3) if curved else ()), reason


@inner
def _prepare_log_normal(arguments: Array, settings: Array) -> Floats:
    return positive(arguments[0]), 1.0 / positive(arguments[1])


@inner
def _log_normal(x: float, constants: Floats) -> Floats:
    median, inverse = constants
    z = log(x / median) * inverse if x > 0.0 else 0.0
    value = exp(-0.5 * z * z) * inverse / (ROOT_TWO_PI * x) if x > 0.0 else 0.0
    return value, value * z * inverse / median, value * (z * z - 1.0) * inverse


@inner
def _log_normal_primitive(x: float, constants: Floats, above: bool) -> Floats:
    median, inverse = constants
    if x <= 0.0:
        return 0.0, 0.0, 0.0
    z = log(x / median) * inverse
    beyond, bell = normal_tail(abs(z))
    return (-beyond if above else beyond), -bell * inverse / median, -bell * inverse * z


class LogNormal(CompiledShape):
    """ln x is normal about ln ``median``. ``span`` is the channel's range.

    RooLognormal's k is exp(``sigma``).
    """

    kernels = Kernels(_prepare_log_normal, _log_normal, _log_normal_primitive)
    positive = True

    def __init__(self, span: Span) -> None:
        if span[1] <= 0:
            raise InputError("The shape 'log_normal' needs a range that reaches above 0. Move it.")
        middle = (max(span[0], 0.0) + span[1]) / 2
        sigma = math.log(span[1] / middle)
        self.slots = (Slot("median", middle, 0.0), Slot("sigma", sigma, 0.0))


@inner
def _prepare_gamma(arguments: Array, settings: Array) -> Floats:
    k = positive(arguments[0])
    scale = positive(arguments[1])
    start = arguments[2]
    return start + scale * (k + 1.0), k, 1.0 / scale, start, math.lgamma(k), digamma(k)


@inner
def _gamma(x: float, constants: Floats) -> Floats:
    _, k, inverse, start, log_gamma, psi = constants
    z = (x - start) * inverse if x > start else 1.0
    log_z = log(z)
    value = inverse * exp((k - 1.0) * log_z - z - log_gamma)
    if x <= start:  # only the exponential has a finite height other than 0 at its start
        value = inverse if (x == start) & (k == 1.0) else 0.0 * value
        z = 0.0
    by_start = inverse * (1.0 - (k - 1.0) / z) if x > start else inverse
    return value, value * (log_z - psi), value * (z - k) * inverse, value * by_start


@inner
def _gamma_primitive(x: float, constants: Floats, above: bool) -> Floats:
    _, k, inverse, start, log_gamma, psi = constants
    if x <= start:
        return 0.0, 0.0, 0.0, 0.0
    z = (x - start) * inverse
    log_z = math.log(z)
    factor = math.exp(k * log_z - z - log_gamma)
    series, by_k = upper_gamma(k, z) if above else lower_gamma(k, z)
    signed = -factor if above else factor
    by_k = signed * (by_k + series * (log_z - psi))
    return signed * series, by_k, -factor * inverse, -factor * inverse / z


class Gamma(_Bounded):
    """RooGamma: zᵏ⁻¹ exp(−z) with z = (x − threshold)/scale. ``span`` is the channel's range."""

    kernels = Kernels(_prepare_gamma, _gamma, _gamma_primitive)
    endpoint = 2

    def __init__(self, span: Span) -> None:
        low, high = span
        length = high - low
        # It starts below every event.
        threshold = Slot("threshold", low - 1e-3 * length, -math.inf, high)
        self.slots = (Slot("k", 2.0, 0.0), Slot("scale", length / 4, 0.0), threshold)

    def without_errors(
        self, values: Array, errors: Array, span: Span, events: Array
    ) -> tuple[tuple[int, ...], str]:
        is_bare = len(events) > 0 and span[0] < values[2] <= events.min()
        irregular = _irregular_endpoint(errors[[2, 0]], values[0] - 1, is_bare)
        return ((0, 2) if irregular else ()), _AT_ENDPOINT
