"""Expected counts before and after the fit, with their uncertainties."""

from __future__ import annotations

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.term import Region, distinct_regions
from hepinfer.numerics import Array
from hepinfer.plugin import Options
from hepinfer.results import ChannelYields, Counts, Stack, Yields
from hepinfer_frequentist.fit import error_axes, in_coarse_bins, measurements, valid_fit

# Errors are propagated over this share of a σ, short enough for the yields to be linear.
_SMALL_STEP = 1e-3
# Shifted points are evaluated in batches whose tables have about this size, 16 MB.
_DOUBLES_AT_ONCE = 2_000_000


def yields(model: Model, options: Options) -> Yields:
    """Every sample's counts at the start values and at the best fit.

    Before the fit, each constrained parameter moves by its width and the effects add in
    quadrature. After it, the full covariance is propagated linearly.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    binned = in_coarse_bins(model)
    regions = distinct_regions(binned.terms)
    if not regions:
        raise InputError(
            "The model has no channel of counts, so no yields. Use `predict` for a regression. "
            "If you wrote a term of Poisson counts, derive it from `BinnedTerm` and give `rates`."
        )
    found = valid_fit(model)
    widths = np.where(model.free, np.nan_to_num(measurements(model)[1]), 0)
    before = _stacks(binned, model.start, np.diag(widths)[widths > 0], bounded=True)
    after = _stacks(binned, found.x, _SMALL_STEP * error_axes(found.covariance), bounded=False)
    channels = {}
    for region, data, prefit, postfit, signal in zip(
        regions, _observed(binned), before, after, _signals(binned), strict=True
    ):
        channels[region.name] = ChannelYields(
            prefit=_stack(region, *prefit),
            postfit=_stack(region, postfit[0], postfit[1] / _SMALL_STEP),
            observed=None if region.name in model.spec.withheld else tuple(data.tolist()),
            edges=None if region.edges is None else tuple(region.edges.tolist()),
            label=region.label,
            signals=tuple(np.array(region.samples)[signal].tolist()),
            vetoes=region.vetoes,
        )
    notes = [
        f"{name} is at its bound, where its linear uncertainty is only rough."
        for name in found.at_bound
        if name in model.spec.pois
    ]
    return Yields(channels=channels, notes=tuple(notes))


def _observed(model: Model) -> list[Array]:
    """Each region's observed counts."""
    counts = []
    for term, data in zip(model.terms, model.observed.parts, strict=True):
        if term.poisson_bins:
            counts += [data[0, region.bins] for region in term.poisson_bins.regions]
    return counts


def _tables(model: Model, x: Array) -> list[Array]:
    """Each region's (points, samples + total, bins + sum)."""
    tables = []
    for term, columns in zip(model.terms, model.columns, strict=True):
        if term.poisson_bins:
            for table in term.poisson_bins.yields(x.take(columns, axis=1)):
                for axis in (1, 2):
                    table = np.append(table, table.sum(axis=axis, keepdims=True), axis=axis)
                tables.append(table)
    return tables


def _stacks(model: Model, x: Array, axes: Array, *, bounded: bool) -> list[tuple[Array, Array]]:
    """Each region's table at ``x``, and the quadrature sum of its changes along ``axes``."""
    centres = [table[0] for table in _tables(model, x[None])]
    variances = [np.zeros_like(centre) for centre in centres]
    each = max(1, _DOUBLES_AT_ONCE // sum(centre.size for centre in centres))
    for first in range(0, len(axes), each):
        ends = [x + side * axes[first : first + each] for side in (1, -1)]
        if bounded:
            ends = [np.clip(end, model.low, model.high) for end in ends]
        for centre, variance, *moved in zip(
            centres, variances, *(_tables(model, end) for end in ends), strict=True
        ):
            # The mean size of the two changes, so that a one-sided systematic counts.
            sizes = np.abs(np.array(moved) - centre)
            sizes = np.where(np.isfinite(sizes), sizes, sizes[::-1])
            variance += (sizes.mean(axis=0) ** 2).sum(axis=0)
    return [
        (centre, np.sqrt(variance)) for centre, variance in zip(centres, variances, strict=True)
    ]


def _signals(model: Model) -> list[Array]:
    """For each region, which samples vanish with the parameter of interest."""
    points = np.array([model.start, model.start])
    if model.spec.pois:
        points[:, model.index(model.poi)] = 0.0, 1.0
    sums = [table[:, :-1, -1] for table in _tables(model, points)]
    return [(off == 0) & (on != 0) for off, on in sums]


def _stack(region: Region, values: Array, errors: Array) -> Stack:
    rows = [
        Counts(values=tuple(row[:-1]), errors=tuple(spread[:-1]), sum=row[-1], sum_error=spread[-1])
        for row, spread in zip(values.tolist(), errors.tolist(), strict=True)
    ]
    return Stack(samples=dict(zip(region.samples, rows, strict=False)), total=rows[-1])
