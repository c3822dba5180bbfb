"""`hepinfer.interval`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.interval import Interval


def interval(
    model: Source = None,
    *,
    method: str | None = None,
    cl: float | None = None,
    toys: int | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    sampler: str | None = None,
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
) -> Interval:
    """Two-sided confidence or credible interval.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Feldman-Cousins, or the formula that is measured to agree with it.
        - ``profile``: Where the profile likelihood ratio reaches Wilks's threshold.
        - ``asymptotic``: Feldman-Cousins for a Gaussian estimate near a bound.
        - ``feldman-cousins``: The Neyman belt ordered by likelihood ratio: sums for a count, else
          toys.
        - ``neyman``: The Neyman belt with equal tails: sums for a count, else toys.
        - ``bootstrap``: Percentiles of the best fits of toys.
        - ``central``: Credible interval with equal probability on either side.
        - ``hpd``: Highest posterior density: the shortest region, in one or more pieces.
        - ``conjugate``: The posterior of a linear Gaussian regression, in closed form.
    cl
        Confidence or credibility level. Default: 0.6827.
    toys
        Use this many toys, whatever precision they reach. [bootstrap]
    prior
        Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
        loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
        formula:DENSITY. By default the model's own, or flat. Give several to compare limits.
        [central, hpd, conjugate]
    priors
        ``{NAME: PRIOR}``: the prior of any parameter. [central, hpd, conjugate]
    chains
        Number of chains. [central, hpd]
    max_draws
        Give up when all chains together would need more draws than this. Default: 10000000.
        [central, hpd]
    sampler
        A method of `sample` to take draws from; by default integration, if that applies. [central,
        hpd]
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
    Interval
        The allowed ``intervals``, from ``low`` to ``high``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("interval", locals())
