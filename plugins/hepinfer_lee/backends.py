"""The search backends. They share the fits of the data, and differ in the global p-value."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.shapes import MIN_SEEN_SHARE
from hepinfer.results import Peak, Search
from hepinfer_lee import gaussian
from hepinfer_lee.background import check_background
from hepinfer_lee.curves import limit_curve, local_curve
from hepinfer_lee.hunt import Hunt, is_spectrum
from hepinfer_lee.options import AutoSearchOptions, SearchOptions, ToyOptions, UpcrossingOptions
from hepinfer_lee.toys import GlobalPValue, local_estimate, toy_estimate

# Plain toys need fewer fits than injected ones if the Gaussian bound on p is above this.
COMMON_P = 0.1
# Past this local Z, an injected signal no longer lands within a standard deviation of its aim.
MAX_INJECTED_Z = 15.0
# The result lists so many peaks, if they have this local Z: background alone gives many lower ones.
MAX_LISTED_PEAKS = 5
MIN_LISTED_Z = 1.0  # in σ
# A note tells if the local Z from toys differs from √q₀ by more than this, or if the goodness of
# fit is below this p.
NOTED_Z_DIFFERENCE = 0.02
POOR_FIT_P = 0.01  # a right model is warned of this often
_GAUSSIAN_ONLY = "This method holds in the Gaussian limit, and can be far off at low counts."


def unsearchable(model: Model, options: SearchOptions) -> str | None:
    """Why the model cannot be searched, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    if not model.spec.search_over:
        return (
            "the model has no mass to search over. Name one under 'search_over' in the analysis "
            "file, or use `significance`."
        )
    if len(model.floating) > 2:
        return f"{len(model.floating)} parameters float, and the most is 2. Hold one (--fix)."
    for name in model.floating:
        if not math.isfinite(model.high[model.index(name)] - model.low[model.index(name)]):
            return f"{name!r} has no finite range. Give it one (--range {name}=LOW:HIGH)."
    if not model.free[model.index(model.poi)] or model.poi in model.spec.search_over:
        return f"{model.poi!r} is no free signal strength. Free it, or choose another (--poi)."
    return None


def not_a_spectrum(model: Model, options: SearchOptions) -> str | None:
    """Why a method that looks at the signal's shape does not apply, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    if not is_spectrum(model):
        return unsearchable(model, options) or (
            "it needs binned or unbinned channels with symmetric constraints. Use --method toys."
        )
    return unsearchable(model, options)


def not_gaussian(model: Model, options: SearchOptions) -> str | None:
    """Why a method that takes the local significance for a Gaussian field does not apply, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    if model.discrete:
        return "it holds for one background function, and not their envelope. Use --method auto."
    return not_a_spectrum(model, options)


def auto(model: Model, options: AutoSearchOptions) -> Search:
    """Toys of the cheaper kind, with Rice's formula and background checks beside.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    hunt = Hunt(model, options.two_sided)
    if hunt.cells is None:
        found = _result(model, hunt, _by_toys(hunt, options, injected=False), options)
        return replace(found, method="toys", reason="the likelihood is not that of a spectrum")
    bound = gaussian.rice(hunt, hunt.z, gaussian.geometry(hunt))
    if hunt.z > MAX_INJECTED_Z:
        method = "upcrossings"
        reason = f"no toys reach beyond {MAX_INJECTED_Z:g}σ"
        estimate = GlobalPValue(bound)
    elif bound.p > COMMON_P:
        method = "toys"
        reason = "background alone often gives such a peak"
        estimate = _by_toys(hunt, options, injected=False)
    else:
        method = "importance"
        reason = "few plain toys would reach the data"
        estimate = _by_toys(hunt, options, injected=True)
    found = _result(model, hunt, estimate, options, options.checks)
    return replace(found, method=method, reason=reason)


def toys(model: Model, options: ToyOptions) -> Search:
    """The share of toys without signal whose best peak is as significant as the data's.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    hunt = Hunt(model, options.two_sided)
    return _result(model, hunt, _by_toys(hunt, options, injected=False), options)


def importance(model: Model, options: ToyOptions) -> Search:
    """The same p-value as `toys`, from weighted toys of which about half are in the tail.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    hunt = Hunt(model, options.two_sided)
    return _result(model, hunt, _by_toys(hunt, options, injected=True), options)


def upcrossings(model: Model, options: UpcrossingOptions) -> Search:
    """The bound of Gross and Vitells.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    hunt = Hunt(model, options.two_sided)
    if options.rice:
        estimate = GlobalPValue(gaussian.rice(hunt, hunt.z, gaussian.geometry(hunt)))
    else:
        estimate = gaussian.upcrossings(hunt, options)
    return _result(model, hunt, replace(estimate, notes=(_GAUSSIAN_ONLY,)), options)


def gaussian_process(model: Model, options: ToyOptions) -> Search:
    """The exact p-value of the Gaussian limit.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    hunt = Hunt(model, options.two_sided)
    estimate = gaussian.gaussian_process(hunt, options)
    return _result(model, hunt, replace(estimate, notes=(_GAUSSIAN_ONLY,)), options)


def rule_of_thumb(model: Model, options: SearchOptions) -> Search:
    """The trials factor from the range and the resolution alone.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the search.
    """
    if len(model.floating) > 1:
        raise InputError(
            "The rule of thumb is for one mass. Use --method upcrossings, or hold one (--fix)."
        )
    hunt = Hunt(model, options.two_sided)
    estimate = gaussian.rule_of_thumb(hunt)
    return _result(model, hunt, replace(estimate, notes=(_GAUSSIAN_ONLY,)), options)


def _by_toys(hunt: Hunt, options: ToyOptions, *, injected: bool) -> GlobalPValue:
    estimate = toy_estimate(hunt, hunt.z, options, injected)
    if not hunt.model.floating:
        return replace(estimate, local=estimate.tail if hunt.z else None)
    return replace(
        estimate, local=local_estimate(hunt, options) if hunt.z <= MAX_INJECTED_Z else None
    )


def _result(
    model: Model, hunt: Hunt, estimate: GlobalPValue, options: SearchOptions, checks: bool = False
) -> Search:
    best = hunt.peaks.x[0]
    local = hunt.local(hunt.z)
    curve = local_curve(hunt)
    if estimate.local:
        local = replace(estimate.local, z=local.z)
    overall = estimate.tail
    if not model.floating:  # nothing is searched over, so the local p-value is the global one
        overall = estimate.local or local
    sizes = gaussian.geometry(hunt) if hunt.cells else None
    position = hunt.position(best)
    background = None
    if hunt.cells and (checks or options.alternative):
        background = check_background(hunt, options)
    limits = None
    if options.limits:
        limits = limit_curve(model, hunt, np.array(curve.masses), options)
    found = Search(
        poi=model.poi,
        mass=position[model.spec.search_over[0]],
        position=position,
        strength=float(best[model.index(model.poi)]),
        q0=hunt.z**2,
        sides=hunt.sides,
        local=local,
        local_toys=estimate.local,
        global_=overall,
        trials_factor=math.exp(overall.log_p - local.log_p),
        cross_checks={"Rice's formula": gaussian.rice(hunt, hunt.z, sizes)} if sizes else {},
        peaks=_peaks(hunt, sizes),
        background=background,
        curve=curve,
        limits=limits,
        best_fit=dict(zip(model.names, best.tolist(), strict=True)),
        null_fit=dict(zip(model.names, hunt.null.x[0].tolist(), strict=True)),
        diagnostics={**estimate.diagnostics, "grid_points": len(hunt.grid.rows)},
    )
    return replace(found, notes=(*estimate.notes, *_warnings(hunt, found)))


def _peaks(hunt: Hunt, sizes: tuple[float, float] | None) -> tuple[Peak, ...]:
    pairs = zip(hunt.peaks.x, np.sqrt(hunt.q(hunt.peaks)).tolist(), strict=True)
    return tuple(
        Peak(
            position=hunt.position(x),
            strength=float(x[hunt.model.index(hunt.model.poi)]),
            z=z,
            p=hunt.local(z).p,
            global_p=gaussian.rice(hunt, z, sizes).p if sizes else None,
        )
        for x, z in pairs
        if z >= min(hunt.z, MIN_LISTED_Z) and z > 0
    )[:MAX_LISTED_PEAKS]


def _warnings(hunt: Hunt, found: Search) -> list[str]:
    model = hunt.model
    notes = []
    for name in model.floating:
        ends = (model.low[model.index(name)], model.high[model.index(name)])
        if hunt.z and found.position[name] in ends:
            notes.append(f"The best {name!r} is at an end of its range.")
    if hunt.gaps:
        name = model.floating[0]
        hidden = " and ".join(f"from {low:.4g} to {high:.4g}" for low, high in hunt.gaps)
        notes.append(
            f"No peak is sought with {name} {hidden}, where vetoes leave under "
            f"{MIN_SEEN_SHARE:.0%} of it."
        )
        if hunt.z and any(found.position[name] in gap for gap in hunt.gaps):
            notes.append(f"The best {name!r} is beside a veto, and may lie inside it.")
    if found.local_toys and abs(found.local_toys.z - found.local.z) > NOTED_Z_DIFFERENCE:
        notes.append(
            f"local.z is √q₀ = {found.local.z:.2f}, but local.p is from toys and amounts to "
            f"{found.local_toys.z:.2f}σ (local_toys.z). Quote the latter."
        )
    if missed := int((~hunt.scan.converged).sum()):
        notes.append(f"{missed} fits of the local curve did not converge; it may be low there.")
    if found.background and found.background.p is not None and found.background.p < POOR_FIT_P:
        notes.append(
            "The model fits the data poorly even with a signal, so the peak may be a flaw of the "
            "background function. Try a more flexible one."
        )
    return notes
