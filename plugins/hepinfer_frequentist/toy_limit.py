"""CLs limits from toys.

The statistic is q̃. Under each hypothesis the nuisance parameters have their conditional fits to
the observed data, and auxiliary measurements fluctuate.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Piece, Profile, regions
from hepinfer.model.model import Model
from hepinfer.normal import BAND_QUANTILES, BAND_SIGMAS
from hepinfer.numerics import falls_to
from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.results.curve import ClsCurve
from hepinfer.results.limit import Limit
from hepinfer_frequentist import toys
from hepinfer_frequentist.asymptotic import check_possible, unless_simple
from hepinfer_frequentist.curves import cls_between
from hepinfer_frequentist.held import allows_no_signal
from hepinfer_frequentist.hypothesis import beyond_range, no_asimov, tested_range
from hepinfer_frequentist.inversion import (
    GROUPS,
    NEAREST_END,
    RESAMPLINGS,
    Crossings,
    Inversion,
    Sample,
    between,
    imprecise,
    is_above,
    resampled_log_sum,
    with_middle,
)
from hepinfer_frequentist.limit_guide import Guide
from hepinfer_frequentist.options import BandOptions

PRECISION = 0.01
# The errors allowed to the five bands, in units of the precision.
_BAND_TOLERANCE = np.array([3.0, 2.0, 2.0, 2.0, 3.0])
_MAX_BAND_TOYS = 200_000
# A band may truly lie at any outcome within this many standard errors of its quantile.
_QUANTILE_REACH = 3.5
_CURVE_NODES = 24


class Bands(NamedTuple):
    """The expected ``limits`` and their ``errors``; and the signals and toys of the last rounds."""

    limits: Array
    errors: Array
    rounds: list[tuple[Array, Sample]]


class ToyCls:
    """CLs from toys. The last log weight of each toy is that of the background alone."""

    def __init__(self, generator: toys.Generator, options: BandOptions) -> None:
        self.generator = generator
        self.model = generator.model
        self.cl = options.cl
        self.precision = options.precision or PRECISION
        self.profile = Profile(self.model)
        self.null = toys.point_at(self.profile, 0.0)
        if not allows_no_signal(self.model, self.null):
            raise NoAnswerError(
                "Without a signal some yield is negative, so CLs has no background to compare "
                "with. Check the backgrounds and the fixed parameters, or use `interval`."
            )
        self.pilot = toys.pilot_size(self.model, self.precision)
        self.top = self.profile.bounds[1]
        self.guide = Guide(self.profile, self.cl)

    def allowed(self) -> tuple[list[Piece], list[Crossings]]:
        """The signals that are not excluded, and the searches for their ends."""
        first = self.profile.estimate if self.cl > 0.75 else 0.0
        found = []

        def end(origin: float, stop: float) -> float:
            if origin == first and stop <= first:
                return 0.0
            if origin == stop or (stop == self.top and self._keeps(stop)):
                return stop
            found.append(self._end(origin, stop))
            return origin + math.copysign(float(found[-1].distances[0]), stop - origin)

        marks = [first, *self.guide.landmarks]
        pieces = regions(marks, self.profile.bounds, lambda mu: mu == first or self._keeps(mu), end)
        return pieces, found

    def _keeps(self, value: float) -> bool:
        if math.isinf(value) or self.guide.far_excluded(value):
            return False
        values = np.array([value, value])
        (is_kept,) = is_above(
            1 - self.cl,
            lambda size: self._draw_observed(values, size, value),
            lambda sample: self._observed_log_cls(values, sample)[:, :, 0],
            self.pilot,
        )
        return bool(is_kept)

    def _end(self, origin: float, stop: float) -> Crossings:
        """How far signals stay allowed from ``origin`` towards ``stop``."""
        side = math.copysign(1, stop - origin)
        guess = self.guide.distance(origin, stop)
        inversion = Inversion(
            self.model.poi,
            lambda distances, size: self._draw_observed(origin + side * distances, size, origin),
            lambda distances, sample: self._observed_log_cls(origin + side * distances, sample),
            1 - self.cl,
            lambda distances: self.precision * (origin + side * distances),
            lambda distance: toys.signed_t(self.profile, origin + side * distance),
            abs(stop - origin),
            nearest=NEAREST_END * guess if origin > self.profile.estimate else 0.0,
        )
        return inversion.solve(np.array([guess]), self.pilot)

    def _draw_observed(self, values: Array, size: int, origin: float) -> Sample:
        """Toys that reach the data's statistic at two ``values`` in the valley of ``origin``."""
        like_data = self._like_data
        edge = self._towards(values[0], like_data[self.profile.index])
        sources = [self.null, like_data, edge, edge, toys.point_at(self.profile, values[0])]
        if origin > self.profile.estimate:  # above another valley, both tails count
            mirrored = float(np.clip(2 * values[0] - origin, self.profile.estimate, self.top))
            sources += [toys.point_at(self.profile, value) for value in (origin, mirrored)]
        sample = self._draw(sources, values, with_middle(values), size, self._thinned(values[0]))
        q = toys.signed_t(self.profile, values[0])
        if math.isfinite(q) and not toys.at_least(sample["t"][:, 0], q).any():
            raise NoAnswerError(
                "No toy has a deficit as large as the data's, even among those aimed at it. "
                "Check the background with `gof`, or use --method asymptotic."
            )
        return sample

    def _observed_log_cls(self, values: Array, sample: Sample) -> Array:
        places = between(sample, [toys.signed_t(self.profile, value) for value in values])
        return np.column_stack([_log_cls(sample, *place) for place in places])[:, None]

    def expected(self) -> Bands:
        """The limits at the five quantiles of q̃ without a signal."""
        origins = np.zeros(len(BAND_SIGMAS))
        for value in sorted({*self.guide.lookalikes, self.top} - {math.inf}):
            origins[self._bands_keep(value)] = value
        limits = origins.copy()
        errors = np.zeros(len(origins))
        rounds = []
        for origin in np.unique(origins[origins < self.top]).tolist():
            chosen = np.flatnonzero(origins == origin)
            # A single crossing would be sought as the observed one is.
            chosen = np.resize(chosen, max(2, len(chosen)))
            found = self._bands_beyond(origin, chosen)
            limits[chosen] = origin + found.distances
            errors[chosen] = found.errors
            rounds.append((origin + found.nodes, found.sample))
        return Bands(limits, errors, rounds)

    def _bands_keep(self, value: float) -> Array:
        values = np.array([value])
        return is_above(
            1 - self.cl,
            lambda size: self._draw_expected(values, size, value),
            lambda sample: _expected_log_cls(values, sample)[:, :, 0],
            max(self.pilot, 300),
        )

    def _bands_beyond(self, origin: float, chosen: Array) -> Crossings:
        """The distances of the ``chosen`` bands from a signal that they all allow."""

        def log_cls(distances: Array, sample: Sample, shift: float = 0.0) -> Array:
            return _expected_log_cls(origin + distances, sample, shift)[:, chosen]

        guesses = self.guide.band_distances(origin)[chosen]
        inversion = Inversion(
            self.model.poi,
            lambda distances, size: self._draw_expected(origin + distances, size, origin),
            log_cls,
            1 - self.cl,
            lambda distances: self.precision * _BAND_TOLERANCE[chosen] * (origin + distances),
            reach=self.top - origin,
            most=int(np.clip(0.8 / self.precision**2, 2 * self.pilot, _MAX_BAND_TOYS)),
            nearest=NEAREST_END * guesses.min() if origin else 0.0,
        )
        bands = inversion.solve(guesses, max(self.pilot, 300))
        # A quantile that the toys cannot place may lie a whole step away. Resampling shows that
        # only in the few resamples that cross it. Moving the quantile both ways always does, as
        # a second difference, which a smooth band does not have.
        down, up = (
            inversion.crossings(bands.nodes, log_cls(bands.nodes, bands.sample, shift))
            for shift in (-_QUANTILE_REACH, _QUANTILE_REACH)
        )
        jumps = np.abs(up + down - 2 * bands.distances) / 2
        return replace(bands, errors=np.hypot(bands.errors, jumps))

    def _draw_expected(self, values: Array, size: int, origin: float) -> Sample:
        median = values[len(values) // 2]
        edges = [self._towards(value, origin + 0.8 * (value - median)) for value in values]
        signal = toys.point_at(self.profile, median)
        return self._draw([self.null] * len(values) + [*edges, signal], values, values, size)

    def curve(self, bands: Bands, allowed: list[Piece]) -> ClsCurve:
        """CLs where the bands were tested, and at the ends of the allowed signals."""
        rounds = bands.rounds
        top = min(max(1.1 * allowed[-1][1], *bands.limits, *(at[-1] for at, _ in rounds)), self.top)
        if self.guide.landmarks or not rounds:  # CLs rises again, so it is sampled throughout
            nodes = np.union1d(np.linspace(0, top, _CURVE_NODES + 1)[1:], self.guide.landmarks)
            parts = np.array_split(nodes[nodes <= top], _CURVE_NODES // 4)
            rounds = [*rounds, *((at, self._draw_expected(at, self.pilot, 0.0)) for at in parts)]
        nodes = np.concatenate([at for at, _ in rounds])
        expected = np.hstack([_expected_log_cls(at, sample)[0] for at, sample in rounds])
        observed = np.array(
            [
                _log_cls(sample, t, weight, toys.signed_t(self.profile, value))[0]
                for at, sample in rounds
                for value, t, weight in zip(at, sample["t"].T, sample["log_weight"].T, strict=False)
            ]
        )
        # Far beyond its limit, the observed tail may hold none of these toys.
        known = np.isfinite(observed)
        ends = np.array([end for end in np.ravel(allowed) if 0 < end < self.top])
        places = np.concatenate([[0.0], ends, nodes[known]])
        depths = np.concatenate(
            [[0.0], np.full(len(ends), -math.log1p(-self.cl)), -observed[known]]
        )
        values = np.union1d(np.linspace(0, top, 41), ends[ends < allowed[-1][1]])
        between_nodes = partial(cls_between, values, falling=not self.guide.landmarks)
        rows = [between_nodes(np.r_[0, nodes], np.r_[0, -row]) for row in expected]
        return ClsCurve(
            values=tuple(values.tolist()),
            observed=between_nodes(places, depths),
            expected=tuple(zip(*rows, strict=True)),
        )

    @cached_property
    def _like_data(self) -> Array:
        """The best fit; for a deficit it has a negative signal, so that its toys have one too."""
        if self.profile.estimate == 0:
            fit = minimise(tested_range(self.model, signed=True), start=self.null)
            if fit.converged[0]:
                return fit.x[0]
        return self.profile.best.x[0]

    def _towards(self, tested: float, value: float) -> Array:
        """The point with this signal that is nearest to the hypothesis ``tested``.

        Its toys fall in that hypothesis's tail with even weights, also where the conditional
        fits with and without a signal are far apart.
        """
        if no_asimov(self.model):
            return self.null
        point = toys.point_at(self.profile, tested)
        held = {self.model.poi: np.array([value, 0.0])}
        fits = minimise(self.model, self.model.expected(point), fix=held, start=point)
        return next(iter(fits.x[fits.converged]), self.null)

    def _thinned(self, value: float) -> Array | None:
        """For a deficit of over 2σ, the background's counts tilted down to the data's.

        A negative signal cannot always do that, as the first bin to empty stops it.
        """
        if len(self.model.terms) > 1 or not self.model.terms[0].poisson_bins:
            return None
        points = np.array([self.null, self.null])
        points[1, self.profile.index] = value
        without, with_signal = self.model.expected(points).parts[0]
        ratios = np.divide(with_signal, without, np.ones_like(without), where=without > 0)
        scores = np.log(np.maximum(ratios, 1))
        seen = self.model.observed.parts[0][0] @ scores + 0.1 * scores.max()
        if seen >= without @ scores - 2 * math.sqrt(without @ scores**2):
            return None
        tilt = falls_to(lambda k: (without * np.exp(-k * scores)) @ scores, seen)
        return without * np.exp(-tilt * scores)

    def _draw(
        self,
        sources: list[Array],
        values: Array,
        weighted_to: Array,
        size: int,
        thinned: Array | None = None,
    ) -> Sample:
        points = np.array(
            [*(toys.point_at(self.profile, value) for value in weighted_to), self.null]
        )
        test = toys.Test(toys.Mixture(np.array(sources), thinned), tuple(values.tolist()), points)
        return self.generator.gather(toys.ratios, test, size)


def _log_cls(sample: Sample, t: Array, log_weight: Array, observed: float) -> Array:
    tail = toys.at_least(t, observed)
    signal, null = (resampled_log_sum(w, tail) for w in (log_weight, sample["log_weight"][:, -1]))
    with np.errstate(invalid="ignore"):
        return signal - null


def _expected_log_cls(values: Array, sample: Sample, shift: float = 0.0) -> Array:
    """ln CLs by resampling, band and value.

    A ``shift`` moves the quantiles by so many of their errors, in the sample itself only.
    """
    resamplings = RESAMPLINGS[:1] if shift else RESAMPLINGS
    found = np.empty((len(resamplings), len(BAND_QUANTILES), len(values)))
    for j in range(len(values)):
        order = np.argsort(-sample["t"][:, j], kind="stable")
        q = sample["t"][order, j]
        weights = np.exp(sample["log_weight"][order][:, [j, -1]].T)
        ends = np.searchsorted(-q, -toys.tie_floor(q), side="right") - 1
        groups = order % GROUPS
        quantiles = np.array(BAND_QUANTILES)
        if shift:
            quantiles = np.clip(quantiles + shift * _quantile_errors(weights[1]), 1e-4, 1 - 1e-4)
        for row, counts in enumerate(resamplings):
            signal, null = np.cumsum(weights * counts[groups], axis=1)
            last = ends[np.searchsorted(null, quantiles * null[-1])]
            with np.errstate(divide="ignore", invalid="ignore"):
                found[row, :, j] = np.log(signal[last] / null[last])
    return found


def _quantile_errors(weights: Array) -> Array:
    """The standard error of the share of these sorted toys that lies before each band."""
    shares = weights / weights.sum()
    quantiles = np.array(BAND_QUANTILES)
    squares = np.cumsum(shares**2)
    before = squares[np.searchsorted(np.cumsum(shares), quantiles)]
    return np.sqrt((1 - quantiles) ** 2 * before + quantiles**2 * (squares[-1] - before))


def limit(model: Model, options: BandOptions) -> Limit:
    """The CLs limit and its expected bands."""
    with Runner(options, tested_range(model), "Toys for the limit") as runner:
        generator = toys.Generator(runner)
        test = ToyCls(generator, options)
        allowed, found = test.allowed()
        bands = test.expected() if options.expected else None
        curve = test.curve(bands, allowed) if bands else None
    value = allowed[-1][1]
    error = max((float(end.errors[0]) for end in found), default=0.0)
    check_possible(test.profile, value + 3 * error)
    result = Limit(
        poi=model.poi,
        cl=options.cl,
        limit=value,
        intervals=unless_simple(allowed),
        error=error,
        notes=(*beyond_range(model, value), *imprecise(*found), *generator.notes),
        diagnostics={"best_fit": test.profile.estimate, **generator.counts},
    )
    if bands is None:
        return result
    order = np.argsort(bands.limits)  # near no events, two bands can cross
    return replace(
        result,
        expected=tuple(bands.limits[order].tolist()),
        expected_errors=tuple(bands.errors[order].tolist()),
        expected_from="post-fit toys",
        cls=curve,
    )
