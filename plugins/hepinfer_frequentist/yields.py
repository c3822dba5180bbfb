"""Expected counts before and after the fit, with their uncertainties."""

from __future__ import annotations

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.term import Region, distinct_regions
from hepinfer.numerics import Array
from hepinfer.results import ChannelYields, Stack, Yields
from hepinfer_frequentist.fit import valid_fit
from hepinfer_frequentist.options import YieldOptions
from hepinfer_frequentist.projections import projections
from hepinfer_frequentist.propagation import Estimate, Stage, rows_of, signal_rows, with_sums


def yields(model: Model, options: YieldOptions) -> Yields:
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
    if not (model.spec.shape_channels or distinct_regions(model.terms)):
        raise InputError(
            "The model has no channel of counts, so no yields. Use `predict` for a regression. "
            "If you wrote a term of Poisson counts, derive it from `BinnedTerm` and give `rates`."
        )
    if options.bins and not model.spec.shape_channels:
        raise InputError("--bins applies to channels of shapes, and there is none. Leave it out.")
    found = valid_fit(model)
    prefit = Stage.before_fit(model)
    postfit = Stage.after_fit(found.x, found.covariance)
    channels = _of_counts(model, prefit, postfit)
    channels |= projections(model, prefit, postfit, options.bins)
    notes = [
        f"{name} is at its bound, where its linear uncertainty is only rough."
        for name in found.at_bound
        if name in model.spec.pois
    ]
    return Yields(channels=channels, notes=tuple(notes))


def _of_counts(model: Model, prefit: Stage, postfit: Stage) -> dict[str, ChannelYields]:
    """The yields of the regions that are no channels of shapes."""
    # The terms of shapes follow the one of all templates.
    first = 1 if model.spec.template_channels else 0
    of_shapes = range(first, first + len(model.spec.shape_channels))
    pieces = enumerate(zip(model.terms, model.columns, model.observed.parts, strict=True))
    binned = [
        (term.poisson_bins, columns, data[0])
        for i, (term, columns, data) in pieces
        if term.poisson_bins and i not in of_shapes
    ]

    def tabulate(x: Array) -> list[Array]:
        """Each region's (points, samples + total, bins + sum)."""
        tables = (t for term, columns, _ in binned for t in term.yields(x.take(columns, axis=1)))
        return [with_sums(with_sums(table, 1), 2) for table in tables]

    channels = {}
    for region, data, before, after, is_signal in zip(
        distinct_regions(term for term, _, _ in binned),
        (data[region.bins] for term, _, data in binned for region in term.regions),
        prefit.estimates(tabulate),
        postfit.estimates(tabulate),
        signal_rows(model, tabulate),
        strict=True,
    ):
        channels[region.name] = ChannelYields(
            prefit=_stack(region, before),
            postfit=_stack(region, after),
            observed=None if region.name in model.spec.withheld else tuple(data.tolist()),
            edges=None if region.edges is None else tuple(region.edges.tolist()),
            label=region.label,
            signals=tuple(np.array(region.samples)[is_signal[:-1]].tolist()),
            vetoes=region.vetoes,
        )
    return channels


def _stack(region: Region, estimate: Estimate) -> Stack:
    *rows, total = rows_of(estimate)
    return Stack(samples=dict(zip(region.samples, rows, strict=True)), total=total)
