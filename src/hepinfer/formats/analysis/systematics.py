"""Systematic uncertainties: the sources of a variation, and the modifiers they become."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.analysis.sections import Section, Side, Source, SystematicSection
from hepinfer.formats.analysis.sources import KEYS, given_keys, kind_of
from hepinfer.model.specification import Normalisation, Variation
from hepinfer.numerics.arrays import Array

PLACEHOLDER = "{nominal}"


def varied_sources(nominal: Sequence[Source], changes: Sequence[Source]) -> list[Source]:
    """Complete the sources of a variation, which give only the keys that differ.

    One change applies to each nominal source, and equally many pair up. One that would make the
    nominal sources all alike replaces their sum, and inherits only what they agree on.
    """
    if len(changes) == len(nominal):
        return [_changed(source, change) for source, change in zip(nominal, changes, strict=True)]
    if len(changes) > 1:
        raise InputError(
            f"This lists {len(changes)} variations for {len(nominal)} "
            f"source{'s' * (len(nominal) > 1)}, and their sum would be no variation. Make each a "
            "systematic of its own, or give their envelope. Files to be summed go under 'file'."
        )
    each = [_changed(source, changes[0]) for source in nominal]
    if len(set(map(_identity, each))) == len(set(map(_identity, nominal))):
        return each
    if len({(_identity(source), source.scale) for source in each}) > 1:
        raise InputError(
            f"It is unclear which of the sample's {len(nominal)} sources this replaces. List "
            "one change for each, in order, or give in full the keys in which they differ."
        )
    return each[:1]


def _identity(source: Source) -> tuple[Any, ...]:
    """Equal for sources that differ at most in scale. Objects from Python count by identity."""
    written = str | list | dict | Section | None
    return tuple(repr(v) if isinstance(v, written) else id(v) for k, v in source if k != "scale")


def _changed(source: Source, change: Source) -> Source:
    old = given_keys(source)
    new = given_keys(change)
    if new.keys() & {"counts", "histogram", "tree", "events"}:
        old = {key: value for key, value in old.items() if key in KEYS[kind_of(change)]}
    if change.events is not None or not isinstance(change.histogram, str | None):
        old = {key: value for key, value in old.items() if key not in ("file", "tree", "friends")}
    elif change.file:
        old.pop("events", None)
    old.pop("errors", None)
    for key in new.keys() & {"histogram", "tree", "variable", "cut", "weight"}:
        if isinstance(new[key], str) and PLACEHOLDER in new[key]:
            new[key] = new[key].replace(PLACEHOLDER, _nominal_text(key, old.get(key)))
    if "replace" in new:
        new["replace"] = source.replace | change.replace
    return Source.model_construct(**(old | new))


def _nominal_text(key: str, text: Any) -> str:
    if key in ("cut", "weight", "variable"):
        return f"({text or 1})"
    if not isinstance(text, str):
        raise InputError(f"The nominal source names no {key} for {PLACEHOLDER} to stand for.")
    return text


def normalisation(name: str, section: SystematicSection) -> Normalisation:
    """The modifier of a systematic whose sides are ratios."""
    if section.up.sources or section.down.sources:
        raise InputError("A sample with a shape takes only systematics that are ratios, as in 5%.")
    up = section.up.ratio or 1.0
    down = section.down.ratio or 1.0
    return Normalisation(
        name,
        1 / down if section.up.like == "mirror" else up,
        1 / up if section.down.like == "mirror" else down,
    )


def morphs(
    name: str, section: SystematicSection, nominal: Array, up: Array | None, down: Array | None
) -> list[Normalisation | Variation]:
    """The modifiers that reach the yields ``up`` and ``down``; ``None`` is a side with no source.

    The change of the total is split off and interpolated exponentially, so that it stays
    positive. That needs a total to speak of: a sample whose bins mostly cancel moves linearly.
    """
    up = _given(section.up, up, nominal)
    down = _given(section.down, down, nominal)
    has_total = abs(nominal.sum()) > 0.5 * np.abs(nominal).sum()
    if section.morph == "shape_only" and not has_total and nominal.any():
        raise InputError("The sample's bins cancel, so it has no total to keep. Remove 'morph'.")
    if section.morph == "linear" or not has_total:
        up = 2 * nominal - down if section.up.like == "mirror" else up
        down = 2 * nominal - up if section.down.like == "mirror" else down
        return [Variation(name, up, down)]
    high = _ratio(name, "up", up, nominal)
    low = _ratio(name, "down", down, nominal)
    up = up / high
    down = down / low
    if section.up.like == "mirror":
        up = _mirrored(down, nominal)
        high = 1 / low
    if section.down.like == "mirror":
        down = _mirrored(up, nominal)
        low = 1 / high
    if section.morph == "shape_only":
        return [Variation(name, up, down)]
    if np.allclose([up, down], nominal, rtol=1e-12, atol=0):
        return [Normalisation(name, high, low)]
    return [Normalisation(name, high, low), Variation(name, up, down)]


def _given(side: Side, yields: Array | None, nominal: Array) -> Array:
    return nominal * (side.ratio or 1.0) if yields is None else yields


def _ratio(name: str, direction: str, varied: Array, nominal: Array) -> float:
    ratio = float(varied.sum()) / float(nominal.sum())
    if not 0 < ratio < np.inf:
        raise InputError(
            f"The {direction} variation of {name!r} sums to {varied.sum():g}, against "
            f"{nominal.sum():g} nominal. Check its source, or set 'morph: linear' if it is meant."
        )
    return ratio


def _mirrored(shape: Array, nominal: Array) -> Array:
    """The reflection of a shape about the nominal, with no bin changing sign."""
    reflected = 2 * nominal - shape
    reflected[reflected * np.where(nominal < 0, -1, 1) < 0] = 0
    return reflected * (nominal.sum() / reflected.sum())
