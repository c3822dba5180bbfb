"""Weighted data: sums that estimate parameters as a likelihood does, but have other errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.edges import Edges
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.building import channel_term, histogrammed
from hepinfer.model.specification import ShapeChannel, Specification
from hepinfer.model.term import BinnedTerm, SingleEvents, Term
from hepinfer.numerics.arrays import Array

# A Newton step keeps this share of the positive events' curvature, and so a finite length.
LEAST_CURVATURE = 0.02
# Second derivatives are differences over 10⁻⁴/√w of an error: a third of it at this weight.
LEAST_WEIGHT = 1e-7


def weighted_term(channel: ShapeChannel, spec: Specification) -> Term:
    """The term of a weighted ``channel``, with the formulas and parameters of ``spec``."""
    if channel.sweights is not None:
        raise InputError(
            f"The sWeights of channel {channel.name!r} are not yet fitted. Use `hepinfer.load`."
        )
    _check_scale(channel)
    if channel.variances is None:
        return WeightedEvents(channel, lambda part: channel_term(part, spec))
    return WeightedBins(cast(BinnedShapes, channel_term(channel, spec)), channel.variances)


def _check_scale(channel: ShapeChannel) -> None:
    """Refuse weights so small that the steps and tolerances of a fit exceed its errors."""
    sums = channel.observed if channel.weights is None else channel.weights
    squares = sums**2 if channel.variances is None else channel.variances
    total = np.abs(sums).sum()
    if squares.sum() < LEAST_WEIGHT * total:
        raise InputError(
            f"The weights of channel {channel.name!r} are about {squares.sum() / total:.1g}, too "
            "small for a precise fit. Bring them near 1 with the source's 'scale'."
        )


def weighted_histogram(channel: ShapeChannel, term: Term, count: int | None) -> ShapeChannel:
    """`histogrammed` for a ``channel`` of weighted events, whose bins get the variances Σw²."""
    weights = channel.weights
    assert weights is not None
    positive = cast(WeightedEvents, term).positive
    bare = replace(channel, weights=None, fitted_weights=None, rows=None)
    sums = histogrammed(replace(bare, multiplicities=weights), positive, count)
    squares = histogrammed(replace(bare, multiplicities=weights**2), positive, count)
    return replace(sums, variances=squares.observed)


class _Weighted(Term):
    """What no weighted term can do, since nothing describes the distribution of its weights."""

    weighted = True
    channel_name: str

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        self._refuse("toys")

    def observing(self, data: Array) -> Term:
        self._refuse("expected or replaced data")

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(
            f"Channel {self.channel_name!r} has weighted data, and the model does not say which "
            f"weights {what} would have. Fit weighted simulation in its place, or if all weights "
            "are 0 or 1, give them as 'cut'."
        )


class SumsOfWeights(_Weighted, BinnedTerm):
    """Poisson's ln L of the sums of weights in bins, whose ``variances`` are Σw²."""

    variances: Array

    def fluctuations(self, x: Array) -> tuple[Array, Array]:
        rates, slopes = (each[0] for each in self.jacobian(x[None]))
        filled = (self.variances > 0) & (rates > 0)
        variances = self.variances[filled]
        rows = slopes[filled] * (np.sqrt(variances) / rates[filled])[:, None]
        return rows, np.maximum(self.observed[filled] ** 2 / variances, 1.0)


class WeightedBins(SumsOfWeights, BinnedShapes):
    """The sums of weights in the bins of one variable."""

    def __init__(self, plain: BinnedShapes, variances: Array) -> None:
        BinnedShapes.__init__(self, plain.spectrum, plain.edges, plain.observed)
        self.channel_name = plain.spectrum.name
        self.variances = variances


class WeightedEvents(_Weighted):
    """Σ wᵢ ln f(xᵢ) − ∫f for weights of either sign.

    The sum is linear in the weights. So the positive and the negative events each get an ordinary
    term, which may condense them, and the second is subtracted.

    Parameters
    ----------
    channel
        An unbinned channel with ``weights``.
    build
        Makes the term of a channel without them.

    Attributes
    ----------
    positive
        The term of the events of positive weight.
    """

    def __init__(self, channel: ShapeChannel, build: Callable[[ShapeChannel], Term]) -> None:
        weights = channel.weights
        assert weights is not None
        self.channel_name = channel.name
        self._events = np.column_stack([channel.observed, weights])
        self._fitted = channel.fitted_weights

        def part(chosen: Array) -> Term:
            events = channel.observed[chosen]
            sizes = np.abs(weights[chosen])
            return build(replace(channel, observed=events, multiplicities=sizes, weights=None))

        self.positive = part(weights > 0)
        self._negative = part(weights < 0) if (weights < 0).any() else None
        self.observed = self.positive.observed
        if self._negative is not None:
            self.observed = np.vstack([self.observed, _negated(self._negative.observed)])
        self.names = self.positive.names
        self.blinded = self.positive.blinded
        self.quick = self.positive.quick
        self.costly = self.positive.costly
        self.has_vetoes = self.positive.has_vetoes

    @property
    def nonlinear(self) -> tuple[str, ...]:
        return self.positive.nonlinear

    @property
    def single_events(self) -> SingleEvents:
        return SingleEvents(self._events[:, :-1], self._events[:, -1])

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return self._signed(lambda term, own: (term.log_likelihood(x, own),), data)[0]

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        value, gradient = self._signed(lambda term, own: term.gradient(x, own), data)
        return value, gradient

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        def both(term: Term, own: Array) -> tuple[Array, ...]:
            value, gradient, matrix = term.curvature(x, own)
            is_positive_part = own.shape[1] > 0 and term is self.positive
            return value, gradient, matrix, matrix * is_positive_part

        value, gradient, signed, positive = self._signed(both, data)
        if self._negative is None:
            return value, gradient, signed
        usable = _exceeds(signed, LEAST_CURVATURE * positive)
        return value, gradient, np.where(usable[:, None, None], signed, positive)

    def gradient_table(self, x: Array, data: Array) -> tuple[Array, Array]:
        value, gradient = self._signed(lambda term, own: term.gradient_table(x, own), data)
        return value, gradient

    @np.errstate(invalid="ignore")
    def _signed(self, evaluate: Callable[[Term, Array], Any], data: Array) -> list[Array]:
        """What ``evaluate`` gives for data of both signs. Its first result is ln L."""
        if self._negative is None or not (data[:, :, -1] < 0).any():
            return list(evaluate(self.positive, data))
        added = evaluate(self.positive, _positive_rows(data))
        removed = evaluate(self._negative, _positive_rows(_negated(data)))
        # Each of the two holds −∫f, and the sum needs it once.
        without_events = evaluate(self._negative, data[:, :0])
        found = [a - b + c for a, b, c in zip(added, removed, without_events, strict=True)]
        found[0] = np.where(np.isfinite(found[0]), found[0], -np.inf)
        return found

    def scores(self, x: Array, data: Array) -> Array:
        return self.positive.scores(x, data)

    def fluctuations(self, x: Array) -> tuple[Array, Array]:
        scores = self.scores(x, self._events)
        rows = scores * self._events[:, -1:]
        if self._fitted is not None:
            # An event also moves the estimates behind all weights, and through them the gradient.
            response = self._fitted.slopes.T @ scores
            rows += self._fitted.shifts @ response
            rows = np.vstack([rows, self._fitted.others @ response])
        is_event = np.arange(len(rows)) < len(scores)
        return rows, np.where(is_event, 1.0, np.inf)

    def expected(self, x: Array) -> Array:
        return self.positive.expected(x)

    def describe(self) -> str:
        return f"Weighted events of {self.channel_name}"

    def with_barrier(self, data: Array, strength: float) -> Array:
        return self.positive.with_barrier(data, strength)

    def linearised_edges(self, x: Array, data: Array) -> Edges:
        return self.positive.linearised_edges(x, data)

    def collapsed(self, x: Array, start: Array, low: Array) -> Array:
        runs_away = np.array([self._runs_away(point, point != low) for point in x], dtype=bool)
        return self.positive.collapsed(x, start, low) | runs_away

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        if self._runs_away(x, low < high):
            raise NoAnswerError(
                f"The fit of channel {self.channel_name!r} gains without end by driving the "
                "density to 0 at an event of negative weight. Narrow the range to where the "
                "weights add up to more than 0, or bound or fix the shape's parameters."
            )
        self.positive.check_maximum(x, _positive_rows(data), low, high)

    @np.errstate(all="ignore")
    def _runs_away(self, x: Array, movable: Array) -> bool:
        """Whether one negative event bends ln L more than all positive ones together."""
        if self._negative is None:
            return False
        negative = self._negative.observed
        upwards = (negative[:, -1:] * self.scores(x, negative) ** 2).max(axis=0)
        downwards = self.positive.curvature_diagonal(x[None], self.positive.observed[None])[0]
        return bool((upwards > downwards)[movable].any())


def _negated(data: Array) -> Array:
    return np.concatenate([data[..., :-1], -data[..., -1:]], axis=-1)


def _positive_rows(data: Array) -> Array:
    """The data sets without their negative weights."""
    kept = data[:, (data[:, :, -1] > 0).any(axis=0)]
    kept[:, :, -1] = np.maximum(kept[:, :, -1], 0.0)
    return kept


@np.errstate(invalid="ignore")
def _exceeds(first: Array, second: Array) -> Array:
    """For which of K pairs of matrices the difference has no negative eigenvalue."""
    if not first.shape[1]:
        return np.ones(len(first), dtype=bool)
    diagonal = np.diagonal(second, axis1=1, axis2=2)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    difference = (first - second) / scale[:, :, None] / scale[:, None]
    difference = np.where(np.isfinite(difference), difference, -1.0)
    return np.asarray(np.linalg.eigvalsh(difference)[:, 0] > -np.finfo(np.float32).eps)
