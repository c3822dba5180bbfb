"""Formulas of parameters, carried to the template kernel as extra entries of a point."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.model.specification.whole import formula_order, names_below
from hepinfer.numerics.arrays import Array, doubles

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula

Entry = str | tuple[str, str]
"""A parameter's or formula's name, or the pair that names a formula's slope by a parameter."""

# √μ has an infinite slope at 0; a huge one points the same way and stays usable.
_STEEPEST = 1e8


class Derived:
    """The formulas among the ``used`` names, and the parameters that all those names rest on.

    Attributes
    ----------
    names
        The parameters, beginning with ``leading``.
    arguments
        The parameters on which each used formula depends, directly or through others.
    entries
        What `extend` returns: the parameters, the used formulas, and their slopes.
    """

    def __init__(
        self, used: Iterable[str], formulas: Mapping[str, Formula], leading: Iterable[str] = ()
    ) -> None:
        used = dict.fromkeys(used)
        needed = set(names_below(used, formulas))
        self._formulas = {
            name: formulas[name] for name in formula_order(formulas) if name in needed
        }
        below: dict[str, tuple[str, ...]] = {}
        for name, formula in self._formulas.items():
            below[name] = _parameters(formula.names, below)
        self.names = _parameters([*leading, *used], below)
        self.arguments = {name: below[name] for name in used if name in below}
        slopes = [(name, p) for name, arguments in self.arguments.items() for p in arguments]
        self.entries: tuple[Entry, ...] = (*self.names, *self.arguments, *slopes)
        self._index = {name: i for i, name in enumerate(self.names)}

    def extend(self, x: Array) -> Array:
        """K points with all their `entries`."""
        if not self.arguments:
            return doubles(x)
        values: dict[Entry, Any] = {}
        slopes: dict[str, dict[str, Any]] = {}
        for name, formula in self._formulas.items():
            given = {n: values[n] if n in slopes else x[:, self._index[n]] for n in formula.names}
            values[name], outer = formula.gradient(given, formula.names)
            slopes[name] = {}
            for argument, slope in zip(formula.names, outer, strict=True):
                finite = np.where(np.isinf(slope), np.copysign(_STEEPEST, slope), slope)
                for p, inner in slopes.get(argument, {argument: 1.0}).items():
                    values[name, p] = slopes[name][p] = slopes[name].get(p, 0.0) + finite * inner
        extended = np.empty((len(x), len(self.entries)))
        extended[:, : len(self.names)] = x
        for i in range(len(self.names), len(self.entries)):
            extended[:, i] = values[self.entries[i]]
        return extended


def _parameters(names: Iterable[str], below: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(p for name in names for p in below.get(name, (name,))))
