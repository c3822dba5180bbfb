"""`load`, and one function for each question, as ``hepinfer VERB MODEL [options]`` has.

Written by ``tools/write_verbs.py`` from the options that the backends declare. Do not edit it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, overload

from hepinfer.api.keywords import ByName, Ends, FilePath, OneOrMore, Patch, answer_call, load_call
from hepinfer.api.loading import Source
from hepinfer.model.model import Model
from hepinfer.results.comparison import Comparison
from hepinfer.results.coverage import Coverage
from hepinfer.results.evidence import Evidence
from hepinfer.results.fit import Fit
from hepinfer.results.functions import Bias, FTest, Spurious
from hepinfer.results.gof import GoodnessOfFit
from hepinfer.results.impacts import Impacts
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit, LimitGrid
from hepinfer.results.prediction import Prediction
from hepinfer.results.predictive import PredictedCounts
from hepinfer.results.sample import Sample
from hepinfer.results.scan import Scan
from hepinfer.results.search import Search
from hepinfer.results.significance import Significance
from hepinfer.results.sweights import SWeights
from hepinfer.results.yields import Yields


def load(
    source: Source = None,
    /,
    *,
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
    workers: int | None = None,
    **options: Any,
) -> Model:
    """Build a model.

    Parameters
    ----------
    source
        An analysis file, a pyhf workspace, a HistFactory XML file, a Combine datacard or a file in
        a plugin's format; a mapping with the content of either of the first two; a model to
        override; or a list of these, which are combined. Leave it out for a counting experiment.
    format
        The format of the model, as `hepinfer.plugins` names it; by default its content decides.
    mass
        A datacard's $MASS, or the value at which to fix a floating mass.
    mask
        A channel to leave out; * and ? match several.
    blind
        A channel whose data is never read (* and ? match several), or CHANNEL:LOW:HIGH for a window
        of its variable. Results are then expected ones.
    poi
        The parameter of interest.
    fix
        ``{NAME: VALUE}``: hold a parameter, or pick a function of a choice by its name.
    free
        A parameter to fit although the file fixes it.
    range
        ``{NAME: (LOW, HIGH)}``: bound a parameter.
    observed
        The count of a counting experiment, in place of a model file.
    background
        Its expected background.
    background_error
        The uncertainty of that background.
    constraint
        The form of that uncertainty; gaussian by default.
    control
        The count in a control region, in place of a background.
    tau
        The control region's expected background over the signal region's.
    signal
        The signal count at s = 1; by default 1, so that s is a number of events.
    measurement
        The measurement of a workspace or XML file; by default the first.
    patch
        A JSON patch or patchset to apply to a pyhf workspace.
    patch_name
        The patch to take from a patchset. Without it, `limit` does them all.
    workers
        The number of threads that fill histograms from ntuples.
    **options
        The options of a plugin's format.

    Returns
    -------
    Model
        What every verb takes.

    Raises
    ------
    InputError
        If the source or an option cannot be used.
    """
    return load_call(locals())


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


def significance(
    model: Source = None,
    *,
    method: str | None = None,
    signed: bool | None = None,
    toys: int | None = None,
    importance: bool | None = None,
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
) -> Significance:
    """Discovery significance at a fixed mass.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: From sums, formulae or toys, whichever is valid and quickest.
        - ``asymptotic``: Z = √q₀.
        - ``toys``: Toys of q₀, with importance sampling in the tail.
        - ``summed``: What toys would give for a count over an uncertain background, from sums.
        - ``exact``: The Poisson tail, or with a control count the binomial test.
    signed
        Let a deficit give a negative Z. By default Z is never below 0. Default: False.
    toys
        Use this many toys, whatever precision they reach. [toys]
    importance
        Whether to draw toys near the data and weight them, which reaches any tail. Default: True.
        [toys]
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
    Significance
        ``z``, ``p`` and the numerical ``error`` of p.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("significance", locals())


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


def search(
    model: Source = None,
    *,
    method: str | None = None,
    two_sided: bool | None = None,
    limits: bool | None = None,
    limit_points: int | None = None,
    limit_method: str | None = None,
    cl: float | None = None,
    alternative: str | None = None,
    toys: int | None = None,
    checks: bool | None = None,
    rice: bool | None = None,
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
) -> Search:
    """Bump hunt, with its global significance.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Toys, importance-sampled where that pays, with checks.
        - ``toys``: Plain toys without signal.
        - ``importance``: Toys with a signal injected anywhere, reweighted.
        - ``upcrossings``: The Gross-Vitells bound; the Euler characteristic.
        - ``gaussian-process``: Draws of the local significance as a Gaussian field.
        - ``rule-of-thumb``: A trials factor of Z × range / 3σ.
    two_sided
        Count deficits as well as excesses; Z is then Φ⁻¹(1 − p/2). Default: False.
    limits
        Also give the observed and expected upper limits as curves over mass. Default: False.
    limit_points
        Number of masses on those curves. Default: 41.
    limit_method
        The method of those limits; by default that of `limit`.
    cl
        The level of those limits. Default: 0.95.
    alternative
        Check the background against this shape, as in bernstein:4; `auto` picks one by itself.
    toys
        Draw this many toys, whatever the precision. [auto, toys, importance, upcrossings,
        gaussian-process]
    checks
        Add the goodness of fit and the spurious signal. Default: True. [auto]
    rice
        Take the number of upcrossings from Rice's formula, without toys. Default: False.
        [upcrossings]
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
    Search
        The best ``mass``, with its ``local`` and ``global_`` tails.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("search", locals())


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


def scan(
    model: Source = None,
    *,
    method: str | None = None,
    parameter: OneOrMore[str] | None = None,
    span: OneOrMore[Ends] | None = None,
    points: int | None = None,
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
) -> Scan:
    """Profile likelihood of one or two parameters.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``profile``. Plugins may add to these:

        - ``profile``: Conditional fits on a grid.
    parameter
        A parameter to scan, or each of a pair; by default the parameter of interest.
    span
        LOW:HIGH for each scanned parameter; by default as far as 3σ.
    points
        Number of points on each axis. Default: 25.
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
    Scan
        ``twice_delta_nll`` on the grid of ``axes``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("scan", locals())


def impacts(
    model: Source = None,
    *,
    method: str | None = None,
    group: ByName[str] | None = None,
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
) -> Impacts:
    """Pulls, constraints and impacts of the nuisance parameters.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``profile``. Plugins may add to these:

        - ``profile``: Refits with each nuisance parameter shifted.
    group
        ``{NAME: PATTERN,PATTERN}``: a group of parameters whose joint error is wanted; * matches
        any.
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
    Impacts
        Each nuisance parameter's pull and impact.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("impacts", locals())


def yields(
    model: Source = None,
    *,
    method: str | None = None,
    bins: int | None = None,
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
) -> Yields:
    """Expected counts before and after the fit.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``fit``. Plugins may add to these:

        - ``fit``: Counts at the start values and the best fit, with uncertainties.
    bins
        About how many bins a channel of shapes is shown in; binned data can only be merged.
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
    Yields
        Each channel's counts, ``prefit`` and ``postfit``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("yields", locals())


def gof(
    model: Source = None,
    *,
    method: str | None = None,
    toys: int | None = None,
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
) -> GoodnessOfFit:
    """Goodness of fit.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: χ² where counts are large, and else toys.
        - ``asymptotic``: The χ² tail of the deviance from a saturated model.
        - ``toys``: The same deviance in toys from the best fit.
    toys
        Use this many toys, whatever precision they reach. [toys]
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
    GoodnessOfFit
        The ``statistic`` and its ``p`` value.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("gof", locals())


def coverage(
    model: Source = None,
    *,
    method: str | None = None,
    toys: int | None = None,
    of: Literal["limit", "interval"] | None = None,
    using: str | None = None,
    cl: float | None = None,
    prior: str | None = None,
    span: Ends | None = None,
    points: int | None = None,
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
) -> Coverage:
    """Frequentist coverage of a limit or interval method.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Exact sums for a count over a known background, and else toys.
    toys
        Use this many toys, whatever precision they reach.
    of
        The question whose answers are tested. Default: limit.
    using
        The method that is tested; by default the question's own, or Bayesian with ``prior``.
    cl
        Its level; by default 0.95 for a limit and 0.6827 for an interval.
    prior
        Its prior, if it is Bayesian.
    span
        LOW:HIGH of the true values; by default those that the data allow, and a margin.
    points
        Number of true values; by default 201 for exact sums and 11 for toys.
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
    Coverage
        The ``coverage`` at each of the true ``values``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("coverage", locals())


def compare(
    model: Source = None,
    *,
    method: str | None = None,
    question: OneOrMore[Literal["limit", "significance", "interval", "search", "evidence"]]
    | None = None,
    skip: OneOrMore[str] | None = None,
    cl: float | None = None,
    prior: str | None = None,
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
) -> Comparison:
    """Every applicable method's answer in one table.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``all``. Plugins may add to these:

        - ``all``: Runs every installed method that suits the model.
    question
        A question to compare the methods of; by default those that suit the model.
    skip
        A method to leave out.
    cl
        The level of the limits and intervals.
    prior
        The prior of the Bayesian methods.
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
    Comparison
        The ``entries``, and why any method was ``skipped``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("compare", locals())


def sweights(
    model: Source = None,
    *,
    method: str | None = None,
    output: FilePath | None = None,
    channel: str | None = None,
    variance: Literal["fit", "flat", "histogram"] | None = None,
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
) -> SWeights:
    """Event weights that project each sample out of a fit.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``orthogonal``. Plugins may add to these:

        - ``orthogonal``: sPlot's weights, or other orthogonal weight functions.
    output
        A .root, .csv or .parquet file for the columns; {} stands for the name of each input.
    channel
        The unbinned channel, if there are several.
    variance
        The variance function: the fitted density as in sPlot, 1, or the histogram of w². Default:
        fit.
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
    SWeights
        Each sample's ``weights``, one for each row of the input.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("sweights", locals())


def bias(
    model: Source = None,
    *,
    method: str | None = None,
    function: OneOrMore[str] | None = None,
    index: str | None = None,
    strength: float | None = None,
    cl: float | None = None,
    toys: int | None = None,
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
) -> Bias:
    """Pulls and coverage when the background function is wrong.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``toys``. Plugins may add to these:

        - ``toys``: Toys from each function, fitted with each and with the envelope.
    function
        FAMILY:DEGREE of a background function to study; by default those of the model's choice.
    index
        The index of the choice to study, if the model has several.
    strength
        The signal in the toys; by default twice its error.
    cl
        The level of the intervals whose coverage is counted. Default: 0.6827.
    toys
        Draw this many toys from each function, whatever the precision.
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
    Bias
        The ``pulls`` of each fit on toys from each function.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("bias", locals())


def spurious(
    model: Source = None,
    *,
    method: str | None = None,
    function: OneOrMore[str] | None = None,
    index: str | None = None,
    template: Any = None,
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
) -> Spurious:
    """The signal that is fitted to background alone.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``fit``. Plugins may add to these:

        - ``fit``: Fits with a signal of either sign at each mass.
    function
        FAMILY:DEGREE of a background function to study; by default those of the model's choice.
    index
        The index of the choice to study, if the model has several.
    template
        An analysis with the same channels whose data is simulated background; by default the Asimov
        data of each function.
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
    Spurious
        The ``curves`` of the fitted signal at the ``masses``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("spurious", locals())


def ftest(
    model: Source = None,
    *,
    method: str | None = None,
    family: str | None = None,
    channel: str | None = None,
    max_degree: int | None = None,
    threshold: float | None = None,
    toys: int | None = None,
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
) -> FTest:
    """The degree that a background function needs.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Likelihood ratios of successive degrees: χ² where that holds, else toys.
    family
        bernstein, chebyshev, exp_polynomial or power_law; by default the background's own.
    channel
        The channel whose background is tested, if there are several.
    max_degree
        The highest degree that may be chosen. Default: 6.
    threshold
        The next degree is needed if the p-value of its gain is below this. Default: 0.05.
    toys
        Take every p-value from this many toys, even where χ² holds.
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
    FTest
        The ``degree`` that is needed, and all tested ``degrees``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("ftest", locals())
