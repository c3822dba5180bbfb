"""One function for each question. `hepinfer VERB MODEL [options]` calls the same ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from hepinfer.api.asking import ask
from hepinfer.formats.loading import Source
from hepinfer.plugin.questions import QUESTIONS

if TYPE_CHECKING:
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
