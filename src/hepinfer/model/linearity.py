"""Tells from a model's structure which parameters can give its likelihood several maxima.

A Poisson likelihood is concave in its rates. So a parameter is harmless while the rates follow a
straight line as it changes: where they are linear in it, or in its reciprocal, as in the formula
``b*c/d`` of the ABCD method.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.model.specification import (
    Channel,
    Normalisation,
    Sample,
    Variation,
    formula_order,
    parameter_names,
)

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula


class Form(enum.Enum):
    """How an expression depends on one name while the others are held."""

    LINEAR = enum.auto()
    RECIPROCAL = enum.auto()
    CURVED = enum.auto()


Forms = Mapping[str, Form]


def forms_of(operation: str, operands: Sequence[Forms]) -> Forms:
    """The forms of an operation's result, given those of its operands."""
    if operation == "/":
        inverted = {
            name: Form.RECIPROCAL if form is Form.LINEAR else Form.CURVED
            for name, form in operands[1].items()
        }
        return _merged([operands[0], inverted], adding=False)
    if operation in ("+", "-", "*", "negative"):
        return _merged(operands, adding=operation != "*")
    return {name: Form.CURVED for operand in operands for name in operand}


def _merged(operands: Iterable[Forms], *, adding: bool) -> Forms:
    """The forms of a sum or product. Of repeated uses, only a sum of linear ones stays straight."""
    merged: dict[str, Form] = {}
    for operand in operands:
        for name, form in operand.items():
            if name not in merged:
                merged[name] = form
            elif not (adding and form is merged[name] is Form.LINEAR):
                merged[name] = Form.CURVED
    return merged


def curved_names(forms: Iterable[Forms]) -> list[str]:
    """The names in which a sum of expressions with these forms is curved."""
    return [name for name, form in _merged(forms, adding=True).items() if form is Form.CURVED]


def curved_in_factors(channels: Sequence[Channel], formulas: Mapping[str, Formula]) -> list[str]:
    """The parameters in which the formulas among the factors make a channel's rates curved."""
    if not formulas:
        return []
    resolved: dict[str, Forms] = {}
    for name in formula_order(formulas):
        resolved[name] = formulas[name].forms(resolved)
    found: dict[str, None] = {}
    for channel in channels:
        used = dict.fromkeys(parameter_names([channel]))
        forms = (resolved.get(name, {name: Form.LINEAR}) for name in used)
        found.update(dict.fromkeys(curved_names(forms)))
    return list(found)


def one_sided_names(sample: Sample) -> list[str]:
    """The systematics that move some bin of a sample the same way whether they go up or down."""
    found = []
    for modifier in sample.modifiers:
        if isinstance(modifier, Normalisation | Variation):
            centre = sample.nominal if isinstance(modifier, Variation) else 1.0
            if np.any((modifier.up - centre) * (modifier.down - centre) > 0):
                found.append(modifier.parameter)
    return found
