"""A run's numbers as the files of a HEPData submission (schema 1.1.1)."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import yaml

from hepinfer.report.directory import FileNames
from hepinfer.results.base import Result
from hepinfer.results.fit import Fit
from hepinfer.results.run import Run
from hepinfer.results.search import Tail
from hepinfer.results.table import Cell, Table
from hepinfer.results.yields import Yields

Variable = dict[str, Any]
# A title, the independent variables and the dependent ones.
Sheet = tuple[str, list[Variable], list[Variable]]

_ERROR_COLUMNS = ("error", "numerical error")
_MOST_CORRELATED = 50  # parameters; their table has a row for every pair
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def submission(run: Run, hide: Callable[[str], str]) -> dict[str, str]:
    """``submission.yaml`` and a data file for each table, by name. ``hide`` edits descriptions.

    Parameters
    ----------
    run
        The answers. Those that failed are left out.
    hide
        Removes private paths and logins from a text.
    """
    comment = f"{run.title}, analysed with hepinfer {run.versions.get('hepinfer', '')}."
    documents: list[dict[str, Any]] = [{"comment": comment}]
    files = {}
    names = FileNames("submission")
    for key, result in run.results.items():
        if key in run.failures:
            continue
        for title, independent, dependent in _sheets(result):
            name = names(f"{key} {title}"[:56])
            files[f"{name}.yaml"] = _dump(
                [{"independent_variables": independent, "dependent_variables": dependent}]
            )
            documents.append(
                {
                    "name": name.replace("_", " "),
                    "description": hide(f"{title}. {result.headline()} Method: {result.method}."),
                    "keywords": [{"name": "phrases", "values": [result.kind]}],
                    "data_file": f"{name}.yaml",
                }
            )
    return {"submission.yaml": _dump(documents), **files} if files else {}


def _dump(documents: list[dict[str, Any]]) -> str:
    return yaml.dump_all(documents, Dumper=_DUMPER, sort_keys=False, default_flow_style=None)


def _sheets(result: Result) -> Iterator[Sheet]:
    numbers = list(_numbers(result))
    if numbers:
        yield _sheet(Table("Answer", ("quantity", "value"), numbers))
    if isinstance(result, Yields):
        yield from _bins(result)
        return
    yield from (_sheet(table) for table in result.tables() if table.rows)
    if isinstance(result, Fit) and 1 < len(result.correlated) <= _MOST_CORRELATED:
        names = result.correlated
        pairs = [
            _labels("first", [a for a in names for _ in names]),
            _labels("second", names * len(names)),
        ]
        yield "Correlation", pairs, [_values("correlation", sum(result.correlation, ()))]


def _numbers(result: object, prefix: str = "") -> Iterator[tuple[str, float]]:
    """A result's single numbers under their JSON keys, without its provenance."""
    for key, value in vars(result).items():
        if isinstance(value, Tail):
            yield from _numbers(value, f"{key.rstrip('_')}.")
        elif isinstance(value, float) and key not in Result.__annotations__:
            yield prefix + key, value


def _sheet(table: Table) -> Sheet:
    (label, rows), *columns = zip(table.columns, zip(*table.rows, strict=True), strict=True)
    dependent = []
    for position, (name, cells) in enumerate(columns):
        following, errors = columns[position + 1] if position + 1 < len(columns) else ("", ())
        if following in _ERROR_COLUMNS:
            dependent.append(_values(name, cells, errors, following))
        elif name not in _ERROR_COLUMNS or position == 0:
            dependent.append(_values(name or "remark", cells))
    return table.title, [_labels(label, rows)], dependent


def _bins(result: Yields) -> Iterator[Sheet]:
    for name, channel in result.channels.items():
        bins = _labels("bin", range(1, len(channel.prefit.total.values) + 1))
        if edges := channel.edges:
            ranges = [{"low": float(a), "high": float(b)} for a, b in itertools.pairwise(edges)]
            bins = {"header": {"name": channel.label or "bin"}, "values": ranges}
        seen = "data" if result.data == "observed" else result.data
        errors = channel.observed_errors or ()
        for stage, stack in (("Pre-fit", channel.prefit), ("Post-fit", channel.postfit)):
            dependent = (
                [_values(seen, channel.observed, errors, "stat")] if channel.observed else []
            )
            dependent += [
                _values(sample, counts.values, counts.errors, "model")
                for sample, counts in stack.rows()
            ]
            yield f"{stage} {name}", [bins], dependent


def _labels(name: str, cells: Sequence[Cell]) -> Variable:
    # HEPData refuses a label that looks like a range of numbers, unless its dash is a long one.
    safe = [re.sub(r"^([-+]?\d[\d.eE+ ]*)-", r"\1–", c) if isinstance(c, str) else c for c in cells]
    return _values(name, safe)


def _values(
    name: str, cells: Sequence[Cell], errors: Sequence[Cell] = (), label: str = ""
) -> Variable:
    values: list[dict[str, Any]] = [{"value": _plain(cell)} for cell in cells]
    for value, error in zip(values, errors, strict=False):
        # An error of zero is refused too.
        if isinstance(error, float) and 0 < error < math.inf and value["value"] != "-":
            value["errors"] = [{"symerror": float(error), "label": label}]
    return {"header": {"name": name}, "values": values}


def _plain(cell: Cell) -> Cell:
    if isinstance(cell, str | None):
        return str(cell or "-")
    if not math.isfinite(cell):
        return "-"
    return cell if isinstance(cell, int) else float(cell)
