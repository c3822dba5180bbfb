"""Limits that readers apply as they go, because a short file can describe a huge model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from hepinfer.errors import InputError
from hepinfer.model.specification import MAX_PARAMETERS, formula_order

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula

MAX_FORMULA_DEPTH = 64


def check_parameters(count: int, place: object) -> None:
    """Refuse more parameters than a model may have."""
    if count > MAX_PARAMETERS:
        raise InputError(
            f"{place}: the model passes the limit of {MAX_PARAMETERS:,} parameters here. "
            "Merge bins, or leave out negligible bin-by-bin uncertainties."
        )


def check_formulas(formulas: Mapping[str, Formula], place: object) -> None:
    """Refuse formulas that use each other in a loop or in too long a chain."""
    try:
        order = formula_order(formulas)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths.get(other, 0) for other in formulas[name].names), default=0)
        if depths[name] > MAX_FORMULA_DEPTH:
            raise InputError(
                f"{place}: {name!r} ends a chain of more than {MAX_FORMULA_DEPTH} formulas. "
                "Merge some of them."
            )
