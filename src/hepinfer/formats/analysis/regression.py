"""The ``regression:`` block of an analysis file."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis import regression_mean
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.parameters import select
from hepinfer.formats.analysis.regression_data import Rows, read_covariance
from hepinfer.formats.analysis.regression_mean import MAX_COEFFICIENTS
from hepinfer.formats.analysis.regression_schema import RegressionSection, ResponseSection
from hepinfer.model.parameters import Parameter
from hepinfer.model.regression.bases import label
from hepinfer.model.regression.description import RegressionDescription
from hepinfer.model.regression.gaussian import NOISE, covariance_root
from hepinfer.model.regression.predictors import MAX_MAGNITUDE, Predictor
from hepinfer.numerics.arrays import Array

# A column with more distinct values than this is more likely a measurement than a class.
MAX_CLASSES = 100
# More classes than this make a message hard to read.
_CLASSES_NAMED = 6


def describe(section: RegressionSection, context: Context) -> RegressionDescription:
    """Read and check the data of a regression. Nothing is fitted.

    Parameters
    ----------
    section
        The block's keys.
    context
        The file's folder, and its settings of parameters.
    """
    response = section.response
    rows = Rows(section.data, context)
    size = response.trials or response.exposure or response.error
    if response.distribution == "gaussian" and not size and response.covariance is None:
        size = rows.graph_error()
    predictor = _predictor(section, size, rows)
    as_read = RegressionDescription(
        response=response.column,
        distribution=response.distribution,
        link=section.link,
        predictor=predictor,
        observed=rows.values[response.column],
    )
    if response.distribution in ("bernoulli", "categorical"):
        description = _with_classes(as_read, response, rows)
    else:
        description = _with_numbers(as_read, response, size, rows)
    for name, count in Counter(description.names).items():
        if count > 1:
            raise InputError(f"Two parameters are named {name!r}. Drop a feature, or rename it.")
    return description


def default_parameters(description: RegressionDescription, context: Context) -> list[Parameter]:
    """The parameters of a regression, before the file's settings apply.

    Parameters
    ----------
    description
        The regression.
    context
        The file's settings of parameters.
    """
    # The data must not choose a fixed value.
    held = _fixed_without_value(description.names, context)
    if description.fits_noise and NOISE in held:
        raise InputError(f"{NOISE!r} is fixed without a value. Write 'fixed: VALUE'.")
    is_linear = description.predictor.linear is not None
    parameters = [
        Parameter(name, 0.0, start_is_guess=name not in held) if is_linear else Parameter(name, 1.0)
        for name in description.names
    ]
    if description.fits_noise:
        parameters[-1] = Parameter(NOISE, 1.0, low=0.0, start_is_guess=True)
    return parameters


def _fixed_without_value(names: tuple[str, ...], context: Context) -> list[str]:
    held: dict[str, bool] = {}
    for pattern, settings in context.parameters.items():
        if settings.fixed or settings.start is not None:
            with contextlib.suppress(InputError):  # the pattern may concern a channel
                for name in select(pattern, names, "parameter"):
                    held[name] = held.get(name, True) and settings.start is None
    return [name for name in names if held.get(name)]


def _predictor(section: RegressionSection, size: str | None, rows: Rows) -> Predictor:
    """Reads the data, in one pass for the response and all inputs."""
    context = rows.context
    plain = [section.response.column, *filter(None, [size])]
    if section.mean is None:
        texts = [text for feature in section.features for text in feature.expressions]
        rows.read(plain, [*texts, *filter(None, [section.offset])])
        count = _drop_empty(section.response, rows)
        return regression_mean.linear(
            section.features, section.intercept, section.offset, rows, count
        )
    declared = [*context.parameters, *context.pois]
    inputs, names = regression_mean.split_names(section.mean, rows.columns, declared)
    rows.read([*plain, *inputs], ())
    count = _drop_empty(section.response, rows)
    starts = {name: context.start(name, 1.0) for name in names}
    columns = {name: rows.numbers(name).copy() for name in inputs}
    return regression_mean.curve(section.mean, columns, starts, count)


def _drop_empty(response: ResponseSection, rows: Rows) -> int:
    """Leave out rows with no trials or exposure, which say nothing. Returns how many are left."""
    size = response.trials or response.exposure
    if size:
        kept = (rows.numbers(size) != 0) | (rows.numbers(response.column) != 0)
        _require(rows, size, np.array([kept.any()]), "is 0 in every row")
        if not kept.all():
            rows.values = {text: values[kept] for text, values in rows.values.items()}
    return len(rows.values[response.column])


def _require(rows: Rows, text: str, holds: Array, complaint: str) -> None:
    if not holds.all():
        row = int(holds.argmin())
        raise InputError(
            f"{text!r} {complaint}: it is {label(rows.values[text][row])} in selected row {row} "
            "(counting from 0). Correct the data, cut such rows, or choose another distribution."
        )


def _with_numbers(
    as_read: RegressionDescription, response: ResponseSection, size: str | None, rows: Rows
) -> RegressionDescription:
    """The description with measurements or counts, checked and laid out for the term."""
    column = response.column
    y = rows.numbers(column)
    sizes = rows.numbers(size).copy() if size else None
    _require(rows, column, np.abs(y) < MAX_MAGNITUDE, "is too large")
    if size:
        _require(rows, size, rows.values[size] > 0, "should be positive")
    if response.covariance is not None:
        root = covariance_root(read_covariance(response.covariance, len(y), rows.context))
        errors = np.linalg.norm(root, axis=1)
        return replace(as_read, observed=y.copy(), sizes=errors, covariance_root=root)
    if response.distribution != "gaussian":
        _require(rows, column, (y >= 0) & (y == np.rint(y)), "should be a count: 0, 1, 2, ...")
    elif not size:  # an extra sum of squares goes with the fitted noise
        return replace(as_read, observed=np.append(y, 0.0))
    if size and response.distribution == "binomial":
        _require(rows, size, rows.values[size] % 1 == 0, "should be a whole number")
        _require(rows, column, y <= sizes, f"cannot exceed the trials {size!r}")
    return replace(as_read, observed=y.copy(), sizes=sizes)


def _with_classes(
    as_read: RegressionDescription, response: ResponseSection, rows: Rows
) -> RegressionDescription:
    """The description with labels, checked and laid out for the term."""
    column = response.column
    binary = response.distribution == "bernoulli"
    values = rows.values[column]
    if binary and not response.classes and values.dtype.kind == "f":
        for failure in (0, -1):
            if ((values == 1) | (values == failure)).all():
                return replace(as_read, observed=(values == 1).astype(float))
    levels, position = np.unique(values, return_inverse=True)
    seen = [label(level) for level in levels[: MAX_CLASSES + 1].tolist()]
    classes = response.classes or seen
    unlisted = [name for name in seen if name not in classes]
    if unlisted:
        raise InputError(
            f"{column!r} holds the class {unlisted[0]!r}, which 'classes' lacks. Add it, or cut "
            f"those rows. {nearest(unlisted[0], classes)}"
        )
    if not 2 <= len(classes) <= (2 if binary else MAX_CLASSES):
        remedy = "Use another distribution, or cut the other rows"
        if len(classes) < 2:
            remedy = "Check the cut, or list all of them in 'classes'"
        named = ", ".join(classes[:_CLASSES_NAMED])
        if len(classes) > _CLASSES_NAMED:
            named += ", ..."
        raise InputError(
            f"A {response.distribution} response has {'2' if binary else f'2 to {MAX_CLASSES}'} "
            f"classes, but {column!r} has {len(response.classes or levels)}: {named}. {remedy}."
        )
    position = np.array([classes.index(name) for name in seen])[position]
    if binary:
        rows.context.note(f"The probability is that of {column} = {classes[1]}, not {classes[0]}.")
        return replace(as_read, observed=position.astype(float))
    if len(as_read.predictor.names) * (len(classes) - 1) > MAX_COEFFICIENTS:
        raise InputError(f"The model has over {MAX_COEFFICIENTS} coefficients. Merge classes.")
    one_hot = (position == np.arange(len(classes))[:, None]).astype(float)
    return replace(as_read, observed=one_hot, classes=tuple(classes))
