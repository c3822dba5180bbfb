"""Expected limits of binned models, from five representative data sets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from hepinfer.arrays import Array
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.model.binned import BinnedTerm
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.density import Posterior
from hepinfer.results.limit import Limit

BANDS = (-2, -1, 0, 1, 2)


def with_bands(
    found: Limit, model: Model, solve: Callable[[Model], Limit], wanted: bool | None, *, cheap: bool
) -> Limit:
    """``found`` with the limits that ``solve`` gives when the background fluctuates by −2σ to +2σ.

    The median is the limit on the background's post-fit Asimov data. The others tilt that data
    along the direction in which a signal would move it, until its deviance is 1 or 4. That is
    the saddle-point approximation to the quantiles, so it ignores that counts are whole numbers.
    """
    binned = all(isinstance(term, BinnedTerm) for term in model.terms)
    if wanted and (model.floating or not binned):
        raise InputError(
            "Expected Bayesian limits need a binned model at a fixed mass. "
            "Leave out --expected, or use --asimov for the median."
        )
    if not (wanted or (wanted is None and cheap and binned and not model.floating)):
        return found
    try:
        limits = _limits(model, solve)
    except NoAnswerError as error:
        if wanted:
            raise
        return replace(found, notes=(*found.notes, f"There are no expected limits. {error}"))
    return replace(
        found,
        expected=tuple(one.limit for one in limits),
        expected_errors=tuple(one.error for one in limits),
        expected_from="post-fit Asimov data, tilted",
    )


def _limits(model: Model, solve: Callable[[Model], Limit]) -> list[Limit]:
    # The signal's own prior may exclude 0, but those of the nuisance parameters must count.
    others = tuple(p for p in model.spec.priors if p != prior_of(model, model.poi))
    absent = model.with_spec(priors=others).with_parameters(fix={model.poi: 0.0})
    point = _best(absent)
    null = model.expected(point)
    median = solve(model.with_data(null, "Asimov"))
    signal = absent.with_parameters(fix={model.poi: median.limit}).with_data(null, "Asimov")
    towards = model.expected(_best(signal))
    return [
        solve(model.with_data(_tilted(model, null, towards, band), "Asimov")) if band else median
        for band in BANDS
    ]


def _best(model: Model) -> Array:
    return minimise(Posterior(model).joint).checked("the fit for the expected data").x[0]


@np.errstate(all="ignore")
def _tilted(model: Model, null: Data, towards: Data, band: int) -> Data:
    start, end = (np.hstack([*data.parts, data.auxiliary])[0] for data in (null, towards))
    bins = len(start) - null.auxiliary.size
    counted = np.append(np.ones(bins, bool), model.auxiliary.poisson)
    sigma = np.append(np.ones(bins), model.auxiliary.arrays.sigma)
    growth = np.nan_to_num(np.log(end / start), posinf=0, neginf=0)

    def at(tilt: float) -> Array:
        return np.where(counted, start * np.exp(tilt * growth), start + tilt * (end - start))

    inner, outer = 0.0, 30.0 * band
    for _ in range(50):
        middle = (inner + outer) / 2
        moved = at(middle)
        parts = np.where(counted, 2 * special.kl_div(moved, start), ((moved - start) / sigma) ** 2)
        inner, outer = (middle, outer) if parts.sum() < band**2 else (inner, middle)
    *parts, auxiliary = np.split(at(inner)[None], np.cumsum([p.size for p in null.parts]), axis=1)
    return Data(tuple(parts), auxiliary)
