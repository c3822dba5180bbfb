"""Tells from a model's structure which parameters can give its likelihood several maxima.

A Poisson likelihood is concave in its rates. So a parameter is harmless while the rates follow a
straight line as it changes: where they are linear in it, or in its reciprocal, as in the formula
``b*c/d`` of the ABCD method.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepinfer.model.derived import Derived
from hepinfer.model.specification import (
    Channel,
    Factor,
    Normalisation,
    Sample,
    Specification,
    Variation,
)
from hepinfer.model.specification.whole import formula_order, parameter_names

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula

# A larger group of linked factors is one of a bin-by-bin background estimate, and is not searched.
MAX_ENTANGLED = 24
# Slopes come from differences over this step, whose error is far below the tolerance of a rank.
SLOPE_STEP = 1e-7
# A smaller singular value may be the error of those slopes, and does not count in a rank.
RANK_TOLERANCE = 1e-4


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


class Entangled(NamedTuple):
    """The names to search, and those of background ``estimates``, which a search keeps positive."""

    searched: list[str]
    estimates: list[str]


def entangled(spec: Specification) -> Entangled:
    """The free parameters whose products bend the rates, although each alone is linear.

    The factors k and μk of two samples can take any two values, so the rates fill a plane. The
    factors a, b and ab cannot take any three, and the rates lie on a curved surface.

    Products in channels of their own, as in the ABCD method, are linear in their logarithms. But a
    signal in several of those channels solves a quadratic equation, and is searched.
    """
    loose = {p.name for p in spec.parameters if not p.fixed} - spec.constrained
    channels_of: dict[tuple[str, ...], set[str]] = {}
    for channel in spec.template_channels:
        for sample in channel.samples:
            factors = (m.parameter for m in sample.modifiers if isinstance(m, Factor))
            product = tuple(
                sorted(name for name in factors if name in loose or name in spec.formulas)
            )
            if product:
                channels_of.setdefault(product, set()).add(channel.name)
    if all(len(product) == 1 and product[0] in loose for product in channels_of):
        return Entangled([], [])
    derived = Derived((name for product in channels_of for name in product), spec.formulas)
    arguments = {
        product: loose.intersection(
            name for factor in product for name in derived.arguments.get(factor, (factor,))
        )
        for product in channels_of
    }
    found = Entangled([], [])
    for names, products in _groups(arguments):
        if not 1 < len(names) <= MAX_ENTANGLED:
            continue
        regions = set().union(*(channels_of[product] for product in products))
        are_summed = len(regions) < sum(len(channels_of[product]) for product in products)
        intruders = {
            name
            for product, channels in channels_of.items()
            if len(channels & regions) > 1
            for name in arguments[product] - names
        }
        if (are_summed or intruders) and _are_dependent(spec, derived, sorted(names), products):
            found.searched.extend(names if are_summed else intruders)
            found.estimates.extend(() if are_summed else names)
    return found


def _groups(
    arguments: Mapping[tuple[str, ...], set[str]],
) -> list[tuple[set[str], list[tuple[str, ...]]]]:
    """The products that share parameters, directly or through others, with those parameters."""
    group_of: dict[str, tuple[set[str], list[tuple[str, ...]]]] = {}
    for product, own in arguments.items():
        names = set(own)
        products = [product]
        for other in {
            id(group_of[name]): group_of[name] for name in own if name in group_of
        }.values():
            names |= other[0]
            products += other[1]
        group_of.update(dict.fromkeys(names, (names, products)))
    return list({id(group): group for group in group_of.values()}.values())


def _are_dependent(
    spec: Specification, derived: Derived, names: list[str], products: list[tuple[str, ...]]
) -> bool:
    """Whether the ``products`` span more directions than the parameters can move them in."""
    starts = {p.name: p.start for p in spec.parameters}
    points = np.tile([starts[name] for name in derived.names], (len(products) + 2, 1))
    columns = [derived.names.index(name) for name in names]
    points[:, columns] = np.random.default_rng(0).uniform(0.2, 0.9, (len(points), len(columns)))
    nearby = np.tile(points[0], (len(columns), 1))
    nearby[np.arange(len(columns)), columns] += SLOPE_STEP
    entries = dict(zip(derived.entries, derived.extend(np.vstack([points, nearby])).T, strict=True))
    values = np.array([np.prod([entries[name] for name in each], axis=0) for each in products])
    with np.errstate(all="ignore"):
        changes = values[:, 1:] - values[:, :1]
        changes = np.nan_to_num(
            changes / np.abs(changes).max(axis=1, keepdims=True), posinf=0, neginf=0
        )
    spanned, moved = np.split(changes, [len(points) - 1], axis=1)
    rank = np.linalg.matrix_rank
    return bool(rank(spanned, tol=RANK_TOLERANCE) > rank(moved / SLOPE_STEP, tol=RANK_TOLERANCE))


def one_sided_names(sample: Sample) -> list[str]:
    """The systematics that move some bin of a sample the same way whether they go up or down."""
    found = []
    for modifier in sample.modifiers:
        if isinstance(modifier, Normalisation | Variation):
            centre = sample.nominal if isinstance(modifier, Variation) else 1.0
            if np.any((modifier.up - centre) * (modifier.down - centre) > 0):
                found.append(modifier.parameter)
    return found
