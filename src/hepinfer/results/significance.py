"""Discovery significances at a fixed mass."""

from __future__ import annotations

from dataclasses import dataclass

from hepinfer.results.base import Result
from hepinfer.results.table import show, with_numerical_error


@dataclass(frozen=True, kw_only=True)
class Significance(Result):
    """The one-sided p-value of no signal, with its numerical ``error``, and z = Φ⁻¹(1 − p).

    ``expected`` is the median z for a signal of nominal strength, on the data that
    ``expected_from`` describes. If ``bound`` is set, ``p`` is an upper and ``z`` a lower bound.
    """

    kind = "significance"

    poi: str
    z: float
    p: float
    log_p: float
    error: float
    q0: float | None = None
    expected: float | None = None
    expected_from: str = ""
    bound: bool = False

    def summary(self) -> str:
        z_relation = ">" if self.bound else "="
        p_relation = "<" if self.bound else "="
        if self.p:
            tail = f"p {p_relation} {with_numerical_error(self.p, self.error)}"
        else:  # p has underflowed
            tail = f"ln p {p_relation} {show(self.log_p)}"
        text = f"Z {z_relation} {self.z:.3f} ({tail})."
        if self.expected is not None:
            text += f" Expected Z = {self.expected:.3f} ({self.expected_from})."
        return text
