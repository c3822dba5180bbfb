"""What every result has: provenance, a summary, tables, and versioned JSON."""

from __future__ import annotations

import dataclasses
import functools
import html
import importlib
import json
import math
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, cast

from hepinfer.errors import InputError
from hepinfer.files import read_text, write_text
from hepinfer.plugin.descriptors import Question, resolve
from hepinfer.plugin.registry import failed_plugins, registry
from hepinfer.results.table import Table
from hepinfer.wording import for_reader, with_flags

FORMAT_VERSION = 1  # of the JSON; raised only if an older reader would misread it
_KINDS: dict[str, type[Result]] = {}


@dataclass(frozen=True, kw_only=True)
class Result:
    """The base of all answers. A backend fills in the answer and may add a ``reason``,
    ``notes`` and ``diagnostics``; hepinfer stamps the rest.

    Fields hold JSON's types, tuples and frozen dataclasses of those. A field named ``global_`` is
    stored as ``global``. One with ``metadata={"stored": False}`` is left out of the JSON.

    Attributes
    ----------
    method
        The backend that ran.
    reason
        Why that backend was chosen, if the choice was automatic.
    data
        ``"observed"``, its ``"sidebands"``, or the Asimov data that took its place.
    seconds
        Wall time, without reading the input or loading code.
    """

    kind: ClassVar[str]

    method: str = ""
    reason: str = ""
    data: str = "observed"
    seed: int = 0
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    diagnostics: dict[str, Any] = field(default_factory=dict)
    citation: str = ""
    versions: dict[str, str] = field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            return
        # A plugin's class never takes the place of one of hepinfer's.
        if cls.kind not in _KINDS or _is_built_in(cls):
            _KINDS[cls.kind] = cls

    def __post_init__(self) -> None:
        """Word the reason and the notes for their reader: they are written with flags."""
        object.__setattr__(self, "reason", for_reader(self.reason))
        notes = tuple(map(for_reader, self.notes))
        if notes != tuple(self.notes):
            # A note may have come twice, once in each wording.
            object.__setattr__(self, "notes", tuple(dict.fromkeys(notes)))

    @property
    def is_expected(self) -> bool:
        """Whether other data took the place of the real."""
        return self.data not in ("observed", "sidebands")

    def summary(self) -> str:
        """The answer in one sentence, with its numerical error."""
        return self.kind

    def tables(self) -> Sequence[Table]:
        """The details, for the terminal, notebooks, the report, LaTeX and HEPData."""
        return ()

    def plots(self) -> Mapping[str, Callable[[Any], None]]:
        """A plugin's plots by name: functions that draw on matplotlib axes.

        The docstring of each is its caption in the report.
        """
        return {}

    def headline(self) -> str:
        """`summary`, marked if the data was not the observed one."""
        return self.summary() if self.data == "observed" else f"[{self.data}] {self.summary()}"

    def remarks(self) -> list[str]:
        """The method, the reason for it, and the notes."""
        method = f"Method: {self.method}" + (f", because {self.reason}" if self.reason else "")
        how = [f"{method} ({self.seconds:.2g} s)."] if self.method else []
        return [*how, *(f"Note: {note}" for note in self.notes)]

    def __str__(self) -> str:
        tables = [table.text() for table in self.tables()]
        return "\n\n".join([self.headline(), *tables, "\n".join(self.remarks())]).rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        tables = "".join(table.html() for table in self.tables())
        remarks = "<br>".join(map(html.escape, self.remarks()))
        return f"<p><b>{html.escape(self.headline())}</b></p>{tables}<p>{remarks}</p>"

    def plot(self, name: str | None = None) -> Any:
        """A matplotlib figure of this result; ``name`` picks among several.

        Parameters
        ----------
        name
            One of the result's plots; by default its main one.
        """
        return importlib.import_module("hepinfer.report.plots").plot(self, name)

    def to_dict(self) -> dict[str, Any]:
        """The JSON object. Infinities and NaN become the strings "inf", "-inf" and "nan"."""
        return {"format_version": FORMAT_VERSION, **plain(self)}

    def to_json(self) -> str:
        """`to_dict` as text."""
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON atomically; `hepinfer.load_result` reads it back.

        Parameters
        ----------
        path
            The file to write or replace.
        """
        write_text(path, self.to_json() + "\n")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        if source is Result:  # a field of this type holds any kind of result
            return core_schema.no_info_plain_validator_function(from_dict)
        return core_schema.no_info_before_validator_function(_field_names, handler(source))


def plain(value: Any) -> Any:
    """``value`` in JSON's types.

    Parameters
    ----------
    value
        A result, or any dataclass, array, mapping, sequence or number within one.
    """
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        stored = [f.name for f in dataclasses.fields(value) if f.metadata.get("stored", True)]
        # The answer comes before its provenance.
        stored.sort(key=lambda name: isinstance(value, Result) and name in Result.__annotations__)
        kind = {"kind": value.kind} if isinstance(value, Result) else {}
        return kind | {name.rstrip("_"): plain(getattr(value, name)) for name in stored}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _field_names(stored: Any) -> Any:
    if isinstance(stored, Mapping) and "global" in stored:
        return {**stored, "global_": stored["global"]}
    return stored


def from_dict(stored: Mapping[str, Any]) -> Result:
    """The result that `Result.to_dict` described.

    Parameters
    ----------
    stored
        The JSON object, whose ``kind`` names the type of result.
    """
    import pydantic

    result_type = _type_of(stored["kind"])
    with with_flags():  # a stored result keeps its words
        return pydantic.TypeAdapter(result_type).validate_python(stored)


def declared_type(question: Question) -> type[Result]:
    """The class of a question's answers, checked to be one that can be stored and opened.

    Parameters
    ----------
    question
        A question that declares its ``result``.
    """
    owner = f"The result of question {question.name!r}"
    declared = resolve(question.result or Result, owner)
    is_result = isinstance(declared, type) and issubclass(declared, Result)
    if not is_result or "kind" not in vars(declared):
        raise InputError(f"{owner} is no subclass of Result with a `kind`. Correct its plugin.")
    found = cast("type[Result]", declared)
    _import_own_types()
    own = _KINDS[found.kind]
    if _is_built_in(own) and own is not found:
        raise InputError(
            f"{owner} has the kind {found.kind!r}, which is that of hepinfer's {own.__name__}. "
            "Give it another in its plugin."
        )
    return found


def _is_built_in(result_type: type) -> bool:
    return result_type.__module__.startswith(f"{__package__}.")


def _type_of(kind: str) -> type[Result]:
    """The class of a stored result. Only code that hepinfer or a plugin declares is imported."""
    if kind not in _KINDS or not _is_built_in(_KINDS[kind]):
        _import_own_types()
    if kind in _KINDS and _is_built_in(_KINDS[kind]):
        return _KINDS[kind]
    problems = ""
    for question in registry().questions.values():
        try:
            if question.result is not None and declared_type(question).kind == kind:
                return declared_type(question)
        except InputError as error:
            problems += f" {error}"
    if kind in _KINDS:  # the program has defined the class itself
        return _KINDS[kind]
    raise InputError(
        f"not a hepinfer result that can be opened here: its kind, {kind!r}, is that of no "
        f"installed question. Install the plugin that wrote it.{problems}{failed_plugins()}"
    )


@functools.cache
def _import_own_types() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save`, ``--json`` or ``hepinfer run`` wrote.

    Parameters
    ----------
    path
        The JSON file, of this or any earlier format version.
    """
    try:
        stored = json.loads(read_text(Path(path)))
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: written by a newer hepinfer. Upgrade to read it.")
        try:
            return from_dict(stored)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise InputError(f"{path}: not a hepinfer result ({cause}). Check the path.") from None
