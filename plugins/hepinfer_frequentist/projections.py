"""Channels of shapes along each of their variables: counts in bins, and smooth curves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from hepinfer.model.model import Model
from hepinfer.model.specification import ShapeChannel
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics import Array
from hepinfer.results import ChannelYields, Curve, Stack
from hepinfer_frequentist.fit import coarse_bin_count
from hepinfer_frequentist.propagation import Estimate, Stage, rows_of, signal_rows, with_sums

# A curve of so many pieces looks smooth on a page.
_CURVE_BINS = 500
# Pieces are halved where neighbouring points of a curve differ by this share of its height.
_MAX_RISE = 0.1
_MAX_HALVINGS = 5  # a jump would be halved without end
_CURVE_DIGITS = 6  # more would only lengthen the stored result


def projections(
    model: Model, prefit: Stage, postfit: Stage, bins: int | None
) -> dict[str, ChannelYields]:
    """The yields of each channel of shapes along each of its variables.

    Parameters
    ----------
    model
        The model, with its observed data.
    prefit, postfit
        The parameters before and after the fit, with their uncertainties.
    bins
        The number of bins; by default the data's own, or for single events `coarse_bin_count`.
    """
    channels = {channel.name: channel for channel in model.spec.shape_channels}
    if not channels:
        return {}
    all_finely = functools.cache(functools.partial(model.projections, _CURVE_BINS))

    def finely(position: int) -> Model:
        return all_finely()[position]

    found = {}
    for i, projected in enumerate(model.projections(bins or coarse_bin_count(model))):
        name = _term(projected).regions[0].name
        channel = channels.get(name) or channels[name.rpartition(":")[0]]
        projection = _Projection(projected, channel, bins, postfit.x, functools.partial(finely, i))
        found[name] = projection.yields(prefit, postfit)
    return found


def _term(projected: Model) -> BinnedTerm:
    term = projected.terms[0].poisson_bins
    assert term is not None
    return term


class _Projection:
    """One variable of a ``channel``, from its ``projected`` model.

    The curves resolve the shapes at the point ``best``. ``finely`` projects in narrow bins.
    """

    def __init__(
        self,
        projected: Model,
        channel: ShapeChannel,
        bins: int | None,
        best: Array,
        finely: Callable[[], Model],
    ) -> None:
        self.model = projected
        self.channel = channel
        self.term = _term(projected)
        self.region = self.term.regions[0]
        assert self.region.edges is not None
        self.edges = self.region.edges
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.windows = [(low < centres) & (centres < high) for low, high in self.region.blind]
        self.hidden = functools.reduce(np.logical_or, self.windows, np.zeros(len(centres), bool))
        self.starts = self._merged_starts(None if channel.unbinned else bins)
        names = self.region.samples
        parts = {
            shape.name: np.array([name.startswith(f"{shape.name}.") for name in names])
            for shape in channel.shapes
            if shape.name not in names
        }
        self.sums = {name: rows for name, rows in parts.items() if rows.any()}
        self.fine = self._resolving(best) or _term(finely())

    def _merged_starts(self, bins: int | None) -> Array:
        """The first of each group of bins that is shown as one. None is blind in part."""
        count = len(self.hidden)
        step = math.ceil(count / (bins or count))
        changes = np.flatnonzero(np.diff(self.hidden)) + 1
        stretches = np.split(np.arange(count), changes)
        return np.concatenate([stretch[::step] for stretch in stretches])

    def _resolving(self, best: Array) -> BinnedTerm | None:
        """The term in bins that are narrow, and narrower at sharp peaks, if it can be rebinned."""
        even = np.linspace(self.edges[0], self.edges[-1], _CURVE_BINS + 1)
        ends = np.ravel(self.region.vetoes)
        apart = np.abs(even[:, None] - ends).min(axis=1, initial=np.inf) > np.diff(even)[0] / 4
        edges = np.union1d(even[apart], [*ends, even[0], even[-1]])
        for _ in range(_MAX_HALVINGS):
            term = self.term.in_other_bins(edges)
            if term is None:
                return None
            density = term.rates(best[None, self.model.columns[0]])[0] / np.diff(edges)
            steep = np.abs(np.diff(density)) > _MAX_RISE * np.abs(density).max()
            if not steep.any():
                break
            near = np.convolve(steep, np.ones(6))[2:-2] > 0
            edges = np.union1d(edges, ((edges[1:] + edges[:-1]) / 2)[near])
        return term

    def _rows(self, term: BinnedTerm, x: Array) -> Array:
        """The components, the samples that are sums of them, and the total: (K, rows, bins)."""
        table = term.yields(x[:, [self.model.index(name) for name in term.names]])[0]
        groups = [*self.sums.values(), np.ones(table.shape[1], dtype=bool)]
        added = [table[:, rows].sum(axis=1, keepdims=True) for rows in groups]
        return np.concatenate([table, *added], axis=1)

    def _in_bins(self, x: Array) -> list[Array]:
        """The rows in the bins shown, and if any are blind, in each window and in the rest."""
        rows = self._rows(self.term, x)
        tables = [np.add.reduceat(rows, self.starts, axis=2)]
        if self.windows:
            tables.append(np.stack([rows[:, :, each].sum(axis=2) for each in self.windows], 2))
            tables.append(rows[:, :, ~self.hidden].sum(axis=2, keepdims=True))
        return [with_sums(table, 2) for table in tables]

    def _curve(self, stage: Stage) -> Curve:
        edges = self.fine.regions[0].edges
        assert edges is not None
        ((values, errors),) = stage.estimates(lambda x: [self._rows(self.fine, x) / np.diff(edges)])
        return Curve(
            edges=tuple(edges.tolist()),
            samples=dict(zip(self.region.samples, map(_rounded, values), strict=False)),
            total=_rounded(values[-1]),
            errors=_rounded(errors[-1]),
        )

    def _stack(self, estimate: Estimate, curve: Curve | None = None) -> Stack:
        *rows, total = rows_of(estimate)
        count = len(self.region.samples)
        return Stack(
            samples=dict(zip(self.region.samples, rows[:count], strict=True)),
            total=total,
            sums=dict(zip(self.sums, rows[count:], strict=True)),
            curve=curve,
        )

    def yields(self, prefit: Stage, postfit: Stage) -> ChannelYields:
        """The result, given the parameters' ``prefit`` and ``postfit`` stages."""
        in_bins, *blind = postfit.estimates(self._in_bins)
        counts = np.add.reduceat(np.where(self.hidden, np.nan, self.term.observed), self.starts)
        is_signal = signal_rows(self.model, self._in_bins)[0]
        is_withheld = self.channel.name in self.model.spec.withheld
        return ChannelYields(
            prefit=self._stack(prefit.estimates(self._in_bins)[0], self._curve(prefit)),
            postfit=self._stack(in_bins, self._curve(postfit)),
            observed=None if is_withheld else tuple(counts.tolist()),
            edges=(*self.edges[self.starts].tolist(), float(self.edges[-1])),
            label=self.region.label,
            signals=tuple(n for n, s in zip(self.region.samples, is_signal, strict=False) if s),
            vetoes=self.region.vetoes,
            blind=self.region.blind,
            in_windows=self._stack(blind[0]) if blind else None,
            in_sidebands=self._stack(blind[1]) if blind else None,
            channel=self.channel.name,
        )


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.{_CURVE_DIGITS}g}") for value in values.tolist())
