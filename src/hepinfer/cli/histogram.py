"""``hepinfer histogram``: fill a histogram from an ntuple."""

from __future__ import annotations

from typing import Any

import click

from hepinfer.cli import declared


@click.command("histogram", params=[declared.JSON])
@click.argument("files", nargs=-1, required=True)
@click.option("--tree", help="The tree's name, if a file holds several.")
@click.option("--variable", required=True, help="What to fill, in TTree::Draw's language.")
@click.option("--cut", help="Which entries to fill.")
@click.option("--weight", help="The weight of each entry.")
@click.option("--bins", metavar="N,LO,HI", help="N equal bins from LO to HI.")
@click.option("--edges", metavar="A,B,...", help="Bin edges, in place of --bins.")
@click.option("-o", "--output", metavar="FILE.root", help="Also add a TH1D to this ROOT file.")
@click.option("--name", default="histogram", show_default=True, help="The TH1D's name.")
@click.option("--cache/--no-cache", default=True, help="Keep and reuse filled histograms.")
@click.option("--workers", type=int, help="Threads to use. Default: the cores, up to 8.")
def command(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fill a histogram from an ntuple.

    FILES are ROOT files, CSV or Parquet tables, globs or URLs. Entries are weighted by
    (cut)*(weight), as in TTree::Draw.
    """
    from hepinfer.histogramming import histogram

    declared.emit(histogram(files, **options), as_json)
