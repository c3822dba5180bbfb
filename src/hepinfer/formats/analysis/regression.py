"""The ``regression:`` block of an analysis file."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis import regression_mean
from hepinfer.formats.analysis.context import Context
from hepinfer.formats.analysis.parameters import select
from hepinfer.formats.analysis.regression_data import DataSection, Rows, read_covariance
from hepinfer.formats.analysis.regression_mean import MAX_COEFFICIENTS, FeatureSection
from hepinfer.formats.analysis.sections import Section, Text
from hepinfer.model.parameters import Parameter
from hepinfer.model.regression import gaussian
from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.bases import label
from hepinfer.model.regression.categorical import Categorical
from hepinfer.model.regression.counts import Binomial, Poisson
from hepinfer.model.regression.predictors import Linear, Predictor
from hepinfer.model.regression.starts import start
from hepinfer.numerics.arrays import Array

MAX_CLASSES = 100

_PROBABILITY_LINKS = ("logit", "probit", "cloglog", "identity")
# Each distribution's own keys, and its links with the default for features first.
_DISTRIBUTIONS = {
    "bernoulli": (("classes",), _PROBABILITY_LINKS),
    "binomial": (("trials",), _PROBABILITY_LINKS),
    "categorical": (("classes",), ("logit",)),
    "poisson": (("exposure",), ("log", "identity")),
    "gaussian": (("error", "covariance"), ("identity", "log")),
}


def _listed(given: Any) -> Any:
    return list(given) if isinstance(given, list | tuple) else [given]


def _labels(given: Any) -> Any:
    return [label(item) if isinstance(item, int | float) else item for item in _listed(given)]


def _lower(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


class ResponseSection(Section):
    """What is observed in each row, and how it is distributed."""

    column: Text
    distribution: Annotated[
        Literal["bernoulli", "binomial", "categorical", "poisson", "gaussian"],
        BeforeValidator(_lower),
    ]
    link: Text | None = None
    classes: Annotated[list[Text], BeforeValidator(_labels)] | None = None
    trials: Text | None = None
    exposure: Text | None = None
    error: Text | None = None
    covariance: Any = None

    @model_validator(mode="after")
    def _suits_distribution(self) -> Self:
        keys, links = _DISTRIBUTIONS[self.distribution]
        for key in ("classes", "trials", "exposure", "error", "covariance"):
            if key not in keys and getattr(self, key) is not None:
                raise ValueError(f"is {self.distribution}, which takes {keys[0]!r} and no {key!r}")
        if self.link not in (None, *links):
            raise ValueError(f"is {self.distribution}, whose 'link' is one of {', '.join(links)}")
        if self.distribution == "binomial" and not self.trials:
            raise ValueError("is binomial, which needs 'trials'. For labels, use bernoulli")
        if self.error and self.covariance is not None:
            raise ValueError("can have an 'error' or a 'covariance' that includes it, but not both")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("lists a class twice")
        return self


class RegressionSection(Section):
    """A response, with its mean as a sum of ``features`` or as any curve."""

    data: Annotated[list[DataSection], Field(min_length=1), BeforeValidator(_listed)]
    response: ResponseSection
    features: Annotated[list[FeatureSection], BeforeValidator(_listed)] = Field([])
    intercept: bool = True
    offset: Text | None = None
    mean: Any = None

    @model_validator(mode="after")
    def _one_mean(self) -> Self:
        if self.mean is None:
            return self
        if not (isinstance(self.mean, str) or callable(self.mean)):
            raise ValueError("should have a formula, or in Python a function, as its 'mean'")
        for key in sorted(self.model_fields_set & {"features", "intercept", "offset"}):
            raise ValueError(f"has a 'mean', so it takes no {key!r}. Write that into the mean")
        if self.response.distribution == "categorical":
            raise ValueError("is categorical, which needs 'features' in place of a 'mean'")
        return self


def build(section: RegressionSection, context: Context) -> tuple[Regression, list[Parameter]]:
    """The likelihood, and its parameters with their default starts."""
    response = section.response
    rows = Rows(section.data, context)
    size = response.trials or response.exposure or response.error
    if response.distribution == "gaussian" and not size and response.covariance is None:
        size = rows.graph_error()
    predictor = _predictor(section, size, rows)
    links = _DISTRIBUTIONS[response.distribution][1]
    link = response.link or (links[0] if section.mean is None else "identity")
    term = _term(response, size, rows, label=response.column, predictor=predictor, link=link)
    for name, count in Counter(term.names).items():
        if count > 1:
            raise InputError(f"Two parameters are named {name!r}. Drop a feature, or rename it.")
    held = _fixed_without_value(term.names, context)
    if isinstance(term, gaussian.FittedNoise) and held[-1]:
        raise InputError(f"{gaussian.NOISE!r} is fixed without a value. Write 'fixed: VALUE'.")
    if isinstance(predictor, Linear):
        # These starts come from the data, which must not choose a fixed value.
        starts = start(term, predictor)
        starts = np.where(held[: len(starts)], 0.0, starts)
    else:
        starts = np.array([context.start(name, 1.0) for name in predictor.names])
        _check_start(term, starts)
    parameters = [Parameter(n, float(x)) for n, x in zip(term.names, starts, strict=False)]
    if isinstance(term, gaussian.FittedNoise):
        residuals = term.observed[:-1] - term.means(starts[None], predictor)[0, 0]
        spread = np.sqrt(np.mean(residuals**2)) or 1.0
        parameters.append(Parameter(gaussian.NOISE, float(spread), low=0.0))
    return term, parameters


def _fixed_without_value(names: tuple[str, ...], context: Context) -> list[bool]:
    held: dict[str, bool] = {}
    for pattern, settings in context.parameters.items():
        if settings.fixed or settings.start is not None:
            with contextlib.suppress(InputError):  # the pattern may concern a channel
                for name in select(pattern, names, "parameter"):
                    held[name] = held.get(name, True) and settings.start is None
    return [held.get(name, False) for name in names]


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


def _term(response: ResponseSection, size: str | None, rows: Rows, **common: Any) -> Regression:
    column = response.column
    distribution = response.distribution
    if distribution in ("bernoulli", "categorical"):
        return _classifier(response, rows, **common)
    y = rows.numbers(column)
    sizes = rows.numbers(size).copy() if size else None
    _require(rows, column, np.abs(y) < 1e100, "is too large")
    if size:
        _require(rows, size, rows.values[size] > 0, "should be positive")
    if distribution == "gaussian":
        if response.covariance is not None:
            root = gaussian.covariance_root(
                read_covariance(response.covariance, len(y), rows.context)
            )
            errors = np.linalg.norm(root, axis=1)
            return gaussian.Correlated(observed=y, sizes=errors, root=root, **common)
        if size:
            return gaussian.Gaussian(observed=y, sizes=sizes, **common)
        return gaussian.FittedNoise(observed=np.append(y, 0.0), **common)
    _require(rows, column, (y >= 0) & (y == np.rint(y)), "should be a count: 0, 1, 2, ...")
    if size and distribution == "binomial":
        _require(rows, size, rows.values[size] % 1 == 0, "should be a whole number")
        _require(rows, column, y <= sizes, f"cannot exceed the trials {size!r}")
        return Binomial(observed=y, sizes=sizes, **common)
    return Poisson(observed=y, sizes=sizes, **common)


def _classifier(response: ResponseSection, rows: Rows, **common: Any) -> Regression:
    column = response.column
    binary = response.distribution == "bernoulli"
    values = rows.values[column]
    if binary and not response.classes and values.dtype.kind == "f":
        for failure in (0, -1):
            if ((values == 1) | (values == failure)).all():
                return Binomial(observed=(values == 1).astype(float), **common)
    levels, position = np.unique(values, return_inverse=True)
    seen = [label(level) for level in levels[: MAX_CLASSES + 1].tolist()]
    classes = response.classes or seen
    for stranger in (name for name in seen if name not in classes):
        raise InputError(
            f"{column!r} holds the class {stranger!r}, which 'classes' lacks. Add it, or cut "
            f"those rows. {nearest(stranger, classes)}"
        )
    if not 2 <= len(classes) <= (2 if binary else MAX_CLASSES):
        remedy = "Use another distribution, or cut the other rows"
        if len(classes) < 2:
            remedy = "Check the cut, or list all of them in 'classes'"
        raise InputError(
            f"A {response.distribution} response has {'2' if binary else f'2 to {MAX_CLASSES}'} "
            f"classes, but {column!r} has {len(response.classes or levels)}: "
            f"{', '.join(classes[:6])}{', ...' * (len(classes) > 6)}. {remedy}."
        )
    position = np.array([classes.index(name) for name in seen])[position]
    if binary:
        rows.context.note(f"The probability is that of {column} = {classes[1]}, not {classes[0]}.")
        return Binomial(observed=position.astype(float), **common)
    if len(common["predictor"].names) * (len(classes) - 1) > MAX_COEFFICIENTS:
        raise InputError(f"The model has over {MAX_COEFFICIENTS} coefficients. Merge classes.")
    one_hot = (position == np.arange(len(classes))[:, None]).astype(float)
    return Categorical(observed=one_hot, classes=tuple(classes), **common)


def _check_start(term: Regression, starts: Array) -> None:
    with np.errstate(all="ignore"):
        eta = term.predictor(starts[None])
        value = term.pointwise(eta, term.observed[None, : term.rows], slice(None))[0][0]
    for row in np.flatnonzero(~np.isfinite(value))[:1]:
        mean = term.means(starts[None], term.predictor)[0, 0, row]
        raise InputError(
            f"At the start values the mean is {mean:g} for {term.predictor.place(row)}, which "
            f"cannot give {term.label} = {term.observed[row]:g}. Under 'parameters', give starts "
            "that suit every row."
        )
