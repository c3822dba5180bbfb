"""``hepinfer run``: every question of an analysis, and the files that present the answers."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hepinfer.api.agenda import Asked, Item, agenda
from hepinfer.api.asking import ask
from hepinfer.api.loading import Source, load
from hepinfer.errors import HepinferError, InputError, NoAnswerError
from hepinfer.formats.options import DataOptions, parsed_reading_options, reading_fields
from hepinfer.model.model import Model
from hepinfer.parallel.checkpoints import resumable
from hepinfer.parallel.runner import cores
from hepinfer.plugin.dispatch import versions
from hepinfer.plugin.options import Options
from hepinfer.report.directory import Directory
from hepinfer.report.painter import Painter
from hepinfer.report.provenance import describe, private
from hepinfer.results.base import Result, plain
from hepinfer.results.run import Failure, Run
from hepinfer.runtime.better_fits import settled
from hepinfer.runtime.validation import check_keys, validate

# These go first, so that their many plots are drawn while the slow questions are answered.
_QUICK = ("fit", "yields", "impacts", "scan")


class RunOptions(DataOptions, Options):
    """What applies to every question of a run."""

    prior: Any = None
    """Prior of the parameter of interest in the Bayesian questions, such as uniform:0:10."""


def run(
    model: Source = None,
    output: str | os.PathLike[str] | None = None,
    *,
    questions: Iterable[str | Asked] | None = None,
    report: bool = True,
    progress: Callable[[str], None] = lambda step: None,
    **options: Any,
) -> Run:
    """Answer the questions that a model's file lists, or the usual ones for its kind.

    A question without an answer does not stop the others. It is recorded in ``failures``, and
    its error is raised by ``run[key]`` and by ``run.check()``.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads.
    output
        A directory for ``results.json``, ``report.html``, plots and tables.
    questions
        Verbs or ``(verb, options)`` pairs, in place of the file's.
    report
        Whether to write more than ``results.json``.
    progress
        Called with the name of each step as it begins.
    **options
        Those of `hepinfer.load`; and ``seed``, ``precision``, ``workers``, ``scheduler``,
        ``asimov`` and ``inject``, which override those of every question; and ``prior``, for
        the Bayesian questions that have none.
    """
    options = {key: value for key, value in options.items() if value is not None}
    for_reading = reading_fields()
    reading = {key: value for key, value in options.items() if key in for_reading}
    asking = {key: value for key, value in options.items() if key not in for_reading}
    check_keys(options, [*for_reading, *RunOptions.model_fields])
    parsed = validate(RunOptions, asking)
    drawn = report and output is not None
    # With one core, or with the plots' code already loaded, another process would gain little.
    has_spare_core = (parsed.workers or cores()) > 1
    paint_ahead = drawn and has_spare_core and "hepinfer.report.plots" not in sys.modules
    with contextlib.ExitStack() as stack:
        painter = stack.enter_context(contextlib.closing(Painter(ahead=paint_ahead)))
        model = load(model, workers=parsed.workers, **reading)
        shared = {key: getattr(parsed, key) for key in asking if key != "prior"}
        items = agenda(model, _listed(model, questions), shared, parsed.prior)
        directory = None if output is None else stack.enter_context(Directory(output))
        found = replace(
            _answer(model, items, progress, painter),
            seed=parsed.seed,
            model_options=_recorded(parsed_reading_options(reading), model),
        )
        if directory is None:
            return found
        # The answers are safe on disk before the report is made.
        directory.begin(found.to_json())
        if report:
            from hepinfer.report.page import report_files

            progress("report")
            directory.write(report_files(found, painter, model.spec.inputs))
    return replace(found, notes=(*found.notes, *directory.notes))


def _listed(model: Model, questions: Iterable[str | Asked] | None) -> tuple[Asked, ...]:
    if questions is None:
        return model.spec.questions
    given = [questions] if isinstance(questions, str) else questions
    return tuple(_pair(asked) for asked in given)


def _pair(asked: Any) -> Asked:
    entry = asked
    if isinstance(asked, Mapping) and len(asked) == 1:  # as an analysis file writes it
        (entry,) = asked.items()
    match entry:
        case str(verb) | (str(verb), None):
            return verb, {}
        case (str(verb), Mapping() as options):
            return verb, options
    raise InputError(f"{asked!r} is no question. Give a verb, or a pair of a verb and its options.")


def _answer(
    model: Model, items: list[Item], progress: Callable[[str], None], painter: Painter
) -> Run:
    locations = model.spec.inputs
    inputs = describe(locations)
    model = model.with_spec(notes=private(model.spec.notes, locations))
    results: dict[str, Result] = {}
    failures: dict[str, Failure] = {}
    skipped: dict[str, str] = {}
    began = time.perf_counter()

    def answer_all() -> None:
        for answers in (results, failures, skipped):
            answers.clear()
        for item in sorted(items, key=lambda item: item.verb not in _QUICK):
            progress(item.key)
            try:
                result = ask(item.verb, model, **item.options)
                results[item.key] = result
                painter.begin(result)
                if not getattr(result, "valid", True):
                    raise NoAnswerError(result.notes[0])
            except Exception as error:  # a fault in one backend must not lose the other answers
                failure = _failure(error, locations)
                if item.optional and isinstance(error, InputError):
                    skipped[item.key] = failure.message
                else:
                    failures[item.key] = failure

    with resumable():
        settled(model, answer_all)  # a better fit in one question is the best fit of all
    return Run(
        title=Path(inputs[0].name).name if inputs else "Model",
        results={item.key: results[item.key] for item in items if item.key in results},
        failures=failures,
        skipped=skipped,
        options={item.key: _recorded(item.options, model) for item in items},
        inputs=inputs,
        method="run",
        seconds=time.perf_counter() - began,
        notes=model.spec.notes,
        versions=versions() | {k: v for r in results.values() for k, v in r.versions.items()},
    )


def _failure(error: Exception, locations: tuple[str, ...]) -> Failure:
    if not isinstance(error, HepinferError):
        error = NoAnswerError(
            f"its method failed unexpectedly ({type(error).__name__}: {error}). "
            "Choose another method, and report this to the method's authors."
        )
    return Failure(message=private(str(error), locations), status=error.exit_status)


def _recorded(options: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The options that decide the numbers, in JSON's types."""

    def stored(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: stored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [stored(item) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value if isinstance(value, str | float | int | None) else type(value).__name__

    kept = {key: value for key, value in options.items() if key not in ("workers", "scheduler")}
    return private(stored(plain(kept)), model.spec.inputs)
