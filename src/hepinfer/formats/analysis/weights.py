"""The weights of a channel's events, and the simulation of a shape."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.expressions import DRAW, Node, parse
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.events import SWEIGHTS_NEED_EVENTS, Events
from hepinfer.formats.analysis.schema import ChannelSection
from hepinfer.formats.analysis.sections import Source
from hepinfer.model.specification import ShapeChannel
from hepinfer.model.weighting import SWEIGHT_PREFIX, Simulation, SWeightRequest

if TYPE_CHECKING:
    from hepinfer.formats.analysis.shape_schema import ShapeSection

_CONDITIONS = frozenset({"<", "<=", ">", ">=", "==", "!=", "&&", "||", "!"})
_SWEIGHT_COLUMN = re.compile(rf"\b{SWEIGHT_PREFIX}")


def with_weights(
    channel: ShapeChannel, events: Events, section: ChannelSection, context: Context
) -> ShapeChannel:
    """An unbinned ``channel`` with the weights and rows of its ``events``, as ``section`` says."""
    sources = section.data or ()
    if channel.blinded:
        return replace(channel, weights=np.zeros(0)) if any(map(_weighs, sources)) else channel
    channel = replace(channel, weights=events.true_weights, rows=events.rows)
    asked = [source.sweights for source in sources]
    if not any(asked):
        return channel
    first = asked[0]
    if first is None or any(each != first for each in asked) or channel.weights is not None:
        raise InputError(
            "Give every source of the data the same sWeights, and no other weight or scale. An "
            "efficiency weight belongs to the data of the fit that gives the sWeights."
        )
    analysis = first.sweights
    if isinstance(analysis, str | os.PathLike):
        analysis = context.directory / analysis
    request = SWeightRequest(analysis, first.sample, first.channel, first.variance)
    return replace(channel, sweights=request)


def _weighs(source: Source) -> bool:
    """Whether a source that is not opened may have weights other than 0 and 1."""
    text = (source.weight or "").strip()
    has_weight = text and not _is_condition(parse(text, DRAW))
    return bool(has_weight or source.sweights or source.scale != 1 or source.sum_of_weights)


def _is_condition(tree: Node) -> bool:
    """Whether an expression is 0 or 1, whatever its columns hold."""
    if tree.operation in ("*", "&", "|"):
        return all(map(_is_condition, tree.arguments))
    return tree.operation in _CONDITIONS or (tree.operation == "number" and tree.value in (0, 1))


def expects_weighted_bins(section: ChannelSection) -> bool:
    """Whether the unopened data of a binned channel's ``section`` would be fitted as weighted."""
    return section.takes_weights and any(map(_weighs, section.data or ()))


def check_sweight_columns(channel: ShapeChannel, section: ChannelSection, context: Context) -> None:
    """Refuse written sWeights as weights, unless the file declares them to be independent.

    A column does not say how its weights move with the shapes that were fitted to give them, and
    the errors lack that part.

    Parameters
    ----------
    channel, section
        A channel of shapes, and what the file says of it.
    context
        Takes the note on weights that are declared independent.
    """
    shapes: list[Any] = [
        section.samples[shape.name] for shape in channel.shapes if shape.simulation
    ]
    sources = [source for shape in shapes for source in shape.simulation]
    if channel.weighted and not channel.blinded:
        sources += section.data or ()
    if not any(_SWEIGHT_COLUMN.search(f"{source.weight} {source.cut}") for source in sources):
        return
    if section.weighted_data != "independent":
        raise InputError(
            "A column of sWeights lacks the errors of the fit that gave it, so those of this fit "
            "would be wrong. Name that fit in unbinned data: weight: {sweights: FILE, sample: "
            "NAME}. If its shapes were fixed, give the channel 'weighted_data: independent'."
        )
    context.note(f"Channel {channel.name!r}: the errors take its sWeights as known.")


def simulation_of(section: ShapeSection, events: Events) -> Simulation:
    """The simulation that a sample's ``section`` describes, with its selected ``events``."""
    if any(source.sweights for source in section.simulation or ()):
        raise InputError(SWEIGHTS_NEED_EVENTS)
    observed = events.values if events.values.ndim > 1 else events.values[:, None]
    free = tuple(section.free_in_data)
    return Simulation(observed, events.true_weights, free, section.simulated_at)
