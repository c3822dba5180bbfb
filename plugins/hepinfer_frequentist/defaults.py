"""The default methods. A counting experiment is settled here, before any kernel loads.

Each answers with the nuisance parameters profiled. Where whole counts matter it answers again
with them `held`, and reports the `weaker` of the two.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from hepinfer.errors import NoAnswerError
from hepinfer.model.counting import as_counting
from hepinfer.model.model import Model
from hepinfer.plugin import IntervalOptions, Options, delegate, unsuitable
from hepinfer.results import Interval, Limit, Significance
from hepinfer_frequentist import held, summed, weaker
from hepinfer_frequentist.exact import known_background
from hepinfer_frequentist.intervals import is_summed
from hepinfer_frequentist.options import BandOptions, SignificanceOptions

_COUNTING = "a single count over a known background has exact sums"
_SUMMED = "the outcomes of a single count and its background can be summed"


def limit(model: Model, options: BandOptions) -> Limit:
    """CLs: sums for a count, asymptotic where that is measured to hold, and else from toys.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if unsuitable("limit", "exact", model, options) is None:
        return delegate("limit", "exact", model, options, _COUNTING)
    if summed.unsuitable(model, options) is None:
        result, known = _summed("limit", "summed", model, options)
    else:
        result, known = _measured("limit", model, options)
    if known is None:
        return result
    return weaker.limit(result, limit(known, options))


def significance(model: Model, options: SignificanceOptions) -> Significance:
    """The same choice for the p-value. The binomial test is left out, as it overcovers.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    result = _significance(model, options)
    if result.method == "asymptotic" or not result.q0:
        return result
    z = math.sqrt(result.q0)
    return replace(
        result,
        notes=(f"The asymptotic formula would give Z = {z:.3f}.", *result.notes),
        diagnostics={**result.diagnostics, "asymptotic_z": z},
    )


def _significance(model: Model, options: SignificanceOptions) -> Significance:
    e = as_counting(model, bounded=True)
    if e and e.kind == "known":
        return delegate("significance", "exact", model, options, _COUNTING)
    if (
        e
        and (options.signed or e.observed > e.background)
        and not summed.unsuitable(model, options)
    ):
        result, known = _summed("significance", "summed", model, options)
    else:
        result, known = _measured("significance", model, options)
    # For a deficit, the larger p-value would be the stronger claim.
    if known is None or not result.q0:
        return result
    try:
        return weaker.significance(result, _significance(known, options))
    except NoAnswerError:  # a background held at 0 cannot give the data, so p is 0
        return result


def interval(model: Model, options: IntervalOptions) -> Interval:
    """Feldman and Cousins's interval, or the formula that it is measured to agree with.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if not is_summed(model, options):
        result, known = _measured("interval", model, options)
    elif known_background(model):
        return delegate("interval", "feldman-cousins", model, options, _COUNTING)
    else:
        result, known = _summed("interval", "feldman-cousins", model, options)
    if known is None:
        return result
    return weaker.interval(result, interval(known, options), known_background(known))


def _summed(question: str, method: str, model: Model, options: Options) -> tuple[Any, Model | None]:
    """The answer for a count over an uncertain background, and the model with that held."""
    experiment = as_counting(model, bounded=True)
    assert experiment is not None
    result = delegate(question, method, model, options, _SUMMED)
    return result, held.at_measurement(model, experiment)


def _measured(question: str, model: Model, options: Options) -> tuple[Any, Model | None]:
    """The answer by the method that `choice` takes, and the held model if that can matter."""
    from hepinfer_frequentist import choice

    chosen = getattr(choice, question)(model, options)
    more = {"precision": chosen.precision} if chosen.precision and not options.precision else {}
    result = delegate(question, chosen.method, model, options, chosen.reason, **more)
    result = replace(result, diagnostics={**result.diagnostics, **chosen.measures})
    if chosen.best is None or model.free.sum() == 1:
        return result, None
    if question != "interval" and not held.allows_no_signal(model, chosen.best):
        return result, None
    counts = held.as_counts(model, chosen.best)
    if chosen.few_events:
        return result, counts or held.at_point(model, chosen.best)
    # Ties no longer matter, but a single count has exact sums, which cost nothing.
    return result, counts if counts and known_background(counts) else None
