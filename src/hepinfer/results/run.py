"""The answers to all of an analysis's questions."""

from __future__ import annotations

import html
from dataclasses import dataclass, field, replace
from typing import Any

from hepinfer.errors import InputError, NoAnswerError, nearest
from hepinfer.results.base import Result
from hepinfer.results.table import Table


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a question has no answer, and the exit status that its own command would have had."""

    message: str
    status: int


@dataclass(frozen=True, kw_only=True)
class Input:
    """A file that the model was read from. ``checksum`` is ``"ALGORITHM:HEX"``; a URL has none."""

    name: str
    size: int | None = None
    checksum: str | None = None


@dataclass(frozen=True, kw_only=True)
class Run(Result):
    """Everything that ``hepinfer run`` found. ``run["limit"]`` is one answer.

    Attributes
    ----------
    results
        The answers by verb. A verb asked again has its method appended, as in ``limit_bayes``,
        or else a number.
    failures
        The questions without a trustworthy answer.
    skipped
        The usual questions that do not apply to this model, each with the reason.
    options
        What each question was asked with.
    model_options
        The overrides that the model was loaded with.
    """

    kind = "run"

    title: str
    results: dict[str, Result]
    failures: dict[str, Failure] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    model_options: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[Input, ...] = ()

    def __getitem__(self, key: str) -> Any:
        if key in self.failures:
            self._raise(key)
        if key not in self.results:
            hint = self.skipped.get(key) or nearest(key, self.results)
            raise InputError(f"The run has no answer {key!r}. {hint}")
        return self.results[key]

    def check(self) -> None:
        """Raise the error of a question that has no answer, if there is one; bad input first."""
        if self.failures:
            self._raise(min(self.failures, key=lambda key: self.failures[key].status))

    def _raise(self, key: str) -> None:
        failure = self.failures[key]
        error = InputError if failure.status == InputError.exit_status else NoAnswerError
        raise error(f"No answer to {key}: {failure.message}")

    def to_dict(self) -> dict[str, Any]:
        answers = {key: result.to_dict() for key, result in self.results.items()}
        return Result.to_dict(replace(self, results={})) | {"results": answers}

    def summary(self) -> str:
        answered = len(self.results.keys() - self.failures.keys())
        return f"{self.title}: {answered} of {answered + len(self.failures)} questions answered."

    def tables(self) -> list[Table]:
        rows = [
            (key, result.headline(), result.method)
            for key, result in self.results.items()
            if key not in self.failures
        ]
        rows += [(key, f"NO ANSWER: {why.message}", "") for key, why in self.failures.items()]
        return [Table("Answers", ("question", "answer", "method"), rows)]

    def remarks(self) -> list[str]:
        own = [
            f"Note on {key}: {note}"
            for key, result in self.results.items()
            for note in result.notes
            if note not in self.notes
        ]
        skipped = [f"Skipped {key}: {why}" for key, why in self.skipped.items()]
        return [*(f"Note: {note}" for note in self.notes), *own, *skipped]

    def __str__(self) -> str:
        rows = self.tables()[0].rows
        width = max((len(str(row[0])) for row in rows), default=0)
        lines = [
            f"  {key!s:<{width}}  {text}{f' [{how}]' if how else ''}" for key, text, how in rows
        ]
        return "\n\n".join(
            filter(None, [self.headline(), "\n".join(lines), "\n".join(self.remarks())])
        )

    def _repr_html_(self) -> str:
        details = "".join(
            f"<details><summary>{html.escape(key)}</summary>{result._repr_html_()}</details>"
            for key, result in self.results.items()
        )
        return super()._repr_html_() + details
