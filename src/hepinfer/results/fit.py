"""Best fits."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.table import Cell, Table, with_error


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A parameter's best value and HESSE ``error``; ``minos`` holds the two signed errors."""

    value: float
    error: float
    fixed: bool = False
    at_bound: bool = False
    minos: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Contour:
    """A closed curve of two parameters that holds ``cl`` of their joint probability."""

    parameters: tuple[str, str]
    cl: float
    points: tuple[tuple[float, float], ...]


@dataclass(frozen=True, kw_only=True)
class FunctionFit:
    """The best fit with one ``function`` of the choice ``index``.

    ``rise`` is its penalised −2 ln L above the best, and ``penalty`` is in −2 ln L too.
    ``estimate`` is its value of the parameter of interest.
    """

    index: str
    function: str
    rise: float
    penalty: float
    estimate: float | None = None


@dataclass(frozen=True, kw_only=True)
class Fit(Result):
    """The maximum of the likelihood or posterior. ``valid`` vouches for minimum and errors.

    ``correlation`` is the matrix of the parameters in ``correlated``. ``functions`` compares
    those of each choice.
    """

    kind = "fit"

    poi: str | None
    parameters: dict[str, Estimate]
    twice_nll: float
    valid: bool
    correlated: tuple[str, ...] = ()
    correlation: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    contour: Contour | None = None
    functions: tuple[FunctionFit, ...] = ()

    def summary(self) -> str:
        text = f"−2 ln L = {self.twice_nll:.4f}."
        if self.poi is not None:
            best = self.parameters[self.poi]
            where = " (at its bound)" if best.at_bound else ""
            text = f"{self.poi} = {with_error(best.value, best.error)}{where}; {text}"
        return text if self.valid else f"NOT VALID: {text}"

    def tables(self) -> list[Table]:
        minos = any(estimate.minos for estimate in self.parameters.values())
        rows: list[tuple[Cell, ...]] = []
        for name in sorted(self.parameters, key=lambda name: name != self.poi):
            estimate = self.parameters[name]
            if estimate.fixed:
                continue
            signed_errors = (estimate.minos or (None, None)) if minos else ()
            remark = "at bound" if estimate.at_bound else ""
            rows.append((name, estimate.value, estimate.error, *signed_errors, remark))
        signed_columns = ("MINOS −", "MINOS +") if minos else ()
        columns = ("parameter", "value", "error", *signed_columns, "")
        tables = [Table("Best fit", columns, rows)]
        if self.functions:
            fits = [(f.index, f.function, f.rise, f.penalty, f.estimate) for f in self.functions]
            heads = ("index", "function", "rise of −2 ln L", "its penalty", self.poi or "")
            tables.append(Table("Functions", heads, fits))
        return tables
