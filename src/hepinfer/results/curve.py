"""Curves that results carry for their plots."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ClsCurve:
    """CLs against the parameter of interest. Each row of ``expected`` holds five bands."""

    values: tuple[float, ...]
    observed: tuple[float, ...]
    expected: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Density:
    """A marginal posterior density, and the prior up to a constant if it is known."""

    values: tuple[float, ...]
    posterior: tuple[float, ...]
    prior: tuple[float, ...] = ()
