"""Plots of results, drawn from their stored fields alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from hepinfer.errors import InputError, nearest
from hepinfer.report.plots import checks, fits, limits, posteriors, search, yields  # noqa: F401
from hepinfer.report.plots.canvas import RED, Drawing, drawings, literal, styled
from hepinfer.results.base import Result
from hepinfer.results.run import Run

__all__ = ["Drawing", "drawings", "plot", "render"]


def plot(result: Result, name: str | None = None) -> Figure:
    """The figure of that ``name``, or the result's main one.

    Parameters
    ----------
    result
        The result to draw.
    name
        The name of one of its `drawings`.
    """
    offered = {drawing.name: drawing for drawing in drawings(result)}
    if not offered:
        raise InputError(f"This {result.kind} result holds nothing to plot. Print it instead.")
    if name is not None and name not in offered:
        raise InputError(f"This result has no plot {name!r}. {nearest(name, offered)}")
    return render(result, offered[name or next(iter(offered))])


def render(result: Result, drawing: Drawing) -> Figure:
    """Draw one of a result's plots, marked if its data was not the observed one.

    Parameters
    ----------
    result
        The result that offers the plot.
    drawing
        One of its `drawings`.
    """
    with styled():
        figure = drawing.draw()
        for axes in figure.axes:
            # A power of ten stands at the end of an axis of extreme values, where its label is.
            if not 1e-3 <= max(map(abs, axes.get_xlim())) < 1e6:
                axes.set_xlabel(axes.get_xlabel(), loc="center")
        if result.is_expected:
            figure.text(0.01, 0.01, literal(result.data, 60), fontsize=9, color=RED)
    return figure


@drawings.register
def _run(run: Run) -> Iterator[Drawing]:
    for key, result in run.results.items():
        for drawing in drawings(result):
            draw = partial(render, result, drawing)
            yield replace(drawing, name=f"{key}/{drawing.name}", draw=draw)
