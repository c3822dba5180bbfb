"""The options of the frequentist backends."""

from __future__ import annotations

from pydantic import Field

from hepinfer.plugin import IntervalOptions, Many, Options, Span


class FitOptions(IntervalOptions):
    minos: Many[str] = ()
    """A parameter for which MINOS finds the two ends of the interval at --cl."""
    contour: Many[str] = ()
    """Give it twice: two parameters whose joint contour at --cl is wanted."""


class ScanOptions(Options):
    parameter: Many[str] = Field((), max_length=2)
    """A parameter to scan, or given twice a pair; by default the parameter of interest."""
    span: Many[Span] = ()
    """LOW:HIGH for each scanned parameter; by default as far as 3σ."""
    points: int = Field(25, ge=2, le=1000)
    """Number of points on each axis."""
