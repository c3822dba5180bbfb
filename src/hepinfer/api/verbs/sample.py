"""`hepinfer.sample`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, FilePath, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.sample import Sample


def sample(
    model: Source = None,
    *,
    method: str | None = None,
    warmup: int | None = None,
    target_acceptance: float | None = None,
    prior: Any = None,
    priors: ByName[Any] | None = None,
    chains: int | None = None,
    max_draws: int | None = None,
    draws: int | None = None,
    output: FilePath | None = None,
    goal: Any = None,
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
) -> Sample:
    """Draws from the posterior.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``hmc``. Plugins may add to these:

        - ``hmc``: Hamiltonian Monte Carlo with an adapted dense metric.
        - ``metropolis``: Metropolis-Hastings with an adapted proposal, or your own.
        - ``tempering``: Parallel tempering, for posteriors with several modes.
    warmup
        Iterations of burn-in, during which the sampler adapts. Default: 120.
    target_acceptance
        The share of trajectories to accept. A higher one means smaller steps. Default: 0.8. [hmc,
        tempering]
    prior
        Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
        loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
        formula:DENSITY. By default the model's own, or flat. Give several to compare limits.
    priors
        ``{NAME: PRIOR}``: the prior of any parameter.
    chains
        Number of chains.
    max_draws
        Give up when all chains together would need more draws than this. Default: 10000000.
    draws
        The least number of draws, of all chains together. Default: 0.
    output
        Write the draws to this file: .nc for ArviZ, or .npz.
    goal
        A function of the parameter of interest's draws, shape (chains, length), that returns the
        Monte Carlo error over its target. Sampling goes on until that is at most 1.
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
    Sample
        The draws, with a summary and diagnostics of each parameter.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("sample", locals())
