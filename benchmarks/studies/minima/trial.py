"""Asks hepinfer every question about one drawn model, and has each answer judged."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hepinfer
from minima import families
from minima.draws import Card, Draw
from minima.judge import Judge, contains, pieces_of

LEVELS = (0.6827, 0.95)  # of the intervals, for even and odd seeds
LIMIT_LEVEL = 0.95


class Question(NamedTuple):
    """A verb with its options, and the method of `Judge` that checks its answer."""

    verb: str
    options: dict
    check: Callable

    def __str__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self.options.items()]
        return f"{self.verb}({', '.join(options)})"


@dataclass
class Trial:
    """The outcome for one model. ``covered`` is keyed by a default's verb and level."""

    family: str
    seed: int
    answers: int = 0
    wrong: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    covered: dict[tuple[str, float], bool] = field(default_factory=dict)
    product_seconds: float = 0.0
    oracle_seconds: float = 0.0


def questions(draw: Draw, seed: int, precision: float | None) -> list[Question]:
    level = {"cl": LEVELS[seed % 2]}
    toys = {"seed": seed} | ({"precision": precision} if precision else {})
    asked = [
        Question("fit", {}, Judge.fit),
        Question("interval", {"method": "profile", **level}, Judge.profile_interval),
        Question("interval", level | toys, Judge.interval),
    ]
    if draw.is_signal:
        asked += [
            Question("significance", {"method": "asymptotic"}, Judge.asymptotic_significance),
            Question("significance", {"seed": seed}, Judge.significance),
            Question("limit", {"cl": LIMIT_LEVEL, "expected": False, **toys}, Judge.limit),
        ]
    return asked


def load(draw: Draw) -> hepinfer.Model:
    """hepinfer's model of a draw."""
    if not isinstance(draw.source, Card):
        return hepinfer.load(draw.source)
    with tempfile.TemporaryDirectory() as directory:
        return hepinfer.load(draw.source.write(Path(directory)))


def run_trial(family: str, seed: int, precision: float | None = None) -> Trial:
    """Draw a model, ask its questions and judge the answers.

    Parameters
    ----------
    family, seed
        Which model. The seed also serves hepinfer's toys and the oracle's.
    precision
        Passed to the default intervals and limits, if given.
    """
    started = time.process_time()
    draw = families.draw(family, seed)
    judge = Judge(draw, np.random.default_rng(seed))
    model = cache(partial(load, draw))
    trial = Trial(family, seed)
    for question in questions(draw, seed, precision):
        trial.answers += 1
        label = f"{family} seed {seed} {question}"
        asked = time.process_time()
        try:
            result = getattr(hepinfer, question.verb)(model(), workers=1, **question.options)
        except Exception as error:  # the command gives status 2 or 3 for any of them
            trial.refused.append(f"{label}: {type(error).__name__}: {error}")
            continue
        finally:
            trial.product_seconds += time.process_time() - asked
        if question.verb == "fit" and not result.valid:
            trial.refused.append(f"{label}: not valid: {' '.join(result.notes)}")
            continue
        if fault := question.check(judge, result):
            trial.wrong.append(f"{label}: found {fault.found}; right: {fault.right}")
        if question.check in (Judge.interval, Judge.limit):
            truth = draw.likelihood.parameters[0].truth
            if question.verb == "limit":
                truth = max(truth, 0)  # a limit says nothing against a negative signal
            trial.covered[question.verb, result.cl] = contains(pieces_of(result), truth)
    trial.oracle_seconds = time.process_time() - started - trial.product_seconds
    return trial
