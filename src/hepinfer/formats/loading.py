"""From a file, a mapping or a few numbers to a `Model`."""

from __future__ import annotations

import contextlib
import fnmatch
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.formats import patches, pyhf
from hepinfer.formats.options import ModelOptions
from hepinfer.model.combination import combine
from hepinfer.model.counting import Counting, counting_model
from hepinfer.model.model import Model
from hepinfer.model.specification import Specification
from hepinfer.plugin.registry import extensions
from hepinfer.validation import validate

Source = Model | Specification | str | os.PathLike[str] | Mapping[str, Any] | list[Any] | None

_COUNTING = ("observed", "background", "background_error", "constraint", "control", "tau", "signal")
_APPLIES_TO = {
    "patch": ("workspace",),
    "patch_name": ("workspace",),
    "measurement": ("workspace", "xml"),
    **dict.fromkeys(_COUNTING, ("counting",)),
}


def load(source: Source = None, /, **options: Any) -> Model:
    """Build a model.

    Parameters
    ----------
    source
        An analysis file (``.yaml``), a pyhf workspace (``.json``, ``.json.gz``), a HistFactory
        XML file or a Combine datacard; a mapping with the content of either of the first two; or
        a model to override; or a list of these, which are combined. Leave it out for a counting
        experiment.
    **options
        ``patch``, ``patch_name``, ``measurement``, ``mass``, ``mask``, ``blind``, ``poi``, ``fix``
        and ``range``; or ``observed`` with ``background`` (and ``background_error``,
        ``constraint``) or with ``control`` and ``tau``.
    """
    given = validate(ModelOptions, options, lambda at: f"Option {at[0]!r}")
    if isinstance(source, list):
        return _combination(source, options)
    kind = _kind(source)
    for name, kinds in _APPLIES_TO.items():
        if getattr(given, name) not in (None, ()) and kind not in kinds:
            where = "in place of a model" if kinds == ("counting",) else "with a pyhf workspace"
            raise InputError(f"Option {name!r} is used only {where}. Leave it out.")
    if isinstance(source, Model):
        model = source
    elif source is None:
        model = counting_model(_experiment(given))
    elif isinstance(source, Specification):
        model = Model(source)
    else:
        origin = source if isinstance(source, Mapping) else Path(source)
        spec = _read(origin, kind, given)
        with _blaming(origin):
            model = Model(_select(spec, given, already_blind=kind == "analysis"))
        given = given.model_copy(update={"mask": (), "blind": ()})
    if given.mask or given.blind:
        model = Model(_select(model.spec, given, already_blind=False))
    return _override(model, given, mass_used=kind == "datacard")


def _combination(sources: list[Source], options: dict[str, Any]) -> Model:
    # A datacard needs its $MASS to be read; every other option concerns the whole.
    cards = [_kind(source) == "datacard" for source in sources]
    mass = options.pop("mass", None) if any(cards) else None
    parts = [load(s, mass=mass if card else None) for s, card in zip(sources, cards, strict=True)]
    return load(combine(*parts), **options)


def _kind(source: Source) -> str:
    if source is None or isinstance(source, Model | Specification):
        return "counting" if source is None else "model"
    if isinstance(source, Mapping):
        return "workspace" if isinstance(source.get("channels"), list) else "analysis"
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A {type(source).__name__} is no model. Give a path or a mapping.")
    name = Path(source).name.lower()
    if name.endswith(".root"):
        raise InputError(
            f"{source}: a ROOT file holds data, not a model. "
            "Draft an analysis file for it with `hepinfer init`."
        )
    for kind, suffixes in (
        ("analysis", (".yaml", ".yml")),
        ("workspace", (".json", ".json.gz")),
        ("xml", (".xml",)),
    ):
        if name.endswith(suffixes):
            return kind
    return next(
        (f.name for f in extensions("format").values() if name.endswith(f.suffixes)), "datacard"
    )


def _read(origin: Path | Mapping[str, Any], kind: str, given: ModelOptions) -> Specification:
    if kind == "analysis":
        from hepinfer.formats import analysis

        return analysis.read(origin, blind=given.blind)
    if kind == "workspace":
        content = patches.read_json(origin) if isinstance(origin, Path) else origin
        if given.patch or given.patch_name:
            content = patches.apply(content, given.patch, given.patch_name)
        with _blaming(origin):
            spec = pyhf.read(content, given.measurement)
        return replace(
            spec, inputs=tuple(str(p) for p in (origin, *given.patch) if isinstance(p, Path))
        )
    assert isinstance(origin, Path)
    if kind == "xml":
        from hepinfer.formats import histfactory

        return histfactory.read(origin, given.measurement)
    if kind == "datacard":
        from hepinfer.formats.datacard import read

        return read(origin, given.mass)
    return extensions("format")[kind].load()(origin)


@contextlib.contextmanager
def _blaming(origin: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}" if isinstance(origin, Path) else str(error)) from None


def _matching(patterns: Sequence[str], names: Sequence[str]) -> set[str]:
    found = set()
    for pattern in patterns:
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        if not matches:
            raise InputError(f"No template channel matches {pattern!r}. {nearest(pattern, names)}")
        found.update(matches)
    return found


def _select(spec: Specification, given: ModelOptions, *, already_blind: bool) -> Specification:
    """Drop the masked channels, and the data of the blinded ones."""
    names = [channel.name for channel in spec.channels]
    masked, blind = (
        _matching(given.mask, names),
        _matching(() if already_blind else given.blind, names),
    )
    channels = tuple(
        replace(c, observed=np.zeros_like(c.observed), blinded=True) if c.name in blind else c
        for c in spec.channels
        if c.name not in masked
    )
    spec = replace(spec, channels=channels)
    if masked:  # what only the masked channels used could no longer be fitted
        used = spec.used_names() | {
            *spec.pois,
            *(name for prior in spec.priors for name in prior.names),
        }
        spec = replace(spec, parameters=tuple(p for p in spec.parameters if p.name in used))
    return spec


def _override(model: Model, given: ModelOptions, *, mass_used: bool) -> Model:
    fix = dict(given.fix)
    if given.mass is not None and not mass_used:
        if not model.spec.search_over:
            raise InputError("--mass needs a datacard, or a model with `search_over`. Use --fix.")
        fix[model.spec.search_over[0]] = given.mass
    if given.poi is not None:
        model = model.with_poi(given.poi)
    return model.with_parameters(fix, given.range) if fix or given.range else model


def _experiment(given: ModelOptions) -> Counting:
    present = {name for name in _COUNTING if getattr(given, name) is not None} - {"signal"}
    observed, signal = given.observed or 0.0, given.signal or 1.0
    background, error = given.background or 0.0, given.background_error or 0.0
    if present == {"observed", "control", "tau"}:
        control, tau = given.control or 0.0, given.tau or 1.0
        return Counting(observed, control / tau, "control", signal, control=control, tau=tau)
    plain = {"observed", "background"}
    if present not in (
        plain,
        plain | {"background_error"},
        plain | {"background_error", "constraint"},
    ):
        raise InputError(
            "Give a model file, or a counting experiment: --observed N with either --background B "
            "[--background-error S [--constraint gaussian|lognormal]] or --control M --tau T."
        )
    if error == 0:
        return Counting(observed, background, signal=signal)
    if given.constraint != "lognormal":
        return Counting(observed, background, "gaussian", signal, error)
    if background == 0:
        raise InputError("A log-normal background cannot be 0. Use --constraint gaussian.")
    return Counting(observed, background, "lognormal", signal, kappa=1 + error / background)
