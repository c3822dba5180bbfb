"""``hepinfer run``: answer an analysis's questions, and write the results and a report."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from hepinfer.api import running
from hepinfer.cli import declared

_ERASE_LINE = "\033[K"
_RESULTS = "results.json"
_MAIN_FILES = (_RESULTS, "report.html")


@contextlib.contextmanager
def _status_line() -> Iterator[Callable[[str], None]]:
    """Shows the current step on a terminal, in a line that the next output replaces."""

    def show(step: str) -> None:
        if sys.stderr.isatty():
            text = f"{step}..." if step else ""
            click.echo(f"{_ERASE_LINE}{text}\r", nl=False, err=True)

    try:
        yield show
    finally:
        show("")


@click.command(
    cls=declared.Command,
    params=[
        declared.JSON,
        *declared.model_parameters(),
        *declared.options(running.RunOptions.model_fields),
    ],
)
@click.option("-o", "--output", metavar="DIR", default="results", help="Default: results.")
@click.option("--report/--no-report", default=True, help="Whether to write more than the JSON.")
def run(models: tuple[str, ...], output: str, report: bool, as_json: bool, **values: Any) -> None:
    """Answer the questions that MODEL lists, or the usual ones for its kind.

    DIR gets results.json and report.html, with the plots as PDF and the tables as LaTeX and as a
    HEPData submission. If a question has no answer, the others are still written and the exit
    status is 2 or 3.
    """
    model = declared.source(models)
    options = declared.given(values)
    for name in _MAIN_FILES:
        declared.protect_inputs(str(Path(output, name)), models, options)
    with _status_line() as progress:
        found = running.run(model, output, report=report, progress=progress, **options)
    declared.emit(found, as_json)
    if not as_json:
        names = _MAIN_FILES if report else (_RESULTS,)
        click.echo("\nWrote " + " and ".join(str(Path(output, name)) for name in names) + ".")
    found.check()
