"""The slots of a choice among densities, which readers fill."""

from __future__ import annotations

from collections.abc import Sequence

from hepinfer.errors import InputError
from hepinfer.model.choices import PENALTY
from hepinfer.model.shapes.base import Shape, Slot
from hepinfer.model.shapes.composed import Composite


class Choice(Composite):
    """One of its ``parts``. It is never evaluated: each part gets a likelihood of its own.

    Parameters
    ----------
    parts
        The functions to choose from.
    penalty
        What each free parameter of a part adds to −ln L.
    """

    def __init__(self, parts: Sequence[Shape] = (), penalty: float = PENALTY) -> None:
        if len(parts) < 2:
            raise InputError(
                "A choice needs at least two 'parts'. Add one, or give the shape itself."
            )
        if type(penalty) not in (int, float) or not 0 <= penalty < float("inf"):
            raise InputError(f"'penalty' should be a number of at least 0, not {penalty!r}.")
        super().__init__(parts, [Slot("index", 0.0, 0.0, len(parts) - 1.0)])
