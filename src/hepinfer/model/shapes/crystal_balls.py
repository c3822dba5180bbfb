"""Gaussians with two widths, with power-law tails, or with exponential tails.

All are cases of one density, which has a width, a joint ``alpha`` and an index n on each side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepinfer.model.shapes.base import Slot
from hepinfer.model.shapes.compiled import (
    MEAN,
    SIGMA,
    CompiledPeak,
    Floats,
    Kernels,
    Span,
    free_width,
)
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.elementary import exp
from hepinfer.numerics.special import ROOT_TWO_PI, exprel, log1p, normal_tail, positive

# The default lower bound of a tail's index if only the range counts; such a tail is nearly flat.
_LOWEST_INDEX = 0.05
# A side without a tail has its joint here, where the Gaussian has underflowed.
_NO_TAIL = 40.0
# With this index a power law equals an exponential in every digit.
_EXPONENTIAL = 1e30
# The derivatives that the kernels give, in order, after the value.
_DERIVATIVES = (
    *("mean", "sigma", "alpha", "n"),
    *("sigma_low", "alpha_low", "n_low"),
    *("sigma_high", "alpha_high", "n_high"),
)
# Positions in the settings. A side lists the slots of its sigma, alpha and n, or −1 for none.
_UNIT_AREA = 0  # whether the area on the whole line is 1
_SINGLE_SIDE = 1  # the side of a single tail, or 0
_LOW_SLOTS = 2  # where the list of the low side starts
_HIGH_SLOTS = 5  # and that of the high side


class _Side(NamedTuple):
    """One side: ``height`` is the Gaussian's at the joint, and ``beyond`` its area past that.

    A ``slow`` tail may have no finite area, so its integral is taken from the joint.
    """

    sigma: float
    alpha: float
    n: float
    height: float
    beyond: float
    slow: bool


class _Ball(NamedTuple):
    """Both sides, and the derivatives of ln ``norm`` by the sigma, alpha and n of each."""

    mean: float
    norm: float
    alpha_sign: float
    low: _Side
    high: _Side
    norm_by_low: tuple[float, float, float]
    norm_by_high: tuple[float, float, float]


@inner
def _side(arguments: Array, settings: Array, first: int, alpha_sign: float) -> _Side:
    """The side whose slots are listed from ``first`` on. A sign of 0 takes its tail away."""
    sigma = positive(arguments[int(settings[first])])
    alpha = _NO_TAIL
    n = _EXPONENTIAL
    if settings[first + 1] >= 0.0 and alpha_sign != 0.0:
        alpha = positive(alpha_sign * arguments[int(settings[first + 1])])
        if settings[first + 2] >= 0.0:
            n = arguments[int(settings[first + 2])]
    n = n if n > settings[_UNIT_AREA] else math.nan
    beyond, bell = normal_tail(alpha)
    slow = settings[_UNIT_AREA] == 0.0 and n < 2.0
    return _Side(sigma, alpha, n, ROOT_TWO_PI * bell, ROOT_TWO_PI * beyond, slow)


@inner
def _half_area(side: _Side) -> tuple[float, float, float]:
    """The derivatives of the area of a side by its sigma, alpha and n."""
    tail = side.height * side.n / (side.alpha * (side.n - 1.0))
    by_alpha = side.height - tail * (side.alpha + 1.0 / side.alpha)
    by_n = -tail / (side.n * (side.n - 1.0))
    return 0.5 * ROOT_TWO_PI - side.beyond + tail, side.sigma * by_alpha, side.sigma * by_n


@inner
def _prepare(arguments: Array, settings: Array) -> _Ball:
    single = settings[_SINGLE_SIDE]
    sign = -1.0 if single != 0.0 and arguments[2] < 0.0 else 1.0
    low = _side(arguments, settings, _LOW_SLOTS, 0.0 if single * sign > 0.0 else sign)
    high = _side(arguments, settings, _HIGH_SLOTS, 0.0 if single * sign < 0.0 else sign)
    by_low = (0.5, 0.0, 0.0)
    by_high = (0.5, 0.0, 0.0)
    if settings[_UNIT_AREA] != 0.0:
        by_low = _half_area(low)
        by_high = _half_area(high)
    # The product carries the NaN of an impossible tail to both sides.
    possible = 0.0 * low.alpha * low.n * high.alpha * high.n
    norm = 1.0 / (low.sigma * by_low[0] + high.sigma * by_high[0] + possible)
    by_low = (-norm * by_low[0], -norm * by_low[1], -norm * by_low[2])
    by_high = (-norm * by_high[0], -norm * by_high[1], -norm * by_high[2])
    return _Ball(arguments[0], norm, sign, low, high, by_low, by_high)


@inner
def _results(ball: _Ball, above: bool, value: float, by_mean: float, own: Floats) -> Floats:
    """All derivatives, from those by the ``own`` sigma, alpha and n at a constant norm."""
    sigma_low = value * ball.norm_by_low[0] + (0.0 if above else own[0])
    alpha_low = value * ball.norm_by_low[1] + (0.0 if above else own[1])
    n_low = value * ball.norm_by_low[2] + (0.0 if above else own[2])
    sigma_high = value * ball.norm_by_high[0] + (own[0] if above else 0.0)
    alpha_high = value * ball.norm_by_high[1] + (own[1] if above else 0.0)
    n_high = value * ball.norm_by_high[2] + (own[2] if above else 0.0)
    return (
        value,
        by_mean,
        sigma_low + sigma_high,
        ball.alpha_sign * (alpha_low + alpha_high),
        n_low + n_high,
        sigma_low,
        alpha_low,
        n_low,
        sigma_high,
        alpha_high,
        n_high,
    )


@inner
def _density(x: float, ball: _Ball) -> Floats:
    above = x >= ball.mean
    inverse = 1.0 / ball.high.sigma if above else 1.0 / ball.low.sigma
    alpha = ball.high.alpha if above else ball.low.alpha
    n = ball.high.n if above else ball.low.n
    rate = ball.high.alpha / ball.high.n if above else ball.low.alpha / ball.low.n
    t = abs(x - ball.mean) * inverse
    core = alpha if t > alpha else t
    past = t - alpha if t > alpha else 0.0
    log_base = log1p(rate * past)
    damping = 1.0 / (1.0 + rate * past)
    value = ball.norm * exp(-0.5 * core * core - n * log_base)
    fall = value * core * damping * inverse
    by_alpha = -value * (1.0 + alpha * rate) * past * damping
    by_n = value * (rate * past * damping - log_base)
    return _results(ball, above, value, fall if above else -fall, (fall * t, by_alpha, by_n))


@inner
def _primitive(x: float, ball: _Ball, above: bool) -> Floats:
    sigma, alpha, n, height, beyond, slow = ball.high if above else ball.low
    t = abs(x - ball.mean) / sigma
    past = t - alpha if t > alpha else 0.0
    normal, bell = normal_tail(t)
    log_base = log1p(alpha / n * past)
    power = exp((1.0 - n) * log_base)
    falling = power / (n - 1.0)
    falling_by_n = -falling * (log_base + 1.0 / (n - 1.0))
    if slow:
        ratio, ratio_slope = exprel((1.0 - n) * log_base)
        falling = -log_base * ratio
        falling_by_n = log_base * log_base * ratio_slope
    scale = height * n / alpha
    tail = scale * falling
    in_tail = height * power / (1.0 + alpha / n * past)
    area = tail if t > alpha else tail + (ROOT_TWO_PI * normal - beyond)
    density = in_tail if t > alpha else ROOT_TWO_PI * bell
    by_alpha = in_tail * (1.0 - past / alpha) - tail * (alpha + 1.0 / alpha)
    by_n = (tail + in_tail * past) / n + scale * falling_by_n
    norm = -ball.norm if above else ball.norm
    own = (norm * (area + density * t), norm * sigma * by_alpha, norm * sigma * by_n)
    return _results(ball, above, norm * sigma * area, -ball.norm * density, own)


def _alpha(suffix: str) -> Slot:
    return Slot(f"alpha{suffix}", 1.5, 0.05, 10.0)


def _tail_slots(suffix: str) -> tuple[Slot, Slot]:
    # Tails with n ≤ 1 have no finite area, and those past 100 are all the same exponential.
    return _alpha(suffix), Slot(f"n{suffix}", 5.0, 1.01, 100.0)


class _TailedGaussian(CompiledPeak):
    """The case that has these ``slots``, whose names are among `_DERIVATIVES`."""

    kernels = Kernels(_prepare, _density, _primitive)

    def __init__(self, slots: tuple[Slot, ...], single_side: int = 0) -> None:
        self.slots = slots
        place = {slot.name: i for i, slot in enumerate(slots)}
        self.outputs = tuple(1 + _DERIVATIVES.index(name) for name in place)
        self.tail_slots = tuple(i for name, i in place.items() if name.startswith("n"))
        sources = [
            place.get(f"{name}_{side}", place.get(name, -1))
            for side in ("low", "high")
            for name in ("sigma", "alpha", "n")
        ]
        self.settings = np.array([1.0, single_side, *sources])

    def joints(self, arguments: Sequence[Array]) -> list[Array]:
        found = []
        for side, first in ((-1, _LOW_SLOTS), (1, _HIGH_SLOTS)):
            sigma, alpha = self.settings[first : first + 2].astype(int)
            if alpha >= 0 and self.settings[_SINGLE_SIDE] != -side:
                found.append(arguments[0] + side * arguments[sigma] * arguments[alpha])
        return found

    def count_in_range(self) -> None:
        super().count_in_range()
        self.settings = self.settings.copy()
        self.settings[_UNIT_AREA] = 0.0
        self.slots = tuple(
            slot._replace(low=_LOWEST_INDEX) if i in self.tail_slots else slot
            for i, slot in enumerate(self.slots)
        )


class CrystalBall(_TailedGaussian):
    """A Gaussian core that turns into a power law (n) at ``alpha`` widths from the mean.

    Parameters
    ----------
    sides
        −1 for a tail on the low side, +1 on the high side, or both. A negative alpha takes a
        single tail to the other side, as in RooCBShape.
    """

    def __init__(self, *sides: int) -> None:
        if len(sides) == 1:
            super().__init__((MEAN, SIGMA, *_tail_slots("")), sides[0])
        else:
            super().__init__((MEAN, SIGMA, *_tail_slots("_low"), *_tail_slots("_high")))


class TwoWidthCrystalBall(_TailedGaussian):
    """RooCrystalBall with a width and a tail on each side. ``span`` is the channel's range."""

    def __init__(self, span: Span) -> None:
        widths = (free_width("sigma_low", span), free_width("sigma_high", span))
        super().__init__((MEAN, *widths, *_tail_slots("_low"), *_tail_slots("_high")))


class TwoWidthGaussian(_TailedGaussian):
    """RooBifurGauss, with a width on each side of its mode. ``span`` is the channel's range."""

    def __init__(self, span: Span) -> None:
        super().__init__((MEAN, free_width("sigma_low", span), free_width("sigma_high", span)))


class GaussianExpTails(_TailedGaussian):
    """A Gaussian core that turns into an exponential at ``alpha`` widths on each side."""

    def __init__(self) -> None:
        super().__init__((MEAN, SIGMA, _alpha("_low"), _alpha("_high")))
