"""The convolution of a density with a resolution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Shape, Sloped, distinct_rows, row_count
from hepinfer.model.shapes.composed import Composite
from hepinfer.model.shapes.panels import PanelSampler, is_all_peaks, is_resolved, piecewise
from hepinfer.model.shapes.peaks import BreitWigner, Gaussian, Voigt
from hepinfer.model.shapes.piecewise import NODES, Piecewise, areas_in, convolved_row, values_at
from hepinfer.model.specification.shapes import Interval
from hepinfer.numerics.arrays import Array, doubles

# Peaks are followed for so many lengths of the range. Beyond, two tails that fall as 1/x² and 1/x
# add less than 10⁻⁷ anywhere in the range.
_PEAK_REACH = 2048.0


def convolution(parts: Sequence[Shape], span: Interval, support: Interval | None = None) -> Shape:
    """∫ f(y) g(x − y) dy, in closed form if there is one.

    Parameters
    ----------
    parts
        The density f, and the resolution g.
    span
        The channel's range.
    support
        The interval outside which f is 0. By default a peak lives on the whole line, and any other
        shape up to one length of the range beyond each end.
    """
    if len(parts) != 2:
        raise InputError(
            f"A convolution has two 'parts', a density and then its resolution, not {len(parts)}. "
            "Nest convolutions for more."
        )
    if support is None and {type(part) for part in parts} <= {Gaussian, BreitWigner}:
        return _ClosedForm(parts)
    return Convolution(parts, span, support)


class _ClosedForm(Composite):
    """Of Gaussians and Breit-Wigners. The means add, and so do the variances or the widths."""

    def __init__(self, parts: Sequence[Shape]) -> None:
        super().__init__(parts)
        self._normal = [type(part) is Gaussian for part in parts]
        self._result = parts[0] if self._normal[0] == self._normal[1] else Voigt()
        self.analytic = self._result.analytic
        self.peak = self.positive = True

    def _mapped(self, arguments: Sequence[Array]) -> tuple[list[Array], list[tuple[int, Array]]]:
        """The result's arguments, and for each slot the one that it moves, and how fast."""
        mean = arguments[0] + arguments[2]
        first, second = (np.where(width >= 0, width, np.nan) for width in arguments[1::2])
        one = np.ones((1, 1))
        if all(self._normal):
            sigma = np.hypot(first, second)
            return [mean, sigma], [(0, one), (1, first / sigma), (0, one), (1, second / sigma)]
        if not any(self._normal):
            return [mean, first + second], [(0, one), (1, one), (0, one), (1, one)]
        if self._normal[0]:
            return [mean, first, second], [(0, one), (1, one), (0, one), (2, one)]
        return [mean, second, first], [(0, one), (2, one), (0, one), (1, one)]

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        own, links = self._mapped(arguments)
        values, slopes = self._result.density(x, own, [links[slot][0] for slot in wanted])
        return values, [slope * links[slot][1] for slot, slope in zip(wanted, slopes, strict=True)]

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        own, links = self._mapped(arguments)
        values, slopes = self._result.integrals(edges, own, [links[slot][0] for slot in wanted])
        return values, [slope * links[slot][1] for slot, slope in zip(wanted, slopes, strict=True)]


class Convolution(Composite):
    """Any two shapes; see `convolution` for the parameters.

    Each part becomes polynomials in panels that suit its present arguments. Their convolution is
    integrated panel by panel, and tabulated in the same way. So no ratio of widths is a problem.
    """

    analytic = True

    def __init__(self, parts: Sequence[Shape], span: Interval, support: Interval | None) -> None:
        super().__init__(parts)
        first, resolution = parts
        length = span[1] - span[0]
        if support is not None and not (
            support[0] < span[1] + length and span[0] - length < support[1]
        ):
            raise InputError("The 'support' lies far outside the range. Check its units.")
        self._samplers = (
            _sampler(first, span, length, support),
            _sampler(resolution, (-length, length), length, None),
        )
        self._covered = span
        self._last: tuple[tuple[bytes, tuple[int, ...]], Piecewise, Array] | None = None
        self.peak = first.peak
        self.positive = self.costly = True
        # Smearing takes the corners away.
        self.broken = False
        self.knots = Shape.knots
        self.support = Shape.support

    def joints(self, arguments: Sequence[Array]) -> list[Array]:
        return []

    def continue_to(self, low: float, high: float) -> None:
        self._covered = (low, high)
        self._last = None

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        table, rows = self._table(arguments, wanted)
        rows = np.broadcast_to(rows, max(len(rows), len(x))).copy()
        return _in_order(values_at(table, rows, doubles(x)), wanted)

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        return _in_order(areas_in(*self._table(arguments, wanted), doubles(edges)), wanted)

    def _table(self, arguments: Sequence[Array], wanted: Sequence[int]) -> tuple[Piecewise, Array]:
        """The convolution, and its row for each row of the ``arguments``."""
        if any(argument.shape[1] > 1 for argument in arguments):
            raise InputError(
                "The arguments of this convolution cannot differ from event to event. Use a "
                "'decay', or parts that are each a gaussian or a breit_wigner."
            )
        distinct, rows = distinct_rows(arguments)
        key = (b"".join(each.tobytes() for each in distinct), tuple(sorted(wanted)))
        last = self._last  # densities and their integrals are asked for in turn
        if last is None or last[0] != key:
            last = key, self._convolved(distinct, key[1]), np.arange(row_count(distinct))
            self._last = last
        return last[1], last[2][rows]

    def _convolved(self, arguments: Sequence[Array], wanted: Sequence[int]) -> Piecewise:
        count = row_count(arguments)
        tables = []
        rows = []
        for sampler, share in zip(self._samplers, self.shares(arguments, wanted), strict=True):
            distinct, index = distinct_rows(share.arguments)
            tables.append(sampler.table(distinct, share.wanted))
            rows.append(np.broadcast_to(np.arange(row_count(distinct))[index], count).tolist())
        f, g = tables
        impossible = np.zeros(1), np.zeros((0, 1 + len(wanted), NODES))
        found = [
            convolved_row(f, g, kf, kg, *map(float, self._covered))
            if f.first[kf] < f.first[kf + 1] and g.first[kg] < g.first[kg + 1]
            else impossible
            for kf, kg in zip(*rows, strict=True)
        ]
        found = [row if is_resolved(row[0], row[1][:, 0]) else impossible for row in found]
        return piecewise(
            np.cumsum([0, *(len(values) for _, values in found)]),
            np.concatenate([edges[:-1] for edges, _ in found]),
            np.concatenate([edges[1:] for edges, _ in found]),
            np.concatenate([values for _, values in found]),
        )


def _sampler(part: Shape, span: Interval, length: float, support: Interval | None) -> PanelSampler:
    """The sampler of a part in its ``span``, for a channel whose range has this ``length``."""
    reach = length * (_PEAK_REACH if is_all_peaks(part) else 1.0)
    low, high = support or part.support
    if support is None or not np.isfinite(low):
        low = max(low, span[0] - reach)
    if support is None or not np.isfinite(high):
        high = min(high, span[1] + reach)
    part.continue_to(low, high)
    return PanelSampler(part, span, (low, high))


def _in_order(found: Array, wanted: Sequence[int]) -> Sloped:
    """Outputs whose derivatives are in the order of their slots, in the order that is wanted."""
    ranked = sorted(wanted)
    return found[0], [found[1 + ranked.index(slot)] for slot in wanted]
