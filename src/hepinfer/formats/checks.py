"""Checks that the readers share. Limits act early, since a short file can describe a huge model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.specification.whole import MAX_PARAMETERS, formula_order
from hepinfer.runtime.validation import LARGEST

if TYPE_CHECKING:
    from hepinfer.inputs.histogram import Histogram
    from hepinfer.model.formula import Formula

MAX_FORMULA_DEPTH = 64  # formulas that use one another; bounds the work of following a chain


def number(text: str, what: str) -> float:
    """``text`` as a finite number; ``what`` starts the message if it is none.

    Parameters
    ----------
    text
        A word from a file.
    what
        Its place in the file.
    """
    try:
        if abs(value := float(text)) <= LARGEST and "_" not in text:
            return value
    except ValueError:
        pass
    raise InputError(f"{what} {text[:40]!r} is not a number. Write one such as 1.05.")


def check_parameters(count: int, place: object) -> None:
    """Refuse more parameters than a model may have.

    Parameters
    ----------
    count
        The number of parameters so far.
    place
        The file or line, to start the message.
    """
    if count > MAX_PARAMETERS:
        raise InputError(
            f"{place}: the model passes the limit of {MAX_PARAMETERS:,} parameters here. "
            "Merge bins, or leave out negligible bin-by-bin uncertainties."
        )


def check_formulas(formulas: Mapping[str, Formula], place: object) -> None:
    """Refuse formulas that use each other in a loop or in too long a chain.

    Parameters
    ----------
    formulas
        The model's formulas, by name.
    place
        The file or line, to start the message.
    """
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


def weighted_data_notes(data: Histogram) -> list[str]:
    """A note if ``data`` has errors other than those of counts, as pseudo-data often does.

    Parameters
    ----------
    data
        A channel's observed histogram.
    """
    if np.allclose(data.variances, data.values, rtol=1e-3):
        return []
    return [
        f"{data.name} has errors unlike those of counts. As in ROOT and Combine, its contents are "
        "taken as Poisson counts, which is right for expected data but not for weighted events."
    ]
