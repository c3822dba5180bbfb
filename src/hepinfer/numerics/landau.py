"""Landau's distribution in the convention of ROOT, where its mode is at λ = −0.22278.

Importing this module tabulates it, which takes some milliseconds. The table holds polynomials in
asinh λ for what is left of the logarithms of the density and of the odds F/(1 − F) without their
asymptotic forms. ROOT's rational approximation agrees to its own accuracy, about 10⁻⁸.
"""

from __future__ import annotations

import math

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner, kernel
from hepinfer.numerics.elementary import exp
from hepinfer.numerics.special import asinh, log1p

# The ends of the table in asinh λ.
_FIRST = -3.0  # below, the density underflows
_LAST = 25.0  # beyond, it is 1/λ² to 10⁻⁹
_LOWEST = math.sinh(_FIRST)
# Keeps λ² finite.
_HIGHEST = 1e150
# Cells this narrow agree with SciPy's Landau density to 10⁻¹⁰.
_CELL = 0.25
_TERMS = 10  # each costs two multiplications in every evaluation
_CELLS = round((_LAST - _FIRST) / _CELL)


def _below_zero(lam: Array) -> tuple[Array, Array]:
    """ln of the density and of the odds, each plus exp(−λ − 1), from Zolotarev's integral."""
    angle = math.pi * (np.arange(400) + 0.5) / 400
    exponent = np.log(angle / np.sin(angle)) - angle / np.tan(angle)
    y = np.exp(np.minimum(exponent - lam[:, None], 700.0))
    least = np.exp(-lam - 1)
    terms = np.exp(least[:, None] - y)
    below = terms.mean(axis=1)
    return np.log((y * terms).mean(axis=1)), np.log(below / (1 - below * np.exp(-least)))


def _above_zero(lam: Array) -> tuple[Array, Array]:
    """The same from Landau's integral of exp(−t ln t − λt) sin(πt)/π, taken in ln t."""
    step = 0.125
    logs = np.arange(-34.0, 4.0, step) - np.log1p(lam[:, None])
    t = np.exp(logs)
    terms = step / math.pi * np.exp(-t * (logs + lam[:, None])) * np.sin(math.pi * t)
    above = terms.sum(axis=1)
    least = np.exp(-lam - 1)
    return np.log((t * terms).sum(axis=1)) + least, np.log((1 - above) / above) + least


def _tabulated() -> Array:
    """Coefficients by (density or odds, cell, power), for a variable from −1 to 1 in each cell."""
    nodes = np.polynomial.chebyshev.chebpts1(_TERMS)
    lam = np.sinh(_FIRST + _CELL * (np.arange(_CELLS)[:, None] + (1 + nodes) / 2)).ravel()
    logs = np.hstack([_below_zero(lam[lam < 0]), _above_zero(lam[lam >= 0])])
    logs += np.array([[1.0], [-0.5]]) * np.log1p(lam * lam)
    powers = np.vander(nodes, increasing=True)
    coefficients = np.linalg.solve(powers, logs.reshape(-1, _TERMS).T).T
    return np.ascontiguousarray(coefficients).reshape(2, _CELLS, _TERMS)


_TABLE = _tabulated()


@inner
def _looked_up(which: int, lam: float) -> tuple[float, float]:
    """One of the tabulated functions, and its derivative by asinh λ."""
    place = (asinh(lam) - _FIRST) / _CELL
    place = min(place, float(_CELLS)) if place > 0.0 else 0.0
    cell = min(int(place), _CELLS - 1)
    u = 2.0 * (place - cell) - 1.0
    value = 0.0
    slope = 0.0
    for k in range(_TERMS):
        slope = slope * u + value
        value = value * u + _TABLE[which, cell, _TERMS - 1 - k]
    return value, slope * 2.0 / _CELL


@inner
def _clipped(lam: float) -> float:
    return _LOWEST if lam < _LOWEST else _HIGHEST if lam > _HIGHEST else lam


@inner
def landau_density(lam: float) -> tuple[float, float]:
    """The density at λ and its derivative."""
    lam = _clipped(lam)
    rest, slope = _looked_up(0, lam)
    least = exp(-lam - 1.0)
    inverse = 1.0 / (1.0 + lam * lam)
    value = exp(rest - least) * inverse
    return value, value * (slope * math.sqrt(inverse) + least - 2.0 * lam * inverse)


@inner
def landau_odds(lam: float) -> float:
    """F/(1 − F), from which both tails follow with all their digits."""
    lam = _clipped(lam)
    return exp(_looked_up(1, lam)[0] - exp(-lam - 1.0) + 0.5 * log1p(lam * lam))


@kernel
def landau_values(lam: Array) -> Array:
    """The density, its derivative and the odds at N values of λ, as a (3, N) array."""
    found = np.empty((3, len(lam)))
    for i in range(len(lam)):
        found[0, i], found[1, i] = landau_density(lam[i])
        found[2, i] = landau_odds(lam[i])
    return found
