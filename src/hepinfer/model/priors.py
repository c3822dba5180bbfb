"""Original priors. Bayesian methods multiply them by the constraints and cut them to the ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.term import differentiate
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula

__all__ = ["CorrelatedGaussian", "Flat", "GaussianPrior", "Jeffreys", "Prior", "Reference"]

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# About the cube root of rounding, which is best for a central difference.
_RELATIVE_STEP = 1e-5


@dataclass(frozen=True)
class Prior:
    """A density of the parameters in ``names``, up to a constant.

    A new prior is a frozen dataclass with a `log_density`. A prior of one parameter is
    normalised numerically, within that parameter's range.

    Parameters
    ----------
    names
        The parameters that it is the prior of.

    Attributes
    ----------
    separable
        Whether several ``names`` mean an independent copy for each.
    """

    separable: ClassVar[bool] = False

    names: tuple[str, ...]

    @property
    def label(self) -> str:
        """What results call it."""
        return type(self).__name__.lower()

    @property
    def support(self) -> tuple[float, float]:
        """The values outside which it is zero."""
        return -math.inf, math.inf

    @property
    def proper(self) -> bool | None:
        """Whether its integral over `support` is finite; ``None`` if only integrating tells."""
        return None

    @property
    def landmarks(self) -> tuple[float, ...]:
        """Values that span its bulk, so that no integral misses a narrow prior."""
        return ()

    def log_density(self, values: Array) -> Array:
        """ln π up to a constant, shape (K,).

        Parameters
        ----------
        values
            Shape (K, len(names)), inside `support`.
        """
        raise NotImplementedError

    def gradient(self, values: Array) -> tuple[Array, Array]:
        """ln π and its gradient; by default by finite differences.

        Parameters
        ----------
        values
            As for `log_density`. The gradient has their shape.
        """
        low, high = self.support
        room = np.minimum(values - low, high - values)
        size = np.where(values == 0, 1e-3, np.abs(values))
        # Steps shrink near an end of the support, so as not to cross it.
        steps = _RELATIVE_STEP * np.clip(room, 1e-4 * size, size)
        return differentiate(self.log_density, values, steps)

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise InputError(f"The prior {self.label} needs {what}. Correct its numbers.")


def _label(kind: str, *numbers: float) -> str:
    return ":".join([kind, *(f"{number:.12g}" for number in numbers)])


@dataclass(frozen=True)
class Flat(Prior):
    """Constant between ``low`` and ``high``; improper unless they or the range are finite.

    Parameters
    ----------
    low, high
        The ends of its support.
    """

    separable = True

    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        self._require(self.low < self.high, "LOW below HIGH")

    @property
    def label(self) -> str:
        everywhere = self.support == (-math.inf, math.inf)
        return "flat" if everywhere else _label("uniform", self.low, self.high)

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def proper(self) -> bool:
        return math.isfinite(self.high - self.low)

    def log_density(self, values: Array) -> Array:
        return np.zeros(len(values))


@dataclass(frozen=True)
class LogUniform(Prior):
    """Proportional to 1/θ between ``low`` and ``high``.

    Parameters
    ----------
    low, high
        The ends of its support, positive and finite.
    """

    separable = True
    proper = True

    low: float
    high: float

    def __post_init__(self) -> None:
        self._require(0 < self.low < self.high < math.inf, "0 < LOW < HIGH, both finite")

    @property
    def label(self) -> str:
        return _label("loguniform", self.low, self.high)

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def landmarks(self) -> tuple[float, ...]:
        return tuple(np.geomspace(self.low, self.high, 7)[1:-1])

    def log_density(self, values: Array) -> Array:
        return -np.log(values).sum(axis=1)

    def gradient(self, values: Array) -> tuple[Array, Array]:
        return self.log_density(values), -1 / values


@dataclass(frozen=True)
class GaussianPrior(Prior):
    """N(``mean``, ``sigma``²), cut to lie between ``low`` and ``high``.

    Parameters
    ----------
    mean, sigma
        Those of the Gaussian before it is cut.
    low, high
        The ends of its support.
    """

    separable = True
    proper = True

    mean: float
    sigma: float
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        self._require(math.isfinite(self.mean) and 0 < self.sigma < math.inf, "a finite SIGMA > 0")
        self._require(self.low < self.high, "LOW below HIGH")

    @property
    def label(self) -> str:
        if math.isfinite(self.high):
            return _label("gaussian", self.mean, self.sigma, self.low, self.high)
        if math.isfinite(self.low):
            return _label("gaussian", self.mean, self.sigma, self.low)
        return _label("gaussian", self.mean, self.sigma)

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def landmarks(self) -> tuple[float, ...]:
        return tuple(self.mean + k * self.sigma for k in (-3, 0, 3))

    def log_density(self, values: Array) -> Array:
        return -0.5 * (((values - self.mean) / self.sigma) ** 2).sum(axis=1)

    def gradient(self, values: Array) -> tuple[Array, Array]:
        return self.log_density(values), (self.mean - values) / self.sigma**2


@dataclass(frozen=True)
class LogNormal(Prior):
    """ln θ is Gaussian, with mean ln ``median`` and width ln ``kappa``.

    Parameters
    ----------
    median
        Above 0.
    kappa
        The factor that is one standard deviation; above 1.
    """

    separable = True
    proper = True
    support = (0.0, math.inf)

    median: float
    kappa: float

    def __post_init__(self) -> None:
        self._require(
            0 < self.median < math.inf and 1 < self.kappa < math.inf, "MEDIAN > 0 and KAPPA > 1"
        )

    @property
    def label(self) -> str:
        return _label("lognormal", self.median, self.kappa)

    @property
    def landmarks(self) -> tuple[float, ...]:
        return tuple(self.median * self.kappa**k for k in (-3, 0, 3))

    def log_density(self, values: Array) -> Array:
        return self.gradient(values)[0]

    def gradient(self, values: Array) -> tuple[Array, Array]:
        width = math.log(self.kappa)
        pull = np.log(values / self.median) / width
        return -(pull * (0.5 * pull + width)).sum(axis=1), -(1 + pull / width) / values


@dataclass(frozen=True)
class Gamma(Prior):
    """Proportional to θ^(``shape`` − 1) exp(−θ / ``scale``).

    Parameters
    ----------
    shape, scale
        Both positive. A control count n at the ratio τ gives n + 1 and 1/τ.
    """

    separable = True
    proper = True
    support = (0.0, math.inf)

    shape: float
    scale: float

    def __post_init__(self) -> None:
        self._require(
            0 < self.shape < math.inf and 0 < self.scale < math.inf, "SHAPE > 0 and SCALE > 0"
        )

    @property
    def label(self) -> str:
        return _label("gamma", self.shape, self.scale)

    @property
    def landmarks(self) -> tuple[float, ...]:
        return tuple(self.scale * (self.shape + k * self.shape**0.5) for k in (-3, 0, 3))

    def log_density(self, values: Array) -> Array:
        power = (self.shape - 1) * np.log(values / self.scale) if self.shape != 1 else 0.0
        return (power - values / self.scale).sum(axis=1)

    def gradient(self, values: Array) -> tuple[Array, Array]:
        power = (self.shape - 1) / values if self.shape != 1 else np.zeros_like(values)
        return self.log_density(values), power - 1 / self.scale


@dataclass(frozen=True)
class CorrelatedGaussian(Prior):
    """A normalised Gaussian of several parameters.

    Parameters
    ----------
    mean
        One value for each name.
    covariance
        The rows of a symmetric, positive definite matrix.
    """

    proper = True
    label = "correlated gaussian"

    mean: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        size = len(self.names)
        lengths = {len(self.mean), len(self.covariance), *map(len, self.covariance)}
        self._require(lengths == {size}, f"{size} means and a {size} × {size} covariance")
        matrix = np.array(self.covariance)
        finite = np.isfinite(matrix).all() and np.isfinite(self.mean).all()
        self._require(bool(finite) and np.diag(matrix).min() > 0, "finite, positive variances")
        matrix = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
        self._require(
            np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 1e-14,
            "a symmetric, positive definite covariance",
        )

    def log_density(self, values: Array) -> Array:
        return self.gradient(values)[0]

    def gradient(self, values: Array) -> tuple[Array, Array]:
        distance = values - self.mean
        slope = -np.linalg.solve(self.covariance, distance.T).T
        volume = 0.5 * np.linalg.slogdet(self.covariance)[1] + len(self.mean) * _LOG_ROOT_TWO_PI
        return 0.5 * (distance * slope).sum(axis=1) - volume, slope


@dataclass(frozen=True)
class FunctionPrior(Prior):
    """A user's ``function(*values)``, with one argument for each name, that returns ln π.

    Parameters
    ----------
    function
        It may take arrays or single numbers.
    low, high
        The ends of its support.
    """

    function: Callable[..., Any]
    low: float = -math.inf
    high: float = math.inf

    @property
    def label(self) -> str:
        return f"exp({getattr(self.function, '__name__', 'function')})"

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def log_density(self, values: Array) -> Array:
        try:
            found = np.broadcast_to(self.function(*values.T), len(values))
        except (TypeError, ValueError):  # it was written for single numbers
            found = np.array([self._at(row) for row in values.tolist()])
        return np.fmax(found, -np.inf)

    def _at(self, row: Sequence[float]) -> float:
        try:
            return float(self.function(*row))
        except (ArithmeticError, ValueError):  # where NumPy would give NaN
            return -math.inf
        except TypeError as error:
            raise InputError(
                f"The prior function failed ({error}). It should take {', '.join(self.names)} "
                "and return the logarithm of the density."
            ) from None


@dataclass(frozen=True)
class FormulaPrior(Prior):
    """A density written as a formula of the parameters, such as ``1/sqrt(mu)``.

    Parameters
    ----------
    formula
        The density itself, not its logarithm.
    """

    formula: Formula

    def __post_init__(self) -> None:
        if unknown := [name for name in self.formula.names if name not in self.names]:
            raise InputError(
                f"The prior {self.label} uses {unknown[0]!r}, but is a prior of "
                f"{', '.join(self.names)}. Write it in terms of that."
            )

    @property
    def label(self) -> str:
        return f"formula:{self.formula.text}"

    def log_density(self, values: Array) -> Array:
        return self.gradient(values)[0]

    def gradient(self, values: Array) -> tuple[Array, Array]:
        value, slopes = self.formula.gradient(
            dict(zip(self.names, values.T, strict=True)), self.names
        )
        value = np.broadcast_to(value, len(values))
        return np.fmax(np.log(value), -np.inf), np.column_stack([s / value for s in slopes])


@dataclass(frozen=True)
class Jeffreys(Prior):
    """√det of the Fisher information of ``names``, at given values of all other parameters.

    With ``joint``, it extends to every free parameter that has no other prior.

    Parameters
    ----------
    joint
        Whether it extends so.
    """

    joint: bool = False

    @property
    def label(self) -> str:
        return "jeffreys-joint" if self.joint else "jeffreys"


@dataclass(frozen=True)
class Reference(Prior):
    """Jeffreys's rule for the model whose nuisance parameters are integrated out.

    L. Demortier, S. Jain and H. Prosper, arXiv:1002.1111.
    """
