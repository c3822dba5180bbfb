"""A likelihood: terms that share parameters by name, times the constraints."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.building import (
    build_terms,
    described,
    in_bins,
    joint_positions,
    projections,
    shape_term,
)
from hepinfer.model.checks import check
from hepinfer.model.choices import penalties, resolved, value_of
from hepinfer.model.combination import product
from hepinfer.model.data import Data
from hepinfer.model.edges import Edges, joined
from hepinfer.model.linearity import Entangled, entangled
from hepinfer.model.measurements import Measurements
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import Specification
from hepinfer.model.term import Term
from hepinfer.model.transforms import covering
from hepinfer.numerics.arrays import Array, doubles

if TYPE_CHECKING:
    from hepinfer.model.constraints import Auxiliary

__all__ = ["Data", "Measurements", "Model"]


class Model:
    """A likelihood with its observed data, always evaluated in batches.

    Methods take points ``x`` of shape (K, P), or one point of shape (P,), in the order of `names`
    and with fixed parameters included. ``data`` holds one or K data sets and defaults to the
    observed one. Results always have a leading axis. Models never change: the ``with_`` methods
    return new ones, and ``a * b`` is the joint likelihood.

    Attributes
    ----------
    spec
        The description that the model is built from. It alone holds the observed data: `observed`
        and each term's ``observed`` are the same data in the form that fits use.
    start, low, high, free
        Each parameter's start value, its bounds, and whether it is fitted.
    discrete
        The free parameters that choose among functions. `hepinfer.fitting.envelope` fits them.
    """

    def __init__(self, spec: Specification) -> None:
        check(spec)
        self._adopt(resolved(spec))

    def _adopt(self, spec: Specification) -> None:
        self.spec = spec
        vars(self).pop("nonlinear", None)
        vars(self).pop("_entangled", None)
        vars(self).pop("penalties", None)
        self.parameters = tuple(
            replace(p, high=math.inf) if p.high_is_hint and p.name in spec.pois else p
            for p in spec.parameters
        )
        self.names = tuple(p.name for p in self.parameters)
        self._index = {name: i for i, name in enumerate(self.names)}
        self.start = doubles([p.start for p in self.parameters])
        self.low = doubles([p.low for p in self.parameters])
        self.high = doubles([p.high for p in self.parameters])
        self.free = np.array([not p.fixed for p in self.parameters], dtype=bool)
        self.discrete = tuple(p.name for p in self.parameters if p.choices and not p.fixed)

    def __repr__(self) -> str:
        return f"<Model: {self.free.sum()} free parameters, of interest {list(self.spec.pois)}>"

    def __mul__(self, other: Model) -> Model:
        return combine(self, other)

    @property
    def data_label(self) -> str:
        """``"observed"``, or what has taken the place of the observed data."""
        return self.spec.data_label

    @property
    def poi(self) -> str:
        """The name of the parameter of interest that questions concern."""
        if not self.spec.pois:
            raise InputError(
                "The model names no parameter of interest. Give one with --poi. "
                + nearest("", self.names)
            )
        return self.spec.pois[0]

    def index(self, name: str) -> int:
        """The position of the parameter of this ``name``."""
        if name not in self._index:
            raise InputError(f"The model has no parameter {name!r}. {nearest(name, self.names)}")
        return self._index[name]

    @property
    def floating(self) -> tuple[str, ...]:
        """The free parameters, such as a mass, that mean nothing without a signal."""
        return tuple(name for name in self.spec.search_over if self.free[self.index(name)])

    @cached_property
    def nonlinear(self) -> tuple[str, ...]:
        """The free parameters in which the likelihood can have several maxima."""
        declared = {*self.floating, *(name for term in self.terms for name in term.nonlinear)}
        declared.update(self._entangled.searched)
        return tuple(p.name for p in self.parameters if p.name in declared and not p.fixed)

    @cached_property
    def _entangled(self) -> Entangled:
        return entangled(self.spec)

    @cached_property
    def penalties(self) -> dict[str, Array]:
        """For each of the `discrete` parameters, what its values add to −ln L in a fit."""
        return penalties(self.spec) if self.discrete else {}

    def penalty(self, x: Array) -> Array:
        """What fits add to −ln L for the functions that K points ``x`` choose, shape (K,)."""
        total = np.zeros(len(x))
        for name in self.discrete:
            total += self.penalties[name][np.rint(x[:, self.index(name)]).astype(int)]
        return total

    # Kernels load late, so that closed-form answers start quickly.
    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The factors of the likelihood; all template channels together form the first."""
        return build_terms(self.spec)

    @cached_property
    def columns(self) -> tuple[Array, ...]:
        """For each term, the positions of its parameters."""
        return tuple(np.array([self.index(n) for n in t.names], dtype=int) for t in self.terms)

    @cached_property
    def auxiliary(self) -> Auxiliary:
        """The single constraints. Joint ones are terms, and `measurements` has both kinds."""
        from hepinfer.model.constraints import Auxiliary

        return Auxiliary(self.parameters)

    @property
    def measurements(self) -> Measurements:
        """All constraints, single and joint, as independent measurements."""
        joint = joint_positions(self.spec)
        return Measurements(self.spec, self.auxiliary, self._main_positions(), joint)

    @property
    def main_terms(self) -> tuple[Term, ...]:
        """The `terms` that are no constraints."""
        return tuple(self.terms[position] for position in self._main_positions())

    @property
    def main_columns(self) -> tuple[Array, ...]:
        """The `columns` of the `main_terms`."""
        return tuple(self.columns[position] for position in self._main_positions())

    def _main_positions(self) -> list[int]:
        joint = joint_positions(self.spec)
        return [position for position in range(len(self.terms)) if position not in joint]

    @cached_property
    def blinded(self) -> tuple[str, ...]:
        """The channels whose data was never read."""
        return self.spec.blinded

    @cached_property
    def observed(self) -> Data:
        """The observed data. A blinded model has none."""
        if self.blinded:
            raise InputError(
                f"Channel {self.blinded[0]!r} is blinded, and this needs its data. "
                "Ask for expected results with --asimov, or unblind it."
            )
        return Data(tuple(t.observed[None] for t in self.terms), self.auxiliary.observed[None])

    def with_data(self, data: Data, label: str = "replaced") -> Model:
        """The same model with other data in place of the observed.

        Parameters
        ----------
        data
            One data set, as `expected` and `simulate` give it.
        label
            What results call it.
        """
        if len(data) != 1:
            raise InputError(f"A model has one data set, not {len(data)}. Pick one with `take`.")
        pairs = zip(self.terms, data.parts, strict=True)
        terms = tuple(term.observing(part[0]) for term, part in pairs)
        model = copy.copy(self)
        model._adopt(described(self.spec, terms, data.auxiliary[0], label))
        vars(model).pop("auxiliary", None)
        vars(model).update(terms=terms, observed=data, blinded=())
        return model

    def with_spec(self, **changes: Any) -> Model:
        """The same likelihood with ``changes`` to `pois`, `priors`, `search_over` or `notes`."""
        model = copy.copy(self)
        model._adopt(replace(self.spec, **changes))
        return model

    def with_poi(self, name: str) -> Model:
        """The same model, with questions concerning ``name``."""
        self.index(name)
        return self.with_spec(pois=(name, *(poi for poi in self.spec.pois if poi != name)))

    def with_parameters(
        self,
        fix: Mapping[str, float | str] | None = None,
        range: Mapping[str, tuple[float, float]] | None = None,
    ) -> Model:
        """The same model with values to ``fix`` parameters at, or another ``range`` for some."""
        changed: list[Parameter] = list(self.spec.parameters)
        values = {n: value_of(changed[self.index(n)], given) for n, given in (fix or {}).items()}
        for name, (low, high) in (range or {}).items():
            if not low < high:
                raise InputError(f"The range of {name!r} is empty. Give it as LOW:HIGH.")
            old = changed[self.index(name)]
            if old.choices:
                raise InputError(f"{name!r} chooses a function, so has no range or prior. Fix it.")
            start = min(max(old.start, low), high)
            changed[self.index(name)] = replace(
                old, start=start, low=low, high=high, high_is_hint=False
            )
        for name, value in values.items():
            old = changed[self.index(name)]
            low = min(old.low, value)
            high = max(old.high, value)
            changed[self.index(name)] = replace(old, start=value, low=low, high=high, fixed=True)
        ranges = {**(range or {}), **{name: (at, at) for name, at in values.items()}}
        spec = resolved(replace(self.spec, parameters=tuple(changed)))
        channels = covering(spec, ranges).channels
        model = self.with_spec(parameters=spec.parameters, channels=channels)
        if channels != self.spec.channels:
            vars(model).pop("terms", None)
            vars(model).pop("columns", None)
            vars(model).pop("observed", None)
            for channel in model.spec.shape_channels:
                shape_term(channel, model.spec)  # it refuses a shape that cannot be integrated
        return model

    def in_bins(self, count: int | None = None) -> Model:
        """The model and its data with every unbinned channel in ``count`` equal bins.

        By default the bins are so fine that they change no test statistic's distribution.
        """
        if not any(channel.unbinned for channel in self.spec.shape_channels):
            return self
        return Model(in_bins(self.spec, count))

    def projections(self, count: int) -> list[Model]:
        """For display, a model of each variable of each channel of shapes, summed over the others.

        An unbinned variable is put in ``count`` bins.
        """
        return [Model(spec) for spec in projections(self.spec, count)]

    def sidebands(self) -> Model:
        """The likelihood of the real data outside the blind windows, with the signal held."""
        from hepinfer.model.sidebands import sidebands

        return Model(sidebands(self.spec))

    def point(self, values: Mapping[str, float]) -> Array:
        """The start point with some ``values`` replaced."""
        x = self.start.copy()
        for name, value in values.items():
            x[self.index(name)] = value
        return x

    def log_likelihood(self, x: Array, data: Data | None = None) -> Array:
        """ln L with all constants, shape (K,); −inf where ``x`` is impossible.

        Parameters
        ----------
        x, data
            K points, and one or K data sets; by default the observed one.
        """
        x, data = self._batch(x, data)
        total = self.auxiliary.derivatives(x, data.auxiliary)[0]
        for term, columns, part in self._pieces(data):
            total += term.log_likelihood(x.take(columns, axis=1), part)
        return np.fmax(total, -np.inf)

    def gradient(self, x: Array, data: Data | None = None) -> tuple[Array, Array]:
        """ln L and its gradient, shapes (K,) and (K, P).

        Parameters
        ----------
        x, data
            K points, and one or K data sets; by default the observed one.
        """
        x, data = self._batch(x, data)
        total, gradient, _ = self.auxiliary.derivatives(x, data.auxiliary)
        for term, columns, part in self._pieces(data):
            value, slope = term.gradient(x.take(columns, axis=1), part)
            total += value
            with np.errstate(invalid="ignore"):
                gradient[:, columns] += slope
        return np.fmax(total, -np.inf), gradient

    def curvature(self, x: Array, data: Data | None = None) -> tuple[Array, Array, Array]:
        """ln L, its gradient, and a quick approximation to −∂²ln L, shape (K, P, P).

        Parameters
        ----------
        x, data
            K points, and one or K data sets; by default the observed one.
        """
        x, data = self._batch(x, data)
        total, gradient, diagonal = self.auxiliary.derivatives(x, data.auxiliary)
        matrix = _diagonal_matrices(diagonal)
        for term, columns, part in self._pieces(data):
            value, slope, block = term.curvature(x.take(columns, axis=1), part)
            total += value
            with np.errstate(invalid="ignore"):
                gradient[:, columns] += slope
                _add_block(matrix, columns, block)
        return np.fmax(total, -np.inf), gradient, matrix

    def hessian(self, x: Array, data: Data | None = None, *, step: float = 1e-4) -> Array:
        """−∂²ln L in full, shape (K, P, P). Only the block of free parameters is meaningful.

        Terms that take differences do so over ``step`` times each parameter's `widths`.

        Parameters
        ----------
        x, data
            K points, and one or K data sets; by default the observed one.
        step
            The length of finite differences, in widths.
        """
        x, data = self._batch(x, data)
        matrix = self._constraint_curvature(x, data.auxiliary)
        for k, point in enumerate(x):
            one = data.take(slice(k, k + 1))
            steps = np.where(self.free, step * self.widths(point, one), 0.0)
            for term, columns, part in self._pieces(one):
                _add_block(matrix[k], columns, term.hessian(point[columns], part, steps[columns]))
        return matrix

    def linearised_edges(self, x: Array, data: Data | None = None) -> Edges:
        """The walls and kinks that the terms declare, linearised at each point.

        Parameters
        ----------
        x, data
            K points, and one or K data sets; by default the observed one.
        """
        x, data = self._batch(x, data)
        pieces = self._pieces(data)
        parts = [
            term.linearised_edges(x.take(columns, axis=1), part) for term, columns, part in pieces
        ]
        return joined(parts, self.columns)

    def corner_curvature(self, x: Array) -> Array:
        """What stands in for `hessian` at a best fit on a wall or kink, shape (P, P).

        Parameters
        ----------
        x
            The best fit to the observed data.
        """
        matrix = self._constraint_curvature(x[None], self.observed.auxiliary)[0]
        for term, columns, part in self._pieces(self.observed):
            _add_block(matrix, columns, term.corner_curvature(x[columns], part))
        return matrix

    def widths(self, x: Array, data: Data | None = None) -> Array:
        """Roughly each parameter's error at one point if the others were fixed, shape (P,).

        Parameters
        ----------
        x, data
            One point, and one data set; by default the observed one.
        """
        x, data = self._batch(x, data)
        diagonal = self.auxiliary.derivatives(x, data.auxiliary)[2][0]
        for term, columns, part in self._pieces(data):
            diagonal[columns] += term.curvature_diagonal(x.take(columns, axis=1), part)[0]
        usable = np.isfinite(diagonal) & (diagonal > 0)
        return np.minimum(np.where(usable, diagonal, 1.0) ** -0.5, self.high - self.low)

    def check_maximum(self, x: Array, data: Data | None = None, held: Iterable[str] = ()) -> None:
        """Raise `NoAnswerError` if a term knows that the fit at ``x`` has no maximum to reach.

        Parameters that are ``held``, fixed, constrained or in several terms cannot run away.
        ``data`` is what was fitted, by default the observed data.
        """
        x, data = self._batch(x, data)
        in_terms = np.bincount(np.concatenate(self.columns), minlength=x.shape[1])
        may_run_away = self.free & (in_terms == 1)
        may_run_away[[*self.auxiliary.arrays.parameter, *map(self.index, held)]] = False
        low = np.where(may_run_away, self.low, x[0])
        high = np.where(may_run_away, self.high, x[0])
        for term, columns, part in self._pieces(data):
            term.check_maximum(x[0, columns], part, low[columns], high[columns])

    def is_spurious(self, x: Array, incumbent: Array | None = None) -> Array:
        """Which of K points are no estimates, however high their likelihood.

        A point is spurious if a term has `Term.collapsed` there. As a rival to an ``incumbent``,
        it also is if it changes the sign of a background that control regions estimate, unless
        the incumbent has done so too.

        Parameters
        ----------
        x
            The points, shape (K, P).
        incumbent
            The one point that they would replace, shape (P,).
        """
        low = np.where(self.free, self.low, self.start)
        spurious = np.zeros(len(x), dtype=bool)
        for term, own in zip(self.terms, self.columns, strict=True):
            spurious |= term.collapsed(x[:, own], self.start[own], low[own])
        if incumbent is not None:
            estimates = [self.index(name) for name in self._entangled.estimates]
            signs = self.start[estimates]
            if not (incumbent[estimates] * signs < 0).any():
                spurious |= (x[:, estimates] * signs < 0).any(axis=1)
        return spurious

    def fisher(self, x: Array) -> Array:
        """The expected information of the main and auxiliary data, shape (K, P, P).

        Parameters
        ----------
        x
            K points.
        """
        x = np.atleast_2d(doubles(x))
        matrix = self._constraint_curvature(x, self.auxiliary.expected(x))
        for term, columns in zip(self.terms, self.columns, strict=True):
            _add_block(matrix, columns, term.fisher(x.take(columns, axis=1)))
        return matrix

    def expected(self, x: Array) -> Data:
        """The Asimov data of each point in ``x``, auxiliary data included."""
        x = np.atleast_2d(doubles(x))
        pairs = zip(self.terms, self.columns, strict=True)
        parts = tuple(term.expected(x.take(columns, axis=1)) for term, columns in pairs)
        return Data(parts, self.auxiliary.expected(x))

    def simulate(self, x: Array, rng: np.random.Generator, size: int | None = None) -> Data:
        """One toy for each point in ``x``, or ``size`` toys at one point.

        Auxiliary data fluctuates too. All random numbers come from ``rng``.
        """
        x = np.atleast_2d(doubles(x))
        x = np.broadcast_to(x, (len(x) if size is None else size, x.shape[1]))
        pairs = zip(self.terms, self.columns, strict=True)
        parts = tuple(term.simulate(x.take(columns, axis=1), rng) for term, columns in pairs)
        return Data(parts, self.auxiliary.simulate(x, rng))

    def _batch(self, x: Array, data: Data | None) -> tuple[Array, Data]:
        x = np.atleast_2d(doubles(x))
        data = self.observed if data is None else data
        if len(x) == 1 < len(data):
            x = x.repeat(len(data), axis=0)
        if x.shape[1:] != self.start.shape or len(data) not in (1, len(x)):
            raise InputError(
                f"Got points of shape {x.shape} and {len(data)} data sets. Give points with "
                f"{len(self.names)} values, and one data set or one for each point."
            )
        return x, data

    def _constraint_curvature(self, x: Array, measured: Array) -> Array:
        """The constraints' −∂²ln L at K points, to which the terms add their blocks."""
        return _diagonal_matrices(self.auxiliary.derivatives(x, measured)[2])

    def _pieces(self, data: Data) -> Iterator[tuple[Term, Array, Array]]:
        return zip(self.terms, self.columns, data.parts, strict=True)


def combine(*models: Model) -> Model:
    """Multiply ``models``. Parameters of one name are one parameter, with one constraint.

    A shared parameter gets the overlap of its ranges. Channel names must differ, which also
    guards against counting the same data twice.
    """
    return Model(product([model.spec for model in models]))


def _add_block(matrix: Array, columns: Array, block: Array) -> None:
    """Add a term's ``block`` over its ``columns`` to one matrix, or to each of K."""
    if np.array_equal(columns, np.arange(matrix.shape[-1])):  # indexing would copy it twice
        matrix += block
    else:
        matrix[..., columns[:, None], columns] += block


def _diagonal_matrices(diagonal: Array) -> Array:
    count, size = diagonal.shape
    matrices = np.zeros((count, size, size))
    matrices[:, np.arange(size), np.arange(size)] = diagonal
    return matrices
