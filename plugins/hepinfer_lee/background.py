"""Checks of the background function: goodness of fit, and the spurious signal."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hepinfer.errors import HepinferError, InputError
from hepinfer.model.model import Data, Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes import MAX_DEGREE, shape_of
from hepinfer.model.specification import Density, ShapeChannel, ShapeSample, names_in
from hepinfer.plugin import answer
from hepinfer.results import BackgroundCheck
from hepinfer_lee.curves import ridge
from hepinfer_lee.hunt import Hunt, fit_fixed, fit_null
from hepinfer_lee.options import SearchOptions

_FAMILIES = ("exp_polynomial", "power_law", "bernstein")
# They give the goodness of fit to 2%, which is enough for a check.
_GOF_TOYS = 500
# An alternative is probed where it is steep, so that its integrals hold wherever the fit ends.
_STEEP_COEFFICIENT = -3.0


def check_background(hunt: Hunt, options: SearchOptions) -> BackgroundCheck:
    """Both checks; the second only if some background is a function with free parameters."""
    model = hunt.model.with_parameters(fix=hunt.position(hunt.peaks.x[0]))
    check = BackgroundCheck()
    with contextlib.suppress(HepinferError):  # as when no degree of freedom is left
        fit = answer("gof", model, "toys", seed=options.seed, workers=1, toys=_GOF_TOYS)
        check = BackgroundCheck(p=fit.p, error=fit.error, bound=fit.bound)
    alternative = _best_alternative(hunt, options.alternative)
    if alternative is None:
        return check
    strength, z = _spurious(hunt, alternative[1])
    return replace(check, alternative=alternative[0], spurious=strength, spurious_z=z)


def _best_alternative(hunt: Hunt, asked: str | None) -> tuple[str, Data] | None:
    """The name of the alternative that fits best, and what it expects without a signal."""
    best = None
    least = math.inf
    for label, other in _alternatives(hunt, asked):
        # Fitted together with the peak, which it would otherwise take for background.
        fit = fit_fixed(other, None, other.start[None])
        if fit.converged[0] and fit.nll[0] < least:
            fit.x[:, other.index(other.poi)] = 0.0
            best = (label, other.expected(fit.x))
            least = fit.nll[0]
    if asked and best is None:
        raise InputError(
            f"No background could be fitted as {asked!r}. --alternative needs a background "
            "shape with free parameters, and a function that suits the range."
        )
    return best


def _spurious(hunt: Hunt, data: Data) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The signal strength of either sign that the model finds in ``data``, and its Z, by mass."""
    cells = hunt.cells
    assert cells is not None
    model = cells.model.with_parameters(range={cells.model.poi: (-math.inf, math.inf)})
    null = fit_null(model, data, cells.null, 1e-9)
    scan = fit_fixed(model, data, np.where(cells.signal_only, hunt.grid.rows[ridge(hunt)], null.x))
    strength = scan.x[:, cells.poi]
    z = np.sign(strength) * np.sqrt(np.maximum(2 * (null.nll - scan.nll), 0))
    return tuple(strength.tolist()), tuple(z.tolist())


def _alternatives(hunt: Hunt, asked: str | None) -> Iterator[tuple[str, Model]]:
    """The model with other backgrounds: as asked, or each family with one more parameter."""
    assert hunt.cells is not None
    model = hunt.cells.model
    floating = {name for name in model.names if model.free[model.index(name)]}
    signal = {model.poi, *model.spec.search_over}
    chosen: dict[str, ShapeSample] = {}
    for channel in model.spec.shape_channels:
        for sample in channel.shapes:
            names = {*sample.density.names, *names_in(sample.size)}
            if _fills_range(channel, sample) and names & floating and not names & signal:
                chosen.setdefault(channel.name, sample)
    if not chosen:
        return
    if asked:
        family, _, degree = asked.partition(":")
        if family not in _FAMILIES or not degree.isdecimal() or int(degree[:9]) > MAX_DEGREE:
            raise InputError(
                f"--alternative should be FAMILY:DEGREE, as in bernstein:4, not {asked!r}. The "
                f"families are {', '.join(_FAMILIES)}, with degrees up to {MAX_DEGREE}."
            )
        yield asked, _with_backgrounds(hunt, chosen, family, int(degree))
        return
    more = 1 + max(len(floating.intersection(s.density.names)) for s in chosen.values())
    for family in _FAMILIES:
        with contextlib.suppress(InputError):  # a power law needs a positive variable
            yield f"{family}:{more}", _with_backgrounds(hunt, chosen, family, more)


def _span(channel: ShapeChannel) -> tuple[float, float]:
    return channel.observables[0].low, channel.observables[0].high


def _fills_range(channel: ShapeChannel, sample: ShapeSample) -> bool:
    """Whether a sample's yield is its events in the range, as that of a background is."""
    if sample.normalisation != "usual":
        return sample.normalisation == "range"
    shape = shape_of(sample.density, _span(channel))
    return not (shape.normalised or shape.peak)


def _with_backgrounds(
    hunt: Hunt, chosen: dict[str, ShapeSample], family: str, degree: int
) -> Model:
    """The model, started at its best fit, with the ``chosen`` sample of some channels replaced."""
    assert hunt.cells is not None
    model = hunt.cells.model
    pairs = zip(model.parameters, hunt.peaks.x[0], strict=True)
    parameters = [replace(parameter, start=float(value)) for parameter, value in pairs]
    channels = {channel.name: channel for channel in model.spec.channels}
    for channel in model.spec.shape_channels:
        if channel.name in chosen:
            old = chosen[channel.name]
            channels[channel.name], added = _with_background(channel, old, family, degree)
            parameters += added
    spec = replace(model.spec, parameters=tuple(parameters), channels=tuple(channels.values()))
    return Model(spec)


def _with_background(
    channel: ShapeChannel, old: ShapeSample, family: str, degree: int
) -> tuple[ShapeChannel, list[Parameter]]:
    """The channel with another density for one sample, and the parameters of that."""
    slots = shape_of(Density(family, settings={"degree": degree}), _span(channel)).slots
    added = {s.name: Parameter(f"alternative {channel.name} {s.name}", *s[1:]) for s in slots}
    density = Density(family, {key: p.name for key, p in added.items()}, {"degree": degree})
    shapes = tuple(replace(old, density=density) if s is old else s for s in channel.shapes)
    probes = channel.probes
    if probes is not None:
        size = max(map(len, probes.values.values()))
        steep = {p.name: np.full(size, p.start or _STEEP_COEFFICIENT) for p in added.values()}
        probes = replace(probes, values={**steep, **probes.values})
    return replace(channel, shapes=shapes, probes=probes), list(added.values())
