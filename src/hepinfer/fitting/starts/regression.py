"""Where the fit of a regression begins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.parameters import Parameter, start_within
from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.links import LINKS
from hepinfer.model.regression.predictors import EVERY_ROW, Linear
from hepinfer.model.specification import Specification
from hepinfer.numerics.arrays import Array

# A fit of about this many rows spares the first passes over a table ten times as long or more.
_SAMPLE_ROWS = 16_000
_LONG_TABLE = 10 * _SAMPLE_ROWS
# That fit ends once no row's η moves by this much, from where Newton's method converges fast.
_SHORT_STEP = 0.2
# Steps stay long if the rows happen to be separated, so it is given up after this many.
_MAX_STEPS = 10
# A constant curve is only a start, so it is matched to few rows.
_CONSTANT_ROWS = 1000
# Directions that those rows determine worse than this share of the best would give huge starts.
_LEAST_SINGULAR_VALUE = 1e-6


def with_regression_starts(spec: Specification) -> Specification:
    """``spec`` with the guessed starts of its regressions taken from their data."""
    parameters = {parameter.name: parameter for parameter in spec.parameters}
    regressions = []
    for description in spec.regressions:
        if not description.started:
            description = replace(description, started=True)
            try:
                starts = _starts(description.term(), parameters)
            except InputError as error:
                raise InputError(f"{description.place or description.name}: {error}") from None
            for name, start in starts.items():
                old = parameters[name]
                if old.start_is_guess:
                    start = start_within(start, old.low, old.high)
                    parameters[name] = replace(old, start=start, start_is_guess=False)
        regressions.append(description)
    return replace(spec, parameters=tuple(parameters.values()), regressions=tuple(regressions))


def _starts(term: Regression, parameters: Mapping[str, Parameter]) -> dict[str, float]:
    """The starts that the data suggest. A curve that is not linear keeps its own."""
    line = term.predictor.linear
    if line is None:
        starts = np.array([parameters[name].start for name in term.coefficients])
        _check_possible(term, starts)
    else:
        starts = _coefficients(term, line)
    found = dict(zip(term.coefficients, starts.tolist(), strict=True))
    if term.noise is not None:
        means = term.means(starts[None], term.predictor)[0, 0]
        residuals = term.observations(term.observed) - means
        found[term.noise] = float(np.sqrt(np.mean(residuals**2))) or 1.0
    return found


def _coefficients(term: Regression, line: Linear) -> Array:
    """The best fit if that has a closed form; on a long table that of some rows; else constant."""
    best = term.best_coefficients()
    if best is not None:
        return best
    constant = _constant_curve(term, line)
    if term.rows < _LONG_TABLE or not term.exact or term.link == "identity":
        return constant
    rough = _fit_of_sample(term, line, constant)
    return constant if rough is None else rough


@np.errstate(all="ignore")
def _fit_of_sample(term: Regression, line: Linear, x: Array) -> Array | None:
    """Newton's method from ``x`` on evenly spaced rows; ``None`` if it does not converge."""
    sample = slice(None, None, term.rows // _SAMPLE_ROWS)
    for _ in range(_MAX_STEPS):
        _, gradient, matrix = term.block(x[None], term.observed[None, ..., sample], sample, 2)
        try:
            step = np.linalg.solve(matrix[0], gradient[0])
        except np.linalg.LinAlgError:
            return None
        x = x + step
        change_of_eta = step.reshape(-1, len(line.names)) @ line.design[:, sample]
        if np.abs(change_of_eta).max() < _SHORT_STEP:
            return x
    return None


def _constant_curve(term: Regression, line: Linear) -> Array:
    """Coefficients that give every row about the average response."""
    coefficients = np.zeros(len(term.coefficients))
    level = term.average_mean()
    if level is None:
        return coefficients
    sample = slice(None, None, max(1, term.rows // _CONSTANT_ROWS))
    wanted = LINKS[term.link].inverse(level) - line.shift[sample]
    if line.names[0] == "intercept":
        coefficients[0] = wanted.mean()
        return coefficients
    return np.linalg.lstsq(line.design[:, sample].T, wanted, rcond=_LEAST_SINGULAR_VALUE)[0]


def _check_possible(term: Regression, starts: Array) -> None:
    """Refuse start values at which some row's response cannot occur."""
    responses = term.observations(term.observed)
    with np.errstate(all="ignore"):
        eta = term.predictor(starts[None])
        possible = np.isfinite(term.pointwise(eta, responses[None], EVERY_ROW)[0][0])
    if not possible.all():
        row = int(possible.argmin())
        mean = term.means(starts[None], term.predictor)[0, 0, row]
        raise InputError(
            f"At the start values the mean is {mean:g} for {term.predictor.place(row)}, which "
            f"cannot give {term.label} = {responses[row]:g}. Under 'parameters', give starts "
            "that suit every row."
        )
