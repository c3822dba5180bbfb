"""The state of a rough fit of one channel, and the small steps that improve it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.fitting.minimise import minimise
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.building import components_of, probes_at, spectrum_of
from hepinfer.model.shapes.sidebands import BinnedSidebands
from hepinfer.model.shapes.spectrum import Component, Spectrum, evaluate
from hepinfer.model.specification import Factor, ShapeChannel, Specification, names_in
from hepinfer.model.specification.shapes import Probes, Quantity
from hepinfer.model.specification.whole import names_below
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

Components = tuple[Component, ...]

# N events are put in 4√N bins, but in enough to show a peak.
FEWEST_BINS = 40
# More bins would slow a fit that only gives start values.
MOST_BINS = 1000
# A rough fit that takes longer is in a valley where it gains little, or against a wall.
MAX_EVALUATIONS = 100
TOLERANCE = 1e-4  # in −ln L
# A start on a bound can leave data unexplained, so it stays this share of its way short of it.
BOUND_CLEARANCE = 0.01
# Newton's method solves a formula of one parameter well within this.
SOLVER_STEPS = 30


class RoughFit:
    """The present value of each parameter of a channel, whose data is put in bins.

    Parameters
    ----------
    channel, spec
        The channel, and the specification that has its parameters and formulas.
    ignored_starts
        Parameters whose start is to be found although one is given.

    Attributes
    ----------
    free
        The factors and the parameters of shapes and yields that are neither fixed nor constrained.
    given
        Those of them whose start stands. The others are `guessed`.
    unset
        The guessed parameters that no step has given a value yet.
    peaks, backgrounds
        The components that are peaks or depend on the signal's parameters, and the others.
    redundant, self_scaled
        The parameters that are held because something else sets the scale, and the components
        whose formula sets its own.
    """

    def __init__(
        self, channel: ShapeChannel, spec: Specification, ignored_starts: Collection[str] = ()
    ) -> None:
        self.channel = channel
        self.spec = spec
        self.span = (channel.observables[0].low, channel.observables[0].high)
        self.components = components_of(channel, spec.formulas)
        of_signal = {*spec.pois, *spec.search_over}
        self.peaks = tuple(
            c for c in self.components if c.shape.peak or of_signal.intersection(c.shape_names)
        )
        self.backgrounds = tuple(c for c in self.components if c not in self.peaks)

        declared = {parameter.name: parameter for parameter in spec.parameters}
        used = names_below(channel.names, spec.formulas)
        self.parameters = {name: declared[name] for name in used if name in declared}
        self.values = {name: parameter.start for name, parameter in self.parameters.items()}
        factors = _factors(channel)
        adjustable = factors.union(*((*names_in(c.size), *c.shape_names) for c in self.components))
        adjustable -= spec.constrained
        self.free = [
            name
            for name, parameter in self.parameters.items()
            if name in adjustable and not parameter.fixed
        ]
        self.given = [
            name
            for name in self.free
            if name in factors or not (declared[name].start_is_guess or name in ignored_starts)
        ]
        self.unset = self.guessed
        self._forget_starts([name for name in ignored_starts if name not in factors])

        self.redundant: list[str] = []
        self.self_scaled: list[str] = []
        self.notes: list[str] = []
        self.edges, self.counts = self._histogram()

    def _forget_starts(self, names: Collection[str]) -> None:
        for component in self.components:
            for argument, slot in zip(component.arguments, component.shape.slots, strict=True):
                if isinstance(argument, str) and argument in names:
                    self.values[argument] = float(np.clip(slot.start, *self.bounds(argument)))

    def _histogram(self) -> tuple[Array, Array]:
        channel = self.channel
        edges = channel.observables[0].edges
        if edges is not None:
            return edges, channel.observed
        count = int(np.clip(4 * math.sqrt(channel.count), FEWEST_BINS, MOST_BINS))
        spectrum = self.spectrum(())
        # NumPy is much quicker with equal bins that it is given by their number.
        bins = spectrum.even_edges(count) if spectrum.windows or spectrum.blind else count
        events = channel.observed[:, 0]
        weights = channel.multiplicities if channel.weights is None else channel.weights
        counts, edges = np.histogram(events, bins, self.span, weights=weights)
        return edges, np.maximum(counts, 0)  # negative weights can leave less than nothing

    @property
    def guessed(self) -> list[str]:
        """The free parameters whose start this fit sets."""
        return [name for name in self.free if name not in self.given]

    def bounds(self, name: str) -> tuple[float, float]:
        """The range of the parameter of this ``name``."""
        return self.parameters[name].low, self.parameters[name].high

    @np.errstate(all="ignore")
    def reach(self, quantity: Quantity, name: str) -> tuple[float, float]:
        """The least and most that a ``quantity`` is while the parameter ``name`` moves."""
        low, high = self.bounds(name)
        values = {each: np.full((3, 1), self.values[each]) for each in names_in(quantity)}
        values[name] = np.array([[low], [self.values[name]], [high]])
        found = evaluate(quantity, values, 3)[0][:, 0]
        steps = np.diff(found)
        if (steps >= 0).all() or (steps <= 0).all():
            return float(found.min()), float(found.max())
        return -math.inf, math.inf  # it turns round, or is not defined at a bound

    def probes(self) -> Probes:
        """The present values, and a grid over the search range."""
        searched = {name: self.bounds(name) for name in self.spec.search_over if name in self.free}
        return probes_at(self.values, searched)

    def spectrum(self, components: Components) -> Spectrum:
        """The templates with these ``components``."""
        return spectrum_of(self.channel, components, self.spec.formulas, self.probes())

    def term(self, components: Components, *, rough: bool = False) -> BinnedShapes:
        """The binned likelihood of the templates and ``components``; see `Spectrum.rough`."""
        spectrum = replace(self.spectrum(components), rough=rough)
        kind = BinnedSidebands if spectrum.blind else BinnedShapes
        return kind(spectrum, self.edges, self.counts)

    def point(self, term: Term, values: Mapping[str, float] | None = None) -> Array:
        """The present or other ``values`` as one point of a ``term``."""
        return np.array([[(values or self.values)[name] for name in term.names]])

    def expected(self, components: Components) -> Array:
        """The events of the templates and these ``components`` in each bin."""
        if not (components or self.channel.samples):
            return np.zeros(len(self.counts))
        term = self.term(components)
        return term.rates(self.point(term))[0]

    def events_between(self, low: float, high: float) -> float:
        """The events that all samples expect from ``low`` to ``high``."""
        edges = np.union1d(self.edges, [low, high])
        spectrum = replace(self.spectrum(self.components), rough=True)
        term = BinnedShapes(spectrum, edges, np.zeros(len(edges) - 1))
        inside = (edges[:-1] >= low) & (edges[1:] <= high)
        return float(term.rates(self.point(term))[0, inside].sum())

    def nll(self, components: Components | None = None) -> float:
        """−ln L of the whole channel, or of the templates and these ``components`` alone."""
        term = self.term(components or self.components)
        return -float(term.log_likelihood(self.point(term), term.observed[None])[0])

    def model(self, term: Term) -> Model:
        """A ``term`` as a model that starts at the present values."""
        parameters = tuple(
            Parameter(name, self.values[name], *self.bounds(name))
            if name in self.free
            else Parameter(name, self.values[name], fixed=True)
            for name in term.names
        )
        return Model(Specification(parameters, terms=(term,)))

    def improve(self, components: Components) -> None:
        """Fit the templates and these ``components`` alone to the data."""
        if not (components or self.channel.samples):
            return
        model = self.model(self.term(components))
        if model.free.any() and np.isfinite(model.log_likelihood(model.start)[0]):
            self.move(model, minimise(model, tolerance=TOLERANCE, evaluations=MAX_EVALUATIONS).x[0])

    def move(self, model: Model, x: Array) -> None:
        """Take on the point ``x`` of a `model` if it is possible, but stay off the bounds."""
        on_bound = (x <= model.low) | (x >= model.high)
        x = np.where(on_bound, x + BOUND_CLEARANCE * (model.start - x), x)
        if np.isfinite(model.log_likelihood(x)[0]):
            self.values.update(zip(model.names, x.tolist(), strict=True))

    def solve(self, quantity: Quantity, target: float) -> None:
        """Bring a ``quantity`` to a ``target`` through the first of its `unset` parameters."""
        names = names_in(quantity)
        name = next((name for name in names if name in self.unset), None)
        if name is None:
            return
        self.unset.remove(name)
        for _ in range(1 if isinstance(quantity, str) else SOLVER_STEPS):
            value, slopes = self._evaluate(quantity)
            with np.errstate(all="ignore"):
                moved = self.values[name] + (target - value) / slopes[names.index(name)]
            if np.isfinite(moved).all():
                self.values[name] = np.clip(moved, *self.bounds(name)).item()

    def value(self, quantity: Quantity) -> float:
        """The present value of a ``quantity``."""
        return float(self._evaluate(quantity)[0].item())

    def slope(self, quantity: Quantity, name: str) -> float:
        """The present derivative of a ``quantity`` by the parameter of this ``name``."""
        slopes = dict(zip(names_in(quantity), self._evaluate(quantity)[1], strict=True))
        return float(np.ravel(slopes.get(name, 0.0))[0])

    def _evaluate(self, quantity: Quantity) -> tuple[Array, Sequence[Array]]:
        values = {name: np.full((1, 1), self.values[name]) for name in names_in(quantity)}
        return evaluate(quantity, values, 1)


def _factors(channel: ShapeChannel) -> set[str]:
    modifiers = [modifier for sample in channel.samples for modifier in sample.modifiers]
    modifiers += [modifier for shape in channel.shapes for modifier in shape.modifiers]
    return {modifier.parameter for modifier in modifiers if isinstance(modifier, Factor)}
