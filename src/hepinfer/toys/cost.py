"""What a fit costs. No clock is read, so that the same seed always draws the same toys."""

from __future__ import annotations

import numpy as np

from hepinfer.model.model import Model

# In microseconds: the cost of one bin and parameter, and of leaving compiled code for a term.
COST_PER_ENTRY = 0.12
COST_OF_PYTHON = 20.0  # once for each fit


def fit_cost(model: Model) -> float:
    """The rough cost of one fit, in microseconds.

    Parameters
    ----------
    model
        The model that is fitted.
    """
    bins = sum(part.size for part in model.observed.parts)
    cost = COST_PER_ENTRY * (bins + 5) * (model.free.sum() + 2)
    if not model.spec.only_templates:
        cost += COST_OF_PYTHON
    if model.discrete:  # each function has a fit of its own
        cost *= max(map(len, model.penalties.values()))
    return float(cost)


def affordable(model: Model, seconds: float, least: int, most: int) -> int:
    """The number of fits that take about so long.

    Parameters
    ----------
    model
        The model that is fitted.
    seconds
        The time to fill.
    least, most
        The limits of the answer.
    """
    return int(np.clip(1e6 * seconds / fit_cost(model), least, most))
