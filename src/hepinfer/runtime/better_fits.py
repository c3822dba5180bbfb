"""Starts a question again if one of its later fits beats the best fit.

No search proves that a minimum is global. A conditional fit or a scan that finds a lower one
reports it here. The question is then answered again, with that point among the starts.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from hepinfer.errors import NoAnswerError

if TYPE_CHECKING:
    from hepinfer.fitting.minimise import Minima
    from hepinfer.model.model import Model
    from hepinfer.numerics.arrays import Array

Answer = TypeVar("Answer")

MIN_GAIN = 1e-3
"""A smaller gain in ln L is a fit's tolerance, or a twin minimum that changes no answer."""
MAX_ATTEMPTS = 5
"""Each attempt costs a whole answer, and fits that keep improving will not settle."""


@dataclass
class _Question:
    """What the fits behind one answer share."""

    reported: list[tuple[Model, Array]] = field(default_factory=list)
    minima: dict[Model, Minima] = field(default_factory=dict)


_current: contextvars.ContextVar[_Question | None] = contextvars.ContextVar(
    "question", default=None
)


def report(model: Model, x: Array) -> None:
    """Record that the point ``x`` fits the model's observed data better than its best fit.

    Parameters
    ----------
    model
        The model that was fitted.
    x
        The values of all its parameters.
    """
    if question := _current.get():
        question.reported.append((model, x))
        question.minima.clear()


def offer(model: Model, points: Array) -> None:
    """`report` the best of K ``points`` if it beats a best fit that the question has used.

    Parameters
    ----------
    model
        The model that the points belong to.
    points
        Parameter values, of shape (K, parameters).
    """
    question = _current.get() or _Question()
    for other, minima in list(question.minima.items()):
        if _same_problem(model, other):
            held = other.free | (points == other.start)
            allowed = points[((other.low <= points) & (points <= other.high) & held).all(axis=1)]
            if not len(allowed):
                continue
            heights = other.log_likelihood(allowed) - other.penalty(allowed)
            gains = (heights + minima.nll[0]).clip(min=0)
            gains[other.is_spurious(allowed)] = 0
            if gains.max() > MIN_GAIN:
                report(other, allowed[gains.argmax()])
                return


def known(model: Model) -> list[Array]:
    """The points reported so far for these parameters and data, whatever their ranges were.

    Parameters
    ----------
    model
        The model whose points are wanted.
    """
    question = _current.get() or _Question()
    return [x for other, x in question.reported if _same_problem(model, other)]


def once(model: Model, search: Callable[[list[Array]], Minima]) -> Minima:
    """``search(known(model))``, which a question repeats only after a better fit is reported.

    Parameters
    ----------
    model
        The model to fit.
    search
        Finds its minima, given further points to start from.
    """
    question = _current.get() or _Question()
    if model not in question.minima:
        question.minima[model] = search(known(model))
    return question.minima[model]


def _same_problem(first: Model, second: Model) -> bool:
    if first.names != second.names or first.data_label != second.data_label:
        return False
    return first.data_label == "observed" or first.observed is second.observed


def settled(model: Model, attempt: Callable[[], Answer]) -> Answer:
    """The result of an ``attempt`` during which no better fit of ``model`` was reported.

    Parameters
    ----------
    model
        The model that the question is about.
    attempt
        Answers the question. It may be called several times.
    """
    token = _current.set(_current.get() or _Question())
    try:
        for _ in range(MAX_ATTEMPTS):
            before = len(known(model))
            try:
                answer = attempt()
            except Exception:  # what was built on the old best fit may fail in any way
                if len(known(model)) == before:
                    raise
            else:
                if len(known(model)) == before:
                    return answer
    finally:
        _current.reset(token)
    raise NoAnswerError(
        f"The likelihood has many minima: after {MAX_ATTEMPTS} fresh starts, later fits still "
        "found lower ones. Narrow the ranges of the parameters in formulas (--range), or "
        "symmetrise one-sided systematics."
    )
