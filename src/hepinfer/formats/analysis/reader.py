"""From an analysis file to a specification."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.channels import ChannelBuilder, Systematics
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.document import Document, Place, read_document
from hepinfer.formats.analysis.parameters import Parameters, select
from hepinfer.formats.analysis.schema import Analysis, ChannelSection
from hepinfer.formats.analysis.sections import SystematicSection
from hepinfer.formats.analysis.signs import roles
from hepinfer.formats.analysis.sources import Loader
from hepinfer.inputs.rootfile import RootFiles
from hepinfer.model.blind_windows import merged
from hepinfer.model.specification import Channel, ShapeChannel, Specification
from hepinfer.model.specification.shapes import Interval
from hepinfer.runtime.validation import validate

if TYPE_CHECKING:
    from hepinfer.model.priors import Prior


def read(
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    blind: Callable[[str], bool] = lambda channel: False,
    windows: Callable[[str], Sequence[Interval]] = lambda channel: (),
    workers: int | None = None,
) -> Specification:
    """Read a YAML file, or a mapping whose sources may also be histograms, arrays and tables.

    ``blind`` says of a channel's name whether its data must stay unopened, and ``windows`` in which
    intervals it must be dropped. ``workers`` is the number of threads that fill histograms.
    """
    if isinstance(source, Mapping):
        document = Document(source)
        context = Context(Path())
    else:
        path = Path(source)
        document = read_document(path)
        context = Context(path.parent, inputs={str(path): None})
    analysis = _blinded(validate(Analysis, document.data, document.where), blind, windows)
    context.pois = tuple(analysis.poi) or (("mu",) if analysis.channels else ())
    context.parameters = analysis.parameters
    context.search_over = tuple(analysis.search_over)
    context.roles = roles(analysis, context.pois)
    parameters = Parameters(document, context)
    channels = _channels(analysis, document, parameters, workers)
    parameters.close_formulas()
    parameters.apply_roles()
    regressions = []
    if analysis.regression:
        from hepinfer.formats.analysis import regression

        with document.at("regression"):
            description = regression.describe(analysis.regression, context)
            parameters.add(regression.default_parameters(description, context))
        regressions.append(replace(description, place=document.where(["regression"])))
    names = parameters.declared
    pois = tuple(analysis.poi) or _default_poi(parameters, analysis, channels)
    _check_names(document, "poi", pois, names)
    _check_names(document, "search_over", analysis.search_over, names)
    return Specification(
        parameters=parameters.settled(analysis),
        channels=tuple(channels),
        regressions=tuple(regressions),
        pois=pois,
        formulas=context.formulas,
        priors=_priors(analysis, document, names),
        search_over=context.search_over,
        questions=tuple(
            (verb, {key.replace("-", "_"): value for key, value in (options or {}).items()})
            for question in analysis.questions
            for verb, options in question.items()
        ),
        inputs=tuple(context.inputs),
        notes=tuple(context.notes),
    )


def _blinded(
    analysis: Analysis, blind: Callable[[str], bool], windows: Callable[[str], Sequence[Interval]]
) -> Analysis:
    channels = {}
    for name, channel in analysis.channels.items():
        is_whole = blind(name) or channel.blind is True
        hidden = is_whole or merged([*channel.blind_windows, *windows(name)]) or False
        channels[name] = channel.model_copy(update={"blind": hidden})
    return analysis.model_copy(update={"channels": channels})


def _default_poi(
    parameters: Parameters, analysis: Analysis, channels: list[Channel | ShapeChannel]
) -> tuple[str, ...]:
    """``mu``, or else the only free factor of a model made of templates."""
    if "mu" in parameters.declared:
        return ("mu",)
    only_templates = all(isinstance(each, Channel) for each in channels) and not analysis.regression
    if len(parameters.factors) != 1 or not only_templates:
        return ()
    (name,) = parameters.factors
    parameters.context.note(f"No 'poi' is given, so the only free factor, {name!r}, is taken.")
    return (name,)


def _check_names(
    document: Document, key: str, given: Collection[str], names: Collection[str]
) -> None:
    for index, name in enumerate(given):
        if name not in names:
            message = f"No sample has a factor or parameter {name!r}. {nearest(name, names)}"
            raise document.error((key, index), message)
    if len(set(given)) < len(given):
        raise document.error((key,), "A parameter is listed twice. Name each once.")


def _channels(
    analysis: Analysis, document: Document, parameters: Parameters, workers: int | None
) -> list[Channel | ShapeChannel]:
    systematics = _systematics(analysis, document)
    builders = []
    parts = []
    with RootFiles() as files:
        loader = Loader(document, parameters.context, files)
        for name, section in analysis.channels.items():
            with document.at("channels", name):
                builder = _builder_of(section)
                builders.append(builder(name, section, systematics[name], loader, parameters))
    for note in files.notes:
        parameters.context.note(note)
    loader.fill(workers)
    for each in builders:
        with document.at(*each.place):
            parts.append(each.build())
    return parts


def _builder_of(section: ChannelSection) -> type[ChannelBuilder]:
    if not (section.variables or section.conditional):
        return ChannelBuilder
    from hepinfer.formats.analysis.joint_channels import JointChannelBuilder

    return JointChannelBuilder


def _systematics(analysis: Analysis, document: Document) -> Mapping[str, Mapping[str, Systematics]]:
    """The systematics of every sample by channel. A sample's own replaces a shared namesake."""
    found: dict[str, dict[str, dict[str, tuple[SystematicSection, Place]]]] = {
        name: {key: {} for key in channel.samples} for name, channel in analysis.channels.items()
    }
    for name, shared in analysis.systematics.items():
        with document.at("systematics", name, "channels"):
            channels = {c: None for p in shared.channels for c in select(p, found, "channel")}
        known = {key: None for channel in channels for key in found[channel]}
        with document.at("systematics", name, "samples"):
            samples = {key for p in shared.samples for key in select(p, known, "sample")}
        for channel in channels:
            for key in samples.intersection(found[channel]):
                found[channel][key][name] = shared, ("systematics", name)
    for channel, section in analysis.channels.items():
        for key, sample in section.samples.items():
            for name, own in sample.systematics.items():
                place = ("channels", channel, "samples", key, "systematics", name)
                found[channel][key][name] = own, place
    return found


def _priors(analysis: Analysis, document: Document, names: Collection[str]) -> tuple[Prior, ...]:
    wanted: list[tuple[Any, list[str], Place]] = [
        (settings.prior, [name], ("parameters", pattern, "prior"))
        for pattern, settings in analysis.parameters.items()
        if settings.prior is not None
        for name in select(pattern, names, "parameter")
    ]
    wanted += [(p.prior, p.parameters, ("priors", i)) for i, p in enumerate(analysis.priors)]
    if not wanted:
        return ()
    from hepinfer.model.priors_parsing import parse_prior

    priors = []
    taken = set()
    for description, patterns, place in wanted:
        with document.at(*place):
            chosen = [name for pattern in patterns for name in select(pattern, names, "parameter")]
            for name in chosen:
                if name in taken:
                    raise InputError(f"{name!r} has two priors. Keep one.")
                taken.add(name)
            priors.append(parse_prior(description, tuple(chosen)))
    return tuple(priors)
