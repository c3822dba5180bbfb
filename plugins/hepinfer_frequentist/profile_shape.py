"""What the profile likelihood alone shows about the large-sample formulae.

They take t = −2 ln λ for a parabola. For a count n of mean ν, t″ = 2n/ν² and t‴ = −4n/ν³, so
2t″³/t‴² is n wherever it is taken: also beside a best fit on a bound, where t has a slope. For
any other likelihood it is the count that is as far from a parabola. A kink, a straight stretch
and a shoulder all make it small.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.profile import Profile, Valley
from hepinfer.numerics import Array
from hepinfer_frequentist import criterion
from hepinfer_frequentist.asymptotic import asimov_profile
from hepinfer_frequentist.hypothesis import no_asimov

LEAST_EVENTS = {"limit": 20.0, "significance": 15.0, "interval": 8.0}
"""What each formula needs. benchmarks/studies/profile_shape.py measures what they let pass."""
REGULAR = "its profile likelihood is near enough to a parabola"

_MIN_SIGMAS = 2.0  # in σ on each side of the best fit
_POINTS = 7  # steps of about 2σ/3 pass over the small kinks of a sum of many absolute values
_STRAIGHT = 1e-6  # a smaller second difference of t is the rounding of the fits
_SHORTEST_SIDE = 0.25  # in t; a side that a bound cuts shorter is too short to measure
# Data that have this share of the events of their Asimov data are bent no more than those.
_LIKE_ASIMOV = 0.75


@dataclass(frozen=True)
class ProfileShape:
    """Why the formula fails, or ``None`` if nothing shows that; and what was measured."""

    fault: str | None
    measures: dict[str, float]


def judge(profile: Profile, question: str, z: float = _MIN_SIGMAS) -> ProfileShape:
    """Whether the profile rules out the formula.

    Parameters
    ----------
    profile
        That of the observed data.
    question
        A key of `LEAST_EVENTS`.
    z
        How many standard deviations from the best fit the answer lies.
    """
    level = max(z, _MIN_SIGMAS) ** 2
    needed = LEAST_EVENTS[question]
    best = profile.own_valley
    ends = _ends(profile, best, level)
    events = _events_of_shape(profile, ends, needed)
    if not no_asimov(profile.model):
        with suppress(NoAnswerError):  # Asimov data without scatter may have no fit
            events = _events_with_asimov(profile, ends, level, events, needed)
    # Only the depth of the best fit enters a significance.
    depth = 0.0 if question == "significance" else z * z
    others = [v for v in profile.valleys() if v != best and profile.t(v.best) < depth]
    for valley in others:
        events = min(events, _events_of_shape(profile, _ends(profile, valley, level), needed))
    measures = {"effective_events": events}
    if events < needed:
        fault = (
            f"the profile likelihood of {profile.name!r} is as far from a parabola as that of "
            f"{events:.2g} events, and this needs {needed:g}"
        )
        return ProfileShape(fault, measures)
    # An interval has a piece for each valley, but the formula of a limit knows only one.
    if others and question == "limit":
        fault = f"the likelihood has a second maximum near {profile.name} = {others[0].best:.3g}"
        return ProfileShape(fault, measures)
    return ProfileShape(None, measures)


def _ends(profile: Profile, valley: Valley, rise: float) -> tuple[float, float]:
    level = profile.t(valley.best) + rise
    low = profile.crossing_between(valley.best, valley.low, level)
    high = profile.crossing_between(valley.best, valley.high, level)
    return low, high


def _events_of_shape(profile: Profile, ends: tuple[float, float], needed: float) -> float:
    """The least 2t″³/t‴² between ``ends``; in the parameter's reciprocal, if that is ``needed``.

    A lifetime or a width is the reciprocal of a rate, and far more skewed than that. A count
    gains nothing: in its reciprocal it has a quarter of its events at most.
    """
    low, high = ends
    events = _events_at(profile, np.linspace(low, high, _POINTS))
    if events >= needed or low <= 0:
        return events
    return max(events, _events_at(profile, 1 / np.linspace(1 / high, 1 / low, _POINTS)))


def _events_at(profile: Profile, values: Array) -> float:
    """The least 2t″³/t‴² from the differences of t, with ``values`` taken as equal steps."""
    t = np.array([profile.t(value) for value in np.clip(values, *profile.bounds).tolist()])
    if not np.isfinite(t).all():  # the likelihood drops to 0 before it has fallen by the level
        return 0.0
    second = np.diff(t, 2)
    if second.min() < _STRAIGHT:
        return 0.0
    between = np.sqrt(second[1:] * second[:-1])
    third = np.maximum(np.abs(np.diff(second)), 1e-12)
    return float(np.min(2 * between**3 / third**2))


def _events_with_asimov(
    profile: Profile, ends: tuple[float, float], level: float, of_shape: float, needed: float
) -> float:
    """The effective events of the Asimov data, which no change of parameter alters.

    A Gaussian measurement of a nonlinear function has a skewed profile, and so has its Asimov
    data. The shape counts only if the data bend the profile more, as a large deficit does.
    """
    best = profile.best.x[0]
    sides = [profile.fit(end).x[0] for end in ends if _SHORTEST_SIDE < profile.t(end) < math.inf]
    if not sides:
        return of_shape
    events = min(criterion.effective_events(profile.model, best, side) for side in sides)
    if of_shape >= needed:
        return events
    asimov = asimov_profile(profile.model, best)
    of_asimov = _events_of_shape(asimov, _ends(asimov, asimov.own_valley, level), needed)
    return events if of_shape > _LIKE_ASIMOV * of_asimov else min(events, of_shape)
