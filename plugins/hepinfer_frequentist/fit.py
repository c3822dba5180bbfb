"""The reported best fit."""

from __future__ import annotations

import numpy as np
from iminuit import Minuit

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minuit import bounded_minuit, confirm
from hepinfer.fitting.profile import best_fit
from hepinfer.fitting.summary import fit_result
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.results.fit import Contour, Fit
from hepinfer_frequentist.options import FitOptions


def fit(model: Model, options: FitOptions) -> Fit:
    """Maximum likelihood with HESSE errors, and MINOS errors or a contour on request."""
    for name in (*options.minos, *options.contour):
        if not model.free[model.index(name)]:
            raise InputError(f"Parameter {name!r} is fixed, so it has no error. Choose another.")
    if options.contour and len(set(options.contour)) != 2:
        raise InputError("A contour needs two parameters. Give --contour once for each.")
    found = confirm(model, best_fit(model, tolerance=1e-18).x[0])
    minos, contour = {}, None
    if options.minos or options.contour:
        errors = np.sqrt(np.diag(found.covariance))
        minuit = bounded_minuit(model, found.x, model.free, model.gradient, errors)
        minuit.tol = 1e-3
        if not minuit.migrad().valid:
            raise NoAnswerError(
                "MIGRAD found no valid minimum for MINOS. Use `interval` or `scan`."
            )
        minos = {name: _minos(minuit, name, options.cl) for name in options.minos}
        if options.contour:
            first, second = options.contour
            points = minuit.mncontour(first, second, cl=options.cl, size=40).tolist()
            contour = Contour(
                parameters=(first, second), cl=options.cl, points=tuple(map(tuple, points))
            )
    return fit_result(model, found, minos, contour)


def _minos(minuit: Minuit, name: str, cl: float) -> tuple[float, float]:
    # iminuit reads a level of 1 or more as standard deviations, and then needs no scipy.stats.
    error = minuit.minos(name, cl=sigmas(cl) if sigmas(cl) >= 1 else cl).merrors[name]
    if not (error.lower_valid or error.at_lower_limit) or not (
        error.upper_valid or error.at_upper_limit
    ):
        raise NoAnswerError(f"MINOS failed for {name!r}. Use `interval --poi {name}`.")
    return error.lower, error.upper
