"""Checks that reported errors match how answers scatter from seed to seed."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from hepinfer.results.base import Result
from hepinfer.testing.claims import ROUNDING, SIGMAS, Case, Claim
from hepinfer.testing.subject import Subject, numbers

# Scatter that is this unlikely under the reported errors is looked at with more seeds.
_SUSPICIOUS_P = 0.05
# With these many, errors that are three times too small fail nine times in ten.
_SEEDS_IF_SUSPICIOUS = 12
# About as rare for honest errors as one claim that is `SIGMAS` errors off.
_FAILING_P = 1e-4
# Reported errors are estimates themselves, so the scatter may be this many times as large.
_ERROR_ALLOWANCE = 1.25
# Scatter below this share of the reported error shows that the error is not that of noise.
_LEAST_SCATTER = 0.1
# A bias below this share of the answer is not worth a longer run.
_HARMLESS_BIAS = 0.005
# A bias that hid within one error at first is twice `SIGMAS` errors after this refinement.
_REFINEMENT = 8


def check_seeds(subject: Subject, case: Case, first: Result, seeds: int) -> None:
    """Check that one seed gives the same numbers, and others the same within their errors.

    Parameters
    ----------
    subject, case
        The backend, and what to ask it.
    first
        Its answer on one worker.
    seeds
        The least number of seeds to compare, that of ``first`` included.
    """
    options = subject.options_for(case)
    again = subject.ask(case.model(), options | {"workers": 2})
    assert numbers(again) == numbers(first), (
        "The same seed gave other numbers on two workers than on one. "
        "Take every random number from `options.seed`"
    )
    if seeds < 2:
        return
    results = [first]
    _extend(results, 2, subject, case)
    if numbers(results[1]) != numbers(first):
        _extend(results, seeds, subject, case)
    series = _series(case, results)
    if not series:
        for other in results[1:]:
            _check_reported_errors(first, other)
        return
    if min(map(_scatter_p, series)) < _SUSPICIOUS_P:
        _extend(results, _SEEDS_IF_SUSPICIOUS, subject, case)
        series = _series(case, results)
    for claims in series:
        assert _scatter_p(claims) >= _FAILING_P, (
            f"{claims[0].name} scatters by {_scatter(claims):.2g} over {len(claims)} seeds, but "
            f"reports an error of {_typical_error(claims):.2g}. The error is understated"
        )
    if any(map(_may_hide_bias, series)):
        finer = options["precision"] / _REFINEMENT
        result = subject.ask(case.model(), options | {"precision": finer})
        subject.checked_claims(case, result, finer)
    for claims in series:
        if _is_noisy(claims):
            mean = _mean(claims)
            assert mean.excess <= SIGMAS * _ERROR_ALLOWANCE * mean.error, mean.complaint()


def _extend(results: list[Result], count: int, subject: Subject, case: Case) -> None:
    """Add the answers from further seeds, until there are ``count``."""
    options = subject.options_for(case)
    while len(results) < count:
        seed = options["seed"] + len(results)
        results.append(subject.ask(case.model(), options | {"seed": seed}))


def _series(case: Case, results: list[Result]) -> list[list[Claim]]:
    """Each claim that all results make, from seed to seed."""
    by_name: dict[str, list[Claim]] = {}
    for result in results:
        for claim in case.claims(result):
            by_name.setdefault(claim.name, []).append(claim)
    return [claims for claims in by_name.values() if len(claims) == len(results)]


def _scatter(claims: list[Claim]) -> float:
    return float(np.std([claim.value - claim.right for claim in claims], ddof=1))


def _typical_error(claims: list[Claim]) -> float:
    return math.sqrt(np.mean([claim.error**2 for claim in claims]))


def _scatter_p(claims: list[Claim]) -> float:
    """The χ² probability of so much scatter. A number without an error may use its slack."""
    error = _typical_error(claims) or claims[0].slack
    degrees = len(claims) - 1
    ratio = _scatter(claims) / (_ERROR_ALLOWANCE * error + ROUNDING)
    return float(chdtrc(degrees, degrees * ratio**2))


def _is_noisy(claims: list[Claim]) -> bool:
    return _scatter(claims) > _LEAST_SCATTER * _typical_error(claims) > 0


def _mean(claims: list[Claim]) -> Claim:
    return replace(
        claims[0],
        name=f"{claims[0].name}, averaged over {len(claims)} seeds,",
        value=float(np.mean([claim.value for claim in claims])),
        right=float(np.mean([claim.right for claim in claims])),
        error=_typical_error(claims) / math.sqrt(len(claims)),
    )


def _may_hide_bias(claims: list[Claim]) -> bool:
    """Whether every seed is wrong alike, and passes only by an error that is not noise."""
    mean = _mean(claims)
    return not _is_noisy(claims) and mean.excess > _HARMLESS_BIAS * mean.unit


def _check_reported_errors(first: Result, second: Result) -> None:
    """Without claims, pair the results' numbers with their errors by name.

    ``NAME_error`` is the error of ``NAME``. ``error`` does not say whose it is, so one of the
    other numbers that moved must agree within it.
    """
    one = _floats(first)
    other = _floats(second)

    def agrees(name: str, error: str) -> bool:
        allowed = SIGMAS * math.hypot(one.get(error, 0.0), other.get(error, 0.0))
        return abs(one[name] - other[name]) <= allowed + ROUNDING

    def complaint(name: str, error: str) -> str:
        return (
            f"{name} is {one[name]:.6g} from one seed and {other[name]:.6g} from another, but "
            f"`{error}` is {one.get(error, 'missing')}. Report its Monte Carlo error there"
        )

    values = [name for name in one if name in other and not name.endswith("error")]
    unpaired = []
    for name in values:
        error = f"{name}_error"
        if error in one:
            assert agrees(name, error), complaint(name, error)
        elif one[name] != other[name]:
            unpaired.append(name)
    if unpaired:
        assert any(agrees(name, "error") for name in unpaired), complaint(unpaired[0], "error")


def _floats(result: Result) -> dict[str, float]:
    return {name: value for name, value in numbers(result).items() if isinstance(value, float)}
