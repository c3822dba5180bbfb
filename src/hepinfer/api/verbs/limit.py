"""`hepinfer.limit`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, overload

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.limit import Limit, LimitGrid


@overload
def limit(
    model: Source = None,
    *,
    method: str | None = None,
    cl: float | None = None,
    expected: bool | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    warmup: int | None = None,
    target_acceptance: float | None = None,
    proposal: Callable[..., Any] | None = None,
    betas: OneOrMore[float] | None = None,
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
    patch: None = None,
    patch_name: str | None = None,
    **options: Any,
) -> Limit: ...


@overload
def limit(
    model: Source = None,
    *,
    method: str | None = None,
    cl: float | None = None,
    expected: bool | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    warmup: int | None = None,
    target_acceptance: float | None = None,
    proposal: Callable[..., Any] | None = None,
    betas: OneOrMore[float] | None = None,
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
    patch_name: str,
    **options: Any,
) -> Limit: ...


@overload
def limit(
    model: Source = None,
    *,
    method: str | None = None,
    cl: float | None = None,
    expected: bool | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    warmup: int | None = None,
    target_acceptance: float | None = None,
    proposal: Callable[..., Any] | None = None,
    betas: OneOrMore[float] | None = None,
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
) -> Limit | LimitGrid: ...


def limit(
    model: Source = None,
    *,
    method: str | None = None,
    cl: float | None = None,
    expected: bool | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    warmup: int | None = None,
    target_acceptance: float | None = None,
    proposal: Callable[..., Any] | None = None,
    betas: OneOrMore[float] | None = None,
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
) -> Limit | LimitGrid:
    """Upper limit, with expected bands.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``cls``. Plugins may add to these:

        - ``cls``: CLs: from sums, formulae or toys, whichever is valid and quickest.
        - ``asymptotic``: CLs from the asymptotic distribution of q̃.
        - ``toys``: CLs from weighted toys of q̃.
        - ``summed``: What toys would give for a count over an uncertain background, from sums.
        - ``exact``: CLs from Poisson sums, for a count over a known background.
        - ``classical``: Neyman's one-sided limit for such a count; it can be empty.
        - ``bayes``: Credible limit: quadrature for few parameters, else Markov chains.
        - ``quadrature``: Credible limit in closed form or by quadrature.
        - ``hmc``: Hamiltonian Monte Carlo with an adapted dense metric.
        - ``metropolis``: Metropolis-Hastings with an adapted proposal, or your own.
        - ``tempering``: Parallel tempering, for posteriors with several modes.
    cl
        Confidence or credibility level. Default: 0.95.
    expected
        Whether to compute the expected limits too. Default: True. [cls, asymptotic, toys, summed,
        exact, classical]
        Whether to give expected limits; by default, where they are cheap. [bayes, quadrature, hmc,
        metropolis, tempering]
    prior
        Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
        loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
        formula:DENSITY. By default the model's own, or flat. Give several to compare limits.
        [bayes, quadrature, hmc, metropolis, tempering]
    priors
        ``{NAME: PRIOR}``: the prior of any parameter. [bayes, quadrature, hmc, metropolis,
        tempering]
    chains
        Number of chains. [bayes, quadrature, hmc, metropolis, tempering]
    max_draws
        Give up when all chains together would need more draws than this. Default: 10000000. [bayes,
        quadrature, hmc, metropolis, tempering]
    warmup
        Iterations of burn-in, during which the sampler adapts. Default: 120. [hmc, metropolis,
        tempering]
    target_acceptance
        The share of trajectories to accept. A higher one means smaller steps. Default: 0.8. [hmc,
        tempering]
    proposal
        ``proposal(x, rng)`` takes the chains' free parameters, shape (chains, d), and returns new
        points with ln q(old | new) − ln q(new | old) for each. [metropolis]
    betas
        Each power of the likelihood, rising from 0 to 1; by default adapted. [tempering]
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
    Limit
        The ``limit``, its numerical ``error`` and the ``expected`` limits.
    LimitGrid
        One for each signal, if ``patch`` is a patchset and none is named.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("limit", locals())
