"""One function for each question. `hepinfer VERB MODEL [options]` calls the same ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from hepinfer.errors import InputError
from hepinfer.formats.loading import Source, load
from hepinfer.formats.options import DataOptions, ModelOptions
from hepinfer.parallel.checkpoints import resumable
from hepinfer.plugin.dispatch import answer, find, parse_options
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.runtime.validation import validate

if TYPE_CHECKING:
    from collections.abc import Mapping

    from hepinfer.model.model import Model
    from hepinfer.plugin import Backend
    from hepinfer.results.base import Result
    from hepinfer.results.comparison import Comparison
    from hepinfer.results.coverage import Coverage
    from hepinfer.results.evidence import Evidence
    from hepinfer.results.fit import Fit
    from hepinfer.results.gof import GoodnessOfFit
    from hepinfer.results.impacts import Impacts
    from hepinfer.results.interval import Interval
    from hepinfer.results.limit import Limit
    from hepinfer.results.prediction import Prediction
    from hepinfer.results.predictive import PredictedCounts
    from hepinfer.results.sample import Sample
    from hepinfer.results.scan import Scan
    from hepinfer.results.search import Search
    from hepinfer.results.significance import Significance
    from hepinfer.results.yields import Yields

Answer = TypeVar("Answer", bound="Result", covariant=True)


def ask(
    question: str, model: Source = None, /, *, method: str | None = None, **options: Any
) -> Any:
    """Answer any question by name. The verbs are this with their own name filled in."""
    options = {key: value for key, value in options.items() if value is not None}
    backend = find(question, method)
    reading, data, options = sort_options(backend, options)
    # A mistyped option should not wait for the input to be read.
    parsed = parse_options(backend, options)
    which = validate(DataOptions, data)
    with resumable():
        if question == "limit" and reading.get("patch") and "patch_name" not in reading:
            from hepinfer.api.families import limit_grid

            grid = limit_grid(model, reading, {"method": method, **data, **options}, parsed)
            if grid is not None:
                return grid
        loaded = load(model, workers=parsed.workers, **reading)
        return answer(question, _with_data(question, loaded, which), method, **options)


def sort_options(backend: Backend, given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The options that read the model, those that choose its data, and the backend's."""
    rest = dict(given)
    own = backend.options.model_fields.keys()
    taken = [
        {key: rest.pop(key) for key in (schema.model_fields.keys() & given) - own}
        for schema in (ModelOptions, DataOptions)
    ]
    return [*taken, rest]


def _with_data(question: str, model: Model, which: DataOptions) -> Model:
    if which.asimov is None and not model.blinded:
        if which.inject is not None:
            raise InputError("--inject sets the signal in expected data. Add --asimov, or drop it.")
        return model
    from hepinfer.fitting.asimov import with_asimov

    signal = _default_signal(question, model) if which.inject is None else which.inject
    return with_asimov(model, which.asimov or "postfit", signal)


def _default_signal(question: str, model: Model) -> float:
    """The question's signal, or the start of a parameter that is fixed or cannot take it."""
    poi = model.parameters[model.index(model.poi)]
    signal = QUESTIONS[question].asimov_signal
    # An expected limit is that of the background alone, whatever the range.
    out_of_range = signal != 0 and not poi.low <= signal <= poi.high
    return poi.start if poi.fixed or out_of_range else signal


class Verb(Protocol[Answer]):
    """The signature that all verbs share."""

    def __call__(
        self, model: Source = None, *, method: str | None = None, **options: Any
    ) -> Answer:
        """Answer the question."""


def _verb(question: str) -> Verb[Any]:
    def verb(model: Source = None, *, method: str | None = None, **options: Any) -> Any:
        return ask(question, model, method=method, **options)

    verb.__name__ = verb.__qualname__ = question
    verb.__doc__ = f"""{QUESTIONS[question].summary}

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads.
    method
        The backend; by default ``{QUESTIONS[question].default_method}``.
    **options
        Those of `hepinfer.load` and of the backend. ``hepinfer {question} --help`` lists them.
    """
    return verb


fit: Verb[Fit] = _verb("fit")
limit: Verb[Limit] = _verb("limit")
significance: Verb[Significance] = _verb("significance")
interval: Verb[Interval] = _verb("interval")
scan: Verb[Scan] = _verb("scan")
search: Verb[Search] = _verb("search")
evidence: Verb[Evidence] = _verb("evidence")
sample: Verb[Sample] = _verb("sample")
predict: Verb[Prediction | PredictedCounts] = _verb("predict")
impacts: Verb[Impacts] = _verb("impacts")
yields: Verb[Yields] = _verb("yields")
gof: Verb[GoodnessOfFit] = _verb("gof")
coverage: Verb[Coverage] = _verb("coverage")
compare: Verb[Comparison] = _verb("compare")
