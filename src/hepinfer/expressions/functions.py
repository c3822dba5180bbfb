"""Operators and functions in IEEE arithmetic, with their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hepinfer.expressions.distributions import DISTRIBUTIONS
from hepinfer.expressions.function import Function, special
from hepinfer.expressions.special_functions import SPECIAL_FUNCTIONS


def _unary(value: Callable[..., Any], slope: Callable[..., Any] | None = None) -> Function:
    return Function(value, (slope,))


def _step(value: Callable[..., Any]) -> Function:
    return Function(value, (None, None))


def _bitwise(operator: Callable[..., Any]) -> Function:
    def bits(x: Any) -> Any:
        # As C casts a double to a 64-bit word: negative numbers wrap round.
        x = np.asarray(x)
        return np.where(x < 0, x.astype(np.int64).astype(np.uint64), x.astype(np.uint64))

    return _step(lambda a, b: operator(bits(a), bits(b)).astype(float))


def _gaus(x: Any, mean: Any, sigma: Any, normalise: Any) -> Any:
    height = np.where(normalise != 0, 1 / (math.sqrt(2 * math.pi) * sigma), 1.0)
    return np.where(sigma == 0, 1e30, height * np.exp(-0.5 * ((x - mean) / sigma) ** 2))


def _breit_wigner(x: Any, mean: Any, width: Any) -> Any:
    return width / ((x - mean) ** 2 + width**2 / 4) / (2 * math.pi)


def _poisson(n: Any, mean: Any) -> Any:
    from hepinfer.numerics.poisson import log_poisson  # it loads SciPy

    is_undefined = np.isnan(n + mean) | (np.isinf(n + mean) & (n > 0))
    probability = np.where(is_undefined, np.nan, np.exp(log_poisson(n, mean)))
    return np.where(mean < 0, np.nan, np.where(n < 0, 0.0, probability))


def _prob(chi2: Any, degrees: Any) -> Any:
    valid = (degrees >= 1) & (degrees < 2**31) & np.logical_not(chi2 < 0)
    return np.where(valid, special("chdtrc")(np.trunc(degrees), chi2), 0.0)


def _prob_slope(_: Any, chi2: Any, degrees: Any) -> Any:
    half = np.trunc(degrees) / 2
    return -0.5 * np.exp(special("xlogy")(half - 1, chi2 / 2) - chi2 / 2 - _gammaln(half))


def _wrap(x: Any, low: float) -> Any:
    return x - 2 * math.pi * np.floor((x - low) / (2 * math.pi))


_gammaln = special("gammaln")
_digamma = special("digamma")
_ERF_SLOPE = 2 / math.sqrt(math.pi)

FUNCTIONS: dict[str, Function] = {
    "+": Function(np.add, (lambda *_: 1.0, lambda *_: 1.0)),
    "-": Function(np.subtract, (lambda *_: 1.0, lambda *_: -1.0)),
    "*": Function(np.multiply, (lambda y, a, b: b, lambda y, a, b: a)),
    "/": Function(np.divide, (lambda y, a, b: 1 / b, lambda y, a, b: -y / b)),
    "negative": _unary(np.negative, lambda *_: -1.0),
    "<": _step(np.less),
    "<=": _step(np.less_equal),
    ">": _step(np.greater),
    ">=": _step(np.greater_equal),
    "==": _step(np.equal),
    "!=": _step(np.not_equal),
    "&&": _step(np.logical_and),
    "||": _step(np.logical_or),
    "!": _unary(np.logical_not),
    "&": _bitwise(np.bitwise_and),
    "|": _bitwise(np.bitwise_or),
    "<<": _bitwise(lambda a, b: a << (b % 64)),
    ">>": _bitwise(lambda a, b: a >> (b % 64)),
    "?": Function(np.where, (None, lambda y, c, a, b: c != 0, lambda y, c, a, b: c == 0)),
    "pow": Function(
        np.power,
        (
            lambda y, a, b: b * a ** np.where(b == 0, 0.0, b - 1),
            lambda y, a, b: y * np.log(np.where(a == 0, 1.0, a)),
        ),
    ),
    "fmod": Function(np.fmod, (lambda *_: 1.0, lambda y, a, b: -np.trunc(a / b))),
    "sq": _unary(np.square, lambda y, x: 2 * x),
    "sqrt": _unary(np.sqrt, lambda y, x: 0.5 / y),
    "cbrt": _unary(np.cbrt, lambda y, x: 1 / (3 * y * y)),
    "exp": _unary(np.exp, lambda y, x: y),
    "expm1": _unary(np.expm1, lambda y, x: y + 1),
    "log": _unary(np.log, lambda y, x: 1 / x),
    "log1p": _unary(np.log1p, lambda y, x: 1 / (1 + x)),
    "log2": _unary(np.log2, lambda y, x: 1 / (x * math.log(2))),
    "log10": _unary(np.log10, lambda y, x: 1 / (x * math.log(10))),
    "sin": _unary(np.sin, lambda y, x: np.cos(x)),
    "cos": _unary(np.cos, lambda y, x: -np.sin(x)),
    "tan": _unary(np.tan, lambda y, x: 1 + y * y),
    "asin": _unary(np.arcsin, lambda y, x: 1 / np.sqrt(1 - x * x)),
    "acos": _unary(np.arccos, lambda y, x: -1 / np.sqrt(1 - x * x)),
    "atan": _unary(np.arctan, lambda y, x: 1 / (1 + x * x)),
    "sinh": _unary(np.sinh, lambda y, x: np.cosh(x)),
    "cosh": _unary(np.cosh, lambda y, x: np.sinh(x)),
    "tanh": _unary(np.tanh, lambda y, x: 1 - y * y),
    "asinh": _unary(np.arcsinh, lambda y, x: 1 / np.sqrt(x * x + 1)),
    "acosh": _unary(np.arccosh, lambda y, x: 1 / np.sqrt(x * x - 1)),
    "atanh": _unary(np.arctanh, lambda y, x: 1 / (1 - x * x)),
    "atan2": Function(
        np.arctan2, (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b))
    ),
    "hypot": Function(np.hypot, (lambda y, a, b: a / y, lambda y, a, b: b / y)),
    "abs": _unary(np.abs, lambda y, x: np.where(x < 0, -1.0, 1.0)),
    "min": Function(np.minimum, (lambda y, a, b: a <= b, lambda y, a, b: a > b)),
    "max": Function(np.maximum, (lambda y, a, b: a >= b, lambda y, a, b: a < b)),
    "copysign": Function(np.copysign, (lambda y, a, b: np.where(y == a, 1.0, -1.0), None)),
    "sign": _unary(lambda x: np.where(x < 0, -1.0, 1.0)),
    "int": _unary(lambda x: np.trunc(x) + 0.0),
    "floor": _unary(np.floor),
    "ceil": _unary(np.ceil),
    "round": _unary(lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x))),
    "rint": _unary(np.rint),
    "isnan": _unary(np.isnan),
    "isinf": _unary(np.isinf),
    "isfinite": _unary(np.isfinite),
    "erf": _unary(special("erf"), lambda y, x: _ERF_SLOPE * np.exp(-x * x)),
    "erfc": _unary(special("erfc"), lambda y, x: -_ERF_SLOPE * np.exp(-x * x)),
    "erfinv": _unary(special("erfinv"), lambda y, x: np.exp(y * y) / _ERF_SLOPE),
    "tgamma": _unary(special("gamma"), lambda y, x: y * _digamma(x)),
    "lgamma": _unary(_gammaln, lambda y, x: _digamma(x)),
    "TMath::Freq": _unary(special("ndtr"), lambda y, x: _gaus(x, 0.0, 1.0, 1.0)),
    "TMath::NormQuantile": _unary(special("ndtri"), lambda y, x: 1 / _gaus(y, 0.0, 1.0, 1.0)),
    "TMath::Gaus": Function(
        _gaus,
        (
            lambda y, x, m, s, n: y * (m - x) / s**2,
            lambda y, x, m, s, n: y * (x - m) / s**2,
            lambda y, x, m, s, n: y * (((x - m) / s) ** 2 - (n != 0)) / s,
            None,
        ),
        defaults=(0.0, 1.0, 0.0),
    ),
    "TMath::BreitWigner": Function(
        _breit_wigner,
        (
            lambda y, x, m, w: 4 * math.pi * y * y * (m - x) / w,
            lambda y, x, m, w: 4 * math.pi * y * y * (x - m) / w,
            lambda y, x, m, w: y / w - math.pi * y * y,
        ),
        defaults=(0.0, 1.0),
    ),
    "TMath::Poisson": Function(
        _poisson,
        (
            lambda y, n, m: y * (np.log(m) - _digamma(n + 1)),
            lambda y, n, m: y * (np.where(n == 0, 0.0, n / m) - 1),
        ),
    ),
    "TMath::Prob": Function(_prob, (_prob_slope, None)),
    "TVector2::Phi_mpi_pi": _unary(lambda x: _wrap(x, -math.pi), lambda *_: 1.0),
    "TVector2::Phi_0_2pi": _unary(lambda x: _wrap(x, 0.0), lambda *_: 1.0),
    **DISTRIBUTIONS,
    **SPECIAL_FUNCTIONS,
}

_CAPITALISED = (
    "Sq Sqrt Exp Log Log2 Log10 Sin Cos Tan ASin ACos ATan ATan2 SinH CosH TanH ASinH ACosH ATanH "
    "Hypot Abs Min Max Floor Ceil IsNaN Erf Erfc"
)
SYNONYMS: dict[str, str] = {
    **{f"TMath::{name}": name.lower() for name in _CAPITALISED.split()},
    "TMath::Power": "pow",
    "TMath::Sign": "copysign",
    "TMath::Nint": "rint",
    "TMath::FloorNint": "floor",
    "TMath::CeilNint": "ceil",
    "TMath::Finite": "isfinite",
    "TMath::ErfInverse": "erfinv",
    "TMath::Gamma": "tgamma",
    "TMath::LnGamma": "lgamma",
    **{f"ROOT::Math::{name}": name for name in ("erf", "erfc", "tgamma", "lgamma")},
    "fabs": "abs",
    "fmin": "min",
    "fmax": "max",
    "trunc": "int",
    "^": "pow",
    "%": "fmod",
}

CONSTANTS: dict[str, float] = {
    "TMath::Pi": math.pi,
    "TMath::TwoPi": 2 * math.pi,
    "TMath::PiOver2": math.pi / 2,
    "TMath::PiOver4": math.pi / 4,
    "TMath::InvPi": 1 / math.pi,
    "TMath::DegToRad": math.pi / 180,
    "TMath::RadToDeg": 180 / math.pi,
    "TMath::E": math.e,
    "TMath::Ln10": math.log(10),
    "TMath::Sqrt2": math.sqrt(2),
    "TMath::Infinity": math.inf,
}
