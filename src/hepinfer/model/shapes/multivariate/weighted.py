"""Weighted data in several observables; see `hepinfer.model.shapes.weighted`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from hepinfer.model.formula import Formula
from hepinfer.model.shapes.multivariate.base import MultivariateTerm, conditions_of
from hepinfer.model.shapes.multivariate.binned import BinnedMultivariate
from hepinfer.model.shapes.multivariate.building import along_each, multivariate_term
from hepinfer.model.shapes.weighted import SumsOfWeights, WeightedEvents
from hepinfer.model.specification import ShapeChannel
from hepinfer.model.specification.shapes import Probes
from hepinfer.model.term import Term


class WeightedCells(SumsOfWeights, BinnedMultivariate):
    """The sums of the weights of a ``channel``'s events in cells."""

    def __init__(
        self, channel: ShapeChannel, formulas: Mapping[str, Formula], probes: Probes
    ) -> None:
        BinnedMultivariate.__init__(self, channel, formulas, probes)
        assert channel.variances is not None
        self.channel_name = channel.name
        self.variances = channel.variances


def weighted_multivariate_term(
    channel: ShapeChannel, formulas: Mapping[str, Formula], probes: Probes
) -> Term:
    """The term of a weighted ``channel``, with these ``formulas``, made for these ``probes``."""
    if channel.variances is not None:
        return WeightedCells(channel, formulas, probes)
    # The events of either sign must take the conditional columns to be those of all.
    whole = replace(channel, conditions=conditions_of(channel))
    return WeightedEvents(whole, lambda part: multivariate_term(part, formulas, probes))


def weighted_projections(channel: ShapeChannel, term: Term, count: int) -> list[ShapeChannel]:
    """`along_each` in ``count`` bins, for a ``channel`` of weighted events and its ``term``."""
    weights = channel.weights
    assert weights is not None
    positive = cast(MultivariateTerm, cast(WeightedEvents, term).positive)
    bare = replace(channel, weights=None, fitted_weights=None, rows=None)
    sums = along_each(replace(bare, multiplicities=weights), positive, count)
    squares = along_each(replace(bare, multiplicities=weights**2), positive, count)
    return [replace(a, variances=b.observed) for a, b in zip(sums, squares, strict=True)]
