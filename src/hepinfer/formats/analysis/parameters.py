"""The parameters of an analysis: their defaults, and the file's settings on top."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.document import Document, Place
from hepinfer.formats.analysis.schema import Analysis
from hepinfer.formats.analysis.sections import ParameterSection
from hepinfer.formats.analysis.signs import Role
from hepinfer.formats.checks import check_parameters
from hepinfer.model.parameters import GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import Factor

_BIN = re.compile(r"\[\d+\]$")


def select(pattern: str, names: Collection[str], what: str) -> list[str]:
    """The names that a name, a per-bin parameter's stem or a pattern with ``*`` stands for."""
    if pattern in names:
        return [pattern]
    matches = re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern))).match
    if found := [name for name in names if matches(name) or matches(_BIN.sub("", name))]:
        return found
    raise InputError(f"There is no {what} {pattern!r}. {nearest(pattern, names)}")


class Parameters:
    """Parameters by name, as samples declare them."""

    def __init__(self, document: Document, context: Context) -> None:
        self.document = document
        self.context = context
        self.declared: dict[str, Parameter] = {}
        self.factors: dict[str, None] = {}
        self._systematics: dict[str, None] = {}
        self._in_formulas: dict[str, tuple[str, Place]] = {}

    def add(self, parameters: Iterable[Parameter]) -> None:
        """Declare parameters. A name that is already declared is shared."""
        for parameter in parameters:
            self.declared.setdefault(parameter.name, parameter)
        check_parameters(len(self.declared), "In all")

    def factor(self, text: str, place: Place) -> Factor:
        """A free factor, or a formula of parameters."""
        text = text.strip()
        if text.isidentifier():
            self._claim(text, self.factors, self._systematics)
            self.add([Parameter(text, 1.0, 0.0)])
            return Factor(text)
        from hepinfer.model.formula import Formula

        formula = self.context.formulas.get(text) or Formula(text)
        if not formula.names:
            raise InputError(f"The factor {text!r} is a constant. Give it as the source's 'scale'.")
        self.context.formulas[text] = formula
        for name in formula.names:
            self._in_formulas.setdefault(name, (text, place))
        return Factor(text)

    def systematic(self, name: str, group: str | None) -> None:
        """A nuisance parameter with a unit Gaussian constraint."""
        self._claim(name, self._systematics, self.factors)
        known = self.declared.get(name)
        if known and known.group and group and known.group != group:
            raise InputError(f"{name!r} is already in the group {known.group!r}. Choose one group.")
        group = group or (known.group if known else None)
        self.declared[name] = Parameter(name, constraint=GaussianConstraint(), group=group)

    def _claim(self, name: str, role: dict[str, None], other: dict[str, None]) -> None:
        if name in other:
            raise InputError(f"{name!r} names both a free factor and a systematic. Rename one.")
        role[name] = None

    def close_formulas(self) -> None:
        """Declare what only formulas use, once every channel is built."""
        for name, (text, place) in self._in_formulas.items():
            known = [*self.context.pois, *self.context.parameters]
            # Otherwise a factor named `k-ttbar` would silently be a difference.
            if name not in self.declared and name not in known:
                raise self.document.error(
                    place,
                    f"The factor {text!r} is read as a formula, but {name!r} is no parameter. "
                    "List it under 'parameters', or use only letters, digits and _ in a name.",
                )
            self.add([Parameter(name, 1.0)])

    def apply_roles(self) -> None:
        """Give the channels' parameters the default bounds of their roles; see `Role`."""
        for name, parameter in self.declared.items():
            role = self.context.role(name)
            if role is not None:
                signed = self.context.signed(parameter)
                is_signal = role in (Role.STRENGTH, Role.SQUARED)
                self.declared[name] = replace(signed, measured=not is_signal)
            elif name in self.context.pois and parameter.low < 0:  # a systematic, for example
                self.declared[name] = replace(parameter, measured=True)

    def settled(self, analysis: Analysis) -> tuple[Parameter, ...]:
        """The parameters with the file's ``groups`` and ``parameters`` applied."""
        spellings: dict[str, str] = {}
        for name in (*self.factors, *self._systematics):
            other = spellings.setdefault(name.casefold(), name)
            if other != name:
                self.context.note(f"{other!r} and {name!r} are two independent parameters.")
        found = dict(self.declared)
        for group, patterns in analysis.groups.items():
            for index, pattern in enumerate(patterns):
                with self.document.at("groups", group, index):
                    for name in select(pattern, found, "parameter"):
                        found[name] = replace(found[name], group=group)
        for pattern, settings in analysis.parameters.items():
            with self.document.at("parameters", pattern):
                for name in select(pattern, found, "parameter"):
                    found[name] = _configured(found[name], settings)
        return tuple(found.values())


def _configured(parameter: Parameter, settings: ParameterSection) -> Parameter:
    low, high = settings.range or (parameter.low, parameter.high)
    constraint = parameter.constraint
    if settings.gaussian:
        constraint = GaussianConstraint(settings.gaussian.mean, settings.gaussian.sigma)
    if settings.poisson:
        constraint = PoissonConstraint(settings.poisson.count, settings.poisson.tau)
        low = max(low, 0.0)
    start = settings.model_copy(update={"range": (low, high)}).start_or(parameter.start)
    return replace(
        parameter,
        start=start,
        low=low,
        high=high,
        fixed=parameter.fixed if settings.fixed is None else settings.fixed,
        constraint=constraint,
        group=settings.group or parameter.group,
        high_is_hint=parameter.high_is_hint and not settings.range,
        start_is_guess=parameter.start_is_guess and settings.start is None and constraint is None,
        range_is_default=parameter.range_is_default and not settings.range,
    )
