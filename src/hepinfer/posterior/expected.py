"""Expected limits of binned models, from five representative data sets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.normal import BAND_SIGMAS
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import bisect
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.density import Posterior
from hepinfer.results.limit import Limit

# About the most by which ln(limit) changes for a unit of T.
_SLOPE = 0.25
# From this mean a count's skewness is below 1%, so all such counts are drawn as one Gaussian.
_GAUSSIAN_FROM = 10_000
# The Poisson draws to spend on the quantiles of T, which trades their error against time.
_TOY_COUNTS = 2_000_000
# A tilt of 1 is a signal at the limit. The bands need far less, unless they empty a bin.
_MAX_TILT = 40.0


def with_expected_limits(
    found: Limit, model: Model, solve: Callable[[Model], Limit], wanted: bool | None, *, cheap: bool
) -> Limit:
    """A credible limit with the limits expected when the background fluctuates by −2σ to +2σ.

    A limit depends on the data mostly through one number, the log-likelihood ratio T between no
    signal and a signal at the limit. Toys of the post-fit background give the quantiles of T, and
    the Asimov data is tilted towards or away from the signal until it has each of them. Where one
    count decides, that gives the whole numbers at which its quantiles lie.

    Parameters
    ----------
    found
        The observed limit.
    model
        Its model, from `with_priors`.
    solve
        The limit of that model with other data. It may be rough.
    wanted
        The option ``expected``. If it is true, a model that can have none is refused.
    cheap
        Whether to give them when ``wanted`` is ``None``.
    """
    binned = all(term.poisson_bins for term in model.main_terms)
    if wanted and (model.floating or not binned):
        raise InputError(
            "Expected Bayesian limits need a binned model at a fixed mass. "
            "Leave out --expected, or use --asimov for the median."
        )
    if not (
        wanted or (wanted is None and cheap and binned and not (model.floating or model.discrete))
    ):
        return found
    try:
        limits, errors = zip(*_limits(model, solve), strict=True)
    except NoAnswerError as error:
        if wanted:
            raise
        return replace(found, notes=(*found.notes, f"There are no expected limits. {error}"))
    origin = "post-fit Asimov data, tilted to the quantiles of toys"
    return replace(found, expected=limits, expected_errors=errors, expected_from=origin)


def _limits(model: Model, solve: Callable[[Model], Limit]) -> Iterator[tuple[float, float]]:
    # The signal's own prior may exclude 0, but those of the nuisance parameters must count.
    others = tuple(p for p in model.spec.priors if p != prior_of(model, model.poi))
    absent = model.with_spec(priors=others).with_parameters(fix={model.poi: 0.0})
    null = model.expected(_best(absent))
    asimov = solve(model.with_data(null, "Asimov"))

    def towards(signal: float) -> _Tilt:
        held = absent.with_parameters(fix={model.poi: signal}).with_data(null, "Asimov")
        return _Tilt(model, null, model.expected(_best(held)))

    path = towards(asimov.limit)
    solved = {0.0: asimov}
    # A smaller signal weighs the data differently, and its likelihood enters the limit too.
    missed = path.sine(towards(asimov.limit / 4))
    for ratio, error in zip(*path.quantiles(special.ndtr(BAND_SIGMAS)), strict=True):
        nearest = min(solved, key=lambda known: abs(known - ratio))
        if abs(nearest - ratio) > max(2 * error, 1e-9):
            nearest = ratio
            solved[ratio] = solve(model.with_data(path.data(ratio), "Asimov"))
        found = solved[nearest]
        shift = _SLOPE * math.hypot(error, nearest - ratio, missed)
        yield found.limit, float(np.hypot(found.error, shift * found.limit))


def _best(model: Model) -> Array:
    joint = model if model.discrete else Posterior(model).joint
    return minimise(joint).checked("the fit for the expected data").x[0]


class _Tilt:
    """Data sets on the way from ``null`` to ``towards``, and past both.

    T is linear in counts and Gaussian measurements, with ``weights``. It is taken as 0 at ``null``.
    """

    @np.errstate(all="ignore")
    def __init__(self, model: Model, null: Data, towards: Data) -> None:
        self.measurements = model.measurements
        self.start = self._row(null)
        end = self._row(towards)
        self.cuts = np.cumsum([part.size for part in self.measurements.main_parts(null)])
        self.counted = np.append(np.ones(self.cuts[-1], bool), self.measurements.poisson)
        self.variance = np.append(np.ones(self.cuts[-1]), self.measurements.sigma) ** 2
        growth = np.nan_to_num(np.log(end / self.start), posinf=0, neginf=0)
        self.weights = np.where(self.counted, growth, (end - self.start) / self.variance)
        self.spreads = np.sqrt(np.where(self.counted, self.start, self.variance)) * self.weights

    def _row(self, data: Data) -> Array:
        return np.hstack([*self.measurements.main_parts(data), self.measurements.values(data)])[0]

    def sine(self, other: _Tilt) -> float:
        """The share of the other's T, in standard deviations, that this T does not predict."""
        ours = self.spreads
        theirs = other.spreads
        sizes = (ours @ ours) * (theirs @ theirs)
        return math.sqrt(max(1 - (ours @ theirs) ** 2 / sizes, 0)) if sizes else 0.0

    def quantiles(self, p: Array) -> tuple[Array, Array]:
        """Those of T in toys of ``null``, and their errors."""
        rng = np.random.default_rng(0)
        many = self.start > _GAUSSIAN_FROM
        few = self.counted & ~many
        size = int(np.clip(_TOY_COUNTS // max(few.sum(), 1), 5_000, 200_000))
        ratios = np.linalg.norm(self.spreads[~few]) * rng.standard_normal(size)
        for rate, weight in zip(self.start[few], self.weights[few], strict=True):
            ratios += weight * (rng.poisson(rate, size) - rate)
        around = p + np.outer([-1, 0, 1], np.sqrt(p * (1 - p) / size))
        below, found, above = np.quantile(ratios, around, method="inverted_cdf")
        return found, (above - below) / 2

    @np.errstate(all="ignore")
    def data(self, ratio: float) -> Data:
        """The data set with that T."""

        def tilted(tilt: float) -> Array:
            shifted = self.start + tilt * self.weights * self.variance
            return np.where(self.counted, self.start * np.exp(tilt * self.weights), shifted)

        def falls_short(tilt: float) -> bool:
            return bool((tilted(tilt) - self.start) @ self.weights < ratio)

        moved = tilted(bisect(falls_short, -_MAX_TILT, _MAX_TILT).middle)
        *parts, values = np.split(moved[None], self.cuts, axis=1)
        return self.measurements.data(parts, values)
