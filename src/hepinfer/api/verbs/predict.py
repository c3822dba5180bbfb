"""`hepinfer.predict`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal, overload

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.prediction import Prediction
from hepinfer.results.predictive import PredictedCounts


@overload
def predict(
    model: Source = None,
    *,
    method: Literal["counts"],
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    cl: float | None = None,
    at: Any = None,
    points: int | None = None,
    noise: float | None = None,
    exposure: float | None = None,
    trials: int | None = None,
    response: str | None = None,
    sampler: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    precision: float | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    asimov: Literal["prefit", "postfit"] | None = None,
    inject: float | None = None,
    sidebands: bool | None = None,
    format: str | None = None,
    mass: float | None = None,
    mask: OneOrMore[str] | None = None,
    blind: OneOrMore[str] | None = None,
    poi: str | None = None,
    fix: ByName[float] | None = None,
    free: OneOrMore[str] | None = None,
    range: ByName[Ends] | None = None,
    observed: float | None = None,
    background: float | None = None,
    background_error: float | None = None,
    constraint: Literal["gaussian", "lognormal"] | None = None,
    control: float | None = None,
    tau: float | None = None,
    signal: float | None = None,
    measurement: str | None = None,
    patch: OneOrMore[Patch] | None = None,
    patch_name: str | None = None,
    **options: Any,
) -> PredictedCounts: ...


@overload
def predict(
    model: Source = None,
    *,
    method: Literal["plug-in", "conjugate", "posterior"],
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    cl: float | None = None,
    at: Any = None,
    points: int | None = None,
    noise: float | None = None,
    exposure: float | None = None,
    trials: int | None = None,
    response: str | None = None,
    sampler: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    precision: float | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    asimov: Literal["prefit", "postfit"] | None = None,
    inject: float | None = None,
    sidebands: bool | None = None,
    format: str | None = None,
    mass: float | None = None,
    mask: OneOrMore[str] | None = None,
    blind: OneOrMore[str] | None = None,
    poi: str | None = None,
    fix: ByName[float] | None = None,
    free: OneOrMore[str] | None = None,
    range: ByName[Ends] | None = None,
    observed: float | None = None,
    background: float | None = None,
    background_error: float | None = None,
    constraint: Literal["gaussian", "lognormal"] | None = None,
    control: float | None = None,
    tau: float | None = None,
    signal: float | None = None,
    measurement: str | None = None,
    patch: OneOrMore[Patch] | None = None,
    patch_name: str | None = None,
    **options: Any,
) -> Prediction: ...


@overload
def predict(
    model: Source = None,
    *,
    method: str | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    cl: float | None = None,
    at: Any = None,
    points: int | None = None,
    noise: float | None = None,
    exposure: float | None = None,
    trials: int | None = None,
    response: str | None = None,
    sampler: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    precision: float | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    asimov: Literal["prefit", "postfit"] | None = None,
    inject: float | None = None,
    sidebands: bool | None = None,
    format: str | None = None,
    mass: float | None = None,
    mask: OneOrMore[str] | None = None,
    blind: OneOrMore[str] | None = None,
    poi: str | None = None,
    fix: ByName[float] | None = None,
    free: OneOrMore[str] | None = None,
    range: ByName[Ends] | None = None,
    observed: float | None = None,
    background: float | None = None,
    background_error: float | None = None,
    constraint: Literal["gaussian", "lognormal"] | None = None,
    control: float | None = None,
    tau: float | None = None,
    signal: float | None = None,
    measurement: str | None = None,
    patch: OneOrMore[Patch] | None = None,
    patch_name: str | None = None,
    **options: Any,
) -> Prediction | PredictedCounts: ...


def predict(
    model: Source = None,
    *,
    method: str | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    cl: float | None = None,
    at: Any = None,
    points: int | None = None,
    noise: float | None = None,
    exposure: float | None = None,
    trials: int | None = None,
    response: str | None = None,
    sampler: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    precision: float | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    asimov: Literal["prefit", "postfit"] | None = None,
    inject: float | None = None,
    sidebands: bool | None = None,
    format: str | None = None,
    mass: float | None = None,
    mask: OneOrMore[str] | None = None,
    blind: OneOrMore[str] | None = None,
    poi: str | None = None,
    fix: ByName[float] | None = None,
    free: OneOrMore[str] | None = None,
    range: ByName[Ends] | None = None,
    observed: float | None = None,
    background: float | None = None,
    background_error: float | None = None,
    constraint: Literal["gaussian", "lognormal"] | None = None,
    control: float | None = None,
    tau: float | None = None,
    signal: float | None = None,
    measurement: str | None = None,
    patch: OneOrMore[Patch] | None = None,
    patch_name: str | None = None,
    **options: Any,
) -> Prediction | PredictedCounts:
    """Prediction of new data, with its uncertainty.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Plug-in for a regression where that is valid, and else the posterior predictive.
        - ``plug-in``: The mean at the best fit, with its covariance propagated.
        - ``counts``: Posterior predictive counts of a binned model, with a check of the fit.
        - ``conjugate``: The prediction of a linear Gaussian regression, in closed form.
        - ``posterior``: The posterior predictive distribution of a regression, from Markov chains.
    prior
        Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
        loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
        formula:DENSITY. By default the model's own, or flat. Give several to compare limits. [auto,
        counts, conjugate, posterior]
    priors
        ``{NAME: PRIOR}``: the prior of any parameter. [auto, counts, conjugate, posterior]
    chains
        Number of chains. [auto, counts, posterior]
    max_draws
        Give up when all chains together would need more draws than this. Default: 10000000. [auto,
        counts, posterior]
    cl
        Confidence or credibility level. Default: 0.6827.
    at
        INPUT=VALUE, INPUT=A,B,C or INPUT=LOW:HIGH. By default the first input spans its data, and
        the others are at their medians. [auto, plug-in, conjugate, posterior]
    points
        Number of points in a range. Default: 101. [auto, plug-in, conjugate, posterior]
    noise
        The error of a new Gaussian observation; by default the data's median error. [auto, plug-in,
        conjugate, posterior]
    exposure
        The exposure of a new count; by default 1. [auto, plug-in, conjugate, posterior]
        The size of the new run, as a multiple of the observed one. Default: 1.0. [counts]
    trials
        The number of trials in a new observation; by default 1. [auto, plug-in, conjugate,
        posterior]
    response
        The response to predict, if the model has several. [auto, plug-in, conjugate, posterior]
    sampler
        The method of `sample` to take draws from. [auto, posterior]
    count
        For counts and histograms: a total count whose probability is wanted. [auto]
        A total count of the new run, whose probability and upper tail are wanted. [counts]
    seed
        Seed of the random numbers. The same seed gives the same answer on any workers. Default: 0.
    precision
        Run until the Monte Carlo error is this share of the answer (absolute for ln B10).
    workers
        Number of local cores to use; by default all, when that pays.
    scheduler
        Address of a Dask scheduler, or in Python a Dask client.
    asimov
        Answer on expected data, with nuisance parameters nominal or fitted to the unblinded data.
    inject
        The signal strength in that expected data; by default its fixed value, else 1 (limit: 0).
    sidebands
        Use the real data outside the blind windows, with the signal held: fit, yields and gof.
        Default: False.
    format, mass, mask, blind, poi, fix, free, range, observed, background, background_error
        As in `hepinfer.load`.
    constraint, control, tau, signal, measurement, patch, patch_name
        As in `hepinfer.load`.
    **options
        The options of a plugin's method or format; see `hepinfer.plugins`.

    Returns
    -------
    Prediction
        For a regression: the predicted ``series`` at the ``inputs``.
    PredictedCounts
        For a model of counts: those of a new run.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("predict", locals())
