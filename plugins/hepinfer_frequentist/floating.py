"""Parameters such as a free mass, which mean nothing without a signal."""

from __future__ import annotations

import math

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting import observed_landscape
from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.normal import log_tail
from hepinfer.numerics import Array

# A position is measured only if its peak has this global significance. A fluctuation elsewhere
# then takes the place of the true peak too seldom to spoil the coverage.
MIN_GLOBAL_Z = 3.0
# In radians. A parameter whose expected data turn by more over its range moves a feature about;
# a width or a quadratic coefficient turns them by about π at most.
POSITION_TURN = 2 * math.pi
# In ln L; a smaller change is rounding.
NO_EFFECT = 1e-7


def signal_only(profile: Profile) -> list[str]:
    """The free, unconstrained parameters that have no effect when the profile's parameter is 0.

    Parameters
    ----------
    profile
        The profile of the data.
    """
    model = profile.model
    if not set(model.nonlinear) - {profile.name}:
        return []
    null = profile.fit(0.0).x[0]
    found = []
    for index, grid in observed_landscape(model).grids.items():
        if index != profile.index and _has_no_effect(model, null, index, grid.values):
            found.append(model.names[index])
    return found


def _has_no_effect(model: Model, x: Array, index: int, grid: Array) -> bool:
    points = np.tile(x, (3, 1))
    points[1:, index] = np.quantile(grid, [1 / 3, 2 / 3])
    with np.errstate(invalid="ignore"):
        return bool(np.ptp(model.log_likelihood(points)) < NO_EFFECT)


def floating_notes(profile: Profile, meaning: str) -> tuple[str, ...]:
    """A note that says what a significance means, if a parameter of the signal alone is free.

    Parameters
    ----------
    profile
        The profile of the data.
    meaning
        What follows for this method, as the end of a sentence.
    """
    names = signal_only(profile)
    if not names:
        return ()
    return (
        f"{names[0]!r} is free and has no effect without a signal, so {meaning}. For both the "
        f"local and the global significance, list it under `search_over` and use `search`.",
    )


def check_position(profile: Profile) -> None:
    """Refuse an interval on the position of a peak that may be a fluctuation.

    Away from every peak the profile levels off at the likelihood without a signal, so its height
    is the peak's q₀. By Rice's formula, fluctuations pass Z about turn/2π · exp(−Z²/2) times.

    Parameters
    ----------
    profile
        The profile of the data.
    """
    model = profile.model
    if profile.name not in model.nonlinear or profile.name in model.spec.constrained:
        return
    landscape = observed_landscape(model)
    grid = landscape.grids[profile.index]
    if grid.turn < POSITION_TURN and profile.name not in model.floating:
        return
    scan = next(scan for scan in landscape.guides if scan.column == profile.index)
    q0 = profile.t(float(grid.values[scan.nll[0].argmax()]))
    chance = math.exp(log_tail(math.sqrt(q0))) + grid.turn / (2 * math.pi) * math.exp(-q0 / 2)
    if chance > math.exp(log_tail(MIN_GLOBAL_Z)) and _can_vanish(profile, grid.values):
        raise NoAnswerError(
            f"The peak at {profile.name} = {profile.estimate:.4g} has a local significance of "
            f"{math.sqrt(q0):.1f}σ and may be a fluctuation, so the data do not measure "
            f"{profile.name!r}. Use `search` for its global significance, or --method hpd for a "
            "credible region."
        )


def _can_vanish(profile: Profile, grid: Array) -> bool:
    """Whether some yield can be set to 0 so that the profile's parameter has no effect."""
    model = profile.model
    x = profile.best.x[0]
    for index in np.flatnonzero(model.free & (model.low <= 0) & (model.high > 0)):
        without = np.where(np.arange(len(x)) == index, 0.0, x)
        if index != profile.index and _has_no_effect(model, without, profile.index, grid):
            return True
    return False
