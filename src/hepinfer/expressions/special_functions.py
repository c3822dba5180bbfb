"""ROOT's resonance curves and Bessel functions, with their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hepinfer.expressions.function import Function, difference, special

# Beyond this |z|, the derivative of the Faddeeva function is better taken from its series.
_VOIGT_FAR = 100.0


def _voigt(x: Any, sigma: Any, width: Any, _: Any) -> Any:
    impossible = (sigma < 0) | (width < 0) | ((sigma == 0) & (width == 0))
    return np.where(impossible, 0.0, special("voigt_profile")(x, sigma, width / 2))


def _voigt_slope(x: Any, sigma: Any, width: Any) -> Any:
    """The derivative by x of the complex profile whose real part is `_voigt`."""
    place = np.asarray(x + 0.5j * width)
    z = place / (math.sqrt(2) * sigma)
    near = (2j / math.sqrt(math.pi) - 2 * z * special("wofz")(z)) / (2 * math.sqrt(math.pi))
    u = (sigma / place) ** 2
    far = -1j / (math.pi * place**2) * (1 + 3 * u + 15 * u * u)
    return np.where(np.abs(z) < _VOIGT_FAR, near / sigma**2, far)


def _voigt_by_sigma(y: Any, x: Any, sigma: Any, width: Any, _: Any) -> Any:
    # The profile is homogeneous of degree −1 in its three arguments.
    stretched = ((x + 0.5j * width) * _voigt_slope(x, sigma, width)).real
    return np.where(sigma == 0, 0.0, -(y + stretched) / sigma)


def _relativistic(x: Any, mass: Any, width: Any) -> Any:
    gamma = np.abs(mass) * np.hypot(mass, width)
    norm = math.sqrt(8) * mass * width * gamma / (math.pi * np.sqrt(mass * mass + gamma))
    return norm / ((x * x - mass * mass) ** 2 + (mass * width) ** 2)


def _relativistic_slope(position: int) -> Callable[..., Any]:
    def slope(y: Any, x: Any, mass: Any, width: Any) -> Any:
        offset = x * x - mass * mass
        inverse = 1 / (offset * offset + (mass * width) ** 2)
        squares = mass * mass + width * width
        gamma = np.abs(mass) * np.sqrt(squares)
        by_log_gamma = 1 - gamma / (2 * (mass * mass + gamma))
        by_x = -4 * x * offset * inverse
        by_width = 1 / width + by_log_gamma * width / squares - 2 * mass * mass * width * inverse
        by_mass = -(1 + x * by_x + width * by_width) / mass  # it is homogeneous of degree −1
        return y * (by_x, by_mass, by_width)[position]

    return slope


def _bessel(letter: str) -> dict[str, Function]:
    """The Bessel functions that ROOT and C++ have of one kind: I, J, K or Y."""
    value = special(f"{letter.lower()}v")
    slope = special(f"{letter.lower()}vp")

    def of_order(order: int) -> Function:
        return Function(lambda x: value(order, x), (lambda _, x: slope(order, x),))

    found = {f"TMath::Bessel{letter}{order}": of_order(order) for order in (0, 1)}
    name = "cyl_neumann" if letter == "Y" else f"cyl_bessel_{letter.lower()}"
    by_order = difference(value, 0, least=1.0)
    found[f"ROOT::Math::{name}"] = Function(value, (by_order, lambda _, nu, x: slope(nu, x)))
    if letter in "IK":
        found[f"TMath::Bessel{letter}"] = Function(
            lambda n, x: value(np.trunc(n), x), (None, lambda _, n, x: slope(np.trunc(n), x))
        )
    return found


SPECIAL_FUNCTIONS: dict[str, Function] = {
    # The last argument asks ROOT for a number of digits, and here all are right.
    "TMath::Voigt": Function(
        _voigt,
        (
            lambda y, x, s, w, _: _voigt_slope(x, s, w).real,
            _voigt_by_sigma,
            lambda y, x, s, w, _: -0.5 * _voigt_slope(x, s, w).imag,
            None,
        ),
        defaults=(4.0,),
    ),
    "TMath::BreitWignerRelativistic": Function(
        _relativistic, tuple(map(_relativistic_slope, range(3))), defaults=(0.0, 1.0)
    ),
    **_bessel("I"),
    **_bessel("J"),
    **_bessel("K"),
    **_bessel("Y"),
}
