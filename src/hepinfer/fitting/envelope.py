"""Discrete profiling: the lowest of the penalised fits with each choice of functions.

Each combination of the indices is an ordinary model, a *branch*, with the same parameters and
data as the whole. Few combinations are all fitted; among many, `combinations` finds the best.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.combinations import best_combinations
from hepinfer.model.choices import optional_names
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.fitting.minimise import Minima

# Up to so many combinations, fitting them all costs about as much as searching among them.
MAX_ENUMERATED = 32
# Past this many branches of one model, all are dropped for memory.
MAX_KEPT = 512

Fit = Callable[..., "Minima"]
"""``fit(model, data, fix=, start=)``, such as `minimise`."""

_branches: weakref.WeakKeyDictionary[Model, dict[tuple[int, ...], Model]] = (
    weakref.WeakKeyDictionary()
)


def index_columns(model: Model) -> list[int]:
    """The positions of the free indices.

    Parameters
    ----------
    model
        Any model.
    """
    return [model.index(name) for name in model.discrete]


def branch(model: Model, x: Array) -> Model:
    """The model with the functions that a point chooses; the model itself if it has no choice.

    Parameters
    ----------
    model
        Any model.
    x
        One point, shape (P,).
    """
    if not model.discrete:
        return model
    values = tuple(round(value) for value in x[index_columns(model)].tolist())
    known = _branches.setdefault(model, {})
    if values not in known:
        if len(known) >= MAX_KEPT:
            known.clear()
        fix = dict(zip(model.discrete, map(float, values), strict=True))
        known[values] = model.with_parameters(fix=fix)
    return known[values]


def combination_count(model: Model) -> int:
    """The number of ways to choose the functions.

    Parameters
    ----------
    model
        Any model.
    """
    return math.prod(len(model.parameters[i].choices) for i in index_columns(model))


def variants(model: Model, x: Array) -> Array:
    """A point with every combination of functions or, of too many, with at most one changed.

    Parameters
    ----------
    model
        A model with a choice.
    x
        One point, shape (P,).
    """
    columns = index_columns(model)
    values = [range(len(model.parameters[i].choices)) for i in columns]
    if combination_count(model) <= MAX_ENUMERATED:
        points = np.tile(x, (combination_count(model), 1))
        points[:, columns] = list(itertools.product(*values))
        return points
    places = np.arange(len(x))
    pairs = zip(columns, values, strict=True)
    return np.unique([np.where(places == i, k, x) for i, own in pairs for k in own], axis=0)


def label(model: Model, x: Array) -> str:
    """The names of the functions that a point chooses.

    Parameters
    ----------
    model
        A model with a choice.
    x
        One point, shape (P,).
    """
    return ", ".join(model.parameters[i].choices[round(x[i])] for i in index_columns(model))


def require_common(model: Model, name: str) -> None:
    """Raise `InputError` unless a parameter is continuous and every function has it.

    Parameters
    ----------
    model
        Any model.
    name
        The parameter that is to be profiled.
    """
    index = optional_names(model.spec).get(name) if model.discrete else None
    if index == name:
        raise InputError(f"{name!r} chooses a function, so it has no profile. `fit` compares them.")
    if index is not None:
        raise InputError(
            f"{name!r} belongs to only some of the functions that {index!r} chooses among. "
            f"Pick one (--fix {index}=FUNCTION)."
        )


@dataclass(frozen=True)
class Envelope:
    """K fits of a model with a choice. Their ``nll`` includes the penalty.

    Attributes
    ----------
    data
        One or K data sets, or ``None`` for the observed one.
    held
        The parameters that stay where they start.
    starts
        K points.
    fit
        Fits one branch.
    """

    model: Model
    data: Data | None
    held: tuple[str, ...]
    starts: Array
    fit: Fit

    @classmethod
    def of(
        cls,
        model: Model,
        data: Data | None,
        fix: Mapping[str, float | Array] | None,
        start: Array | None,
        fit: Fit,
    ) -> Envelope:
        """The fits that `minimise` is asked for.

        Parameters
        ----------
        model, data, fix, start
            As for `minimise`.
        fit
            Fits one branch.
        """
        if data is model.observed:
            data = None
        fix = fix or {}
        first = np.atleast_2d(model.start if start is None else start)
        count = max(1 if data is None else len(data), len(first), *map(np.size, fix.values()))
        starts = np.empty((count, len(model.names)))
        starts[:] = first
        for name, value in fix.items():
            starts[:, model.index(name)] = value
        return cls(model, data, tuple(fix), starts, fit)

    @property
    def open_columns(self) -> list[int]:
        """The positions of the indices that are not held."""
        return [self.model.index(name) for name in self.model.discrete if name not in self.held]

    @property
    def sizes(self) -> list[int]:
        """The number of values of each of those."""
        return [len(self.model.parameters[i].choices) for i in self.open_columns]

    @property
    def is_enumerated(self) -> bool:
        """Whether every combination is fitted."""
        return math.prod(self.sizes) <= MAX_ENUMERATED

    def groups(self, points: Array) -> list[tuple[Model, Array]]:
        """Each branch that some points choose, and the positions of those.

        Parameters
        ----------
        points
            Shape (N, P).
        """
        values = np.rint(points[:, index_columns(self.model)])
        _, firsts, owners = np.unique(values, axis=0, return_index=True, return_inverse=True)
        return [
            (branch(self.model, points[first]), np.flatnonzero(owners.ravel() == k))
            for k, first in enumerate(firsts)
        ]

    def at(self, points: Array, rows: Array, also_held: tuple[str, ...] = ()) -> Minima:
        """Fits with the functions that their starts choose.

        Parameters
        ----------
        points, rows
            The start and the data set of each fit.
        also_held
            More parameters that stay where they start.
        """
        groups = self.groups(points)
        fits = []
        for model, own in groups:
            data = None if self.data is None else self.data.take(rows[own])
            fix = {name: points[own, model.index(name)] for name in (*self.held, *also_held)}
            fits.append(self.fit(model, data, fix=fix, start=points[own]))
        order = np.argsort(np.concatenate([own for _, own in groups]))
        found = functools.reduce(lambda a, b: a.joined(b), fits).take(order)
        return replace(found, nll=found.nll + self.model.penalty(found.x))

    def lowest(self) -> Minima:
        """For each data set, the best fit with any functions."""
        if not self.is_enumerated:
            return best_combinations(self)
        rows = np.arange(len(self.starts))
        best = None
        for values in itertools.product(*map(range, self.sizes)):
            points = self.starts.copy()
            points[:, self.open_columns] = values
            fits = self.at(points, rows)
            best = fits if best is None else best.or_lower(fits)
        assert best is not None
        return best
