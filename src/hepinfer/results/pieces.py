"""Sets of values that come in several pieces."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hepinfer.results.table import Table, with_numerical_error

Pieces = tuple[tuple[float, float], ...]
"""Disjoint ranges ``(low, high)``, in increasing order."""


def as_pieces(ranges: Iterable[Iterable[float]]) -> Pieces:
    """Pairs of numbers, from lists or arrays, as sorted tuples of floats.

    Parameters
    ----------
    ranges
        The low and high end of each piece, in any order of pieces.
    """
    return tuple(sorted((float(low), float(high)) for low, high in ranges))


def from_ends(ends: Sequence[float]) -> Pieces:
    """The pieces whose ends, in rising order, are these.

    Parameters
    ----------
    ends
        Low and high ends in turn, so an even number of them.
    """
    return as_pieces(zip(ends[::2], ends[1::2], strict=True))


def merged(pieces: Iterable[tuple[float, float]]) -> Pieces:
    """Pieces in order, with those that touch joined.

    Parameters
    ----------
    pieces
        Ranges ``(low, high)``, which may overlap.
    """
    joined: list[tuple[float, float]] = []
    for low, high in sorted(pieces):
        if joined and low <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        else:
            joined.append((low, high))
    return tuple(joined)


def describe(pieces: Pieces, error: float = 0.0) -> str:
    """The pieces as text, such as ``[-2, -1] or [1, 2]``; each end has the numerical ``error``.

    Parameters
    ----------
    pieces
        The allowed ranges.
    error
        It decides the digits, and is shown where it would be visible.
    """
    texts = []
    for piece in pieces:
        scale = (piece[1] - piece[0]) / 2
        low, high = (with_numerical_error(end, error, scale) if end else "0" for end in piece)
        texts.append(f"[{low}, {high}]")
    return " or ".join(texts)


def tabulate(pieces: Pieces, error: float) -> Table:
    """One row for each piece; ``error`` is the numerical error of every end.

    Parameters
    ----------
    pieces
        The allowed ranges.
    error
        One standard error, shown beside each end.
    """
    rows = [(number, low, error, high, error) for number, (low, high) in enumerate(pieces, 1)]
    columns = ("piece", "low", "numerical error", "high", "numerical error")
    return Table("Allowed pieces", columns, rows)
