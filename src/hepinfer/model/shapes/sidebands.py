"""The likelihood of the sidebands of blind windows.

Shapes are normalised as if nothing were hidden, so yields refer to the whole range. Only the counts
outside the windows are compared with them. A veto differs in that no event can lie in it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.blind_windows import in_words, inside, touched_bins
from hepinfer.model.data import counts_in_bins
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.likelihood import pieces, zeros
from hepinfer.model.shapes.spectrum import Spectrum
from hepinfer.model.shapes.unbinned import UnbinnedShapes
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics.arrays import Array


def _check_hidden(rates: Array, spectrum: Spectrum) -> None:
    """Refuse a fit whose ``rates`` in the blind windows, which no data hold up, are negative."""
    if not (rates >= 0).all():
        raise NoAnswerError(
            f"The fit to the sidebands of channel {spectrum.name!r} is negative or undefined in "
            f"the blind window {in_words(spectrum.blind)}. Choose a shape that stays positive, "
            "such as 'bernstein' or 'exp_polynomial', or fewer parameters."
        )


class BinnedSidebands(BinnedShapes):
    """The bins outside the spectrum's blind windows. `yields` predicts those inside too."""

    def __init__(
        self, spectrum: Spectrum, edges: Array, counts: Array, blinded: bool = False
    ) -> None:
        super().__init__(spectrum, edges, counts, blinded)
        self._visible = ~touched_bins(self.edges, spectrum.blind)
        self.regions = (replace(self.regions[0], blind=spectrum.blind),)

    def predicted_bins(self) -> Array:
        return self._visible & super().predicted_bins()

    def rates(self, x: Array) -> Array:
        return np.where(self._visible, super().rates(x), 0.0)

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        super().check_maximum(x, data, low, high)
        _check_hidden(super().rates(x[None])[0, ~self._visible], self.spectrum)

    def jacobian(self, x: Array) -> tuple[Array, Array]:
        rates, slopes = super().jacobian(x)
        return np.where(self._visible, rates, 0.0), np.where(self._visible[:, None], slopes, 0.0)

    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        value, gradient, matrix = zeros(x, order)
        for rows, counts in pieces(x, data, len(self.observed)):
            if order == 0:
                value[rows] = BinnedTerm.log_likelihood(self, x[rows], counts)
            elif order == 1:
                value[rows], gradient[rows] = BinnedTerm.gradient(self, x[rows], counts)
            else:
                found = BinnedTerm.curvature(self, x[rows], counts)
                value[rows], gradient[rows], matrix[rows] = found
        return value, gradient, matrix


class UnbinnedSidebands(UnbinnedShapes):
    """The events outside the spectrum's blind windows: ln L = Σ ln f(xᵢ) − ∫f + ∫f over those."""

    def __init__(
        self, spectrum: Spectrum, events: Array, multiplicities: Array | None = None
    ) -> None:
        super().__init__(spectrum, events, multiplicities)
        self.fine_edges = np.union1d(self.fine_edges, spectrum.blind)
        self._hidden = touched_bins(self.fine_edges, spectrum.blind)
        self._in_bins = BinnedShapes(spectrum, self.fine_edges, np.zeros(len(self._hidden)))

    @np.errstate(all="ignore")
    def derivatives(self, x: Array, data: Array, order: int) -> tuple[Array, Array, Array]:
        value, gradient, matrix = super().derivatives(x, data, order)
        if order:
            rates, slopes = self._in_bins.jacobian(x)
            gradient = gradient + slopes[:, self._hidden].sum(axis=1)
        else:
            rates = self._in_bins.rates(x)
        value = value + rates[:, self._hidden].sum(axis=1)
        return np.where(np.isfinite(value), value, -np.inf), gradient, matrix

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        super().check_maximum(x, data, low, high)
        _check_hidden(self._in_bins.rates(x[None])[0, self._hidden], self.spectrum)

    def gradient_table(self, x: Array, data: Array) -> tuple[Array, Array]:
        edges = self.fine_edges
        counts = counts_in_bins(data, edges)
        return BinnedSidebands(self.spectrum, edges, counts[0]).gradient_table(x, counts)

    def expected(self, x: Array) -> Array:
        return self._in_sidebands(super().expected(x))

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return self._in_sidebands(super().simulate(x, rng))

    def _in_sidebands(self, data: Array) -> Array:
        """Data sets in which the events inside the windows have weight 0."""
        weights = data[:, :, 1] * ~inside(data[:, :, 0], self.spectrum.blind)
        return np.stack([data[:, :, 0], weights], axis=2)
