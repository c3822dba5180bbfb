"""A whole model: its parameters, channels, constraints and formulas."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hepinfer.errors import InputError
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification.shapes import (
    ShapeChannel,
)
from hepinfer.model.specification.templates import (
    Channel,
    Sample,
)
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula
    from hepinfer.model.priors import Prior
    from hepinfer.model.regression.description import RegressionDescription
    from hepinfer.model.term import Term

# Over five times the bins of the largest published likelihoods.
MAX_BINS = 1_000_000


# Over five times their parameters.
MAX_PARAMETERS = 20_000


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
