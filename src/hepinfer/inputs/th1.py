"""What ROOT makes of a stored TH1, TH2 or TH3, beyond the arrays that uproot gives."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from hepinfer.inputs.buffer import automatic_edges, extended_edges, filled, unfilled_entries
from hepinfer.numerics.arrays import Array

_CAN_EXTEND = 1 << 1  # in TAxis::fBits2


class Stored(NamedTuple):
    """Contents with flow. ``squares`` are |sums| unless ``weighted``.

    ``buffer`` holds all entries of a histogram whose range ROOT would take from them.
    """

    sums: Array
    squares: Array
    axes: tuple[Array, ...]
    weighted: bool
    buffer: Array | None = None


def contents(source: Any) -> Stored:
    """The contents of uproot's histogram, with the entries that are still in its buffer.

    Parameters
    ----------
    source
        A TH1, TH2 or TH3.
    """
    sums = source.values(flow=True).astype(float)
    squares = source.variances(flow=True).astype(float)
    axes = tuple(axis.edges() for axis in source.axes)
    stored = source.member("fBuffer", none_if_missing=True)
    if stored is None or not len(stored):
        return Stored(sums, squares, axes, source.weighted)
    buffer = unfilled_entries(stored, len(axes))
    _, *values = buffer.T
    # The first weight other than 1 turns Sumw2 on.
    weighted = source.weighted or bool((buffer[:, 0] != 1).any())
    automatic = not sums.any() and any(edges[-1] <= edges[0] for edges in axes)
    if automatic:
        axes = tuple(automatic_edges(x, len(e) - 1) for x, e in zip(values, axes, strict=True))
    elif not sums.any() and all(map(_can_extend, source.axes)):
        axes = tuple(map(extended_edges, values, axes))
    more, more_squares = filled(buffer, axes)
    return Stored(
        sums + more, squares + more_squares, axes, weighted, buffer if automatic else None
    )


def bin_labels(axis: Any) -> tuple[str, ...]:
    """The label of each bin, blank where it has none; no labels at all if none has one.

    Parameters
    ----------
    axis
        Uproot's TAxis.
    """
    stored = list(axis.member("fLabels", none_if_missing=True) or ())
    if not stored:
        return ()
    # The list is in the order of labelling. Each label has its bin's number as its identifier.
    numbers = [int(label.member("@fUniqueID")) for label in stored]
    if not any(numbers):  # Early versions of uproot wrote none.
        numbers = list(range(1, len(stored) + 1))
    labels = dict(zip(reversed(numbers), map(str, reversed(stored)), strict=True))
    found = tuple(labels.get(number, "") for number in range(1, len(axis) + 1))
    return found if any(found) else ()


def from_pyroot(source: Any) -> Any:
    """Uproot's view of a PyROOT histogram, whose own lacks flow, the buffer and some labels.

    Parameters
    ----------
    source
        A ``ROOT.TH1``.
    """
    import ROOT
    import uproot

    # uproot.from_pyroot would need no file, but fails on labels.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "histogram.root"
        with ROOT.TDirectory.TContext(), ROOT.TFile(str(path), "recreate") as file:
            file.WriteObject(source, "histogram")
        with uproot.open(path) as file:
            return file["histogram"]


def _can_extend(axis: Any) -> bool:
    return bool((axis.member("fBits2", none_if_missing=True) or 0) & _CAN_EXTEND)
