"""The directions in which a fluctuation can mimic the data, for importance sampling.

In a linear model there is one on each side. A peak whose position is uncertain can appear
elsewhere, and a signal with interference can also be mimicked by a deficit. Toys that were aimed
only at the observed best fit would miss these, and give too small a p-value.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import softmax

from hepinfer.fitting import ROUGH_EVALUATIONS, ROUGH_TOLERANCE, observed_landscape
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.numerics import Array, bisect
from hepinfer.toys import Batch, Proposal, Toys, at_least
from hepinfer_frequentist.asymptotic import asimov_profile
from hepinfer_frequentist.hypothesis import no_asimov
from hepinfer_frequentist.toys import RatioTask, point_at, weighted_ratios

# The angle, in radians, that a parameter must be free to turn the signal by. Below it, toys aimed
# at the best fit spread far enough by themselves.
MIN_FREE_TURN = 1.0
# Sources at Z σ overlap if they are this angle over Z apart.
SPACING = 2.0
# Every toy is weighed against every source, so their number is limited.
MAX_SOURCES = 400
# A source's signal is sought within this factor of the observed one, to about 2%.
SIGNAL_REACH = 16.0
BISECTIONS = 8  # halvings of that range
# Well aimed, toys at Z σ are worth about 0.45/Z as many unweighted ones in the tail.
POOR_EFFICIENCY = 0.15
# Each adaptation costs a round of trial toys, and adds sources.
MAX_ADAPTATIONS = 4
SOURCES_ADDED = 8  # or a quarter more


def with_other_directions(sources: list[Array], profile: Profile, value: float) -> list[Array]:
    """``sources``, and points that lie as far from the hypothesis as the data, elsewhere.

    Parameters
    ----------
    sources
        Points aimed at the observed best fit. They are repeated to keep a third of the toys.
    profile, value
        The observed profile, and the value under test.
    """
    model = profile.model
    if not model.nonlinear or no_asimov(model) or math.isinf(profile.t(value)):
        return sources
    others = [*_along_poi(profile, value), *_along_nuisances(profile, value)]
    repeats = max(1, len(others) // (2 * len(sources)))
    return sources * repeats + others


def adapted(
    toys: Toys, sources: list[Array], null: Array, q0: float, size: int
) -> tuple[list[Array], Batch | None]:
    """``sources``, and more of them wherever trial toys find the tail thinly covered.

    A toy in the tail with a large weight lies where few toys go, so its best fit becomes a source.

    Parameters
    ----------
    toys, sources
        Runs the batches, and the points that the toys come from so far.
    null, q0
        The hypothesis without a signal, and the statistic at which the tail begins.
    size
        The toys of each trial.

    Returns
    -------
    The sources, and the trial toys if they came from just these.
    """
    rng = np.random.default_rng(0)
    for _ in range(MAX_ADAPTATIONS):
        task = RatioTask(Proposal(np.array(sources)), (0.0,), null[None], keeps_fits=True)
        trial = toys.draw(weighted_ratios, task, size)
        log_weights = trial["log_weight"][:, 0]
        rows = np.flatnonzero(at_least(-trial["t"][:, 0], q0) & np.isfinite(log_weights))
        if not len(rows):
            return sources, trial
        shares = softmax(log_weights[rows])
        if 1 / np.sum(shares**2) > POOR_EFFICIENCY * size / math.sqrt(max(q0, 1.0)):
            return sources, trial
        count = max(SOURCES_ADDED, len(sources) // 4)
        sources = [*sources, *trial["x"][rng.choice(rows, count, p=shares)]]
    return sources, None


def _along_poi(profile: Profile, value: float) -> list[Array]:
    if profile.name not in profile.model.nonlinear:
        return []
    asimov = asimov_profile(profile.model, point_at(profile, value))
    level = profile.t(value)
    marks = asimov.landmarks(level)
    values = {*np.ravel(asimov.pieces(level)).tolist(), *marks} - {value}
    # A turning point that falls short of the data's distance is still the nearest to its tail.
    return [point_at(asimov, at) for at in sorted(values) if asimov.t(at) < 2 * level]


def _along_nuisances(profile: Profile, value: float) -> list[Array]:
    model = profile.model
    null = point_at(profile, value)
    turns = _free_turns(model, null)
    turns.pop(profile.index, None)
    if not turns:
        return []
    z = math.sqrt(profile.t(value))
    counts = [max(2.0, running[-1] * z / SPACING) for _, running in turns.values()]
    count = math.ceil(min(math.prod(counts), MAX_SOURCES))
    rng = np.random.default_rng(0)
    held = {}
    for index, (values, running) in turns.items():  # a Latin hypercube
        shares = (rng.permutation(count) + 0.5) / count
        held[model.names[index]] = np.interp(shares * running[-1], running, values)
    return list(_at_distance(profile, null, held))


def _free_turns(model: Model, null: Array) -> dict[int, tuple[Array, Array]]:
    """For each parameter that ``null`` barely constrains: its grid, and the weighted angles.

    A displacement of d σ is shared between the peak and the auxiliary measurement, and so has
    the weight exp(−d²/4).
    """
    with np.errstate(all="ignore"):
        information = np.nan_to_num(np.diag(model.fisher(null)[0]))
    found = {}
    for index, grid in observed_landscape(model).grids.items():
        weights = np.exp(-information[index] * (grid.values - null[index]) ** 2 / 4)
        steps = np.diff(grid.turned) * np.sqrt(weights[1:] * weights[:-1])
        if steps.sum() > MIN_FREE_TURN:
            found[index] = (grid.values, np.append(0.0, np.cumsum(steps)))
    return found


def _at_distance(profile: Profile, null: Array, held: dict[str, Array]) -> Array:
    """For each set of ``held`` values, the point whose signal is as significant as the data's."""
    model = profile.model
    value = null[profile.index]
    asimov = model.expected(null)

    def fit(signal: Array | float) -> tuple[Array, Array]:
        fits = minimise(
            model,
            asimov,
            fix={**held, profile.name: np.clip(signal, *profile.bounds)},
            start=null,
            tolerance=ROUGH_TOLERANCE,
            evaluations=ROUGH_EVALUATIONS,
        )
        return fits.x, fits.nll

    _, base = fit(value)
    tried = []

    def is_too_weak(log_factor: Array) -> Array:
        tried.append(fit(value + (profile.estimate - value) * np.exp(log_factor)))
        with np.errstate(invalid="ignore"):
            return 2 * (tried[-1][1] - base) < profile.t(value)

    widest = np.full(len(base), math.log(SIGNAL_REACH))
    bisect(is_too_weak, -widest, widest, steps=BISECTIONS)
    x, nll = tried[-1]
    return x[np.isfinite(nll)]
