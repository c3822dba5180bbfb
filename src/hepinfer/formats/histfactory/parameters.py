"""The parameters of a HistFactory measurement, with ROOT's names, ranges and constraints."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.checks import check_parameters
from hepinfer.formats.histfactory.document import XmlNode
from hepinfer.formats.root_formula import root_formula
from hepinfer.model.formula import Formula
from hepinfer.model.parameters import Constraint, GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import BinFactors, Factor
from hepinfer.numerics.arrays import Array
from hepinfer.runtime.validation import LARGEST

# ROOT's defaults and ranges.
_DEFAULT_LUMI = "1"
_DEFAULT_LUMI_ERROR = "0.1"
_LUMI_RANGE = 10.0  # times its nominal value
_ALPHA_RANGE = 5.0  # ± this, for the parameter of a systematic
_BETA_RANGE = 10.0  # upper bound under a Gamma constraint
_GAMMA_SIGMAS = 5.0  # upper bound of a per-bin factor, in its errors above 1
_SHAPE_FACTOR_RANGE = 1000.0  # upper bound of a free per-bin factor
# Of several terms for one systematic, ROOT heeds the first of these.
_TERM_TYPES = ("NoConstraint", "Gamma", "LogNormal", "Uniform", "Gaussian")


class MeasurementParameters:
    """Declares parameters as the elements name them. As in ROOT, the first to do so decides.

    Attributes
    ----------
    declared, formulas
        The parameters and functions so far.
    lumi
        The nominal luminosity.
    notes
        What the reader of a result should know.
    """

    def __init__(self, measurement: XmlNode, functions: list[XmlNode]) -> None:
        self.measurement = measurement
        self.declared: dict[str, Parameter] = {}
        self.formulas: dict[str, Formula] = {}
        self.notes: list[str] = []
        self._terms: dict[str, dict[str, XmlNode]] = {}
        self._gamma_channels: dict[str, str] = {}
        self._constant_gammas: set[str] = set()
        for function in functions:
            self._add_function(function)
        self.lumi = measurement.number("Lumi", _DEFAULT_LUMI)
        self._add_lumi()
        for term in measurement.children("ConstraintTerm"):
            self._add_term(term)

    def _declare(self, parameter: Parameter) -> str:
        """A parameter that exists keeps its range, but takes on a constraint if it has none."""
        check_parameters(len(self.declared), self.measurement.place)
        first = self.declared.setdefault(parameter.name, parameter)
        if first.constraint is None and parameter.constraint is not None:
            self.declared[first.name] = replace(first, constraint=parameter.constraint)
        return first.name

    def _add_lumi(self) -> None:
        node = self.measurement
        error = self.lumi * node.number("LumiRelErr", _DEFAULT_LUMI_ERROR)
        if self.lumi <= 0 or error < 0:
            raise node.error("Lumi and LumiRelErr cannot be negative. Correct them.")
        if not node.text("LumiRelErr", ""):
            self.notes.append(
                f"{node.place}: without LumiRelErr, the luminosity has ROOT's default uncertainty "
                'of 10%. Write LumiRelErr="0" for none.'
            )
        constraint = GaussianConstraint(self.lumi, error) if error else None
        self._declare(Parameter("Lumi", self.lumi, 0.0, _LUMI_RANGE * self.lumi, False, constraint))
        if not error:
            self.declared["Lumi"] = replace(self.declared["Lumi"], fixed=True)

    def _add_function(self, node: XmlNode) -> None:
        dependents = node.text("Dependents")
        for name, numbers in re.findall(r"(\w+) ?\[([^\[\]]*)\]", dependents):
            try:
                values = [float(part) for part in numbers.split(",")]
                start = (values[0] + values[1]) / 2 if len(values) == 2 else values[0]
                low, high = values[-2:] if len(values) > 1 else (start, start)
                self._declare(Parameter(name, start, low, high, low == high, high_is_hint=True))
            except (ValueError, InputError):
                raise node.error(
                    f"cannot read {name}[{numbers}]. Write NAME[START,LOW,HIGH]."
                ) from None
        arguments = re.sub(r"\[[^\[\]]*\]|\s", "", dependents).split(",")
        expression = node.text("Expression")
        try:
            formula, notes = root_formula(expression, arguments)
        except InputError as error:
            raise node.error(str(error)) from None
        if self.formulas.setdefault(node.text("Name"), formula) != formula:
            raise node.error("another function has this name. Rename one.")
        self.notes += [f"{node.place}: {note}" for note in notes]

    def _add_term(self, term: XmlNode) -> None:
        kind = term.choice("Type", _TERM_TYPES)
        if kind == "NoConstraint" and term.number("RelativeUncertainty", "0") != 0:
            self.notes.append(
                f"{term.place}: as in ROOT, NoConstraint has no effect beside a "
                "RelativeUncertainty. Remove that attribute to drop the OverallSys."
            )
            return
        for name in term.names:
            self._terms.setdefault(name, {})[kind] = term

    def norm_factor(self, node: XmlNode) -> Factor:
        """The modifier of a ``NormFactor``.

        Parameters
        ----------
        node
            The element.
        """
        name = node.text("Name")
        low = node.number("Low")
        high = node.number("High")
        if low > high:
            raise node.error("Low is above High. Swap them.")
        if name not in self.formulas:
            start = min(max(node.number("Val"), low), high)
            self._declare(Parameter(name, start, low, high, low == high, high_is_hint=True))
        if node.flag("Const", "False") and not self._is_set_constant(name):
            self.notes.append(
                f"As in ROOT, Const has no effect on the NormFactor {name!r}. To fix it, add "
                f'<ParamSetting Const="True">{name}</ParamSetting> to the measurement.'
            )
        return Factor(name)

    def _is_set_constant(self, name: str) -> bool:
        settings = self.measurement.children("ParamSetting")
        return any(name in node.names and _is_constant(node) for node in settings)

    def alpha(self, name: str) -> str:
        """The parameter of a systematic. Of the constraint terms, only Uniform concerns it.

        Parameters
        ----------
        name
            The systematic's name in the XML.
        """
        constraint = None if "Uniform" in self._terms.get(name, ()) else GaussianConstraint()
        alpha = Parameter(f"alpha_{name}", 0.0, -_ALPHA_RANGE, _ALPHA_RANGE, False, constraint)
        return self._declare(alpha)

    def overall(self, name: str) -> str | None:
        """What interpolates an ``OverallSys``: a parameter, a formula, or nothing if dropped.

        Parameters
        ----------
        name
            The systematic's name in the XML.
        """
        terms = self._terms.get(name, {})
        kind = next((kind for kind in _TERM_TYPES if kind in terms), None)
        if kind == "NoConstraint":
            self.notes.append(
                f"As in ROOT, NoConstraint drops the OverallSys {name!r}. Uniform lets it float."
            )
            return None
        if kind not in ("Gamma", "LogNormal"):
            return self.alpha(name)
        width = terms[kind].number("RelativeUncertainty")
        if width < 1 / LARGEST:
            raise terms[kind].error(f"{kind} needs a positive RelativeUncertainty. Give one.")
        if kind == "Gamma":
            constraint = PoissonConstraint(width**-2, width**-2)
            beta = Parameter(f"beta_{name}", 1.0, 0.0, _BETA_RANGE, constraint=constraint)
            formula = Formula(f"(@0 - 1) / {width!r}", [self._declare(beta)])
        else:
            formula = Formula(f"({1 + width!r}^@0 - 1) / {width!r}", [self.alpha(name)])
        self.formulas[f"alphaOfBeta_{name}"] = formula
        return f"alphaOfBeta_{name}"

    def shape(self, name: str) -> str:
        """The parameter of a ``HistoSys``.

        Parameters
        ----------
        name
            The systematic's name in the XML.
        """
        for kind in self._terms.get(name, {}).keys() & {"NoConstraint", "Gamma", "LogNormal"}:
            self.notes.append(
                f"As in ROOT, {kind} does not concern the HistoSys {name!r}, which keeps the "
                f"Gaussian parameter alpha_{name}."
            )
        return self.alpha(name)

    def shape_factor(self, names: list[str], starts: Array, *, fixed: bool) -> BinFactors:
        """The free factors of a ``ShapeFactor``.

        Parameters
        ----------
        names
            The parameter of each bin.
        starts
            Their start values.
        fixed
            Whether they are constant.
        """
        for name, start in zip(names, np.clip(starts, 0, _SHAPE_FACTOR_RANGE), strict=True):
            self._declare(Parameter(name, float(start), 0.0, _SHAPE_FACTOR_RANGE, fixed))
        return BinFactors(tuple(names))

    def gammas(
        self, names: list[str], relative: Array, kind: str, channel: str, group: str | None = None
    ) -> BinFactors:
        """Constrained factors with these ``relative`` errors; a bin without error has none.

        Samples that use one name share the factors. ROOT gives each its first constraint. The
        first channel that has it decides the rest: the last range there, and constant if any
        error there is 0.

        Parameters
        ----------
        names
            The parameter of each bin.
        relative
            The relative error of each bin.
        kind
            ``Gaussian`` or ``Poisson``.
        channel
            The channel that uses them here.
        group
            The group in which impacts list them.
        """
        for name, width in zip(names, relative.tolist(), strict=True):
            if self._gamma_channels.setdefault(name, channel) != channel:
                continue
            if width <= 0:
                self._constant_gammas.add(name)
            elif name not in self._constant_gammas:
                high = 1 + _GAMMA_SIGMAS * width
                constraint = _gamma_constraint(kind, width)
                self._declare(Parameter(name, 1.0, 0.0, high, False, constraint, group))
                if self.declared[name].start <= high:
                    self.declared[name] = replace(self.declared[name], high=high)
            if name in self._constant_gammas and name in self.declared:
                self.declared[name] = replace(self.declared[name], fixed=True)
        return BinFactors(tuple(name if name in self.declared else None for name in names))

    def apply_settings(self) -> None:
        """The measurement's values and constant parameters."""
        for node in self.measurement.children("ParamSetting"):
            if node.flag("Const", "False") and not _is_constant(node):
                self.notes.append(
                    f"{node.place}: as in ROOT, Const={node.text('Const')!r} fixes nothing. "
                    'Write Const="True".'
                )
            for name in node.names:
                self._apply_setting(node, name)

    def _apply_setting(self, node: XmlNode, name: str) -> None:
        measured = "Lumi" if name == "nominalLumi" else name.removeprefix("nom_")
        if name in self.declared:
            old = self.declared[name]
            start = node.number("Val", repr(old.start))
            self.declared[name] = replace(
                old,
                start=start,
                low=min(old.low, start),
                high=max(old.high, start),
                fixed=old.fixed or _is_constant(node),
            )
        elif measured in self.declared and (constraint := self.declared[measured].constraint):
            moved = replace(constraint, observed=node.number("Val", repr(constraint.observed)))
            if not moved.usable:
                raise node.error(f"{name!r} is a count. Give it a value of at least 0.")
            self.declared[measured] = replace(self.declared[measured], constraint=moved)
        else:  # ROOT goes on too
            self.notes.append(f"ParamSetting names {name!r}, which the model does not have.")


def _is_constant(setting: XmlNode) -> bool:
    """ROOT heeds this one spelling."""
    return setting.text("Const", "") == "True"


def _gamma_constraint(kind: str, width: float) -> Constraint:
    if kind == "Poisson":
        return PoissonConstraint(width**-2, width**-2)
    return GaussianConstraint(1.0, width)
