"""Channels of events or counts that a graph of densities predicts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from hepinfer.model.specification.templates import (
    Factor,
    Normalisation,
    Sample,
    modifier_names,
)
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula
    from hepinfer.model.weighting import FittedWeights, Simulation, SourceRows, SWeightRequest

# The chance that so many expected events are all absent from a gap is 10⁻¹¹.
MAX_EVENTS_IN_GAP = 25.0


Quantity: TypeAlias = "float | str | Formula"
"""A number, a formula, or the name of a parameter, a formula or an observable."""


Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Observable:
    """A variable that is measured for each event.

    Attributes
    ----------
    name, label
        What densities and formulas call it, and what plots do.
    low, high
        Its range.
    edges
        The bins of the data, or ``None`` for single events.
    template_edges
        The bins of the channel's templates, if they are not those of the data.
    windows
        The intervals of the range in which events can be; empty if nothing is vetoed.
    conditional
        Whether densities only take it event by event, and none describes its distribution.
    gaps
        Like `ShapeChannel.gaps`, in a channel of several observables.
    """

    name: str
    low: float
    high: float
    label: str = ""
    edges: Array | None = None
    template_edges: Array | None = None
    windows: tuple[Interval, ...] = ()
    conditional: bool = False
    gaps: tuple[Interval, ...] = ()

    @property
    def template_bins(self) -> Array | None:
        """The edges of the templates' bins, if there are any."""
        return self.edges if self.template_edges is None else self.template_edges


@dataclass(frozen=True, eq=False)
class Density:
    """A node in the graph of densities.

    Attributes
    ----------
    kind
        The name of a built-in or plugin shape, or of a way to compose its ``parts``.
    arguments
        The value of each of the shape's arguments.
    settings
        What chooses among the shape's forms and is never fitted, such as a degree.
    parts
        The densities that it is composed of.
    observables
        The variables that it describes; by default the channel's first. A formula or function
        calls the first of them x, and takes the others as arguments.
    name
        What plots call it, if it is a part of another.
    """

    kind: str
    arguments: Mapping[str, Quantity] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    parts: tuple[Density, ...] = ()
    observables: tuple[str, ...] = ()
    name: str = ""

    @property
    def names(self) -> Iterator[str]:
        """Every name in its arguments and those of its parts, with repeats."""
        for quantity in self.arguments.values():
            yield from names_in(quantity)
        for part in self.parts:
            yield from part.names


@dataclass(frozen=True, eq=False)
class ShapeSample:
    """A process that expects ``size`` × ``modifiers`` events, distributed as its ``density``.

    Attributes
    ----------
    normalisation
        ``"range"`` scales the density to unit area in the channel's range. ``"own"`` takes it as
        it is: a peak has unit area on the whole line, and a formula gives events per unit.
        ``"usual"`` is the second for a peak and the first for any other shape, unless the data
        show that this cannot work; see `hepinfer.fitting.starts`.
    signal
        Whether a parameter of interest scales it, so that the data may not hold it.
    simulation
        Events that determine its shape, until a transform has made a constraint of them.
    """

    name: str
    density: Density
    size: Quantity = 1.0
    modifiers: tuple[Factor | Normalisation, ...] = ()
    normalisation: Literal["usual", "range", "own"] = "usual"
    signal: bool = False
    simulation: Simulation | None = None


@dataclass(frozen=True, eq=False)
class Probes:
    """The parameter values at which a channel's integrals are made accurate.

    Attributes
    ----------
    values
        Equally long columns, whose first row is near the best fit.
    moving
        The parameters that are searched over. The other rows sample their ranges.
    """

    values: Mapping[str, Array]
    moving: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ShapeChannel:
    """Events or counts, and the densities and templates that predict them.

    Attributes
    ----------
    observed
        The counts in the observables' bins or, if `unbinned`, one row for each event with a
        column for each observable. If ``blinded``, zeros or no rows, but for any sidebands.
    shapes, samples
        The processes with a density, and those that are templates in the observables' bins.
    multiplicities
        How many events each row stands for, as in Asimov data; by default one.
    weights, variances
        The weight of each event, or Σw² in each bin. Such data need the sandwich covariance.
    sweights, fitted_weights
        The fit that is to give the weights and, once it has, how they depend on it.
    rows
        Where each event is in the input.
    probes
        ``None`` until `hepinfer.fitting.starts.with_starts` has looked at the data.
    gaps
        Stretches of the first observable that a cut on other columns has emptied. The shapes must
        not expect events there.
    place
        Where the channel was written, for messages.
    blind_windows
        Intervals of the first observable whose data was dropped. While ``blinded``, the channel
        describes the whole range and lacks its data; if not, it describes the sidebands.
    conditions
        The conditional columns of the original events and then their weights, once ``observed``
        no longer holds those.
    """

    name: str
    observables: tuple[Observable, ...]
    observed: Array
    shapes: tuple[ShapeSample, ...]
    samples: tuple[Sample, ...] = ()
    multiplicities: Array | None = None
    blinded: bool = False
    probes: Probes | None = None
    gaps: tuple[Interval, ...] = ()
    place: str = ""
    blind_windows: tuple[Interval, ...] = ()
    conditions: Array | None = None
    weights: Array | None = None
    variances: Array | None = None
    sweights: SWeightRequest | None = None
    fitted_weights: FittedWeights | None = None
    rows: SourceRows | None = None

    @property
    def weighted(self) -> bool:
        """Whether the data are weighted. Weights that are all 1 are none."""
        if self.weights is None:
            return self.variances is not None or self.sweights is not None
        return self.blinded or self.fitted_weights is not None or bool((self.weights != 1).any())

    @property
    def unbinned(self) -> bool:
        """Whether the data are single events."""
        return self.observables[0].edges is None

    @property
    def count(self) -> float:
        """The number of observed events."""
        if not self.unbinned:
            return float(self.observed.sum())
        weights = self.multiplicities
        return float(len(self.observed) if weights is None else weights.sum())

    @property
    def names(self) -> Iterator[str]:
        """Every parameter or formula that the channel uses, with repeats."""
        # Only with several observables can one be an argument in the density of another.
        columns = {each.name for each in self.observables} if len(self.observables) > 1 else set()
        for shape in self.shapes:
            yield from names_in(shape.size)
            yield from (name for name in shape.density.names if name not in columns)
        for shape in self.shapes:
            yield from modifier_names(shape.modifiers)
        for sample in self.samples:
            yield from modifier_names(sample.modifiers)


def names_in(quantity: Quantity) -> tuple[str, ...]:
    """The names that a ``quantity`` depends on directly."""
    if isinstance(quantity, float | int):
        return ()
    return (quantity,) if isinstance(quantity, str) else quantity.names


def default_name(channel: str, sample: str, argument: str) -> str:
    """The parameter that stands for an ``argument`` which a ``sample`` of a ``channel`` omits."""
    return f"{channel}_{sample}_{argument}"
