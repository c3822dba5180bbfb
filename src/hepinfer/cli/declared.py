"""Turns declared pydantic options into command-line options."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click

from hepinfer.errors import InputError
from hepinfer.files import check_writable, has_content, read_text
from hepinfer.formats.options import COUNTING, DataOptions, reading_fields

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from hepinfer.results.base import Result

MODELS = click.Argument(["models"], nargs=-1, metavar="[MODEL]...")
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object and no more.")


class Command(click.Command):
    """A command whose help lists its own options first, and the shared ones by topic."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options' help.

        Parameters
        ----------
        ctx, formatter
            As click passes them.
        """
        topics = _topics()
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        sections |= {title: [] for title in topics.values()}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[topics.get(parameter.name or "", "Options")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def _topics() -> dict[str, str]:
    """The heading under which the help lists each shared option."""
    return {
        **dict.fromkeys(reading_fields(), "Model"),
        **dict.fromkeys(COUNTING, "Counting experiment, in place of MODEL"),
        **dict.fromkeys(DataOptions.model_fields, "Expected results"),
        **dict.fromkeys(("seed", "workers", "scheduler"), "Seed and workers"),
    }


def option(name: str, field: FieldInfo, remark: str = "") -> click.Option:
    """The command-line form of a field. Its value stays text, for pydantic to read.

    Parameters
    ----------
    name, field
        The field of a pydantic model.
    remark
        Words to append to its help.
    """
    flag = name.replace("_", "-")
    text = field.description or ""
    default = ""
    if not (field.is_required() or field.default_factory or field.default in (None, ())):
        default = f"Default: {field.default}."
    if field.annotation in (bool, bool | None):
        default = default.replace("True", "on").replace("False", "off")
        text = " ".join(filter(None, [text, default, remark]))
        return click.Option([f"--{flag}/--no-{flag}", name], default=None, help=text)
    metavar = "|".join(_choices(field.annotation)) or "VALUE"
    if syntax := re.match(r"(NAME=\S+): (.)", text):
        metavar = syntax[1]
        text = syntax[2].upper() + text[syntax.end() :]
    text = " ".join(filter(None, [text, default, remark]))
    return click.Option([f"--{flag}", name], multiple=True, metavar=metavar, help=text)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def options(fields: Mapping[str, FieldInfo]) -> list[click.Option]:
    """The command-line form of every field that is not for Python only.

    Parameters
    ----------
    fields
        The fields of a pydantic model, by name.
    """
    return [option(name, field) for name, field in fields.items() if not field.exclude]


def model_parameters() -> list[click.Parameter]:
    """The MODEL argument and the options of `hepinfer.load`."""
    return [MODELS, *options(reading_fields())]


def source(models: tuple[str, ...]) -> Any:
    """What `hepinfer.load` takes for the MODEL arguments.

    Parameters
    ----------
    models
        The arguments, of which there may be none.
    """
    return list(models) if len(models) > 1 else next(iter(models), None)


def protect_inputs(output: str | None, models: tuple[str, ...], options: Mapping[str, Any]) -> None:
    """Refuse to write over a file that the command reads.

    Parameters
    ----------
    output
        The file to write.
    models, options
        The command's MODEL arguments and options.
    """
    if not output or not os.path.isfile(output):  # noqa: PTH113 - Path may raise
        return
    listed = (value if isinstance(value, list) else [value] for value in options.values())
    for name in (*models, *itertools.chain.from_iterable(listed)):
        if isinstance(name, str) and os.path.realpath(output) == os.path.realpath(name):
            raise InputError(f"{output}: is an input of this command. Write to another file.")


def check_save(output: str, models: tuple[str, ...], options: Mapping[str, Any]) -> None:
    """Refuse, before the work, a file for ``--save`` that is not ours to replace.

    Parameters
    ----------
    output
        The file to write.
    models, options
        The command's MODEL arguments and options.
    """
    protect_inputs(output, models, options)
    check_writable(output)
    if not has_content(output):
        return
    if Path(output).suffix.lower() != ".json":
        raise InputError(f"{output}: exists, and may be an input. Write to a .json file.")
    if _holds_model(Path(output)):
        raise InputError(f"{output}: holds a model or a patch. Write to another file.")


def _holds_model(path: Path) -> bool:
    try:
        content = json.loads(read_text(path))
    except (InputError, ValueError, RecursionError):
        return False
    match content:
        case {"format_version": _, "kind": _}:
            return False
        case {"channels": _} | {"distributions": _} | {"patches": _} | [{"op": _}, *_]:
            return True
    return False


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the user gave; a repeated one as a list.

    Parameters
    ----------
    values
        What click parsed, with a tuple for each option that may be repeated.
    """
    found = {}
    for name, value in values.items():
        if value is None or value == ():
            continue
        if isinstance(value, tuple):
            found[name] = value[0] if len(value) == 1 else list(value)
        else:
            found[name] = value
    return found


def emit(result: Result, as_json: bool) -> None:
    """Print a result for a person or for a program.

    Parameters
    ----------
    result
        The answer.
    as_json
        Whether to print JSON.
    """
    click.echo(result.to_json() if as_json else str(result))
