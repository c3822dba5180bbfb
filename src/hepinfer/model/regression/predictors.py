"""The predictor η of every row as a function of the parameters. A link makes it the mean."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.formula import Formula
from hepinfer.model.regression.bases import Basis, Inputs, Quantity, label
from hepinfer.model.term import differentiate
from hepinfer.numerics.arrays import Array

EVERY_ROW = slice(None)
MAX_MAGNITUDE = 1e100
"""The limit on values in a table, so that sums of their products do not overflow."""
# About the cube root of a double's precision, where a central difference is most accurate.
_RELATIVE_STEP = 1e-5
# A message that names a row by more inputs than this no longer fits on a line.
_INPUTS_NAMED = 6


@dataclass(frozen=True, eq=False)
class Predictor(abc.ABC):
    """η at ``rows`` sets of ``inputs``, for K points ``x`` of the parameters in ``names``."""

    names: tuple[str, ...]
    inputs: Inputs
    rows: int

    @abc.abstractmethod
    def __call__(self, x: Array, rows: slice = EVERY_ROW) -> Array:
        """η, shape (K, n).

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        rows
            The n rows to evaluate.
        """

    @abc.abstractmethod
    def jacobian(self, x: Array, rows: slice = EVERY_ROW) -> tuple[Array, Array]:
        """η and its derivatives, shape (K, p, n), or (p, n) if all points share them.

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        rows
            The n rows to evaluate.
        """

    @property
    def linear(self) -> Linear | None:
        """The predictor as a sum of basis functions, if it is one."""
        return None

    @property
    def offset_inputs(self) -> tuple[str, ...]:
        """The inputs of a part of η that no parameter multiplies."""
        return ()

    @property
    def category_inputs(self) -> tuple[str, ...]:
        """The inputs whose values are classes, with nothing between them."""
        return ()

    def at(self, inputs: Inputs) -> Self:
        """The same function at other inputs.

        Parameters
        ----------
        inputs
            A column for each input.
        """
        return replace(self, inputs=inputs, rows=max(map(len, inputs.values()), default=1))

    def place(self, row: int) -> str:
        """A row as messages name it.

        Parameters
        ----------
        row
            Its position, counting from 0.
        """
        values = [f"{name} = {label(column[row])}" for name, column in self.inputs.items()]
        return ", ".join(values[:_INPUTS_NAMED]) or f"row {row}"


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    """η = θ·φ(inputs) + offset."""

    bases: Sequence[Basis]
    offset: Quantity | None = None

    @property
    def linear(self) -> Linear:
        return self

    @property
    def offset_inputs(self) -> tuple[str, ...]:
        return self.offset.inputs if self.offset else ()

    @property
    def category_inputs(self) -> tuple[str, ...]:
        return tuple(name for basis in self.bases for name in basis.category_inputs)

    @cached_property
    def design(self) -> Array:
        """Φᵀ: each basis function at every row, shape (p, n)."""
        design = np.empty((len(self.names), self.rows))
        with np.errstate(all="ignore"):
            functions = (values for basis in self.bases for values in basis(self.inputs))
            for name, row, values in zip(self.names, design, functions, strict=True):
                row[:] = self._finite(name, values)
        return design

    @cached_property
    def extent(self) -> Array:
        """The largest magnitude of each basis function."""
        return np.maximum(self.design.max(axis=1), -self.design.min(axis=1))

    @cached_property
    def shift(self) -> Array:
        """The offset of every row."""
        values = self._finite("offset", self.offset(self.inputs)) if self.offset else 0.0
        return np.broadcast_to(values, self.rows)

    def _finite(self, name: str, values: Any) -> Any:
        if not (np.min(values) > -MAX_MAGNITUDE and np.max(values) < MAX_MAGNITUDE):
            raise InputError(
                f"{name!r} is not finite, or beyond 1e100, at "
                f"{self.place(int(np.argmin(np.abs(values) < MAX_MAGNITUDE)))}. "
                "Leave that point out, or rescale the input."
            )
        return values

    def __call__(self, x: Array, rows: slice = EVERY_ROW) -> Array:
        eta = x @ self.design[:, rows]
        return eta + self.shift[rows] if self.offset else eta

    def jacobian(self, x: Array, rows: slice = EVERY_ROW) -> tuple[Array, Array]:
        return self(x, rows), self.design[:, rows]


@dataclass(frozen=True, eq=False)
class FormulaCurve(Predictor):
    """η is a formula of inputs and parameters, with exact derivatives."""

    formula: Formula

    def __call__(self, x: Array, rows: slice = EVERY_ROW) -> Array:
        return self._evaluate(x, rows, ())[0]

    def jacobian(self, x: Array, rows: slice = EVERY_ROW) -> tuple[Array, Array]:
        eta, *slopes = self._evaluate(x, rows, self.names)
        return eta, np.stack(slopes, axis=1)

    def _evaluate(self, x: Array, rows: slice, wanted: Sequence[str]) -> list[Array]:
        values = {name: column[rows] for name, column in self.inputs.items()}
        values.update(zip(self.names, x.T[:, :, None], strict=True))
        eta, slopes = self.formula.gradient(values, wanted)
        shape = len(x), len(range(self.rows)[rows])
        return [np.broadcast_to(array, shape) for array in (eta, *slopes)]


@dataclass(frozen=True, eq=False)
class PythonCurve(Predictor):
    """η is a Python function of input arrays and parameter values, all by name.

    Derivatives are finite differences, in steps set by the parameters' typical ``scales``.
    """

    function: Callable[..., Any]
    scales: Array

    def __call__(self, x: Array, rows: slice = EVERY_ROW) -> Array:
        inputs = {name: column[rows] for name, column in self.inputs.items()}
        eta = np.empty((len(x), len(range(self.rows)[rows])))
        with np.errstate(all="ignore"):
            for k, point in enumerate(x):
                eta[k] = self.function(**inputs, **dict(zip(self.names, point, strict=True)))
        return eta

    def jacobian(self, x: Array, rows: slice = EVERY_ROW) -> tuple[Array, Array]:
        steps = _RELATIVE_STEP * np.maximum(np.abs(x), self.scales)
        eta, slopes = differentiate(lambda at: self(at, rows), x, steps)
        return eta, slopes.swapaxes(1, 2)
