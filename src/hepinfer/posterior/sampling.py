"""Runs any sampler until its chains have converged, and turns draws into a result."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.stopping import RUNNING_CHAINS, is_hopeless
from hepinfer.plugin.registry import recommended
from hepinfer.posterior import diagnostics
from hepinfer.posterior.density import Posterior
from hepinfer.posterior.distributions import curve
from hepinfer.results.curve import Density
from hepinfer.results.sample import Marginal, Preview, Sample, draws_format

if TYPE_CHECKING:
    from hepinfer.plugin.bayesian import SampleOptions

# Vehtari et al. recommend this limit of R-hat.
RHAT = 1.01
# And so many effective draws, with fewer of which R-hat itself is unreliable.
LEAST_SIZE = 400
# A limit or interval needs the nuisance parameters to have mixed, not to be measured.
_NUISANCE_RHAT = 1.05
# In standard deviations: the default error of a mean, which takes 2,500 effective draws.
_MEAN_PRECISION = 0.02
# With a larger share of divergent trajectories, the chains may be missing a region.
_MAX_DIVERGENT = 0.02
# Unless --max-draws is given, chains get this many gradients to mix. LHC likelihoods take 100,000
# to 200,000, both for that and for a precision of 0.01.
_MIXING_GRADIENTS = 3e6
# And this many to reach that precision.
_PRECISION_GRADIENTS = 1e7
# Draws are thinned to stay within this, 192 MB.
_KEPT_DOUBLES = 24_000_000
# So many parameters get plots in a result, which keeps its JSON small.
_PREVIEWS = 6
# Enough to show a shape, while each bin holds many draws.
_PREVIEW_BINS = 60
# Each new mode costs a fresh burn-in, and a posterior with more seldom has a last one.
_MAX_STARTS = 5


@dataclass(frozen=True)
class Block:
    """The next stretch of some chains, after burn-in.

    Attributes
    ----------
    draws
        Shape (chains, length, free parameters), in the coordinates of ``posterior.space``.
    divergences
        How many of its trajectories diverged.
    diagnostics
        The sampler's own figures; those of the last block are reported.
    gradients
        About how many gradients each draw takes. It ends a hopeless run sooner.
    betas, log_ratios
        Of tempering; see `hepinfer.results.sample.Sample`.
    """

    draws: Array
    divergences: int = 0
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    betas: tuple[float, ...] = ()
    log_ratios: Array | None = None
    gradients: float = 0.0


Sampler = Callable[[Posterior, Any], Generator[Block, None, None]]


class _Store:
    """Chains that thin themselves to stay within a memory limit. Length is their last axis."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.stride = 1
        self.seen = 0
        self._parts: list[Array] = []

    def add(self, block: Array) -> None:
        self._parts.append(block[..., -self.seen % self.stride :: self.stride].copy())
        self.seen += block.shape[-1]
        while sum(part.size for part in self._parts) > self.limit and self.seen > 400 * self.stride:
            self._parts = [self.array()[..., ::2].copy()]
            self.stride = 2 * self.stride

    def array(self) -> Array:
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts, axis=-1)]
        return self._parts[0]


def run_chains(sampler: Sampler, model: Model, options: SampleOptions) -> Sample:
    """Take blocks from ``sampler(posterior, options)`` until the answer can be trusted.

    That needs R-hat below 1.01 and 400 effective draws in every parameter, and the mean of the
    parameter of interest to ``precision`` standard deviations. With a ``goal``, that replaces
    the mean, and the other parameters need an R-hat of 1.05.
    """
    if options.output:
        draws_format(options.output)
    posterior = Posterior(model, options.prior, options.priors)
    posterior.check()
    for _ in range(_MAX_STARTS):
        if (result := _converged(sampler, posterior, options)) is not None:
            if options.output:
                result.save_draws(options.output)
            return result
    raise NoAnswerError(
        f"The posterior has many modes: after {_MAX_STARTS} fresh starts, the chains still found "
        "higher ones. Narrow the ranges or priors of the parameters in formulas."
    )


def _converged(sampler: Sampler, posterior: Posterior, options: SampleOptions) -> Sample | None:
    """The converged chains; or ``None`` if they came upon a new mode, and have to start again."""
    # The draws of a limit are not for keeping, so fewer of them stay.
    keeping = options.goal is None or options.output or options.draws
    room = _KEPT_DOUBLES if keeping else _KEPT_DOUBLES // 12
    kept = _Store(room)
    focus = _Store(math.inf)
    ratios = _Store(room)
    lead = posterior.lead
    divergences = 0
    due = float(options.draws)
    with contextlib.closing(sampler(posterior, options)) as blocks:
        for block in blocks:
            chains, length, size = block.draws.shape
            if posterior.space.curved and posterior.space.finds_new_mode(block.draws[:, -1]):
                return None
            x = posterior.space.to_model(block.draws.reshape(-1, size))[:, posterior.free]
            kept.add(x.T.reshape(size, chains, length))
            focus.add(x[:, lead].reshape(chains, length))
            if block.log_ratios is not None:
                ratios.add(block.log_ratios)
            divergences = divergences + block.divergences
            total = chains * focus.seen
            if total < due or focus.seen < 50:
                continue
            precision = _imprecision(focus.array(), options)
            mixing = _poor_mixing(posterior, kept.array(), focus.array(), options, precision[0])
            need = max(precision, mixing)[0]
            _refuse_if_divergent(divergences, total, finished=need <= 1)
            _refuse_if_hopeless(*mixing, total, _most_draws(block, options, _MIXING_GRADIENTS))
            gradients = _PRECISION_GRADIENTS * max(0.01 / (options.precision or 1), 1) ** 2
            _refuse_if_hopeless(*precision, total, _most_draws(block, options, gradients))
            if need <= 1:
                break
            due = RUNNING_CHAINS.next_total(total, math.sqrt(need), options.max_draws)
        else:
            other = recommended("sample", "speed")
            raise NoAnswerError(f"The sampler stopped before it converged. Use --method {other}.")
    draws = kept.array().transpose(1, 2, 0)
    result = replace(
        summarise(posterior, draws, poi_draws=focus.array(), brief=options.goal is not None),
        divergences=divergences,
        betas=block.betas,
        log_ratios=ratios.array() if ratios.seen else None,
    )
    result.diagnostics.update(block.diagnostics, draws=total, divergences=divergences)
    return result


def _imprecision(focus: Array, options: SampleOptions) -> tuple[float, str]:
    """By what factor the chains have to grow to reach the precision, and why."""
    if options.goal is not None:
        error = options.goal(focus)
    else:
        error = diagnostics.effective_size(focus) ** -0.5 / (options.precision or _MEAN_PRECISION)
    if error == math.inf:
        return 3, "too few draws lie in the tail"
    return min(error, 30) ** 2, f"the Monte Carlo error is {error:.2g} times its target"


def _poor_mixing(
    posterior: Posterior, draws: Array, focus: Array, options: SampleOptions, other_need: float
) -> tuple[float, str]:
    """By what factor the chains have to grow to agree with each other, and why."""
    names = posterior.names
    rhats = diagnostics.split_rhat(draws)
    worst = int(np.argmax(rhats))
    limit = RHAT if options.goal is None else _NUISANCE_RHAT
    needs = [
        _mixing(names[worst], rhats[worst], math.inf, limit),
        _mixing(names[posterior.lead], *diagnostics.rank_diagnostics(focus), RHAT),
    ]
    if max(max(needs)[0], other_need) <= 1 and options.goal is None:  # the costly test comes last
        for name, one in zip(names, draws, strict=True):
            needs.append(_mixing(name, *diagnostics.rank_diagnostics(one), RHAT))
    return max(needs)


def _mixing(name: str, rhat: Any, size: Any, limit: float) -> tuple[float, str]:
    # R-hat² − 1 falls as 1/length.
    by_rhat = (min(float(rhat), 1e3) ** 2 - 1) / (limit**2 - 1)
    if by_rhat > LEAST_SIZE / size:
        return by_rhat, f"R-hat of {name} is {rhat:.3f}, above {limit}"
    return float(LEAST_SIZE / size), f"{name} has only {size:.0f} effective draws"


def _most_draws(block: Block, options: SampleOptions, gradients: float) -> int:
    if "max_draws" in options.model_fields_set or not block.gradients:
        return options.max_draws
    return min(options.max_draws, round(gradients / block.gradients))


def _refuse_if_divergent(divergences: int, total: int, *, finished: bool) -> None:
    if divergences > _MAX_DIVERGENT * total and (finished or total > 10_000):
        raise NoAnswerError(
            f"{divergences / total:.1%} of the trajectories diverged, so the chains may miss part "
            "of the posterior. Raise --target-acceptance, or use "
            f"--method {recommended('sample', 'several modes')}."
        )


def _refuse_if_hopeless(need: float, why: str, total: int, most: int) -> None:
    if is_hopeless(total, math.sqrt(need), most):
        raise NoAnswerError(
            f"The chains do not converge within {most:,} draws: after {total:,}, {why}. "
            "Raise --max-draws or --precision; for several modes use "
            f"--method {recommended('sample', 'several modes')}."
        )


def summarise(
    posterior: Posterior, draws: Array, *, poi_draws: Array | None = None, brief: bool = False
) -> Sample:
    """The result for any sampler's draws. It reports their convergence, and does not demand it.

    Parameters
    ----------
    posterior
        What was sampled.
    draws
        Shape (chains, length, free parameters), as the model's own parameters, after burn-in.
    poi_draws
        Shape (chains, any length): the parameter of interest, if ``draws`` were thinned.
    brief
        Describe only the parameter of interest and the one that mixed worst.
    """
    names = posterior.names
    lead = posterior.lead
    columns = dict(zip(names, np.moveaxis(draws, 2, 0), strict=True))
    focus = columns[names[lead]] if poi_draws is None else poi_draws
    worst = names[int(np.argmax(diagnostics.split_rhat(np.moveaxis(draws, 2, 0))))]
    described = {worst: columns[worst], names[lead]: focus} if brief else columns
    parameters = {name: _marginal(np.ascontiguousarray(one)) for name, one in described.items()}
    model = posterior.model
    slowest = sorted(parameters, key=lambda name: parameters[name].ess)
    first = [name for name in (*model.spec.pois, *model.floating) if name in parameters]
    shown = list(dict.fromkeys([*first, *slowest]))[:_PREVIEWS]
    return Sample(
        poi=model.poi if model.spec.pois else None,
        prior=posterior.label,
        parameters=parameters,
        error=parameters[names[lead]].error,
        chains=draws.shape[0],
        length=draws.shape[1],
        previews={
            name: _preview(posterior, name, columns[name], described[name]) for name in shown
        },
        names=names,
        draws=draws,
        poi_draws=focus,
        notes=posterior.notes,
        diagnostics={
            "rhat": max(found.rhat for found in parameters.values()),
            "ess": parameters[names[lead]].ess,
        },
    )


def _marginal(draws: Array) -> Marginal:
    rhat, size = map(float, diagnostics.rank_diagnostics(draws))
    low, median, high = np.quantile(draws, [0.158655, 0.5, 0.841345]).tolist()
    sd = float(draws.std(ddof=1))
    return Marginal(
        mean=float(draws.mean()),
        sd=sd,
        median=median,
        low=low,
        high=high,
        error=sd / math.sqrt(diagnostics.effective_size(draws)),
        rhat=rhat,
        ess=size,
        ess_tail=float(diagnostics.tail_size(draws)),
        autocorrelation_time=draws.size / size,
    )


def _preview(posterior: Posterior, name: str, thinned: Array, draws: Array) -> Preview:
    low, high = np.quantile(draws, [0.0005, 0.9995])
    # Modes that are far apart are narrow on the plot, and need finer bins.
    narrowest = np.diff(np.quantile(draws, np.linspace(0.05, 0.95, 10))).min()
    bins = _PREVIEW_BINS * (4 if high - low > 2 * _PREVIEW_BINS * narrowest else 1)
    counts, edges = np.histogram(draws, bins, (low, high))
    heights = counts / (draws.size * np.diff(edges))
    traces = thinned[:8, :: max(1, thinned.shape[1] // 125)][:, :125]
    values = (edges[1:] + edges[:-1]) / 2
    return Preview(
        density=Density(
            values=tuple(values.tolist()),
            posterior=tuple(heights.tolist()),
            prior=curve(posterior.log_prior_along(name, values), values),
        ),
        traces=tuple(map(tuple, traces.tolist())),
        autocorrelation=tuple(diagnostics.autocorrelation(draws)[:40].tolist()),
    )
