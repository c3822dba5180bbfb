"""`hepinfer.evidence`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.evidence import Evidence


def evidence(
    model: Source = None,
    *,
    method: str | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    against: Any = None,
    null: float | None = None,
    prior_odds: float | None = None,
    live_points: int | None = None,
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
) -> Evidence:
    """Bayes factor of a signal against none, or of two models.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Picks an estimator by size and shape, and checks it with a second one.
        - ``quadrature``: Adaptive quadrature; importance sampling over any further parameters.
        - ``importance``: Importance sampling from an adapted mixture, checked by Pareto k̂.
        - ``bridge``: Bridge sampling between Markov chains and a mixture fitted to them.
        - ``tempering``: Stepping stones and thermodynamic integration from parallel tempering.
        - ``nested``: Nested sampling with dynesty.
        - ``harmonic``: A harmonic mean of finite variance, with the plain one for comparison.
        - ``laplace``: Laplace's approximation, whose error is unknown.
        - ``savage-dickey``: The ratio of prior to posterior density at no signal.
        - ``exact``: The evidence of a linear Gaussian regression, in closed form.
    prior
        Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
        loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
        formula:DENSITY. By default the model's own, or flat. Give several to compare limits.
    priors
        ``{NAME: PRIOR}``: the prior of any parameter.
    chains
        Number of chains. [auto, quadrature, importance, bridge, tempering, harmonic, laplace,
        savage-dickey]
    max_draws
        Give up when all chains together would need more draws than this. Default: 10000000. [auto,
        quadrature, importance, bridge, tempering, harmonic, laplace, savage-dickey]
    against
        Another model of the same data to compare with, in place of this one without its signal.
    null
        The value of the parameter of interest that means no signal; 0 by default.
    prior_odds
        The odds on the signal, or on the first model, before the data. Default: 1.0.
    live_points
        Number of live points; more are used if ``precision`` needs them. Default: 500. [nested]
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
    Evidence
        ``log_bayes_factor``, its ``error`` and a ``verdict``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("evidence", locals())
