"""CLs limits from toys.

The statistic is q̃. Under each hypothesis the nuisance parameters have their conditional fits to
the observed data, and auxiliary measurements fluctuate.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hepinfer.arrays import Array
from hepinfer.errors import HepinferError, NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Profile
from hepinfer.model.binned import BinnedTerm
from hepinfer.model.model import Model
from hepinfer.normal import BAND_QUANTILES, BAND_SIGMAS, sigmas
from hepinfer.parallel import Runner
from hepinfer.results.curve import ClsCurve
from hepinfer.results.limit import Limit
from hepinfer_frequentist import tails, toys
from hepinfer_frequentist.asymptotic import AsymptoticCls, check_possible
from hepinfer_frequentist.curves import cls_between
from hepinfer_frequentist.hypothesis import beyond_range, no_asimov, tested_range
from hepinfer_frequentist.inversion import (
    GROUPS,
    RESAMPLINGS,
    Crossings,
    Inversion,
    Sample,
    between,
    imprecise,
    resampled_log_sum,
    with_middle,
)
from hepinfer_frequentist.options import BandOptions

PRECISION = 0.01
# The errors allowed to the five bands, in units of the precision.
_BAND_TOLERANCE = np.array([3.0, 2.0, 2.0, 2.0, 3.0])
_MAX_BAND_TOYS = 200_000
# A band may truly lie at any outcome within this many standard errors of its quantile.
_QUANTILE_REACH = 3.5


class ToyCls:
    """CLs from toys. The last log weight of each toy is that of the background alone."""

    def __init__(self, generator: toys.Generator, options: BandOptions) -> None:
        self.generator, self.model = generator, generator.model
        self.cl, self.precision = options.cl, options.precision or PRECISION
        self.profile = Profile(self.model)
        self.null = toys.point_at(self.profile, 0.0)
        self.pilot = toys.pilot_size(self.model, self.precision)

    def observed(self, guess: float) -> tuple[float, Crossings]:
        """The best fit from which the limit's distance is measured, and that distance."""
        origin = self.profile.estimate if self.cl > 0.75 else 0.0
        like_data = self._like_data()

        def draw(distances: Array, size: int) -> Sample:
            values = origin + distances
            edge = self._towards(values[0], like_data[self.profile.index])
            sources = [self.null, like_data, edge, edge, toys.point_at(self.profile, values[0])]
            sample = self._draw(
                sources, values, with_middle(values), size, self._thinned(values[0])
            )
            q = toys.signed_t(self.profile, values[0])
            if math.isfinite(q) and not toys.at_least(sample["t"][:, 0], q).any():
                raise NoAnswerError(
                    "No toy has a deficit as large as the data's, even among those aimed at it. "
                    "Check the background with `gof`, or use --method asymptotic."
                )
            return sample

        def statistic(distance: float) -> float:
            return toys.signed_t(self.profile, origin + distance)

        def log_cls(distances: Array, sample: Sample) -> Array:
            places = between(sample, [statistic(distance) for distance in distances])
            return np.column_stack([_log_cls(sample, *place) for place in places])[:, None]

        inversion = Inversion(
            self.model.poi,
            draw,
            log_cls,
            1 - self.cl,
            lambda distances: self.precision * (origin + distances),
            statistic,
        )
        return origin, inversion.solve(np.array([max(guess - origin, 1e-6 * guess)]), self.pilot)

    def expected(self, guesses: Array) -> Crossings:
        """The limits at the five quantiles of q̃ without a signal."""

        def draw(values: Array, size: int) -> Sample:
            median = values[len(values) // 2]
            edges = [self._towards(value, 0.8 * (value - median)) for value in values]
            signal = toys.point_at(self.profile, median)
            return self._draw([self.null] * len(values) + [*edges, signal], values, values, size)

        inversion = Inversion(
            self.model.poi,
            draw,
            _expected_log_cls,
            1 - self.cl,
            lambda limits: self.precision * _BAND_TOLERANCE * limits,
            most=int(np.clip(0.8 / self.precision**2, 2 * self.pilot, _MAX_BAND_TOYS)),
        )
        bands = inversion.solve(guesses, max(self.pilot, 300))
        return replace(bands, errors=np.hypot(bands.errors, _jump_errors(inversion, bands)))

    def curve(self, bands: Crossings, limit: float) -> ClsCurve:
        """CLs where the bands were tested, and at the limit."""
        expected = _expected_log_cls(bands.nodes, bands.sample)[0]
        statistics = [toys.signed_t(self.profile, value) for value in bands.nodes]
        columns = zip(bands.sample["t"].T, bands.sample["log_weight"].T, statistics, strict=False)
        observed = np.array([_log_cls(bands.sample, *column)[0] for column in columns])
        # Far beyond its limit, the observed tail may hold none of these toys.
        known = np.isfinite(observed)
        places = np.array([0.0, limit, *bands.nodes[known]])
        depths = np.array([0.0, -math.log1p(-self.cl), *-observed[known]])
        values = np.linspace(0, max(1.1 * limit, bands.nodes[-1]), 41)
        rows = [cls_between(values, np.r_[0, bands.nodes], np.r_[0, -row]) for row in expected]
        return ClsCurve(
            values=tuple(values.tolist()),
            observed=cls_between(values, places, depths),
            expected=tuple(zip(*rows, strict=True)),
        )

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
        if len(self.model.terms) > 1 or not isinstance(self.model.terms[0], BinnedTerm):
            return None
        points = np.array([self.null, self.null])
        points[1, self.profile.index] = value
        without, with_signal = self.model.expected(points).parts[0]
        ratios = np.divide(with_signal, without, np.ones_like(without), where=without > 0)
        scores = np.log(np.maximum(ratios, 1))
        seen = self.model.observed.parts[0][0] @ scores + 0.1 * scores.max()
        if seen >= without @ scores - 2 * math.sqrt(without @ scores**2):
            return None
        tilt = tails.falls_to(lambda k: (without * np.exp(-k * scores)) @ scores, seen)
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


def _jump_errors(inversion: Inversion, bands: Crossings) -> Array:
    """Half the step to the next outcome, for each band whose quantile the toys cannot place.

    Resampling shows such a step only in the few resamples that cross it. Moving the quantile
    both ways always does, as a second difference, which a smooth band does not have.
    """
    down, up = (
        inversion.crossings(bands.nodes, _expected_log_cls(bands.nodes, bands.sample, shift))
        for shift in (-_QUANTILE_REACH, _QUANTILE_REACH)
    )
    return np.abs(up + down - 2 * bands.distances) / 2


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


def _guesses(profile: Profile, cl: float) -> tuple[float, Array]:
    """Rough limits, observed and expected."""
    try:
        formula = AsymptoticCls(profile)
    except HepinferError:  # no Asimov data, or no fit without a signal
        observed = profile.crossing(sigmas(cl) ** 2, +1)
        return observed, (observed - profile.estimate) * 1.4 ** np.array(BAND_SIGMAS)
    median = formula.expected_limit(cl, 0)
    return formula.limit(cl, median), median * 1.4 ** np.array(BAND_SIGMAS)


def limit(model: Model, options: BandOptions) -> Limit:
    """The CLs limit and its expected bands."""
    with Runner(options, tested_range(model), "Toys for the limit") as runner:
        generator = toys.Generator(runner)
        test = ToyCls(generator, options)
        guess, band_guesses = _guesses(test.profile, options.cl)
        origin, found = test.observed(guess)
        bands = test.expected(band_guesses) if options.expected else None
    value, error = origin + float(found.distances[0]), float(found.errors[0])
    check_possible(test.profile, value + 3 * error)
    result = Limit(
        poi=model.poi,
        cl=options.cl,
        limit=value,
        error=error,
        notes=(*beyond_range(model, value), *imprecise(found), *generator.notes),
        diagnostics={"best_fit": test.profile.estimate, **generator.counts},
    )
    if bands is None:
        return result
    order = np.argsort(bands.distances)  # near no events, two bands can cross
    return replace(
        result,
        expected=tuple(bands.distances[order].tolist()),
        expected_errors=tuple(bands.errors[order].tolist()),
        expected_from="post-fit toys",
        cls=test.curve(bands, value),
    )
