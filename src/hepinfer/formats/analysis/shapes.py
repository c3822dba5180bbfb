"""From samples with a ``shape`` or ``templates`` to a likelihood term."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.context import Context, ShapeChannel
from hepinfer.formats.analysis.sections import (
    Number,
    Positive,
    SampleSection,
    Source,
    Sources,
    Text,
)
from hepinfer.formats.analysis.signs import Role
from hepinfer.formats.analysis.starts import rough_fit, started
from hepinfer.model.formula import Formula
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.base import Shape, Slot
from hepinfer.model.shapes.catalogue import MAX_DEGREE, named_shape
from hepinfer.model.shapes.existence import undue_inflation
from hepinfer.model.shapes.mixture import Component, Quantity, ShapeTerm, evaluate, names_in
from hepinfer.model.shapes.morphing import Morphing
from hepinfer.model.shapes.written import CallableShape, FormulaShape
from hepinfer.model.specification import Channel, Sample, parameter_names

_SETTINGS = ("degree", "energy", "tail", "formula")
_YIELD = Slot("yield", 1.0, 0.0)


def _name_or_function(given: Any) -> Any:
    if isinstance(given, str) or callable(given):
        return given
    raise ValueError("should be the name of a shape, such as gaussian, or a Python function")


class ShapeSample(SampleSection):
    """A sample that is a function. Every other key is its yield or an argument of its shape."""

    shape: Annotated[str | Callable[..., Any] | None, PlainValidator(_name_or_function)] = None
    templates: Annotated[dict[Number, Sources], Field(min_length=2)] | None = None
    degree: Annotated[int, Field(ge=0, le=MAX_DEGREE, strict=True)] | None = None
    energy: Positive | None = None
    tail: Literal["low", "high"] | None = None
    formula: Text | None = None
    yield_in_range: Annotated[bool, Field(strict=True)] | None = None
    arguments: dict[str, Any] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _gather_arguments(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        own = {key: given[key] for key in cls.model_fields.keys() - {"arguments"} if key in given}
        return {**own, "arguments": {str(key): given[key] for key in given if key not in own}}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.shape is None) == (self.templates is None):
            raise ValueError("should have either a 'shape' or 'templates'")
        if self.settings and not isinstance(self.shape, str):
            raise ValueError(f"has no use for {next(iter(self.settings))!r}. Remove it")
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that choose among the forms of a named shape."""
        return {key: getattr(self, key) for key in _SETTINGS if getattr(self, key) is not None}

    def expressions(self, prefix: str) -> dict[str, str]:
        given = {"formula": self.formula, **self.arguments}
        if not (self.factor or self.templates):
            given.setdefault("yield", prefix + "yield")
        return {key: text for key, text in given.items() if isinstance(text, str)}

    def sources(self) -> dict[float, list[Source]]:
        """The histograms to load, by mass."""
        return self.templates or {}


def build(channel: ShapeChannel, context: Context) -> tuple[ShapeTerm, list[Parameter]]:
    """The term of a channel and the parameters of its shapes, started near their best fit."""
    components, parameters = _read(channel, context)
    runaway = _runaway_tails(channel, context, components)
    if runaway:
        components, parameters = _read(channel, context, runaway)
    for name in runaway:
        context.note(
            f"The yield of {name!r} in channel {channel.name!r} counts only the range: its fitted "
            "tail falls too slowly to be continued outside."
        )
    return started(channel, context, components, parameters)


def _read(
    channel: ShapeChannel, context: Context, in_range: Collection[str] = ()
) -> tuple[tuple[Component, ...], dict[str, Parameter]]:
    """The components and their parameters. The yields of ``in_range`` count only the range."""
    reader = _Reader(channel, context)
    components = []
    for name, sample in channel.shapes.items():
        with _about(name):
            counted = name in in_range or bool(sample.yield_in_range)
            components.append(reader.component(name, sample, counted))
    for component in components:
        with _about(component.name):
            reader.declare_the_rest(component)
    parameters = {name: context.signed(each) for name, each in reader.parameters.items()}
    return tuple(components), parameters


def _runaway_tails(
    channel: ShapeChannel, context: Context, components: tuple[Component, ...]
) -> list[str]:
    """The peaks whose fitted tails would put much of their yield outside the range."""
    tailed = [
        c
        for c in components
        if channel.shapes[c.name].yield_in_range is None
        and any(names_in(c.arguments[slot]) for slot in c.shape.tail_slots)
    ]
    if channel.blinded or not tailed:
        return []
    fitted, free = rough_fit(channel, context, *_read(channel, context, [c.name for c in tailed]))
    values = {name: np.full((1, 1), value) for name, value in fitted.items()}
    return [c.name for c in tailed if undue_inflation(c, channel.range, values, free)]


@contextlib.contextmanager
def _about(sample: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Sample {sample!r}: {error}") from None


class _Reader:
    """Makes the components of one channel, and declares their parameters."""

    def __init__(self, channel: ShapeChannel, context: Context) -> None:
        self.channel = channel
        self.context = context
        self.parameters: dict[str, Parameter] = {}

    def component(self, name: str, sample: ShapeSample, in_range: bool) -> Component:
        shape = self._shape(name, sample)
        given = dict(sample.arguments)
        if in_range and shape.peak:
            shape.count_in_range()
        keys = [_YIELD.name, *(slot.name for slot in shape.slots)]
        for key in given.keys() - keys:
            choices = nearest(key, [*keys, *_SETTINGS, *SampleSection.model_fields])
            raise InputError(f"its shape has no argument {key!r}. {choices}")
        if sample.factor or sample.templates:
            given.setdefault("yield", 1.0)
        # Names that the user wrote are kept; the others could clash between samples.
        written = isinstance(shape, FormulaShape | Morphing) or callable(sample.shape)
        prefix = f"{self.channel.name}_{name}_"
        size = self._quantity(given, _YIELD, _YIELD, prefix)
        arguments = tuple(
            self._quantity(given, slot, self._as_free(shape, i), "" if written else prefix)
            for i, slot in enumerate(shape.slots)
        )
        if isinstance(shape, Morphing):
            self._within_templates(arguments[0], shape)
        modifiers = self.channel.modifiers[name]
        unit = Channel("", np.ones(1), (Sample(name, np.ones(1), modifiers),))
        scaling = {*names_in(size), *parameter_names([unit])}
        for formula in scaling & self.context.formulas.keys():
            scaling.update(self.context.formulas[formula].names)
        signal = shape.peak or not scaling.isdisjoint(self.context.pois)
        return Component(name, shape, arguments, size, modifiers, signal)

    def _shape(self, name: str, sample: ShapeSample) -> Shape:
        if isinstance(sample.shape, str):
            return named_shape(sample.shape, self.channel.range, **sample.settings)
        if sample.shape is not None:
            return CallableShape(sample.shape)
        assert self.channel.edges is not None
        histograms = self.channel.histograms[name]
        if any(histogram.variances.any() for histogram in histograms.values()):
            self.context.note(f"The MC errors of the interpolated templates {name!r} are left out.")
        return Morphing(self.channel.edges, {m: h.values for m, h in histograms.items()})

    def _as_free(self, shape: Shape, i: int) -> Slot:
        """A slot with the start and bounds that suit this channel."""
        slot = shape.slots[i]
        (low, high) = self.channel.range
        if isinstance(shape, Morphing):
            return slot._replace(low=float(shape.masses[0]), high=float(shape.masses[-1]))
        if shape.peak and i == 0:
            return Slot(slot.name, (low + high) / 2, low, high)
        if shape.peak and slot.name in ("sigma", "width"):
            # A peak of no width on one event has an infinite likelihood.
            least = 1e-5 * (high - low) if i == 1 else 0.0
            return Slot(slot.name, (high - low) / 20, least, high - low)
        return slot

    def _quantity(self, given: Mapping[str, Any], slot: Slot, free: Slot, prefix: str) -> Quantity:
        quantity = (
            _parsed(slot.name, given[slot.name]) if slot.name in given else prefix + slot.name
        )
        if isinstance(quantity, str):
            self.parameters.setdefault(quantity, Parameter(quantity, *free[1:]))
        elif isinstance(quantity, float) and quantity < slot.low:
            raise InputError(f"{slot.name!r} is {quantity:g}. Make it at least {slot.low:g}.")
        return quantity

    def _within_templates(self, mass: Quantity, shape: Morphing) -> None:
        low, high = shape.masses[[0, -1]]
        asked = [mass] if isinstance(mass, float) else []
        for name in names_in(mass):
            settings = self.context.parameters.get(name)
            if settings and (name == mass or name in self.context.search_over):
                asked += settings.range or [settings.start_or(low)]
        if asked and (min(asked) < low or max(asked) > high):
            raise InputError(
                f"its templates reach from {low:g} to {high:g}, but its mass goes beyond. "
                "Narrow the range of the mass, or add templates."
            )

    def declare_the_rest(self, component: Component) -> None:
        """Declare what only formulas name. An unlisted name is taken for a slip of the pen."""
        context = self.context
        nothing = self.channel.observed
        units = [Sample("", nothing, modifiers) for modifiers in self.channel.modifiers.values()]
        shared = {*parameter_names([Channel("", nothing, (*self.channel.templates, *units))])}
        listed = {*context.parameters, *context.pois, *context.search_over}
        for name in (*names_in(component.size), *component.shape_names):
            if name in self.parameters or name in shared:
                continue
            if name not in listed:
                raise InputError(
                    f"{name!r} is no parameter. List it under 'parameters', with its start value "
                    f"or constraint. {nearest(name, [*listed, *self.parameters, *shared])}"
                )
            # An asymmetry starts in the middle, since 1 would empty one of its samples.
            shifts_yield = name in names_in(component.size) and context.role(name) is Role.OTHER
            self.parameters[name] = Parameter(name, 1.0)
            if shifts_yield and _is_positive_without(component.size, name):
                self.parameters[name] = Parameter(name, 0.0)


def _is_positive_without(size: Quantity, name: str) -> bool:
    """Whether a yield is positive with this parameter at 0 and the others at 1."""
    values = {each: np.full((1, 1), float(each != name)) for each in names_in(size)}
    return bool(0 < evaluate(size, values, 1)[0].item() < np.inf)


def _parsed(key: str, given: Any) -> Quantity:
    quantity = given
    if isinstance(given, str):
        if given.strip().isidentifier() and given.strip() != "pi":
            return given.strip()
        formula = Formula(given)
        if formula.names:
            return formula
        quantity = float(formula({}))
    number = isinstance(quantity, numbers.Real) and not isinstance(quantity, bool)
    if number and abs(quantity) < 1e300:
        return float(quantity)
    raise InputError(
        f"{key!r} should be a finite number, a parameter's name or a formula, not {given!r:.60}. "
        "Ranges and start values go under 'parameters'."
    )
