"""The options that say which model to build, shared by every verb."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WrapValidator
from pydantic.fields import FieldInfo

from hepinfer.errors import InputError
from hepinfer.plugin.options import Assignments, FormatOptions, Many, Span
from hepinfer.plugin.registry import formats
from hepinfer.runtime.validation import Strict, check_keys, plain_signs, validate

COUNTING = ("observed", "background", "background_error", "constraint", "control", "tau", "signal")
"""The options that describe a counting experiment."""

Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(plain_signs)]
Count = Annotated[float, Field(ge=0, le=1e15)]


def _number_or_name(given: Any, as_number: Any) -> Any:
    """A word may name a function of a choice, which only the model can tell."""
    is_word = isinstance(given, str) and given[:1].isalpha()
    return (
        given if is_word and given.lower() not in ("nan", "inf", "infinity") else as_number(given)
    )


Held = Annotated[Finite, WrapValidator(_number_or_name)]


def _one_patch(given: Any) -> Any:
    """A list of operations is one patch, and not several."""
    first = given[0] if isinstance(given, list) and given else None
    return [given] if isinstance(first, dict) and "op" in first else given


Patches = Annotated[Many[Path | list[dict[str, Any]] | dict[str, Any]], BeforeValidator(_one_patch)]


class HistFactoryOptions(FormatOptions):
    """How to read HistFactory XML."""

    measurement: str | None = None
    """The measurement of a workspace or XML file; by default the first."""


class WorkspaceOptions(HistFactoryOptions):
    """How to read a pyhf workspace."""

    patch: Patches = ()
    """A JSON patch or patchset to apply to a pyhf workspace."""
    patch_name: str | None = None
    """The patch to take from a patchset. Without it, `limit` does them all."""


class DatacardOptions(FormatOptions):
    """How to read datacards."""

    mass: Finite | None = None
    """The value of $MASS."""


class ModelOptions(Strict):
    """How to read a model of any format, and what to override in it."""

    format: str | None = None
    """The format of MODEL, as `hepinfer plugins` names it; by default its content decides."""
    mass: Finite | None = None
    """A datacard's $MASS, or the value at which to fix a floating mass."""
    mask: Many[str] = ()
    """A channel to leave out; * and ? match several."""
    blind: Many[str] = ()
    """A channel whose data is never read (* and ? match several), or CHANNEL:LOW:HIGH for a window
    of its variable. Results are then expected ones."""
    poi: str | None = None
    """The parameter of interest."""
    fix: Assignments[Held] = Field(default_factory=dict)
    """NAME=VALUE: hold a parameter, or pick a function of a choice by its name."""
    free: Many[str] = ()
    """A parameter to fit although the file fixes it."""
    range: Assignments[Span] = Field(default_factory=dict)
    """NAME=LOW:HIGH: bound a parameter."""
    observed: Count | None = None
    """The count of a counting experiment, in place of a model file."""
    background: Count | None = None
    """Its expected background."""
    background_error: Count | None = None
    """The uncertainty of that background."""
    constraint: Literal["gaussian", "lognormal"] | None = None
    """The form of that uncertainty; gaussian by default."""
    control: Count | None = None
    """The count in a control region, in place of a background."""
    tau: Annotated[float, Field(gt=0, le=1e15)] | None = None
    """The control region's expected background over the signal region's."""
    signal: Annotated[float, Field(gt=0, le=1e15)] | None = None
    """The signal count at s = 1; by default 1, so that s is a number of events."""


class DataOptions(Strict):
    """Which data a question is asked of."""

    asimov: Literal["prefit", "postfit"] | None = None
    """Answer on expected data, with nuisance parameters nominal or fitted to the unblinded data."""
    inject: Finite | None = None
    """The signal strength in that expected data; by default its fixed value, else 1 (limit: 0)."""
    sidebands: bool = False
    """Use the real data outside the blind windows, with the signal held: fit, yields and gof."""


def reading_fields() -> dict[str, FieldInfo]:
    """Every option of `hepinfer.load`: the general ones, and those of the installed formats."""
    fields = dict(ModelOptions.model_fields)
    for each in formats().values():
        for name, field in each.options.model_fields.items():
            fields.setdefault(name, field)
    return fields


def split_reading_options(options: Mapping[str, Any]) -> tuple[ModelOptions, dict[str, Any]]:
    """The general options, validated, and those that some format declares, as they were given.

    An option such as ``mass`` is in both.

    Parameters
    ----------
    options
        Options of `hepinfer.load`. A format's counts as not given if it is ``None`` or empty.
    """
    check_keys(options, reading_fields())
    general = {key: value for key, value in options.items() if key in ModelOptions.model_fields}
    declared = {name for each in formats().values() for name in each.options.model_fields}
    for_formats = {
        key: value for key, value in options.items() if key in declared and not _is_unset(value)
    }
    return validate(ModelOptions, general), for_formats


def parsed_reading_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The values of options after validation, for a record of how a model was read.

    Parameters
    ----------
    options
        Options with which `hepinfer.load` has succeeded.
    """
    general, for_formats = split_reading_options(options)
    values = dict(general)
    own = {key: value for key, value in for_formats.items() if key not in values}
    for each in formats().values():
        try:
            values = dict(validate(each.options, own)) | values
        except InputError:  # they are another format's
            continue
        break
    return {key: values.get(key, given) for key, given in options.items()}


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)
