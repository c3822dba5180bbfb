"""Every applicable method's answer on one model, asked through the registry."""

from __future__ import annotations

import math
from typing import Any

from hepinfer.errors import HepinferError, InputError, NoAnswerError, nearest
from hepinfer.model.model import Model
from hepinfer.plugin import backends, delegate, unsuitable
from hepinfer.results import Comparison, Entry
from hepinfer_frequentist.hypothesis import untestable
from hepinfer_frequentist.options import CompareOptions


def compare(model: Model, options: CompareOptions) -> Comparison:
    """Run each method that is not a mere chooser. One that refuses is listed with its reason.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    questions = dict.fromkeys(options.question or _usual_questions(model, options))
    methods = [(q, b) for q in questions for b in backends(q).values() if not b.chooses]
    names = [backend.name for _, backend in methods]
    unknown = set(options.skip) - set(names)
    if unknown:
        name = min(unknown)
        raise InputError(f"There is no method {name!r} to skip. {nearest(name, names)}")
    entries = []
    skipped = {}
    for question, backend in methods:
        if backend.name in options.skip:
            continue
        more: dict[str, Any] = {}
        if "expected" in backend.options.model_fields:
            more["expected"] = False
        try:
            if objection := unsuitable(question, backend.name, model, options):
                raise InputError(objection)
            entries.append(
                _entry(question, delegate(question, backend.name, model, options, **more))
            )
        except HepinferError as error:
            skipped[f"{question} {backend.name}"] = str(error)
    if not entries:
        if not skipped:
            raise NoAnswerError("No method answered. Skip fewer of them.")
        name, why = next(iter(skipped.items()))
        raise NoAnswerError(f"No method answered. {name}: {why}")
    return Comparison(entries=tuple(entries), skipped=skipped)


def _usual_questions(model: Model, options: CompareOptions) -> list[str]:
    if model.floating:
        return ["search"]
    is_signal = untestable(model, options) is None and model.low[model.index(model.poi)] == 0
    return ["limit", "significance"] if is_signal or model.spec.template_channels else ["interval"]


def _entry(question: str, result: Any) -> Entry:
    low = None
    pieces = ()
    if question == "limit":
        quantity = "limit"
        value = result.limit
        error = result.error
        pieces = result.intervals
    elif question == "interval":
        quantity = "interval"
        value = result.high
        error = result.error
        low = result.low
        pieces = result.intervals if len(result.intervals) > 1 else ()
    elif question == "evidence":
        quantity = "ln B10"
        value = result.log_bayes_factor
        error = result.error
    else:
        tail = result.global_ if question == "search" else result
        quantity = "global Z" if question == "search" else "Z"
        if getattr(tail, "bound", False):
            quantity += " >"
        value = tail.z
        error = _error_of_z(tail)
    return Entry(
        question=question,
        method=result.method,
        quantity=quantity,
        value=value,
        error=error,
        seconds=result.seconds,
        low=low,
        intervals=pieces,
    )


def _error_of_z(tail: Any) -> float | None:
    if tail.error is None:
        return None
    if not tail.p or not tail.error or not math.isfinite(tail.z):
        return 0.0
    # δZ = δp / φ(Z)
    return math.exp(math.log(tail.error) + tail.z**2 / 2) * math.sqrt(2 * math.pi)
