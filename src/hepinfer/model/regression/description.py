"""A regression as plain data, and the one step from that to its term."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.categorical import Categorical, coefficient_names
from hepinfer.model.regression.counts import Binomial, Poisson
from hepinfer.model.regression.gaussian import NOISE, Correlated, FittedNoise, GaussianRegression
from hepinfer.model.regression.predictors import Predictor
from hepinfer.numerics.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionDescription:
    """What is observed in each row of a table, and how it depends on the other columns.

    Attributes
    ----------
    response
        The name of what is observed.
    distribution
        How it is distributed about its mean.
    link
        The name of the function that makes the predictor the mean.
    predictor
        The basis functions or the curve, with the columns of their inputs.
    observed
        The responses as the term lays them out: one for each row, or one-hot with the shape
        (classes, rows) if categorical. If it `fits_noise`, one more number follows them: an extra
        sum of squares, which is 0 for real data.
    sizes
        Each row's trials, exposure or error; ``None`` if there are none.
    covariance_root
        The Cholesky factor of the covariance of Gaussian responses that are correlated.
    classes
        The classes of a categorical response.
    started
        Whether `hepinfer.fitting.starts.with_starts` has looked at the data.
    place
        Where the regression was written, for messages.
    """

    response: str
    distribution: Literal["bernoulli", "binomial", "categorical", "poisson", "gaussian"]
    link: str
    predictor: Predictor
    observed: Array
    sizes: Array | None = None
    covariance_root: Array | None = None
    classes: tuple[str, ...] = ()
    started: bool = False
    place: str = ""

    @property
    def name(self) -> str:
        """The name by which the regression is chosen: that of its response."""
        return self.response

    @property
    def fits_noise(self) -> bool:
        """Whether the responses are Gaussian with an unknown standard deviation."""
        has_errors = self.sizes is not None or self.covariance_root is not None
        return self.distribution == "gaussian" and not has_errors

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the term's order."""
        if self.distribution == "categorical":
            return coefficient_names(self.predictor.names, self.classes)
        if self.fits_noise:
            return (*self.predictor.names, NOISE)
        return self.predictor.names

    def term(self) -> Regression:
        """The likelihood. It is made once, so that start values and fits share its sums."""
        return self._term

    def with_observed(self, part: Array) -> RegressionDescription:
        """The same regression with other responses.

        Parameters
        ----------
        part
            One data set of the term, without the leading axis.
        """
        part = np.array(part, dtype=float)
        if part.shape != self.observed.shape:
            raise InputError(
                f"The data of {self.response!r} has the shape {part.shape}. Give it the shape "
                f"{self.observed.shape}, as the model's `expected` and `simulate` do."
            )
        changed = replace(self, observed=part)
        # The new term shares what the data do not change, such as an inverted covariance.
        vars(changed)["_term"] = self._term.observing(part)
        return changed

    @cached_property
    def _term(self) -> Regression:
        common: dict[str, Any] = {
            "label": self.response,
            "predictor": self.predictor,
            "link": self.link,
            "observed": self.observed,
            "sizes": self.sizes,
        }
        if self.distribution == "categorical":
            return Categorical(classes=self.classes, **common)
        if self.distribution in ("bernoulli", "binomial"):
            return Binomial(**common)
        if self.distribution == "poisson":
            return Poisson(**common)
        if self.covariance_root is not None:
            return Correlated(root=self.covariance_root, **common)
        if self.fits_noise:
            return FittedNoise(**common)
        return GaussianRegression(**common)

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds the description alone, whether or not the term has been made."""
        return {field.name: vars(self)[field.name] for field in fields(self)}
