"""Bayesian answers for a model with a choice: the average over its functions.

Any sampler and any estimator of the evidence is run on each function as an ordinary model. Limits,
intervals and predictions are read off the mixed draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.posterior.assigning import with_priors
from hepinfer.posterior.density import Posterior
from hepinfer.posterior.hypotheses import Hypotheses
from hepinfer.posterior.sampling import summarise
from hepinfer.posterior.weighing import Candidate, candidates, log_evidence, probabilities
from hepinfer.results.evidence import Evidence
from hepinfer.results.sample import Sample, draws_format

# A function with less posterior probability is not sampled: it moves no quantile below 99.9%.
NEGLIGIBLE = 1e-5
# The note names the probabilities of so many functions, which fill two lines.
NAMED = 8

Ask = Callable[..., Any]
"""``ask(model, **options)`` puts the question, with its method, to an ordinary model."""


def averaged(question: str, model: Model, options: Any, ask: Ask) -> Any:
    """The answer to ``sample`` or ``evidence``, averaged over the functions.

    Parameters
    ----------
    question
        Its name.
    model, options
        As the backend would get them.
    ask
        Answers for one function.
    """
    model = with_priors(model, options.prior, options.priors)
    return (_sample if question == "sample" else _evidence)(model, options, ask)


def _told(
    found: Sequence[Candidate], shares: Array, condition: str = ""
) -> tuple[dict[str, float], str]:
    """The probability of each function, and a note that gives the largest."""
    by_label = {found[k].label: float(shares[k]) for k in np.argsort(-shares, kind="stable")}
    listed = "; ".join(f"{name} {share:.3f}" for name, share in list(by_label.items())[:NAMED])
    return by_label, f"Posterior probabilities of the functions{condition}: {listed}."


def _priors_note(found: Sequence[Candidate]) -> str:
    note = "The answer is averaged over the functions, which are equally likely before the data."
    if not any(candidate.defaults for candidate in found):
        return f"{note} Their parameters have the priors and ranges that were given."
    return (
        f"{note} Their parameters that had no proper prior got a unit-information one: a Gaussian "
        "at the best fit, as wide as one event would leave it."
    )


def _sample(model: Model, options: Any, ask: Ask) -> Sample:
    if options.output:
        draws_format(options.output)
    rng = np.random.default_rng(options.seed)
    found = candidates(model)
    logs, errors = np.transpose([log_evidence(one, Posterior(one.model), rng) for one in found])
    shares = probabilities(logs)
    order = [k for k in np.argsort(-shares, kind="stable") if shares[k] > NEGLIGIBLE]
    plain: dict[str, Any] = {"prior": None, "priors": {}, "output": None}
    samples = [ask(found[k].model, seed=int(rng.integers(2**31)), **plain) for k in order]
    names = tuple(name for name, free in zip(model.names, model.free, strict=True) if free)
    draws = _mixed(samples, [found[k].model for k in order], shares[order], names, rng)

    common = {name for name in names if all(name in sample.names for sample in samples)}
    likeliest = found[order[0]].model
    own = {name: float(np.median(one)) for name, one in samples[0].posterior.items()}
    held = {name: value for name, value in own.items() if name not in common}
    priors = tuple(prior for prior in likeliest.spec.priors if common.issuperset(prior.names))
    posterior = Posterior(likeliest.with_spec(priors=priors).with_parameters(fix=held))
    columns = [names.index(name) for name in posterior.names]
    result = summarise(posterior, draws[:, :, columns], brief=options.goal is not None)
    of_functions = {n: one for sample in samples[::-1] for n, one in sample.parameters.items()}
    by_label, told = _told(found, shares)
    notes = (note for sample in samples for note in sample.notes if note not in model.spec.notes)
    if options.goal is None:
        told += " A function's own parameters are described given that function."
    result = replace(
        result,
        parameters=of_functions | result.parameters,
        names=names,
        draws=draws,
        divergences=sum(sample.divergences for sample in samples),
        method=samples[0].method,
        notes=(_priors_note(found), told, *(n for n in notes if "is cut to" not in n)),
        diagnostics={**result.diagnostics, "functions": by_label, "log_weight_error": errors.max()},
    )
    if options.output:
        result.save_draws(options.output)
    return result


def _mixed(
    samples: Sequence[Sample],
    models: Sequence[Model],
    shares: Array,
    names: tuple[str, ...],
    rng: np.random.Generator,
) -> Array:
    """Chains in which each draw comes from a random function; what that lacks is NaN."""
    chains, length, _ = samples[0].draws.shape
    picked = rng.choice(len(samples), (chains, length), p=shares / shares.sum())
    draws = np.full((chains, length, len(names)), np.nan)
    for k, (sample, model) in enumerate(zip(samples, models, strict=True)):
        rows, steps = np.nonzero(picked == k)
        own = sample.draws[rows % sample.chains, steps * sample.length // length]
        for column, name in enumerate(names):
            parameter = model.parameters[model.index(name)]
            if parameter.choices:
                draws[rows, steps, column] = parameter.start
            elif name in sample.names:
                draws[rows, steps, column] = own[:, sample.names.index(name)]
    return draws


def _evidence(model: Model, options: Any, ask: Ask) -> Evidence:
    """B10 is the mean of each function's, weighted by its probability without a signal."""
    if options.against is not None or not model.spec.pois:
        raise InputError(
            "Functions are averaged over only in a Bayes factor for a signal. Name its parameter "
            f"(--poi) without --against, or pick a function (--fix {model.discrete[0]}=FUNCTION)."
        )
    rng = np.random.default_rng(options.seed)
    found = candidates(model)
    plain: dict[str, Any] = {"prior": None, "priors": {}}
    results = [ask(one.model, seed=int(rng.integers(2**31)), **plain) for one in found]
    nulls = [Hypotheses(one.model, options.model_copy(update=plain)).posteriors[1] for one in found]
    pairs = zip(found, nulls, strict=True)
    logs, errors = np.transpose([log_evidence(one, null, rng) for one, null in pairs])
    factors = np.array([result.log_bayes_factor for result in results])
    without = probabilities(logs)
    with_signal = probabilities(logs + factors)
    error = None
    if all(result.error is not None for result in results):
        own = with_signal * [result.error for result in results]
        error = math.hypot(*own, *(with_signal - without) * errors)
    by_label, told = _told(found, with_signal, " with a signal")
    by_label_without, told_without = _told(found, without, " without one")
    likeliest = results[int(with_signal.argmax())]
    return Evidence(
        log_bayes_factor=float(np.logaddexp.reduce(logs + factors) - np.logaddexp.reduce(logs)),
        error=error,
        prior_odds=options.prior_odds,
        hypotheses=likeliest.hypotheses,
        poi=likeliest.poi,
        prior=likeliest.prior,
        method=likeliest.method,
        reason=likeliest.reason,
        notes=(_priors_note(found), told, told_without),
        diagnostics={
            "functions": by_label,
            "functions_without_signal": by_label_without,
            "log_bayes_factors": dict(zip((c.label for c in found), factors.tolist(), strict=True)),
        },
    )
