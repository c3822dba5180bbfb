"""exp and ln, written so that loops over them vectorise.

The C library's versions take one number at a time and three times as long, and a likelihood of
shapes does little else. These are good to a few units in the last place of result or argument.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner, kernel

LN2 = math.log(2)
_EXP = tuple(1 / math.factorial(k) for k in range(18))
_ATANH = tuple(1 / (2 * k + 3) for k in range(18))


@inner
def _quintic(c: tuple[float, ...], x: float) -> float:
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * c[5]))))


@inner
def polynomial(c: tuple[float, ...], x: float) -> float:
    """Σ cₖxᵏ over 18 coefficients. A loop over them would keep its caller from vectorising.

    Parameters
    ----------
    c
        The coefficients, from the constant term up.
    x
        The argument.
    """
    sixth = (x * x * x) * (x * x * x)
    return _quintic(c[:6], x) + sixth * (_quintic(c[6:12], x) + sixth * _quintic(c[12:], x))


@inner
def power_of_two(k: Any) -> float:
    """2ᵏ for |k| ≤ 1022.

    Parameters
    ----------
    k
        An integer.
    """
    return np.int64((k + 1023) << 52).view(np.float64)


@inner
def exp(x: float) -> float:
    """eˣ, which is 0 below −708 and infinite above 709.

    Parameters
    ----------
    x
        The exponent.
    """
    k = np.rint(x / LN2) if abs(x) < 709.0 else 0.0
    value = polynomial(_EXP, x - k * LN2) * power_of_two(np.int32(k))
    return 0.0 if x < -708.0 else math.inf if x >= 709.0 else value


@kernel
def exponentiate(values: Array) -> None:
    """Replace a (K, N) array by its exponential.

    Parameters
    ----------
    values
        Doubles of shape (K, N).
    """
    for k in range(len(values)):
        for i in range(values.shape[1]):
            values[k, i] = exp(values[k, i])


@inner
def binary_exponent(x: float) -> Any:
    """The k for which x/2ᵏ is nearest to 1 by ratio, for a positive x; at most ±1022.

    It has 32 bits, since vectors of longer integers do not convert to floats.

    Parameters
    ----------
    x
        A positive number.
    """
    k: Any = np.int32(np.float64(x * math.sqrt(2)).view(np.uint64) >> np.uint64(52)) - 1023
    return np.int32(min(max(k, -1022), 1022))


@inner
def atanh_excess(s: float) -> float:
    """atanh(s) − s for |s| ≤ 0.172. With s = (a − b)/(a + b), ln(a/b) is 2 atanh(s).

    Parameters
    ----------
    s
        The argument. Its bound is that of a ratio a/b within √2 of 1.
    """
    return s * s * s * polynomial(_ATANH, s * s)


@inner
def log(x: float) -> float:
    """ln x for a positive, finite x; otherwise −inf.

    Parameters
    ----------
    x
        The argument.
    """
    k = binary_exponent(x)
    near_one = x * power_of_two(-k)
    s = (near_one - 1.0) / (near_one + 1.0)
    value = k * LN2 + 2.0 * (s + atanh_excess(s))
    return value if (x > 0.0) & (x < math.inf) else -math.inf
