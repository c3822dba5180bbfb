"""Confirms a reported fit with MIGRAD, and gives it its covariance."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit
from scipy.linalg import lapack

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import edge_curvature
from hepinfer.fitting.migrad import Cost, quiet_migrad
from hepinfer.fitting.profile import Profile
from hepinfer.fitting.sandwich import calibration, sandwich
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.plugin.registry import recommended

# Minuit's own matrix algebra takes minutes on thousands of parameters. Past this many, it is
# shown only the directions in which the fit could still be wrong.
_MAX_DIRECTIONS = 150
# The curvature, as a share of its parameters' own, below which a direction counts as flat.
_FLAT = 1e-11
# Parameters. One matrix of this size takes 290 MB, and several are held at once.
MAX_HESSIAN = 6000
# Differences over this share of each parameter's width pass over cusps that are much narrower.
_WIDE_STEP = 0.5
# A relative step that is well above rounding and changes no result.
_BESIDE = 1e-10


@dataclass(frozen=True)
class Confirmation:
    """What MIGRAD and HESSE make of a best fit. ``covariance`` is (P, P), zero where fixed."""

    x: Array
    nll: float
    covariance: Array
    minimum_valid: bool
    distance: float
    at_bound: tuple[str, ...]
    undetermined: tuple[str, ...]
    smooth: bool = True


def confirm(model: Model, x: Array) -> Confirmation:
    """Run MIGRAD from the Newton point, in coordinates where the Hessian is the unit matrix.

    Minuit is given that Hessian, so it needs no numerical second derivatives. Parameters on a
    bound stay there; their error is the distance over which −ln L rises by ½. Weighted data
    get the sandwich covariance.

    Parameters
    ----------
    model
        The likelihood.
    x
        The best fit to the observed data.
    """
    if model.discrete:
        raise InputError(
            f"{model.discrete[0]!r} chooses among functions, so the fit has no single covariance. "
            f"Pick one (--fix {model.discrete[0]}=FUNCTION), or use another method."
        )
    if len(x) > MAX_HESSIAN:
        raise InputError(
            f"A covariance matrix of {len(x)} parameters is past the limit of {MAX_HESSIAN}. "
            f"`interval --method {recommended('interval', 'no covariance')}` gives any one "
            "parameter's best value and error."
        )
    x = _beside_cusps(model, x)
    widths = model.widths(x)
    on_bound = model.free & (np.minimum(x - model.low, model.high - x) <= 1e-6 * widths)
    inside = np.flatnonzero(model.free & ~on_bound)
    gradient = model.gradient(x)[1][0]
    # At a kink or a wall the slope does not vanish, and second derivatives mean nothing.
    level = np.abs(gradient * widths) < 1e-3
    smooth = np.all(level[inside])
    block = np.ix_(inside, inside)
    axes, flat = _axes_if_smooth(model, x, inside) if smooth else _axes_at_edge(model, x, inside)
    in_flat_direction = inside[flat]
    if (on_bound & level).any():  # a flat direction may just have drifted into a bound
        curvature = model.curvature(x)[2][0]
        # A signal such as μ² has no slope at 0. Its profile says whether it is bounded.
        is_profiled = on_bound & np.isin(model.names, model.spec.pois) & (np.diag(curvature) == 0)
        both = np.flatnonzero(model.free & (level | ~on_bound) & ~is_profiled)
        _, is_flat = _whiten(curvature[np.ix_(both, both)])
        in_flat_direction = np.union1d(in_flat_direction, both[is_flat])
    covariance = np.zeros((len(x), len(x)))
    covariance[block] = axes @ axes.T
    if model.spec.weighted:
        covariance = sandwich(model, x, covariance)
        in_flat_direction = np.union1d(in_flat_direction, inside[np.diag(covariance)[inside] <= 0])
        np.fill_diagonal(covariance, np.maximum(np.diag(covariance), 0))
    for p in np.flatnonzero(on_bound).tolist():
        covariance[p, p] = _error_at_bound(model, x, p, abs(gradient[p]), widths[p]) ** 2
    nll = -float(model.log_likelihood(x)[0])
    valid = True
    distance = 0.0
    if axes.shape[1]:
        x, nll, valid, distance = _polish(model, x, nll, inside, axes)
    names = np.array(model.names)
    unbounded = np.flatnonzero(np.isinf(np.diag(covariance)))
    covariance[unbounded, unbounded] = 0
    at_bound = tuple(names[on_bound].tolist())
    undetermined = tuple(names[np.union1d(in_flat_direction, unbounded)].tolist())
    return Confirmation(x, nll, covariance, valid, distance, at_bound, undetermined, bool(smooth))


def _beside_cusps(model: Model, x: Array) -> Array:
    """``x``, or if a slope there is infinite, as that of √θ at 0, a point on its gentler side."""
    steep = (model.low < x) & (x < model.high) & model.free & ~np.isfinite(model.gradient(x)[1][0])
    if not steep.any():
        return x
    shift = _BESIDE * steep * (np.abs(x) + model.widths(x))
    sides = np.array([x - shift, x + shift])
    value, gradient = model.gradient(sides)
    slopes = np.where(np.isfinite(value), np.abs(gradient[:, steep]).max(axis=1), np.inf)
    return sides[np.nanargmin(slopes)] if np.isfinite(slopes).any() else x


def _axes_if_smooth(model: Model, x: Array, inside: Array) -> tuple[Array, Array]:
    """`_whiten` for the Hessian, in wide steps if only the narrow ones find it not positive.

    An end point puts a cusp into the likelihood at every event that it passes.
    """
    block = np.ix_(inside, inside)
    axes, flat = _whiten(model.hessian(x)[0][block])
    if flat.any() and not _whiten(model.corner_curvature(x)[block])[1].any():
        wide_axes, still_flat = _whiten(model.hessian(x, step=_WIDE_STEP)[0][block])
        if not still_flat.any():
            return wide_axes, still_flat
    return axes, flat


def _axes_at_edge(model: Model, x: Array, inside: Array) -> tuple[Array, Array]:
    """`_whiten` for a fit on declared edges, or else for the smooth part of the curvature."""
    on = edge_curvature.contact(model, x, inside, model.widths(x)[inside])
    if on is not None:
        axes, flat = _whiten(edge_curvature.curvature(model, x, on))
        if not flat.any():
            return axes, flat
    return _whiten(model.corner_curvature(x)[np.ix_(inside, inside)])


def _error_at_bound(model: Model, x: Array, p: int, slope: float, width: float) -> float:
    level = 1.0
    if model.spec.weighted:
        try:
            level = calibration(model, x, model.names[p]).inflation
        except NoAnswerError:
            return math.inf
    if model.names[p] not in model.spec.pois:  # on a parabola, with the others held
        return level / (slope + math.hypot(slope, math.sqrt(level) / width))
    profile = Profile(model, name=model.names[p])
    inwards = 1 if x[p] - model.low[p] < model.high[p] - x[p] else -1
    try:
        return abs(profile.crossing(level, inwards) - x[p])
    except NoAnswerError:
        return math.inf


def _whiten(hessian: Array) -> tuple[Array, Array]:
    """Axes A with AᵀHA = 1, and which parameters lie along a direction that does not curve up."""
    diagonal = np.abs(np.diag(hessian))
    scale = np.where(np.isfinite(diagonal) & (diagonal > 0), diagonal, 1.0) ** -0.5
    scaled = np.nan_to_num(hessian * scale * scale[:, None], copy=False, posinf=0, neginf=0)
    if len(scaled) > _MAX_DIRECTIONS:  # many times quicker than eigenvectors, if all is well
        root, failed = lapack.dpotrf(scaled)
        if not failed and np.diag(root).min() ** 2 > 1e3 * _FLAT:
            inverse_root = lapack.dtrtri(root, overwrite_c=True)[0]
            return scale[:, None] * inverse_root, np.zeros(len(scale), dtype=bool)
    values, vectors = np.linalg.eigh(scaled)
    curved = values > _FLAT
    flat = (vectors[:, ~curved] ** 2).sum(axis=1) > 1e-4
    return scale[:, None] * vectors[:, curved] / np.sqrt(values[curved]), flat


def _polish(
    model: Model, x: Array, nll: float, inside: Array, axes: Array
) -> tuple[Array, float, bool, float]:
    if axes.shape[1] > _MAX_DIRECTIONS:
        # The way downhill, and as many other directions as Minuit takes quickly.
        downhill = model.gradient(x)[1][0, inside] @ axes
        chosen = np.column_stack([downhill, np.eye(axes.shape[1], _MAX_DIRECTIONS - 1)])
        axes = axes @ np.linalg.qr(chosen)[0]
    size = axes.shape[1]

    def place(y: Array) -> Array:
        point = x.copy()
        point[inside] += axes @ y
        return np.clip(point, model.low, model.high)

    def density(y: Array) -> tuple[Array, Array]:
        value, gradient = model.gradient(place(y))
        with np.errstate(invalid="ignore"):
            return value + nll, gradient[:, inside] @ axes

    cost = Cost(density)
    minuit = Minuit(
        cost,
        np.zeros(size),
        grad=cost.gradient,
        hessian=lambda _: np.eye(size),
    )
    minuit.errors = 1.0
    minuit.strategy = 0
    quiet_migrad(minuit, ncall=200, iterate=1, use_simplex=False)
    if minuit.fval < -1e-6:
        valid = minuit.valid or minuit.fval > -1e-3
        return place(np.array(minuit.values)), nll + minuit.fval, valid, minuit.fmin.edm
    # Against a wall of negative yields the gradient cannot vanish, but MIGRAD gains nothing.
    return x, nll, not math.isnan(minuit.fval), minuit.fmin.edm
