"""A response that is one of several classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from hepinfer.model.regression.counts import Proportions
from hepinfer.model.regression.links import Derivatives
from hepinfer.model.regression.predictors import EVERY_ROW, Linear, Predictor
from hepinfer.model.regression.sums import gram
from hepinfer.numerics.arrays import Array


def coefficient_names(features: tuple[str, ...], classes: tuple[str, ...]) -> tuple[str, ...]:
    """The parameters of a softmax regression.

    Parameters
    ----------
    features
        The names of the basis functions.
    classes
        The classes, of which the first is the reference and has no parameters.
    """
    return tuple(f"{name}[{each}]" for each in classes[1:] for name in features)


@dataclass(eq=False, kw_only=True)
class Categorical(Proportions):
    """Softmax regression: μₖ ∝ exp(θₖ·φ), with θ₀ = 0. −ln L is the cross entropy.

    Data is one-hot, shape (classes, n). The parameters run through φ for each class in turn.
    """

    predictor: Linear
    classes: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names = coefficient_names(self.names, self.classes)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(f"P({self.label} = {each})" for each in self.classes)

    def _scores(self, x: Array, predictor: Predictor, rows: slice = EVERY_ROW) -> Array:
        eta = predictor(x.reshape(-1, len(predictor.names)), rows)
        scores = np.zeros((len(x), len(self.classes), eta.shape[1]))
        scores[:, 1:] = eta.reshape(len(x), -1, eta.shape[1])
        return scores

    def pointwise(self, eta: Array, y: Array, rows: slice) -> Derivatives:
        """With the probabilities in place of the second derivative, which is a matrix."""
        scores = eta - eta.max(axis=1, keepdims=True)
        p = np.exp(scores)
        norm = p.sum(axis=1)
        p /= norm[:, None]
        return (y * scores).sum(axis=1) - np.log(norm), y - p, p

    def block(self, x: Array, y: Array, rows: slice, order: int) -> list[Array]:
        design = self.predictor.design[:, rows]
        value, slope, p = self.pointwise(self._scores(x, self.predictor, rows), y, rows)
        found = [value.sum(axis=1)]
        if order > 0:
            found.append((slope[:, 1:] @ design.T).reshape(x.shape))
        if order > 1:
            spread = (p[:, 1:, None] * design).reshape(*x.shape, -1)
            matrix = -(spread @ spread.swapaxes(1, 2))
            for k in range(1, len(self.classes)):
                own = slice((k - 1) * len(design), k * len(design))
                matrix[:, own, own] = gram(design, p[:, k] * (1 - p[:, k]))
            found.append(matrix)
        return found

    def constant(self, data: Array) -> Array:
        return np.zeros(len(data))

    def _missing_outcome(self, outcome: int) -> tuple[str, str]:
        cause = f"the class {self.classes[outcome]!r} of {self.label!r} never occurs"
        return cause, "Drop it from 'classes'"

    def outcomes(self, data: Array) -> Array:
        return data[0] > 0

    def means(self, x: Array, predictor: Predictor) -> Array:
        return special.softmax(self._scores(x, predictor), axis=1)

    def linked(self, x: Array, predictor: Predictor) -> tuple[Array, Array]:
        """The log odds of each class against all others."""
        line = predictor.linear
        assert line is not None
        scores = self._scores(x[None], predictor)[0]
        count = len(self.classes)
        others = np.where(np.eye(count, dtype=bool)[:, :, None], -np.inf, scores)
        rest = np.logaddexp.reduce(others, axis=1)
        slopes = np.eye(count)[:, :, None] - np.exp(others - rest[:, None])
        return scores - rest, (slopes[:, 1:, None] * line.design).reshape(count, len(x), -1)

    def expected(self, x: Array) -> Array:
        return self.means(x, self.predictor)

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        below = self.expected(x).cumsum(axis=1)[:, :-1]
        chosen = (rng.random((len(x), 1, self.rows)) >= below).sum(axis=1, keepdims=True)
        return (chosen == np.arange(len(self.classes))[:, None]).astype(float)
