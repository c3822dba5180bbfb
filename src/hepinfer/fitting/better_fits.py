"""Starts a question again if one of its later fits beats the best fit.

No search proves that a minimum is global. A conditional fit or a scan that finds a lower one
reports it here. The question is then answered again, with that point among the starts.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from hepinfer.errors import NoAnswerError

if TYPE_CHECKING:
    from hepinfer.arrays import Array
    from hepinfer.model.model import Model

Answer = TypeVar("Answer")

MIN_GAIN = 1e-3
"""A smaller gain in ln L is a fit's tolerance, or a twin minimum that changes no answer."""
MAX_ATTEMPTS = 5

_reported: contextvars.ContextVar[list[tuple[Model, Array]] | None] = contextvars.ContextVar(
    "reported", default=None
)


def report(model: Model, x: Array) -> None:
    """Record that the point ``x`` fits the model's observed data better than its best fit."""
    reported = _reported.get()
    if reported is not None:
        reported.append((model, x))


def known(model: Model) -> list[Array]:
    """The points reported so far for these parameters and data, whatever their ranges were."""
    return [x for other, x in _reported.get() or () if _same_problem(model, other)]


def _same_problem(first: Model, second: Model) -> bool:
    if first.names != second.names or first.data_label != second.data_label:
        return False
    return first.data_label == "observed" or first.observed is second.observed


def settled(model: Model, attempt: Callable[[], Answer]) -> Answer:
    """The result of an ``attempt`` during which no better fit of ``model`` was reported."""
    token = _reported.set([] if (outer := _reported.get()) is None else outer)
    try:
        for _ in range(MAX_ATTEMPTS):
            before = len(known(model))
            try:
                answer = attempt()
            except NoAnswerError:
                if len(known(model)) == before:
                    raise
            else:
                if len(known(model)) == before:
                    return answer
    finally:
        _reported.reset(token)
    raise NoAnswerError(
        f"The likelihood has many minima: after {MAX_ATTEMPTS} fresh starts, later fits still "
        "found lower ones. Narrow the ranges of the parameters in formulas (--range), or "
        "symmetrise one-sided systematics."
    )
