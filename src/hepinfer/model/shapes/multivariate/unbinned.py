"""Joint densities and templates as an extended unbinned likelihood."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.formula import Formula
from hepinfer.model.shapes.existence import spikes
from hepinfer.model.shapes.likelihood import PIECE, pieces, zeros
from hepinfer.model.shapes.multivariate.areas import Columns
from hepinfer.model.shapes.multivariate.checked_summary import CheckedSummary, checked_summary
from hepinfer.model.shapes.multivariate.events import Block, EventDensity, Sums
from hepinfer.model.shapes.multivariate.factors import windows_of
from hepinfer.model.shapes.multivariate.panels import split
from hepinfer.model.shapes.multivariate.sampling import Sampler, uniform_in
from hepinfer.model.shapes.prediction import PredictedEvents
from hepinfer.model.shapes.spectrum import Component
from hepinfer.model.specification import ShapeChannel
from hepinfer.model.specification.shapes import Probes, Quantity
from hepinfer.model.term import SingleEvents
from hepinfer.numerics.arrays import Array, doubles

# The panels of Asimov data are halved while a shape's area is off by more than this.
_WANTED_ASIMOV_ERROR = 1e-6
# It is refused beyond this, which would shift a fit of 10⁴ events by 0.01σ.
_LARGEST_ASIMOV_ERROR = 1e-4
# Each evaluation at so many rows takes about a twentieth of a second.
_MOST_ASIMOV_ROWS = 400_000


class UnbinnedMultivariate(EventDensity):
    """Single events: ln L = Σ wᵢ ln f(xᵢ | cᵢ) − ν, for variables x and conditional columns c.

    A data set has a row for each event, with its observables and then its weight. Weight 0 pads,
    and Asimov data is a quadrature rule. A large observed sample is summed through a summary.

    Attributes
    ----------
    events, multiplicities
        The observed rows, and how many events each stands for; ``None`` if one.
    """

    def __init__(
        self, channel: ShapeChannel, formulas: Mapping[str, Formula], probes: Probes
    ) -> None:
        super().__init__(channel, formulas, probes)
        self.multiplicities = weights = channel.multiplicities
        weights = np.ones(len(channel.observed)) if weights is None else weights
        self.observed = doubles(np.column_stack([channel.observed, weights]))
        self.events = self.observed[:, :-1]
        self._positive = not channel.samples and all(shape.positive for shape in self.shapes)

    @property
    def count(self) -> float:
        """The number of observed events."""
        return float(self.observed[:, -1].sum())

    @property
    def single_events(self) -> SingleEvents:
        return SingleEvents(self.events, self.multiplicities)

    def observing(self, data: Array) -> UnbinnedMultivariate:
        term = copy.copy(self)
        term.observed = doubles(data)
        term.events = term.observed[:, :-1]
        term.multiplicities = term.observed[:, -1]
        term.blinded = ()
        vars(term).pop("_summary", None)
        vars(term).pop("_observed_blocks", None)
        return term

    @np.errstate(all="ignore")
    def scores(self, x: Array, data: Array) -> Array:
        """∂ ln f for each row, shape (N, p); 0 for a row without weight.

        Parameters
        ----------
        x, data
            One point and one data set, each with or without a leading axis.
        """
        rows = data.reshape(-1, data.shape[-1])
        scores = np.zeros((len(rows), len(self.names)))
        for first in range(0, len(rows), PIECE):
            own = rows[first : first + PIECE]
            found = self.predict(x.reshape(1, -1), self.columns_of(own[None]), sloped=True)
            ratios = (found.slopes()[0] / found.events()).T
            scores[first : first + PIECE] = np.where(own[:, -1:] != 0, ratios, 0.0)
        return scores

    @np.errstate(all="ignore")
    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        is_observed = self._is_observed(data)
        if is_observed and self._summary is not None:
            return self._summarised_sums(x, self._summary, order)
        if is_observed:
            return self._observed_sums(x, order)
        data = data if data.shape[1] else self._padding(1, 1)
        found = zeros(x, order)
        for rows, own in pieces(x, data, data.shape[1]):
            self._add_sums(x[rows], self.blocks_of(own), order, _views(found, rows))
        return found

    def _is_observed(self, data: Array) -> bool:
        if data.shape != (1, *self.observed.shape) or not data.size:
            return False
        is_view = data.ctypes.data == self.observed.ctypes.data and data.flags.c_contiguous
        return is_view or np.array_equal(data[0], self.observed)

    @functools.cached_property
    def _observed_blocks(self) -> list[Block]:
        return list(self.blocks_of(self.observed[None]))

    def _observed_sums(self, x: Array, order: int) -> Sums:
        """`derivatives` from every observed event."""
        found = zeros(x, order)
        for rows, _ in pieces(x, x, len(self.observed)):
            self._add_sums(x[rows], self._observed_blocks, order, _views(found, rows))
        return found

    def _summarised_sums(self, x: Array, summary: CheckedSummary, order: int) -> Sums:
        """`derivatives` from the summary, and from the events at the points where that fails."""
        found = zeros(x, order)
        errors = np.empty(len(x))
        for rows, _ in pieces(x, x, len(summary.rows)):
            own = _views(found, rows)
            predicted, errors[rows] = summary.add_sums(x[rows], order, own)
            self._complete(x[rows], predicted, order, own)
        failed = summary.fails(x, errors, found[0])
        if failed.any():
            for part, exact in zip(found, self._observed_sums(x[failed], order), strict=True):
                part[failed] = exact
        return found

    def _add_sums(self, x: Array, blocks: Iterable[Block], order: int, sums: Sums) -> None:
        for block in blocks:
            predicted = self.predict(x, block.columns, order > 0, block.constants)
            block.add_sums(predicted, order, sums)
        self._complete(x, predicted, order, sums)

    def _complete(self, x: Array, predicted: PredictedEvents, order: int, sums: Sums) -> None:
        """Subtract the expected events, and rule out the points with a negative density."""
        if predicted.subtract_total(order, sums) or not self._positive:
            value = sums[0]
            doubtful = (predicted.sizes.min(axis=0)[:, 0] < 0) | (not self._positive)
            doubtful &= np.isfinite(value)
            if doubtful.any():
                negative = self.is_negative(x[doubtful], predicted.sizes[:, doubtful])
                value[doubtful] = np.where(negative, -np.inf, value[doubtful])

    @functools.cached_property
    def _summary(self) -> CheckedSummary | None:
        return checked_summary(self, self.observed, self._observed_sums)

    @functools.cached_property
    @np.errstate(all="ignore")
    def _asimov_rule(self) -> tuple[Columns, Array, float]:
        """The nodes and weights of Asimov data, and the largest error in the area of a shape."""
        panels = self.panels
        conditions = self.rule_of_conditions()
        while True:
            places, weights = self.nodes(panels)
            grid = self.grid([p[w > 0] for p, w in zip(places, weights, strict=True)], conditions)
            factors = [*(w[w > 0] for w in weights), conditions[:, -1]]
            volumes = functools.reduce(np.multiply.outer, factors)
            if volumes.size > _MOST_ASIMOV_ROWS * 2 ** len(panels):
                return grid, volumes, 1.0
            shapes = self.predict(self.probe, grid).shapes[: len(self.shapes)]
            error = max((abs(shape[0] @ volumes.ravel() - 1) for shape in shapes), default=0.0)
            if error < _WANTED_ASIMOV_ERROR or volumes.size * 2 ** len(panels) > _MOST_ASIMOV_ROWS:
                return grid, volumes, error
            panels = [split(edges, 2) for edges in panels]

    @np.errstate(all="ignore")
    def expected(self, x: Array) -> Array:
        grid, volumes, error = self._asimov_rule
        if error > _LARGEST_ASIMOV_ERROR:
            raise InputError(
                f"The shapes of channel {self.spectrum.name!r} are too sharp, or have too many "
                "variables, for Asimov data. Use a method with toys, or a profile or Bayesian one."
            )
        batches = pieces(x, x, volumes.size)
        heights = np.concatenate([self.predict(x[rows], grid).events() for rows, _ in batches])
        return self.rows_of(grid, np.maximum(heights, 0).reshape(-1, *volumes.shape) * volumes)

    def _padding(self, count: int, length: int) -> Array:
        """So many data sets of rows without weight, at a place where the density is defined."""
        place = {
            each.name: windows_of(each).nearest(
                np.full((count, length), (each.low + each.high) / 2)
            )
            for each in self.variables
        }
        for i, each in enumerate(self.conditional):
            place[each.name] = self.conditions[0, i] if len(self.conditions) else np.array(1.0)
        return self.rows_of(place, np.zeros((count, length)))

    @np.errstate(all="ignore")
    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        changes = np.flatnonzero((x[1:] != x[:-1]).any(axis=1)) + 1
        toys = [toy for run in np.split(x, changes) for toy in self._toys(run[:1], len(run), rng)]
        padded = self._padding(len(x), max(1, *map(len, toys)))
        for row, toy in zip(padded, toys, strict=True):
            row[: len(toy)] = toy
        return padded

    def _toys(self, x: Array, count: int, rng: np.random.Generator) -> list[Array]:
        """So many toys at one point. Their events are drawn together and then shared out."""
        sizes = self.predict(x, self.columns_of(self._padding(1, 1))).sizes[: len(self.shapes)]
        drawn = []
        for i, size in enumerate(sizes):
            number = rng.poisson(count * max(size.item(), 0.0))
            if number:
                drawn.append(self._from_shape(i, x, self._resampled(number, rng), number, rng))
        negative = any(size.item() < 0 for size in sizes)
        if self.spectrum.templates:
            rates = self.mixture.each_histogram(x)[0].sum(axis=0)
            negative |= bool((rates < 0).any())
            cells = np.arange(len(rates)).repeat(rng.poisson(count * np.maximum(rates, 0)))
            places = uniform_in(cells, self.template_edges, rng)
            own = {each.name: place for each, place in zip(self.variables, places, strict=True)}
            drawn.append(self._resampled(len(cells), rng) | own)
        columns = [
            np.concatenate([[], *(d[each.name] for d in drawn)]) for each in self.observables
        ]
        events = np.column_stack([*columns, np.ones(len(columns[0]))])
        if negative and len(events):
            events = events[rng.random(len(events)) < self._surviving(x, events)]
        counts = rng.multinomial(len(events), np.full(count, 1 / count))
        return np.split(events[rng.permutation(len(events))], np.cumsum(counts)[:-1])

    def _resampled(self, number: int, rng: np.random.Generator) -> dict[str, Array]:
        """The conditional columns of so many of the observed events."""
        if not self.conditional:
            return {}
        conditions = self.known_conditions()
        weights = np.maximum(conditions[:, -1], 0)
        rows = conditions[rng.choice(len(conditions), number, p=weights / weights.sum())]
        return {each.name: rows[:, i] for i, each in enumerate(self.conditional)}

    def _from_shape(
        self, i: int, x: Array, columns: dict[str, Array], number: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        for factor in self.shapes[i].factors:
            columns |= Sampler(factor, self.values_at(x), columns, self.typical).draw(number, rng)
        return columns

    def _surviving(self, x: Array, events: Array) -> Array:
        """The share of the positive samples that the negative ones leave at each event."""
        shares = []
        for first in range(0, len(events), PIECE):
            found = self.predict(x, self.columns_of(events[None, first : first + PIECE]))
            parts = np.array(list(map(np.multiply, found.sizes, found.shapes)))[:, 0]
            shares.append(parts.sum(axis=0) / np.maximum(parts, 0).sum(axis=0))
        return np.concatenate(shares)

    def collapsed(self, x: Array, start: Array, low: Array) -> Array:
        found = np.zeros(len(x), dtype=bool)
        for along in self._peaks:
            found |= spikes(along, self.count, x, start, low)
        return found

    @functools.cached_property
    def _peaks(self) -> list[EventDensity]:
        """For each variable, this term with only the factors that are peaks along it."""
        found: list[EventDensity] = []
        for each in self.variables:
            peaks = tuple(
                Component(c.name, f.shape, self.at_medians(f.arguments), c.size)
                for c, shape in zip(self.spectrum.components, self.shapes, strict=True)
                for f in shape.factors
                if f.shape.peak and f.variables == (each.name,)
            )
            along = copy.copy(self)
            ends = np.array([each.low, each.high])
            along.spectrum = replace(self.spectrum, components=peaks, edges=ends)
            found.append(along)
        return found

    def at_medians(self, quantities: Sequence[Quantity]) -> tuple[Quantity, ...]:
        """Some ``quantities`` with each column at a typical value."""
        medians = {name: float(own[len(own) // 2]) for name, own in self.typical.items()}
        return tuple(with_constants(quantity, medians) for quantity in quantities)


def _views(sums: Sums, rows: slice) -> Sums:
    return sums[0][rows], sums[1][rows], sums[2][rows]


def with_constants(quantity: Quantity, constants: Mapping[str, float]) -> Quantity:
    """A ``quantity`` with some of its names replaced by ``constants``."""
    if isinstance(quantity, str):
        return constants.get(quantity, quantity)
    if not isinstance(quantity, Formula):
        return quantity
    formula = quantity.substituted({name: Formula(repr(at)) for name, at in constants.items()})
    return formula if formula.names else float(formula({}))
