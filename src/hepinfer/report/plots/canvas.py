"""What all plots share: the style, the layout, and the safe display of users' names."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import mplhep
import numpy as np
from matplotlib import mathtext, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from hepinfer.results.base import Result
from hepinfer.runtime.process_state import ignoring_warnings

# matplotlib's petroff10, a sequence made for readers with any colour vision.
COLOURS = BLUE, AMBER, RED, GREY, *_ = (
    "#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6",
    "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd",
)  # fmt: skip
GUIDE: dict[str, Any] = {"color": "#555555", "linestyle": ":", "linewidth": 1}
WIDTH = 6.0  # in inches, about a page's text width
HEIGHT = 4.4  # in inches

_STYLE = {
    **mplhep.style.ATLAS,
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
    "font.size": 12,
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 11),
    **dict.fromkeys(["axes.labelsize", "axes.titlesize"], 13),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 6),
    # Minor ticks, and titles that find their own place, would take most of the drawing time.
    **dict.fromkeys(["xtick.minor.visible", "ytick.minor.visible"], False),
    "axes.titley": 1.0,
    "axes.titlelocation": "right",
    "axes.labelpad": 4,
    "xtick.major.pad": 5,
    "axes.autolimit_mode": "data",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.unicode_minus": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "hatch.linewidth": 0.5,
    "legend.borderpad": 0.4,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "mathtext.default": "regular",
    "svg.fonttype": "path",
    "svg.hashsalt": "hepinfer",
    "text.parse_math": True,
    "text.usetex": False,
}
# A name in a script that the fonts lack shows as boxes; its caption has it in full.
_FONT_WARNINGS = "Glyph .* missing|Matplotlib currently does not"
# matplotlib's settings belong to the whole process, and its text layout is not thread-safe.
_DRAWING = threading.RLock()
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Drawing:
    """A plot that a result offers. An ``extra`` one is left out of the report."""

    name: str
    caption: str
    draw: Callable[[], Figure]
    extra: bool = False


@functools.singledispatch
def drawings(result: Result) -> Iterable[Drawing]:
    """The plots of a result, the main one first. Each built-in kind registers its own.

    Parameters
    ----------
    result
        Any result. One of a plugin's kind has those of its ``plots()``.
    """
    return [
        Drawing(name, inspect.getdoc(draw) or name, functools.partial(_on_new_axes, draw))
        for name, draw in result.plots().items()
    ]


def _on_new_axes(draw: Callable[[Any], None]) -> Figure:
    figure, axes = single("", "")
    draw(axes)
    return figure


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply the style for the block, in one thread at a time, and then restore the user's."""
    fonts = logging.getLogger("fontTools")
    with _DRAWING, ignoring_warnings(message=_FONT_WARNINGS), contextlib.ExitStack() as restore:
        restore.callback(fonts.setLevel, fonts.level)
        fonts.setLevel(logging.ERROR)
        # `rc_context` would also undo what other threads have set meanwhile.
        restore.callback(mpl.rcParams.update, {key: mpl.rcParams[key] for key in _STYLE})
        mpl.rcParams.update(_STYLE)
        yield


class Plot(Figure):
    """A figure that keeps its style wherever it is saved, and shows itself in a notebook."""

    def draw(self, renderer: Any) -> None:
        with styled():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def blank(
    size: tuple[float, float] = (WIDTH, HEIGHT),
    left: float = 0.9,
    bottom: float = 0.6,
    right: float = 0.25,
    top: float = 0.35,
    gap: float = 0.06,
) -> Figure:
    """An empty figure. Its margins are given in inches, since automatic layout draws twice.

    Parameters
    ----------
    size
        Width and height, in inches.
    left, bottom, right, top
        The margins.
    gap
        The space between panels, as a share of their size.
    """
    width, height = size
    edges = left / width, bottom / height, 1 - right / width, 1 - top / height
    figure = Plot(figsize=size)
    figure.subplots_adjust(*edges, wspace=gap, hspace=gap)
    return figure


def panels(
    rows: Sequence[float] = (1,), columns: Sequence[float] = (1,), **layout: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with axes of these relative heights and widths, shared where they line up.

    Parameters
    ----------
    rows, columns
        The relative height of each row, and width of each column.
    **layout
        The arguments of `blank`.
    """
    figure = blank(**layout)
    grid = figure.add_gridspec(len(rows), len(columns), height_ratios=rows, width_ratios=columns)
    return figure, list(np.ravel(grid.subplots(squeeze=False, sharex="col", sharey="row")))


def single(xlabel: str, ylabel: str, **layout: Any) -> tuple[Figure, Axes]:
    """A figure with one pair of labelled axes.

    Parameters
    ----------
    xlabel, ylabel
        The titles of the axes.
    **layout
        The arguments of `blank`.
    """
    figure, (axes,) = panels(**layout)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return figure, axes


def literal(name: str, length: int = 48) -> str:
    """A user's name as matplotlib will print it unchanged, with the middle cut if it is long.

    Parameters
    ----------
    name
        Any text.
    length
        The most characters to show.
    """
    name = "".join(c if c.isprintable() else " " for c in name)
    if len(name) > length:
        name = f"{name[: length // 2]}…{name[len(name) - (length - 1) // 2 :]}"
    return name.replace("$", r"\$")


def data_name(result: Result, real: str) -> str:
    """What a legend calls the result's data.

    Parameters
    ----------
    result
        The result that is drawn.
    real
        The name for observed data.
    """
    return "Asimov data" if result.is_expected else real


def margin(names: Iterable[str], points: float) -> float:
    """Inches that hold the longest of some names in type of this size.

    Parameters
    ----------
    names
        The labels.
    points
        Their font size.
    """
    widths = [sum(0.74 if c.isupper() or c in "mw…" else 0.55 for c in name) for name in names]
    return 0.25 + max(widths, default=0) * points / 72


def axis_label(label: str) -> str:
    """An axis title, typeset if it is valid ``$...$`` or ROOT's ``m_{#mu#mu}``.

    Parameters
    ----------
    label
        The title as the user or the histogram gave it.
    """
    typeset = label
    if "$" not in label:
        typeset = re.sub(r"\S*(?:[_^]\{|#[A-Za-z])\S*", r"$\g<0>$", label).replace("#", "\\")
    if "$" in typeset and len(typeset) <= 120:
        with contextlib.suppress(ValueError, RecursionError):
            mathtext.MathTextParser("path").parse(typeset)
            return typeset
    return literal(label, 60)


def cover_vetoes(axes: Axes, vetoes: Sequence[tuple[float, float]]) -> None:
    """Grey out intervals of x, and with them any line that is drawn across.

    Parameters
    ----------
    axes
        The axes to draw on.
    vetoes
        The low and high end of each interval.
    """
    for low, high in vetoes:
        axes.axvspan(low, high, color="#e6e6e6", linewidth=0, zorder=2.005)


def logarithmic(axis: Axis) -> None:
    """Give an axis whose limits are set a logarithmic scale, labelled without mathtext.

    Parameters
    ----------
    axis
        The x or y axis, with positive limits.
    """
    assert axis.axes is not None
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: _power(value))


def _power(value: float) -> str:
    if 1e-2 <= value < 1e4:
        return f"{value:g}"
    lead, exponent = f"{value:.0e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if lead == "1" else f"{lead}×{power}"


def side_label(axes: Axes, y: float, text: str, **style: Any) -> None:
    """A dotted level, named in the right margin.

    Parameters
    ----------
    axes
        The axes to draw on.
    y
        The level, in data coordinates.
    text
        Its name.
    **style
        Overrides of the line's style.
    """
    style = GUIDE | style
    axes.axhline(y, **style)
    row_text(axes, 1.01, y, text, va="center", size=10, color=style["color"])


def row_text(axes: Axes, across: float, y: float, text: str, **style: Any) -> None:
    """Text at the value ``y``, a share of the way ``across`` the axes.

    Parameters
    ----------
    axes
        The axes to draw on.
    across
        0 at the left edge and 1 at the right.
    y
        The height, in data coordinates.
    text
        What to write.
    **style
        Options of matplotlib's ``text``.
    """
    axes.text(across, y, text, transform=axes.get_yaxis_transform(), **style)


def legend(axes: Axes, columns: int, *entries: Any, share: float = 0.12, **style: Any) -> None:
    """A legend at the top, in a ``share`` of the height that is made empty for it.

    Parameters
    ----------
    axes
        The axes to draw on.
    columns
        The legend's number of columns.
    *entries
        Handles and labels; by default those of the axes.
    share
        The part of the height to clear, between 0 and 1.
    **style
        Options of matplotlib's ``legend``.
    """
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(axes.get_ylim())
    axes.set_ylim(*scale.inverted().transform([low, low + (high - low) / (1 - share)]))
    axes.legend(*entries, loc="upper right", ncols=columns, **style)
