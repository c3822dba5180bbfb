"""Basis functions: from named inputs to the rows of a design matrix."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class Quantity:
    """The input called ``text``, or a formula of inputs."""

    text: str
    formula: Formula | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs that it needs."""
        return self.formula.names if self.formula else (self.text,)

    def __call__(self, inputs: Inputs) -> Array:
        return self.formula(inputs) if self.formula else inputs[self.text]


class Basis(abc.ABC):
    """A family of functions of the inputs, each with a coefficient of its own."""

    sums_to_one: ClassVar[bool] = False
    """Whether the whole family adds up to a constant, and so can stand in for an intercept."""

    @property
    def category_inputs(self) -> tuple[str, ...]:
        """The inputs whose values are classes, with nothing between them."""
        return ()

    @property
    @abc.abstractmethod
    def names(self) -> Sequence[str]:
        """The coefficients."""

    @abc.abstractmethod
    def __call__(self, inputs: Inputs) -> Sequence[Any] | Array:
        """The values of each function.

        Parameters
        ----------
        inputs
            A column for each input.
        """


class Intercept(Basis):
    """φ₀ = 1."""

    @property
    def names(self) -> Sequence[str]:
        return ["intercept"]

    def __call__(self, inputs: Inputs) -> Sequence[float]:
        return [1.0]


@dataclass(frozen=True)
class PolynomialBasis(Basis):
    """u, u², ... with u = (x − centre) / scale. A plain feature has degree 1."""

    of: Quantity
    degree: int = 1
    centre: float = 0.0
    scale: float = 1.0

    @property
    def names(self) -> Sequence[str]:
        text = self.of.text
        base = text if text.isidentifier() else f"({text})"
        return [text, *(f"{base}^{power}" for power in range(2, self.degree + 1))]

    def __call__(self, inputs: Inputs) -> Sequence[Array]:
        u = self.of(inputs)
        if (self.centre, self.scale) != (0, 1):
            u = (u - self.centre) / self.scale
        return [u, *(u**power for power in range(2, self.degree + 1))]


@dataclass(frozen=True)
class Bumps(Basis):
    """exp(−(x − c)² / 2 width²) for each centre c."""

    of: Quantity
    centres: Sequence[float]
    width: float

    @property
    def names(self) -> Sequence[str]:
        return [f"{self.of.text}_gaussian[{k}]" for k in range(len(self.centres))]

    def __call__(self, inputs: Inputs) -> Sequence[Array]:
        x = self.of(inputs)
        return [np.exp(-0.5 * ((x - centre) / self.width) ** 2) for centre in self.centres]


@dataclass(frozen=True)
class Spline(Basis):
    """B-splines on ``knots``, continued as polynomials beyond them.

    They sum to 1, so beside an intercept the ``first`` one in use is number 1.
    """

    sums_to_one = True

    of: Quantity
    knots: Sequence[float]
    degree: int
    first: int

    @property
    def names(self) -> Sequence[str]:
        count = len(self.knots) + self.degree - 1
        return [f"{self.of.text}_spline[{k}]" for k in range(self.first, count)]

    def __call__(self, inputs: Inputs) -> Array:
        from scipy.interpolate import BSpline

        knots = np.pad(np.array(self.knots, dtype=float), self.degree, mode="edge")
        each = np.eye(len(knots) - self.degree - 1)[:, self.first :]
        return BSpline(knots, each, self.degree)(self.of(inputs)).T


@dataclass(frozen=True)
class Indicators(Basis):
    """One-hot coding of a category, from level number ``first`` on."""

    sums_to_one = True

    of: Quantity
    levels: Sequence[Any]
    first: int

    @property
    def category_inputs(self) -> tuple[str, ...]:
        return self.of.inputs

    @property
    def names(self) -> Sequence[str]:
        return [f"{self.of.text}[{label(level)}]" for level in self.levels[self.first :]]

    def __call__(self, inputs: Inputs) -> Sequence[Array]:
        values = self.of(inputs)
        unknown = values[~np.isin(values, self.levels)]
        if len(unknown):
            unseen = label(unknown[0])
            raise InputError(
                f"The data has no row in which {self.of.text!r} is {unseen!r}, so nothing is "
                f"known about that class. {nearest(unseen, map(label, self.levels))}"
            )
        return [values == level for level in self.levels[self.first :]]


@dataclass(frozen=True)
class Functions(Basis):
    """A Python function that returns ``count`` values for each row."""

    of: Sequence[Quantity]
    function: Callable[..., Any]
    name: str
    count: int

    @property
    def names(self) -> Sequence[str]:
        return [f"{self.name}[{k}]" for k in range(self.count)] if self.count > 1 else [self.name]

    def __call__(self, inputs: Inputs) -> Array:
        values = self.function(*(quantity(inputs) for quantity in self.of))
        return np.reshape(values, (-1, self.count)).T


def label(value: Any) -> str:
    """A class as text; whole numbers have no decimal point.

    Parameters
    ----------
    value
        A text or a number.
    """
    return str(value) if isinstance(value, str) else f"{value:.15g}"
