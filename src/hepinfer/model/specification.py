"""The one description of a model that every file format is translated into.

It is plain data: nothing here evaluates a likelihood. `hepinfer.model.transforms` changes a
description, and `hepinfer.model.building` turns it into terms.

A template's yield in a bin is ``morphed template × factors × per-bin factors``. Interpolation
belongs to each modifier, so pyhf's, ROOT's and Combine's arithmetic can share a model.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from hepinfer.errors import InputError
from hepinfer.model.parameters import Parameter
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula
    from hepinfer.model.priors import Prior
    from hepinfer.model.regression.description import RegressionDescription
    from hepinfer.model.term import Term
    from hepinfer.model.weighting import FittedWeights, Simulation, SourceRows, SWeightRequest

__all__ = [
    "BinFactors",
    "BinShifts",
    "Channel",
    "Density",
    "Factor",
    "JointConstraint",
    "Normalisation",
    "Observable",
    "Sample",
    "ShapeChannel",
    "ShapeSample",
    "Specification",
    "Variation",
    "names_in",
]

# Over five times the bins of the largest published likelihoods.
MAX_BINS = 1_000_000
# Over five times their parameters.
MAX_PARAMETERS = 20_000
# The chance that so many expected events are all absent from a gap is 10⁻¹¹.
MAX_EVENTS_IN_GAP = 25.0

Quantity: TypeAlias = "float | str | Formula"
"""A number, a formula, or the name of a parameter, a formula or an observable."""
Interval = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Factor:
    """Multiplies a sample by a parameter, or by one of the specification's formulas."""

    parameter: str


@dataclass(frozen=True, slots=True)
class Normalisation:
    """Multiplies a sample by ``up`` at θ = 1 and by ``down`` at θ = −1, exponentially beyond.

    ``polynomial`` joins the two sides with a sixth-order polynomial in |θ| < 1 (pyhf and ROOT,
    code 4). ``exponent`` blends the two exponents in |θ| < 0.5 (Combine's lnN).
    """

    parameter: str
    up: float
    down: float
    interpolation: Literal["polynomial", "exponent"] = "polynomial"


@dataclass(frozen=True, slots=True, eq=False)
class Variation:
    """Morphs a template into the yields ``up`` at x = 1 and ``down`` at x = −1, x = scale·θ.

    Linear outside |x| < ``smoothing``, and a sixth-order polynomial inside (pyhf's code 4p).
    ``up_errors`` and ``down_errors`` are the MC statistical errors of the two, where known. They
    do not enter the likelihood.
    """

    parameter: str
    up: Array
    down: Array
    scale: float = 1.0
    smoothing: float = 1.0
    up_errors: Array | None = None
    down_errors: Array | None = None


@dataclass(frozen=True, slots=True)
class BinFactors:
    """Multiplies each bin by a parameter of its own; ``None`` leaves that bin alone."""

    parameters: tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class BinShifts:
    """Adds θ × the sample's ``errors`` to each bin after morphing; ``None`` skips a bin."""

    parameters: tuple[str | None, ...]


Modifier = Factor | Normalisation | Variation | BinFactors | BinShifts


@dataclass(frozen=True, eq=False)
class Sample:
    """One process in one channel.

    ``errors`` are the MC statistical errors of ``nominal``; they act only through `BinShifts`
    and `Channel.total_shifts`. The rest is Combine's arithmetic: ``log_morph`` applies the
    variations to logarithms, ``floor`` is the least yield of a morphed bin, and ``renormalise``
    scales the morphed template back to the nominal sum.
    """

    name: str
    nominal: Array
    modifiers: tuple[Modifier, ...] = ()
    errors: Array | None = None
    log_morph: bool = False
    floor: float | None = None
    renormalise: bool = False


@dataclass(frozen=True, eq=False)
class Channel:
    """Observed counts and the template samples that predict them.

    ``edges`` is ``None`` for unrolled or unlabelled bins. A parameter in ``total_shifts`` adds
    θ × the quadrature sum of the samples' normalised errors to its bin. A ``blinded`` channel's
    data was never read: ``observed`` is a placeholder. With ``floor_totals``, a negative total is
    raised to 0 in the bins that have no such shift; elsewhere it is impossible.
    """

    name: str
    observed: Array
    samples: tuple[Sample, ...]
    edges: Array | None = None
    label: str = ""
    total_shifts: tuple[str | None, ...] = ()
    blinded: bool = False
    floor_totals: bool = False

    @property
    def names(self) -> Iterator[str]:
        """Every parameter or formula that the channel uses, with repeats."""
        yield from filter(None, self.total_shifts)
        for sample in self.samples:
            yield from modifier_names(sample.modifiers)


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


@dataclass(frozen=True, eq=False)
class JointConstraint:
    """One measurement of several parameters: ``observed ~ N(θ, covariance)``."""

    names: tuple[str, ...]
    observed: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Signal:
    """One member of a family of signals, which `hepinfer.model.transforms.with_signal` adds.

    Attributes
    ----------
    coordinates
        Its place in the family, such as two masses.
    samples
        Its templates, by channel.
    parameters
        Those of their parameters that the rest of the model lacks.
    """

    name: str
    coordinates: Mapping[str, float]
    samples: Mapping[str, tuple[Sample, ...]]
    parameters: tuple[Parameter, ...] = ()


@dataclass(frozen=True, eq=False)
class Specification:
    """Everything that defines a model.

    Attributes
    ----------
    parameters
        Every parameter that a channel, term or formula names.
    channels
        Counts and events, with the templates and densities that predict them.
    terms
        Factors of the likelihood that are code, such as a user's function.
    pois
        Parameters of interest. Questions concern the first.
    formulas
        Named functions of parameters and of other formulas, usable in a `Factor` or `Quantity`.
    priors
        Original priors of Bayesian methods; any other parameter is flat within its range.
    search_over
        Parameters that mean nothing without a signal, such as its mass and width.
    questions
        ``(verb, options)`` pairs for ``hepinfer run``.
    inputs
        Paths or URLs of the files that were read.
    notes
        Things the reader of any result should know about how the input was understood.
    combination_notes
        Notes that apply only once the model is multiplied by another.
    regressions
        Responses in the rows of tables, and how they depend on other columns.
    constraints
        Measurements of several parameters together. That of one is part of its `Parameter`.
    family
        Alternative signals, none of which is in the likelihood yet.
    data_label
        ``"observed"``, or what has taken the place of the observed data in all of the above.
    withheld
        The channels that were blinded before their data was replaced. Plots show no data there.
    """

    parameters: tuple[Parameter, ...]
    channels: tuple[Channel | ShapeChannel, ...] = ()
    terms: tuple[Term, ...] = ()
    pois: tuple[str, ...] = ()
    formulas: Mapping[str, Formula] = field(default_factory=dict)
    priors: tuple[Prior, ...] = ()
    search_over: tuple[str, ...] = ()
    questions: tuple[tuple[str, Mapping[str, Any]], ...] = ()
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    combination_notes: tuple[str, ...] = ()
    regressions: tuple[RegressionDescription, ...] = ()
    constraints: tuple[JointConstraint, ...] = ()
    family: tuple[Signal, ...] = ()
    data_label: str = "observed"
    withheld: tuple[str, ...] = ()

    @property
    def blinded(self) -> tuple[str, ...]:
        """The channels that have no data, since theirs was never read."""
        channels = [channel.name for channel in self.channels if channel.blinded]
        return (*channels, *(name for term in self.terms for name in term.blinded))

    @property
    def has_sidebands(self) -> bool:
        """Whether a channel is blinded only in windows of its variable."""
        return any(channel.blinded and channel.blind_windows for channel in self.shape_channels)

    @property
    def weighted(self) -> bool:
        """Whether some data are weighted, so that ln L is no likelihood."""
        channels = self.shape_channels
        return any(each.weighted for each in channels) or any(t.weighted for t in self.terms)

    @property
    def template_channels(self) -> tuple[Channel, ...]:
        """The channels that are counts predicted by templates alone."""
        return tuple(channel for channel in self.channels if isinstance(channel, Channel))

    @property
    def shape_channels(self) -> tuple[ShapeChannel, ...]:
        """The other channels."""
        return tuple(channel for channel in self.channels if isinstance(channel, ShapeChannel))

    @property
    def constrained(self) -> set[str]:
        """The parameters that have a constraint, single or joint."""
        names = {parameter.name for parameter in self.parameters if parameter.constraint}
        return names.union(*(joint.names for joint in self.constraints))

    @property
    def main_is_templates(self) -> bool:
        """Whether template channels are the only main measurements, whatever the constraints."""
        return not (self.shape_channels or self.regressions or self.terms)

    @property
    def only_templates(self) -> bool:
        """Whether template channels and constraints of single parameters are all there is."""
        return self.main_is_templates and not self.constraints

    @property
    def is_empty(self) -> bool:
        """Whether there is no main measurement."""
        return not (self.channels or self.regressions or self.terms)

    def used_names(self) -> set[str]:
        """The parameters and formulas that the main measurements depend on."""
        direct = [*parameter_names(self.channels), *(name for t in self.terms for name in t.names)]
        direct += [name for regression in self.regressions for name in regression.names]
        return set(names_below(direct, self.formulas))


def names_below(names: Iterable[str], formulas: Mapping[str, Formula]) -> list[str]:
    """The ``names``, each once, and then all that those among the ``formulas`` depend on."""
    found = dict.fromkeys(names)
    for name in reversed(formula_order(formulas)):
        if name in found:
            found.update(dict.fromkeys(formulas[name].names))
    return list(found)


def formula_order(formulas: Mapping[str, Formula]) -> list[str]:
    """The names of the formulas, each after those that it uses."""
    sorter = graphlib.TopologicalSorter({name: f.names for name, f in formulas.items()})
    try:
        return [name for name in sorter.static_order() if name in formulas]
    except graphlib.CycleError as error:
        raise InputError(
            f"Formula {error.args[1][0]!r} depends on itself. Break the loop."
        ) from None


def parameter_names(channels: Sequence[Channel | ShapeChannel]) -> Iterator[str]:
    """Every parameter or formula that the ``channels`` use, with repeats."""
    for channel in channels:
        yield from channel.names


def modifier_names(modifiers: Iterable[Modifier]) -> Iterator[str]:
    """Every parameter or formula that the ``modifiers`` use, with repeats."""
    for modifier in modifiers:
        if isinstance(modifier, BinFactors | BinShifts):
            yield from filter(None, modifier.parameters)
        else:
            yield modifier.parameter


def names_in(quantity: Quantity) -> tuple[str, ...]:
    """The names that a ``quantity`` depends on directly."""
    if isinstance(quantity, float | int):
        return ()
    return (quantity,) if isinstance(quantity, str) else quantity.names


def default_name(channel: str, sample: str, argument: str) -> str:
    """The parameter that stands for an ``argument`` which a ``sample`` of a ``channel`` omits."""
    return f"{channel}_{sample}_{argument}"
