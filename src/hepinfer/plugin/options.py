"""Options, declared once: the command, the analysis file and Python all take them from here.

A field's docstring is its help. From the command line every value arrives as text, a repeated
option as a list, and a ``bool`` as a flag. A field with ``exclude=True`` is for Python only.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from hepinfer.runtime.validation import Strict, plain_signs

T = TypeVar("T")


def _listed(given: Any) -> Any:
    given = given.tolist() if hasattr(given, "tolist") else given
    return given if isinstance(given, list | tuple) else [given]


def _ends(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.count(":") != 1:
        raise ValueError(f"should be LOW:HIGH, not {given!r}.")
    low, high = plain_signs(given).split(":")
    return low or "-inf", high or "inf"


def _assigned(given: Any) -> Any:
    if isinstance(given, Mapping):
        return given
    for item in _listed(given):
        if not isinstance(item, str) or "=" not in item:
            raise ValueError(f"should be NAME=VALUE, not {item!r}.")
    return dict(item.rsplit("=", 1) for item in _listed(given))


Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
"""One value or several."""
Span = Annotated[tuple[float, float], BeforeValidator(_ends)]
"""A pair, or ``LOW:HIGH``."""
Assignments = Annotated[dict[str, T], BeforeValidator(_assigned)]
"""A mapping, or one or more ``NAME=VALUE``."""
Level = Annotated[float, Field(gt=0, lt=1)]
"""A confidence or credibility level, between 0 and 1."""


class Options(Strict):
    """What every backend accepts. One without random numbers or parallel work ignores these."""

    seed: int = Field(0, ge=0)
    """Seed of the random numbers. The same seed gives the same answer on any workers."""
    precision: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Run until the Monte Carlo error is this share of the answer (absolute for ln B10)."""
    workers: int | None = Field(None, ge=1, le=4096)
    """Number of local cores to use; by default all, when that pays."""
    scheduler: Any = None
    """Address of a Dask scheduler, or in Python a Dask client."""


class FormatOptions(Strict):
    """The base of a format's options. Each becomes an option of every command that reads models."""


class LimitOptions(Options):
    """The options of every upper limit."""

    cl: Level = 0.95
    """Confidence or credibility level."""


class IntervalOptions(Options):
    """The options of every interval."""

    cl: Level = 0.6827
    """Confidence or credibility level."""
