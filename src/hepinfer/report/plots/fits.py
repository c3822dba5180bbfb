"""Plots of fits: estimates, correlations, contours, scans, pulls and impacts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepinfer.report.plots.canvas import (
    AMBER,
    BLUE,
    GUIDE,
    RED,
    WIDTH,
    Drawing,
    drawings,
    literal,
    margin,
    panels,
    row_text,
    side_label,
    single,
)
from hepinfer.results.fit import Contour, Fit
from hepinfer.results.impacts import Impacts
from hepinfer.results.scan import Scan
from hepinfer.results.table import percent, with_error

_RANKED = 20  # rows of the ranking, which then fits a page
_CORRELATED = 16  # parameters; with more, the matrix's numbers would not be legible
_PAGE = 40  # rows of a list of parameters that fit a page
# −2 ln λ that encloses 68.27% and 95% for two parameters: −2 ln(1 − cl).
_JOINT = {2.2958: "68.3%", 5.9915: "95%"}
# −2 ln λ at 1σ and 2σ. Shading below them shows each piece of those intervals.
_SHADED_LEVELS = (1.0, 4.0)


@drawings.register
def _fit(fit: Fit) -> Iterator[Drawing]:
    if fit.contour:
        pair = " and ".join(fit.contour.parameters)
        caption = f"The {percent(fit.contour.cl)} contour of {pair}."
        yield Drawing("contour", caption, partial(_contour, fit, fit.contour))
    count = len(fit.correlated)
    if count > 1:
        caption = "Correlations of the parameters, in percent."
        if count > _CORRELATED:
            caption = f"The {_CORRELATED} most correlated of {count} parameters, in percent."
        yield Drawing("correlation", caption, partial(_correlation, fit))
    free = [name for name, estimate in fit.parameters.items() if not estimate.fixed]
    for number, page in enumerate(_pages(free), start=1):
        name = f"parameters {number}" if number > 1 else "parameters"
        yield Drawing(name, "Best values and errors.", partial(_estimates, fit, page), extra=True)


@drawings.register
def _scan(scan: Scan) -> Iterator[Drawing]:
    draw = _profile if len(scan.parameters) == 1 else _surface
    caption = "The profile likelihood of " + " and ".join(scan.parameters) + "."
    yield Drawing("scan", caption, partial(draw, scan))


@drawings.register
def _impacts(impacts: Impacts) -> Iterator[Drawing]:
    names = list(impacts.parameters)
    if names:
        which = f"the leading {_RANKED} of {len(names)}" if len(names) > _RANKED else "all"
        caption = f"Impacts on {impacts.poi} and pulls of {which} nuisance parameters."
        yield Drawing("ranking", caption, partial(_ranking, impacts, names[:_RANKED]))
    pulls = {n: i.pull for n, i in impacts.parameters.items() if i.pull is not None}
    if len(names) > _RANKED:
        for number, page in enumerate(_pages(sorted(pulls, key=lambda n: -abs(pulls[n])))):
            first = number * _PAGE
            caption = f"Pulls {first + 1} to {first + len(page)} of {len(pulls)}, largest first."
            name = f"pulls {number + 1}" if number > 0 else "pulls"
            yield Drawing(name, caption, partial(_pulls, impacts, page), extra=number > 0)


def _pages(names: list[str]) -> list[list[str]]:
    return [names[start : start + _PAGE] for start in range(0, len(names), _PAGE)]


def _name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Names as plain text: a tick for each would take three times as long."""
    for row, label in enumerate(labels):
        row_text(axes, -0.02, row, label, ha="right", va="center", size=10)
    axes.set(yticks=[], ylim=(len(labels) - 0.5, -0.5))


def _correlation(fit: Fit) -> Figure:
    matrix = np.nan_to_num(np.array(fit.correlation))
    others = np.abs(matrix - np.eye(len(matrix)))
    strength = others.max(axis=1)
    if fit.poi in fit.correlated:
        strength[fit.correlated.index(fit.poi)] = np.inf
    kept = np.sort(np.argsort(-strength, kind="stable")[:_CORRELATED])
    names = [literal(fit.correlated[i], 32) for i in kept]
    matrix = matrix[np.ix_(kept, kept)]
    side = min(4.2, 1.2 + 0.4 * len(kept))
    room = margin(names, 10)
    left = max(room, (WIDTH - side) / 2)
    right = max(0.2, WIDTH - side - left)
    bottom = 0.15 + 0.75 * room
    size = (left + side + right, side + bottom + 0.2)
    figure, (axes,) = panels(size=size, left=left, right=right, bottom=bottom, top=0.2)
    cells = np.arange(len(kept) + 1) - 0.5
    axes.pcolormesh(cells, cells, matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    for (row, column), value in np.ndenumerate(matrix):
        if row != column and abs(value) >= (0.1 if len(kept) > 8 else 0.005):
            text = f"{100 * value:.0f}".replace("-", "−")
            colour = "w" if abs(value) > 0.6 else "k"
            axes.text(column, row, text, ha="center", va="center", size=9, color=colour)
    _name_rows(axes, names)
    axes.set_xticks(
        range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", size=10
    )
    axes.tick_params(length=0)
    return figure


def _contour(fit: Fit, contour: Contour) -> Figure:
    figure, axes = single(*map(literal, contour.parameters))
    axes.fill(*np.transpose(contour.points), color=BLUE, alpha=0.4, label=percent(contour.cl))
    best = [fit.parameters[name].value for name in contour.parameters]
    axes.plot(*best, "k+", markersize=10, label="Best fit")
    axes.margins(0.2)
    axes.legend(loc="upper right", ncols=2)
    return figure


def _listing(
    names: Sequence[str], columns: Sequence[float], row: float, top: float = 0.2
) -> tuple[Figure, list[Axes]]:
    labels = [literal(name) for name in names]
    left = margin(labels, 10)
    size = (max(WIDTH, left + sum(columns)), 0.7 + top + row * max(len(names), 3))
    figure, axes = panels(columns=columns, size=size, left=left, top=top)
    _name_rows(axes[0], labels)
    return figure, axes


def _estimates(fit: Fit, names: list[str]) -> Figure:
    figure, (axes,) = _listing(names, (4,), 0.22)
    values, errors = np.transpose(
        [(fit.parameters[n].value, fit.parameters[n].error) for n in names]
    )
    axes.errorbar(values, range(len(names)), xerr=errors, fmt="ko")
    axes.margins(x=0.05)
    axes.set_xlabel("Best value")
    return figure


def _draw_pulls(axes: Axes, impacts: Impacts, names: list[str]) -> None:
    found = [impacts.parameters[name] for name in names]
    pulls, widths = np.array([(i.pull, i.constraint) for i in found], dtype=float).T
    axes.axvspan(-2, 2, color="#f1f1f1", linewidth=0)
    axes.axvspan(-1, 1, color="#dddddd", linewidth=0)
    axes.axvline(0, **GUIDE)
    axes.errorbar(pulls, range(len(names)), xerr=widths, fmt="ko", linewidth=1.2)
    for row, impact in enumerate(found):
        if impact.pull is None:
            text = with_error(impact.value, impact.error)
            box = {"color": "w", "pad": 1}
            axes.text(0, row, text, ha="center", va="center", size=10, bbox=box)
    half_range = max(2.5, 1.05 * np.nan_to_num(np.abs(pulls) + widths).max())
    axes.set(xlim=(-half_range, half_range), xlabel="Pull (σ)")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))


def _pulls(impacts: Impacts, names: list[str]) -> Figure:
    figure, (axes,) = _listing(names, (3,), 0.17)
    _draw_pulls(axes, impacts, names)
    return figure


def _ranking(impacts: Impacts, names: list[str]) -> Figure:
    figure, (pulls, axes) = _listing(names, (1.9, 2.6), 0.26, top=0.5)
    _draw_pulls(pulls, impacts, names)
    rows = np.arange(len(names))
    half_range = 0.0
    for when, label in (("postfit", "Post-fit"), ("prefit", "Pre-fit")):
        for side, sign, colour in (("up", "+", BLUE), ("down", "−", AMBER)):
            shifts = np.array(
                [getattr(impacts.parameters[n], f"{when}_{side}") or 0 for n in names]
            )
            half_range = max(half_range, np.nan_to_num(np.abs(shifts)).max())
            # Each direction has half of the row, since both may move the same way.
            y = rows + (-0.19 if side == "up" else 0.19)
            corners = np.stack([y - 0.18, y - 0.18, y + 0.18, y + 0.18], axis=1).ravel()
            lengths = np.outer(np.nan_to_num(shifts), [0, 1, 1, 0]).ravel()
            face = colour if when == "postfit" else "none"
            name = f"{label} {sign}1σ"
            axes.fill(lengths, corners, facecolor=face, edgecolor=colour, lw=0.8, label=name)
    axes.axvline(0, color="k", linewidth=1)
    half_range = 1.1 * half_range or 1
    axes.set(xlim=(-half_range, half_range), xlabel=f"Change of {literal(impacts.poi, 20)}")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, symmetric=True, prune="both"))
    figure.legend(loc="upper right", ncols=4, fontsize=10)
    return figure


def _profile(scan: Scan) -> Figure:
    figure, axes = single(literal(scan.parameters[0]), "−2 ln λ", right=0.45)
    axes.plot(scan.axes[0], scan.twice_delta_nll, "o-", color=BLUE, markersize=3)
    axes.plot(scan.best[0], 0, "o", color=RED, markersize=6, clip_on=False, zorder=3)
    top = max(axes.get_ylim()[1], 1.2)
    heights = np.minimum(scan.twice_delta_nll, 2 * top)  # an impossible point is infinite
    for level in _SHADED_LEVELS:
        style: dict[str, Any] = {"color": BLUE, "alpha": 0.15, "linewidth": 0}
        axes.fill_between(scan.axes[0], heights, level, heights < level, interpolate=True, **style)
    axes.set(
        xlim=(min(*scan.axes[0], scan.best[0]), max(*scan.axes[0], scan.best[0])), ylim=(0, top)
    )
    for z in range(1, 6):
        if top / 40 < z**2 < top:
            side_label(axes, z**2, f"{z}σ")
    return figure


def _surface(scan: Scan) -> Figure:
    figure, axes = single(*map(literal, scan.parameters), right=0.3)
    x, y = scan.axes
    values = np.ma.masked_invalid(np.reshape(scan.twice_delta_nll, (len(x), len(y))).T)
    filled = axes.contourf(x, y, values, np.linspace(0, 12, 13), cmap="Blues_r", extend="both")
    figure.colorbar(filled, label="−2 ln λ")
    for (level, label), style in zip(_JOINT.items(), ("-", "--"), strict=True):
        if values.min() < level < values.max():
            axes.contour(x, y, values, [level], colors=AMBER, linestyles=style)
            axes.plot([], [], style, color=AMBER, label=label)
    axes.plot(*scan.best, "+", color=RED, markersize=10, label="Best fit")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    return figure
