"""Turns declared pydantic options into command-line options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from hepinfer.results.base import Result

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
