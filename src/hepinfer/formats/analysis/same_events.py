"""Refuses samples that are made from the blind data, and so would show them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any

from hepinfer.errors import InputError
from hepinfer.formats.analysis.document import Place
from hepinfer.formats.analysis.schema import ChannelSection, TemplateSample
from hepinfer.formats.analysis.sections import Source
from hepinfer.formats.analysis.sources import Loader, in_channel, kind_of
from hepinfer.formats.analysis.tabulated import sections_in

_SHOWS_DATA = (
    "This source holds events of the channel's blind data, so the model would show them. Take it "
    "from simulation, or give it a cut that leaves the data out."
)


def check_sources_apart(channel: ChannelSection, place: Place, loader: Loader) -> None:
    """Raise `InputError` if a sample of a blind channel is made from its data.

    Only events outside the windows are compared, so a refusal tells nothing of those inside. Data
    that are blind as a whole stay unopened, and only a source that is written alike is found.

    Parameters
    ----------
    channel, place
        The channel, and where it stands in the file.
    loader
        What reads its sources.
    """
    for (source, own_place), data in itertools.product(_sources(channel), channel.data or ()):
        with loader.document.at(*place, "samples", *own_place):
            pair = (in_channel(source, channel), in_channel(data, channel))
            if _share_events(*pair, channel, loader):
                raise InputError(_SHOWS_DATA)


def _sources(channel: ChannelSection) -> Iterator[tuple[Source, Place]]:
    """The sources of the samples. Those of templates may stand in for data that are unopened."""
    samples: dict[str, Any] = dict(channel.samples)
    for name, sample in samples.items():
        if isinstance(sample, TemplateSample):
            templates = [sample.source]
        else:
            templates = list(sample.sources().values())
            yield from ((source, (name, "simulation")) for source in sample.simulation or ())
            for part, place, _ in sections_in(sample, (name,), False):
                for sources in (part.source, part.passed, part.total):
                    yield from ((source, place) for source in sources or ())
        if channel.blind_windows:
            yield from ((source, (name,)) for source in itertools.chain(*templates))


def _share_events(source: Source, data: Source, channel: ChannelSection, loader: Loader) -> bool:
    if kind_of(source) != kind_of(data) or kind_of(data) == "counts":
        return False
    if not (source.file and data.file):
        same_input = not (source.file or data.file) and source.events is data.events
    elif channel.blind_windows:
        same_input = bool(_paths(source, loader) & _paths(data, loader))
    else:
        same_input = bool({*source.file} & {*data.file})
    if not same_input or len({source.tree, data.tree} - {None}) > 1:
        return False
    if kind_of(data) == "histogram":
        return (
            source.histogram == data.histogram if data.file else source.histogram is data.histogram
        )
    if not channel.blind_windows:
        return (source.cut, source.weight) == (data.cut, data.weight)
    own = loader.selected(source, channel.blind_windows).rows
    visible = loader.selected(data, channel.blind_windows).rows
    return own.overlap(visible, in_memory=True)


def _paths(source: Source, loader: Loader) -> set[str]:
    return {os.path.realpath(name) for name in loader.context.files(source.file or ())}
