"""All constraints of a model, single and joint, as one list of independent measurements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.model.data import Data
from hepinfer.model.joint import conditional
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.constraints import Auxiliary
    from hepinfer.model.specification import Specification

__all__ = ["Measurements"]


class Measurements:
    """The auxiliary measurements of a model, which is how `Model.measurements` gives them.

    The single constraints come first. A joint one of covariance LLᵀ follows as the unit Gaussians
    L⁻¹·observed, so that no method needs to tell the two kinds apart.

    Parameters
    ----------
    spec, auxiliary
        The model's description, and its single constraints.
    main_positions, joint_positions
        The positions among its terms of the main measurements, and of the joint constraints.

    Attributes
    ----------
    poisson, sigma
        Whether each measurement is a count, and otherwise its width.
    centres, widths
        Each parameter's value and error from the constraints alone; NaN if it has none. The fixed
        members of a joint constraint condition its free ones.
    """

    def __init__(
        self,
        spec: Specification,
        auxiliary: Auxiliary,
        main_positions: Sequence[int],
        joint_positions: Sequence[int],
    ) -> None:
        self._auxiliary = auxiliary
        self._main_positions = main_positions
        self._joint_positions = joint_positions
        self._index = {parameter.name: i for i, parameter in enumerate(spec.parameters)}
        self._free = np.array([not parameter.fixed for parameter in spec.parameters], dtype=bool)
        self._joints = spec.constraints
        self._roots = [np.linalg.cholesky(joint.covariance) for joint in spec.constraints]
        fixed = {p.name: p.start for p in spec.parameters if p.fixed}
        given_fixed = (conditional(joint, fixed) for joint in spec.constraints)
        self._of_free = [joint for joint in given_fixed if joint.names]
        members = sum(map(len, self._roots))
        self.poisson = np.append(auxiliary.poisson, np.zeros(members, dtype=bool))
        self.sigma = np.append(auxiliary.arrays.sigma, np.ones(members))
        self.centres, self.widths = self._before_fit()

    def _before_fit(self) -> tuple[Array, Array]:
        arrays = self._auxiliary.arrays
        seen = self._auxiliary.observed
        counted = self._auxiliary.poisson
        per_unit = np.where(counted, arrays.tau, 1.0)
        # An empty control region still leaves room for about one event.
        of_counts = np.sqrt(np.where(counted & (seen > 0), seen, 1.0)) / per_unit
        of_gaussians = (arrays.sigma + arrays.sigma_above) / 2
        centres, widths = np.full((2, len(self._index)), np.nan)
        centres[arrays.parameter] = seen / per_unit
        widths[arrays.parameter] = np.where(counted, of_counts, of_gaussians)
        for joint in (*self._joints, *self._of_free):
            centres[self._columns(joint.names)] = joint.observed
            widths[self._columns(joint.names)] = np.sqrt(np.diag(joint.covariance))
        return centres, widths

    def _columns(self, names: Sequence[str]) -> list[int]:
        return [self._index[name] for name in names]

    def slopes(self) -> Array:
        """The derivative of each measurement's mean by each parameter, shape (M, P)."""
        arrays = self._auxiliary.arrays
        first = len(arrays.parameter)
        slopes = np.zeros((len(self.sigma), len(self._index)))
        slopes[np.arange(first), arrays.parameter] = np.where(arrays.tau > 0, arrays.tau, 1.0)
        for joint, root in zip(self._joints, self._roots, strict=True):
            slopes[first : first + len(root), self._columns(joint.names)] = np.linalg.inv(root)
            first += len(root)
        return slopes

    def axes(self, *, gaussian_only: bool = False) -> Array:
        """Independent displacements of the free constrained parameters by 1σ, shape (N, P).

        Parameters
        ----------
        gaussian_only
            Whether to leave out the parameters that a count constrains.
        """
        single = self._auxiliary.arrays.parameter
        if gaussian_only:
            single = single[~self._auxiliary.poisson]
        single = single[self._free[single]]
        blocks = [np.zeros((len(single), len(self._index)))]
        blocks[0][np.arange(len(single)), single] = self.widths[single]
        for joint in self._of_free:
            block = np.zeros((len(joint.names), len(self._index)))
            block[:, self._columns(joint.names)] = np.linalg.cholesky(joint.covariance).T
            blocks.append(block)
        return np.vstack(blocks)

    def values(self, data: Data) -> Array:
        """The measurements in K sets of ``data``, shape (K, M)."""
        pairs = zip(self._roots, self._joint_positions, strict=True)
        whitened = [np.linalg.solve(root, data.parts[position].T).T for root, position in pairs]
        return np.hstack([data.auxiliary, *whitened])

    def main_parts(self, data: Data) -> tuple[Array, ...]:
        """The rest of the ``data``: one array for each of `Model.main_terms`."""
        return tuple(data.parts[position] for position in self._main_positions)

    def data(self, main_parts: Sequence[Array], values: Array) -> Data:
        """The data sets that have these ``main_parts`` and ``values``."""
        parts = dict(zip(self._main_positions, main_parts, strict=True))
        singles = len(self._auxiliary.observed)
        first = singles
        for root, position in zip(self._roots, self._joint_positions, strict=True):
            parts[position] = values[:, first : first + len(root)] @ root.T
            first += len(root)
        return Data(tuple(parts[position] for position in sorted(parts)), values[:, :singles])
