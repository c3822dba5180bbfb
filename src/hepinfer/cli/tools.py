"""The commands that answer no statistical question."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

import hepinfer
from hepinfer.cli import declared
from hepinfer.errors import InputError


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="analysis.yaml",
    show_default=True,
    help="Where to write the draft.",
)
@click.option("--data", help="The data's file (a glob), or its name in histogram names.")
@click.option("--signal", help="The signal samples (a glob).")
@click.option("--only", help="Use only the histograms or trees that match this glob.")
@click.option("--variable", help="What to fill from ntuples.")
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
def init(files: tuple[str, ...], output: Path, force: bool, **choices: str | None) -> None:
    """Draft an analysis file from ROOT files.

    Channels, data, signal and systematics are guessed from the names in FILES. Each guess is
    printed and heads the draft.
    """
    from hepinfer.files import write_text
    from hepinfer.formats.analysis import read
    from hepinfer.formats.analysis.draft import Choices, draft
    from hepinfer.model.checks import check

    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{output}: an analysis file is YAML. End its name in .yaml.")
    if output.exists() and not force:
        raise InputError(f"{output} exists. Choose another name with -o, or add --force.")
    text, guesses = draft(list(dict.fromkeys(files)), output.parent, Choices(**choices))
    write_text(output, text)
    click.echo("\n".join([f"Wrote {output}. Check these guesses:", *(f"- {g}" for g in guesses)]))
    try:
        check(read(output))
    except InputError as error:
        raise InputError(f"The draft needs an edit before it runs. {error}") from None
    click.echo(f"Then: hepinfer run {output} -o results")


@click.command(cls=declared.Command, params=[declared.JSON, *declared.model_parameters()])
def inspect(models: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Show what a ROOT file or a model holds."""
    declared.emit(hepinfer.inspect(declared.source(models), **declared.given(values)), as_json)


@click.command(params=[declared.JSON])
@click.argument("files", nargs=-1, required=True)
@click.option("--tree", help="The tree's name, if a file holds several.")
@click.option(
    "--friend",
    "friends",
    multiple=True,
    metavar="[FILE.root:]TREE",
    help="A tree with further branches for the same entries.",
)
@click.option("--variable", required=True, help="What to fill, in TTree::Draw's language.")
@click.option("--cut", help="Which entries to fill.")
@click.option("--weight", help="The weight of each entry.")
@click.option("--bins", metavar="N,LO,HI", help="N equal bins from LO to HI.")
@click.option("--edges", metavar="A,B,...", help="Bin edges, in place of --bins.")
@click.option("-o", "--output", metavar="FILE.root", help="Also add a TH1D to this ROOT file.")
@click.option("--name", default="histogram", show_default=True, help="The TH1D's name.")
@click.option("--cache/--no-cache", default=True, help="Keep and reuse filled histograms.")
@click.option("--workers", type=int, help="Threads to use. Default: the cores, up to 8.")
def histogram(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fill a histogram from an ntuple.

    FILES are ROOT files, CSV or Parquet tables, globs or URLs. Entries are weighted by
    (cut)*(weight), as in TTree::Draw.
    """
    declared.emit(hepinfer.histogram(files, **options), as_json)


@click.command(cls=declared.Command, params=declared.model_parameters())
@click.option(
    "-o", "--output", metavar="FILE", help="Write here (.json, .json.gz, .root), not to the screen."
)
@click.option("--force", is_flag=True, help="Replace a file that is not an earlier export.")
def export(models: tuple[str, ...], output: str | None, force: bool, **values: Any) -> None:
    """Write MODEL, or the combination of several, as a pyhf workspace.

    A model that pyhf would understand differently is refused. An output file ending in .root gets
    the histograms instead, such as those filled from ntuples.
    """
    options = declared.given(values)
    workspace = hepinfer.export(declared.source(models), output, force=force, **options)
    if output is None:
        click.echo(json.dumps(workspace, indent=1))


@click.command(params=[declared.JSON])
def plugins(as_json: bool) -> None:
    """List the installed methods and formats with their options, and any plugin that failed."""
    declared.emit(hepinfer.plugins(), as_json)
