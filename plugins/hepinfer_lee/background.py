"""Checks of the background function: goodness of fit, and the spurious signal."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hepinfer.errors import HepinferError, InputError
from hepinfer.fitting import branch
from hepinfer.model.model import Data, Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import ShapeChannel, ShapeSample
from hepinfer.numerics import Array
from hepinfer.plugin import answer
from hepinfer.results import BackgroundCheck
from hepinfer_lee.curves import ridge
from hepinfer_lee.functions import FAMILIES, backgrounds, either_sign, family_of, member
from hepinfer_lee.hunt import Hunt, fit_fixed, fit_null
from hepinfer_lee.options import SearchOptions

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
    assert hunt.cells is not None
    strength, z, _ = spurious_signal(hunt.cells.model, alternative[1], hunt.grid.rows[ridge(hunt)])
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


def spurious_signal(
    model: Model, data: Data, points: Array
) -> tuple[tuple[float, ...], tuple[float, ...], bool]:
    """The signal strength of either sign by mass, its Z, and whether all fits converged.

    Parameters
    ----------
    model, data
        The model, and one data set without a signal.
    points
        One for each mass. The fits take the floating parameters from them.
    """
    model = either_sign(model)
    null = fit_null(model, data, points[0], 1e-9)
    starts = null.x.repeat(len(points), axis=0)
    floating = [model.index(name) for name in model.floating]
    starts[:, floating] = points[:, floating]
    scan = fit_fixed(model, data, starts)
    strength = scan.x[:, model.index(model.poi)]
    z = np.sign(strength) * np.sqrt(np.maximum(2 * (null.nll - scan.nll), 0))
    return tuple(strength.tolist()), tuple(z.tolist()), bool(null.joined(scan).converged.all())


def _at_best(hunt: Hunt) -> Model:
    """The binned model, with the functions of the best fit if it has a choice."""
    assert hunt.cells is not None
    return branch(hunt.cells.model, hunt.peaks.x[0])


def _alternatives(hunt: Hunt, asked: str | None) -> Iterator[tuple[str, Model]]:
    """The model with other backgrounds: as asked, or each family with one more parameter."""
    model = _at_best(hunt)
    floating = {name for name in model.names if model.free[model.index(name)]}
    chosen = backgrounds(model)
    if not chosen:
        return
    if asked:
        yield asked, _with_backgrounds(hunt, chosen, *family_of(asked, "--alternative"))
        return
    more = 1 + max(len(floating.intersection(s.density.names)) for s in chosen.values())
    for family in FAMILIES:
        with contextlib.suppress(InputError):  # a power law needs a positive variable
            yield f"{family}:{more}", _with_backgrounds(hunt, chosen, family, more)


def _with_backgrounds(
    hunt: Hunt, chosen: dict[str, ShapeSample], family: str, degree: int
) -> Model:
    """The model, started at its best fit, with the ``chosen`` sample of some channels replaced."""
    model = _at_best(hunt)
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
    density, added = member(channel, family, degree)
    shapes = tuple(replace(old, density=density) if s is old else s for s in channel.shapes)
    probes = channel.probes
    if probes is not None:
        size = max(map(len, probes.values.values()))
        steep = {p.name: np.full(size, p.start or _STEEP_COEFFICIENT) for p in added}
        probes = replace(probes, values={**steep, **probes.values})
    return replace(channel, shapes=shapes, probes=probes), added
