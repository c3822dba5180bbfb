"""From a specification with blind windows to that of its sidebands, with the signal held.

A fitted signal would measure its own tails, and so tell what the window hides.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.blind_windows import inside
from hepinfer.model.joint import marginal
from hepinfer.model.shapes.building import components_of
from hepinfer.model.shapes.graph import written_out
from hepinfer.model.shapes.spectrum import Component, evaluate
from hepinfer.model.specification import (
    Factor,
    ShapeChannel,
    Specification,
    names_in,
)
from hepinfer.model.specification.shapes import Quantity
from hepinfer.model.specification.templates import modifier_names
from hepinfer.model.specification.whole import names_below
from hepinfer.model.transforms import masked

# In the note that says what is held, more names than this would bury the rest.
MAX_NAMED = 8


def sidebands(spec: Specification) -> Specification:
    """The real data that ``spec`` does not hide, with the signal's parameters fixed."""
    channels = {
        channel.name: replace(channel, blinded=False)
        for channel in spec.shape_channels
        if channel.blind_windows
    }
    if not channels:
        raise InputError(
            "--sidebands needs a blind window. Give a channel of shapes 'blind: [LOW, HIGH]', or "
            "use --blind CHANNEL:LOW:HIGH."
        )
    held = held_signal(spec)
    named = [f"{name} = {value:.4g}" for name, value in held.items()][:MAX_NAMED]
    listed = ", ".join(named) + (", ..." if len(held) > MAX_NAMED else "")
    notes = [f"The signal is held, since its tails would unblind it: {listed}."] if held else []
    visible = replace(
        holding(spec, held),
        channels=tuple(channels.get(each.name, each) for each in spec.channels),
        terms=tuple(term for term in spec.terms if not term.blinded),
        notes=(*spec.notes, *notes),
        pois=(),
        search_over=(),
        data_label="sidebands",
    )
    return masked(visible, visible.blinded.__contains__)


def holding(spec: Specification, values: Mapping[str, float]) -> Specification:
    """``spec`` with some parameters fixed at these ``values``, and without their constraints."""
    parameters = (
        replace(each, start=values[each.name], fixed=True, constraint=None)
        if each.name in values
        else each
        for each in spec.parameters
    )
    joints = (marginal(joint, values) for joint in spec.constraints)
    constraints = tuple(joint for joint in joints if joint.names)
    return replace(spec, parameters=tuple(parameters), constraints=constraints)


def held_signal(spec: Specification) -> dict[str, float]:
    """The values at which a fit to the sidebands of ``spec`` holds the signal's parameters.

    These are the parameters of interest, those searched over, and all that only signal shapes use.
    A free signal strength is held at 0, and the others at their starts.
    """
    of_signal = {*spec.pois, *spec.search_over}
    shaping: set[str] = set()
    own = []
    others = replace(spec, channels=spec.template_channels).used_names()
    for channel in spec.shape_channels:
        components = components_of(channel, spec.formulas)
        signals = _signals(channel, components, spec)
        for component in components:
            names = [*names_in(component.size), *modifier_names(component.modifiers)]
            names = names_below([*names, *component.shape_names], spec.formulas)
            shaping.update(component.shape_names)
            if component in signals:
                own += names
            else:
                others.update(names)
        for sample in channel.samples:
            others.update(names_below(modifier_names(sample.modifiers), spec.formulas))
    held = of_signal | (set(own) - others)
    values = {}
    for parameter in spec.parameters:
        if parameter.name in held:
            scales = parameter.name in spec.pois and parameter.name not in shaping
            can_vanish = not parameter.fixed and parameter.low <= 0 <= parameter.high
            values[parameter.name] = 0.0 if scales and can_vanish else parameter.start
    return values


def _signals(
    channel: ShapeChannel, components: tuple[Component, ...], spec: Specification
) -> list[Component]:
    """The components that the signal's parameters shape or switch off, and the hidden peaks."""
    of_signal = {*spec.pois, *spec.search_over}
    starts = {parameter.name: parameter.start for parameter in spec.parameters}
    guessed = {p.name for p in spec.parameters if p.start_is_guess and not p.fixed}
    declared = [
        component
        for component in components
        if of_signal.intersection(component.shape_names) or _vanishes(component, spec)
    ]

    def is_hidden(peak: Component) -> bool:
        position = peak.arguments[0]
        if guessed.intersection(names_in(position)):  # it could be anywhere
            return bool(channel.blind_windows) and not declared
        return bool(inside(np.array(_value(position, starts)), channel.blind_windows))

    return [c for c in components if c in declared or (c.shape.peak and is_hidden(c))]


def _vanishes(component: Component, spec: Specification) -> bool:
    """Whether a component has no events once the parameters of interest are 0."""
    values = {p.name: 0.0 if p.name in spec.pois else p.start for p in spec.parameters}
    factors = [m.parameter for m in component.modifiers if isinstance(m, Factor)]
    scales = [component.size, *(written_out(name, spec.formulas) for name in factors)]
    return any(set(names_in(s)) & set(spec.pois) and _value(s, values) == 0 for s in scales)


def _value(quantity: Quantity, values: Mapping[str, float]) -> float:
    columns = {name: np.full((1, 1), values[name]) for name in names_in(quantity)}
    return float(evaluate(quantity, columns, 1)[0].item())
