"""Changes to a specification, whatever format it came from. Each returns a new one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.specification import Channel, ShapeChannel, Specification
from hepinfer.model.specification.shapes import Interval
from hepinfer.model.specification.whole import names_below

AnyChannel = Channel | ShapeChannel


def masked(spec: Specification, is_masked: Callable[[str], bool]) -> Specification:
    """``spec`` without the channels whose name ``is_masked``, and without what only they use."""
    channels = tuple(channel for channel in spec.channels if not is_masked(channel.name))
    if len(channels) == len(spec.channels):
        return spec
    return pruned(replace(spec, channels=channels), spec.pois)


def blinded(spec: Specification, is_blind: Callable[[str], bool]) -> Specification:
    """``spec`` without the data of the channels whose name ``is_blind``."""
    channels = (_without_data(each) if is_blind(each.name) else each for each in spec.channels)
    return replace(spec, channels=tuple(channels))


def _without_data(channel: AnyChannel) -> AnyChannel:
    if isinstance(channel, Channel):
        return replace(channel, observed=np.zeros_like(channel.observed), blinded=True)
    if channel.blinded and not channel.blind_windows:
        return channel
    if channel.probes is not None:
        raise InputError(
            f"The shapes of channel {channel.name!r} were already tuned to its data. "
            "Give `blind` when the analysis is loaded."
        )
    channel = replace(channel, blind_windows=())
    nothing = channel.observed[:0].copy() if channel.unbinned else np.zeros_like(channel.observed)
    if channel.weighted:  # expected results would need the weights, and stay refused
        weights = np.zeros(0) if channel.unbinned else None
        variances = None if channel.unbinned else nothing
        channel = replace(channel, weights=weights, variances=variances, sweights=None)
    channel = replace(channel, rows=None, fitted_weights=None)
    return replace(channel, observed=nothing, multiplicities=None, gaps=(), blinded=True)


def pruned(spec: Specification, keep: Collection[str] = ()) -> Specification:
    """``spec`` without what no channel uses, which could not be fitted, except for ``keep``."""
    used = spec.used_names() | {*keep}
    priors = tuple(prior for prior in spec.priors if used.intersection(prior.names))
    used.update(name for prior in priors for name in prior.names)
    constraints = tuple(joint for joint in spec.constraints if used.intersection(joint.names))
    used.update(name for joint in constraints for name in joint.names)
    return replace(
        spec,
        parameters=tuple(parameter for parameter in spec.parameters if parameter.name in used),
        formulas={name: formula for name, formula in spec.formulas.items() if name in used},
        priors=priors,
        constraints=constraints,
        pois=tuple(name for name in spec.pois if name in used),
        search_over=tuple(name for name in spec.search_over if name in used),
    )


def with_signal(spec: Specification, name: str) -> Specification:
    """``spec`` with the member of its family of this ``name`` added to the channels."""
    members = {signal.name: signal for signal in spec.family}
    if name not in members:
        raise InputError(f"The model has no signal {name!r}. {nearest(name, members)}")
    signal = members[name]
    channels = (
        replace(each, samples=(*signal.samples.get(each.name, ()), *each.samples))
        for each in spec.channels
    )
    parameters = (*spec.parameters, *signal.parameters)
    return replace(spec, channels=tuple(channels), parameters=parameters, family=())


def covering(spec: Specification, ranges: Mapping[str, Interval]) -> Specification:
    """``spec`` with its channels' probes moved into some parameters' new ``ranges``.

    A fixed parameter's range is a point. A channel whose probes reach that far stays the same.
    """
    channels = (_covering(channel, spec, ranges) for channel in spec.channels)
    return replace(spec, channels=tuple(channels))


def _covering(
    channel: AnyChannel, spec: Specification, ranges: Mapping[str, Interval]
) -> AnyChannel:
    if isinstance(channel, Channel) or channel.probes is None:
        return channel
    arguments = (name for shape in channel.shapes for name in shape.density.names)
    probes = channel.probes
    moved = {}
    for name in ranges.keys() & names_below(arguments, spec.formulas):
        column = probes.values[name]
        low, high = ranges[name]
        probed = (column.min(), column.max())
        if name in probes.moving and np.isfinite(high - low):
            if low < probed[0] or high > probed[1]:
                moved[name] = np.interp(column, probed, (low, high))
        elif low > probed[1] or high < probed[0]:
            moved[name] = np.clip(column, low, high)
    if not moved:
        return channel
    return replace(channel, probes=replace(probes, values={**probes.values, **moved}))
