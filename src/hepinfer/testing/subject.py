"""The backend under test, asked so that its side effects show."""

from __future__ import annotations

import contextlib
import io
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.model.model import Model
from hepinfer.plugin import answer
from hepinfer.results.base import Result
from hepinfer.testing.claims import SIGMAS, Case, Claim, check_claim

# The coarsest precision at which the cases still tell right from wrong. It is a share of the
# answer, and for a Bayes factor or a coverage an absolute error. Mistakes move a p-value by
# factors, so that needs less than a limit does.
_COARSEST_PRECISION = {
    "evidence": 0.25,
    "search": 0.1,
    "significance": 0.1,
    "gof": 0.1,
    "coverage": 0.02,
}
# For all other questions: four such errors are less than a 90% limit differs from a 95% one
# without a signal.
_COARSEST_OTHERWISE = 0.04
# Any seed would do; one other than the default shows a backend that ignores it.
_SEED = 11


@dataclass(frozen=True)
class Subject:
    """A method of a question, with the options that its author wants it checked with."""

    question: str
    method: str
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return f"Method {self.method!r} of {self.question}"

    @property
    def _coarsest(self) -> float:
        return _COARSEST_PRECISION.get(self.question, _COARSEST_OTHERWISE)

    def options_for(self, case: Case) -> dict[str, Any]:
        """The options to ask ``case`` with: the kit's, then the case's, then the author's."""
        defaults = {"seed": _SEED, "workers": 1, "precision": self._coarsest / 2}
        given = {name: value for name, value in self.options.items() if value is not None}
        return {**defaults, **case.options, **given}

    def ask(self, model: Model, options: Mapping[str, Any]) -> Result:
        """The answer for ``model`` and ``options``, which must come without side effects."""
        before = _state(model)
        printed = io.StringIO()
        with warnings.catch_warnings(), contextlib.redirect_stdout(printed):
            warnings.simplefilter("error")
            result: Result = answer(self.question, model, self.method, **options)
        assert not printed.getvalue(), "It printed to standard output, which spoils --json"
        assert _state(model) == before, "It changed the model"
        return result

    def checked_claims(self, case: Case, result: Result, precision: float) -> list[Claim]:
        """The claims of a ``result`` for ``case``, each checked at the ``precision`` asked for."""
        claims = list(case.claims(result))
        for claim in claims:
            check_claim(claim, precision, SIGMAS * self._coarsest)
        return claims


def numbers(result: Result) -> dict[str, Any]:
    """The JSON of a ``result``, without the times and the labels of seed and data."""

    def timeless(stored: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in stored.items() if "second" not in key}

    stored: dict[str, Any] = json.loads(result.to_json(), object_hook=timeless)
    del stored["seed"]
    del stored["data"]
    return stored


def _state(model: Model) -> list[bytes]:
    data = model.observed
    arrays = (model.start, model.low, model.high, model.free, data.auxiliary, *data.parts)
    return [np.asarray(array).tobytes() for array in arrays]
