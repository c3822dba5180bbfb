"""Peaks. Each has unit area on the whole real line, so a range may hold less than its yield."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hepinfer.model.shapes.base import Shape, Sloped, Slot
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import kernel
from hepinfer.numerics.elementary import exp, exponentiate, polynomial

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# Bins farther than this many sigma from a Gaussian get none of it.
_REACH = 30.0
# The default lower bound of a tail's index if only the range counts; such a tail is nearly flat.
_LOWEST_INDEX = 0.05
_MEAN = Slot("mean")
_SIGMA = Slot("sigma", 1.0, 0.0)
_WIDTH = Slot("width", 1.0, 0.0)


def _positive(values: Array) -> Array:
    return np.where(values > 0, values, math.nan)


class _Peak(Shape):
    normalised = peak = analytic = positive = True


class Gaussian(_Peak):
    """The normal density."""

    slots = (_MEAN, _SIGMA)

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        inverse = 1 / _positive(arguments[1])
        t = (x - arguments[0]) * inverse
        value = doubles(np.log(inverse / _ROOT_TWO_PI) - 0.5 * t * t)
        exponentiate(value)
        return value, [value * inverse * (t * t - 1 if slot else t) for slot in wanted]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        mean, sigma = (doubles(argument[:, 0]) for argument in arguments)
        found = _gaussian_bins(doubles(edges), mean, sigma, bool(wanted))
        return found[0], [found[1 + slot] for slot in wanted]


def _tail_polynomial() -> tuple[float, ...]:
    """(t + 4)(1 − Φ(t)) exp(t²/2) as a polynomial in (t − 4)/(t + 4), good to 10⁻¹³ up to 30."""

    def scaled(u: Array) -> Array:
        halves = (4 * (1 + u) / (1 - u) * math.sqrt(0.5)).tolist()
        return np.array([(h / math.sqrt(2) + 2) * math.erfc(h) * math.exp(h * h) for h in halves])

    series = np.polynomial.Chebyshev.interpolate(scaled, 17, [-1, (_REACH - 4) / (_REACH + 4)])
    return tuple(doubles(series.convert(kind=np.polynomial.Polynomial).coef).tolist())


_TAIL = _tail_polynomial()


@kernel
def _gaussian_bins(edges: Array, mean: Array, sigma: Array, sloped: bool) -> Array:
    """The areas of bins and, if ``sloped``, their derivatives by the mean and by sigma."""
    size = len(edges)
    found = np.empty((3 if sloped else 1, len(mean), size - 1))
    t = np.empty(size)
    tail = np.empty(size)
    height = np.empty(size)
    for k in range(len(mean)):
        centre = mean[k]
        inverse = 1.0 / sigma[k] if sigma[k] > 0.0 else math.nan
        first = last = np.uint64(0)
        for e in range(size):
            t[e] = (edges[e] - centre) * inverse
            tail[e] = 0.0
            height[e] = 0.0
            first += np.uint64(t[e] < -_REACH)
            last += np.uint64(not t[e] > _REACH)
        for e in range(first, last):
            # The area beyond the edge, away from the mean, keeps its precision far out.
            bell = exp(-0.5 * t[e] * t[e])
            scale = 1.0 / (abs(t[e]) + 4.0)
            beyond = bell * scale * polynomial(_TAIL, 1.0 - 8.0 * scale)
            tail[e] = -beyond if t[e] < 0.0 else beyond
            height[e] = bell * inverse / _ROOT_TWO_PI
        for b in range(size - 1):
            found[0, k, b] = tail[b] - tail[b + 1] + ((t[b] < 0.0) & (t[b + 1] >= 0.0))
        for b in range(size - 1 if sloped else 0):
            found[1, k, b] = height[b] - height[b + 1]
            found[2, k, b] = height[b] * t[b] - height[b + 1] * t[b + 1]
    return found


def _tail_slots(suffix: str) -> tuple[Slot, Slot]:
    # Tails with n ≤ 1 have no finite area, and those past 100 are all the same exponential.
    return Slot(f"alpha{suffix}", 1.5, 0.05, 10.0), Slot(f"n{suffix}", 5.0, 1.01, 100.0)


class CrystalBall(_Peak):
    """A Gaussian core that turns into a power law (n) at ``alpha`` widths from the mean.

    ``sides`` is −1 for a tail on the low side, +1 on the high side, or both.
    """

    def __init__(self, *sides: int) -> None:
        self.sides = sides
        suffixes = ("_low", "_high") if len(sides) == 2 else ("",)
        self.slots = (_MEAN, _SIGMA, *(slot for end in suffixes for slot in _tail_slots(end)))
        self.tail_slots = tuple(range(3, len(self.slots), 2))

    def count_in_range(self) -> None:
        super().count_in_range()
        self.slots = tuple(
            slot._replace(low=_LOWEST_INDEX) if i in self.tail_slots else slot
            for i, slot in enumerate(self.slots)
        )

    def _tails(self, arguments: Sequence[Array]) -> dict[int, tuple[Array, Array]]:
        pairs = zip(self.sides, arguments[2::2], arguments[3::2], strict=True)
        least = 1.0 if self.normalised else 0.0
        return {side: (_positive(alpha), least + _positive(n - least)) for side, alpha, n in pairs}

    def _beyond(self, t: Array, tail: tuple[Array, Array] | None) -> Array:
        """The unnormalised area of one side, from t ≥ 0 widths outwards.

        Where only the range counts, a slow tail's area is less a constant, which may be infinite.
        """
        from scipy.special import exprel, ndtr

        if tail is None:
            return _ROOT_TWO_PI * ndtr(-t)
        alpha, n = tail
        core = _ROOT_TWO_PI * (ndtr(-np.minimum(t, alpha)) - ndtr(-alpha))
        log = np.log1p(alpha / n * np.maximum(t - alpha, 0))
        falling = np.exp((1 - n) * log) / (n - 1)
        if not self.normalised:
            falling = np.where(n < 2, -log * exprel((1 - n) * log), falling)
        return core + np.exp(-0.5 * alpha**2) * n / alpha * falling

    def _area(self, tails: dict[int, tuple[Array, Array]]) -> Array:
        if not self.normalised:
            return np.ones((1, 1))
        centre = np.zeros((1, 1))
        return self._beyond(centre, tails.get(-1)) + self._beyond(centre, tails.get(1))

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        inverse = 1 / _positive(arguments[1])
        tails = self._tails(arguments)
        area = self._area(tails)
        t = (x - arguments[0]) * inverse
        core = t  # it stops where a tail begins
        for side, (alpha, _) in tails.items():
            core = np.minimum(core, alpha) if side > 0 else np.maximum(core, -alpha)
        value = doubles(np.log(inverse / area) - 0.5 * core * core)  # its logarithm, so far
        by_mean = core * inverse
        by_tails = []
        for side, (alpha, n) in tails.items():
            past = np.maximum(side * t - alpha, 0)
            base = 1 + alpha / n * past
            log_base = np.log(base)
            value -= n * log_base
            if wanted:
                by_mean /= base
                height = np.exp(-0.5 * alpha**2) / area if self.normalised else 0.0
                index = np.where(n > 1, n - 1, np.inf)
                area_by_alpha = height * (1 - n / index * (1 + alpha**-2))
                area_by_n = -height / (alpha * index**2)
                by_tails.append(-(1 + alpha**2 / n) * past / base - area_by_alpha)
                by_tails.append(1 - area_by_n - 1 / base - log_base)
        exponentiate(value)
        if not wanted:
            return value, []
        slopes = [by_mean, by_mean * t - inverse, *by_tails]
        return value, [value * slopes[slot] for slot in wanted]

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        t = (edges - arguments[0]) / _positive(arguments[1])
        tails = self._tails(arguments)
        below = np.diff(self._beyond(np.maximum(-t, 0), tails.get(-1)))
        above = -np.diff(self._beyond(np.maximum(t, 0), tails.get(1)))
        return (below + above) / self._area(tails)


class BreitWigner(_Peak):
    """The non-relativistic Breit-Wigner (Cauchy) density; ``width`` is the full width Γ."""

    slots = (_MEAN, _WIDTH)

    def values(self, x: Array, arguments: Sequence[Array]) -> Array:
        half = _positive(arguments[1]) / 2
        return half / math.pi / ((x - arguments[0]) ** 2 + half**2)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        t = 2 * (edges - arguments[0]) / _positive(arguments[1])
        return np.arctan2(np.diff(t), 1 + t[:, 1:] * t[:, :-1]) / math.pi


class Voigt(_Peak):
    """A Breit-Wigner of full ``width``, convolved with a Gaussian."""

    slots = (_MEAN, _SIGMA, _WIDTH)
    analytic = False

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        from scipy.special import wofz

        mean, sigma, width = arguments
        scale = math.sqrt(2) * _positive(sigma)
        z = (x - mean + 0.5j * np.where(width >= 0, width, math.nan)) / scale
        w = wofz(z)
        height = 1 / (math.sqrt(math.pi) * scale)
        value = w.real * height
        if not wanted:
            return value, []
        # w′ = 2i/√π − 2zw cancels far from the peak, where its asymptotic series takes over.
        series = -1j / math.sqrt(math.pi) / z**2 * (1 + 1.5 / z**2 + 3.75 / z**4)
        slope = height * np.where(abs(z) < 100, 2j / math.sqrt(math.pi) - 2 * z * w, series)
        slopes = -slope.real / scale, -((z * slope).real + value) / sigma, -slope.imag / 2 / scale
        return value, [slopes[slot] for slot in wanted]
