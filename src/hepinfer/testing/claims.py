"""Cases with right answers, and how near a result must come to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hepinfer.model.model import Model

# An honest Gaussian error is exceeded so many times over in 6 of 100,000 claims.
SIGMAS = 4
# Claims that are exact but for rounding may be off by this much.
ROUNDING = 1e-9
# A method may aim at a typical error and not the largest, or stop on a noisy estimate of it.
_PRECISION_ALLOWANCE = 1.5


@dataclass(frozen=True)
class Claim:
    """A number from a result, beside the right one.

    Attributes
    ----------
    name
        What messages call it. It must be unique within the case.
    value, error
        The number, and the numerical standard error that the result reports for it.
    right
        The right value, from a closed form or an independent calculation.
    slack
        What valid methods may differ by, such as asymptotic and exact ones.
    scale
        What ``precision`` is a share of; by default the size of ``right``, or 1 if that is 0.
    mistakes
        The values that known mistakes give, by a phrase such as ``"ignores cl"``. If one of them
        fits a wrong value, the message names it.
    """

    name: str
    value: float
    error: float
    right: float
    slack: float = 0.0
    scale: float | None = None
    mistakes: Mapping[str, float] = field(default_factory=dict)

    @property
    def unit(self) -> float:
        """What ``precision`` is a share of."""
        return self.scale or abs(self.right) or 1.0

    @property
    def excess(self) -> float:
        """How far the value is from the right one, beyond the slack."""
        return abs(self.value - self.right) - self.slack - ROUNDING

    def complaint(self) -> str:
        """The value, the right one, and any known mistake that would explain the difference."""
        text = f"{self.name} is {self.value:.6g} ± {self.error:.2g}, and should be {self.right:.6g}"
        # A mistake explains the value if it accounts for nine tenths of the difference.
        near = max(SIGMAS * self.error + self.slack, abs(self.value - self.right) / 10)
        likely = [why for why, wrong in self.mistakes.items() if abs(self.value - wrong) <= near]
        if likely:
            return f"{text}. That is what a method gives that {', or that '.join(likely)}"
        return text


@dataclass(frozen=True)
class Case:
    """A model to ask about, and what the result must say.

    Attributes
    ----------
    name
        What messages and ``only`` call it.
    model
        A function without arguments that returns the model.
    claims
        A function of the result that returns or yields its `Claim`s.
    options
        For the backend.
    follows
        The name of an earlier case. A backend that answers that one may not refuse this one.
    needs
        The name of an option. Backends without it are not asked.
    """

    name: str
    model: Callable[[], Model]
    claims: Callable[[Any], Iterable[Claim]]
    options: Mapping[str, Any] = field(default_factory=dict)
    follows: str | None = None
    needs: str | None = None


def check_claim(claim: Claim, precision: float, tolerance: float) -> None:
    """Check that a claim is right within its error, and that its error cannot hide a bias.

    Parameters
    ----------
    claim
        The claim.
    precision
        What the backend was asked for, as a share of the claim's scale.
    tolerance
        The share of that scale by which no answer may be wrong, whatever its error.
    """
    assert math.isfinite(claim.error) and claim.error >= 0, (
        f"{claim.name} has an error of {claim.error}. Give a finite standard error"
    )
    wanted = precision * claim.unit
    assert claim.error <= _PRECISION_ALLOWANCE * wanted, (
        f"{claim.name} has an error of {claim.error:.2g}, but precision={precision:g} asks for "
        f"{wanted:.2g}. Run until the error meets `options.precision`, or raise NoAnswerError"
    )
    assert claim.excess <= SIGMAS * claim.error, claim.complaint()
    assert claim.excess <= tolerance * claim.unit, (
        f"{claim.complaint()}. No error excuses more than {tolerance * claim.unit:.2g}; "
        "if this is noise, check with a finer precision"
    )
