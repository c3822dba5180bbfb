"""Neyman constructions from toys, with the nuisance parameters at their conditional fits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hepinfer.fitting.profile import Piece, Profile, regions
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.numerics import Array
from hepinfer.plugin import IntervalOptions
from hepinfer.results import Belt, Interval
from hepinfer.toys import Batch, Proposal, Toys, at_least
from hepinfer_frequentist.directions import with_other_directions
from hepinfer_frequentist.hypothesis import empty_interval, interval_of
from hepinfer_frequentist.interpolation import between_nodes, with_middle
from hepinfer_frequentist.inversion import (
    MAX_TOYS,
    NEAREST_END,
    Crossings,
    Inversion,
    find_end,
    imprecise,
)
from hepinfer_frequentist.resampling import is_above, resampled_log_sum
from hepinfer_frequentist.toys import RatioTask, pilot_size, point_at, signed_t, weighted_ratios

# The error of an end as a share of half the width, unless another is asked for.
PRECISION = 0.015
# The plotted belt has so many values, and extends this share of a piece's width beyond its ends.
BELT_POINTS = 9
BELT_MARGIN = 0.3  # so that the plot shows the data leave the belt
# Toys × precision² for one end: 30 times the usual need. Where p is flat, no number is enough.
BUDGET_FACTOR = 40.0
# Below these p-values, toys are aimed at the two tails, and then at all the others too.
AIMED_BELOW = 0.15
ALL_DIRECTIONS_BELOW = 0.01  # about 2.6σ
# Toys are asked about a minimum or a ridge of the profile unless its −2 ln λ is below this share
# of Wilks's threshold, or its root is so many σ above it: more than a trials factor of 1000 gives.
CERTAINLY_ACCEPTED = 0.01
CERTAINLY_REJECTED = 3.0  # in σ
# A piece is sought as if its minimum lay at least this share of the threshold below it.
SHALLOWEST = 0.1
# If the data are impossible at this many times an end's guess, it stops where −2 ln λ passes this.
WALL_PROBE = 4.0
WALL_LEVEL = 400.0  # 20σ, which no level accepts
# As shares of half the width: values this close are the same, and an interval this short is empty.
SAME_VALUE = 1e-6
EMPTY_WIDTH = 1e-3  # well below the error of an end


@dataclass(frozen=True)
class Construction:
    """Tests of true values. If ``ordered``, both tails count by −2 ln λ; else each by itself."""

    toys: Toys
    profile: Profile
    options: IntervalOptions
    ordered: bool

    @property
    def level(self) -> float:
        """The p-value at which a value is rejected."""
        return (1 - self.options.cl) / (1 if self.ordered else 2)

    @property
    def precision(self) -> float:
        """The error wanted of an end, as a share of half the width."""
        return self.options.precision or PRECISION

    @property
    def pilot(self) -> int:
        """The size of a first round."""
        return pilot_size(self.profile.model, self.precision)

    def accepts(self, value: float) -> bool:
        """Whether the toys fail to reject one value.

        Parameters
        ----------
        value
            The true value that is tested.
        """
        z = sigmas(self.options.cl)
        t = self.profile.t(value)
        if t < CERTAINLY_ACCEPTED * z * z:
            return True
        if t > (z + CERTAINLY_REJECTED) ** 2:
            return False
        values = np.array([value, value])
        (is_accepted,) = is_above(
            self.level,
            lambda size: self._draw(values, size, self.profile.estimate),
            lambda sample: self._log_p(values, sample)[:, :, 0],
            self.pilot,
        )
        return bool(is_accepted)

    def end(self, origin: float, stop: float, scale: float) -> Crossings | None:
        """How far values stay accepted; ``None`` if there is no room to look.

        Parameters
        ----------
        origin, stop
            An accepted value, and the bound or rejected value towards which the end is sought.
        scale
            About half the width of the piece that holds the best fit.
        """
        profile = self.profile
        bound = abs(stop - origin)
        if bound <= SAME_VALUE * scale:
            return None
        side = math.copysign(1, stop - origin)

        def values(distances: Array | float) -> Array:
            return np.clip(origin + side * distances, *profile.bounds)

        def observed(distance: float) -> float:
            return profile.t(float(values(distance)))

        threshold = sigmas(self.options.cl) ** 2
        depth = max(threshold - profile.t(origin), threshold * SHALLOWEST)
        by_wilks = profile.crossing_between(origin, stop, profile.t(origin) + depth)
        guess = max(abs(by_wilks - origin), SAME_VALUE * scale)
        if math.isinf(observed(WALL_PROBE * guess)):
            wall = profile.crossing_between(origin, stop, WALL_LEVEL)
            bound = max((1 - SAME_VALUE) * abs(wall - origin), 1e-9 * scale)
        # The same toys place the ends of a wide or shallow piece less well.
        shallowness = math.sqrt(threshold / depth)
        error = self.precision * max(scale, guess * shallowness) * shallowness
        inversion = Inversion(
            name=profile.name,
            draw=lambda distances, size: self._draw(values(distances), size, origin),
            log_p=lambda distances, sample: self._log_p(values(distances), sample),
            level=self.level,
            tolerance=lambda distances: np.full_like(distances, error),
            bound=bound,
            budget=min(MAX_TOYS, math.ceil(BUDGET_FACTOR / self.precision**2)),
            min_distance=0.0 if origin == profile.estimate else NEAREST_END * guess,
        )
        return find_end(inversion, observed, guess, self.pilot)

    def belt(self, pieces: list[Piece]) -> Belt:
        """The accepted signed roots around the interval, from a few toys: for the plot only.

        Parameters
        ----------
        pieces
            The interval.
        """
        count = max(3, BELT_POINTS // len(pieces))
        lows, highs = np.transpose(pieces)
        starts = np.clip((1 + BELT_MARGIN) * lows - BELT_MARGIN * highs, *self.profile.bounds)
        stops = np.clip((1 + BELT_MARGIN) * highs - BELT_MARGIN * lows, *self.profile.bounds)
        grid = np.unique(np.linspace(starts, stops, count)).tolist()
        values = [value for value in grid if math.isfinite(self.profile.t(value))]
        rows = [(*self._acceptance(value), -signed_t(self.profile, value)) for value in values]
        low, high, observed = (np.sign(rows) * np.sqrt(np.abs(rows))).T.tolist()
        return Belt(
            statistic="signed √(−2 ln λ)",
            values=tuple(values),
            low=tuple(low),
            high=tuple(high),
            observed=tuple(observed),
        )

    def _acceptance(self, value: float) -> tuple[float, float]:
        """The acceptance region of one true value in −2 ln λ, which is positive for an excess."""
        point = point_at(self.profile, value)[None]
        task = RatioTask(Proposal(point), (value,), point)
        t = -self.toys.draw(weighted_ratios, task, self.pilot // 2)["t"][:, 0]
        if self.ordered:
            critical = np.quantile(np.abs(t), 1 - self.level, method="higher")
            return -critical, critical
        low = np.quantile(t, self.level, method="lower")
        high = np.quantile(t, 1 - self.level, method="higher")
        return low, high

    def _draw(self, values: Array, size: int, origin: float) -> Batch:
        """Toys around two ``values``; at a high level, also at ``origin`` and opposite it."""
        points = np.array([point_at(self.profile, value) for value in with_middle(values)])
        sources = list(points[:2])
        if self.level < AIMED_BELOW:
            mirrored = float(np.clip(2 * values[0] - origin, *self.profile.bounds))
            sources += [point_at(self.profile, origin), point_at(self.profile, mirrored)]
        if self.level < ALL_DIRECTIONS_BELOW:
            sources = with_other_directions(sources, self.profile, float(values[0]))
        task = RatioTask(Proposal(np.array(sources)), tuple(values.tolist()), points)
        return self.toys.draw(weighted_ratios, task, size)

    def _log_p(self, values: Array, sample: Batch) -> Array:
        """ln p between two values on one side of the best fit; (resamplings, 1, places)."""
        side = math.copysign(1, values.mean() - self.profile.estimate)
        at_nodes = [self.profile.t(value) for value in values]
        columns = []
        for t, log_weight, observed in between_nodes(sample, at_nodes):
            statistic = np.abs(t) if self.ordered else side * t
            in_tail = resampled_log_sum(log_weight, at_least(statistic, observed))
            in_all = resampled_log_sum(log_weight, np.ones(len(t), dtype=bool))
            columns.append(in_tail - in_all)
        return np.column_stack(columns)[:, None]


def interval(model: Model, options: IntervalOptions, *, ordered: bool) -> Interval:
    """The values that toys do not reject.

    Parameters
    ----------
    model
        The model, with the observed data.
    options
        The level, and the precision as a share of half the width.
    ordered
        Whether to order by the likelihood ratio, as Feldman and Cousins do. If not, the interval
        is central.
    """
    profile = Profile(model)
    z = sigmas(options.cl)
    scale = max(abs(end - profile.estimate) for end in profile.own_piece(z * z)) / min(1, z)
    searches: list[Crossings] = []
    with Toys(options, model, "Toys for the interval") as toys:
        construction = Construction(toys, profile, options, ordered)

        def end(origin: float, stop: float) -> float:
            crossing = construction.end(origin, stop, scale)
            if crossing is None:
                return stop
            searches.append(crossing)
            value = origin + math.copysign(float(crossing.distances[0]), stop - origin)
            return stop if abs(value - stop) <= 2 * SAME_VALUE * scale else value

        marks = profile.landmarks((z + CERTAINLY_REJECTED) ** 2)
        pieces = regions(marks, profile.bounds, construction.accepts, end)
        if not ordered and pieces[-1][1] - pieces[0][0] < EMPTY_WIDTH * scale:
            raise empty_interval(model)
        belt = construction.belt(pieces)
    return interval_of(
        profile,
        options.cl,
        pieces,
        max((float(crossing.errors[0]) for crossing in searches), default=0.0),
        (*imprecise(*searches), *toys.notes),
        belt=belt,
        diagnostics=dict(toys.counts),
    )
