"""Turns declared pydantic options into command-line options."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hepinfer.errors import InputError
from hepinfer.formats.options import ModelOptions

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from hepinfer.results.base import Result

MODELS = click.Argument(["models"], nargs=-1, metavar="[MODEL]...")
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object and no more.")


def option(name: str, field: FieldInfo, remark: str = "") -> click.Option:
    """The command-line form of a field. Its value stays text, for pydantic to read."""
    flag = name.replace("_", "-")
    default = (
        ""
        if field.is_required() or field.default_factory or field.default in (None, ())
        else f"Default: {field.default}."
    )
    text = " ".join(filter(None, [field.description, default, remark]))
    if field.annotation in (bool, bool | None):
        return click.Option([f"--{flag}/--no-{flag}", name], default=None, help=text)
    return click.Option([f"--{flag}", name], multiple=True, metavar="VALUE", help=text)


def options(fields: Mapping[str, FieldInfo]) -> list[click.Option]:
    """The command-line form of every field that is not for Python only."""
    return [option(name, field) for name, field in fields.items() if not field.exclude]


def model_parameters() -> list[click.Parameter]:
    """The MODEL argument and the options of `hepinfer.load`."""
    return [MODELS, *options(ModelOptions.model_fields)]


def source(models: tuple[str, ...]) -> Any:
    """What `hepinfer.load` takes for the MODEL arguments."""
    return list(models) if len(models) > 1 else next(iter(models), None)


def protect_inputs(output: str | None, models: tuple[str, ...], options: Mapping[str, Any]) -> None:
    """Refuse to write over a file that the command reads, or may read through a model."""
    if not output or not os.path.isfile(output):  # noqa: PTH113 - Path may raise
        return
    listed = (value if isinstance(value, list) else [value] for value in options.values())
    for name in (*models, *itertools.chain.from_iterable(listed)):
        if isinstance(name, str) and os.path.realpath(output) == os.path.realpath(name):
            raise InputError(f"{output}: is an input of this command. Write to another file.")
    if Path(output).suffix.lower() not in (".json", ".html") and Path(output).stat().st_size:
        raise InputError(f"{output}: exists, and may be an input. Write to a .json file.")


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the user gave; a repeated one as a list."""
    return {
        name: (value[0] if len(value) == 1 else list(value)) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value != ()
    }


def emit(result: Result, as_json: bool) -> None:
    """Print a result for a person or for a program."""
    click.echo(result.to_json() if as_json else str(result))
