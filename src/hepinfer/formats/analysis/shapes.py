"""From samples with a ``shape`` or ``templates`` to their densities and parameters."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.parameters import Parameters
from hepinfer.formats.analysis.shape_schema import SETTINGS, DensitySection, ShapeSection
from hepinfer.formats.analysis.signs import Role
from hepinfer.formats.analysis.tabulated import DensityTable
from hepinfer.inputs.histogram import Histogram
from hepinfer.model.formula import Formula
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.base import Shape, Slot
from hepinfer.model.shapes.catalogue import setting_names
from hepinfer.model.shapes.decay import MIXING
from hepinfer.model.shapes.graph import part_span, shape_of, smears
from hepinfer.model.shapes.spectrum import evaluate
from hepinfer.model.specification import (
    Density,
    Factor,
    Normalisation,
    Observable,
    Sample,
    ShapeSample,
    names_in,
)
from hepinfer.model.specification.shapes import Interval, Quantity, default_name
from hepinfer.model.specification.templates import modifier_names
from hepinfer.model.specification.whole import names_below

Modifiers = tuple[Factor | Normalisation, ...]

_YIELD = Slot("yield", 1.0, 0.0)
# By default an exponential in a sum falls by at most so many factors of e across the range. One
# that the data hardly needs would else shrink onto the outermost event.
_MOST_FOLDINGS = 200.0


@contextlib.contextmanager
def _about(what: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{what} {name!r}: {error}") from None


class ShapeReader:
    """Describes the shapes of one channel, and declares their parameters.

    Parameters
    ----------
    channel, observable
        The channel's name and variable.
    parameters
        The file's parameters, to which those of the shapes are added.
    tables
        The densities that come from sources, by the ``id`` of their sections.
    """

    def __init__(
        self,
        channel: str,
        observable: Observable,
        parameters: Parameters,
        tables: Mapping[int, DensityTable] | None = None,
    ) -> None:
        self._tables = tables or {}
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
            with _about("Sample", name):
                samples.append(self._sample(name, section, modifiers[name], histograms[name]))
        all_modifiers = [*modifiers.values(), *(template.modifiers for template in templates)]
        shared = {name for each in all_modifiers for name in modifier_names(each)}
        for sample in samples:
            with _about("Sample", sample.name):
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
        form = self._morphing(name, histograms) if section.templates else self._form(section)
        shape = self._shape(form)
        normalisation: Literal["usual", "range", "own"] = "usual"
        if form.parts and section.yield_in_range is False:
            raise InputError(
                f"the yield of a {form.kind} always counts the events in the range. Remove "
                "'yield_in_range: false', or give each peak a sample of its own."
            )
        if shape.peak and not form.parts and section.yield_in_range is not None:
            normalisation = "range" if section.yield_in_range else "own"
        if form.kind == "choice":  # the yield means the same whichever part is chosen
            normalisation = "range"
        if normalisation == "range":
            shape.count_in_range()

        given = dict(section.arguments)
        if section.factor or section.templates:
            given.setdefault("yield", 1.0)
        prefix = default_name(self.channel, name, "")
        size = self._quantity(given, _YIELD, _YIELD, prefix)
        density = self._with_arguments(form, shape, section, prefix, _YIELD.name)
        scaling = names_below([*names_in(size), *modifier_names(modifiers)], self.context.formulas)
        signal = not set(scaling).isdisjoint(self.context.pois)
        return ShapeSample(name, density, size, modifiers, normalisation, signal)

    def _shape(self, form: Density) -> Shape:
        return shape_of(form, self.span)

    def _morphing(self, name: str, histograms: Mapping[float, Histogram]) -> Density:
        if any(histogram.variances.any() for histogram in histograms.values()):
            self.context.note(f"The MC errors of the interpolated templates {name!r} are left out.")
        templates = {mass: histogram.values for mass, histogram in histograms.items()}
        settings = {"edges": self.observable.template_bins, "templates": templates}
        return Density("morphing", settings=settings)

    def _form(self, section: DensitySection, name: str = "") -> Density:
        """The density of a section, as yet without arguments."""
        if not isinstance(section.shape, str):
            return Density("function", settings={"function": section.shape}, name=name)
        if section.shape in ("function", "morphing"):
            raise InputError(
                f"{section.shape!r} is no shape's name. Give a function or 'templates'."
            )
        if table := self._tables.get(id(section)):
            if section.settings or section.parts:
                key = next(iter(section.settings), "parts")
                raise InputError(f"The shape {section.shape!r} has no {key!r}. Remove it.")
            self._parameters.add(table.parameters)
            return replace(table.density, name=name)
        own = setting_names(section.shape) & section.arguments.keys()  # those of a plugin's shape
        settings = section.settings | {key: section.arguments[key] for key in own}
        parts = []
        for key, part in section.parts.items():
            with _about("part", key):
                parts.append(self._form(part, key))
        if section.shape == "amplitudes":
            last = list(section.parts.values())[-1:]
            settings["complete"] = any("coefficient" in part.arguments for part in last)
        if section.shape == "decay":
            settings["mixing"] = not section.arguments.keys().isdisjoint(MIXING)
        return Density(section.shape, settings=settings, parts=tuple(parts), name=name)

    def _with_arguments(
        self,
        form: Density,
        shape: Shape,
        section: DensitySection,
        prefix: str,
        outer_key: str,
        smearing: Interval | None = None,
    ) -> Density:
        """A density with the arguments that its section gives, and free parameters for the rest.

        ``outer_key`` is the key of the section that belongs to what the density is a part of.
        ``smearing`` is the range of a resolution, if the density is one or lies in one.
        """
        is_table = id(section) in self._tables
        slots = () if shape.weight or is_table else shape.own_slots
        keys = [*filter(None, [outer_key]), *(slot.name for slot in slots)]
        if unknown := section.arguments.keys() - {*keys, *(() if is_table else form.settings)}:
            key = min(unknown)
            choices = nearest(key, [*keys, *SETTINGS, *type(section).model_fields])
            raise InputError(f"its shape has no argument {key!r}. {choices}")
        # Names that the user wrote are kept; the others could clash between samples.
        own_prefix = "" if form.kind in ("formula", "function", "morphing") else prefix
        masses = sorted(form.settings["templates"]) if form.kind == "morphing" else []
        arguments = dict(form.arguments)
        given = {**shape.defaults, **_left_out(form, section), **section.arguments}
        if smearing and shape.peak and not form.parts:
            given.setdefault(slots[0].name, 0.0)
        for i, slot in enumerate(slots):
            free = self._as_free(shape, i, masses)
            if form.kind == "exponential" and outer_key == "fraction":
                steepest = _MOST_FOLDINGS / (self.span[1] - self.span[0])
                free = slot._replace(low=-steepest, high=steepest)
            if smearing and shape.peak and not form.parts and i == 0:
                free = Slot(slot.name, 0.0, smearing[0] / 2, smearing[1] / 2)
            arguments[slot.name] = self._quantity(given, slot, free, own_prefix)
        if form.kind == "choice":
            self._declare_index(arguments["index"], tuple(section.parts))
        if masses:
            self._check_within_templates(arguments["mass"], masses[0], masses[-1])

        parts = []
        weights = list(shape.own_slots) if shape.weight else []
        for i, (part, part_shape) in enumerate(zip(form.parts, shape.parts, strict=True)):
            own_range = part_span(form, i, self.span) if smears(form, i) else smearing
            written = section.parts[part.name]
            part_prefix = f"{prefix}{part.name}_"
            with _about("part", part.name):
                parts.append(
                    self._with_arguments(
                        part, part_shape, written, part_prefix, shape.weight, own_range
                    )
                )
                if weights:
                    slot = weights.pop(0)
                    keyed = slot._replace(name=shape.weight)
                    weight = self._quantity(written.arguments, keyed, keyed, part_prefix)
                    arguments[slot.name] = weight
                elif shape.weight in written.arguments:
                    raise InputError(
                        f"the last part has what the others leave. Remove its {shape.weight!r}."
                    )
        return replace(form, arguments=arguments, parts=tuple(parts))

    def _declare_index(self, name: Quantity, functions: tuple[str, ...]) -> None:
        """Make a parameter the index of a choice. One that is shared takes the first names."""
        if not isinstance(name, str):
            raise InputError("'index' should be a name. Pick a function with --fix NAME=FUNCTION.")
        if not self._declared[name].choices:
            self._declared[name] = Parameter(
                name, 0.0, 0.0, len(functions) - 1.0, choices=functions
            )

    def _as_free(self, shape: Shape, i: int, masses: Sequence[float]) -> Slot:
        """A slot with the start and bounds that suit this channel."""
        slot = shape.own_slots[i]
        low, high = self.span
        if shape.parts:
            return slot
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
        elif isinstance(quantity, float) and slot.name == "fraction" and quantity > 1:
            raise InputError(f"'fraction' is {quantity:g}. Make it at most 1.")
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
        of_tables = {p.name for table in self._tables.values() for p in table.parameters}
        listed = {*context.parameters, *context.pois, *context.search_over}
        for name in (*names_in(sample.size), *sample.density.names):
            if name in self._declared or name in shared or name in of_tables:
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


def _left_out(form: Density, section: DensitySection) -> dict[str, float]:
    """The terms of mixing that a decay leaves out are absent, and not free."""
    if not (form.kind == "decay" and form.settings.get("mixing")):
        return {}
    given = section.arguments.keys()
    oscillates = not given.isdisjoint(("cos", "sin"))
    if "delta_m" in given and not oscillates:
        raise InputError("'delta_m' has no effect without 'cos' or 'sin'. Give one of them.")
    found = {"cosh": 1.0, "sinh": 0.0, "cos": 0.0, "sin": 0.0}
    if not oscillates:
        found["delta_m"] = 0.0
    if "sinh" not in given:
        found["delta_gamma"] = 0.0
    return found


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
