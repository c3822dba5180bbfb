"""The plug-in prediction of a regression, and the choice of a method to predict with."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.regression import Forecast, regressions
from hepinfer.plugin import backends, delegate, unsuitable
from hepinfer.plugin.prediction import AutoOptions, PredictOptions
from hepinfer.results import Prediction, Result
from hepinfer_frequentist.fit import error_axes, valid_fit


def choose(model: Model, options: AutoOptions) -> Result:
    """Plug-in for a regression with no prior and no fit at a bound; else from the posterior.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    asked = options.model_fields_set
    if not regressions(model):
        method = "counts"
        reason = "the model has no regression"
    elif not (model.spec.priors or asked & {"prior", "priors", "sampler", "chains", "max_draws"}):
        method = "plug-in"
        reason = "the model has no priors"
        bounded = np.isfinite([model.low, model.high])[:, model.free].any()
        if bounded and (at_bound := valid_fit(model).at_bound):
            method = "posterior"
            reason = f"{at_bound[0]} is at its bound, where plug-in bands fail"
    elif asked & {"sampler", "chains", "max_draws"}:
        method = "posterior"
        reason = "chains were asked for"
    elif unsuitable("predict", "conjugate", model, options):
        method = "posterior"
        reason = "the model has priors, and no closed form"
    else:
        method = "conjugate"
        reason = "the model is linear and Gaussian, with priors"
    if method in backends("predict"):
        surplus = asked - backends("predict")[method].options.model_fields.keys()
        if surplus:
            name = min(surplus)
            raise InputError(f"Option {name!r} does not apply, since {reason}. Leave it out.")
    return delegate("predict", method, model, options, reason)


def plug_in(model: Model, options: PredictOptions) -> Prediction:
    """The mean at the best fit, with its covariance propagated on the scale of the link.

    Exact for a linear Gaussian model, and otherwise valid while η is nearly linear in the
    parameters over their errors.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    forecast = Forecast(model, options)
    found = valid_fit(model)
    freedom = None
    if forecast.fits_noise and len(model.main_terms) == 1:
        fitted = {p.name for p in model.parameters if not p.fixed} - model.spec.constrained
        freedom = max(1, forecast.term.rows - len(fitted) + 1)
    result = forecast.from_gaussian(found.x, error_axes(found.covariance).T, freedom)
    notes = [
        f"{name} is at its bound, where these bands are only rough. Prefer --method posterior."
        for name in found.at_bound
    ]
    return replace(result, notes=(*notes, *result.notes))
