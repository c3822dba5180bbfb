"""The batched protocol that every factor of a likelihood follows."""

from __future__ import annotations

import abc
import copy
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.edges import Edges, walls
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.regression.base import Regression
    from hepinfer.model.templates import Templates
    from hepinfer.model.term.binned import BinnedTerm
    from hepinfer.model.term.declarations import LinearGaussian, SingleEvents

_REPLACED = ("observed", "blinded")


class Term(abc.ABC):
    """One factor of a likelihood, evaluated at K parameter points at once.

    ``x`` has shape (K, len(names)). ``data`` has a leading axis of length K, or of length 1 when
    all points share one data set; its other axes are the term's own business. Only
    `log_likelihood` is required. It returns −inf, without a warning, where the parameters are
    impossible. Derivatives default to finite differences.

    No method asks for a term's class. A term declares what it can do through `poisson_bins`,
    `single_events`, `regression`, `linear_gaussian` and `saturated`, which default to ``None``.

    Attributes
    ----------
    names
        The parameters that the term depends on.
    observed
        The observed data, without the leading axis.
    scales
        Typical sizes of the parameters, which set the finite-difference steps.
    blinded
        Names of the channels whose data was never read.
    quick
        Whether derivatives at hundreds of points are cheap, so that a scan can fit at each.
    costly
        Whether those take a millisecond each all the same, which pays only for many data sets.
    wall
        Why a best fit at which ln L still has a slope has no valid errors, and the remedy.
    has_kinks
        Whether some of its `linearised_edges` are kinks.
    has_vetoes
        Whether it counts no events in some part of its variable's range.
    weighted
        Whether its data are weighted, so that the curvature of ln L gives no errors. Only methods
        that declare `Backend.weighted` answer then, from its `fluctuations`.
    """

    names: tuple[str, ...]
    observed: Array
    scales: Array | float = 1.0
    blinded: tuple[str, ...] = ()
    quick = False
    costly = False
    wall = ""
    has_kinks = False
    has_vetoes = False
    weighted = False

    @abc.abstractmethod
    def log_likelihood(self, x: Array, data: Array) -> Array:
        """ln L with its constants, shape (K,).

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        data
            One or K data sets.
        """

    @property
    def nonlinear(self) -> tuple[str, ...]:
        """The parameters in which ln L can have several maxima, and which fits therefore scan.

        Unless the term knows better, these are all of them.
        """
        return self.names

    @property
    def poisson_bins(self) -> BinnedTerm | None:
        """The term as independent Poisson counts, with their rates, samples and regions."""
        return None

    @property
    def single_events(self) -> SingleEvents | None:
        """The events of an unbinned channel, which checks of the fit put in bins."""
        return None

    @property
    def regression(self) -> Regression | None:
        """The term as a response to inputs, which can be predicted at new ones."""
        return None

    def linear_gaussian(self, data: Array) -> LinearGaussian | None:
        """The term as Gaussian measurements whose means are linear in the parameters.

        Parameters
        ----------
        data
            One data set, with a leading axis of length 1.
        """
        return None

    def saturated(self, data: Array) -> Array | None:
        """ln L if each of the `observations` had a free mean; ``None`` if that tests no fit.

        Parameters
        ----------
        data
            K data sets. The result has shape (K,), and the constants of `log_likelihood`.
        """
        return None

    def observations(self, data: Array) -> Array:
        """The measurements in a data set, each of which gives the fit a degree of freedom.

        Parameters
        ----------
        data
            One data set, without the leading axis.
        """
        return data

    def scores(self, x: Array, data: Array) -> Array:
        """∂ ln f of each of N `single_events`, where f is in events per unit; shape (N, p).

        Parameters
        ----------
        x, data
            One point, and one row for each event with its weight last.
        """
        raise InputError(f"The term {self.describe()!r} has no `scores` of events. Give it them.")

    def fluctuations(self, x: Array) -> tuple[Array, Array]:
        """The independent fluctuations of a `weighted` term's gradient, and the events in each.

        The first has shape (N, p), and the sum of its rows' outer products is the gradient's
        variance. For weighted events the rows are w ∂ ln f, and the second result holds ones.

        Parameters
        ----------
        x
            The best fit to the observed data, shape (p,).
        """
        raise InputError(
            f"The term {self.describe()!r} is weighted, so its errors need the method "
            "`fluctuations`. Give it one."
        )

    def describe(self) -> str:
        """What `inspect` and messages call the term; by default the words of its class's name."""
        name = type(self).__name__.strip("_")
        return re.sub(r"(?<=[a-z])[A-Z]", lambda capital: f" {capital[0].lower()}", name)

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        """ln L and its gradient, shapes (K,) and (K, p)."""
        steps = 1e-5 * np.maximum(np.abs(x), self.scales)
        return differentiate(lambda at: self.log_likelihood(at, data), x, steps)

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        """ln L, its gradient, and a (K, p, p) matrix near −∂²ln L that steers Newton's method.

        This is all that a fit asks of a term. It keeps the matrix as a block over the term's own
        p parameters, so the size of the rest of the model costs the term nothing.

        Parameters
        ----------
        x, data
            K points, and one or K data sets.
        """
        steps = 1e-4 * np.maximum(np.abs(x), self.scales)
        _, second = differentiate(lambda at: self._slope(at, data), x, steps)
        return *self.gradient(x, data), -(second + second.swapaxes(1, 2)) / 2

    def as_templates(self) -> Templates | None:
        """The term as templates, which fits evaluate in compiled code in place of `curvature`."""
        return None

    def gradient_table(self, x: Array, data: Array) -> tuple[Array, Array]:
        """ln L and its gradient for each of G points and K data sets: (G, K) and (G, K, p).

        The table only tells fits where to start, so it may be rough, and may leave out a constant
        of each data set.
        """
        rows = [self.gradient(np.tile(point, (len(data), 1)), data) for point in x]
        return np.array([value for value, _ in rows]), np.array([slope for _, slope in rows])

    def curvature_diagonal(self, x: Array, data: Array) -> Array:
        """The diagonal of `curvature`, shape (K, p)."""
        return np.diagonal(self.curvature(x, data)[2], axis1=1, axis2=2)

    def hessian(self, x: Array, data: Array, steps: Array) -> Array:
        """−∂²ln L at the one point ``x``, shape (p, p); zero where the ``steps`` are zero."""
        moving = np.flatnonzero(steps)
        directions = np.zeros((len(moving), len(x)))
        directions[np.arange(len(moving)), moving] = steps[moving]
        second = np.zeros((len(x), len(x)))
        second[moving] = self.gradient_changes(x, data, directions) / steps[moving, None]
        second[:, steps == 0] = 0
        return -(second + second.T) / 2

    def corner_curvature(self, x: Array, data: Array) -> Array:
        """What stands in for `hessian` at a maximum on a wall or kink, where it has no meaning."""
        return self.curvature(x[None], data)[2][0]

    def gradient_changes(self, x: Array, data: Array, directions: Array) -> Array:
        """The change of the gradient along each small row of ``directions``."""
        _, change = differentiate(
            lambda length: self._slope(x + length * directions, data),
            np.zeros((len(directions), 1)),
            np.ones((len(directions), 1)),
        )
        return change[:, :, 0]

    def fisher(self, x: Array) -> Array:
        """The expected information, shape (K, p, p)."""
        return self.curvature(x, self.expected(x))[2]

    def expected(self, x: Array) -> Array:
        """The Asimov data of each point.

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        """
        raise InputError(
            "This method needs expected data, which the model does not define. "
            "Give it an `expected` function, or use a profile or Bayesian method."
        )

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        """One random data set for each point.

        Parameters
        ----------
        x
            K points, shape (K, len(names)).
        rng
            The source of every random number.
        """
        raise InputError(
            "This method needs toys, which the model cannot generate. "
            "Give it a `simulate` function, or use a profile or Bayesian method."
        )

    def without_errors(self, x: Array, errors: Array) -> dict[str, str]:
        """The parameters whose parabolic errors would mislead, each with the cause and a remedy.

        Parameters
        ----------
        x, errors
            The best fit of the term's parameters, and those errors; 0 for any that is held.
        """
        return {}

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:  # noqa: B027
        """Raise `NoAnswerError` if the fit that ended at the one point ``x`` was running after a
        maximum that does not exist between the bounds ``low`` and ``high``."""

    def collapsed(self, x: Array, start: Array, low: Array) -> Array:
        """Which of K points lie on the way to an infinite likelihood, and so are no estimates.

        ``start`` and ``low`` hold the parameters' start values and lower bounds.
        """
        return np.zeros(len(x), dtype=bool)

    def observing(self, data: Array) -> Term:
        """The same term with one other data set, without the leading axis, as the observed one.

        A term that keeps anything computed from `observed` must drop it here.
        """
        term = copy.copy(self)
        if any(isinstance(getattr(type(self), name, None), property) for name in _REPLACED):
            object.__setattr__(term, "__class__", _with_plain_data(type(self)))
        object.__setattr__(term, "observed", data)  # the term may be a frozen dataclass
        object.__setattr__(term, "blinded", ())
        return term

    def with_barrier(self, data: Array, strength: float) -> Array:
        """Data whose fit keeps off the edge of the possible; ``data`` as ``strength`` → 0."""
        return data

    def linearised_edges(self, x: Array, data: Array) -> Edges:
        """The walls and kinks of ln L, which fits treat as constraints; by default none.

        They are asked for at impossible points too, to find the way back.
        """
        return walls(np.zeros((len(x), 0)), np.zeros((len(x), 0, x.shape[1])))

    def _slope(self, x: Array, data: Array) -> Array:
        value, gradient = self.gradient(x, data)
        return np.where(np.isfinite(value)[:, None], gradient, np.nan)


@functools.cache
def _with_plain_data(kind: type[Term]) -> type[Term]:
    """A subclass in which the data are plain attributes, for a class that computes them."""

    def reduce(self: Term, protocol: int) -> tuple[Any, ...]:
        return _empty_with_plain_data, (kind,), vars(self)

    namespace = {"observed": None, "blinded": (), "__reduce_ex__": reduce}
    return type(kind.__name__, (kind,), namespace)


def _empty_with_plain_data(kind: type[Term]) -> Term:
    return object.__new__(_with_plain_data(kind))


def differentiate(
    function: Callable[[Array], Array], x: Array, steps: Array
) -> tuple[Array, Array]:
    """A batched ``function`` at ``x``, and its derivatives stacked on a new last axis.

    Central differences over ``steps``, or one-sided ones where a step leaves its domain.
    """
    value = function(x)
    slopes = np.empty((*value.shape, x.shape[1]))
    for column in range(x.shape[1]):
        shift = np.zeros_like(x)
        shift[:, column] = steps[:, column]
        above = function(x + shift)
        below = function(x - shift)
        with np.errstate(invalid="ignore"):
            change = np.where(np.isfinite(above), above - value, value - below)
            change = np.where(np.isfinite(above + below), (above - below) / 2, change)
        slopes[..., column] = change / steps[:, column].reshape(-1, *[1] * (value.ndim - 1))
    return value, slopes
