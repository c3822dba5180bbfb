"""``hepinfer init``: draft an analysis file from ROOT files."""

from __future__ import annotations

from pathlib import Path

import click

from hepinfer.errors import InputError


@click.command("init")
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
def command(files: tuple[str, ...], output: Path, force: bool, **choices: str | None) -> None:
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
