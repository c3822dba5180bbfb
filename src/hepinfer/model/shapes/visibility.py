"""The masses at which vetoes leave enough of a signal to look for it."""

from __future__ import annotations

import numpy as np

from hepinfer.model.model import Model
from hepinfer.model.shapes.windows import Interval, Windows
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import bisect

# With less of a peak left than this, 1.6σ inside a veto for a Gaussian, a fit would only match
# its far tail to the last few events before the veto, with a yield that grows without end.
MIN_SEEN_SHARE = 0.05
"""The least share of a peak that must be outside the vetoes for it to be searched for."""
# A channel that has no veto at a mass still shows the signal if it gets this share of all of it.
MIN_CHANNEL_SHARE = 1e-3
# Masses at which visibility is tested, beside the middles of the vetoes.
_EVEN_POINTS = 257
# They place the end of a visible range to 10⁻⁸ of the whole.
_BISECTIONS = 20


def visible_ranges(model: Model, bases: Array) -> list[Interval]:
    """The parts of the range of the first floating parameter in which the signal can be seen.

    Parameters
    ----------
    model
        A model whose unbinned channels have been put `in_bins`.
    bases
        Points (K, P) with several values of any other floating parameter. The signal must be
        visible at all of them.
    """
    name = model.floating[0]
    low = float(model.low[model.index(name)])
    high = float(model.high[model.index(name)])
    pairs = zip(model.terms, model.columns, strict=True)
    terms = [(term.poisson_bins, columns) for term, columns in pairs if term.poisson_bins]
    vetoes = [veto for term, _ in terms for region in term.regions for veto in region.vetoes]
    if not vetoes:
        return [(low, high)]
    unvetoed = [(*term.without_vetoes(), columns) for term, columns in terms]

    def is_visible(masses: Array) -> Array:
        points = np.repeat(bases, len(masses), axis=0)
        points[:, model.index(name)] = np.tile(masses, len(bases))
        at_each = _is_visible(model, unvetoed, points).reshape(len(bases), -1)
        return np.asarray(at_each.all(axis=0))

    # A narrow veto or window shows at its middle, if the mass is in the variable's units.
    ends = np.unique(vetoes)
    middles = np.clip((ends[1:] + ends[:-1]) / 2, low, high)
    masses = np.union1d(np.linspace(low, high, _EVEN_POINTS), middles)
    visible = is_visible(masses)
    changes = np.flatnonzero(visible[1:] != visible[:-1])
    switches = bisect(
        lambda mass: is_visible(mass) == visible[changes],
        masses[changes],
        masses[changes + 1],
        steps=_BISECTIONS,
    )
    edges = np.concatenate([[low], switches.middle, [high]])
    return Windows.of(edges, visible[np.append(0, changes + 1)]).intervals


@np.errstate(all="ignore")
def _is_visible(
    model: Model, unvetoed: list[tuple[BinnedTerm, Array | bool, Array]], points: Array
) -> Array:
    """At which points some channel shows the signal, given `BinnedTerm.without_vetoes` of each."""
    poi = model.index(model.poi)
    points[:, poi] = 1.0
    shown = np.zeros(len(points))
    total = np.zeros(len(points))
    for term, kept, columns in unvetoed:
        for own in np.flatnonzero(columns == poi):
            batches = np.array_split(points[:, columns], 1 + len(points) // 32)
            signal = np.abs(np.concatenate([term.jacobian(x)[1][:, :, own] for x in batches]))
            seen = (signal * kept).sum(axis=1)
            whole = signal.sum(axis=1)
            shown += np.where(seen < MIN_SEEN_SHARE * whole, 0.0, seen)
            total += whole
    # A signal that is not defined is refused later, with its own message.
    return ~(shown < MIN_CHANNEL_SHARE * total)
