"""The keys of a sample that is a density, and of the densities that it is composed of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from hepinfer.formats.analysis.bins import BinsSection
from hepinfer.formats.analysis.sections import (
    Number,
    Positive,
    Range,
    SampleSection,
    Section,
    Source,
    Sources,
    Text,
    Texts,
)
from hepinfer.model.shapes.catalogue import MAX_DEGREE, kind_of

SETTINGS = ("degree", "energy", "tail", "formula", "recursive", "sides", "support")
"""The keys that choose among the forms of a built-in shape."""

# The keys of the shapes that come from sources.
_TABLE_KEYS = {
    "histogram": {"source", "bins", "interpolated", "mc_statistics"},
    "efficiency": {"source", "passed", "total", "bins", "interpolated", "mc_statistics"},
    "kernel": {"source", "mirror", "smoothing"},
}

Flag = Annotated[bool, Field(strict=True)]


def _name_or_function(given: Any) -> Any:
    if isinstance(given, str) or callable(given):
        return given
    raise ValueError("should be the name of a shape, such as gaussian, or a Python function")


class DensitySection(Section):
    """A density. Every key that is not listed here is one of its arguments."""

    shape: Annotated[str | Callable[..., Any] | None, PlainValidator(_name_or_function)] = None
    parts: dict[Text, DensitySection] = Field({})
    degree: Annotated[int, Field(ge=0, le=MAX_DEGREE, strict=True)] | None = None
    energy: Positive | None = None
    tail: Literal["low", "high"] | None = None
    formula: Text | None = None
    recursive: Flag | None = None
    sides: Literal["single", "flipped", "double"] | None = None
    support: Range | None = None
    source: Sources | None = None
    passed: Sources | None = None
    total: Sources | None = None
    bins: BinsSection | None = None
    interpolated: Flag | None = None
    mc_statistics: Flag | None = None
    mirror: Literal["none", "low", "high", "both"] | None = None
    smoothing: Positive | None = None
    arguments: dict[str, Any] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _gather_arguments(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if isinstance(given.get("shape"), str):
            given = {**given, "shape": kind_of(given["shape"])}
        # For any other shape, the keys of a table are names like any other.
        foreign = set().union(*_TABLE_KEYS.values()) - _TABLE_KEYS.get(
            str(given.get("shape")), set()
        )
        keys = cls.model_fields.keys() - {"arguments", *foreign}
        own = {key: given[key] for key in keys if key in given}
        return {**own, "arguments": {str(key): given[key] for key in given if key not in own}}

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        if self.shape is None:
            raise ValueError("needs a 'shape'")
        self._check_settings()
        return self

    def _check_settings(self) -> None:
        given = [*self.settings, *(["parts"] if self.parts else [])]
        if given and not isinstance(self.shape, str):
            raise ValueError(f"has no use for {given[0]!r}. Remove it")
        if self.shape in ("histogram", "kernel") and not self.source:
            raise ValueError("needs a 'source'")
        ways = [bool(self.source), bool(self.passed), bool(self.total)]
        if self.shape == "efficiency" and ways not in ([True, False, False], [False, True, True]):
            raise ValueError("needs 'passed' and 'total', or else a TEfficiency as its 'source'")

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the `SETTINGS` that are given."""
        return {key: getattr(self, key) for key in SETTINGS if getattr(self, key) is not None}

    def texts(self) -> Iterator[tuple[str, str]]:
        """The names and formulas in it and in its parts, each after a key that tells where."""
        for key, text in {"formula": self.formula, **self.arguments}.items():
            if isinstance(text, str):
                yield key, text
        for name, part in self.parts.items():
            for key, text in part.texts():
                yield f"{name}.{key}", text


class ShapeSection(DensitySection, SampleSection):
    """A sample that is a density, or templates at several masses. It may have a ``yield``."""

    templates: Annotated[dict[Number, Sources], Field(min_length=2)] | None = None
    yield_in_range: Flag | None = None
    simulation: Sources | None = None
    free_in_data: Texts = Field([])
    simulated_at: dict[Text, Number] = Field({})

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        if (self.shape is None) == (self.templates is None):
            raise ValueError("should have either a 'shape' or 'templates'")
        if (self.free_in_data or self.simulated_at) and not self.simulation:
            raise ValueError("needs a 'simulation' for 'free_in_data' or 'simulated_at'")
        self._check_settings()
        return self

    def expressions(self, prefix: str) -> dict[str, str]:
        found = dict(self.texts())
        if not (self.factor or self.templates or "yield" in self.arguments):
            found["yield"] = prefix + "yield"
        return found

    def sources(self) -> dict[float, list[Source]]:
        """The histograms to load, by mass."""
        return self.templates or {}
