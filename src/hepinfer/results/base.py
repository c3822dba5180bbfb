"""What every result has: provenance, a summary, tables, and versioned JSON."""

from __future__ import annotations

import dataclasses
import html
import importlib
import json
import math
import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hepinfer.errors import InputError
from hepinfer.files import read_text, write_text
from hepinfer.results.table import Table

FORMAT_VERSION = 1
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
        ``"observed"``, or the Asimov data that took its place.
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
        if "kind" in vars(cls):
            _KINDS.setdefault(cls.kind, cls)

    def summary(self) -> str:
        """The answer in one sentence, with its numerical error."""
        return self.kind

    def tables(self) -> Sequence[Table]:
        """The details, for the terminal, notebooks, the report, LaTeX and HEPData."""
        return ()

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
        """A matplotlib figure of this result; ``name`` picks among several."""
        return importlib.import_module("hepinfer.report.plots").plot(self, name)

    def to_dict(self) -> dict[str, Any]:
        """The JSON object. Infinities and NaN become the strings "inf", "-inf" and "nan"."""
        return {"format_version": FORMAT_VERSION, **plain(self)}

    def to_json(self) -> str:
        """`to_dict` as text."""
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON atomically; `hepinfer.load_result` reads it back."""
        write_text(path, self.to_json() + "\n")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        if source is Result:  # a field of this type holds any kind of result
            return core_schema.no_info_plain_validator_function(from_dict)
        return core_schema.no_info_before_validator_function(_field_names, handler(source))


def plain(value: Any) -> Any:
    """``value`` in JSON's types."""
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
    """The result that `Result.to_dict` described."""
    import pydantic

    if stored["kind"] not in _KINDS:
        for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
            importlib.import_module(f"{__package__}.{module.name}")
    return pydantic.TypeAdapter(_KINDS[stored["kind"]]).validate_python(stored)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result that `Result.save`, ``--json`` or ``hepinfer run`` wrote."""
    try:
        stored = json.loads(read_text(Path(path)))
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: written by a newer hepinfer. Upgrade to read it.")
        return from_dict(stored)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise InputError(f"{path}: not a hepinfer result ({cause}). Check the path.") from None
