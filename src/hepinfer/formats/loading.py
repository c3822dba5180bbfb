"""From a file, a mapping or a few numbers to a `Model`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hepinfer.errors import InputError
from hepinfer.formats import patches, pyhf
from hepinfer.formats.options import ModelOptions
from hepinfer.formats.selection import ChannelChoice, Patterns
from hepinfer.model.counting import Counting, counting_model
from hepinfer.model.model import Model, combine
from hepinfer.model.specification import Specification
from hepinfer.plugin.registry import extensions
from hepinfer.runtime.validation import validate

Source = Model | Specification | str | os.PathLike[str] | Mapping[str, Any] | list[Any] | None

_COUNTING = ("observed", "background", "background_error", "constraint", "control", "tau", "signal")
_APPLIES_TO = {
    "patch": ("workspace",),
    "patch_name": ("workspace",),
    "measurement": ("workspace", "xml"),
    **dict.fromkeys(_COUNTING, ("counting",)),
}


def load(source: Source = None, /, *, workers: int | None = None, **options: Any) -> Model:
    """Build a model.

    Parameters
    ----------
    source
        An analysis file (``.yaml``), a pyhf workspace (``.json``, ``.json.gz``), a HistFactory
        XML file or a Combine datacard; a mapping with the content of either of the first two; or
        a model to override; or a list of these, which are combined. Leave it out for a counting
        experiment.
    workers
        The number of threads that fill histograms from ntuples.
    **options
        ``patch``, ``patch_name``, ``measurement``, ``mass``, ``mask``, ``blind``, ``poi``, ``fix``,
        ``free`` and ``range``; or ``observed`` with ``background`` (and ``background_error``,
        ``constraint``) or with ``control`` and ``tau``.
    """
    given = validate(ModelOptions, options)
    sources: list[Any] = source if isinstance(source, list) else [source]
    kinds = [_kind(each) for each in sources]
    for name, accepted in _APPLIES_TO.items():
        if getattr(given, name) not in (None, ()) and (len(kinds) != 1 or kinds[0] not in accepted):
            where = "in place of a model" if "counting" in accepted else "with one pyhf workspace"
            raise InputError(f"Option {name!r} is used only {where}. Leave it out.")
    selection = ChannelChoice(Patterns(given.mask), Patterns(given.blind))
    paths = [Path(each) for each, kind in zip(sources, kinds, strict=True) if kind == "datacard"]
    cards = _cards(paths, given.mass, selection)
    parts = [_part(each, given, selection, workers, cards) for each in sources]
    selection.masked.check()
    selection.blind.check()
    return _override(_combination([*filter(None, parts)]), given, mass_used="datacard" in kinds)


def _cards(
    paths: list[Path], mass: float | None, selection: ChannelChoice
) -> dict[Path, Specification]:
    """Datacards are read together, since one may use what another defines."""
    if not paths:
        return {}
    from hepinfer.formats.datacard import read

    return dict(zip(paths, read(paths, mass, selection), strict=True))


def _part(
    source: Any,
    given: ModelOptions,
    selection: ChannelChoice,
    workers: int | None,
    cards: Mapping[Path, Specification],
) -> Model | None:
    """The model of one source, or ``None`` if all of it is masked."""
    source = counting_model(_experiment(given)) if source is None else source
    if isinstance(source, Model):
        if not given.mask and not given.blind:
            return source
        if source.data_label != "observed":
            raise InputError("Mask or blind the model first, and replace its data afterwards.")
        source = source.spec
    spec = source
    if isinstance(source, str | os.PathLike):
        spec = cards.get(source := Path(source), source)
    if not isinstance(spec, Specification):
        spec = _read(source, given, selection, workers)
    spec = selection.apply(spec)
    if any(channel.probes is None for channel in spec.shape_channels):
        from hepinfer.fitting.starts import with_starts

        spec = with_starts(spec)
    with _blaming(source):
        return None if spec.is_empty and given.mask else Model(spec)


def _combination(parts: list[Model]) -> Model:
    if len(parts) == 1:
        return parts[0]
    model = combine(*parts)
    firsts = list(dict.fromkeys(part.poi for part in parts if part.spec.pois))
    if len(firsts) < 2:
        return model
    note = (
        f"The models' parameters of interest, {', '.join(firsts)}, are independent of each other. "
        "For one common signal strength, give them the same name."
    )
    return model.with_spec(notes=(*model.spec.notes, note))


def _kind(source: Source) -> str:
    if source is None or isinstance(source, Model | Specification):
        return "counting" if source is None else "model"
    if isinstance(source, Mapping):
        return "workspace" if isinstance(source.get("channels"), list) else "analysis"
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A {type(source).__name__} is no model. Give a path or a mapping.")
    if "://" in os.fspath(source):
        raise InputError(f"{source}: a model is read from a local file. Download it first.")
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


def _read(
    origin: Path | Mapping[str, Any],
    given: ModelOptions,
    selection: ChannelChoice,
    workers: int | None,
) -> Specification:
    kind = _kind(origin)
    if kind == "analysis":
        from hepinfer.formats import analysis

        return analysis.read(origin, blind=selection.blind, workers=workers)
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

        return histfactory.read(origin, given.measurement, selection)
    return extensions("format")[kind].load()(origin)


@contextlib.contextmanager
def _blaming(origin: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}" if isinstance(origin, Path) else str(error)) from None


def _override(model: Model, given: ModelOptions, *, mass_used: bool) -> Model:
    fix = dict(given.fix)
    if given.mass is not None and not mass_used:
        if not model.spec.search_over:
            raise InputError("--mass needs a datacard, or a model with `search_over`. Use --fix.")
        fix[model.spec.search_over[0]] = given.mass
    if given.poi is not None:
        model = model.with_poi(given.poi)
    if given.free:
        parameters = list(model.spec.parameters)
        for index in map(model.index, given.free):
            parameters[index] = replace(parameters[index], fixed=False)
            name = parameters[index].name
            if parameters[index].low == parameters[index].high and name not in given.range:
                raise InputError(f"{name!r} has no room to move. Give it a --range too.")
        model = model.with_spec(parameters=tuple(parameters))
    return model.with_parameters(fix, given.range) if fix or given.range else model


def _experiment(given: ModelOptions) -> Counting:
    present = {name for name in _COUNTING if getattr(given, name) is not None} - {"signal"}
    observed = given.observed or 0.0
    signal = given.signal or 1.0
    background = given.background or 0.0
    error = given.background_error or 0.0
    if present == {"observed", "control", "tau"}:
        control = given.control or 0.0
        tau = given.tau or 1.0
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
