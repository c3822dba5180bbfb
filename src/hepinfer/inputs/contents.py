"""What a ROOT file holds, for ``hepinfer inspect``."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from hepinfer.errors import InputError
from hepinfer.inputs.rootfile import RootFile, kind_of
from hepinfer.inputs.tables.root import open_tree
from hepinfer.results.contents import Contents, Entry


def describe_root_file(location: str | os.PathLike[str]) -> Contents:
    """List the histograms with their bins, the trees with their branches, and all else.

    Parameters
    ----------
    location
        The file's path or URL.
    """
    with RootFile(location) as file:
        classnames = file.classnames().items()
        entries = tuple(_entry(file, *c) for c in classnames if "TDirectory" not in c[1])
        return Contents(file=file.location, objects=entries, method="uproot", notes=file.notes)


def _entry(file: RootFile, name: str, classname: str) -> Entry:
    kind = kind_of(classname)
    if kind is None:
        return Entry(name, classname, None, "not usable as a source")
    try:
        summary, details = (_histogram if kind == "histogram" else _tree)(file, name)
    except InputError as error:
        return Entry(name, classname, None, f"not usable: {error}")
    return Entry(name, classname, kind, summary, details)


def _histogram(file: RootFile, name: str) -> tuple[str, dict[str, Any]]:
    histogram = file.histogram(name)
    total = float(histogram.values.sum())
    flow = histogram.underflow + histogram.overflow
    summary = f"{histogram.describe_bins()}, sum {total:g}"
    if flow:
        summary += f", {flow:g} outside"
    if histogram.notes:
        summary += ", scaled without Sumw2"
    ranges = [[float(edges[0]), float(edges[-1])] for edges in histogram.axes if edges is not None]
    details = {"bins": list(histogram.shape), "ranges": ranges, "sum": total}
    if histogram.labels:
        details["labels"] = [list(labels) for labels in histogram.labels]
    if histogram.buffer is not None:
        details["automatic_range"] = True
    return summary, details


def _tree(file: RootFile, name: str) -> tuple[str, dict[str, Any]]:
    table = open_tree(file, name)
    branches = dict.fromkeys(table.names(), "object")
    for branch in branches:
        with contextlib.suppress(InputError):
            branches[branch] = leaf.type_name if (leaf := table.find(branch)) else "object"
    summary = f"{table.entries} entries, {len(branches)} branches"
    return summary, {"entries": int(table.entries), "branches": branches}
