"""Decides which of the installed formats reads a source."""

from __future__ import annotations

from hepinfer.errors import HepinferError, InputError, nearest
from hepinfer.files import read_text
from hepinfer.model.specification import Specification
from hepinfer.plugin.descriptors import Extension, Format, Recognition, resolve
from hepinfer.plugin.options import FormatOptions
from hepinfer.plugin.registry import extensions, failed_plugins, formats
from hepinfer.plugin.source import ModelSource


def choose_format(source: ModelSource, name: str | None = None) -> Format:
    """The format that reads a source. It is an error if there is none, or no single one.

    Parameters
    ----------
    source
        The file or mapping.
    name
        The format that the user asked for, if any.
    """
    if name is None:
        faults: list[str] = []
        chosen = recognised(source, faults)
        if chosen is None:
            raise _unrecognised(source, faults)
    else:
        installed = _installed()
        if name not in installed:
            hint = nearest(name, installed) + failed_plugins()
            raise InputError(f"There is no format {name!r}. {hint}")
        chosen = installed[name]
    if source.object_name and not chosen.named_objects:
        raise InputError(f"{source}: format {chosen.name!r} reads whole files. Give {source.path}.")
    return chosen


def recognised(source: ModelSource, faults: list[str]) -> Format | None:
    """The format that a source is in or, if it is damaged, seems to be in.

    Parameters
    ----------
    source
        The file or mapping.
    faults
        Gets a sentence for each format that fails on the source. The others are still asked.
    """
    by_content = formats().values()
    by_name = [e for e in extensions("format").values() if source.is_named(*e.suffixes)]
    # A format without a look at the content owns its suffix, unless another uses that too.
    if by_name and not any(source.is_named(*each.suffixes) for each in by_content):
        return _as_format(by_name[0])
    answers = [(each, _recognition(each, source, faults)) for each in by_content]
    certain = [each for each, answer in answers if answer and answer != "perhaps"]
    if certain:
        return _most_specific(source, certain)
    if by_name:
        return _as_format(by_name[0])
    possible = [each for each, answer in answers if answer]
    named = [each for each in by_content if source.is_named(*each.suffixes)]
    both = [each for each in possible if each in named]
    # So many formats share these suffixes that they say nothing about a well-formed file.
    if source.is_root or (source.json is not None and source.is_named(".json", ".json.gz")):
        named = []
    return next(iter([*both, *named, *possible]), None)


def _recognition(candidate: Format, source: ModelSource, faults: list[str]) -> Recognition:
    try:
        return resolve(candidate.recognise, "its code")(source)
    except Exception as error:  # a fault in one plugin must not stop every other format
        cause = error if isinstance(error, HepinferError) else f"{type(error).__name__}: {error}"
        faults.append(f" Format {candidate.name!r} failed on it ({cause}).")
        return False


def _most_specific(source: ModelSource, claims: list[Format]) -> Format:
    refined = {name for each in claims for name in each.refines}
    remaining = [each for each in claims if each.name not in refined]
    named = [each for each in remaining if source.is_named(*each.suffixes)]
    if len(named or remaining) == 1:
        return (named or remaining)[0]
    names = " and ".join(repr(each.name) for each in remaining or claims)
    raise InputError(f"{source}: the formats {names} each recognise it. Choose one with --format.")


def _unrecognised(source: ModelSource, faults: list[str]) -> InputError:
    problems = "".join(faults) + failed_plugins()
    if source.is_root or (source.is_named(".root") and not source.text):
        return InputError(
            f"{source}: a ROOT file holds data, not a model that an installed format reads. "
            f"Draft an analysis file for it with the command `hepinfer init`.{problems}"
        )
    if source.path is not None and not source.text and not source.is_pipe:
        read_text(source.path)  # this says why, if the file cannot be read
    titles = ", ".join(each.noun for each in _installed().values())
    return InputError(
        f"{source}: not a model in any installed format ({titles}). Check the path, install the "
        f"plugin that reads it, or give --format to learn what a format misses in it.{problems}"
    )


def _installed() -> dict[str, Format]:
    return formats() | {name: _as_format(each) for name, each in extensions("format").items()}


def _as_format(extension: Extension) -> Format:
    def read(source: ModelSource, options: FormatOptions) -> Specification:
        if source.path is None:
            raise InputError(f"Format {extension.name!r} is read from a file. Give a path.")
        return extension.load()(source.path)

    return Format(
        name=extension.name,
        api_version=extension.api_version,
        summary=extension.summary,
        recognise=lambda source: source.is_named(*extension.suffixes),
        read=read,
    )
