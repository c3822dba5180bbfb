"""Histograms as sums of weights, whatever they were read from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.inputs import th1
from hepinfer.inputs.buffer import filled
from hepinfer.inputs.locations import reading
from hepinfer.numerics.arrays import Array
from hepinfer.runtime.validation import LARGEST

# Edges agree if they differ by less than this share of the narrowest bin. Edges that passed
# through single precision do, and no deliberate binning does.
EDGE_TOLERANCE = 1e-3

Labels = tuple[str, ...]
_SINGLE_PRECISION = 1e-6  # the relative rounding of contents that were stored as floats


@dataclass(frozen=True, eq=False)
class Histogram:
    """Sums of weights and of squared weights, in one or more dimensions.

    Attributes
    ----------
    sums, squares
        Arrays with an underflow and an overflow cell at the ends of every axis.
    axes
        The bin edges of each axis, or ``None`` where they are unknown.
    name
        Where it came from, for messages.
    label
        The title of the first axis.
    labels
        For each axis the label of each bin, blank where it has none. An axis with no label has an
        empty tuple, and so has a histogram with none.
    notes
        What was assumed in reading it.
    buffer
        The weight and values of every entry, if ROOT took the range from them. Such a histogram
        can be filled again in any bins.
    """

    sums: Array
    squares: Array
    axes: tuple[Array | None, ...]
    name: str = "histogram"
    label: str = ""
    labels: tuple[Labels, ...] = ()
    notes: tuple[str, ...] = ()
    buffer: Array | None = None

    def __post_init__(self) -> None:
        values = self.values
        variances = self.variances
        bad = ~((np.abs(values) < LARGEST) & (variances >= 0) & (variances < LARGEST**2))
        if bad.any():
            index = int(bad.argmax())
            # Only the faulty number is quoted, since the other may be a blind count.
            fault = f"holds {values[index]:g}"
            if abs(values[index]) < LARGEST:
                fault = f"has the variance {variances[index]:g}"
            raise InputError(
                f"{self.name}: bin {index} {fault}. Give finite contents, and errors that are at "
                "least 0."
            )

    @classmethod
    def from_arrays(
        cls, values: Any, variances: Any = None, edges: Any = None, name: str = "counts"
    ) -> Histogram:
        """A histogram with no flow. Without ``variances`` its contents are exact.

        Parameters
        ----------
        values
            The sum of weights in each bin.
        variances
            The sum of squared weights in each bin.
        edges
            The bin edges, if it has one axis and they are known.
        name
            Where it came from, for messages.
        """
        sums = np.atleast_1d(_numbers(values, name))
        squares = np.zeros_like(sums)
        if variances is not None:
            squares = np.atleast_1d(_numbers(variances, name))
        if squares.shape != sums.shape or not sums.size:
            raise InputError(
                f"{name}: has {sums.size} contents and {squares.size} errors. "
                "Give at least one bin, and one error for each."
            )
        histogram = cls(np.pad(sums, 1), np.pad(squares, 1), (None,) * sums.ndim, name)
        return histogram if edges is None else histogram.with_edges(edges)

    @classmethod
    def from_object(cls, source: Any, name: str = "histogram") -> Histogram:
        """From a UHI histogram (hist, uproot, PyROOT), ``np.histogram`` or an array.

        Parameters
        ----------
        source
            The histogram. An array is taken as exact contents.
        name
            Where it came from, for messages.
        """
        if isinstance(source, Histogram):
            return source
        if hasattr(source, "GetNcells"):
            with reading(name):
                source = th1.from_pyroot(source)
        if hasattr(source, "kind") and hasattr(source, "axes"):
            if source.kind != "COUNT":
                raise InputError(f"{name}: is a profile of means. Give a histogram of events.")
            if hasattr(source, "all_members"):
                return cls.from_root(source, name)
            return _from_uhi(source, name)
        if isinstance(source, tuple) and len(source) == 2 and hasattr(source[1], "__len__"):
            values, edges = (_numbers(part, name) for part in source)
            return _unweighted(cls.from_arrays(values, None, edges, name))
        return cls.from_arrays(source, name=name)

    @classmethod
    def from_root(cls, source: Any, name: str, *, root_errors: bool = False) -> Histogram:
        """From uproot's TH1, TH2 or TH3.

        Without Sumw2, whole counts are their own variance, and so are counts times one common
        weight, up to that weight. Other contents have unknown errors, which are left out with a
        note, unless ``root_errors`` asks for ROOT's convention of variance = |content|.

        Parameters
        ----------
        source
            The histogram as uproot or `PlainFile` read it.
        name
            Where it came from, for messages.
        root_errors
            Whether unknown errors follow ROOT, as in datacards and XML files.
        """
        stored = th1.contents(source)
        histogram = cls(
            stored.sums,
            stored.squares,
            tuple(_ascending(edges, name) for edges in stored.axes),
            name,
            str(source.axes[0].member("fTitle")),
            _if_any([th1.bin_labels(axis) for axis in source.axes]),
            buffer=stored.buffer,
        )
        if stored.weighted:
            return histogram
        # TH1::Scale keeps these two statistics, so their ratio is the common weight.
        total = source.member("fTsumw")
        total_squares = source.member("fTsumw2")
        weight = total_squares / total if total > 0 and total_squares > 0 else 1.0
        understood = _unweighted(histogram, weight)
        if root_errors and understood.notes:
            note = f"{name} is scaled but has no Sumw2: as in ROOT, variance = |content|."
            return replace(histogram, notes=(note,))
        return understood

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins on each axis."""
        return tuple(size - 2 for size in self.sums.shape)

    @property
    def values(self) -> Array:
        """Contents without flow, unrolled with the last axis running fastest."""
        return self.sums[(slice(1, -1),) * self.sums.ndim].ravel()

    @property
    def variances(self) -> Array:
        """Variances of `values`."""
        return self.squares[(slice(1, -1),) * self.sums.ndim].ravel()

    @property
    def edges(self) -> Array | None:
        """Bin edges, or ``None`` if they are unknown or the histogram is unrolled."""
        return self.axes[0] if len(self.axes) == 1 else None

    @property
    def underflow(self) -> float:
        """The content below the range of any axis."""
        return float(self.sums.sum(where=self._below()))

    @property
    def overflow(self) -> float:
        """The rest of the content outside the bins."""
        outside = np.pad(np.zeros(self.shape, bool), 1, constant_values=True)
        return float(self.sums.sum(where=outside & ~self._below()))

    def _below(self) -> Array:
        return np.pad(np.zeros(np.add(self.shape, 1), bool), (1, 0), constant_values=True)

    def describe_bins(self) -> str:
        """The binning in a few words."""
        described = []
        for size, edges in zip(self.shape, self.axes, strict=True):
            text = "1 bin" if size == 1 else f"{size} bins"
            if edges is not None:
                text += f" from {edges[0]:g} to {edges[-1]:g}"
            described.append(text)
        return " × ".join(described)

    def check_bins(self, other: Histogram) -> None:
        """Refuse ``other`` unless its bins are the same as these.

        Parameters
        ----------
        other
            A histogram that must have the same shape, edges and labels.
        """
        if self.shape != other.shape:
            raise self._mismatch(other, f"{other.describe_bins()} against {self.describe_bins()}")
        for axis in range(len(self.axes)):
            self.check_edges(other, axis)
        for mine, theirs in zip(self.labels, other.labels, strict=False):
            for ours, others in zip(mine, theirs, strict=False):
                if ours != others:
                    raise self._mismatch(other, f"a bin labelled {others!r} against {ours!r}")

    def check_edges(self, other: Histogram, axis: int) -> None:
        """Refuse ``other`` if an axis with as many bins as this one's has other edges.

        Parameters
        ----------
        other
            The histogram to compare with.
        axis
            The number of the axis.
        """
        mine = self.axes[axis]
        theirs = other.axes[axis]
        if mine is None or theirs is None:
            return
        apart = np.abs(mine - theirs) > EDGE_TOLERANCE * np.diff(mine).min()
        if apart.any():
            at = apart.argmax()
            raise self._mismatch(
                other,
                f"{other.describe_bins()} against {self.describe_bins()}, with edge {at} at "
                f"{theirs[at]:g} against {mine[at]:g}",
            )

    def _mismatch(self, other: Histogram, difference: str) -> InputError:
        return InputError(
            f"{other.name} and {self.name} have different binning: {difference}. "
            "Bring them to the same bins."
        )

    def __add__(self, other: Histogram) -> Histogram:
        self.check_bins(other)
        buffers = [part.buffer for part in (self, other) if part.buffer is not None]
        return Histogram(
            self.sums + other.sums,
            self.squares + other.squares,
            tuple(b if a is None else a for a, b in zip(self.axes, other.axes, strict=True)),
            self.name,
            self.label or other.label,
            self.labels or other.labels,
            tuple(dict.fromkeys(self.notes + other.notes)),
            np.concatenate(buffers) if len(buffers) == 2 else None,
        )

    def scaled(self, factor: float) -> Histogram:
        """Every weight multiplied by ``factor``.

        Parameters
        ----------
        factor
            It multiplies the sums, and its square the variances.
        """
        if factor == 1:
            return self
        # An overflow is refused by the check of the result.
        with np.errstate(over="ignore", invalid="ignore"):
            buffer = self.buffer
            if buffer is not None:
                buffer = np.column_stack([buffer[:, 0] * factor, buffer[:, 1:]])
            squares = self.squares * factor * factor
            return replace(self, sums=self.sums * factor, squares=squares, buffer=buffer)

    def refilled(self, axes: Sequence[Array]) -> Histogram:
        """The entries of `buffer` in the bins with these edges.

        Parameters
        ----------
        axes
            The bin edges of each axis.
        """
        assert self.buffer is not None
        sums, squares = filled(self.buffer, axes)
        return replace(self, sums=sums, squares=squares, axes=tuple(axes))

    def with_edges(self, edges: Any) -> Histogram:
        """The same contents on the given edges.

        Parameters
        ----------
        edges
            Rising numbers, one more than there are bins.
        """
        edges = _ascending(edges, self.name)
        if self.shape != (len(edges) - 1,):
            raise InputError(
                f"{self.name}: has {self.describe_bins()}, but the edges make {len(edges) - 1}. "
                "Give one number for each bin."
            )
        return replace(self, axes=(edges,))

    def rebinned(self, bins: int | Sequence[float] | Array) -> Histogram:
        """Merge ``bins`` neighbours, or keep only the given edges; the rest becomes flow.

        Parameters
        ----------
        bins
            A divisor of the number of bins, or some of the present edges.
        """
        edges = self._only_axis()
        if not isinstance(bins, int):
            if self.buffer is not None:
                return self.refilled([_ascending(bins, self.name)])
            return self._merged(self._positions(bins))
        if bins < 1 or (len(edges) - 1) % bins:
            raise InputError(
                f"{self.name}: its {len(edges) - 1} bins cannot be merged in groups of {bins}. "
                "Choose a divisor, or list the new edges."
            )
        return self._merged(np.arange(0, len(edges), bins))

    def within(self, low: float, high: float) -> Histogram:
        """The bins between two edges; the rest becomes flow.

        Parameters
        ----------
        low, high
            Present edges. An infinite one stands for the outermost.
        """
        edges = self._only_axis()
        first, last = self._positions(np.where(np.isinf([low, high]), edges[[0, -1]], [low, high]))
        return self._merged(np.arange(first, last + 1))

    def folded(self, underflow: bool = True, overflow: bool = True) -> Histogram:
        """Flow added to the outermost bins of every axis.

        Parameters
        ----------
        underflow, overflow
            Whether to fold in each side.
        """
        sums = self.sums.copy()
        squares = self.squares.copy()
        moves = []
        if underflow:
            moves.append((0, 1))
        if overflow:
            moves.append((-1, -2))
        for array in (sums, squares):
            for axis in range(array.ndim):
                view = np.moveaxis(array, axis, 0)
                for flow, outermost in moves:
                    view[outermost] += view[flow]
                    view[flow] = 0
        return replace(self, sums=sums, squares=squares, buffer=None)

    def _only_axis(self) -> Array:
        if self.edges is None:
            raise InputError(
                f"{self.name}: only a one-dimensional histogram with edges can be rebinned or "
                f"cut to a range, and this has {self.describe_bins()}. Give it in its final bins."
            )
        return self.edges

    def _positions(self, wanted: Any) -> Array:
        edges = self._only_axis()
        wanted = _ascending(wanted, self.name)
        closest = np.searchsorted((edges[1:] + edges[:-1]) / 2, wanted)
        apart = np.abs(edges[closest] - wanted) > EDGE_TOLERANCE * np.diff(edges).min()
        apart[1:] |= np.diff(closest) == 0
        if apart.any():
            at = apart.argmax()
            raise InputError(
                f"{self.name}: {wanted[at]:g} is not an edge of its {self.describe_bins()}, and "
                f"bins cannot be split. The nearest edge is {edges[closest[at]]:g}."
            )
        return closest

    def _merged(self, kept: Array) -> Histogram:
        starts = np.concatenate([[0], kept + 1])
        return replace(
            self,
            sums=np.add.reduceat(self.sums, starts),
            squares=np.add.reduceat(self.squares, starts),
            axes=(self._only_axis()[kept],),
            labels=(),
        )


def are_counts(values: Array) -> bool:
    """Whether all values are whole and not negative, to single precision.

    Parameters
    ----------
    values
        The contents of bins.
    """
    return bool(np.all(np.abs(values - np.rint(values)) <= _SINGLE_PRECISION * values))


def _unweighted(histogram: Histogram, weight: float = 1.0) -> Histogram:
    """Give variances to a histogram that did not record its squared weights."""
    name = histogram.name
    sums = histogram.sums
    if abs(weight - 1) > _SINGLE_PRECISION and are_counts(histogram.values / weight):
        note = f"{name} has no Sumw2 and holds counts scaled by {weight:g}; its errors follow that."
        return replace(histogram, squares=np.abs(sums) * weight, notes=(note,))
    if are_counts(histogram.values):
        return replace(histogram, squares=np.abs(sums))
    note = (
        f"{name} is scaled or weighted but has no Sumw2, so its statistical errors are unknown "
        "and left out. Store the sums of squared weights to include them."
    )
    return replace(histogram, squares=np.zeros_like(sums), notes=(note,))


def _from_uhi(source: Any, name: str) -> Histogram:
    # Flow is not part of the UHI protocol, but boost-histogram's axes say whether they have it.
    traits = [axis.traits for axis in source.axes]
    flow = [(getattr(t, "underflow", False), getattr(t, "overflow", False)) for t in traits]
    options = {"flow": True} if np.any(flow) else {}
    padding = [(int(not under), int(not over)) for under, over in flow]
    sums = _numbers(source.values(**options), name)
    squares = source.variances(**options)
    if not sums.ndim or not sums.size:
        raise InputError(f"{name}: has no bins. Give a histogram with at least one.")
    axes = []
    labels = []
    for axis in source.axes:
        bins = list(axis)
        labels.append(tuple(map(str, bins)) if axis.traits.discrete else ())
        axes.append(None if axis.traits.discrete else np.array([bins[0][0], *(b[1] for b in bins)]))
    histogram = Histogram(
        np.pad(sums, padding),
        np.pad(np.abs(sums if squares is None else squares).astype(float), padding),
        tuple(axes),
        name,
        str(getattr(source.axes[0], "label", "")),
        _if_any(labels),
    )
    storage = getattr(getattr(source, "storage_type", None), "__name__", "Weight")
    return histogram if squares is not None and storage == "Weight" else _unweighted(histogram)


def _if_any(labels: Sequence[Labels]) -> tuple[Labels, ...]:
    return tuple(labels) if any(labels) else ()


def _numbers(values: Any, name: str) -> Array:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{name}: is neither a histogram nor a regular array of numbers. Give one of those."
        ) from None


def _ascending(edges: Any, name: str) -> Array:
    edges = _numbers(edges, name)
    if edges.ndim != 1 or len(edges) < 2 or not (np.abs(edges) < LARGEST).all():
        raise InputError(f"{name}: bin edges must be a list of two or more finite numbers.")
    if not (edges[1:] > edges[:-1]).all():
        raise InputError(f"{name}: its bin edges do not increase. Put them in order, each once.")
    return edges
