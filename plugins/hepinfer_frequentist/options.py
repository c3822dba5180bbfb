"""The options of the frequentist backends."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field

from hepinfer.plugin import (
    Assignments,
    IntervalOptions,
    Level,
    LimitOptions,
    Many,
    Options,
    Span,
)


class FitOptions(IntervalOptions):
    minos: Many[str] = ()
    """A parameter for which MINOS finds the two ends of the interval at --cl."""
    contour: Many[str] = ()
    """A parameter of the pair whose joint contour at --cl is wanted; give both."""


class ScanOptions(Options):
    parameter: Many[str] = Field((), max_length=2)
    """A parameter to scan, or each of a pair; by default the parameter of interest."""
    span: Many[Span] = ()
    """LOW:HIGH for each scanned parameter; by default as far as 3σ."""
    points: int = Field(25, ge=2, le=1000)
    """Number of points on each axis."""


class BandOptions(LimitOptions):
    expected: bool = True
    """Whether to compute the expected limits too."""


class SignificanceOptions(Options):
    signed: bool = False
    """Let a deficit give a negative Z. By default Z is never below 0."""


class ToyCount(Options):
    toys: int | None = Field(None, ge=10, le=1_000_000_000)
    """Use this many toys, whatever precision they reach."""


class ToySignificanceOptions(SignificanceOptions, ToyCount):
    importance: bool = True
    """Whether to draw toys near the data and weight them, which reaches any tail."""


class BootstrapOptions(IntervalOptions, ToyCount):
    pass


class ImpactOptions(Options):
    group: Assignments[str] = Field(default_factory=dict)
    """NAME=PATTERN,PATTERN: a group of parameters whose joint error is wanted; * matches any."""


class YieldOptions(Options):
    bins: int | None = Field(None, ge=2, le=10_000)
    """About how many bins a channel of shapes is shown in; binned data can only be merged."""


class CoverageOptions(ToyCount):
    of: Literal["limit", "interval"] = "limit"
    """The question whose answers are tested."""
    using: str | None = None
    """The method that is tested; by default the question's own, or Bayesian with --prior."""
    cl: Level | None = None
    """Its level; by default 0.95 for a limit and 0.6827 for an interval."""
    prior: str | None = None
    """Its prior, if it is Bayesian."""
    span: Span | None = None
    """LOW:HIGH of the true values; by default those that the data allow, and a margin."""
    points: int | None = Field(None, ge=1, le=100_000)
    """Number of true values; by default 201 for exact sums and 11 for toys."""


class SWeightOptions(Options):
    output: Path | None = None
    """A .root, .csv or .parquet file for the columns; {} stands for the name of each input."""
    channel: str | None = None
    """The unbinned channel, if there are several."""
    variance: Literal["fit", "flat", "histogram"] = "fit"
    """The variance function: the fitted density as in sPlot, 1, or the histogram of w²."""


class CompareOptions(Options):
    question: Many[Literal["limit", "significance", "interval", "search", "evidence"]] = ()
    """A question to compare the methods of; by default those that suit the model."""
    skip: Many[str] = ()
    """A method to leave out."""
    cl: Level | None = None
    """The level of the limits and intervals."""
    prior: str | None = None
    """The prior of the Bayesian methods."""
