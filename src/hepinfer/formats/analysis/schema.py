"""The keys of an analysis file."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from hepinfer.formats.analysis.bins import BinsSection
from hepinfer.formats.analysis.sections import (
    ParameterSection,
    Range,
    SampleSection,
    Section,
    Sources,
    SystematicSection,
    Text,
    Texts,
)
from hepinfer.model.specification.shapes import Interval
from hepinfer.model.specification.whole import MAX_BINS
from hepinfer.plugin.questions import QUESTIONS, suggestion

# The version of the format that this reader understands.
VERSION = 1


class TemplateSample(SampleSection):
    """A sample whose shape is a histogram."""

    source: Sources
    bin_factor: Text | None = None
    mc_statistics: bool = True


def _sample(given: Any) -> SampleSection:
    if not isinstance(given, Mapping):
        given = {"source": given}
    if "shape" in given or "templates" in given:
        from hepinfer.formats.analysis.shape_schema import ShapeSection

        return ShapeSection.model_validate(given)
    return TemplateSample.model_validate(given)


def _regression(given: Any) -> Section:
    from hepinfer.formats.analysis.regression_schema import RegressionSection

    return RegressionSection.model_validate(given)


def _as_intervals(given: Any) -> Any:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, list | tuple) and given and isinstance(given[0], list | tuple):
        return given
    return [] if given is None else [given]


def _apart(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    ordered = sorted(intervals)
    if any(first[1] > second[0] for first, second in itertools.pairwise(ordered)):
        raise ValueError("should be intervals that do not overlap")
    return ordered


Intervals = Annotated[list[Range], BeforeValidator(_as_intervals), AfterValidator(_apart)]


def _blind(given: Any) -> bool | tuple[Interval, ...]:
    if isinstance(given, list | tuple | np.ndarray):
        with contextlib.suppress(ValidationError):
            if windows := TypeAdapter(Intervals).validate_python(given):
                return tuple(windows)
    else:
        with contextlib.suppress(ValidationError):
            return TypeAdapter(bool).validate_python(given)
    raise ValueError("should be true, false, [low, high], or several such that do not overlap")


class VariableSection(Section):
    """One of several variables of a channel. Its expression is by default its name."""

    variable: Text | None = None
    label: str | None = None
    bins: BinsSection | None = None
    intervals: Intervals = Field([], alias="range")


class ChannelSection(Section):
    """One selection of data, and the samples that predict it."""

    data: Sources | None = None
    samples: Annotated[
        dict[Text, Annotated[SampleSection, PlainValidator(_sample)]], Field(min_length=1)
    ]
    label: str | None = None
    variable: Text | None = None
    variables: dict[Text, VariableSection] = Field({})
    conditional: Texts = Field([])
    cut: str | None = None
    bins: BinsSection | None = None
    intervals: Intervals = Field([], alias="range")
    rebin: Annotated[int, Field(ge=1, strict=True)] | None = None
    flow: Literal["drop", "fold", "underflow", "overflow"] = "drop"
    unbinned: bool = False
    sculpted: bool = False
    blind: Annotated[bool | tuple[Interval, ...], PlainValidator(_blind)] = False
    weighted_data: Literal["refuse", "counts", "independent"] = "refuse"
    mc_statistics: bool = True

    @property
    def range(self) -> tuple[float, float] | None:
        """The outer ends of the ``range``, which may be several intervals."""
        return (self.intervals[0][0], self.intervals[-1][1]) if self.intervals else None

    @property
    def takes_weights(self) -> bool:
        """Whether shapes are fitted to a weighted histogram as such, with its Σw²."""
        return self.weighted_data == "independent" or "weighted_data" not in self.model_fields_set

    @property
    def blind_windows(self) -> tuple[Interval, ...]:
        """The intervals of the variable whose data is dropped, if the rest is read."""
        return () if isinstance(self.blind, bool) else self.blind

    @model_validator(mode="after")
    def _unbinned_in_a_range(self) -> Self:
        if self.unbinned and self.flow != "drop":
            raise ValueError("is unbinned, so it has no bin to fold flow into. Remove 'flow'")
        has_range = self.variables or self.bins or (self.range and np.isfinite(self.range).all())
        if self.unbinned and not has_range:
            raise ValueError("is unbinned, so it needs a finite 'range: [low, high]'")
        return self


class SharedSystematic(SystematicSection):
    """A systematic of many samples, chosen by name or glob."""

    samples: Texts = Field(["*"], min_length=1)
    channels: Texts = Field(["*"], min_length=1)


class PriorSection(Section):
    """A prior of several parameters together."""

    parameters: Annotated[Texts, Field(min_length=1)]
    prior: Any


def _as_questions(given: Any) -> Any:
    items = [given] if isinstance(given, str | Mapping) else given
    if not isinstance(items, list):
        return given
    return [{item: None} if isinstance(item, str) else item for item in items]


def _verb(name: str) -> str:
    if name not in QUESTIONS:
        raise ValueError(f"there is no question {name!r}. {suggestion(name)}")
    return name


Question = dict[Annotated[str, AfterValidator(_verb)], dict[Text, Any] | None]


class Analysis(Section):
    """The whole file."""

    version: int = VERSION
    channels: dict[Text, ChannelSection] = Field({})
    regression: Annotated[Any, PlainValidator(_regression)] = None
    systematics: dict[Text, SharedSystematic] = Field({})
    groups: dict[Text, Texts] = Field({})
    parameters: dict[Text, ParameterSection] = Field({})
    priors: list[PriorSection] = Field([])
    poi: Texts = Field([])
    search_over: Texts = Field([])
    questions: Annotated[list[Question], BeforeValidator(_as_questions)] = Field([])
    definitions: Any = None

    @model_validator(mode="before")
    @classmethod
    def _readable(cls, given: Any) -> Any:
        # Checked first, since a later format may have keys that this one lacks.
        if isinstance(given, Mapping) and given.get("version", VERSION) not in (VERSION, "1"):
            raise ValueError(
                f"has a format 'version' other than {VERSION}, the one that this hepinfer "
                "reads. Upgrade hepinfer"
            )
        return given

    @model_validator(mode="after")
    def _has_a_likelihood(self) -> Self:
        if not self.channels and not self.regression:
            raise ValueError("needs 'channels' or a 'regression'")
        bins = (channel.bins for channel in self.channels.values() if channel.bins)
        if sum(b.count or len(b.edges or ()) - 1 for b in bins) > MAX_BINS:
            raise ValueError(f"passes the limit of {MAX_BINS:,} bins in all. Use fewer")
        return self
