"""Finds improper posteriors, which no sampler or finite integral would notice."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.model.priors import Flat, FormulaPrior, Jeffreys, Reference
from hepinfer.numerics.arrays import Array
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.distributions import ImproperError
from hepinfer.posterior.laplace import log_volume, root_of_inverse

if TYPE_CHECKING:
    from hepinfer.posterior.density import Posterior

# A tail that holds less than this share for each factor e moves no answer, wherever it is cut.
NEGLIGIBLE = 1e-5
# A share that is lost in rounding, at which a walk ends.
_GONE = 1e-16
# A larger share gets a note, since quadrature is otherwise more accurate than this.
_NOTED = 1e-10
# In standard deviations: the steps of a walk towards infinity, which end beyond 10⁷.
_ENDLESS_WALK = 2.5 ** np.arange(1, 19)
# In scales of the map, which is logarithmic near a bound: these come within 1e-12 of one.
_BOUNDED_WALK = np.array([1.0, 3.0, 9.0, 27.0])


def check_tails(posterior: Posterior) -> tuple[list[str], float]:
    """Refuse an improper posterior. Returns notes, and the largest share left in a far tail.

    Each parameter with an improper prior is walked outwards, to 10⁷ standard deviations, while
    Laplace's method integrates the others out. That finds a tail which the profile likelihood
    hides, such as the 1/s that an efficiency which may be 0 leaves.

    Parameters
    ----------
    posterior
        One with some improper priors.
    """
    space = posterior.space
    notes = []
    largest = 0.0
    for name in posterior.improper:
        i = space.names.index(name)
        prior = prior_of(posterior.model, name)
        for side, bound in ((1, space.high[i]), (-1, space.low[i])):
            if math.isfinite(bound) and isinstance(prior, Flat | Jeffreys | Reference):
                continue
            share = _far_share(posterior, name, side, bound)
            where = f"{name} → {bound:g}".replace("inf", "∞")
            if share > NEGLIGIBLE:
                raise ImproperError(
                    f"The posterior is improper, or nearly so: with the {prior.label} prior it "
                    f"does not die away as {where}, so any answer would depend on where it is cut. "
                    "The data may say nothing about that parameter, or an uncertainty may let its "
                    "effect vanish. "
                    f"Give it a proper prior ({_remedy(posterior, name)}), or make that "
                    "uncertainty log-normal."
                )
            largest = max(largest, share)
            if share > _NOTED:
                notes.append(
                    f"As {where} the posterior keeps about {share:.0e} of its probability in each "
                    "factor e. That far tail is left out."
                )
    return notes, largest


def _remedy(posterior: Posterior, name: str) -> str:
    of_interest = posterior.model.spec.pois[:1] == (name,)
    return ("--prior " if of_interest else f"--priors {name}=") + "uniform:LOW:HIGH"


def _far_share(posterior: Posterior, name: str, side: int, bound: float) -> float:
    """The posterior probability in one factor e of distance, at the far end of a walk."""
    space = posterior.space
    i = space.names.index(name)
    moving = space.moving([name])
    u = space.approximation.centre
    covariance = space.approximation.covariance
    conditional_width = np.linalg.norm(np.linalg.inv(space.approximation.root)[:, i]) ** -1
    # Along an exactly flat ridge the standard deviation is only rounding.
    width = min(math.sqrt(covariance[i, i]), 30 * conditional_width)
    ridge = covariance[i] / covariance[i, i]
    if math.isfinite(bound):
        origin = side * max(side * bound, side * u[i])
        distances = space.scale[i] * _BOUNDED_WALK
    else:
        origin = u[i]
        distances = width * _ENDLESS_WALK
    total = space.approximation.log_mass
    share = 1.0
    heights = []
    for distance in distances:
        step = origin + side * distance - u[i]
        # Along the ridge of the last step, or along the parameter alone: whichever is higher.
        starts = u + step * np.array([ridge, np.eye(1, len(u), i)[0]])
        start = starts[np.argmax(space.log_density(starts))]
        if _overflows(posterior, name, start):
            return share
        found, value, precision = space.modes({name: start[i]}, start, tolerance=1e-2)
        ridge = (found[0] - u) / (step or 1.0)
        u = found[0]
        roots = root_of_inverse(precision[:, moving[:, None], moving])
        heights.append(float(value[0] + log_volume(roots)[0]))
        mass = heights[-1] + math.log(distance)
        total = float(np.logaddexp(total, mass))
        share = math.exp(mass - total)
        if not share > _GONE:
            return 0.0
    # A pole weaker than 1/θ has a finite integral, all of which the coordinates reach.
    return 0.0 if math.isfinite(bound) and heights[-1] < heights[-2] - 0.05 else share


@np.errstate(all="ignore")
def _overflows(posterior: Posterior, name: str, u: Array) -> bool:
    """Whether a written prior is too large for a double there, which must not pass for 0."""
    prior = prior_of(posterior.model, name)
    x = posterior.space.to_model(u)
    columns = [posterior.model.index(one) for one in prior.names]
    return isinstance(prior, FormulaPrior) and prior.log_density(x[:, columns])[0] == np.inf
