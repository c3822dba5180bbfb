"""The parts of an analysis file that channels, shapes and regressions share."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from hepinfer.inputs.locations import friend_location
from hepinfer.model.parameters import start_within
from hepinfer.runtime.validation import LARGEST, Strict, plain_signs

NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
PERCENTAGE = re.compile(rf"({NUMBER.pattern})\s?%")


class Section(Strict):
    """A block of the file. Unknown keys and numbers that are not finite are refused."""

    holds_options = False
    model_config = ConfigDict(
        allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=False
    )

    @model_validator(mode="before")
    @classmethod
    def _is_a_block(cls, given: Any) -> Any:
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise ValueError(f"should be a block of keys from {', '.join(cls.model_fields)}")
        # A list or block whose entries are all commented out reads as null.
        empty = {name for name, field in cls.model_fields.items() if field.default in ([], {})}
        return {key: value for key, value in given.items() if value is not None or key not in empty}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike | numbers.Real) else value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _unquoted(value: Any) -> Any:
    """The number that a text spells, if it does."""
    text = plain_signs(value).strip() if isinstance(value, str) else ""
    return float(text) if NUMBER.fullmatch(text) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return plain_signs(value)


def _open_ends(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("should be two numbers, as in [0, 10]")
    return (-math.inf if value[0] is None else value[0], math.inf if value[1] is None else value[1])


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("should be [low, high] with low below high")
    return ends


Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0, le=LARGEST), BeforeValidator(_not_boolean)]
End = Annotated[float, Field(allow_inf_nan=True), BeforeValidator(plain_signs)]
Range = Annotated[tuple[End, End], BeforeValidator(_open_ends), AfterValidator(_ordered)]


class SumOfWeights(Section):
    """What a simulated sample is divided by: a number, a branch summed, or a histogram's bin."""

    value: Positive | None = None
    tree: Text | None = None
    branch: Text | None = None
    histogram: Text | None = None
    bin: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        given = _unquoted(given)
        return {"value": given} if isinstance(given, numbers.Real) else given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = [self.value, self.branch, self.histogram].count(None) == 2
        if not ways or (self.tree and not self.branch) or (self.bin and not self.histogram):
            raise ValueError("should be a number, {tree: ..., branch: ...} or {histogram: ...}")
        return self


class Friend(Section):
    """A tree with further branches for the same entries; by default in the source's own files."""

    file: Annotated[Texts, Field(min_length=1)] | None = None
    tree: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if not isinstance(given, str | os.PathLike):
            return given
        file, tree = friend_location(os.fspath(given))
        return {"file": file, "tree": tree}


def _as_friends(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Friends = Annotated[list[Friend], BeforeValidator(_as_friends)]


class SWeightsSection(Section):
    """A ``weight`` that the fit of another analysis gives: the sWeight of one of its samples."""

    sweights: Any
    sample: Text
    channel: Text | None = None
    variance: Literal["fit", "flat", "histogram"] = "fit"


class Source(Section):
    """Where numbers come from. ``histogram`` and ``events`` may be objects from Python."""

    file: Annotated[Texts, Field(min_length=1)] | None = None
    histogram: Any = None
    tree: Text | None = None
    friends: Friends = Field(default=[])
    events: Any = None
    counts: Any = None
    errors: Any = None
    variable: Text | None = None
    cut: str | None = None
    weight: Text | None = None
    sweights: SWeightsSection | None = None
    scale: Number = 1.0
    sum_of_weights: SumOfWeights | None = None
    replace: dict[Text, Text] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if isinstance(given, str):
            match = re.fullmatch(r"(.+\.root):(.+)", given, re.IGNORECASE)
            return {"file": match[1], "histogram": match[2]} if match else {"file": given}
        if isinstance(given, os.PathLike):
            return {"file": given}
        if isinstance(given, Mapping) and isinstance(given.get("weight"), Mapping):
            given = {**given, "weight": None, "sweights": given["weight"]}
        if isinstance(given, Mapping) and "file" in given and type(given.get("histogram")) is int:
            return {**given, "histogram": str(given["histogram"])}
        if isinstance(given, Mapping | Source) or given is None:
            return given
        if hasattr(given, "columns") or getattr(given, "fields", None):
            return {"events": given}
        return {"histogram": _not_boolean(given)}


def _as_sources(value: Any) -> Any:
    if isinstance(value, list):
        value = [_unquoted(item) for item in value]
    several = isinstance(value, list) and not any(isinstance(v, numbers.Real) for v in value)
    return value if several else [value]


Sources = Annotated[list[Source], Field(min_length=1), BeforeValidator(_as_sources)]


def _ratio(text: Any) -> float | None:
    match = PERCENTAGE.fullmatch(plain_signs(text).strip()) if isinstance(text, str) else None
    return 1 + float(match[1]) / 100 if match else None


class Side(Section):
    """One direction of a systematic: a ratio to the nominal, or other sources."""

    ratio: float | None = None
    sources: Sources | None = None
    like: Literal["mirror", "nominal"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if isinstance(given, str) and given in ("mirror", "nominal"):
            return {"like": given}
        given = _unquoted(given)
        ratio = given if isinstance(given, numbers.Real) else _ratio(given)
        if ratio is None:
            return {"sources": given}
        if not 1 / LARGEST < ratio < LARGEST:  # type: ignore[operator]
            raise ValueError(
                "should be a positive ratio to the nominal yield, such as 0.95 or -5%. "
                "A log-normal factor cannot empty a sample"
            )
        return {"ratio": ratio}


class SystematicSection(Section):
    """What a sample becomes at one standard deviation up and down."""

    up: Side
    down: Side
    morph: Literal["split", "shape_only", "linear"] = "split"
    group: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            given = {"size": given}
        if "size" in given and not {"up", "down"} & set(given):
            if _ratio(given["size"]) is None:
                raise ValueError("should be a percentage, such as 5%, or {up: ..., down: ...}")
            rest = {key: value for key, value in given.items() if key != "size"}
            return {"up": given["size"], "down": "mirror", **rest}
        return given

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if self.up.like and self.down.like:
            raise ValueError("needs a ratio or a source in 'up' or 'down'")
        return self


class SampleSection(Section):
    """What every kind of sample may have."""

    factor: Texts = Field(default=[])
    systematics: dict[Text, SystematicSection] = Field(default={})

    def expressions(self, prefix: str) -> dict[str, str]:
        """Its names and formulas other than factors, by key; ``prefix`` starts a default name."""
        return {}


class GaussianSection(Section):
    """A measurement ``mean ± sigma`` of a parameter."""

    mean: Number
    sigma: Positive


class PoissonSection(Section):
    """A control count whose expectation is ``tau`` times a parameter."""

    count: Annotated[Number, Field(ge=0)]
    tau: Positive = 1.0


class ParameterSection(Section):
    """Settings that replace a parameter's defaults."""

    start: Number | None = None
    range: Range | None = None
    fixed: bool | None = None
    gaussian: GaussianSection | None = None
    poisson: PoissonSection | None = None
    prior: Any = None
    group: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _fixed_at(cls, given: Any) -> Any:
        value = _unquoted(given.get("fixed")) if isinstance(given, Mapping) else None
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return given
        if given.get("start") not in (None, value):
            raise ValueError(f"is fixed at {value} but starts elsewhere. Write 'fixed: true'")
        return {**given, "start": value, "fixed": True}

    @model_validator(mode="after")
    def _one_constraint(self) -> Self:
        if self.gaussian and self.poisson:
            raise ValueError("can have a 'gaussian' or a 'poisson' constraint, but not both")
        return self

    def start_or(self, default: float) -> float:
        """The start value: as given, else the constraint's best value, else inside the range."""
        if self.start is not None:
            return self.start
        if self.gaussian:
            default = self.gaussian.mean
        elif self.poisson:
            # With no control events, a start on the bound could leave data unexplained.
            default = (self.poisson.count or (0 if self.fixed else 0.5)) / self.poisson.tau
        return start_within(default, *(self.range or (-math.inf, math.inf)))
