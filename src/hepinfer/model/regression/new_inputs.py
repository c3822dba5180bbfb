"""The points at which a regression is asked for a prediction."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.regression.predictors import MAX_MAGNITUDE, Predictor
from hepinfer.numerics.arrays import Array
from hepinfer.results.table import show

# Every point is stored in the result, so this bounds its size.
MAX_POINTS = 1_000_000


def new_inputs(
    fitted: Predictor, at: Mapping[str, Any], points: int
) -> tuple[dict[str, Array], list[str]]:
    """Every input at every new point, and notes on what was assumed.

    If nothing in ``at`` varies, the first input that it leaves out spans the data. Any others
    take their typical values.

    Parameters
    ----------
    fitted
        The predictor at the rows of the data.
    at
        For some inputs, a value, a list of values, or a range as ``LOW:HIGH``.
    points
        The number of points in a range.
    """
    known = fitted.inputs
    unknown = at.keys() - known.keys()
    if unknown:
        name = min(unknown)
        raise InputError(f"The regression has no input {name!r}. {nearest(name, known)}")
    given = {name: _parse(name, value, known[name], points) for name, value in at.items()}
    left = [name for name in known if name not in given]
    nothing_varies = all(len(values) == 1 for values in given.values())
    if nothing_varies and left and left[0] not in fitted.offset_inputs:
        name = left.pop(0)
        given[name] = _span(known[name], points, name in fitted.category_inputs)
    notes = [
        f"Some values of {name} lie outside the data, where only the model speaks."
        for name, values in given.items()
        if values.dtype.kind == "f"
        and not known[name].min() <= values.min() <= values.max() <= known[name].max()
    ]
    given |= {name: _typical(known[name]) for name in left}
    if left:
        held = ", ".join(f"{name} = {show(given[name][0].item())}" for name in left)
        notes.append(f"Held at the data's median or commonest value: {held}. Change with --at.")
    lengths = {len(values) for values in given.values()} - {1}
    if len(lengths) > 1:
        raise InputError(
            f"The inputs have {min(lengths)} and {max(lengths)} values. Give each of them one "
            "value, or one for every point."
        )
    count = max(lengths, default=1)
    return {name: np.broadcast_to(given[name], count) for name in known}, notes


def _parse(name: str, given: Any, data: Array, points: int) -> Array:
    if data.dtype.kind == "U":
        if isinstance(given, str) and given not in data:
            given = [word.strip() for word in given.split(",")]
        values = np.atleast_1d(np.asarray(given, dtype=str))
    else:
        values = _numbers(given, points)
    if values.ndim != 1 or not 0 < len(values) <= MAX_POINTS:
        raise InputError(
            f"Input {name!r} cannot be {str(given)[:60]!r}. Give a finite number, a list of up to "
            f"{MAX_POINTS:,} such as 1,2,3, or a range such as 0:10."
        )
    return values


def _numbers(given: Any, points: int) -> Array:
    """Empty if they are not finite numbers."""
    span = isinstance(given, str) and given.count(":") == 1
    listed = given.split(":" if span else ",") if isinstance(given, str) else given
    try:
        values = np.atleast_1d(np.array(listed, dtype=float))
    except (TypeError, ValueError):
        return np.zeros(0)
    if not (np.abs(values) < MAX_MAGNITUDE).all():
        return np.zeros(0)
    return np.linspace(values[0], values[1], points) if span else values


def _span(data: Array, points: int, category: bool) -> Array:
    if category or data.dtype.kind == "U":
        return np.unique(data)
    return np.linspace(data.min(), data.max(), points)


def _typical(data: Array) -> Array:
    if data.dtype.kind != "U":
        return np.quantile(data, [0.5], method="lower")
    levels, counts = np.unique(data, return_counts=True)
    return levels[[counts.argmax()]]
