"""The weights of a channel's events, and the simulation of a shape."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.events import SWEIGHTS_NEED_EVENTS, Events
from hepinfer.formats.analysis.sections import Source
from hepinfer.model.specification import ShapeChannel
from hepinfer.model.weighting import SWEIGHT_PREFIX, Simulation, SWeightRequest

if TYPE_CHECKING:
    from hepinfer.formats.analysis.shape_schema import ShapeSection

_COMPARISON = re.compile(r"[<>!]|==")


def with_weights(
    channel: ShapeChannel, events: Events, sources: Sequence[Source], context: Context
) -> ShapeChannel:
    """An unbinned ``channel`` with the weights and rows of its ``events``, from its ``sources``."""
    if channel.blinded:
        return replace(channel, weights=np.zeros(0)) if any(map(_weighs, sources)) else channel
    channel = replace(channel, weights=events.true_weights, rows=events.rows)
    if any(SWEIGHT_PREFIX in (source.weight or "") for source in sources):
        context.note(
            f"Channel {channel.name!r}: the errors take its sWeights as known. To include those "
            "of their fit, write weight: {sweights: FILE, sample: NAME}."
        )
    asked = [source.sweights for source in sources]
    if not any(asked):
        return channel
    section = asked[0]
    if section is None or any(each != section for each in asked) or channel.weights is not None:
        raise InputError(
            "Give every source of the data the same sWeights, and no other weight or scale. An "
            "efficiency weight belongs to the data of the fit that gives the sWeights."
        )
    analysis = section.sweights
    if isinstance(analysis, str | os.PathLike):
        analysis = context.directory / analysis
    request = SWeightRequest(analysis, section.sample, section.channel, section.variance)
    return replace(channel, sweights=request)


def _weighs(source: Source) -> bool:
    """Whether a source that is not opened has weights. A comparison is taken for a cut."""
    has_weight = source.weight and not _COMPARISON.search(source.weight)
    return bool(has_weight or source.sweights or source.scale != 1 or source.sum_of_weights)


def simulation_of(section: ShapeSection, events: Events) -> Simulation:
    """The simulation that a sample's ``section`` describes, with its selected ``events``."""
    if any(source.sweights for source in section.simulation or ()):
        raise InputError(SWEIGHTS_NEED_EVENTS)
    observed = events.values if events.values.ndim > 1 else events.values[:, None]
    free = tuple(section.free_in_data)
    return Simulation(observed, events.true_weights, free, section.simulated_at)
