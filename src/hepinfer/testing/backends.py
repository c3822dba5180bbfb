"""Checks that a backend gives right answers, honest errors, and results that behave."""

from __future__ import annotations

import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from hepinfer.errors import HepinferError
from hepinfer.model.model import Model
from hepinfer.plugin.dispatch import answer, find
from hepinfer.results.base import Result, from_dict
from hepinfer.testing import examples
from hepinfer.testing.cases import CASES, Case

_SIGMAS = 4


def check_backend(
    question: str, method: str, *, only: str | None = None, **options: Any
) -> list[str]:
    """Check an installed backend, and return the names of the cases that it answered.

    It may refuse some cases, but not all. Each answer must lie within four of its
    own errors of a closed form, print, survive JSON, and leave the model unchanged. The same seed
    must give the same numbers on one worker and on two. It must neither print nor warn, and must
    answer or cleanly refuse a model whose signal is zero everywhere.

    Parameters
    ----------
    only
        The name of the one case to try, for a slow method.
    **options
        For the backend, such as a loose ``precision`` to save time.
    """
    backend = find(question, method)
    assert backend.summary, "The backend has no summary"
    for name, field in backend.options.model_fields.items():
        assert field.description, f"The option {name!r} has no docstring, and so no help"
    answered: list[str] = []
    refusals = []
    for case in (case for case in CASES[question] if only in (None, case.name)):
        given = {"seed": 11, **case.options, **options}
        with _context(f"{question} --method {method}, case {case.name!r}"):
            try:
                result = _ask(question, method, case.model(), {"workers": 1, **given})
            except HepinferError as refusal:
                refusals.append(str(refusal))
                continue
            _check_claims(case, result)
            _check_result(result)
            if not answered:
                again = _ask(question, method, case.model(), {"workers": 2, **given})
                assert _numbers(again) == _numbers(result), "The same seed gave other numbers"
            answered.append(case.name)
    assert answered, f"{question} --method {method} refused every case: {refusals}"
    with _context(f"{question} --method {method}, no signal"), contextlib.suppress(HepinferError):
        _check_result(_ask(question, method, examples.counts([3, 1], [0, 0], [2, 2]), options))
    return answered


@contextlib.contextmanager
def _context(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{where}: {type(error).__name__}: {error}") from error


def _ask(question: str, method: str, model: Model, options: dict[str, Any]) -> Result:
    before = _state(model)
    printed = io.StringIO()
    with warnings.catch_warnings(), contextlib.redirect_stdout(printed):
        warnings.simplefilter("error")
        result = answer(question, model, method, **options)
    assert not printed.getvalue(), "It printed to standard output, which spoils --json"
    assert _state(model) == before, "It changed the model"
    return result


def _state(model: Model) -> list[bytes]:
    data = model.observed
    arrays = (model.start, model.low, model.high, model.free, data.auxiliary, *data.parts)
    return [np.asarray(array).tobytes() for array in arrays]


def _check_claims(case: Case, result: Result) -> None:
    for name, value, error, right, slack in case.claims(result):
        assert 0 <= error <= 0.2 * max(abs(right), 1), f"{name} has an error of {error}"
        assert abs(value - right) <= _SIGMAS * error + slack + 1e-9, (
            f"{name} is {value:.6g} ± {error:.2g}, and should be {right:.6g}"
        )


def _check_result(result: Result) -> None:
    from hepinfer.report.plots import drawings, render

    assert result.summary() in str(result)
    stored = json.loads(result.to_json())
    assert from_dict(stored).to_dict() == stored, "The result changed in its JSON"
    ends = np.ravel(stored.get("intervals", ())).astype(float)
    assert not np.any(ends[1:] < ends[:-1]), "Its pieces overlap, or are not in order"
    for table in result.tables():
        assert all(len(row) == len(table.columns) for row in table.rows), f"{table.title} is ragged"
    for drawing in drawings(result):
        render(result, drawing)


def _numbers(result: Result) -> Any:
    """The JSON, without the times."""

    def timeless(stored: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in stored.items() if "second" not in key}

    return json.loads(result.to_json(), object_hook=timeless)
