"""Random template models with walls and floors, and their minima by SLSQP.

The likelihood is written out here. It is smooth while no cell passes its floor, so SLSQP is given
each such piece in turn.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from hepinfer.model.model import Model
from hepinfer.model.parameters import GaussianConstraint, Parameter
from hepinfer.model.specification import (
    Channel,
    Factor,
    Normalisation,
    Sample,
    Specification,
    Variation,
)

LOWEST_MU, HIGHEST_MU, REACH = -20.0, 20.0, 6.0


@dataclass(frozen=True)
class Problem:
    """ν = μ s + max(f + F θ, 0) + (b + B θ) κ^θ₀, which must not be negative.

    If ``renormalised``, the floored sample keeps its nominal sum.
    """

    signal: np.ndarray
    floored: np.ndarray
    floored_shifts: np.ndarray
    plain: np.ndarray
    plain_shifts: np.ndarray
    kappa: float
    counts: np.ndarray
    renormalised: bool

    def model(self):
        names = [f"a{k}" for k in range(len(self.plain_shifts))]

        def variations(nominal, shifts):
            pairs = zip(names, shifts, strict=True)
            return tuple(Variation(name, nominal + row, nominal - row) for name, row in pairs)

        scale = Normalisation("a0", self.kappa, 1 / self.kappa, "exponent")
        morphing = variations(self.floored, self.floored_shifts)
        samples = (
            Sample("signal", self.signal, (Factor("mu"),)),
            Sample("f", self.floored, morphing, floor=0.0, renormalise=self.renormalised),
            Sample("b", self.plain, (*variations(self.plain, self.plain_shifts), scale)),
        )
        parameters = [Parameter("mu", 1.0, LOWEST_MU, HIGHEST_MU)]
        parameters += [
            Parameter(n, 0.0, -REACH, REACH, constraint=GaussianConstraint()) for n in names
        ]
        channel = Channel("c", self.counts, samples)
        return Model(Specification(parameters=tuple(parameters), channels=(channel,), pois=("mu",)))

    def rates(self, x, cells):
        plain = (self.plain + x[1:] @ self.plain_shifts) * self.kappa ** x[1]
        if self.renormalised:
            cells = cells * self.floored.sum() / max(cells.sum(), 1e-300)
        return x[0] * self.signal + cells + plain

    def morphed(self, x):
        return self.floored + x[1:] @ self.floored_shifts

    def nll(self, x, cells):
        rates = self.rates(x, cells)
        logs = special.xlogy(self.counts, np.maximum(rates, 1e-12))
        poisson = rates - logs + special.gammaln(self.counts + 1)
        return poisson.sum() + (x[1:] ** 2 + np.log(2 * np.pi)).sum() / 2

    def minimum_on(self, sides, start, mu=None):
        """The least −ln L with each cell above (+1) or on (−1) its floor; infinite if none."""

        def cells(x):
            return np.where(sides > 0, self.morphed(x), 0.0)

        def gaps(x):
            return np.append(self.rates(x, cells(x)) - 1e-3 * self.counts, sides * self.morphed(x))

        bounds = [(LOWEST_MU, HIGHEST_MU) if mu is None else (mu, mu)]
        bounds += [(-REACH, REACH)] * (len(start) - 1)
        # SLSQP can stop just outside a curved wall, and is then sent further inside.
        for margin in (0.0, 1e-7):
            found = optimize.minimize(
                lambda x: self.nll(x, cells(x)),
                start,
                method="SLSQP",
                bounds=bounds,
                constraints={"type": "ineq", "fun": lambda x, margin=margin: gaps(x) - margin},
                options={"ftol": 1e-12, "maxiter": 200},
            )
            if gaps(found.x).min() > -1e-8:
                return found.fun
            if gaps(found.x).min() < -1e-3:
                break
        return np.inf

    def minimum_near(self, x, mu=None):
        """The least −ln L over the smooth pieces that meet at ``x``."""
        choices = [(1, -1) if abs(gap) < 1e-6 else (np.sign(gap),) for gap in self.morphed(x)]
        return min(self.minimum_on(np.array(s), x, mu) for s in itertools.product(*choices))

    def minimum(self, mu=None):
        """The least −ln L over all pieces."""
        start = np.append(1.0 if mu is None else mu, np.zeros(len(self.plain_shifts)))
        pieces = itertools.product((1, -1), repeat=len(self.counts))
        return min(self.minimum_on(np.array(sides), start, mu) for sides in pieces)


def random_problem(seed, renormalised=False):
    """Few events, large shifts and empty bins, so that most fits end on an edge."""
    rng = np.random.default_rng(seed)
    bins = rng.integers(2, 6)
    systematics = rng.integers(1, 5)
    floored = rng.uniform(0.1, 2, bins)
    plain = rng.uniform(0.05, 2, bins)
    # A sum that vanished could not be renormalised.
    moving = np.arange(bins) >= renormalised
    return Problem(
        signal=rng.uniform(0.1, 2, bins) * (np.arange(bins) < rng.integers(1, bins + 1)),
        floored=floored,
        floored_shifts=floored * rng.normal(0, 1.0, (systematics, bins)) * moving,
        plain=plain,
        plain_shifts=plain * rng.normal(0, 0.4, (systematics, bins)),
        kappa=rng.uniform(1.0, 1.4),
        counts=1.0 * rng.poisson(floored + plain) * (rng.random(bins) < 0.6),
        renormalised=renormalised,
    )
