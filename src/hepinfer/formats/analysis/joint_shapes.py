"""From samples in several variables to their densities and parameters."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.parameters import Parameters
from hepinfer.formats.analysis.shape_schema import DensitySection, ShapeSection
from hepinfer.formats.analysis.shapes import Modifiers, ShapeReader
from hepinfer.formats.analysis.tabulated import DensityTable
from hepinfer.inputs.histogram import Histogram
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.base import Shape
from hepinfer.model.shapes.catalogue import named_shape
from hepinfer.model.shapes.graph import shape_of
from hepinfer.model.specification import Density, Observable, ShapeSample, names_in

# A shape calls its own variable x, so another column of that name takes this one in its formula.
_OTHER_X = "x__"


class JointReader(ShapeReader):
    """Describes the shapes of a channel whose densities say which variables they are of.

    Each part is read as in one variable, within the range of its own.

    Parameters
    ----------
    channel, observables, parameters
        The channel's name, its variables and then its conditional columns, and the file's
        parameters.
    tables
        The densities that come from sources, by the ``id`` of their sections.
    """

    def __init__(
        self,
        channel: str,
        observables: Sequence[Observable],
        parameters: Parameters,
        tables: Mapping[int, DensityTable],
    ) -> None:
        super().__init__(channel, observables[0], parameters, tables)
        self.columns = {each.name: each for each in observables}
        self.variables = [each.name for each in observables if not each.conditional]
        self._inherited: tuple[str, ...] = (self.variables[0],)

    def _sample(
        self,
        name: str,
        section: ShapeSection,
        modifiers: Modifiers,
        histograms: Mapping[float, Histogram],
    ) -> ShapeSample:
        if len(self.columns) > 1 and (section.templates or section.yield_in_range is False):
            key = "'templates'" if section.templates else "'yield_in_range: false'"
            raise InputError(f"{key} needs a channel of one variable. Remove it.")
        sample = super()._sample(name, section, modifiers, histograms)
        return replace(sample, normalisation="range") if len(self.columns) > 1 else sample

    def _form(self, section: DensitySection, name: str = "") -> Density:
        outer = self._inherited
        self._inherited = own = self._variables_of(section) or outer
        form = super()._form(section, name)
        self._inherited = outer
        if form.parts:
            own = tuple(dict.fromkeys(name for part in form.parts for name in part.observables))
        elif form.kind == "formula" and section.formula:
            form = replace(form, settings={**form.settings, "formula": self._in_x(section, own)})
        elif form.kind == "function":
            slots = shape_of(form, self.span).slots
            pairs = zip(slots, own[1:], strict=False)
            section.arguments.update({slot.name: column for slot, column in pairs})
        return replace(form, observables=own)

    def _variables_of(self, section: DensitySection) -> tuple[str, ...]:
        """What a section says that it describes. Those keys are no arguments of its shape."""
        given = [section.arguments.pop(key, None) for key in ("variable", "variables")]
        names = [n for each in given if each for n in (each if type(each) is list else [each])]
        for name in names:
            if name not in self.variables:
                raise InputError(
                    f"{name!r:.60} is none of the channel's 'variables'. "
                    + nearest(str(name), self.variables)
                )
        if all(given) or len(set(names)) < len(names):
            raise InputError("it names a variable twice. Give 'variable' or 'variables', once.")
        return tuple(names)

    def _in_x(self, section: DensitySection, own: Sequence[str]) -> str:
        """A formula with its first variable as x. Any other column is then one of its slots."""
        text = section.formula or ""
        names = set(Formula(text).names)
        renamed = {own[0]: "x"}
        if "x" in self.columns and own[0] != "x" and "x" in names:
            renamed["x"] = _OTHER_X
            section.arguments[_OTHER_X] = "x"
        elif "x" in names and len(own) == 1:
            names.add(own[0])
        elif "x" in names and own[0] != "x":
            raise InputError(f"its formula has an x. Call its variables {' and '.join(own)}.")
        if own[0] not in names and len(names):
            raise InputError(
                f"its formula does not use {own[0]!r}. Give the 'variable' or 'variables' that it "
                "describes."
            )
        return re.sub(r"(?<![\w.])[A-Za-z_]\w*", lambda name: renamed.get(name[0], name[0]), text)

    def _shape(self, form: Density) -> Shape:
        if len(form.observables) < 2 or not form.parts:
            if form.observables:
                self._use(form.observables[0])
            return shape_of(form, self.span)
        # Only its slots matter here, and those of each part must suit that part's range.
        parts = [self._shape(part) for part in form.parts]
        self._use(form.observables[0])
        return named_shape(form.kind, self.span, **form.settings, parts=parts)

    def _use(self, variable: str) -> None:
        self.observable = self.columns[variable]
        self.span = (self.observable.low, self.observable.high)

    def _with_arguments(self, form: Density, shape: Shape, *others: Any, **named: Any) -> Density:
        if form.observables:
            self._use(form.observables[0])
        return super()._with_arguments(form, shape, *others, **named)

    def _declare_the_rest(self, sample: ShapeSample, shared: Collection[str]) -> None:
        columns = list(self.columns) if len(self.columns) > 1 else []
        for name in columns:
            self._declared.pop(name, None)
            if name in names_in(sample.size):
                raise InputError(
                    f"its yield uses the column {name!r}, but is one number for all events. Move "
                    "the column into the shape."
                )
            if name in (*shared, *self.context.parameters, *self.context.search_over):
                raise InputError(f"{name!r} is both a column and a parameter. Rename one.")
        super()._declare_the_rest(sample, {*shared, *columns})
