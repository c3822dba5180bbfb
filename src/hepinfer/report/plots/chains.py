"""Corner, trace and autocorrelation plots of Markov chains."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from hepinfer.report.plots.canvas import BLUE, GUIDE, WIDTH, Drawing, blank, literal, panels, single
from hepinfer.results.sample import Preview

_SHOWN = 4  # parameters; more would make the panels too small to read
_CHAINS = 4  # more traces in one panel would hide each other
_DOTS = 1000  # draws in a panel; each adds to the size of the vector files


def chain_drawings(previews: dict[str, Preview], poi: str | None) -> Iterator[Drawing]:
    """The plots of the parameter of interest and the first few others.

    Parameters
    ----------
    previews
        Each parameter's thinned chains, by name.
    poi
        The parameter of interest, if there is one.
    """
    names = sorted(previews, key=lambda name: name != poi)[:_SHOWN]
    shown = {name: previews[name] for name in names}
    listed = ", ".join(names)
    # Draws pair up only if they were thinned alike.
    if len(shown) > 1 and len({np.shape(preview.traces) for preview in shown.values()}) == 1:
        yield Drawing(
            "corner", f"Marginal densities and draws of {listed}.", partial(_corner, shown)
        )
    if shown:
        yield Drawing("trace", f"Some chains of {listed}.", partial(_traces, shown))
        yield Drawing("autocorrelation", f"Autocorrelation of {listed}.", partial(_lags, shown))


def _corner(shown: dict[str, Preview]) -> Figure:
    names = list(shown)
    count = len(shown)
    draws = [np.ravel(preview.traces) for preview in shown.values()]
    figure = blank((WIDTH, WIDTH - 0.4), top=0.15, right=0.15)
    grid = figure.add_gridspec(count, count)
    for column, row in itertools.combinations_with_replacement(range(count), 2):
        axes = figure.add_subplot(grid[row, column])
        x = draws[column]
        y = draws[row]
        if row == column:
            curve = shown[names[row]].density
            axes.fill_between(curve.values, curve.posterior, color=BLUE, alpha=0.6, linewidth=0)
            axes.set_ylim(bottom=0)
        else:
            step = 1 + len(x) // _DOTS
            axes.plot(x[::step], y[::step], "o", color=BLUE, ms=5 - 0.7 * count, mew=0, alpha=0.5)
            axes.set_ylim(y.min(), y.max())
        axes.set_xlim(x.min(), x.max())
        for axis, name, outer in (
            (axes.xaxis, names[column], row == count - 1),
            (axes.yaxis, names[row], column == 0 < row),
        ):
            few = ticker.MaxNLocator(3, prune="both")
            axis.set_major_locator(few if outer else ticker.NullLocator())
            if outer:
                axis.set_label_text(literal(name, 64 // count), size=10)
                axis.set_tick_params(labelsize=9, length=4)
    return figure


def _traces(shown: dict[str, Preview]) -> Figure:
    size = (WIDTH, max(2.6, 1.0 + 1.15 * len(shown)))
    figure, rows = panels([1] * len(shown), size=size, gap=0.32)
    for axes, (name, preview) in zip(rows, shown.items(), strict=True):
        traces = np.transpose(preview.traces[:_CHAINS])
        axes.plot(traces, linewidth=0.6)
        axes.set_title(literal(name), size=10, pad=3)
        axes.locator_params(axis="y", nbins=3)
    rows[-1].set_xlabel("Draw, thinned")
    return figure


def _lags(shown: dict[str, Preview]) -> Figure:
    figure, axes = single("Lag", "Autocorrelation")
    lines = [axes.plot(preview.autocorrelation)[0] for preview in shown.values()]
    axes.axhline(0, **GUIDE)
    axes.legend(lines, [literal(name) for name in shown], loc="upper right")
    return figure
