"""Compares hepinfer's answers with the oracle's. Each check returns a `Fault`, or ``None``.

A default answer is checked through the oracle's p-value at the values that the answer keeps and
rejects. It may not reject what the LHC's construction keeps. It may not keep what that rejects,
unless there are few events and the value is kept with the nuisance parameters known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, xlogy
from scipy.stats import poisson

from minima.draws import POSITIVE, Draw
from minima.likelihood import Likelihood
from minima.oracle import Oracle
from minima.tails import Bracket, Tails

EXACT = 0.01  # in −2 ln L, for the answers that involve no toys
END_TOLERANCE = 1e-4  # as a share of a piece's length, since a wall's profile is a step

TOYS = (250, 2_000, 30_000)  # a disagreement must survive the last of these samples
CLEAR = (2.5, 0.0, -4.0)  # standard errors by which each must agree to end the check
OWN_ERRORS = 4.0  # how far an answer may be off, in the errors that it reports
FORMULAE = ("asymptotic", "profile")
FORMULA_SIGMAS = 0.1  # the manual's accuracy of a formula that the default accepts,
FORMULA_LIMIT = 0.05  # and the same as a share of a limit
TOY_SIGMAS = 0.04  # allows for the oracle's fits, and for errors that are themselves estimates
PROBE_SIGMAS = 0.25  # away from the ends, where no reported error says how well p was known
FEW_EVENTS = 50  # the manual's threshold for discreteness
TABLE_BACKGROUNDS = np.linspace(0, 5, 501)  # Feldman and Cousins' upper end is the largest of these

Pieces = Sequence[tuple[float, float]]
Test = Callable[[int], Bracket]  # a p-value from so many toys


class Fault(NamedTuple):
    found: str
    right: str


def pieces_of(result) -> Pieces:
    """What an interval holds, or what a limit does not exclude."""
    whole = (0.0, result.limit) if result.kind == "limit" else (result.low, result.high)
    return getattr(result, "intervals", None) or [whole]


def contains(pieces: Pieces, value: float) -> bool:
    return any(low <= value <= high for low, high in pieces)


def surely_above(test: Test, level: float) -> Bracket | None:
    """The p-value, if it is above ``level`` beyond doubt."""
    for size, clear in zip(TOYS, CLEAR, strict=True):
        p = test(size)
        if p.low + clear * p.error <= level:
            return None
    return p


def surely_below(test: Test, level: float) -> Bracket | None:
    """The p-value, if it is below ``level`` beyond doubt."""
    for size, clear in zip(TOYS, CLEAR, strict=True):
        p = test(size)
        if p.high - clear * p.error >= level:
            return None
    return p


class Constructions:
    """The LHC's construction for a likelihood, and those that a default may weaken it by."""

    def __init__(self, likelihood: Likelihood, is_counting: bool, rng: np.random.Generator) -> None:
        self.oracle = Oracle(likelihood)
        self.lhc = Tails(self.oracle, rng)
        self.is_counting = is_counting
        self.rng = rng

    @cached_property
    def known(self) -> list[Tails]:
        """At few events: the nuisance parameters held as measured, as fitted, or as at 0."""
        likelihood = self.oracle.likelihood
        if not (self.is_counting and self.oracle.nuisances):
            return []
        if likelihood.counts.min() >= FEW_EVENTS:
            return []
        as_measured = self.oracle.best.copy()
        for index in likelihood.constrained:
            parameter = likelihood.parameters[index]
            as_measured[index] = np.clip(parameter.measured, *parameter.bounds)
        points = [as_measured, self.oracle.best, self.lhc.conditional_fit(0.0)[0]]
        return [Tails(Oracle(likelihood.with_known_nuisances(x)), self.rng) for x in points]

    def all_below(self, test: Callable[[Tails, int], Bracket], level: float) -> Bracket | None:
        """The LHC's p-value, if it and those with known nuisance parameters are below ``level``."""
        p = surely_below(partial(test, self.lhc), level)
        if p and all(surely_below(partial(test, tails), level) for tails in self.known):
            return p
        return None

    def tabulated_p(self, value: float) -> float:
        """For one count of mean μs + b, the largest p-value for b to b + 5, as in the tables."""
        likelihood = self.oracle.likelihood
        if likelihood.bins > 1 or not self.known or value <= self.oracle.best[0]:
            return 0.0
        held = self.known[0]
        points = np.array([held.conditional_fit(x)[0] for x in (0.0, value)])
        background, mean = held.likelihood.expected(points) + TABLE_BACKGROUNDS
        n = np.arange(10 * (mean[-1] + likelihood.counts[0]))[:, None]
        best = np.maximum(n, background)
        statistic = mean - best + xlogy(n, best / mean)
        tail = statistic >= statistic[int(likelihood.counts[0])]
        return float((poisson.pmf(n, mean) * tail).sum(axis=0).max())


class Judge:
    """The right answers for one drawn model."""

    def __init__(self, draw: Draw, rng: np.random.Generator) -> None:
        self.draw = draw
        self.rng = rng
        self.whole = Constructions(draw.likelihood, draw.is_counting, rng)

    @cached_property
    def signal(self) -> Constructions:
        """For limits and significances, which let the signal go from 0 to infinity."""
        poi = self.whole.oracle.likelihood.parameters[0]
        if poi.bounds == POSITIVE:
            return self.whole
        likelihood = self.draw.likelihood.with_poi(bounds=POSITIVE, span=(0, poi.span[1]))
        return Constructions(likelihood, self.draw.is_counting, self.rng)

    def fit(self, result) -> Fault | None:
        """The fit must reach the global minimum, at a value where the profile has it."""
        oracle = self.whole.oracle
        value = result.parameters[result.poi].value
        right = oracle.minimum + oracle.likelihood.constant
        nearby = value + np.array([-1, 0, 1]) * END_TOLERANCE * oracle.likelihood.spans[0] / 100
        if abs(result.twice_nll - right) <= EXACT and oracle.profile(nearby).min() <= EXACT:
            return None
        return Fault(
            f"{value:.5g} with -2 ln L = {result.twice_nll:.3f}",
            f"{oracle.best[0]:.5g} with {right:.3f}",
        )

    def asymptotic_significance(self, result) -> Fault | None:
        q0 = max(self.signal.lhc.conditional_fit(0.0)[1], 0)
        if abs(result.z**2 - q0) <= EXACT:
            return None
        return Fault(f"Z = {result.z:.4f}", f"{math.sqrt(q0):.4f}")

    def profile_interval(self, result) -> Fault | None:
        """The profile must be below the χ² quantile within the pieces, and above it elsewhere."""
        oracle = self.whole.oracle
        pieces = pieces_of(result)
        threshold = ndtri((1 + result.cl) / 2) ** 2
        ends = np.ravel(pieces)
        margins = END_TOLERANCE * np.repeat(np.diff(pieces), 2)
        is_sound = np.isfinite(ends).all()
        if is_sound:
            clear = (abs(oracle.values[:, None] - ends) > margins).all(axis=1)
            beside = np.concatenate([ends - margins, ends + margins])
            values = np.append(oracle.values[clear], beside)
            excess = np.append(oracle.statistic[clear], oracle.profile(beside)) - threshold
            inside = np.array([contains(pieces, value) for value in values])
            is_sound = np.where(inside, excess <= EXACT, excess >= -EXACT).all()
        return None if is_sound else Fault(_show(pieces), _show(oracle.pieces(threshold)))

    def significance(self, result) -> Fault | None:
        slack = FORMULA_SIGMAS if result.method in FORMULAE else TOY_SIGMAS
        own = 0.0 if result.method in FORMULAE else OWN_ERRORS * result.error
        p = None
        if result.z > slack:
            p = surely_above(self.signal.lhc.discovery, ndtr(slack - result.z) + own)
        p = p or self.signal.all_below(Tails.discovery, ndtr(-slack - result.z) - own)
        if p is None:
            return None
        z = max(-ndtri((p.low + p.high) / 2), 0)
        return Fault(f"Z = {result.z:.3f} by {result.method}", f"{z:.3f}, from p = {_show_p(p)}")

    def interval(self, result) -> Fault | None:
        slack = FORMULA_SIGMAS if result.method in FORMULAE else TOY_SIGMAS
        return self._region(result, self.whole, slack, 0.0)

    def limit(self, result) -> Fault | None:
        share = FORMULA_LIMIT if result.method in FORMULAE else 0.0
        return self._region(result, self.signal, TOY_SIGMAS, share)

    def _region(
        self, result, constructions: Constructions, slack: float, share: float
    ) -> Fault | None:
        """Check the pieces of an interval or a limit.

        Each end may be off by its reported errors and by ``share`` of itself, and beyond that the
        p-value by ``slack`` standard deviations.
        """
        pieces = pieces_of(result)
        found = f"{_show(pieces)} ± {result.error:.2g} by {result.method}"
        if not np.isfinite([*np.ravel(pieces), result.error]).all():
            return Fault(found, "finite")
        is_limit = result.kind == "limit"
        statistic = Tails.cls if is_limit else Tails.two_sided
        sides = 1 if is_limit else 2
        sigmas = -ndtri((1 - result.cl) / sides)
        likelihood = constructions.oracle.likelihood

        def rejected(value: float, slack: float) -> Bracket | None:
            level = sides * ndtr(-sigmas - slack)
            p = constructions.all_below(lambda tails, size: statistic(tails, value, size), level)
            return p if p and (is_limit or constructions.tabulated_p(value) < level) else None

        def kept(value: float, slack: float) -> Bracket | None:
            level = sides * ndtr(-sigmas + slack)
            return surely_above(partial(statistic, constructions.lhc, value), level)

        def fault(value: float, p: Bracket, verb: str) -> Fault:
            name = "CLs" if is_limit else "p"
            return Fault(found, f"{verb} {value:.5g}, where {name} = {_show_p(p)}")

        def allowed(value: float) -> bool:
            return likelihood.low[0] <= value <= likelihood.high[0]

        windows = []
        for low, high in pieces:
            for end, outwards in ((low, -1), (high, 1)):
                reach = OWN_ERRORS * result.error + share * abs(end) + END_TOLERANCE * (high - low)
                windows.append((end - reach, end + reach))
                beyond = end + outwards * reach
                if allowed(beyond) and not contains(pieces, beyond) and (p := kept(beyond, slack)):
                    return fault(beyond, p, "keeps")
                # Whole counts make steps in p, so an end may close an island narrower than this.
                window = end + outwards * reach * np.linspace(-1, 1, 9)
                window = np.clip(window, likelihood.low[0], likelihood.high[0])
                if all(rejected(value, slack) for value in window):
                    return fault(
                        window[0], statistic(constructions.lhc, window[0], TOYS[1]), "rejects"
                    )
        for value in _probes(constructions.oracle, pieces):
            if not allowed(value) or contains(windows, value):
                continue
            is_inside = contains(pieces, value)
            if p := (rejected if is_inside else kept)(value, PROBE_SIGMAS):
                return fault(value, p, "rejects" if is_inside else "keeps")
        return None


def _probes(oracle: Oracle, pieces: Pieces) -> Iterator[float]:
    """The valleys and ridges of the profile, and points in each piece, gap and outer side."""
    yield from oracle.valleys
    yield from oracle.ridges
    ends = np.ravel(pieces)
    yield from (ends[:-1] + ends[1:]) / 2
    yield ends[0] - (ends[1] - ends[0]) / 4
    yield ends[-1] + (ends[-1] - ends[-2]) / 4


def _show(pieces: Pieces) -> str:
    return " and ".join(f"[{low:.5g}, {high:.5g}]" for low, high in pieces)


def _show_p(p: Bracket) -> str:
    ties = "" if p.high - p.low < p.error else f" to {p.high:.3g} with ties"
    return f"{p.low:.3g}{ties} ± {p.error:.1g}"
