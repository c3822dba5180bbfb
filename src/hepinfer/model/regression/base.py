"""What every regression declares: its predictions, its starts, and whether it has a best fit."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NoReturn

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.regression import existence
from hepinfer.model.regression.links import LINKS
from hepinfer.model.regression.predictors import Predictor
from hepinfer.model.regression.sums import RowSum
from hepinfer.numerics.arrays import Array


class NewResponse(NamedTuple):
    """The distribution function of a new response, with a bracket (low, high] for quantiles."""

    cdf: Callable[[Array], Array]
    low: Array
    high: Array


@dataclass(eq=False, kw_only=True)
class Regression(RowSum):
    """Responses whose mean is ``link(predictor)``.

    Attributes
    ----------
    label
        The name of the response.
    sizes
        Each row's number of trials, exposure or error; ``None`` if all are 1.
    """

    size_name: ClassVar[str]
    """What ``sizes`` holds."""
    limits: ClassVar[tuple[float, float]]
    """The range of the mean."""
    discrete: ClassVar[bool] = True
    """Whether responses are counts, whose expectation is their size times the mean."""
    independent_rows: ClassVar[bool] = True
    """Whether rows fluctuate independently, so that a plot may pool them."""
    noise: ClassVar[str | None] = None
    """The parameter that is the responses' standard deviation, if one is."""

    label: str
    sizes: Array | None = None

    @property
    def regression(self) -> Regression:
        return self

    def describe(self) -> str:
        return f"Regression of {self.label} on {self.rows:,} rows"

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The parameters of the mean."""
        return tuple(name for name in self.names if name != self.noise)

    @property
    def are_labels(self) -> bool:
        """Whether each response is the outcome of a single trial."""
        return False

    @property
    def outputs(self) -> tuple[str, ...]:
        """The quantities that `means` predicts."""
        return (self.label,)

    @abc.abstractmethod
    def variance(self, means: Array, size: Array | float) -> Array:
        """The variance of a new response.

        Parameters
        ----------
        means
            The means, shape (K, outputs, n).
        size
            The trials, exposure or error of the new response.
        """

    @abc.abstractmethod
    def new_response(self, means: Array, size: Array | float, level: float) -> NewResponse:
        """The distribution of a new response at each of several possible means.

        Parameters
        ----------
        means
            The means, shape (K, outputs, n).
        size
            The trials, exposure or error of the new response.
        level
            The bracket must hold the quantiles from 1 − level to level.
        """

    @abc.abstractmethod
    def pooled(self, y: Array, sizes: Array, group: Array) -> tuple[Array, Array, Array]:
        """The estimate of the mean from each group of rows, and the ends of its 68% interval.

        Parameters
        ----------
        y, sizes
            The response and the size of each row.
        group
            The number of the group that each row belongs to.
        """

    def weights(self, sizes: Array) -> Array:
        """The weights with which rows are pooled.

        Parameters
        ----------
        sizes
            The size of each row.
        """
        return sizes

    def usual_size(self) -> tuple[float, list[str]]:
        """The size of a new observation if none is given, and notes on that; 0 for `noise`."""
        return 1.0, []

    def average_mean(self) -> float | None:
        """A possible mean near the average response; ``None`` if η = 0 is as good a start."""
        return None

    def best_coefficients(self) -> Array | None:
        """The best fit to the observed data, if it has a closed form."""
        return None

    def outcomes(self, data: Array) -> Array | None:
        """Which outcomes each row shows, shape (outcomes, n), for the test of separation.

        Outcome 0 has the score 0 and the others η. A row's likelihood never falls along a
        direction in which the outcomes that it shows gain the most score.

        Parameters
        ----------
        data
            One data set, with a leading axis of length 1.
        """
        return None

    def means(self, x: Array, predictor: Predictor) -> Array:
        """The mean for one trial or unit exposure, shape (K, outputs, n).

        Parameters
        ----------
        x
            K points.
        predictor
            The predictor at the n rows wanted.
        """
        with np.errstate(all="ignore"):
            return LINKS[self.link].mean(predictor(x[:, : len(predictor.names)]))[:, None]

    def linked(self, x: Array, predictor: Predictor) -> tuple[Array, Array]:
        """η of each output at the one point ``x``, and its derivatives, shape (outputs, p, n).

        Parameters
        ----------
        x
            One point.
        predictor
            The predictor at the n rows wanted.
        """
        count = len(predictor.names)
        eta, jacobian = predictor.jacobian(x[None, :count])
        slopes = np.zeros((1, len(x), predictor.rows))
        slopes[:, :count] = jacobian
        return eta, slopes

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        moving = low < high
        _, (gradient,), (information,) = self.curvature(x[None], data)
        seen = self.outcomes(data)
        line = self.predictor.linear
        if line is not None:
            singular = existence.undetermined(information[np.ix_(moving, moving)]).any()
            if singular:
                existence.check_rank(self.coefficients, line.design, moving)
            doubtful = singular or not existence.converged(line, gradient, information, moving)
            if doubtful and seen is not None and self.link != "identity":
                diverging = existence.separated(line.design, seen, x > low, x < high)
                if diverging is not None:
                    self._refuse_separation(seen, diverging)
            if ((x > low) & (x < high))[moving].all():
                return
        if seen is not None and self.limits[1] == 1 and moving.any():
            diverging = existence.in_a_step(
                lambda points: self.means(points, self.predictor), x, information, low, high
            )
            if diverging.any():
                self._refuse_separation(seen, diverging)

    def _refuse_separation(self, seen: Array, diverging: Array) -> NoReturn:
        names = existence.listed([self.names[i] for i in np.flatnonzero(diverging)])
        missing = np.flatnonzero(~seen.any(axis=1))
        if len(missing):
            cause, remedy = self._missing_outcome(int(missing[0]))
        else:
            cause = f"the inputs predict {self.label!r} without error in some or all rows"
            remedy = "Drop or merge the feature that does so"
        raise NoAnswerError(
            f"Perfect separation: {cause}, so there is no best fit of {names}. "
            f"{remedy}, or use a Bayesian method with proper priors."
        )

    def _missing_outcome(self, outcome: int) -> tuple[str, str]:
        """The cause and the remedy to name if no row shows one of the `outcomes`."""
        return f"{self.label!r} has the same outcome in every row", "Check the cut"
