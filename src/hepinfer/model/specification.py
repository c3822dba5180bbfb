"""The one description of a model that every file format is translated into.

A sample's yield in a bin is ``morphed template × factors × per-bin factors``. Interpolation
belongs to each modifier, so pyhf's, ROOT's and Combine's arithmetic can share a model.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from hepinfer.errors import InputError
from hepinfer.model.parameters import Parameter
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula
    from hepinfer.model.priors import Prior
    from hepinfer.model.term import Term

MAX_BINS = 1_000_000
MAX_PARAMETERS = 20_000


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
    """

    parameter: str
    up: Array
    down: Array
    scale: float = 1.0
    smoothing: float = 1.0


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


@dataclass(frozen=True, eq=False)
class Specification:
    """Everything that defines a model.

    Attributes
    ----------
    parameters
        Every parameter that a channel, term or formula names.
    channels
        Channels made only of templates; they run on the compiled kernel.
    terms
        Every other factor of the likelihood: shapes, unbinned data, regressions.
    pois
        Parameters of interest. Questions concern the first.
    formulas
        Named functions of parameters and of other formulas, usable in a `Factor`.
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
    """

    parameters: tuple[Parameter, ...]
    channels: tuple[Channel, ...] = ()
    terms: tuple[Term, ...] = ()
    pois: tuple[str, ...] = ()
    formulas: Mapping[str, Formula] = field(default_factory=dict)
    priors: tuple[Prior, ...] = ()
    search_over: tuple[str, ...] = ()
    questions: tuple[tuple[str, Mapping[str, Any]], ...] = ()
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    combination_notes: tuple[str, ...] = ()

    def used_names(self) -> set[str]:
        """The parameters and formulas that the channels and terms depend on."""
        used = {*parameter_names(self.channels), *(name for t in self.terms for name in t.names)}
        for name in reversed(formula_order(self.formulas)):
            if name in used:
                used.update(self.formulas[name].names)
        return used


def formula_order(formulas: Mapping[str, Formula]) -> list[str]:
    """The names of the formulas, each after those that it uses."""
    sorter = graphlib.TopologicalSorter({name: f.names for name, f in formulas.items()})
    try:
        return [name for name in sorter.static_order() if name in formulas]
    except graphlib.CycleError as error:
        raise InputError(
            f"Formula {error.args[1][0]!r} depends on itself. Break the loop."
        ) from None


def parameter_names(channels: Sequence[Channel]) -> Iterator[str]:
    """Every name that the channels use, with repeats."""
    for channel in channels:
        yield from filter(None, channel.total_shifts)
        for sample in channel.samples:
            for modifier in sample.modifiers:
                if isinstance(modifier, BinFactors | BinShifts):
                    yield from filter(None, modifier.parameters)
                else:
                    yield modifier.parameter
