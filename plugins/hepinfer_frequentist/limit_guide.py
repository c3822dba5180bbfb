"""Tells the toys of a limit where to look, from the formula if the model has one."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from hepinfer.errors import HepinferError
from hepinfer.fitting.profile import Profile
from hepinfer.normal import BAND_SIGMAS, sigmas
from hepinfer.numerics import Array
from hepinfer_frequentist.asymptotic import AsymptoticCls, landmarks_above

# Toys are not asked about a signal whose CLs by the formula is this far below the level.
FAR_EXCLUDED = 1e-3
# Each band lies about this factor beyond the one before.
BAND_RATIO = 1.4
# No band allows a signal that is more σ than this away from none.
LOOKALIKE_SIGMAS = 3.0  # beyond the level's own σ


class Guide:
    """Rough limits at the level ``cl``, and the places where CLs may rise again.

    Parameters
    ----------
    profile, cl
        The profile of the data, and the confidence level.
    """

    def __init__(self, profile: Profile, cl: float) -> None:
        self.profile = profile
        self.cl = cl
        self.formula: AsymptoticCls | None
        try:
            self.formula = AsymptoticCls(profile)
        except HepinferError:  # no Asimov data, or no fit without a signal
            self.formula = None

    @cached_property
    def landmarks(self) -> list[float]:
        """The signals above the best fit at which CLs can stop falling or rising."""
        return landmarks_above(self.profile, self.formula.asimov if self.formula else None)

    @cached_property
    def lookalikes(self) -> list[float]:
        """The signals whose expected data come close to those without a signal again."""
        if self.formula is None:
            return []
        marks = self.formula.asimov.landmarks((sigmas(self.cl) + LOOKALIKE_SIGMAS) ** 2)
        return marks[2::2]  # minima and ridges alternate, and the first minimum is at no signal

    def far_excluded(self, value: float) -> bool:
        """Whether ``value`` is excluded beyond any doubt that toys could raise.

        Parameters
        ----------
        value
            A signal strength.
        """
        log_cls = self.formula.log_cls(value) if self.formula else -self.profile.t(value) / 2
        return log_cls < math.log(FAR_EXCLUDED * (1 - self.cl))

    def distance(self, origin: float, stop: float) -> float:
        """Roughly how far signals stay allowed from ``origin`` towards ``stop``.

        Parameters
        ----------
        origin, stop
            An allowed signal, and a bound or an excluded one.
        """
        if self.formula and not self.landmarks:
            guess = self.formula.limit(self.cl, self._median)
        else:
            level = sigmas(self.cl) ** 2
            level = max(level, self.profile.t(origin) + level / 4)
            guess = self.profile.crossing_between(origin, stop, level)
        return max(abs(guess - origin), 1e-6 * guess)

    def band_distances(self, origin: float) -> Array:
        """Roughly how far each band lies above ``origin``, which is 0 or one of `lookalikes`.

        Parameters
        ----------
        origin
            A signal that the bands allow.
        """
        if self.formula is None:
            first = self.profile.estimate
            median = self.distance(first, self.profile.bounds[1])
        elif self.lookalikes:
            asimov = self.formula.asimov
            stop = next((mark for mark in asimov.landmarks() if mark > origin), asimov.bounds[1])
            level = asimov.t(origin) + sigmas(self.cl) ** 2 / 2
            median = asimov.crossing_between(origin, stop, level) - origin
        else:
            median = self._median
        return median * BAND_RATIO ** np.array(BAND_SIGMAS)

    @cached_property
    def _median(self) -> float:
        assert self.formula
        return self.formula.expected_limit(self.cl, 0)
