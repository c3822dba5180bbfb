"""The mean of a regression: a list of features, a formula or a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.regression_data import Rows, is_number
from hepinfer.formats.analysis.sections import Number, Positive, Section, Text, Texts
from hepinfer.model.formula import Formula
from hepinfer.model.regression import bases
from hepinfer.model.regression.predictors import FormulaCurve, Linear, Predictor, PythonCurve
from hepinfer.numerics.arrays import Array

# A fit keeps matrices of this size squared, and each step costs its cube.
MAX_COEFFICIENTS = 1000
# The design matrix is held whole, and this many doubles are 4 GB.
MAX_DESIGN_VALUES = 500_000_000

# Each kind of feature: the other keys that it needs, and those that it may have.
_KEYS = {
    "column": ((), ()),
    "category": ((), ()),
    "polynomial": (("degree",), ("centre", "scale")),
    "gaussian": (("centres", "width"), ()),
    "spline": (("knots",), ("degree",)),
    "function": (("of",), ("name",)),
}
Places = Annotated[int, Field(ge=2, le=MAX_COEFFICIENTS)] | list[Number]


class FeatureSection(Section):
    """A column or expression, or a family of basis functions of one."""

    column: Text | None = None
    category: Text | None = None
    polynomial: Text | None = None
    gaussian: Text | None = None
    spline: Text | None = None
    function: Callable[..., Any] | None = None
    degree: Annotated[int, Field(ge=0, le=50)] = 3
    centre: Number = 0.0
    scale: Positive = 1.0
    centres: Places = Field([])
    width: Positive = 1.0
    knots: Places = Field([])
    of: Texts = Field([])
    name: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = [kind for kind in _KEYS if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError(f"should be a column, or have one of the keys {', '.join(_KEYS)}")
        needed, optional = _KEYS[kinds[0]]
        for key in needed:
            if key not in self.model_fields_set or getattr(self, key) == []:
                raise ValueError(f"needs the key {key!r}")
        surplus = self.model_fields_set - {*kinds, *needed, *optional}
        if surplus:
            raise ValueError(f"has the key {min(surplus)!r}, which a {kinds[0]} does not take")
        return self

    @property
    def expressions(self) -> list[str]:
        """What it is a function of."""
        text = self.column or self.category or self.polynomial or self.gaussian or self.spline
        return [text] if text else self.of

    def basis(self, rows: Rows, after_constant: bool) -> bases.Basis | None:
        """Its functions. Those that sum to 1 lose their first if a constant is already there.

        Parameters
        ----------
        rows
            The data, with its expressions read.
        after_constant
            Whether earlier features already span a constant.
        """
        text = self.expressions[0]
        of = rows.quantity(text)
        if self.category or (self.column and _is_category(rows.values[text])):
            return bases.Indicators(of, np.unique(rows.values[text]).tolist(), after_constant)
        if self.function:
            return self._functions(self.function, rows)
        x = rows.numbers(text)
        if self.gaussian:
            centres = self.centres
            if isinstance(centres, int):
                centres = np.linspace(x.min(), x.max(), centres).tolist()
            return bases.Bumps(of, centres, self.width)
        if self.spline:
            return bases.Spline(of, self._knots(x), self.degree, after_constant)
        if self.column:
            return bases.PolynomialBasis(of)
        return (
            bases.PolynomialBasis(of, self.degree, self.centre, self.scale) if self.degree else None
        )

    def _knots(self, x: Array) -> list[float]:
        knots = self.knots
        if isinstance(knots, int):
            knots = np.unique(np.quantile(x, np.linspace(0, 1, knots))).tolist()
        if len(knots) < 2 or np.diff(knots).min() <= 0:
            raise InputError(
                f"The spline of {self.spline!r} needs at least two knots, in rising order. "
                "List them, with the ends of the range."
            )
        return knots

    def _functions(self, function: Callable[..., Any], rows: Rows) -> bases.Basis:
        name = self.name or getattr(function, "__name__", "function").strip("<>")
        columns = [rows.values[text] for text in self.of]
        with np.errstate(all="ignore"):
            shape = np.shape(function(*columns))
        if shape[:1] != columns[0].shape or len(shape) > 2:
            raise InputError(
                f"The feature {name!r} returns the shape {shape} for {len(columns[0])} rows. "
                "Return a value for each row, or a matrix with a column for each basis function."
            )
        count = shape[1] if len(shape) == 2 else 1
        return bases.Functions([rows.quantity(text) for text in self.of], function, name, count)


def _is_category(values: Array) -> bool:
    """Whether a column is text, and not numbers among which a word marks a missing one."""
    return values.dtype.kind == "U" and not any(map(is_number, np.unique(values)[:1000]))


def linear(
    features: Sequence[FeatureSection], intercept: bool, offset: str | None, rows: Rows, count: int
) -> Linear:
    """θ·φ + offset at the ``count`` rows of the data.

    Parameters
    ----------
    features, intercept, offset
        The keys of the same names in the file.
    rows
        The data, with their expressions read.
    count
        The number of rows.
    """
    found: list[bases.Basis] = [bases.Intercept()] if intercept else []
    constant = intercept
    for feature in features:
        if basis := feature.basis(rows, constant):
            found.append(basis)
            constant = constant or basis.sums_to_one
    names = tuple(name for basis in found for name in basis.names)
    if not 0 < len(names) <= MAX_COEFFICIENTS or len(names) * count > MAX_DESIGN_VALUES:
        raise InputError(
            f"The features make {len(names)} basis functions of {count} rows. Use 1 to "
            f"{MAX_COEFFICIENTS}, and at most {MAX_DESIGN_VALUES:,} values in all."
        )
    texts = [text for feature in features for text in feature.expressions]
    if offset:
        rows.numbers(offset)
        texts.append(offset)
    inputs = {name: rows.values[name] for text in texts for name in rows.quantity(text).inputs}
    predictor = Linear(names, inputs, count, found, rows.quantity(offset) if offset else None)
    # The design already holds a copy of each plain feature.
    plain = dict(zip(names, predictor.design, strict=True))
    for name, column in inputs.items():
        same = name in plain and np.array_equal(plain[name], column)
        inputs[name] = plain[name] if same else column.copy()
    return predictor


def split_names(
    mean: str | Callable[..., Any], columns: Iterable[str], declared: Iterable[str]
) -> tuple[list[str], list[str]]:
    """The inputs and the parameters of a curve. A name listed as a parameter is one.

    Parameters
    ----------
    mean
        A formula or a function.
    columns
        The names of the data's columns.
    declared
        The names that the file lists as parameters.
    """
    columns = set(columns)
    declared = set(declared)
    if isinstance(mean, str):
        names = list(Formula(mean).names)
    else:
        arguments = inspect.signature(mean).parameters.items()
        known = columns | declared
        names = [name for name, a in arguments if a.default is a.empty or name in known]
    for name in names:
        # Otherwise a misspelt column would silently become a parameter.
        if name not in declared and name.partition(".")[0] not in columns and name not in columns:
            raise InputError(
                f"The mean uses {name!r}, which is no column. If it is a parameter, list it under "
                f"'parameters' with its start. Otherwise: {nearest(name, sorted(columns))}"
            )
    if declared.isdisjoint(names):
        raise InputError("The mean has no parameter. List its parameters under 'parameters'.")
    return [n for n in names if n not in declared], [n for n in names if n in declared]


def curve(
    mean: str | Callable[..., Any], inputs: dict[str, Array], starts: dict[str, float], count: int
) -> Predictor:
    """A formula or function at the ``count`` rows of the data.

    Parameters
    ----------
    mean
        A formula or a function.
    inputs
        The columns that it uses.
    starts
        Its parameters, with their start values.
    count
        The number of rows.
    """
    if isinstance(mean, str):
        return FormulaCurve(tuple(starts), inputs, count, Formula(mean))
    with np.errstate(all="ignore"):
        shape = np.shape(mean(**inputs, **starts))
    if shape not in ((), (count,)):
        raise InputError(f"The mean returns the shape {shape}. Return a value for each row.")
    scales = np.array([abs(start) or 1.0 for start in starts.values()])
    return PythonCurve(tuple(starts), inputs, count, mean, scales)
