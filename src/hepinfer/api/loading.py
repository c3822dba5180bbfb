"""From a file, a mapping or a few numbers to a `Model`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hepinfer.errors import InputError
from hepinfer.fitting.starts import with_starts
from hepinfer.formats.options import COUNTING, ModelOptions, split_reading_options
from hepinfer.formats.recognition import choose_format
from hepinfer.formats.selection import ChannelChoice
from hepinfer.model.counting import Counting, counting_model
from hepinfer.model.model import Model, combine
from hepinfer.model.specification import Specification
from hepinfer.plugin.descriptors import Format, resolve
from hepinfer.plugin.registry import formats
from hepinfer.plugin.source import ModelSource
from hepinfer.runtime.validation import validate

Source = Model | Specification | str | os.PathLike[str] | Mapping[str, Any] | list[Any] | None


def load(source: Source = None, /, *, workers: int | None = None, **options: Any) -> Model:
    """Build a model.

    Parameters
    ----------
    source
        A file or mapping in any installed format, which is recognised by its content; or a model
        to override; or a list of these, which are combined. Leave it out for a counting
        experiment. ``hepinfer plugins`` lists the formats.
    workers
        The number of threads that fill histograms from ntuples.
    **options
        ``format``, ``mass``, ``mask``, ``blind``, ``poi``, ``fix``, ``free`` and ``range``, and
        those of the source's format, such as ``patch``; or ``observed`` with ``background`` (and
        ``background_error``, ``constraint``) or with ``control`` and ``tau``.
    """
    given, format_options = split_reading_options(options)
    selection = ChannelChoice.of(given.mask, given.blind)
    listed: list[Any] = source if isinstance(source, list) else [source]
    _check_counting_options(given, listed)
    sources = [_opened(each, given, selection, workers) for each in listed]
    chosen = {
        each: choose_format(each, given.format) for each in sources if isinstance(each, ModelSource)
    }
    if given.format is not None and not chosen:
        raise InputError("Option 'format' is used only with a file or mapping. Leave it out.")
    _check_format_options(format_options, list(chosen.values()), len(sources))
    specs = _read(chosen, format_options)
    parts = []
    for each in sources:
        if isinstance(each, ModelSource):
            parts.append(_model(specs[each], given, selection, each))
        else:
            parts.append(_model(each, given, selection, None))
    selection.masked.check()
    selection.blind.check()
    selection.windows.check()
    model = _combination([part for part in parts if part is not None])
    mass_used = any("mass" in each.options.model_fields for each in chosen.values())
    return _override(model, given, mass_used=mass_used)


def _opened(
    source: Any, given: ModelOptions, selection: ChannelChoice, workers: int | None
) -> Model | Specification | ModelSource:
    if source is None:
        return counting_model(_experiment(given))
    if isinstance(source, Model | Specification):
        return source
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError(f"A {type(source).__name__} is no model. Give a path or a mapping.")
    if not isinstance(source, Mapping) and "://" in os.fspath(source):
        raise InputError(f"{source}: a model is read from a local file. Download it first.")
    return ModelSource(source, selection, workers)


def _check_counting_options(given: ModelOptions, sources: Sequence[Any]) -> None:
    if len(sources) == 1 and sources[0] is None:
        return
    for name in COUNTING:
        if getattr(given, name) is not None:
            raise InputError(f"Option {name!r} is used only in place of a model. Leave it out.")


def _check_format_options(options: Mapping[str, Any], chosen: Sequence[Format], count: int) -> None:
    """Refuse an option that no source takes, or that could be meant for any of ``count``."""
    for name in options:
        if name in ModelOptions.model_fields:
            continue
        takers = [each for each in chosen if name in each.options.model_fields]
        if takers and (count == 1 or all(each.together for each in takers)):
            continue
        owners = [each for each in formats().values() if name in each.options.model_fields]
        titles = " or ".join(each.noun for each in owners)
        raise InputError(f"Option {name!r} is used only with one {titles}. Leave it out.")


def _read(
    chosen: Mapping[ModelSource, Format], options: Mapping[str, Any]
) -> dict[ModelSource, Specification]:
    """What each source holds, as its format reads it."""
    specs = {}
    for reader in {each.name: each for each in chosen.values()}.values():
        sources = [source for source, each in chosen.items() if each.name == reader.name]
        own = {key: value for key, value in options.items() if key in reader.options.model_fields}
        parsed = validate(reader.options, own)
        read = resolve(reader.read, f"The format {reader.name!r}")
        found = read(sources, parsed) if reader.together else [read(s, parsed) for s in sources]
        for source, spec in zip(sources, found, strict=True):
            if not isinstance(spec, Specification):
                raise InputError(
                    f"{source}: format {reader.name!r} gave a {type(spec).__name__}, not a "
                    "Specification. Report this to its authors."
                )
            if source.path is not None and not spec.inputs:
                spec = replace(spec, inputs=(str(source.path),))
            specs[source] = spec
    return specs


def _model(
    content: Model | Specification,
    given: ModelOptions,
    selection: ChannelChoice,
    origin: ModelSource | None,
) -> Model | None:
    """The model of one source, or ``None`` if all of it is masked.

    Every specification passes through here between its reader and its `Model`.
    """
    if isinstance(content, Model):
        if not given.mask and not given.blind:
            return content
        if content.data_label != "observed":
            raise InputError("Mask or blind the model first, and replace its data afterwards.")
        content = content.spec
    spec = selection.apply(content)
    if given.mask and spec.is_empty:
        return None
    if any(channel.sweights for channel in spec.shape_channels):
        from hepinfer.api.splot import with_sweights

        spec = with_sweights(spec, load)
    spec = with_starts(spec)
    try:
        return Model(spec)
    except InputError as error:
        raise InputError(f"{origin}: {error}" if origin and origin.path else str(error)) from None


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
            if parameters[index].choices and parameters[index].fixed:
                raise InputError(f"The file fixes the index {model.names[index]!r}. Free it there.")
            parameters[index] = replace(parameters[index], fixed=False)
            name = parameters[index].name
            if parameters[index].low == parameters[index].high and name not in given.range:
                raise InputError(f"{name!r} has no room to move. Give it a --range too.")
        model = model.with_spec(parameters=tuple(parameters))
    return model.with_parameters(fix, given.range) if fix or given.range else model


def _experiment(given: ModelOptions) -> Counting:
    present = {name for name in COUNTING if getattr(given, name) is not None} - {"signal"}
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
