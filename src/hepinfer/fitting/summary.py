"""A confirmed minimum as a `Fit`."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from hepinfer.fitting.minuit import Confirmation
from hepinfer.model.model import Model
from hepinfer.results.fit import Contour, Estimate, Fit

# A stored result grows with the square of the parameters whose correlations it keeps.
MAX_CORRELATED = 400


def fit_result(
    model: Model,
    found: Confirmation,
    minos: Mapping[str, tuple[float, float]] | None = None,
    contour: Contour | None = None,
) -> Fit:
    """The result for a minimum. Of a large model, the strongest correlations are kept.

    Parameters
    ----------
    model
        The likelihood.
    found
        The minimum and its covariance.
    minos
        The MINOS errors of some parameters, by name.
    contour
        A contour of two parameters.
    """
    errors = np.sqrt(np.diag(found.covariance))
    misleading: dict[str, str] = {}
    for term, columns in zip(model.terms, model.columns, strict=True):
        misleading |= term.without_errors(found.x[columns], errors[columns])
    withheld = {*found.undetermined, *misleading}
    parameters = {
        name: Estimate(
            value=float(found.x[i]),
            error=math.nan if name in withheld else float(errors[i]),
            fixed=not model.free[i],
            at_bound=name in found.at_bound,
            minos=(minos or {}).get(name),
        )
        for i, name in enumerate(model.names)
    }
    kept = np.flatnonzero(errors > 0)
    matrix = found.covariance[np.ix_(kept, kept)] / errors[kept] / errors[kept, None]
    strength = np.abs(matrix - np.eye(len(kept))).max(axis=1, initial=0)
    strength[[model.names[i] in model.spec.pois for i in kept]] = 1
    order = np.sort(np.argsort(-strength, kind="stable")[:MAX_CORRELATED])
    notes = []
    if found.undetermined:
        notes.append(
            f"The data do not determine {', '.join(found.undetermined[:8])}, so there is no valid "
            "error. Fix or constrain one of them (--fix)."
        )
    elif misleading:
        reason = next(iter(misleading.values()))
        notes.append(f"There is no valid error for {', '.join(misleading)}: {reason} (--fix).")
    elif not found.minimum_valid:
        notes.append("MIGRAD does not confirm the minimum. Try other start values or ranges.")
    elif not found.smooth:
        explanations = [term.wall for term in model.terms if term.wall]
        notes += explanations[:1]
    return Fit(
        poi=model.poi if model.spec.pois else None,
        parameters=parameters,
        twice_nll=2 * found.nll,
        valid=not notes,
        correlated=tuple(model.names[i] for i in kept[order]),
        correlation=tuple(map(tuple, matrix[np.ix_(order, order)].tolist())),
        contour=contour,
        notes=tuple(notes),
        diagnostics={"edm": found.distance},
    )
