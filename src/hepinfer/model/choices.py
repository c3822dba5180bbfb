"""Choices among densities, each made by a discrete parameter, its index.

A `Density` of the kind ``"choice"`` has the argument ``index`` and may have the setting
``penalty``. Once its index is fixed it is replaced by the chosen part, so the model is ordinary.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import Density, ShapeChannel, Specification
from hepinfer.model.specification.whole import names_below, parameter_names
from hepinfer.numerics.arrays import Array

# In −ln L for each free parameter (Dauncey et al., JINST 10 (2015) P04015).
PENALTY = 0.5
# Each combination of the functions of one channel has integrals of its own to plan and keep.
MAX_IN_CHANNEL = 64

# Models that share a channel share its term, so each outcome of a choice is made only once.
_chosen: weakref.WeakKeyDictionary[ShapeChannel, dict[object, ShapeChannel]] = (
    weakref.WeakKeyDictionary()
)


def _choices_in(density: Density) -> Iterator[Density]:
    if density.kind == "choice":
        yield density
    for part in density.parts:
        yield from _choices_in(part)


def choices_of(channel: ShapeChannel) -> list[Density]:
    """The choices among the densities of a ``channel``, at any depth."""
    return [choice for shape in channel.shapes for choice in _choices_in(shape.density)]


def index_of(choice: Density) -> str:
    """The name of the parameter that makes a ``choice``."""
    return str(choice.arguments["index"])


def outcomes(channel: ShapeChannel) -> list[dict[str, int]]:
    """Every combination of values of the indices of a ``channel``; the last changes fastest."""
    sizes = {index_of(choice): len(choice.parts) for choice in choices_of(channel)}
    combinations = itertools.product(*map(range, sizes.values()))
    return [dict(zip(sizes, values, strict=True)) for values in combinations]


def chosen(channel: ShapeChannel, values: Mapping[str, int]) -> ShapeChannel:
    """A ``channel`` with the chosen part in place of each choice whose index is in ``values``."""
    indices = map(index_of, choices_of(channel))
    key = tuple((name, values[name]) for name in indices if name in values)
    if not key:
        return channel
    known = _chosen.setdefault(channel, {})
    if key not in known:
        shapes = (replace(s, density=_chosen_density(s.density, values)) for s in channel.shapes)
        known[key] = replace(channel, shapes=tuple(shapes))
    return known[key]


def _chosen_density(density: Density, values: Mapping[str, int]) -> Density:
    if density.kind == "choice" and index_of(density) in values:
        part = density.parts[values[index_of(density)]]
        return replace(part, name=density.name, observables=part.observables or density.observables)
    return replace(density, parts=tuple(_chosen_density(part, values) for part in density.parts))


def resolved(spec: Specification) -> Specification:
    """``spec`` with the choices of fixed indices made, and the other parts' parameters held.

    A constrained parameter stays free, since its auxiliary measurement still depends on it. An
    index whose channels are gone is held too.
    """
    indices = [parameter for parameter in spec.parameters if parameter.choices]
    if not indices:
        return spec
    used = spec.used_names()
    values = {p.name: int(p.start) for p in indices if p.fixed or p.name not in used}
    channels = {channel.name: channel for channel in spec.channels}
    channels |= {channel.name: chosen(channel, values) for channel in spec.shape_channels}
    made = replace(spec, channels=tuple(channels.values()))
    idle = {*used, *values} - made.used_names() - spec.constrained
    parameters = (replace(p, fixed=True) if p.name in idle else p for p in spec.parameters)
    return replace(made, parameters=tuple(parameters))


def penalties(spec: Specification) -> dict[str, Array]:
    """For each index of ``spec``, what each of its values adds to −ln L in a fit.

    A parameter counts if it is free, unconstrained and optional, and once however many channels
    share it. One that is fitted whatever the choice costs no function anything.
    """
    counted = _unconstrained(spec).intersection(optional_names(spec))
    return {
        index: np.array([sum((own[name] for name in own if name in counted), 0.0) for own in parts])
        for index, parts in _names_by_function(spec).items()
    }


def _unconstrained(spec: Specification) -> set[str]:
    return {p.name for p in spec.parameters if not p.fixed} - spec.constrained


def _names_by_function(spec: Specification) -> dict[str, list[dict[str, float]]]:
    """For each value of each index, the names that its functions use, each with its penalty."""
    found: dict[str, list[dict[str, float]]] = {}
    for channel in spec.shape_channels:
        for choice in choices_of(channel):
            each = choice.settings.get("penalty", PENALTY)
            by_part = found.setdefault(index_of(choice), [{} for _ in choice.parts])
            for own, part in zip(by_part, choice.parts, strict=True):
                own.update(dict.fromkeys(names_below(part.names, spec.formulas), each))
    return found


def _without_choices(density: Density) -> Density:
    parts = () if density.kind == "choice" else density.parts
    return replace(density, parts=tuple(map(_without_choices, parts)))


def optional_names(spec: Specification) -> dict[str, str]:
    """The parameters of ``spec`` that some choice of functions does not use, each with its index.

    The indices are among them. One that is free and unconstrained may belong to only one index,
    or no function would have a penalty and a prior of its own.
    """
    channels = {channel.name: channel for channel in spec.channels}
    for channel in spec.shape_channels:
        shapes = (replace(s, density=_without_choices(s.density)) for s in channel.shapes)
        channels[channel.name] = replace(channel, shapes=tuple(shapes))
    always = replace(spec, channels=tuple(channels.values())).used_names()
    functions = _names_by_function(spec)
    for first, *others in functions.values():
        always |= set(first).intersection(*others)
    unconstrained = _unconstrained(spec)
    found = {index: index for index in functions}
    for index, parts in functions.items():
        named = set().union(*parts) - always
        for name in (p.name for p in spec.parameters if p.name in named):
            if found.setdefault(name, index) != index and name in unconstrained:
                raise InputError(
                    f"{name!r} belongs to some functions of {found[name]!r} and some of {index!r}, "
                    "so what one costs depends on the other. Give those choices the same 'index', "
                    "or each a parameter of its own."
                )
    return found


def value_of(parameter: Parameter, given: float | str) -> float:
    """The number that is ``given`` for a ``parameter``; for an index it may be a part's name."""
    name = parameter.name
    if isinstance(given, str):
        if not parameter.choices:
            raise InputError(f"The value of {name!r} should be a finite number, not {given!r}.")
        if given not in parameter.choices:
            raise InputError(
                f"{name!r} has no function {given!r}. {nearest(given, parameter.choices)}"
            )
        given = float(parameter.choices.index(given))
    if parameter.choices and parameter.fixed and given != parameter.start:
        raise InputError(
            f"{name!r} is already fixed, and its other functions are gone. Free it in the file."
        )
    return given


def check_choices(spec: Specification) -> None:
    """Raise `InputError` if the choices of ``spec`` and its indices do not go together."""
    indices = {parameter.name: parameter for parameter in spec.parameters if parameter.choices}
    if not indices and not any(map(choices_of, spec.shape_channels)):
        return
    used: Counter[str] = Counter()
    for channel in spec.shape_channels:
        sizes = {}
        for choice in choices_of(channel):
            _check_choice(f"Channel {channel.name!r}", choice, indices)
            sizes[index_of(choice)] = len(choice.parts)
        if math.prod(sizes.values()) > MAX_IN_CHANNEL:
            raise InputError(
                f"Channel {channel.name!r} has {math.prod(sizes.values())} combinations of "
                f"functions, and the limit is {MAX_IN_CHANNEL}. List fewer."
            )
        used.update(map(index_of, choices_of(channel)))
    named = Counter(parameter_names(spec.channels))
    named.update(name for formula in spec.formulas.values() for name in formula.names)
    for name, index in indices.items():
        if name in (*spec.constrained, *spec.pois, *spec.search_over):
            raise InputError(
                f"{name!r} chooses a function, so it cannot be constrained, searched over or of "
                "interest. Name another parameter."
            )
        if named[name] > used[name] or (index.low, index.high) != (0, len(index.choices) - 1):
            raise InputError(
                f"{name!r} chooses a function, so it has no range and is no number to compute "
                "with. Use it only as an 'index'."
            )


def _check_choice(place: str, choice: Density, indices: Mapping[str, Parameter]) -> None:
    name = choice.arguments.get("index")
    if not isinstance(name, str) or name not in indices:
        raise InputError(f"{place}: the index of a choice must be a discrete parameter. Name one.")
    if len(indices[name].choices) != len(choice.parts):
        raise InputError(
            f"{place}: {name!r} chooses among {len(indices[name].choices)} functions, but here "
            f"there are {len(choice.parts)}. Give this choice an index of its own."
        )
    if any(inner for part in choice.parts for inner in _choices_in(part)):
        raise InputError(f"{place}: a part of a choice holds another choice. Merge the two lists.")
