"""The formats that come with hepinfer, declared as any plugin declares its own.

Every command imports this module, so each reader loads only when it is used.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hepinfer.errors import InputError
from hepinfer.plugin.descriptors import Format, Recognition, hookimpl

if TYPE_CHECKING:
    from hepinfer.formats.options import DatacardOptions, HistFactoryOptions, WorkspaceOptions
    from hepinfer.model.specification import Specification
    from hepinfer.plugin.options import FormatOptions
    from hepinfer.plugin.source import ModelSource

_ANALYSIS_KEY = re.compile(r"^(channels|regression) *:", re.MULTILINE)
_SAMPLES_KEY = re.compile(r"\bsamples *:")
_CARD_DIRECTIVE = re.compile(
    r"^[ \t]*([ijk]max|shapes|bin|observation|process|rate)[ \t]+[^\s:=]",
    re.MULTILINE | re.IGNORECASE,
)
_REQUIRED_DIRECTIVES = {"bin", "process", "rate"}
_START_OF_XML = re.compile(r"\s*<")


@hookimpl
def hepinfer_plugin() -> list[Format]:
    """The formats."""
    from hepinfer.formats.options import DatacardOptions, HistFactoryOptions, WorkspaceOptions

    return [
        Format(
            name="analysis",
            api_version=1,
            title="analysis file",
            summary="hepinfer's analysis file: YAML, or a mapping with the same keys.",
            recognise=_is_analysis,
            read=_read_analysis,
            suffixes=(".yaml", ".yml"),
        ),
        Format(
            name="pyhf",
            api_version=1,
            title="pyhf workspace",
            summary="A pyhf workspace, with any patches.",
            recognise=_is_workspace,
            read=_read_workspace,
            options=WorkspaceOptions,
            suffixes=(".json", ".json.gz"),
        ),
        Format(
            name="histfactory",
            api_version=1,
            title="HistFactory XML file",
            summary="The top-level XML file of a HistFactory model.",
            recognise=_is_histfactory,
            read=_read_histfactory,
            options=HistFactoryOptions,
            suffixes=(".xml",),
        ),
        Format(
            name="datacard",
            api_version=1,
            title="Combine datacard",
            summary="Combine datacards. Several are joined as combineCards.py joins them.",
            recognise=_is_datacard,
            read=_read_datacards,
            options=DatacardOptions,
            together=True,
        ),
    ]


def _is_analysis(source: ModelSource) -> Recognition:
    if source.json is None:
        keys = set(_ANALYSIS_KEY.findall(source.text))
        if "regression" in keys or (keys and _SAMPLES_KEY.search(source.text)):
            # Any text may head a card.
            is_card = _is_datacard(source) is True and not source.is_named(".yaml", ".yml")
            return not is_card
        return "perhaps" if keys else False
    if _is_workspace(source) is True:
        return False
    channels = source.mapping.get("channels")
    if isinstance(source.mapping.get("regression"), Mapping):
        return True
    if isinstance(channels, Mapping):
        has_samples = any(isinstance(c, Mapping) and "samples" in c for c in channels.values())
        return has_samples or "perhaps"
    return "perhaps" if source.path is None and not isinstance(channels, list) else False


def _read_analysis(source: ModelSource, options: FormatOptions) -> Specification:
    from hepinfer.formats.analysis import read

    content = source.path or source.mapping
    hidden = source.selection
    return read(content, blind=hidden.blind, windows=hidden.windows, workers=source.workers)


def _is_workspace(source: ModelSource) -> Recognition:
    """Other formats have lists of channels or of measurements too, so one list is not enough."""
    if source.json is None:
        is_broken_json = source.text.lstrip().startswith("{") and '"modifiers"' in source.text
        return "perhaps" if is_broken_json else False
    keys = ("channels", "observations", "measurements")
    lists = [key for key in keys if isinstance(source.mapping.get(key), list)]
    if len(lists) == len(keys):
        return True
    return "perhaps" if lists else False


def _read_workspace(source: ModelSource, options: WorkspaceOptions) -> Specification:
    from hepinfer.formats import patches, pyhf

    content = source.json
    if content is None:
        content = patches.read_json(_file(source))  # this says what is wrong with the file
    if options.patch or options.patch_name:
        content = patches.apply(content, options.patch, options.patch_name)
    try:
        spec = pyhf.read(content, options.measurement)
    except InputError as error:
        raise InputError(f"{source}: {error}" if source.path else str(error)) from None
    files = [each for each in (source.path, *options.patch) if isinstance(each, Path)]
    return replace(spec, inputs=tuple(map(str, files)))


def _is_histfactory(source: ModelSource) -> Recognition:
    if not _START_OF_XML.match(source.text):
        return False
    if "<Combination" in source.text:
        return True
    return "perhaps" if "<Channel" in source.text else False


def _read_histfactory(source: ModelSource, options: HistFactoryOptions) -> Specification:
    from hepinfer.formats.histfactory import read

    return read(_file(source), options.measurement, source.selection)


def _is_datacard(source: ModelSource) -> Recognition:
    if source.json is not None:
        return False
    directives = {word.lower() for word in _CARD_DIRECTIVE.findall(source.text)}
    if directives >= _REQUIRED_DIRECTIVES:
        return True
    # With no content to go by: cards are what .txt files hold and what scripts write into pipes.
    is_blank_text = source.is_named(".txt", ".txt.gz") and not source.text.strip()
    return "perhaps" if directives or is_blank_text or source.is_pipe else False


def _read_datacards(sources: list[ModelSource], options: DatacardOptions) -> list[Specification]:
    from hepinfer.formats.datacard import read

    return read([_file(source) for source in sources], options.mass, sources[0].selection)


def _file(source: ModelSource) -> Path:
    if source.path is None:
        raise InputError("This format is read from a file, not from a mapping. Give a path.")
    return source.path
