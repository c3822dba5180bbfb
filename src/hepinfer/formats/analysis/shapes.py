"""From samples with a ``shape`` or ``templates`` to their densities and parameters."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.sections import (
    Number,
    Positive,
    SampleSection,
    Source,
    Sources,
    Text,
)
from hepinfer.formats.analysis.signs import Role
from hepinfer.inputs.histogram import Histogram
from hepinfer.model.formula import Formula
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.base import Shape, Slot
from hepinfer.model.shapes.catalogue import MAX_DEGREE, named_shape
from hepinfer.model.shapes.spectrum import evaluate
from hepinfer.model.specification import (
    Density,
    Factor,
    Normalisation,
    Observable,
    Quantity,
    Sample,
    ShapeSample,
    default_name,
    modifier_names,
    names_below,
    names_in,
)

if TYPE_CHECKING:
    from hepinfer.formats.analysis.parameters import Parameters

Modifiers = tuple[Factor | Normalisation, ...]

_SETTINGS = ("degree", "energy", "tail", "formula")
_YIELD = Slot("yield", 1.0, 0.0)


def _name_or_function(given: Any) -> Any:
    if isinstance(given, str) or callable(given):
        return given
    raise ValueError("should be the name of a shape, such as gaussian, or a Python function")


class ShapeSection(SampleSection):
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


@contextlib.contextmanager
def _about(sample: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Sample {sample!r}: {error}") from None


class ShapeReader:
    """Describes the shapes of one channel, and declares their parameters.

    Parameters
    ----------
    channel, observable
        The channel's name and variable.
    parameters
        The file's parameters, to which those of the shapes are added.
    """

    def __init__(self, channel: str, observable: Observable, parameters: Parameters) -> None:
        self.channel = channel
        self.observable = observable
        self.span = (observable.low, observable.high)
        self.context = parameters.context
        self._parameters = parameters
        self._declared: dict[str, Parameter] = {}

    def samples(
        self,
        sections: Mapping[str, ShapeSection],
        modifiers: Mapping[str, Modifiers],
        histograms: Mapping[str, Mapping[float, Histogram]],
        templates: Sequence[Sample],
    ) -> tuple[ShapeSample, ...]:
        """The samples that have a shape.

        Parameters
        ----------
        sections, modifiers, histograms
            For each sample: its keys, its factors and systematics, and what its `sources` gave.
        templates
            The channel's other samples, whose parameters formulas may use.
        """
        samples = []
        for name, section in sections.items():
            with _about(name):
                samples.append(self._sample(name, section, modifiers[name], histograms[name]))
        all_modifiers = [*modifiers.values(), *(template.modifiers for template in templates)]
        shared = {name for each in all_modifiers for name in modifier_names(each)}
        for sample in samples:
            with _about(sample.name):
                self._declare_the_rest(sample, shared)
        self._parameters.add(
            replace(self.context.signed(parameter), start_is_guess=True, range_is_default=True)
            for parameter in self._declared.values()
        )
        return tuple(samples)

    def _sample(
        self,
        name: str,
        section: ShapeSection,
        modifiers: Modifiers,
        histograms: Mapping[float, Histogram],
    ) -> ShapeSample:
        density = self._form(name, section, histograms)
        shape = named_shape(density.kind, self.span, **density.settings)
        normalisation: Literal["usual", "range", "own"] = "usual"
        if shape.peak and section.yield_in_range is not None:
            normalisation = "range" if section.yield_in_range else "own"
        if normalisation == "range":
            shape.count_in_range()

        given = dict(section.arguments)
        keys = [_YIELD.name, *(slot.name for slot in shape.slots)]
        if unknown := given.keys() - keys:
            key = min(unknown)
            choices = nearest(key, [*keys, *_SETTINGS, *SampleSection.model_fields])
            raise InputError(f"its shape has no argument {key!r}. {choices}")
        if section.factor or section.templates:
            given.setdefault("yield", 1.0)
        # Names that the user wrote are kept; the others could clash between samples.
        keeps_names = density.kind in ("formula", "function", "morphing")
        prefix = default_name(self.channel, name, "")
        size = self._quantity(given, _YIELD, _YIELD, prefix)
        masses = sorted(histograms)
        arguments = {
            slot.name: self._quantity(
                given, slot, self._as_free(shape, i, masses), "" if keeps_names else prefix
            )
            for i, slot in enumerate(shape.slots)
        }
        if masses:
            self._check_within_templates(arguments["mass"], masses[0], masses[-1])

        scaling = names_below([*names_in(size), *modifier_names(modifiers)], self.context.formulas)
        signal = shape.peak or not set(scaling).isdisjoint(self.context.pois)
        density = replace(density, arguments=arguments)
        return ShapeSample(name, density, size, modifiers, normalisation, signal)

    def _form(
        self, name: str, section: ShapeSection, histograms: Mapping[float, Histogram]
    ) -> Density:
        """The sample's density, as yet without arguments."""
        if isinstance(section.shape, str):
            return Density(section.shape, settings=section.settings)
        if section.shape is not None:
            return Density("function", settings={"function": section.shape})
        if any(histogram.variances.any() for histogram in histograms.values()):
            self.context.note(f"The MC errors of the interpolated templates {name!r} are left out.")
        templates = {mass: histogram.values for mass, histogram in histograms.items()}
        settings = {"edges": self.observable.template_bins, "templates": templates}
        return Density("morphing", settings=settings)

    def _as_free(self, shape: Shape, i: int, masses: Sequence[float]) -> Slot:
        """A slot with the start and bounds that suit this channel."""
        slot = shape.slots[i]
        low, high = self.span
        if masses:
            return slot._replace(low=masses[0], high=masses[-1])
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
            self._declared.setdefault(quantity, Parameter(quantity, *free[1:]))
        elif isinstance(quantity, float) and quantity < slot.low:
            raise InputError(f"{slot.name!r} is {quantity:g}. Make it at least {slot.low:g}.")
        return quantity

    def _check_within_templates(self, mass: Quantity, low: float, high: float) -> None:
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

    def _declare_the_rest(self, sample: ShapeSample, shared: Collection[str]) -> None:
        """Declare what only formulas name. An unlisted name is taken for a slip of the pen."""
        context = self.context
        listed = {*context.parameters, *context.pois, *context.search_over}
        for name in (*names_in(sample.size), *sample.density.names):
            if name in self._declared or name in shared:
                continue
            if name not in listed:
                raise InputError(
                    f"{name!r} is no parameter. List it under 'parameters', with its start value "
                    f"or constraint. {nearest(name, [*listed, *self._declared, *shared])}"
                )
            # An asymmetry starts in the middle, since 1 would empty one of its samples.
            shifts_yield = name in names_in(sample.size) and context.role(name) is Role.OTHER
            starts_at_zero = shifts_yield and _is_positive_without(sample.size, name)
            self._declared[name] = Parameter(name, 0.0 if starts_at_zero else 1.0)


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
