"""Profile-likelihood intervals and scans."""

from __future__ import annotations

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.plugin import IntervalOptions
from hepinfer.results.interval import Interval
from hepinfer.results.scan import Scan
from hepinfer_frequentist.options import ScanOptions


def interval(model: Model, options: IntervalOptions) -> Interval:
    """The values whose −2 ln λ stays below the χ² quantile of Wilks's theorem, as in MINOS."""
    profile = Profile(model)
    low, high = (profile.crossing(sigmas(options.cl) ** 2, side) for side in (-1, 1))
    ends = {low, high} & {model.low[profile.index], model.high[profile.index]}
    return Interval(
        poi=model.poi,
        cl=options.cl,
        low=low,
        high=high,
        error=1e-6 * (high - low),
        estimate=profile.estimate,
        notes=tuple(f"The interval stops at the bound {model.poi} = {end:g}." for end in ends),
    )


def scan(model: Model, options: ScanOptions) -> Scan:
    """−2 ln λ on a grid of one or two parameters."""
    names = options.parameter or (model.poi,)
    if len(set(names)) < len(names) or len(options.span) not in (0, len(names)):
        raise InputError("Scan different parameters, with one --span for each or none at all.")
    profiles = [Profile(model, name=name) for name in names]
    spans = options.span or [(p.crossing(9, -1), p.crossing(9, 1)) for p in profiles]
    axes = [np.linspace(*span, options.points) for span in spans]
    grid = [values.ravel() for values in np.meshgrid(*axes, indexing="ij")]
    best = profiles[0].best
    fits = minimise(model, fix=dict(zip(names, grid, strict=True)), start=best.x)
    return Scan(
        parameters=names,
        axes=tuple(tuple(axis.tolist()) for axis in axes),
        twice_delta_nll=tuple(np.maximum(2 * (fits.nll - best.nll[0]), 0).tolist()),
        best=tuple(float(best.x[0, profile.index]) for profile in profiles),
        error=2e-6,
    )
