"""The options of `sweights`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from hepinfer.plugin.options import Options


class SWeightOptions(Options):
    output: Path | None = None
    """A .root, .csv or .parquet file for the columns; {} stands for the name of each input."""
    channel: str | None = None
    """The unbinned channel, if there are several."""
    variance: Literal["fit", "flat", "histogram"] = "fit"
    """The variance function: the fitted density as in sPlot, 1, or the histogram of w²."""
