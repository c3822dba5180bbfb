"""Test inversion: the value at which a p-value from toys falls to the level of the test.

A Neyman construction on a grid spends most of its toys far from the answer. Here the same toys are
tested at a few values near the crossing, the nodes. Each round interpolates the crossing, and then
takes the first of these steps that applies:

1. If the crossing lies outside the nodes, move them to it.
2. If the error of the interpolation matters, bring them closer together.
3. If many more toys are needed and the nodes are badly placed for them, centre the nodes.
4. If the crossing is precise or the budget spent, stop.
5. Add toys at the same nodes.

Toys belong to their nodes, so the first three steps discard them. A value is given by its distance
from an origin that is known to be accepted. Errors and widths are in ln(distance), so relative.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import MAX_GROWTH, PROVISIONAL_DRAWS, Array, stopped_early
from hepinfer.toys import Batch, joined
from hepinfer_frequentist import interpolation
from hepinfer_frequentist.interpolation import Interpolated, signed_root, with_middle
from hepinfer_frequentist.resampling import resampled_error

MAX_TOYS = 2_000_000
"""The budget of one search, whose toys are all held in memory."""
NEAREST_END = 0.25
"""The end of a piece that is barely accepted is put at this share of its first guess, at least."""
# A search that has not settled after so many rounds has no crossing to find.
MAX_ROUNDS = 80
# Half the gap between two nodes. Wider ones bracket a rough guess; closer ones interpolate better.
MAX_HALF_WIDTH = 0.15
MIN_HALF_WIDTH = 1e-4  # ends the halving at a step of p, which is never straight
# The error of interpolation matters above this share of the noise, or of the target if larger.
MAX_BIAS_SHARE = 0.5
# No crossing is known better than rounding allows.
MIN_ERROR = 1e-9

# Two nodes are best this many target errors, or else errors so far, to each side of the crossing:
# it then stays between them as toys are added.
HALF_WIDTH_IN_TARGETS = 8.0
HALF_WIDTH_IN_ERRORS = 3.0  # decides while the toys are few
# They are narrowed only if they are this many times too wide, since that costs their toys.
TOO_WIDE = 1.5
# Halfway between them, the data's signed root may miss the line by a shift of this share of the
# target error.
MAX_BEND_SHARE = 1 / 3
MAX_BEND = 0.05  # the limit however rough the target
# Each move in the same direction may be this much longer than the one before was allowed to be.
MOVE_GROWTH = 1.2
# Of several crossings, one that is this many target errors from any node gets a node of its own.
MAX_GAP_IN_TARGETS = 3.0


@dataclass(frozen=True)
class Inversion:
    """One or more p-values as functions of distance, and what is asked of their crossings.

    Attributes
    ----------
    name
        The parameter, for messages.
    draw
        ``draw(nodes, size)`` gives toys that are tested at those distances.
    log_p
        ``log_p(nodes, sample)`` has shape (`RESAMPLINGS`, p-values, places). The places are those
        of `between_nodes` for `find_end`, and the nodes for `find_bands`.
    level
        The p-value at which a value is rejected.
    tolerance
        Gives the absolute errors that are wanted of crossings at given distances.
    bound
        The distance to the end of the parameter's range, which no crossing passes.
    budget
        The most toys at one set of nodes.
    min_distance
        A crossing nearer than this is followed no further, and its error is its whole distance.
    """

    name: str
    draw: Callable[[Array, int], Batch]
    log_p: Callable[[Array, Batch], Array]
    level: float
    tolerance: Callable[[Array], Array]
    bound: float = math.inf
    budget: int = MAX_TOYS
    min_distance: float = 0.0


@dataclass(frozen=True)
class Crossings:
    """Distances from the origin and their absolute errors, with the last nodes and their toys."""

    distances: Array
    errors: Array
    precise: bool
    nodes: Array
    sample: Batch


def find_end(
    inversion: Inversion, observed: Callable[[float], float], guess: float, size: int
) -> Crossings:
    """The crossing of one p-value: an observed limit, or one end of an interval.

    Parameters
    ----------
    inversion
        The p-value.
    observed
        Gives the data's statistic at a distance.
    guess
        The rough distance of the crossing.
    size
        The toys of the first round.
    """
    return _EndSearch(inversion, observed).run(np.array([guess]), size)


def find_bands(inversion: Inversion, guesses: Array, size: int) -> Crossings:
    """The crossings of several p-values of the same toys, such as those of the expected limits.

    Parameters
    ----------
    inversion
        The p-values.
    guesses
        The rough distance of each crossing.
    size
        The toys of the first round.
    """
    return _BandSearch(inversion).run(guesses, size)


def imprecise(*found: Crossings) -> tuple[str, ...]:
    """A note if the toys ran out first.

    Parameters
    ----------
    *found
        The searches behind one answer.
    """
    sizes = [len(crossings.sample["t"]) for crossings in found if not crossings.precise]
    return (stopped_early(max(sizes)),) if sizes else ()


@dataclass(frozen=True)
class _Round:
    """What the toys at one set of nodes say. Arrays other than ``nodes`` are by crossing.

    Attributes
    ----------
    position
        ln of the distance.
    noise, bias, target
        Its Monte Carlo error, its error from interpolation, and the error that is wanted.
    too_near
        Whether it lies within `Inversion.min_distance`.
    """

    nodes: Array
    sample: Batch
    position: Array
    noise: Array
    bias: Array
    target: Array
    too_near: Array

    @property
    def size(self) -> int:
        return len(self.sample["t"])

    @property
    def distances(self) -> Array:
        return np.exp(self.position)

    @property
    def error(self) -> Array:
        return np.hypot(self.noise, self.bias + MIN_ERROR)

    @property
    def error_ratio(self) -> float:
        """The largest error over its target, among the crossings that are still followed."""
        return float(np.max(np.where(self.too_near, 0.0, self.error) / self.target))

    @property
    def overshoot(self) -> Array:
        """How far each crossing lies beyond the last node, or (negative) before the first."""
        first, last = np.log(self.nodes[[0, -1]])
        return self.position - np.clip(self.position, first, last)

    @property
    def is_biased(self) -> bool:
        return bool(np.any(self.bias > MAX_BIAS_SHARE * np.maximum(self.noise, self.target)))

    def result(self) -> Crossings:
        errors = np.where(self.too_near, 1.0, self.error) * self.distances
        return Crossings(self.distances, errors, self.error_ratio <= 1, self.nodes, self.sample)


class _NodeSearch(ABC):
    """The rounds of a search. Subclasses say where the nodes go."""

    growth_on_centring: float
    """The most by which centring the nodes multiplies the toys."""

    def __init__(self, inversion: Inversion) -> None:
        self.inversion = inversion
        self.half_width = MAX_HALF_WIDTH

    def run(self, guesses: Array, size: int) -> Crossings:
        """Take the steps in the module's docstring until the crossings are found."""
        budget = self.inversion.budget
        now = self._start_at(np.minimum(guesses, self.inversion.bound), size)
        for _ in range(MAX_ROUNDS):
            needed = min(budget, math.ceil(PROVISIONAL_DRAWS.needed(now.size, now.error_ratio)))
            if self._cannot_improve(now):
                return now.result()
            if self._is_outside(now):
                self.half_width = min(2 * self.half_width, MAX_HALF_WIDTH)
                now = self._start_at(self._moved(now), now.size)
            elif now.is_biased and self.half_width > MIN_HALF_WIDTH:
                self.half_width /= 2
                now = self._start_at(now.distances, now.size)
            elif self._is_off_centre(now, needed):
                self._prepare_centring(now)
                size = int(np.clip(needed / 2, now.size, self.growth_on_centring * now.size))
                now = self._start_at(now.distances, size)
            elif more := PROVISIONAL_DRAWS.more_draws(now.size, now.error_ratio, budget):
                sample = joined([now.sample, self.inversion.draw(now.nodes, more)])
                now = self._read(now.nodes, sample)
            else:
                return now.result()
        raise NoAnswerError(
            f"The toys do not bound {self.inversion.name!r}: their p-value never settles at the "
            "level asked for. Check that no free factor or systematic can cancel the signal."
        )

    def _start_at(self, distances: Array, size: int) -> _Round:
        """A round of new toys, at nodes around these distances."""
        nodes = self._nodes(distances)
        return self._read(nodes, self.inversion.draw(nodes, size))

    def _read(self, nodes: Array, sample: Batch) -> _Round:
        """Interpolate the crossings, and find their noise by resampling."""
        inversion = self.inversion
        found = self._interpolate(nodes, inversion.log_p(nodes, sample))
        too_near = np.maximum(np.exp(found.position[0]), nodes[0]) < inversion.min_distance
        position = np.where(too_near, np.log(nodes[0]), found.position[0])
        target = inversion.tolerance(np.exp(position)) / np.exp(position)
        noise = resampled_error(found.position)
        return _Round(nodes, sample, position, noise, found.bias[0], target, too_near)

    def _pair(self, distance: float, half_width: float) -> Array:
        """Two nodes around a distance, or up to the bound."""
        outer = min(distance * math.exp(half_width), self.inversion.bound)
        return np.array([outer * math.exp(-2 * half_width), outer])

    @abstractmethod
    def _nodes(self, distances: Array) -> Array:
        """The nodes for crossings that are expected at these distances."""

    @abstractmethod
    def _interpolate(self, nodes: Array, log_p: Array) -> Interpolated:
        """The crossings of each resampling."""

    @abstractmethod
    def _cannot_improve(self, now: _Round) -> bool:
        """Whether no step would help."""

    @abstractmethod
    def _is_outside(self, now: _Round) -> bool:
        """Whether a crossing is too far from the nodes to be extrapolated."""

    @abstractmethod
    def _moved(self, now: _Round) -> Array:
        """The distances to try next, if so."""

    @abstractmethod
    def _is_off_centre(self, now: _Round, needed: int) -> bool:
        """Whether better nodes are worth their new toys, when ``needed`` will be drawn in all."""

    @abstractmethod
    def _prepare_centring(self, now: _Round) -> None:
        """Adjust the search for those better nodes."""


class _EndSearch(_NodeSearch):
    """One crossing, between two nodes across which each toy is interpolated."""

    growth_on_centring = MAX_GROWTH

    def __init__(self, inversion: Inversion, observed: Callable[[float], float]) -> None:
        super().__init__(inversion)
        self.observed = observed
        self.last_move = 0.0
        self.max_move = interpolation.MAX_EXTRAPOLATION

    def _nodes(self, distances: Array) -> Array:
        target = self.inversion.tolerance(distances)[0] / distances[0]
        max_bend = min(MAX_BEND_SHARE * target, MAX_BEND)
        half_width = self.half_width
        nodes = self._pair(distances[0], half_width)
        while half_width >= MIN_HALF_WIDTH and not self._is_straight(nodes, half_width, max_bend):
            half_width /= 2
            nodes = self._pair(distances[0], half_width)
        return nodes

    def _is_straight(self, nodes: Array, half_width: float, max_bend: float) -> bool:
        """Whether the toys' signed roots can be taken as linear between two nodes.

        Most toys bend as the data do. Those that fit to the bound have a −2 ln λ that is
        proportional to the distance from it.
        """
        statistics = [(self.observed(at), self.inversion.bound - at) for at in with_middle(nodes)]
        inner, outer, middle = signed_root(statistics)
        second_difference = abs(inner + outer - 2 * middle)
        return bool(np.all(second_difference * half_width <= abs(outer - inner) * max_bend))

    def _interpolate(self, nodes: Array, log_p: Array) -> Interpolated:
        inversion = self.inversion
        return interpolation.crossing_between_two(nodes, log_p, inversion.level, inversion.bound)

    def _cannot_improve(self, now: _Round) -> bool:
        # Where p is flat, the crossing wanders by its noise however often the nodes follow it.
        is_flat = (
            now.error_ratio > 1
            and now.size >= self.inversion.budget / 2
            and abs(now.overshoot[0]) < 2 * now.noise[0]
        )
        return bool(is_flat or now.too_near[0])

    def _is_outside(self, now: _Round) -> bool:
        inner, outer = np.log(now.nodes)
        one_segment = (outer - inner) / (len(interpolation.FRACTIONS) - 1)
        return bool(abs(now.overshoot[0]) > one_segment)

    def _moved(self, now: _Round) -> Array:
        # A step in p throws the search back and forth, so each turn halves the move.
        overshoot = now.overshoot[0]
        if self.last_move * overshoot < 0:
            self.max_move = abs(self.last_move) / 2
        else:
            self.max_move *= MOVE_GROWTH
        self.last_move = np.clip(overshoot, -self.max_move, self.max_move)
        return np.exp(now.position - overshoot + self.last_move)

    def _is_off_centre(self, now: _Round, needed: int) -> bool:
        if needed <= 2 * now.size:  # over half of the toys are already drawn
            return False
        inner, outer = np.log(now.nodes)
        clearance = now.position[0] - inner
        if now.nodes[1] < self.inversion.bound:
            clearance = min(clearance, outer - now.position[0])
        is_too_wide = self.half_width > TOO_WIDE * self._best_half_width(now)
        return bool(is_too_wide or clearance < now.noise[0])

    def _prepare_centring(self, now: _Round) -> None:
        self.half_width = self._best_half_width(now)

    def _best_half_width(self, now: _Round) -> float:
        wanted = max(HALF_WIDTH_IN_TARGETS * now.target[0], HALF_WIDTH_IN_ERRORS * now.noise[0])
        return float(min(MAX_HALF_WIDTH, wanted))


class _BandSearch(_NodeSearch):
    """Several crossings, which are each other's nodes."""

    growth_on_centring = 2.0  # each toy is fitted at every node, so a wasted round costs more

    def __init__(self, inversion: Inversion) -> None:
        super().__init__(inversion)
        self.was_centred = False

    def _nodes(self, distances: Array) -> Array:
        nearest, *others = np.sort(distances)
        nodes = [nearest]
        for distance in others:
            # Nodes that nearly coincide would give a slope that is all noise.
            if distance > nodes[-1] * math.exp(MAX_HALF_WIDTH / 2):
                nodes.append(distance)
        if len(nodes) == 1:
            return self._pair(nearest, self.half_width)
        return np.array(nodes)

    def _interpolate(self, nodes: Array, log_p: Array) -> Interpolated:
        inversion = self.inversion
        return interpolation.crossings_among(nodes, log_p, inversion.level, inversion.bound)

    def _cannot_improve(self, now: _Round) -> bool:
        return False

    def _is_outside(self, now: _Round) -> bool:
        return bool(np.abs(now.overshoot).max() > 2 * MAX_HALF_WIDTH)

    def _moved(self, now: _Round) -> Array:
        return now.distances

    def _is_off_centre(self, now: _Round, needed: int) -> bool:
        if self.was_centred:  # only once, or the nodes would chase the noise
            return False
        gaps = np.abs(now.position[:, None] - np.log(now.nodes)).min(axis=1)
        return bool(np.any(gaps > MAX_GAP_IN_TARGETS * now.target))

    def _prepare_centring(self, now: _Round) -> None:
        self.was_centred = True
