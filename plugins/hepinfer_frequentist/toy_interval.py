"""Neyman constructions from toys, with the nuisance parameters at their conditional fits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hepinfer.fitting.profile import Piece, Profile, regions
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.plugin import IntervalOptions
from hepinfer.results.interval import Belt, Interval
from hepinfer_frequentist import toys
from hepinfer_frequentist.directions import with_other_directions
from hepinfer_frequentist.hypothesis import empty_interval, interval_of
from hepinfer_frequentist.inversion import (
    MAX_TOYS,
    NEAREST_END,
    Crossings,
    Inversion,
    Sample,
    between,
    imprecise,
    is_above,
    resampled_log_sum,
    with_middle,
)

PRECISION = 0.015
BELT_POINTS = 9
# Toys × precision² for one end: 30 times the usual need. Where p is flat, no number is enough.
MAX_EFFORT = 40.0
# Below these p-values, toys are aimed at the two tails, and then at all the others too.
AIMED_BELOW = 0.15
ALL_DIRECTIONS_BELOW = 0.01
# Toys are asked about a minimum or a ridge of the profile unless its −2 ln λ is below this share
# of Wilks's threshold, or its root is so many σ above it: more than a trials factor of 1000 gives.
CERTAINLY_ACCEPTED = 0.01
TOY_REACH = 3.0
# A piece is sought as if its minimum lay at least this share of the threshold below it.
SHALLOWEST = 0.1
# If the data are impossible at this many times an end's guess, it stops where −2 ln λ passes this.
WALL_REACH = 4.0
WALL_LEVEL = 400.0


@dataclass(frozen=True)
class Construction:
    """Tests of true values. If ``ordered``, both tails count by −2 ln λ; else each by itself."""

    generator: toys.Generator
    profile: Profile
    options: IntervalOptions
    ordered: bool

    @property
    def level(self) -> float:
        """The p-value at which a value is rejected."""
        return (1 - self.options.cl) / (1 if self.ordered else 2)

    @property
    def pilot(self) -> int:
        """The size of a first round."""
        return toys.pilot_size(self.profile.model, self.options.precision or PRECISION)

    def draw(self, values: Array, size: int, origin: float) -> Sample:
        """Toys around ``values``; at a high level, also at ``origin`` and opposite it."""
        points = np.array([toys.point_at(self.profile, value) for value in with_middle(values)])
        sources = list(points[:2])
        if self.level < AIMED_BELOW:
            mirrored = float(np.clip(2 * values[0] - origin, *self.profile.bounds))
            sources += [toys.point_at(self.profile, value) for value in (origin, mirrored)]
        if self.level < ALL_DIRECTIONS_BELOW:
            sources = with_other_directions(sources, self.profile, float(values[0]))
        test = toys.Test(toys.Mixture(np.array(sources)), tuple(values.tolist()), points)
        return self.generator.gather(toys.ratios, test, size)

    def log_p(self, values: Array, sample: Sample) -> Array:
        """ln p between two values on one side of the best fit."""
        side = math.copysign(1, values.mean() - self.profile.estimate)
        columns = []
        for t, weight, observed in between(sample, [self.profile.t(value) for value in values]):
            statistic = np.abs(t) if self.ordered else side * t
            tail = toys.at_least(statistic, observed)
            everything = np.ones(len(t), dtype=bool)
            columns.append(resampled_log_sum(weight, tail) - resampled_log_sum(weight, everything))
        return np.column_stack(columns)[:, None]

    def accepts(self, value: float) -> bool:
        """Whether the toys fail to reject one value."""
        z = sigmas(self.options.cl)
        t = self.profile.t(value)
        if t < CERTAINLY_ACCEPTED * z * z or t > (z + TOY_REACH) ** 2:
            return t < z * z
        values = np.array([value, value])
        (is_accepted,) = is_above(
            self.level,
            lambda size: self.draw(values, size, self.profile.estimate),
            lambda sample: self.log_p(values, sample)[:, :, 0],
            self.pilot,
        )
        return bool(is_accepted)

    def end(self, origin: float, stop: float, scale: float) -> Crossings | None:
        """How far values stay accepted from ``origin`` towards ``stop``; ``None`` if those meet.

        ``scale`` is about half the width of the piece that holds the best fit.
        """
        reach = abs(stop - origin)
        if reach <= 1e-6 * scale:
            return None
        side = math.copysign(1, stop - origin)

        def values(distances: Array) -> Array:
            return np.clip(origin + side * distances, *self.profile.bounds)

        level = sigmas(self.options.cl) ** 2
        depth = max(level - self.profile.t(origin), level * SHALLOWEST)
        guess = self.profile.crossing_between(origin, stop, self.profile.t(origin) + depth)
        distance = max(abs(guess - origin), 1e-6 * scale)
        if math.isinf(self.profile.t(float(values(np.array(WALL_REACH * distance))))):
            wall = self.profile.crossing_between(origin, stop, WALL_LEVEL)
            reach = max((1 - 1e-6) * abs(wall - origin), 1e-9 * scale)
        # The same toys place the ends of a wide or shallow piece less well.
        shallowness = math.sqrt(level / depth)
        width = max(scale, distance * shallowness)
        precision = self.options.precision or PRECISION
        error = precision * width * shallowness
        inversion = Inversion(
            self.profile.name,
            lambda distances, size: self.draw(values(distances), size, origin),
            lambda distances, sample: self.log_p(values(distances), sample),
            self.level,
            lambda distances: np.full_like(distances, error),
            lambda distance: self.profile.t(float(values(np.array(distance)))),
            reach,
            most=min(MAX_TOYS, math.ceil(MAX_EFFORT / precision**2)),
            nearest=0.0 if origin == self.profile.estimate else NEAREST_END * distance,
        )
        return inversion.solve(np.array([distance]), self.pilot)

    def belt(self, pieces: list[Piece]) -> Belt:
        """The accepted signed roots around each piece, from a few toys: for the plot only."""
        count = max(3, BELT_POINTS // len(pieces))
        spans = [(1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low) for low, high in pieces]
        ends = np.clip(spans, *self.profile.bounds)
        values = np.unique(np.linspace(ends[:, 0], ends[:, 1], count))
        values = values[[math.isfinite(self.profile.t(value)) for value in values]]
        rows = []
        for value in values:
            point = toys.point_at(self.profile, value)[None]
            test = toys.Test(toys.Mixture(point), (float(value),), point)
            t = -self.generator.gather(toys.ratios, test, self.pilot // 2)["t"][:, 0]
            top = np.quantile(np.abs(t) if self.ordered else t, 1 - self.level, method="higher")
            bottom = -top if self.ordered else np.quantile(t, self.level, method="lower")
            rows.append([bottom, top, -toys.signed_t(self.profile, value)])
        bottoms, tops, observed = map(tuple, (np.sign(rows) * np.sqrt(np.abs(rows))).T.tolist())
        return Belt(
            statistic="signed √(−2 ln λ)",
            values=tuple(values.tolist()),
            low=bottoms,
            high=tops,
            observed=observed,
        )


def interval(model: Model, options: IntervalOptions, *, ordered: bool) -> Interval:
    """The values that toys do not reject. The precision is a share of half the width."""
    profile = Profile(model)
    z = sigmas(options.cl)
    own = profile.own_piece(z * z)
    scale = max(abs(end - profile.estimate) for end in own) / min(1, z)
    found: list[Crossings] = []
    with Runner(options, model, "Toys for the interval") as runner:
        construction = Construction(toys.Generator(runner), profile, options, ordered)

        def end(origin: float, stop: float) -> float:
            crossing = construction.end(origin, stop, scale)
            if crossing is None:
                return stop
            found.append(crossing)
            value = origin + math.copysign(float(crossing.distances[0]), stop - origin)
            return stop if abs(value - stop) <= 2e-6 * scale else value

        marks = profile.landmarks((z + TOY_REACH) ** 2)
        pieces = regions(marks, profile.bounds, construction.accepts, end)
        if not ordered and pieces[-1][1] - pieces[0][0] < 1e-3 * scale:
            raise empty_interval(model)
        belt = construction.belt(pieces)
    return interval_of(
        profile,
        options.cl,
        pieces,
        max((float(crossing.errors[0]) for crossing in found), default=0.0),
        (*imprecise(*found), *construction.generator.notes),
        belt=belt,
        diagnostics=dict(construction.generator.counts),
    )
