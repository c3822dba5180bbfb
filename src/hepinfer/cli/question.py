"""The command of each question, built from the options that its backends declare."""

from __future__ import annotations

from typing import Any

import click

from hepinfer.cli import declared
from hepinfer.errors import NoAnswerError
from hepinfer.formats.options import DataOptions, ModelOptions
from hepinfer.plugin.dispatch import backends
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.runtime.validation import Strict


def command_for(question: str) -> click.Command:
    """``hepinfer QUESTION [MODEL]...``; several models are combined."""
    methods = backends(question)

    def run(models: tuple[str, ...], as_json: bool, save: str | None, **values: Any) -> None:
        from hepinfer.api.verbs import ask

        options = declared.given(values)
        if save:
            declared.check_save(save, models, options)
        result = ask(question, declared.source(models), **options)
        try:
            if save:
                result.save(save)
        finally:  # a full disk must not cost the answer
            declared.emit(result, as_json)
        if not getattr(result, "valid", True):
            raise NoAnswerError(result.notes[0])

    parameters: dict[str, click.Parameter] = {
        "models": declared.MODELS,
        "method": click.Option(
            ["--method"], metavar="NAME", help=f"Default: {QUESTIONS[question].default_method}."
        ),
        "json": declared.JSON,
        "save": click.Option(["--save"], metavar="FILE", help="Also write the JSON to this file."),
    }
    schemas: list[type[Strict]] = [backend.options for backend in methods.values()]
    schemas += [DataOptions, ModelOptions]
    for schema in schemas:
        for name, field in schema.model_fields.items():
            owners = [b.name for b in methods.values() if name in b.options.model_fields]
            remark = f"[{', '.join(owners)}]" if 0 < len(owners) < len(methods) else ""
            if not field.exclude:
                parameters.setdefault(name, declared.option(name, field, remark))
    listing = "\n".join(f"  {name:<17} {backend.summary}" for name, backend in methods.items())
    return declared.Command(
        question,
        callback=run,
        params=list(parameters.values()),
        help=f"{QUESTIONS[question].summary}\n\nMODEL is an analysis file, pyhf workspace, "
        f"HistFactory XML file or Combine datacard; several are combined."
        f"\n\n\b\nMethods:\n{listing}",
    )
