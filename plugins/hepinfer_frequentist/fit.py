"""The reported best fit, and what the checks of a fit share."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import Confirmation, confirm, fit_result
from hepinfer.fitting.profile import Profile, best_fit
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.numerics import Array
from hepinfer.results import Fit
from hepinfer_frequentist.contour import contour
from hepinfer_frequentist.hypothesis import no_asimov
from hepinfer_frequentist.options import FitOptions

# The reported fit goes on until rounding stops it, since its errors are differences about it.
_TOLERANCE = 1e-18
# An eigenvalue of a correlation matrix below this is rounding.
_LEAST_EIGENVALUE = 1e-14
_FEWEST_BINS = 8  # fewer would hide a spectrum's shape
_MOST_BINS = 200  # more would not show in a plot


def fit(model: Model, options: FitOptions) -> Fit:
    """Maximum likelihood with HESSE errors, and MINOS errors or a contour on request.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    for name in (*options.minos, *options.contour):
        if not model.free[model.index(name)]:
            raise InputError(f"Parameter {name!r} is fixed, so it has no error. Choose another.")
    if options.contour and len(set(options.contour)) != 2:
        raise InputError("A contour needs two parameters. Give --contour X --contour Y.")
    visible = outside_vetoes(model)
    result = _fit(visible, options)
    if visible is model:
        return result
    note = (
        f"The lowest minimum hides the peak in a veto, with only a far tail among the data. This "
        f"is the best fit at a {model.floating[0]!r} where the peak can be seen."
    )
    return replace(result, notes=(*result.notes, note))


def outside_vetoes(model: Model) -> Model:
    """The model, or if its best peak hides in a veto, the best part of the mass's range.

    Parameters
    ----------
    model
        The model, with its observed data.
    """
    searched = model.floating and model.spec.pois and model.poi not in model.floating
    if not searched or not any(term.has_vetoes for term in model.terms):
        return model
    from hepinfer.model.shapes import visible_ranges

    name = model.floating[0]
    best = best_fit(model).x
    ranges = visible_ranges(model.in_bins(), best)
    if not ranges or any(low <= best[0, model.index(name)] <= high for low, high in ranges):
        return model
    parts = [model.with_parameters(range={name: ends}) for ends in ranges]
    return min(parts, key=lambda part: best_fit(part).nll[0])


def _fit(model: Model, options: FitOptions) -> Fit:
    found = confirm(model, best_fit(model, tolerance=_TOLERANCE).x[0])
    minos = {name: _minos(model, name, found.x, options.cl) for name in options.minos}
    if not options.contour:
        return fit_result(model, found, minos)
    first, second = options.contour
    curve, has_more_pieces = contour(model, (first, second), options.cl)
    result = fit_result(model, found, minos, curve)
    if has_more_pieces:
        note = "The region is hollow, or has more pieces than this one. `scan` shows all of it."
        result = replace(result, notes=(*result.notes, note))
    return result


def _minos(model: Model, name: str, best: Array, cl: float) -> tuple[float, float]:
    """The distances to the ends of the profile's interval, which may be a bound or a wall."""
    profile = Profile(model, name=name)
    value = float(best[profile.index])
    level = sigmas(cl) ** 2
    return profile.crossing(level, -1) - value, profile.crossing(level, +1) - value


def valid_fit(model: Model) -> Confirmation:
    """The best fit and its covariance, or a `NoAnswerError` if they cannot be trusted.

    Parameters
    ----------
    model
        The model, with its observed data.
    """
    model = outside_vetoes(model)
    found = confirm(model, best_fit(model, tolerance=_TOLERANCE).x[0])
    result = fit_result(model, found)
    if not result.valid:
        raise NoAnswerError(result.notes[0])
    return found


def ignoring_bounds(model: Model, x: Array) -> Array:
    """The covariance from the expected information, which a bound does not cut short.

    Parameters
    ----------
    model
        The model.
    x
        The point at which the information is taken.
    """
    free = np.ix_(model.free, model.free)
    information = (model.curvature(x)[2] if no_asimov(model) else model.fisher(x))[0][free]
    scale = np.sqrt(np.where(np.diag(information) > 0, np.diag(information), 1.0))
    covariance = np.zeros((len(x), len(x)))
    units = np.outer(scale, scale)
    covariance[free] = np.linalg.pinv(information / units, hermitian=True) / units
    return covariance


def error_axes(covariance: Array) -> Array:
    """Independent 1σ displacements, one in each row.

    Parameters
    ----------
    covariance
        That of all parameters, with zeros for fixed ones.
    """
    errors = np.sqrt(np.diag(covariance))
    units = np.where(errors > 0, errors, 1.0)
    values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
    axes = errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return axes.T[values > _LEAST_EIGENVALUE]


def in_coarse_bins(model: Model) -> Model:
    """The model with unbinned data in about 2n^0.4 equal bins, as is usual for χ² tests.

    Parameters
    ----------
    model
        Any model. One without unbinned data is returned as it is.
    """
    return model.in_bins(coarse_bin_count(model))


def coarse_bin_count(model: Model) -> int:
    """The number of bins that `in_coarse_bins` gives the unbinned channels of a ``model``."""
    events = max((c.count for c in model.spec.shape_channels if c.unbinned), default=0.0)
    return int(np.clip(2 * events**0.4, _FEWEST_BINS, _MOST_BINS))
