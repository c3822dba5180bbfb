"""The numbers behind a regression: columns of tables, ntuples and graphs, and covariances."""

from __future__ import annotations

import contextlib
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from hepinfer.errors import InputError, nearest
from hepinfer.files import read_text
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.sections import Friends, Section, Text, Texts
from hepinfer.inputs.columns import Columns, read_columns
from hepinfer.inputs.locations import reading
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.rootfile import RootFile
from hepinfer.model.formula import Formula
from hepinfer.model.regression.bases import Quantity
from hepinfer.numerics.arrays import Array
from hepinfer.runtime.validation import plain_signs

# A covariance and each of its factors then take 200 MB.
MAX_CORRELATED_ROWS = 5000

_GRAPH_COLUMNS = {
    "TGraph": {"x": "fX", "y": "fY"},
    "TGraphErrors": {"x": "fX", "y": "fY", "ex": "fEX", "ey": "fEY"},
    "TGraphAsymmErrors": {"x": "fX", "y": "fY"}
    | {f"e{axis}{side}": f"fE{axis.upper()}{side}" for axis in "xy" for side in ("low", "high")},
}
_NO_WEIGHTS = (
    "Weighted rows are not independent observations, so their errors would be wrong. Use a cut "
    "that is true or false, and give the response 'trials', an 'exposure' or an 'error'"
)


class DataSection(Section):
    """Files of rows, a ``graph`` in a ROOT file, or ``events`` given as columns."""

    file: Texts | None = None
    tree: Text | None = None
    friends: Friends = Field(default=[])
    graph: Text | None = None
    events: Any = None
    cut: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if isinstance(given, str | os.PathLike):
            return {"file": given}
        if not isinstance(given, Mapping):
            return given if isinstance(given, cls | numbers.Real | None) else {"events": given}
        if "file" not in given and "events" not in given:
            columns = given and not any(isinstance(value, str) for value in given.values())
            return {"events": given} if columns else given
        if "weight" in given:
            raise ValueError(f"cannot have a 'weight'. {_NO_WEIGHTS}")
        return given

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.file) == (self.events is not None):
            raise ValueError("needs either a 'file' or columns of 'events'")
        if self.friends and (self.graph or not self.file):
            raise ValueError("can have 'friends' only for the tree of a 'file'")
        if self.graph and (self.tree or not self.file):
            raise ValueError("can have a 'graph' only with a 'file' and no 'tree'")
        return self


class Rows:
    """The selected rows of all sources, one after another.

    Parameters
    ----------
    sections
        The sources.
    context
        Finds their files, and collects notes.
    """

    def __init__(self, sections: Sequence[DataSection], context: Context) -> None:
        self.context = context
        self.graphs: dict[str, dict[str, Array]] = {}
        self.sources = [(n, section.cut) for section in sections for n in self._ntuples(section)]
        with self.sources[0][0].open() as table:
            self.columns = {*table.names(), *table.aliases}
        self.values: dict[str, Array] = {}

    def _ntuples(self, section: DataSection) -> list[Ntuple]:
        if not section.file:
            return [Ntuple(events=section.events)]
        files = self.context.files(section.file)
        if not section.graph:
            return [self.context.befriended(Ntuple.of(files, section.tree), section.friends)]
        graphs = {
            f"{path}:{section.graph}": _read_graph(path, section.graph, self.context)
            for path in files
        }
        self.graphs |= graphs
        return [Ntuple.of(graph) for graph in graphs.values()]

    def read(self, plain: Iterable[str], quantities: Collection[str]) -> None:
        """Evaluate expressions into `values`, with the columns that ``quantities`` are made of.

        Parameters
        ----------
        plain
            Expressions of which only the values are needed.
        quantities
            Expressions that predictions must evaluate at new inputs.
        """
        inner = [name for text in quantities if (f := self._formula(text)) for name in f.names]
        wanted = list(dict.fromkeys([*plain, *quantities, *inner]))
        parts = []
        for ntuple, cut in self.sources:
            found = (not cut and _as_given(ntuple, wanted)) or read_columns(ntuple, wanted, cut)
            if found.weights is not None:
                raise InputError(f"{ntuple.name}: the cut or the tree has weights. {_NO_WEIGHTS}.")
            self.context.notes.update(dict.fromkeys(found.notes))
            if len(found.values[wanted[0]]):
                parts.append(found.values)
        if not parts:
            raise InputError("No row is selected. Check the data and the cut.")
        for text in wanted:
            pieces = [part[text] for part in parts]
            if len({piece.dtype.kind for piece in pieces}) > 1:
                raise InputError(f"{text!r} is text in only some sources. Store it alike in all.")
            self.values[text] = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]

    def numbers(self, text: str) -> Array:
        """The values of an expression that may not be text.

        Parameters
        ----------
        text
            An expression that has been `read`.
        """
        values = self.values[text]
        if values.dtype.kind == "U":
            raise InputError(
                f"{text!r} holds text, such as {_first_word(values)!r}, where numbers are needed. "
                "Correct the data, or name another column."
            )
        return values

    def quantity(self, text: str) -> Quantity:
        """An expression as a function of columns, so that predictions move pt² along with pt.

        One that needs more than arithmetic, such as an index, is an input in its own right.

        Parameters
        ----------
        text
            An expression that has been `read`.
        """
        formula = self._formula(text)
        if formula and all(self.values[name].dtype.kind == "f" for name in (text, *formula.names)):
            values = self.values[text]
            if np.allclose(formula(self.values), values, 1e-9, 1e-12 * np.abs(values).max()):
                return Quantity(text, formula)
        return Quantity(text)

    def _formula(self, text: str) -> Formula | None:
        if text not in self.columns:
            with contextlib.suppress(InputError):
                formula = Formula(text)
                return formula if self.columns.issuperset(formula.names) else None
        return None

    def graph_error(self) -> str | None:
        """The column with the graphs' errors in y, unless those are not the whole story."""
        choice = None
        for where, graph in self.graphs.items():
            if any(graph[name].any() for name in graph if name.startswith("ex")):
                raise InputError(
                    f"{where} has errors in x, but the model takes x as exact. If they are only "
                    f"bin widths, give the response 'error: {'ey' if 'ey' in graph else 'eyhigh'}'."
                )
            if "eylow" in graph and not np.allclose(graph["eylow"], graph["eyhigh"], 1e-9, 0):
                raise InputError(
                    f"{where} has asymmetric errors, which no Gaussian has. Fit the counts behind "
                    "it, or choose a width, as in 'error: (eylow + eyhigh)/2'."
                )
            choice = next((n for n in ("ey", "eyhigh") if n in graph and graph[n].any()), choice)
        return choice


def _as_given(ntuple: Ntuple, wanted: Sequence[str]) -> Columns | None:
    """Plain arrays of finite numbers need no evaluation, which would cost a third of a fit.

    These are the user's own arrays, so whatever a model keeps of them it must copy.
    """
    events = ntuple.events if isinstance(ntuple.events, Mapping) else {}
    values = {}
    for name in wanted:
        column = events.get(name)
        if type(column) is not np.ndarray or column.ndim != 1 or column.dtype.kind not in "biuf":
            return None
        values[name] = column.astype(float, copy=False)
    complete = all(np.isfinite(column).all() for column in values.values())
    even = len({len(column) for column in values.values()}) == 1
    return Columns(values, None, ()) if complete and even else None


def _first_word(values: Array) -> str:
    """The first of some texts that is no number, which is what made a column text."""
    for value in map(str, values):
        if not is_number(value):
            return value
    return str(values[0])


def is_number(text: str) -> bool:
    """Whether a text reads as a number.

    Parameters
    ----------
    text
        One cell of a table.
    """
    try:
        float(text)
    except ValueError:
        return False
    return True


def _read_graph(location: str, name: str, context: Context) -> dict[str, Array]:
    with RootFile(location) as file, reading(f"{location}:{name}"):
        classname = file.directory.classname_of(name) if name in file else None
        if classname not in _GRAPH_COLUMNS:
            graphs = [key for key, kind in file.classnames().items() if kind in _GRAPH_COLUMNS]
            raise InputError(f"{location}: has no graph {name!r}. {nearest(name, graphs)}")
        context.notes.update(dict.fromkeys(file.notes))
        graph = file.directory[name]
        members = _GRAPH_COLUMNS[classname]
        return {column: np.array(graph.member(key), float) for column, key in members.items()}


def read_covariance(given: Any, rows: int, context: Context) -> Array:
    """A matrix given as a list of rows, a text file, or a TH2 as ``file.root:name``.

    Parameters
    ----------
    given
        The value of the key 'covariance'.
    rows
        The number of selected points.
    context
        Finds the file.
    """
    if rows > MAX_CORRELATED_ROWS:
        raise InputError(
            f"A covariance is limited to {MAX_CORRELATED_ROWS} points, and there are {rows}. "
            "Give each an 'error', and describe what they share by a constrained parameter."
        )
    if isinstance(given, str | os.PathLike):
        given = _matrix_in_file(os.fspath(given), context)
    try:
        matrix = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError("The covariance should be rows of numbers, all of one length.") from None
    if matrix.shape != (rows, rows):
        raise InputError(
            f"The covariance has the shape {matrix.shape}, but {rows} points are selected. "
            f"Give a {rows} × {rows} matrix in their order."
        )
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"Entry ({i}, {j}) of the covariance is missing. Fill it in.")
    return matrix


def _matrix_in_file(text: str, context: Context) -> Any:
    match = re.fullmatch(r"(.+\.root):(.+)", text, re.IGNORECASE)
    path, *others = context.files(match[1] if match else text)
    if others:
        raise InputError(f"Several files match the covariance {text!r}. Name one.")
    if match:
        with RootFile(path) as file:
            histogram = file.histogram(match[2])
        context.notes.update(dict.fromkeys(file.notes))
        return histogram.values.reshape(histogram.shape)
    matrix = []
    for number, line in enumerate(read_text(Path(path)).splitlines(), 1):
        cells = plain_signs(line).partition("#")[0].replace(",", " ").replace(";", " ").split()
        words = [cell for cell in cells if not is_number(cell)]
        if words:
            raise InputError(
                f"{path}, line {number}: {words[0]!r} is no number. Write only the matrix, a row "
                "on each line, and start any title with #."
            )
        if cells:
            matrix.append(cells)
    return matrix
