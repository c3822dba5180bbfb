"""Answers any question by its name: sorts the options, reads the model, and picks the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hepinfer.api.loading import Source, load
from hepinfer.errors import InputError
from hepinfer.formats.options import DataOptions, reading_fields
from hepinfer.parallel.checkpoints import resumable
from hepinfer.plugin.dispatch import answer, find, parse_options
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.runtime.validation import validate

if TYPE_CHECKING:
    from hepinfer.model.model import Model
    from hepinfer.plugin import Backend

SIDEBAND_QUESTIONS = ("fit", "yields", "gof")


def ask(
    question: str, model: Source = None, /, *, method: str | None = None, **options: Any
) -> Any:
    """Answer any question by name, also one that a plugin adds.

    Parameters
    ----------
    question
        A name that ``hepinfer --help`` lists, such as ``"limit"``.
    model
        A model, or anything that `hepinfer.load` reads.
    method
        The backend; by default the question's own.
    **options
        Those of `hepinfer.load` and of the backend. ``hepinfer QUESTION --help`` lists them.
    """
    options = {key: value for key, value in options.items() if value is not None}
    backend = find(question, method)
    reading, data, options = sort_options(backend, options)
    # A mistyped option should not wait for the input to be read.
    parsed = parse_options(backend, options)
    which = validate(DataOptions, data)
    with resumable():
        if question == "limit" and reading.get("patch") and "patch_name" not in reading:
            from hepinfer.api.families import limit_grid

            grid = limit_grid(ask, model, reading, {"method": method, **data, **options}, parsed)
            if grid is not None:
                return grid
        loaded = load(model, workers=parsed.workers, **reading)
        return answer(question, _with_data(question, loaded, which), method, **options)


def function_for(name: str) -> Callable[..., Any]:
    """The function ``hepinfer.NAME`` of a question that a plugin adds.

    Parameters
    ----------
    name
        The question's name, with ``_`` for any ``-``.
    """
    by_function_name = {known.replace("-", "_"): known for known in QUESTIONS}
    if name not in by_function_name:
        raise AttributeError(f"module 'hepinfer' has no attribute {name!r}")
    question = QUESTIONS[by_function_name[name]]

    def verb(model: Source = None, *, method: str | None = None, **options: Any) -> Any:
        return ask(question.name, model, method=method, **options)

    verb.__name__ = name
    verb.__qualname__ = name
    verb.__doc__ = f"{question.summary}\n\n``hepinfer {question.name} --help`` lists the options."
    return verb


def sort_options(
    backend: Backend, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The options that read the model, those that choose its data, and the backend's.

    Parameters
    ----------
    backend
        The method. It gets every option that it declares, and any that nothing declares.
    given
        All options, by name.
    """
    for_reading = reading_fields().keys() - backend.options.model_fields.keys()
    for_data = DataOptions.model_fields.keys() - backend.options.model_fields.keys()
    reading = {key: value for key, value in given.items() if key in for_reading}
    data = {key: value for key, value in given.items() if key in for_data}
    own = {key: value for key, value in given.items() if key not in for_reading | for_data}
    return reading, data, own


def _with_data(question: str, model: Model, which: DataOptions) -> Model:
    if which.sidebands:
        return _sidebands(question, model, which)
    if which.asimov is None and not model.blinded:
        if which.inject is not None:
            raise InputError("--inject sets the signal in expected data. Add --asimov, or drop it.")
        return model
    from hepinfer.fitting.asimov import with_asimov

    signal = _default_signal(question, model) if which.inject is None else which.inject
    return with_asimov(model, which.asimov or "postfit", signal)


def _sidebands(question: str, model: Model, which: DataOptions) -> Model:
    if question not in (*SIDEBAND_QUESTIONS, "ftest"):
        raise InputError(
            f"The signal is held in the sidebands, so they answer only fit, yields and gof, and "
            f"ftest. For the expected {question}, leave out --sidebands."
        )
    if which.asimov is not None or which.inject is not None:
        raise InputError("--sidebands uses real data. Leave out --asimov and --inject.")
    return model.sidebands()


def _default_signal(question: str, model: Model) -> float:
    """The question's signal, or the start of a parameter that is fixed or cannot take it."""
    poi = model.parameters[model.index(model.poi)]
    signal = QUESTIONS[question].asimov_signal
    # An expected limit is that of the background alone, whatever the range.
    out_of_range = signal != 0 and not poi.low <= signal <= poi.high
    return poi.start if poi.fixed or out_of_range else signal
