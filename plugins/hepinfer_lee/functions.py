"""Models with other background functions, for the studies of those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import hepinfer
from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes import MAX_DEGREE, Shape, shape_of
from hepinfer.model.specification import Density, ShapeChannel, ShapeSample, names_in

FAMILIES = ("exp_polynomial", "power_law", "bernstein")
"""The families that are tried unasked."""
ALL_FAMILIES = (*FAMILIES, "chebyshev")
"""Those that can be asked for."""
ENVELOPE = "envelope"
"""What results call the fit with all functions."""
_INDEX = "studied function"


def family_of(text: str, option: str) -> tuple[str, int]:
    """The family and the degree that an option names.

    Parameters
    ----------
    text, option
        FAMILY:DEGREE, and the flag that gave it.
    """
    family, _, degree = text.partition(":")
    if family not in ALL_FAMILIES or not degree.isdecimal() or int(degree[:9]) > MAX_DEGREE:
        raise InputError(
            f"{option} should be FAMILY:DEGREE, as in bernstein:4, not {text!r}. The "
            f"families are {', '.join(ALL_FAMILIES)}, with degrees up to {MAX_DEGREE}."
        )
    return family, int(degree)


def backgrounds(model: Model) -> dict[str, ShapeSample]:
    """For each channel that has one, the first smooth shape with free parameters and no signal.

    A choice goes before other shapes, and peaks come last.

    Parameters
    ----------
    model
        Any model.
    """
    floating = {name for name in model.names if model.free[model.index(name)]}
    signal = {*model.spec.pois[:1], *model.spec.search_over}
    found: dict[str, ShapeSample] = {}
    for channel in model.spec.shape_channels:
        if len(channel.observables) > 1:
            continue
        for sample in _smooth_first(channel, model.discrete):
            names = {*sample.density.names, *names_in(sample.size)}
            if _fills_range(channel, sample) and names & floating and not names & signal:
                found.setdefault(channel.name, sample)
    return found


def _smooth_first(channel: ShapeChannel, indices: Sequence[str]) -> list[ShapeSample]:
    def rank(sample: ShapeSample) -> tuple[bool, bool]:
        is_peak = _is_peak(shape_of(sample.density, _span(channel)))
        return is_peak, set(indices).isdisjoint(sample.density.names)

    return sorted(channel.shapes, key=rank)


def _is_peak(shape: Shape) -> bool:
    return all(map(_is_peak, shape.parts)) if shape.parts else bool(shape.peak)


def _span(channel: ShapeChannel) -> tuple[float, float]:
    return channel.observables[0].low, channel.observables[0].high


def _fills_range(channel: ShapeChannel, sample: ShapeSample) -> bool:
    """Whether a sample's yield is its events in the range, as that of a background is."""
    if sample.normalisation != "usual":
        return sample.normalisation == "range"
    shape = shape_of(sample.density, _span(channel))
    return not (shape.normalised or shape.peak)


def member(channel: ShapeChannel, family: str, degree: int) -> tuple[Density, list[Parameter]]:
    """One function of a family, and its new parameters.

    Parameters
    ----------
    channel
        Where it is to be used.
    family, degree
        Which function.
    """
    name = f"{family}:{degree}"
    slots = shape_of(Density(family, settings={"degree": degree}), _span(channel)).slots
    added = {
        slot.name: Parameter(f"{channel.name} {name} {slot.name}", *slot[1:], start_is_guess=True)
        for slot in slots
    }
    arguments = {key: parameter.name for key, parameter in added.items()}
    return Density(family, arguments, {"degree": degree}, name=name), list(added.values())


def with_functions(
    model: Model, functions: Sequence[tuple[str, int]], only: str | None = None
) -> Model:
    """The model with one function, or a choice among several, in place of its backgrounds.

    Parameters
    ----------
    model
        A model with a background shape.
    functions
        The family and the degree of each.
    only
        The one channel to change; by default all.
    """
    old = {name: sample for name, sample in backgrounds(model).items() if only in (None, name)}
    if not old:
        raise InputError("The model has no background shape with free parameters. Give it one.")
    channels = {channel.name: channel for channel in model.spec.channels}
    parameters = {parameter.name: parameter for parameter in model.spec.parameters}
    for channel in model.spec.shape_channels:
        if channel.name not in old:
            continue
        members = [member(channel, *function) for function in dict.fromkeys(functions)]
        parameters |= {parameter.name: parameter for _, own in members for parameter in own}
        density = members[0][0]
        if len(members) > 1:
            parts = tuple(part for part, _ in members)
            density = Density("choice", {"index": _INDEX}, parts=parts)
            names = tuple(part.name for part in parts)
            parameters[_INDEX] = Parameter(_INDEX, 0.0, 0.0, len(parts) - 1.0, choices=names)
        sample = old[channel.name]
        shapes = tuple(replace(s, density=density) if s is sample else s for s in channel.shapes)
        channels[channel.name] = replace(channel, shapes=shapes, probes=None)
    spec = replace(model.spec, channels=tuple(channels.values()))
    idle = model.spec.used_names() - spec.used_names()
    kept = (replace(p, fixed=True) if p.name in idle else p for p in parameters.values())
    return hepinfer.load(replace(spec, parameters=tuple(kept)))


def each_function(model: Model, given: Sequence[str], index: str | None) -> dict[str, Model]:
    """The model with each of the functions that are studied, and last with the `ENVELOPE`.

    Parameters
    ----------
    model
        A model with a background shape.
    given
        FAMILY:DEGREE of each function; if there are none, those of the model's choice.
    index
        Which choice, if it has several. The others stay profiled.
    """
    if given:
        model = with_functions(model, [family_of(text, "--function") for text in given])
        if len(set(given)) == 1:
            return {given[0]: model}
        index = _INDEX
    if not model.discrete:
        raise InputError(
            "The model has no choice of functions. Give its background 'shape: choice', or name "
            "the functions, as in --function exp_polynomial:2 --function bernstein:4."
        )
    if index is None and len(model.discrete) == 1:
        index = model.discrete[0]
    if index not in model.discrete:
        raise InputError(f"Say which choice to study: --index {' or '.join(model.discrete)}.")
    names = model.parameters[model.index(index)].choices
    if ENVELOPE in names:
        raise InputError(f"Results call all functions together {ENVELOPE!r}. Rename that part.")
    return {name: model.with_parameters(fix={index: name}) for name in names} | {ENVELOPE: model}


def either_sign(model: Model) -> Model:
    """The model with a signal that may be negative, so that no bound hides a bias.

    Parameters
    ----------
    model
        Any model with a parameter of interest.
    """
    return model.with_parameters(range={model.poi: (-np.inf, np.inf)})
