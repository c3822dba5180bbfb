"""``hepinfer plugins``."""

from __future__ import annotations

import click

from hepinfer.cli import declared
from hepinfer.overview import plugins


@click.command(params=[declared.JSON])
def command(as_json: bool) -> None:
    """List the installed methods with their options, and any plugin that failed to load."""
    declared.emit(plugins(), as_json)
