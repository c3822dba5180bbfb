"""Bump hunts."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from hepinfer.results.base import Result
from hepinfer.results.table import Table, percent, show, with_numerical_error


@dataclass(frozen=True, kw_only=True)
class Tail:
    """A p-value, its numerical ``error`` and its significance.

    If ``bound`` is set, ``p`` is an upper and ``z`` a lower bound.
    """

    z: float
    p: float
    log_p: float
    error: float = 0.0
    bound: bool = False

    def __str__(self) -> str:
        error = 0.0 if self.bound else self.error
        value = with_numerical_error(self.p, error) if self.p else show(self.log_p)
        quantity = "p" if self.p else "ln p"
        if self.bound:
            return f"> {self.z:.2f}σ ({quantity} < {value})"
        return f"{self.z:.2f}σ ({quantity} = {value})"


@dataclass(frozen=True, kw_only=True)
class Peak:
    """A local maximum of the likelihood. ``global_p`` is the Gaussian-limit bound, if known."""

    position: dict[str, float]
    strength: float
    z: float
    p: float
    global_p: float | None = None


@dataclass(frozen=True, kw_only=True)
class LocalCurve:
    """The asymptotic local significance and the fitted signal strength against mass.

    In a search over two parameters these are the best over the second, and ``surface`` holds z
    with one row for each mass and one column for each of ``widths``. ``gaps`` are the intervals
    of mass that were not searched, because a veto hides the signal there.
    """

    masses: tuple[float, ...]
    z: tuple[float, ...]
    p: tuple[float, ...]
    strength: tuple[float, ...]
    widths: tuple[float, ...] = ()
    surface: tuple[tuple[float, ...], ...] = ()
    gaps: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True, kw_only=True)
class LimitCurve:
    """Upper limits against mass. Each row of ``expected`` holds −2σ to +2σ, or is empty."""

    cl: float
    masses: tuple[float, ...]
    observed: tuple[float, ...]
    errors: tuple[float, ...]
    expected: tuple[tuple[float, ...], ...]
    methods: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class BackgroundCheck:
    """How well the background function does.

    ``p`` is the goodness of the fit with the best signal, or a ``bound``. ``spurious`` is the
    signal strength fitted, at each mass of the local curve, to the signal-free expectation of the
    ``alternative`` function; ``spurious_z`` is the same in standard deviations.
    """

    p: float | None = None
    error: float = 0.0
    bound: bool = False
    alternative: str = ""
    spurious: tuple[float, ...] = ()
    spurious_z: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Search(Result):
    """The most significant peak, and the chance of one as large anywhere in the range.

    Attributes
    ----------
    position
        The best value of each parameter under ``search_over``, of which ``mass`` is the first.
        Those that float come first here, and curves run along the first of them.
    sides
        1 if only excesses count, and z = Φ⁻¹(1 − p); 2 if deficits do too, and z = Φ⁻¹(1 − p/2).
    local
        The significance at that position had it been chosen beforehand. Its z is always √q₀. Its
        p is that of ``local_toys``, or without those the asymptotic one.
    local_toys
        The local p-value from toys and its own z, where the asymptotic p may be off.
    trials_factor
        ``global_.p`` over ``local.p``.
    cross_checks
        The global significance by other methods.
    best_fit, null_fit
        All parameters with the best signal, and with none.
    """

    kind = "search"

    poi: str
    mass: float
    position: dict[str, float]
    strength: float
    q0: float
    sides: int = 1
    local: Tail
    local_toys: Tail | None = None
    global_: Tail
    trials_factor: float
    cross_checks: dict[str, Tail] = field(default_factory=dict)
    peaks: tuple[Peak, ...] = ()
    background: BackgroundCheck | None = field(default=None, repr=False)
    curve: LocalCurve = field(repr=False)
    limits: LimitCurve | None = field(default=None, repr=False)
    best_fit: dict[str, float] = field(default_factory=dict, repr=False)
    null_fit: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def asymptotic_p(self) -> float:
        """The local p-value that √q₀ gives at large counts, as on the ``curve``."""
        return self.sides * math.erfc(math.sqrt(self.q0 / 2)) / 2

    def summary(self) -> str:
        where = ", ".join(f"{name} = {value:.5g}" for name, value in self.position.items())
        what = "excess" if self.sides == 1 else "deviation (two-sided)"
        if not self.q0:
            return f"No {what} anywhere: global {self.global_}."
        local = f"√q₀ = {self.local.z:.2f}, from toys " if self.local_toys else ""
        below = "< " if self.global_.bound else ""
        return (
            f"Largest {what} at {where}: local {local}{self.local_toys or self.local}, "
            f"global {self.global_}; "
            f"trials factor {below}{show(self.trials_factor)}."
        )

    def tables(self) -> list[Table]:
        asymptotic = replace(self.local, p=self.asymptotic_p, error=0.0)
        tails = {"local, asymptotic": asymptotic, "local, toys": self.local_toys}
        tails[f"global, {self.method}"] = self.global_
        tails |= {f"global, {name}": tail for name, tail in self.cross_checks.items()}
        rows = [(name, t.z, t.p, t.error or None) for name, t in tails.items() if t]
        tables = [Table("Significance", ("", "Z", "p", "numerical error"), rows)]
        if self.peaks:
            columns = (*self.position, self.poi, "local Z", "local p", "global p (Gaussian bound)")
            peaks = [(*p.position.values(), p.strength, p.z, p.p, p.global_p) for p in self.peaks]
            tables.append(Table("Candidate peaks", columns, peaks))
        if self.background:
            tables.append(self._background_table(self.background))
        if self.limits:
            tables.append(self._limit_table(self.limits))
        return tables

    def _background_table(self, check: BackgroundCheck) -> Table:
        p = "not available"
        if check.p is not None:
            p = f"< {check.p:.2g}" if check.bound else with_numerical_error(check.p, check.error)
        rows = [("goodness of fit with signal, p", p)]
        if check.spurious:
            masses = self.curve.masses
            places = range(len(check.spurious))
            at_peak = min(places, key=lambda i: abs(masses[i] - next(iter(self.position.values()))))
            worst = max(places, key=lambda i: abs(check.spurious_z[i]))
            rows.append(("alternative function", check.alternative))
            for name, i in (("at the peak", at_peak), (f"at worst ({masses[worst]:.5g})", worst)):
                size = f"{show(check.spurious[i])} ({check.spurious_z[i]:.2f}σ)"
                rows.append((f"spurious signal {name}", size))
        return Table("Background", ("check", "result"), rows)

    def _limit_table(self, limits: LimitCurve) -> Table:
        bands = ("−2σ", "−1σ", "median", "+1σ", "+2σ")
        rows = [
            (mass, limits.observed[i], limits.errors[i], *(limits.expected[i] or [None] * 5))
            for i, mass in enumerate(limits.masses)
        ]
        title = f"Upper limits on {self.poi} at {percent(limits.cl)}"
        return Table(title, (next(iter(self.position)), "observed", "error", *bands), rows)
