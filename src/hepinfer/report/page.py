"""The report: one self-contained page, with its plots as PDF and its tables for export."""

from __future__ import annotations

import base64
import functools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from hepinfer.plugin.questions import QUESTIONS
from hepinfer.report.directory import Directory, FileNames
from hepinfer.report.hepdata import submission
from hepinfer.report.latex import latex
from hepinfer.report.painter import Painter, Pictures
from hepinfer.report.provenance import private
from hepinfer.results.base import Result, plain
from hepinfer.results.run import Run
from hepinfer.results.table import Table

# The order of the sections, which is that of a review: the model first, then what follows from it.
_ORDER = ("yields", "prediction", "gof", "impacts", "fit", "scan", "significance", "interval")


@dataclass(frozen=True)
class _Section:
    key: str
    title: str
    result: Result
    tables: list[Table]
    pictures: Pictures
    files: list[str]


def write_report(result: Result, output: str | os.PathLike[str]) -> None:
    """Write the directory of ``hepinfer run`` for a run, or for any one result.

    Parameters
    ----------
    result
        A run, or the answer to one question.
    output
        The directory, which is made if need be.
    """
    run = result
    if not isinstance(run, Run):
        results = {result.kind: result}
        run = Run(title=result.kind, results=results, seed=result.seed, versions=result.versions)
    with Directory(output) as directory:
        directory.begin(run.to_json())
        directory.write(report_files(run, Painter()))


def report_files(run: Run, painter: Painter, inputs: Sequence[str] = ()) -> dict[str, str | bytes]:
    """Every file of the report, by its path. None shows the folders or logins of the ``inputs``.

    Parameters
    ----------
    run
        The answers.
    painter
        Draws the plots, and may have begun on them.
    inputs
        The paths and URLs that the model was read from.
    """
    hide = functools.partial(private, inputs=inputs)

    def shown(tables: Sequence[Table]) -> list[Table]:
        return [replace(table, rows=hide(list(table.rows))) for table in tables if table.rows]

    files: dict[str, str | bytes] = {f"hepdata/{k}": v for k, v in submission(run, hide).items()}
    files["tables/answers.tex"] = "".join(map(latex, shown(run.tables())))
    sections = []
    plot_names = FileNames()
    table_names = FileNames("answers")
    for key, result in sorted(run.results.items(), key=lambda item: _position(item[1])):
        if tables := shown(result.tables()):
            files[f"tables/{table_names(key)}.tex"] = "\n".join(map(latex, tables))
        pictures = painter.finish(result)
        stems = [key if p.name == key else f"{key} {p.name}" for p in pictures.drawn]
        paths = [f"plots/{plot_names(stem)}.pdf" for stem in stems]
        files |= {path: picture.pdf for path, picture in zip(paths, pictures.drawn, strict=True)}
        sections.append(_Section(key, _title(key, result), result, tables, pictures, paths))
    return files | {"report.html": _page(run, sections, hide)}


def _page(run: Run, sections: list[_Section], hide: Callable[[Any], Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "private": hide,
        "json": lambda value: json.dumps(hide(plain(value)), ensure_ascii=False),
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    citations = [c for result in run.results.values() for c in result.citation.split("; ") if c]
    return environment.get_template("page.html").render(
        run=run,
        sections=sections,
        titles={section.key: section.title for section in sections},
        citations=list(dict.fromkeys(citations)),
    )


def _position(result: Result) -> int:
    return _ORDER.index(result.kind) if result.kind in _ORDER else len(_ORDER)


def _title(key: str, result: Result) -> str:
    # A key is the question's name, with a variant appended if it was asked again.
    names = [name for name in QUESTIONS if f"{key}_".startswith(f"{name}_")]
    verb = max(names, key=len, default=key.split("_")[0])
    title = (QUESTIONS[verb].title if names else "") or verb.capitalize()
    if verb in ("limit", "interval") and getattr(result, "prior", None):
        title = f"Bayesian {title.lower()}"
    if result.is_expected:
        return f"{title} (expected)"
    return title if result.data == "observed" else f"{title} ({result.data})"
