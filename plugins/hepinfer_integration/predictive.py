"""Posterior predictive counts of a new run, and the check that a repeat resembles the data."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.model.counting import as_counting
from hepinfer.model.model import Model
from hepinfer.model.term import distinct_regions
from hepinfer.numerics import FRESH_RUNS, Array, log_poisson, poisson_quantile
from hepinfer.plugin import delegate
from hepinfer.posterior import effective_size, prior_label, with_priors
from hepinfer.results import PredictedBins, PredictedCounts, Sample
from hepinfer_integration.counting import CountingPosterior
from hepinfer_integration.options import PredictiveOptions

# Repeats of the experiment for the check; so many give its p-value to 0.004 or better.
_REPEATS = 20_000
# With many bins there are fewer, so that their rates take about 32 MB.
_REPEATED_DOUBLES = 4_000_000
# The distribution is thinned to about so many counts, which is all that a plot shows.
_SHOWN_COUNTS = 200
# The default relative error of an answer from chains; halving it takes four times the draws.
_PRECISION = 0.05
# A first run of this length is enough for a mean, and shows how many more a tail needs.
_DRAWS = 4_000
# A tail that needs more draws than this is refused, and not waited for.
_MAX_DRAWS = 1_000_000
# A Poisson probability has the width 1/2 in √rate, so it is smooth across a cell of this width.
_CELL_WIDTH = 0.4
# Gauss nodes in each cell: more are more accurate, and condense less.
_CELL_NODES = 14


def unsuitable(model: Model, options: PredictiveOptions) -> str | None:
    """Why the model predicts no counts.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    # A counting experiment is recognised without its term, which would load compiled kernels.
    if as_counting(model) or all(term.poisson_bins for term in model.main_terms):
        return None
    return (
        "the model is not made of counts in bins. Use `sample` for its posterior. If you wrote a "
        "term of Poisson counts, derive it from `BinnedTerm` and give `rates`."
    )


def predict(model: Model, options: PredictiveOptions) -> PredictedCounts:
    """Poisson counts averaged over the posterior; both runs share all parameters.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    model = with_priors(model, options.prior, options.priors)
    counted = CountingPosterior.of(model)
    fields = _of_counting(model, counted, options) if counted else _of_draws(model, options)
    return PredictedCounts(
        prior=prior_label(model),
        exposure=options.exposure,
        cl=options.cl,
        count=options.count,
        **fields,
    )


def _at_least(count: Any, rates: Array) -> Array:
    return np.where(count > 0, special.gammainc(np.maximum(count, 1e-300), rates), 1.0)


def _total(rates: Array, weights: Array, options: PredictiveOptions) -> dict[str, Any]:
    """The distribution of a Poisson count whose rate takes these values with these weights."""
    mean = float(weights @ rates)
    tail = (1 - options.cl) / 2
    first, low, high, last = (
        int(poisson_quantile(p, rates, weights)) for p in (1e-5, tail, 1 - tail, 1 - 1e-5)
    )
    counts = range(first, last + 1, 1 + (last - first) // _SHOWN_COUNTS)

    def pmf(count: int) -> float:
        return max(float(weights @ np.exp(log_poisson(count, rates))), 0.0)

    found = {
        "mean": mean,
        "sd": math.sqrt(mean + weights @ (rates - mean) ** 2),
        "low": float(low),
        "high": float(high),
        "counts": tuple(counts),
        "probabilities": tuple(map(pmf, counts)),
    }
    if options.count is not None:
        at_least = float(np.clip(weights @ _at_least(options.count, rates), 0, 1))
        found |= {"pmf": pmf(options.count), "p_at_least": at_least if options.count else 1.0}
    return found


def _condensed(rates: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer nodes that give every Poisson probability the same average.

    Those are smooth in √rate, so Gauss nodes in narrow cells of it can take over the moments.
    """
    nodes, gauss = legendre.leggauss(_CELL_NODES)
    cell, place = np.divmod(np.sqrt(rates) / _CELL_WIDTH, 1)
    cells, which = np.unique(cell, return_inverse=True)
    if len(cells) * len(nodes) >= len(rates):
        return rates, weights
    t = 2 * place - 1
    before = 0 * weights
    now = weights
    moments = []
    for n in range(len(nodes)):
        moments.append(np.bincount(which, now) * (n + 0.5))
        following = ((2 * n + 1) * t * now - n * before) / (n + 1)  # Bonnet's recursion
        before = now
        now = following
    shares = np.transpose(moments) @ legendre.legvander(nodes, len(nodes) - 1).T * gauss
    return ((cells[:, None] + (nodes + 1) / 2) * _CELL_WIDTH).ravel() ** 2, shares.ravel()


def _of_counting(
    model: Model, counted: CountingPosterior, options: PredictiveOptions
) -> dict[str, Any]:
    marginal = counted.marginal()
    seen = counted.experiment.observed
    key = "mean" if options.count is None else "p_at_least"
    before = None
    for level in range(12):
        rates, weights = counted.rate_rule(marginal, level)
        found = _total(*_condensed(options.exposure * rates, weights), options)
        figures = np.array([found[key], found.get("pmf", 0), max(found["probabilities"])])
        change = np.abs(figures - before) if before is not None else np.full(3, np.inf)
        if np.all(change <= 1e-7 * figures + 1e-13) or len(rates) > 1e6:
            break
        before = figures
    if not np.all(change <= (options.precision or 1e-3) * figures + 1e-13):
        raise NoAnswerError("The predicted counts did not converge. Use a smaller --exposure.")
    rng = np.random.default_rng(options.seed)
    drawn = rng.choice(rates, _REPEATS, p=weights / weights.sum())[:, None]
    p_value = float(_exceeds(drawn, np.array([seen]), rng).mean())
    repeat, shares = _condensed(rates, weights)
    bins = PredictedBins(
        observed=(seen,),
        p_observed=(float(np.clip(shares @ _at_least(seen, repeat), 0, 1)),),
        mean=(found["mean"],),
        sd=(found["sd"],),
        low=(found["low"],),
        high=(found["high"],),
    )
    return found | {
        "error": float(change[0] + 1e-13 + 10 * marginal.accuracy * found[key]),
        **_checked(p_value, _REPEATS),
        "channels": {model.spec.channels[0].name: bins},
        "notes": model.spec.notes,
        "diagnostics": {"integration": "quadrature"},
    }


def _exceeds(rates: Array, seen: Array, rng: np.random.Generator) -> Array:
    """Whether a repeat at each row of rates has at least the deviance of the observed counts."""
    repeated, observed = (special.kl_div(n, rates).sum(axis=1) for n in (rng.poisson(rates), seen))
    return repeated >= observed


def _checked(p_value: float, size: float) -> dict[str, float]:
    p_value = max(p_value, 1 / size)  # no repeat beyond the data gives a bound, never 0
    return {"p_value": p_value, "p_value_error": math.sqrt(p_value * (1 - p_value) / size)}


def _of_draws(model: Model, options: PredictiveOptions) -> dict[str, Any]:
    sample, totals, error = _enough_draws(model, options)
    seen = np.hstack(model.measurements.main_parts(model.observed))[0]
    most = min(max(_REPEATED_DOUBLES // len(seen), 1000), _REPEATS)
    draws = sample.draws[:, :: 1 + totals.size // most]
    rates = _rates(model, draws)
    rng = np.random.default_rng(options.seed)
    beyond = _exceeds(rates, seen, rng).reshape(draws.shape[:2])
    size = float(effective_size(beyond)) if 0 < beyond.mean() < 1 else sample.diagnostics["ess"]
    return _total(totals, np.full(totals.size, 1 / totals.size), options) | {
        "error": error,
        **_checked(float(beyond.mean()), size),
        "channels": _channels(model, rates, seen, options, rng),
        "notes": sample.notes,
        "diagnostics": {"integration": "hmc", **sample.diagnostics},
    }


def _rates(model: Model, draws: Array) -> Array:
    """The expected count in every bin, with one row for each draw."""
    x = np.tile(model.start, (draws[..., 0].size, 1))
    x[:, model.free] = draws.reshape(len(x), -1)
    return np.hstack(model.measurements.main_parts(model.expected(x)))


def _enough_draws(model: Model, options: PredictiveOptions) -> tuple[Sample, Array, float]:
    """Chains long enough for what was asked, their total rates, and the answer's error.

    The probability of a far count comes from the few draws nearest to it, and then both it and
    its error come out too small. A small relative error shows that many draws share in it.
    """
    count = options.count
    precision = options.precision or _PRECISION
    least = _DRAWS
    # With a goal that is always met, the chains need only mix; no parameter is reported.
    own: dict[str, Any] = {"prior": None, "priors": {}, "precision": None, "goal": lambda _: 0.0}
    for _ in range(4):
        sample = delegate("sample", "hmc", model, options, draws=least, **own)
        totals = options.exposure * np.array([_rates(model, c).sum(axis=1) for c in sample.draws])
        asked = totals[None]
        if count is not None:
            asked = np.array([_at_least(count, totals), np.exp(log_poisson(count, totals))])
        errors = asked.std(axis=(1, 2)) / np.sqrt(effective_size(asked))
        means = asked.mean(axis=(1, 2))
        share = float((errors / means).max()) if means.min() > 1e-150 else 1.0
        if share <= precision:
            return sample, totals.ravel(), float(errors[0])
        least = FRESH_RUNS.next_total(totals.size, share / precision)
        if least > min(options.max_draws, _MAX_DRAWS):
            break
    raise NoAnswerError(
        f"The chains know the prediction only to {share:.0%}. A --count far in its tail needs "
        "draws that are too rare: ask for a nearer one, or raise --precision."
    )


def _channels(
    model: Model, rates: Array, seen: Array, options: PredictiveOptions, rng: np.random.Generator
) -> dict[str, PredictedBins]:
    new = options.exposure * rates
    tail = (1 - options.cl) / 2
    low, high = np.quantile(rng.poisson(new), [tail, 1 - tail], axis=0, method="inverted_cdf")
    columns = {
        "observed": seen,
        "mean": new.mean(axis=0),
        "sd": np.sqrt(new.mean(axis=0) + new.var(axis=0)),
        "low": low.astype(float),
        "high": high.astype(float),
        "p_observed": _at_least(seen, rates).mean(axis=0),
    }
    found = {}
    first = 0
    regions = iter(distinct_regions(model.terms))
    for term in model.main_terms:
        for region in itertools.islice(regions, len(distinct_regions([term]))):
            found[region.name] = PredictedBins(
                edges=None if region.edges is None else tuple(map(float, region.edges)),
                label=region.label,
                **{key: tuple(one[first:][region.bins].tolist()) for key, one in columns.items()},
            )
        first += len(term.observed)
    return found
