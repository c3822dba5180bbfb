"""Fits, intervals, evidence and predictions of the Gaussian linear model, in closed form."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hepinfer.fitting import Confirmation, fit_result
from hepinfer.model.model import Model
from hepinfer.model.regression import Forecast, check_noise
from hepinfer.normal import sigmas
from hepinfer.plugin import Options
from hepinfer.plugin.bayesian import PriorOptions
from hepinfer.plugin.evidence import EvidenceOptions
from hepinfer.plugin.prediction import ConjugateOptions
from hepinfer.posterior import Hypotheses, Posterior, prior_label, require_free_poi, with_priors
from hepinfer.results import Evidence, Fit, Interval, Prediction
from hepinfer_integration import linear_model
from hepinfer_integration.linear_model import Solution, objection
from hepinfer_integration.options import CredibleOptions


def not_linear(model: Model, options: Options) -> str | None:
    """Why least squares has no closed form.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    why = objection(model, bayesian=False)
    return f"{why} Use the default method." if why else None


def not_conjugate(model: Model, options: PriorOptions) -> str | None:
    """Why the posterior has no closed form.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    why = objection(model, bayesian=False) or objection(_given(model, options), bayesian=True)
    return f"{why} Use another Bayesian method." if why else None


def no_exact_evidence(model: Model, options: EvidenceOptions) -> str | None:
    """Why the evidence of either hypothesis has no closed form.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    why = objection(model, bayesian=False)
    if why is None:
        for hypothesis in Hypotheses(model, options).posteriors:
            why = why or objection(hypothesis.model, bayesian=True)
    return f"{why} Use the default method." if why else None


def _given(model: Model, options: PriorOptions) -> Model:
    return with_priors(model, options.prior, options.priors)


def least_squares(model: Model, options: Options) -> Fit:
    """θ = (ΦᵀC⁻¹Φ)⁻¹ΦᵀC⁻¹(y − b), with the covariance (ΦᵀC⁻¹Φ)⁻¹. Priors play no part.

    Given errors are never rescaled by χ². An unknown noise is estimated without bias, from
    the sum of squares over the degrees of freedom.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    found = linear_model.least_squares(model)
    measured = sum(bool(model.free[model.index(name)]) for name in model.spec.constrained)
    forms = linear_model.measurements(model)
    freedom = sum(len(form.responses) for form in forms) + measured - found.root.shape[1]
    noise_name = linear_model.fitted_noise(model)
    if noise_name is None:
        fit = _as_fit(model, found)
        note = f"χ² = {found.chi2:.4g} for {freedom} degrees of freedom."
        return replace(fit, notes=(note,), diagnostics={"chi2": found.chi2, "ndf": freedom})
    noise = model.index(noise_name)
    (form,) = forms
    squares = found.chi2 * found.x[noise] ** 2 + form.extra_squares
    check_noise(form.label, squares, form.responses)
    ratio = math.sqrt(squares / max(freedom, 1)) / found.x[noise]
    x = found.x.copy()
    root = np.pad(found.root * ratio, ((0, 0), (0, 1)))
    x[noise] *= ratio
    root[noise, -1] = x[noise] / math.sqrt(2 * max(freedom, 1))
    return replace(_as_fit(model, replace(found, x=x, root=root)), diagnostics={"ndf": freedom})


def _as_fit(model: Model, found: Solution) -> Fit:
    nll = -float(model.log_likelihood(found.x)[0])
    return fit_result(
        model, Confirmation(found.x, nll, found.root @ found.root.T, True, 0.0, (), ())
    )


def fit(model: Model, options: PriorOptions) -> Fit:
    """The posterior's mean, which is also its mode, and its covariance.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    model = _given(model, options)
    note = f"Means and standard deviations of the posterior (prior: {prior_label(model)})."
    return replace(_as_fit(model, linear_model.posterior(model)), notes=(note,))


def interval(model: Model, options: CredibleOptions) -> Interval:
    """The credible interval, which is both central and of highest density.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    model = _given(model, options)
    require_free_poi(model)
    position = model.index(model.poi)
    found = linear_model.posterior(model)
    mean = float(found.x[position])
    half = sigmas(options.cl) * float(np.linalg.norm(found.root[position]))
    return Interval(
        poi=model.poi,
        cl=options.cl,
        low=mean - half,
        high=mean + half,
        error=0.0,
        estimate=mean,
        prior=prior_label(model),
    )


def evidence(model: Model, options: EvidenceOptions) -> Evidence:
    """The ratio of two Gaussian marginal likelihoods, or one by itself.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """

    def integral(posterior: Posterior) -> tuple[float, float]:
        return linear_model.log_evidence(posterior.model), 0.0

    hypotheses = Hypotheses(model, options)
    values = [integral(posterior)[0] for posterior in hypotheses.posteriors]
    widths = hypotheses.exact_widths(integral, values[-1])
    return hypotheses.result(values, [0.0] * len(values), prior_widths=widths)


def predict(model: Model, options: ConjugateOptions) -> Prediction:
    """N(φᵀm + b, φᵀΣφ + σ²), for new noise that is independent of the data's.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    model = _given(model, options)
    forecast = Forecast(model, options)
    found = linear_model.posterior(model)
    return forecast.from_gaussian(found.x, found.root)
