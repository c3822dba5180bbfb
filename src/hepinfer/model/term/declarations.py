"""The forms in which a term can declare its data, so that methods made for them apply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepinfer.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class SingleEvents:
    """The observed events of an extended unbinned likelihood.

    Attributes
    ----------
    values
        The observables of each event, shape (events, observables).
    weights
        The factor of each event in ln L; ``None`` if all are 1.
    """

    values: Array
    weights: Array | None = None


@dataclass(frozen=True, eq=False)
class LinearGaussian:
    """One data set of the model y ~ N(θ·φ + offset, σ² C), which has closed forms.

    With r = y − θ·φ − offset over n rows,
    ln L = log_constant − n ln σ − (rᵀC⁻¹r + extra_squares) / 2σ².

    Attributes
    ----------
    label
        The name of y.
    names
        The coefficients θ.
    design
        Each basis function φ at each row, shape (len(names), n).
    responses
        y, shape (n,).
    log_constant
        −ln det(2πC) / 2.
    offset
        The part of the mean that no coefficient multiplies.
    whiten
        Applies L⁻¹ along the last axis of an array, where C = L Lᵀ. By default C is the identity.
    noise
        The parameter that is σ; ``None`` if σ is 1.
    extra_squares
        The scatter about the curve that Asimov data stand for but do not show.
    """

    label: str
    names: tuple[str, ...]
    design: Array
    responses: Array
    log_constant: float
    offset: Array | float = 0.0
    whiten: Callable[[Array], Array] = np.asarray
    noise: str | None = None
    extra_squares: float = 0.0
