"""The weaker of two answers: with the nuisance parameters profiled, and with them held.

Outcomes that tie with the data count as in the tail, and at a few events they are much of it.
A measurement of a nuisance parameter breaks those ties however precise it is, and leaves about
half of them out. The profiled answer is then stronger than that without any uncertainty, and
undercovers. Rejecting only what both tests reject mends that.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import special

from hepinfer.model.counting import Counting
from hepinfer.results import Belt, Interval, Limit, Pieces, Significance, merged
from hepinfer_frequentist.curves import envelope

Answer = TypeVar("Answer", Limit, Significance, Interval)

# The answer that lost may truly be this many of its errors higher, and so be the weaker one.
_DOUBT_IN_ERRORS = 3.0
_HELD = "with the nuisance parameters held"


def limit(profiled: Limit, held: Limit) -> Limit:
    """The larger limit, and the larger of each band.

    Parameters
    ----------
    profiled, held
        The answers with the nuisance parameters profiled, and held.
    """
    result = profiled
    if held.limit > profiled.limit:
        result = _held_instead(profiled, held, f"a limit of {profiled.limit:.4g}")
    result = replace(
        result,
        intervals=_not_excluded(profiled, held),
        error=_error_of_larger(profiled.limit, profiled.error, held.limit, held.error),
        diagnostics={
            **profiled.diagnostics,
            "profiled_limit": profiled.limit,
            "held_limit": held.limit,
        },
    )
    if profiled.expected is None or held.expected is None:
        return result
    assert profiled.expected_errors and held.expected_errors and profiled.cls and held.cls
    errors = map(
        _error_of_larger,
        profiled.expected,
        profiled.expected_errors,
        held.expected,
        held.expected_errors,
    )
    bands = tuple(map(max, profiled.expected, held.expected))
    if bands == profiled.expected:
        source = profiled.expected_from
    elif bands == held.expected:
        source = f"{held.expected_from}, {_HELD}"
    else:
        source = f"{profiled.expected_from}, or where larger {_HELD}"
    untouched = bands == profiled.expected and held.limit <= profiled.limit
    return replace(
        result,
        expected=bands,
        expected_errors=tuple(errors),
        expected_from=source,
        cls=profiled.cls if untouched else envelope(profiled.cls, held.cls),
    )


def significance(profiled: Significance, held: Significance) -> Significance:
    """The larger p-value, and the smaller expected Z. The statistic stays the profiled one.

    Parameters
    ----------
    profiled, held
        The answers with the nuisance parameters profiled, and held.
    """
    result = profiled
    if held.log_p > profiled.log_p:
        result = _held_instead(profiled, held, f"Z = {profiled.z:.3f}")
    expected = profiled.expected
    source = profiled.expected_from
    if expected is not None and held.expected is not None and held.expected < expected:
        expected = held.expected
        source = f"{held.expected_from}, {_HELD}"
    return replace(
        result,
        error=_error_of_larger(profiled.p, profiled.error, held.p, held.error),
        q0=profiled.q0,
        expected=expected,
        expected_from=source,
        diagnostics={**profiled.diagnostics, "profiled_z": profiled.z, "held_z": held.z},
    )


def interval(profiled: Interval, held: Interval, count: Counting | None) -> Interval:
    """The union of two intervals.

    Parameters
    ----------
    profiled, held
        The answers with the nuisance parameters profiled, and held.
    count
        The held model, if that is a single count.
    """
    low = min(profiled.low, held.low)
    high = max(profiled.high, held.high)
    result = profiled
    if (low, high) != (profiled.low, profiled.high):
        alone = f"[{profiled.low:.4g}, {profiled.high:.4g}]"
        if (low, high) == (held.low, held.high):
            result = _held_instead(profiled, held, alone)
        else:
            end = "lower" if low < profiled.low else "upper"
            reason = f"{profiled.reason}; the {end} end is that {_HELD}, which widens {alone}"
            result = replace(
                profiled,
                reason=reason,
                belt=_joined_belt(profiled, held, count),
                notes=tuple(dict.fromkeys([*profiled.notes, *held.notes])),
            )
    errors = (
        _error_of_larger(-profiled.low, profiled.error, -held.low, held.error),
        _error_of_larger(profiled.high, profiled.error, held.high, held.error),
    )
    ends = {
        "profiled_low": profiled.low,
        "profiled_high": profiled.high,
        "held_low": held.low,
        "held_high": held.high,
    }
    return replace(
        result,
        low=low,
        high=high,
        intervals=_union(profiled.intervals, held.intervals),
        error=max(errors),
        estimate=profiled.estimate,
        diagnostics={**profiled.diagnostics, **ends},
    )


def _union(first: Pieces, second: Pieces) -> Pieces:
    """What lies in either; two single pieces give their hull."""
    if len(first) == len(second) == 1:
        return ((min(first[0][0], second[0][0]), max(first[0][1], second[0][1])),)
    return merged([*first, *second])


def _not_excluded(first: Limit, second: Limit) -> Pieces:
    """What either limit allows; empty if that is everything up to the larger."""
    pieces = _union(*(one.intervals or ((0.0, one.limit),) for one in (first, second)))
    return () if len(pieces) == 1 and pieces[0][0] == 0 else pieces


def _held_instead(profiled: Answer, held: Answer, claim: str) -> Answer:
    reason = (
        "an uncertainty must not strengthen a claim, so the nuisance parameters are held "
        f"(--method {profiled.method} profiles them, and gives {claim})"
    )
    return replace(held, reason=reason)


def _error_of_larger(first: float, first_error: float, second: float, second_error: float) -> float:
    larger = max(first, second)
    return max(
        first_error - (larger - first) / _DOUBT_IN_ERRORS,
        second_error - (larger - second) / _DOUBT_IN_ERRORS,
    )


def _joined_belt(profiled: Interval, held: Interval, count: Counting | None) -> Belt | None:
    """On each side of the best fit, the belt that gave that end."""
    if profiled.belt is None or held.belt is None:
        return None
    profiled_rows = _rows(profiled.belt)
    held_rows = _rows(held.belt)
    if count is not None and held.belt.statistic != profiled.belt.statistic:
        mean = np.maximum(count.background + count.signal * held_rows[0], 1e-300)
        n = held_rows[1:]
        best = np.maximum(n, count.background)
        t = 2 * (special.kl_div(n, mean) - special.kl_div(n, best))
        held_rows[1:] = np.sign(best - mean) * np.sqrt(np.maximum(t, 0))
    if held.low < profiled.low:
        left = held_rows
        right = profiled_rows
    else:
        left = profiled_rows
        right = held_rows
    middle = profiled.estimate
    rows = np.hstack([left[:, left[0] < middle], right[:, right[0] >= middle]])
    values, low, high, observed = map(tuple, rows.tolist())
    return replace(profiled.belt, values=values, low=low, high=high, observed=observed)


def _rows(belt: Belt) -> np.ndarray:
    return np.array([belt.values, belt.low, belt.high, belt.observed])
