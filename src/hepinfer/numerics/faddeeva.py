"""The Faddeeva function w(z) = exp(−z²) erfc(−iz), compiled.

The method is the trapezoidal rule with a correction for the pole (M. Al Azah and
S. N. Chandler-Wilde, SIAM J. Numer. Anal. 59 (2021) 2346). Above the real axis the real part,
which is the Voigt profile, is accurate by itself, also where it is far below the imaginary part.
"""

from __future__ import annotations

import cmath
import math

import numpy as np

from hepinfer.numerics.compiled import inner

# The error is about exp(−π × this), or 10⁻¹⁶.
_COUNT = 12
_STEP = math.sqrt(math.pi / _COUNT)
# Two rules for ∫ exp(−t²)/(z − t) dt over t > 0, with nodes at half and at whole steps.
_SQUARES = (_STEP * (np.arange(_COUNT) + np.array([[0.5], [0.0]]))) ** 2
_WEIGHTS = 2 * _STEP / math.pi * np.exp(-_SQUARES) * np.where(_SQUARES == 0, 0.5, 1.0)
# The pole adds nothing once its term is this small beside the sum's real part.
_NEGLIGIBLE_EXPONENT = -45.0
# Closer than this to the real axis, the pole's term may be all of the real part.
_NEAR_AXIS = 1e-3


@inner
def faddeeva(z: complex) -> complex:
    """w(z), to a relative 10⁻¹³ above the real axis. Below, it is 2 exp(−z²) − w(−z)."""
    below = z.imag < 0.0
    x = -z.real if below else z.real
    y = abs(z.imag)
    # The rule is taken whose nodes are farther from z.
    fraction = abs(x) / _STEP - np.floor(abs(x) / _STEP)
    rule = 1 if 0.25 <= fraction <= 0.75 else 0
    modulus = x * x + y * y
    real = 0.0
    imaginary = 0.0
    for k in range(_COUNT):
        square = _SQUARES[rule, k]
        difference = x * x - y * y - square
        weight = _WEIGHTS[rule, k] / (difference * difference + 4.0 * x * x * y * y)
        real += weight * (modulus + square)
        imaginary += weight * (modulus - square)
    value = complex(y * real, x * imaginary)
    frequency = 2.0 * math.pi / _STEP
    exponent = y * y - x * x - frequency * y
    if y < 0.5 * frequency and (exponent > _NEGLIGIBLE_EXPONENT or y < _NEAR_AXIS):
        size = 2.0 * math.exp(y * y - x * x)
        growth = (1.0 - 2.0 * rule) * math.exp(frequency * y)
        cosine = math.cos(frequency * x)
        sine = math.sin(frequency * x)
        conjugate = complex(1.0 + growth * cosine, growth * sine)
        size /= conjugate.real**2 + conjugate.imag**2
        value += size * conjugate * complex(math.cos(2.0 * x * y), -math.sin(2.0 * x * y))
    return 2.0 * cmath.exp(-z * z) - value if below else value
