"""`hepinfer.fit`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.fit import Fit


def fit(
    model: Source = None,
    *,
    method: str | None = None,
    cl: float | None = None,
    minos: OneOrMore[str] | None = None,
    contour: OneOrMore[str] | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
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
) -> Fit:
    """Best fit, with errors and correlations.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``minuit``. Plugins may add to these:

        - ``minuit``: Newton's method, confirmed by MIGRAD; HESSE and MINOS errors.
        - ``map``: The maximum of the posterior.
        - ``least-squares``: Least squares of a linear Gaussian regression, in closed form.
        - ``conjugate``: The posterior of a linear Gaussian regression, in closed form.
    cl
        Confidence or credibility level. Default: 0.6827. [minuit]
    minos
        A parameter for which MINOS finds the two ends of the interval at ``cl``. [minuit]
    contour
        A parameter of the pair whose joint contour at ``cl`` is wanted; give both. [minuit]
    prior
        Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
        loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
        formula:DENSITY. By default the model's own, or flat. Give several to compare limits. [map,
        conjugate]
    priors
        ``{NAME: PRIOR}``: the prior of any parameter. [map, conjugate]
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
    Fit
        Each parameter's value and error, and whether the fit is ``valid``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("fit", locals())
