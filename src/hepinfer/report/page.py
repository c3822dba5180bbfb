"""The report: one self-contained page, with its plots as PDF and its tables for export."""

from __future__ import annotations

import base64
import io
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2

from hepinfer.report.directory import Directory, FileNames
from hepinfer.report.hepdata import submission
from hepinfer.report.latex import latex
from hepinfer.report.plots import Drawing, drawings, render
from hepinfer.report.plots.canvas import styled
from hepinfer.report.provenance import private
from hepinfer.results.base import Result
from hepinfer.results.run import Run
from hepinfer.results.table import Table

# The order of the sections, which is that of a review: the model first, then what follows from it.
_ORDER = ("yields", "prediction", "gof", "impacts", "fit", "scan", "significance", "interval")
_TITLES = {
    "fit": "Best fit",
    "limit": "Upper limit",
    "search": "Bump hunt",
    "evidence": "Bayes factor",
    "sample": "Posterior",
    "predict": "Prediction",
    "scan": "Likelihood scan",
    "impacts": "Pulls and impacts",
    "yields": "Data and model",
    "gof": "Goodness of fit",
    "compare": "Methods compared",
}


@dataclass(frozen=True)
class _Picture:
    caption: str
    source: str
    file: str
    width: float
    height: float


@dataclass
class _Section:
    key: str
    title: str
    result: Result
    tables: list[Table]
    pictures: list[_Picture] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)


def write_report(result: Result, output: str | os.PathLike[str]) -> None:
    """Write the directory of ``hepinfer run`` for a run, or for any one result."""
    run = result
    if not isinstance(run, Run):
        results = {result.kind: result}
        run = Run(title=result.kind, results=results, seed=result.seed, versions=result.versions)
    directory = Directory(output)
    directory.clear()
    directory.write({"results.json": run.to_json() + "\n"})
    directory.write(report_files(run))


def report_files(run: Run) -> dict[str, str | bytes]:
    """Every file of the report, by its path in the output directory."""
    files: dict[str, str | bytes] = {}
    sections, plot_names, table_names = [], FileNames(), FileNames("answers")
    for key, result in sorted(run.results.items(), key=lambda item: _position(item[1])):
        tables = [_private(table) for table in result.tables() if table.rows]
        section = _Section(key, _title(key, result), result, tables)
        section.remarks = [note for note in result.notes if note not in run.notes]
        _illustrate(section, plot_names, files)
        if tables:
            files[f"tables/{table_names(key)}.tex"] = "\n".join(map(latex, tables))
        sections.append(section)
    files["tables/answers.tex"] = latex(_private(run.tables()[0]))
    files |= {f"hepdata/{name}": text for name, text in submission(run).items()}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"private": private, "json": lambda v: json.dumps(v, ensure_ascii=False)}
    citations = [c for result in run.results.values() for c in result.citation.split("; ") if c]
    files["report.html"] = environment.get_template("page.html").render(
        run=run,
        sections=sections,
        titles={section.key: section.title for section in sections},
        citations=list(dict.fromkeys(citations)),
    )
    return files


def _position(result: Result) -> int:
    return _ORDER.index(result.kind) if result.kind in _ORDER else len(_ORDER)


def _title(key: str, result: Result) -> str:
    verb = key.split("_")[0]
    title = _TITLES.get(verb, verb.capitalize())
    if verb in ("limit", "interval") and getattr(result, "prior", None):
        title = f"Bayesian {title.lower()}"
    return title


def _private(table: Table) -> Table:
    return replace(table, rows=private(list(table.rows)))


def _illustrate(section: _Section, names: FileNames, files: dict[str, str | bytes]) -> None:
    offered = list(drawings(section.result))
    for drawing in offered:
        if not drawing.extra:
            stem = section.key if drawing.name == section.key else f"{section.key} {drawing.name}"
            file = f"plots/{names(stem)}.pdf"
            try:
                picture, files[file] = _picture(section.result, drawing, file)
                section.pictures.append(picture)
            except Exception as error:  # the numbers matter more than any picture of them
                section.remarks.append(f"The plot {drawing.name!r} could not be drawn: {error}")
    section.extra = [drawing.name for drawing in offered if drawing.extra]


def _picture(result: Result, drawing: Drawing, file: str) -> tuple[_Picture, bytes]:
    svg, pdf = io.BytesIO(), io.BytesIO()
    with styled():
        figure = render(result, drawing)
        # Without dates, the same numbers give the same files.
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    # As an image, an SVG can run no script, and its ids cannot clash with another's.
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return _Picture(drawing.caption, source, file, *figure.get_size_inches()), pdf.getvalue()
