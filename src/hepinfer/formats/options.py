"""The options that say which model to build, shared by every verb."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hepinfer.plugin.options import Assignments, Many, Span
from hepinfer.runtime.validation import Strict, plain_signs

Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(plain_signs)]
Count = Annotated[float, Field(ge=0, le=1e15)]


def _one_patch(given: Any) -> Any:
    """A list of operations is one patch, and not several."""
    first = given[0] if isinstance(given, list) and given else None
    return [given] if isinstance(first, dict) and "op" in first else given


Patches = Annotated[Many[Path | list[dict[str, Any]] | dict[str, Any]], BeforeValidator(_one_patch)]


class ModelOptions(Strict):
    """How to read a model and what to override in it."""

    patch: Patches = ()
    """A JSON patch or patchset to apply to a pyhf workspace."""
    patch_name: str | None = None
    """The patch to take from a patchset. Without it, `limit` does them all."""
    measurement: str | None = None
    """The measurement of a workspace or XML file; by default the first."""
    mass: Finite | None = None
    """A datacard's $MASS, or the value at which to fix a floating mass."""
    mask: Many[str] = ()
    """A channel to leave out; * and ? match several."""
    blind: Many[str] = ()
    """A channel whose data is never read; * and ? match several. Results are then expected ones."""
    poi: str | None = None
    """The parameter of interest."""
    fix: Assignments[Finite] = Field(default_factory=dict)
    """NAME=VALUE: hold a parameter."""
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
