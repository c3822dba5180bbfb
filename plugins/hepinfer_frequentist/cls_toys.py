"""Toys for CLs: where they are aimed, and the ratio of their two tails.

The statistic is q̃. Under each hypothesis the nuisance parameters have their conditional fits to
the observed data, and auxiliary measurements fluctuate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Data, Model
from hepinfer.numerics import Array, falls_to, log_poisson
from hepinfer.toys import Batch, Proposal, Toys, at_least
from hepinfer_frequentist.held import allows_no_signal
from hepinfer_frequentist.hypothesis import no_asimov, tested_range
from hepinfer_frequentist.interpolation import with_middle
from hepinfer_frequentist.limit_guide import Guide
from hepinfer_frequentist.options import BandOptions
from hepinfer_frequentist.resampling import resampled_log_sum
from hepinfer_frequentist.toys import RatioTask, pilot_size, point_at, signed_t, weighted_ratios

# The relative error of the limit, unless another is asked for.
PRECISION = 0.01
# In σ. Toys of the background alone reach a smaller deficit often enough by themselves.
LARGE_DEFICIT = 2.0
# Toys aim at this many events more than were seen, so that their mean is above 0 if none were.
SPARE_EVENTS = 0.1
# Data at the edge of a band fit a signal of about this share of its limit's distance from the
# median limit.
BAND_SIGNAL_SHARE = 0.8


@dataclass(frozen=True)
class DeficitProposal(Proposal):
    """A proposal with one more share of toys, whose mean counts are ``rates``.

    No parameter point need predict those. Their auxiliary data come from the first source. The
    main measurement must be one term of Poisson bins.
    """

    rates: Array

    def draw(self, model: Model, size: int, rng: np.random.Generator) -> tuple[Array, Data]:
        """Each toy's source, and the toys.

        Parameters
        ----------
        model, size, rng
            As for `Proposal.draw`.
        """
        count = len(self.sources)
        shares = rng.integers(count + 1, size=size)
        origins = self.sources[shares % count]
        data = model.simulate(origins, rng)
        is_deficit = shares == count
        data.parts[0][is_deficit] = rng.poisson(self.rates, (is_deficit.sum(), len(self.rates)))
        return origins, data

    def _log_components(self, model: Model, data: Data, of_sources: Array) -> Array:
        of_counts = log_poisson(data.parts[0], self.rates).sum(axis=1)
        first = np.tile(self.sources[0], (len(data), 1))
        of_deficit = model.auxiliary.derivatives(first, data.auxiliary)[0] + of_counts
        joints = zip(model.terms[1:], model.columns[1:], data.parts[1:], strict=True)
        for term, columns, part in joints:
            of_deficit += term.log_likelihood(first[:, columns], part)
        return np.vstack([of_sources, of_deficit])


class ClsToys:
    """Draws the toys of one limit. The last log weight of each is that of the background alone.

    Parameters
    ----------
    toys
        Runs the batches, on a model whose signal cannot be negative.
    options
        The level and the precision.

    Attributes
    ----------
    level
        The CLs below which a signal is excluded.
    null
        The parameters without a signal.
    pilot
        The toys of a first round.
    top
        The largest signal in the parameter's range.
    """

    def __init__(self, toys: Toys, options: BandOptions) -> None:
        self.toys = toys
        self.model: Model = toys.shared
        self.cl = options.cl
        self.level = 1 - options.cl
        self.precision = options.precision or PRECISION
        self.profile = Profile(self.model)
        self.null = point_at(self.profile, 0.0)
        if not allows_no_signal(self.model, self.null):
            raise NoAnswerError(
                "Without a signal some yield is negative, so CLs has no background to compare "
                "with. Check the backgrounds and the fixed parameters, or use `interval`."
            )
        self.pilot = pilot_size(self.model, self.precision)
        self.top = self.profile.bounds[1]
        self.guide = Guide(self.profile, self.cl)

    def draw_observed(self, values: Array, size: int, origin: float) -> Batch:
        """Toys that reach the data's statistic under both hypotheses.

        Parameters
        ----------
        values
            The two signals that are tested.
        size
            The number of toys.
        origin
            The allowed signal in whose valley of the profile they lie.
        """
        tested = values[0]
        like_data = self._like_data
        edge = self._nearest_point(tested, like_data[self.profile.index])
        sources = [self.null, like_data, edge, edge, point_at(self.profile, tested)]
        if origin > self.profile.estimate:  # above another valley, both tails count
            mirrored = float(np.clip(2 * tested - origin, self.profile.estimate, self.top))
            sources += [point_at(self.profile, origin), point_at(self.profile, mirrored)]
        proposal = Proposal(np.array(sources))
        if (rates := self._deficit_rates(tested)) is not None:
            proposal = DeficitProposal(proposal.sources, rates)
        sample = self._draw(proposal, values, with_middle(values), size)
        observed = signed_t(self.profile, tested)
        if math.isfinite(observed) and not at_least(sample["t"][:, 0], observed).any():
            raise NoAnswerError(
                "No toy has a deficit as large as the data's, even among those aimed at it. "
                "Check the background with `gof`, or use --method asymptotic."
            )
        return sample

    def draw_expected(self, values: Array, size: int, origin: float) -> Batch:
        """Toys that reach the edges of the expected bands under both hypotheses.

        Parameters
        ----------
        values
            The signals that are tested, rising.
        size
            The number of toys.
        origin
            A signal below them that all bands allow.
        """
        median = values[len(values) // 2]
        sources = [self.null for _ in values]
        for value in values:
            fitted = origin + BAND_SIGNAL_SHARE * (value - median)
            sources.append(self._nearest_point(value, fitted))
        sources.append(point_at(self.profile, median))
        return self._draw(Proposal(np.array(sources)), values, values, size)

    def _draw(self, proposal: Proposal, values: Array, weighted_to: Array, size: int) -> Batch:
        points = [point_at(self.profile, value) for value in weighted_to]
        task = RatioTask(proposal, tuple(values.tolist()), np.array([*points, self.null]))
        return self.toys.draw(weighted_ratios, task, size)

    @cached_property
    def _like_data(self) -> Array:
        """The best fit; for a deficit it has a negative signal, so that its toys have one too."""
        if self.profile.estimate == 0:
            fit = minimise(tested_range(self.model, signed=True), start=self.null)
            if fit.converged[0]:
                return fit.x[0]
        return self.profile.best.x[0]

    def _nearest_point(self, tested: float, signal: float) -> Array:
        """The point with this ``signal``, or else with none, nearest to the hypothesis ``tested``.

        Its toys fall in that hypothesis's tail with even weights, also where the conditional
        fits with and without a signal are far apart.
        """
        if no_asimov(self.model):
            return self.null
        point = point_at(self.profile, tested)
        held = {self.model.poi: np.array([signal, 0.0])}
        fits = minimise(self.model, self.model.expected(point), fix=held, start=point)
        converged = fits.x[fits.converged]
        return converged[0] if len(converged) else self.null

    def _deficit_rates(self, value: float) -> Array | None:
        """For a large deficit, the background's counts tilted exponentially down to the data's.

        A negative signal cannot always do that, as the first bin to empty stops it.
        """
        if len(self.model.main_terms) > 1 or not self.model.terms[0].poisson_bins:
            return None
        points = np.array([self.null, self.null])
        points[1, self.profile.index] = value
        without, with_signal = self.model.expected(points).parts[0]
        ratios = np.divide(with_signal, without, np.ones_like(without), where=without > 0)
        scores = np.log(np.maximum(ratios, 1))
        seen = self.model.observed.parts[0][0] @ scores + SPARE_EVENTS * scores.max()
        if seen >= without @ scores - LARGE_DEFICIT * math.sqrt(without @ scores**2):
            return None
        tilt = falls_to(lambda k: (without * np.exp(-k * scores)) @ scores, seen)
        return without * np.exp(-tilt * scores)


def log_cls(sample: Batch, t: Array, log_weight: Array, observed: float) -> Array:
    """ln(CLs+b / CLb) at one signal, for each of `RESAMPLINGS`.

    Parameters
    ----------
    sample
        Toys from `ClsToys`.
    t, log_weight
        Their statistics and log weights at that signal.
    observed
        The data's statistic there.
    """
    in_tail = at_least(t, observed)
    with_signal = resampled_log_sum(log_weight, in_tail)
    without = resampled_log_sum(sample["log_weight"][:, -1], in_tail)
    with np.errstate(invalid="ignore"):
        return with_signal - without
