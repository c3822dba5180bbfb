"""The command of each question, built from the options that its backends declare."""

from __future__ import annotations

from typing import Any

import click

from hepinfer.cli import declared
from hepinfer.cli.plotting import check_plot, save_plot
from hepinfer.errors import NoAnswerError
from hepinfer.formats.options import DataOptions, reading_fields
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import backends, formats


def command_for(question: str) -> click.Command:
    """``hepinfer QUESTION [MODEL]...``; several models are combined.

    Parameters
    ----------
    question
        The name of an installed question.
    """
    methods = backends(question)

    def run(
        models: tuple[str, ...], as_json: bool, save: str | None, plot: str | None, **values: Any
    ) -> None:
        from hepinfer.api.asking import ask

        options = declared.given(values)
        if save:
            declared.check_save(save, models, options)
        if plot:
            check_plot(plot)
        result = ask(question, declared.source(models), **options)
        try:
            if save:
                result.save(save)
            if plot:
                save_plot(result, plot)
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
        "plot": click.Option(
            ["--plot"], metavar="FILE", help="Also draw the plot as PNG or SVG, or all as PDF."
        ),
    }
    groups = [backend.options.model_fields for backend in methods.values()]
    groups += [DataOptions.model_fields, reading_fields()]
    for fields in groups:
        for name, field in fields.items():
            owners = [b.name for b in methods.values() if name in b.options.model_fields]
            remark = f"[{', '.join(owners)}]" if 0 < len(owners) < len(methods) else ""
            if not field.exclude:
                parameters.setdefault(name, declared.option(name, field, remark))
    listing = "\n".join(f"  {name:<17} {backend.summary}" for name, backend in methods.items())
    readable = ", ".join(each.noun for each in formats().values())
    return declared.Command(
        question,
        callback=run,
        params=list(parameters.values()),
        help=f"{QUESTIONS[question].summary}\n\nMODEL is one of: {readable}. Several are combined."
        f"\n\n\b\nMethods:\n{listing}",
    )
