"""The results of the studies of background functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hepinfer.results.base import Result
from hepinfer.results.table import Table

_ENVELOPE = "envelope"
# A bias of 0.14σ, added in quadrature, raises an error by 1%.
_TOLERATED_PULL = 0.14


def _plain(name: str) -> str:
    """A name that matplotlib does not take for mathematics."""
    return name.replace("$", r"\$")


@dataclass(frozen=True, kw_only=True)
class Pulls:
    """Toys from the function ``truth``, fitted with ``fitted``. Errors are those of the toys.

    ``shift`` is the mean fitted signal less the true one.
    """

    truth: str
    fitted: str
    mean: float
    mean_error: float
    width: float
    width_error: float
    coverage: float
    coverage_error: float
    shift: float
    shift_error: float


@dataclass(frozen=True, kw_only=True)
class Bias(Result):
    """The pulls of a signal of ``strength``, and the coverage of its profile interval at ``cl``."""

    kind = "bias"

    poi: str
    strength: float
    cl: float
    pulls: tuple[Pulls, ...]

    def summary(self) -> str:
        rows = [row for row in self.pulls if row.fitted == self.pulls[-1].fitted]
        worst = max(rows, key=lambda row: abs(row.mean))
        least = min(rows, key=lambda row: row.coverage)
        return (
            f"Fitted with {worst.fitted} at {self.poi} = {self.strength:.4g}, the largest mean "
            f"pull is {worst.mean:.3f} ± {worst.mean_error:.3f}, for toys from {worst.truth}. The "
            f"least coverage at {100 * self.cl:.4g}% is {least.coverage:.3f} ± "
            f"{least.coverage_error:.3f}."
        )

    def tables(self) -> list[Table]:
        rows = [
            (
                row.truth,
                row.fitted,
                f"{row.mean:.3f} ± {row.mean_error:.3f}",
                f"{row.width:.3f} ± {row.width_error:.3f}",
                f"{row.coverage:.3f} ± {row.coverage_error:.3f}",
                f"{row.shift:.3g} ± {row.shift_error:.2g}",
            )
            for row in self.pulls
        ]
        columns = (
            "toys from",
            "fitted with",
            "mean pull",
            "width",
            "coverage",
            f"bias of {self.poi}",
        )
        return [Table("Pulls", columns, rows, whole=True)]

    def plots(self) -> Mapping[str, Callable[[Any], None]]:
        return {"pulls": self._draw_pulls, "coverage": self._draw_coverage}

    def _draw_pulls(self, axes: Any) -> None:
        """The mean pull of each fit on toys from each function. The band is ±0.14."""
        axes.axhspan(-_TOLERATED_PULL, _TOLERATED_PULL, color="0.9")
        self._draw(axes, "mean", "Mean pull")

    def _draw_coverage(self, axes: Any) -> None:
        """How often the profile interval of each fit covers the signal. The line is its level."""
        axes.axhline(self.cl, color="0.5")
        self._draw(axes, "coverage", "Coverage")

    def _draw(self, axes: Any, field: str, title: str) -> None:
        truths = list(dict.fromkeys(row.truth for row in self.pulls))
        fits = list(dict.fromkeys(row.fitted for row in self.pulls))
        for k, fitted in enumerate(fits):
            rows = [row for row in self.pulls if row.fitted == fitted]
            axes.errorbar(
                [i + (k + 0.5 - len(fits) / 2) / (2 * len(fits)) for i in range(len(rows))],
                [getattr(row, field) for row in rows],
                [getattr(row, f"{field}_error") for row in rows],
                fmt="ks" if fitted == _ENVELOPE else "o",
                label=_plain(fitted),
            )
        axes.set_xticks(range(len(truths)), map(_plain, truths))
        axes.set(xlabel="Toys from", ylabel=title)
        axes.legend(title="Fitted with")


@dataclass(frozen=True, kw_only=True)
class SpuriousCurve:
    """The signal that ``fitted`` finds in ``truth`` at each mass, and that over its error."""

    truth: str
    fitted: str
    strength: tuple[float, ...]
    z: tuple[float, ...]

    @property
    def worst(self) -> int:
        """The position of the largest signal relative to its error."""
        return max(range(len(self.z)), key=lambda i: abs(self.z[i]))


@dataclass(frozen=True, kw_only=True)
class Spurious(Result):
    """Signals fitted to background alone, at the ``masses`` that ``parameter`` takes."""

    kind = "spurious"

    poi: str
    parameter: str
    masses: tuple[float, ...]
    curves: tuple[SpuriousCurve, ...]

    def summary(self) -> str:
        curve = max(self.curves, key=lambda curve: abs(curve.z[curve.worst]))
        where = f" at {self.parameter} = {self.masses[curve.worst]:.4g}" if self.parameter else ""
        return (
            f"The largest spurious signal is {self.poi} = "
            f"{curve.strength[curve.worst]:.4g}, or {abs(curve.z[curve.worst]):.2f} of its error"
            f"{where}, when {curve.fitted} is fitted to {curve.truth}."
        )

    def tables(self) -> list[Table]:
        rows = [
            (c.truth, c.fitted, self.masses[c.worst], c.strength[c.worst], c.z[c.worst])
            for c in self.curves
        ]
        columns = ("background", "fitted with", self.parameter, self.poi, "over its error")
        return [Table("Largest spurious signals", columns, rows, whole=True)]

    def plots(self) -> Mapping[str, Callable[[Any], None]]:
        return {"spurious": self._draw} if len(self.masses) > 1 else {}

    def _draw(self, axes: Any) -> None:
        """The signal that each function finds in the background that misleads it most."""
        axes.axhline(0, color="0.5")
        for fitted in dict.fromkeys(curve.fitted for curve in self.curves):
            own = [curve for curve in self.curves if curve.fitted == fitted]
            curve = max(own, key=lambda curve: abs(curve.z[curve.worst]))
            axes.plot(self.masses, curve.z, label=_plain(f"{curve.fitted} on {curve.truth}"))
        axes.set(xlabel=_plain(self.parameter), ylabel="Spurious signal / error")
        axes.legend()


@dataclass(frozen=True, kw_only=True)
class Degree:
    """One degree: by what ``gain`` in −2 ln L the next improves on it, and its goodness of fit.

    ``p`` is the chance of that gain if this degree is right. It is an upper bound with ``bound``,
    and so is ``gof`` with ``gof_bound``.
    """

    degree: int
    twice_nll: float
    gain: float
    p: float
    error: float
    bound: bool
    by_toys: bool
    gof: float | None
    gof_error: float | None
    gof_bound: bool


@dataclass(frozen=True, kw_only=True)
class FTest(Result):
    """The ``degree`` that a ``family`` needs in a ``channel``; ``None`` if none tried will do."""

    kind = "ftest"

    channel: str
    family: str
    threshold: float
    degree: int | None
    degrees: tuple[Degree, ...]

    def summary(self) -> str:
        if self.degree is None:
            return (
                f"No {self.family} up to degree {self.degrees[-1].degree} describes {self.channel}."
            )
        return (
            f"{self.family} needs degree {self.degree} in {self.channel}: the next improves on it "
            f"with p = {self.degrees[self.degree].p:.2g}."
        )

    def tables(self) -> list[Table]:
        rows = [
            (
                row.degree,
                f"{row.twice_nll:.2f}",
                row.gain,
                f"< {row.p:.2g}" if row.bound else f"{row.p:.2g}",
                f"toys, ± {row.error:.1g}" if row.by_toys else "χ²",
                None if row.gof is None else "< " * row.gof_bound + f"{row.gof:.2g}",
            )
            for row in self.degrees
        ]
        columns = ("degree", "−2 ln L", "gain of the next", "p", "from", "goodness of fit")
        return [Table("F-test", columns, rows, whole=True)]

    def plots(self) -> Mapping[str, Callable[[Any], None]]:
        return {"degrees": self._draw}

    def _draw(self, axes: Any) -> None:
        """For each degree, the p-value of the next one's gain, and the goodness of fit."""
        degrees = [row.degree for row in self.degrees]
        axes.axhline(self.threshold, color="0.5")
        axes.plot(degrees, [row.p for row in self.degrees], "o-", label="F-test")
        axes.plot(degrees, [row.gof for row in self.degrees], "s--", label="Goodness of fit")
        axes.set(xlabel=f"Degree of {self.family}", ylabel="p", xticks=degrees, ylim=(-0.02, 1.02))
        axes.legend()
