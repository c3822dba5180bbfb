"""Refuses a conditional fit whose samples differ in a column that none of them describes.

A sum of conditional densities with constant yields assumes that the column has one distribution in
all samples (G. Punzi, eConf C030908 (2003) WELT002). The check lets each sample's distribution
differ from the common one by a quadratic in the column's rank, and takes one Newton step.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from hepinfer.errors import NoAnswerError
from hepinfer.model.shapes.likelihood import PIECE
from hepinfer.model.shapes.multivariate.unbinned import UnbinnedMultivariate
from hepinfer.numerics.arrays import Array

# A right model is refused at most this often.
FALSE_ALARMS = 1e-3
# A shift of this many standard deviations lowers the coverage of a 68% interval by one point.
LARGEST_SHIFT = 0.2
# A direction with this share of the largest information is rounding.
_FLAT = 1e-10


@np.errstate(all="ignore")
def check_conditions(
    term: UnbinnedMultivariate, x: Array, free: Sequence[str], place: str, weighted: bool
) -> list[str]:
    """The note on what several samples assume, or `NoAnswerError` if the data contradict it.

    Parameters
    ----------
    term, x
        The channel's likelihood, and a point (1, p) near its best fit.
    free, place
        The parameters that are fitted and not on a bound, and the channel for messages.
    weighted
        Whether the term's multiplicities are weights, whose variance is their square.
    """
    owners = [shape.sample for shape in term.shapes] + [""] * bool(term.spectrum.templates)
    if len(set(owners)) < 2 or not term.conditional:
        return []
    members = np.array([[owner == each for owner in owners] for each in dict.fromkeys(owners)])
    fitted = [term.names.index(name) for name in free]
    for observable in term.conditional:
        column = term.observed[:, term.observables.index(observable)]
        basis = _rank_basis(column, term.observed[:, -1])
        gradient, information, squares = _with_tilts(term, x, fitted, members, basis)
        variance = squares if weighted else information
        gradient[: len(fitted)] -= term.predict(
            x, term.columns_of(term.observed[None, :1]), sloped=True
        ).total_slopes()[0, fitted, 0]
        if not np.isfinite(information).all():
            continue
        own = slice(len(fitted))
        covariance, rank = _inverse(information[own, own])
        wider, wider_rank = _inverse(information)
        gain = gradient @ wider @ gradient - gradient[own] @ covariance @ gradient[own]
        # Weights change the mean of the gain (J. Rao and A. Scott, JASA 76 (1981) 221).
        mean_gain = np.trace(wider @ variance) - np.trace(covariance @ variance[own, own])
        dof = wider_rank - rank
        chance = chdtrc(dof, gain * dof / mean_gain) if dof > 0 else 1.0
        errors = np.sqrt(np.diag(covariance @ variance[own, own] @ covariance))
        shifts = (wider @ gradient)[own] - covariance @ gradient[own]
        shifts = np.nan_to_num(np.abs(shifts) / errors, posinf=0.0)
        if chance < FALSE_ALARMS and shifts.max(initial=0.0) > LARGEST_SHIFT:
            raise NoAnswerError(
                f"{place}: The samples differ in the distribution of the conditional column "
                f"{observable.name!r} (p = {chance:.1g}), which shifts {free[shifts.argmax()]!r} "
                f"by about {shifts.max():.1f}σ (the Punzi effect). Make it one of the 'variables' "
                "and give each sample a factor that describes it, or give each of its values or "
                "ranges a channel."
            )
    names = " and ".join(repr(each.name) for each in term.conditional)
    return [
        f"Channel {term.spectrum.name!r}: all samples are assumed to have the same distribution of "
        f"{names}. The data show no difference that would bias the fit; if you expect one, "
        "describe it under 'variables'."
    ]


def _rank_basis(column: Array, weights: Array) -> Array:
    """The first two powers of each event's rank, less their means."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    ranks = ((2 * np.cumsum(counts) - counts) / len(column) - 1)[inverse]
    basis = np.array([ranks, ranks**2])
    basis -= (basis @ weights / weights.sum())[:, None]
    return np.where(np.abs(basis) > _FLAT, basis, 0.0)


def _with_tilts(
    term: UnbinnedMultivariate, x: Array, fitted: list[int], members: Array, basis: Array
) -> tuple[Array, Array, Array]:
    """Σ w s, Σ w ssᵀ and Σ w² ssᵀ, with the scores s of the parameters and then of the tilts."""
    size = len(fitted) + (len(members) - 1) * len(basis)
    sums = np.zeros(size)
    products = np.zeros((size, size))
    squares = np.zeros((size, size))
    for first in range(0, len(term.observed), PIECE):
        rows = term.observed[first : first + PIECE]
        found = term.predict(x, term.columns_of(rows[None]), sloped=True)
        events = found.events()[0]
        shares = (
            members @ np.array(list(map(np.multiply, found.sizes, found.shapes)))[:, 0] / events
        )
        if not first:
            # The tilts must leave the distribution of all events as it is.
            sizes = np.array([size.item() for size in found.sizes])
            sizes[len(term.shapes) :] = found.total.item() - sizes[: len(term.shapes)].sum()
            means = (members @ sizes / sizes.sum())[:, None]
        kept = np.argsort(means[:, 0])[:-1]
        tilts = (shares - means)[kept, None] * basis[:, first : first + PIECE]
        scores = np.vstack([found.slopes()[0, fitted] / events, tilts.reshape(-1, len(rows))])
        sums += scores @ rows[:, -1]
        products += (scores * rows[:, -1]) @ scores.T
        squares += (scores * rows[:, -1] ** 2) @ scores.T
    return sums, products, squares


def _inverse(information: Array) -> tuple[Array, int]:
    """The inverse in the directions that have information, and their number."""
    diagonal = np.diag(information)
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(information * np.outer(scale, scale))
    kept = values > _FLAT
    axes = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return axes @ axes.T, int(kept.sum())
