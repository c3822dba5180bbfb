"""From a graph of densities to shapes and the quantities that fill their slots."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hepinfer.errors import InputError, nearest
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.base import Shape
from hepinfer.model.shapes.catalogue import named_shape
from hepinfer.model.shapes.composed import Sum
from hepinfer.model.specification import Density, ShapeSample
from hepinfer.model.specification.shapes import Interval, Quantity

# Real models nest about five deep. A shape is evaluated by recursion through its parts.
MAX_DEPTH = 20


def shape_of(density: Density, span: Interval, depth: int = 0, resolution: bool = False) -> Shape:
    """The shape that a density describes.

    Parameters
    ----------
    density, span
        The density, and the range of its variable.
    depth
        How many densities it is nested in.
    resolution
        Whether it smears another. The fractions of a sum of peaks then refer to the whole line.
    """
    if depth > MAX_DEPTH:
        raise InputError(f"Shapes are nested more than {MAX_DEPTH} deep. Flatten them.")
    settings = dict(density.settings)
    parts = [
        shape_of(part, part_span(density, i, span), depth + 1, resolution or smears(density, i))
        for i, part in enumerate(density.parts)
    ]
    if parts:
        settings["parts"] = parts
    if resolution and density.kind == "sum" and all(part.normalised for part in parts):
        whole = Sum(parts, None, bool(settings.get("recursive")))
        whole.normalised = True
        return whole
    return named_shape(density.kind, span, **settings)


def smears(density: Density, part: int) -> bool:
    """Whether the ``part`` of this number is the resolution of a ``density``."""
    return (density.kind, part) in (("convolution", 1), ("decay", 0))


def part_span(density: Density, part: int, span: Interval) -> Interval:
    """The range of a ``part`` of a ``density`` in ``span``. A resolution is one of differences."""
    length = span[1] - span[0]
    return (-length, length) if smears(density, part) else span


def arguments_of(density: Density, shape: Shape) -> list[Quantity]:
    """The value of each slot of a ``shape``, which is that of this ``density``."""
    own = [slot.name for slot in shape.own_slots]
    if mismatched := density.arguments.keys() ^ set(own):
        name = min(mismatched)
        problem = "needs its" if name in own else "has no"
        raise InputError(
            f"The shape {density.kind!r} {problem} argument {name!r}. {nearest(name, own)}"
        )
    pairs = zip(density.parts, shape.parts, strict=True)
    inherited = [argument for pair in pairs for argument in arguments_of(*pair)]
    return [*inherited, *(density.arguments[name] for name in own)]


def summands(sample: ShapeSample) -> Iterator[ShapeSample]:
    """The ``sample``, or if it is a sum, each part as a sample with its share of the yield.

    Each part then has its own start values, integrals and place in plots.
    """
    density = sample.density
    if density.kind != "sum" or len(density.parts) < 2:
        yield sample
        return
    count = len(density.parts) - 1
    fractions = [density.arguments[f"fraction{i}"] for i in range(count)]
    for i, part in enumerate(density.parts):
        share = _share(i, count, bool(density.settings.get("recursive")))
        yield from summands(
            replace(
                sample,
                name=f"{sample.name}.{part.name or i}",
                density=replace(part, observables=part.observables or density.observables),
                size=formula_of(f"@{count} * {share}", [*fractions, sample.size]),
                normalisation="range",
            )
        )


def _share(part: int, count: int, recursive: bool) -> str:
    """A part's share of a sum, as a formula of its ``count`` fractions @0, @1, ..."""
    own = [f"@{part}"] if part < count else []
    if recursive:
        return " * ".join([*(f"(1 - @{i})" for i in range(part)), *own])
    return own[0] if own else "(1 - " + " - ".join(f"@{i}" for i in range(count)) + ")"


def formula_of(text: str, quantities: Sequence[Quantity]) -> Quantity:
    """The formula ``text``, in which @0, @1, ... stand for the ``quantities``."""
    # No parameter has such a name.
    inner = {f"\0{i}": _as_formula(quantity) for i, quantity in enumerate(quantities)}
    formula = Formula(text, list(inner)).substituted(inner)
    return formula if formula.names else float(formula({}))


def _as_formula(quantity: Quantity) -> Formula:
    if isinstance(quantity, Formula):
        return quantity
    return Formula("@0", [quantity]) if isinstance(quantity, str) else Formula(repr(quantity))


def written_out(quantity: Quantity, formulas: Mapping[str, Formula]) -> Quantity:
    """A ``quantity`` that names none of the ``formulas``, since it holds them itself."""
    if isinstance(quantity, str):
        quantity = formulas.get(quantity, quantity)
    return quantity.substituted(formulas) if isinstance(quantity, Formula) else quantity
