"""Start values for a channel with a choice: each function has a rough fit of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.choices import choices_of, chosen, index_of, outcomes
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import ShapeChannel, Specification
from hepinfer.model.specification.shapes import Probes


class Tuned(NamedTuple):
    """A channel with its probes, the parameters that it has changed, and what to tell the user."""

    channel: ShapeChannel
    parameters: dict[str, Parameter]
    notes: list[str]


def tune_each(
    channel: ShapeChannel, spec: Specification, tune: Callable[[ShapeChannel, Specification], Tuned]
) -> Tuned:
    """``tune`` a ``channel`` of ``spec`` with each of its functions.

    A parameter that several of them use takes its start from the first.
    """
    if not choices_of(channel):
        return tune(channel, spec)
    found = [_tune_one(channel, spec, tune, values) for values in outcomes(channel)]
    first = found[0].channel.probes
    assert first is not None
    size = max(map(len, first.values.values()), default=1)
    columns = {index_of(choice): np.zeros(size) for choice in choices_of(channel)}
    parameters: dict[str, Parameter] = {}
    shapes = list(channel.shapes)
    for tuned in reversed(found):
        assert tuned.channel.probes is not None
        columns |= {n: np.resize(column, size) for n, column in tuned.channel.probes.values.items()}
        parameters |= tuned.parameters
        for i, shape in enumerate(tuned.channel.shapes):
            if shape.normalisation != "usual":
                shapes[i] = replace(shapes[i], normalisation=shape.normalisation)
    probed = replace(channel, shapes=tuple(shapes), probes=Probes(columns, first.moving))
    return Tuned(probed, parameters, [note for tuned in found for note in tuned.notes])


def _tune_one(
    channel: ShapeChannel,
    spec: Specification,
    tune: Callable[[ShapeChannel, Specification], Tuned],
    values: dict[str, int],
) -> Tuned:
    picked = [choice.parts[values[index_of(choice)]].name for choice in choices_of(channel)]
    name = ".".join(picked)
    plain = chosen(channel, values)
    # The functions share the yield. Under another name, none can fix it to set a scale of its own.
    shapes = (
        replace(new, name=f"{new.name}.{name}") if set(values) & set(old.density.names) else new
        for old, new in zip(channel.shapes, plain.shapes, strict=True)
    )
    try:
        return tune(replace(plain, shapes=tuple(shapes)), spec)
    except InputError as error:
        raise InputError(f"With the function {name!r}: {error}") from None
