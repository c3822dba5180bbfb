"""The modes of the other parameters at given values of one.

A posterior with a single mode can still have several in a slice. If a systematic raises the
background whichever way it is pulled, a smaller signal leaves an excess for either side to explain.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.posterior.laplace import log_volume, narrowed, root_of_inverse
from hepinfer.posterior.mode_search import scattered_starts

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space

# Slices are searched from scattered starts at these many σ from a mode.
PROBES = np.array([-5.0, -3.0, -1.5, 0.0, 1.5, 3.0, 5.0])
# Only so many of the heaviest modes are probed around, since each probe costs tens of fits.
PROBED_MODES = 3
# Probes are then added where they are needed. Each round halves gaps, or doubles the span.
PROBING_ROUNDS = 6
# In ln density: a branch could hide between two probes that differ by more.
MAX_STEP = 4.0
# In ln probability: a branch this far below the heaviest of its slice moves no answer.
NEGLIGIBLE = 12.0
# Two searches that end within this many σ of each other have found the same mode.
SAME = 0.5
# Between two probes, the modes of both can matter. Only far tails have more.
MOST_FOLLOWED = 4
# In ln density. Lattices move with the modes, and their integrals must be smooth in the parameter.
TOLERANCE = 1e-7


class SliceModes(NamedTuple):
    """The m modes of one slice through a posterior, heaviest first.

    Attributes
    ----------
    centres
        Their points ``u``, shape (m, d).
    heights
        The log density there.
    roots
        Of the covariance of the other parameters, shape (m, d − 1, d − 1).
    """

    centres: Array
    heights: Array
    roots: Array


def _unresolved(places: Array, probes: list[SliceModes]) -> Array:
    """More places to probe: where likely slices differ from their neighbours, or have none."""
    tops = np.array([modes.heights.max() for modes in probes])
    likely = tops >= tops.max() - NEGLIGIBLE
    with np.errstate(invalid="ignore"):
        steep = (np.abs(np.diff(tops)) > MAX_STEP) & (likely[1:] | likely[:-1])
    middles = (places[1:] + places[:-1]) / 2
    beyond = places[[0, -1]] + np.ptp(places) / 2 * np.array([-1, 1])
    return np.concatenate([middles[steep], beyond[likely[[0, -1]]]])


class Branches:
    """Follows every conditional mode of a posterior along one parameter: `Space.branches`.

    Parameters
    ----------
    space
        The posterior.
    name
        The parameter that each slice holds.

    Attributes
    ----------
    own, rest
        The coordinate of that parameter, and those of the others.
    most
        The largest number of modes in a slice that was probed.
    """

    def __init__(self, space: Space, name: str) -> None:
        self.space = space
        self.name = name
        self.own = space.names.index(name)
        self.rest = space.moving([name])
        self.most = 1
        self._probes: list[SliceModes] = []
        laplace = space.approximation
        median = space.posterior.prior.from_unit(np.full(len(space.names), 0.5))
        self._fallback = space.from_model(median)
        if set(space.curved) - {name} or (len(laplace.peaks) > 1 and not len(space.floating)):
            self._probe()

    def _probe(self) -> None:
        """Search some slices thoroughly, so that all others can start from their modes."""
        space = self.space
        laplace = space.approximation
        peaks = laplace.peaks[:PROBED_MODES]
        widths = np.linalg.norm(laplace.roots[: len(peaks), self.own], axis=1)
        around = peaks[:, self.own, None] + np.outer(widths, PROBES)
        places = np.unique(np.append(around, laplace.peaks[:, self.own]))
        starts = np.vstack([laplace.peaks, scattered_starts(space)])
        probes: dict[float, SliceModes] = {}
        for _ in range(PROBING_ROUNDS):
            probes.update(zip(places, self._climbed(places, [starts] * len(places)), strict=True))
            self._probes = [probes[place] for place in sorted(probes)]
            places = _unresolved(np.array(sorted(probes)), self._probes)
            if not len(places):
                break
        # A slice far in a tail may have any number of modes, and they do not matter.
        tops = np.array([modes.heights.max() for modes in self._probes])
        likely = np.flatnonzero(tops >= tops.max() - NEGLIGIBLE)
        self.most = max(len(self._probes[k].heights) for k in likely)

    def at(self, values: Array) -> list[SliceModes]:
        """The modes of some slices.

        Parameters
        ----------
        values
            The parameter's value in each, in its own units.
        """
        space = self.space
        x = np.tile(space.joint.start, (len(values), 1))
        x[:, space.free[self.own]] = values
        places = space.from_model(x)[:, self.own]
        found = self._climbed(places, self._starts(places))
        impossible = np.flatnonzero([modes.heights[0] == -np.inf for modes in found])
        if len(impossible):
            again = self._climbed(places[impossible], [self._fallback] * len(impossible))
            for k, modes in zip(impossible, again, strict=True):
                found[k] = modes
        return [SliceModes(*(part[:MOST_FOLLOWED] for part in modes)) for modes in found]

    def _starts(self, places: Array) -> list[Array]:
        """For each place, the modes of the probes on either side."""
        if not self._probes:
            return [self.space.approximation.centre[None]] * len(places)
        probed = [modes.centres[0, self.own] for modes in self._probes]
        nearby = [self._probes[max(k - 1, 0) : k + 1] for k in np.searchsorted(probed, places)]
        return [np.vstack([modes.centres for modes in pair]) for pair in nearby]

    def _climbed(self, places: Array, starts: list[Array]) -> list[SliceModes]:
        """The distinct modes that each slice's starts lead to. All climb in one batch."""
        counts = [len(own) for own in starts]
        held = {self.name: np.repeat(places, counts)}
        u, heights, precision = self.space.modes(held, np.vstack(starts), tolerance=TOLERANCE)
        roots = root_of_inverse(precision[:, self.rest[:, None], self.rest])
        if set(self.space.curved) - {self.name}:
            roots = narrowed(self.space, u, self.rest, roots)
        ends = np.cumsum(counts)
        rows = map(slice, ends - counts, ends)
        return [self._distinct(SliceModes(u[own], heights[own], roots[own])) for own in rows]

    def _distinct(self, found: SliceModes) -> SliceModes:
        if len(found.heights) == 1:
            return found
        masses = found.heights + log_volume(found.roots)
        points = found.centres[:, self.rest]
        left = np.argsort(-found.heights, kind="stable")
        kept = []
        while len(left):
            kept.append(left[0])
            pulls = np.linalg.solve(found.roots[left[0]], (points[left] - points[left[0]]).T)
            distinct = np.linalg.norm(pulls, axis=0) > SAME
            left = left[distinct & (masses[left] > masses[kept[0]] - NEGLIGIBLE)]
        kept.sort(key=lambda k: -masses[k])
        return SliceModes(*(part[kept] for part in found))
