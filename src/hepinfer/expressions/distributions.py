"""ROOT's densities and distribution functions, with their derivatives.

Most are a standard form in t = (x − location)/scale, and `_placed` gives them ROOT's arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hepinfer.expressions.function import Function, difference, special

_ROOT_TWO_PI = math.sqrt(2 * math.pi)

_digamma = special("digamma")
_gammaln = special("gammaln")
_ndtr = special("ndtr")
_xlogy = special("xlogy")


def _placed(standard: Function, order: str, defaults: tuple[float, ...], power: int) -> Function:
    """A standard form, moved and stretched.

    Parameters
    ----------
    standard
        A function of t and then of any shape parameters.
    order
        A letter for each argument: x, l for the location, s for the scale, r for its inverse (a
        rate), and p for each shape parameter in turn.
    defaults
        The values of trailing arguments that may be left out.
    power
        The result is divided by this power of the scale: 1 for a density, otherwise 0.
    """

    def split(arguments: tuple[Any, ...]) -> tuple[Any, Any, list[Any]]:
        named = dict(zip(order, arguments, strict=True))
        scale = np.divide(1.0, named["r"]) if "r" in named else named.get("s", 1.0)
        shapes = [each for kind, each in zip(order, arguments, strict=True) if kind == "p"]
        return np.divide(named["x"] - named.get("l", 0.0), scale), scale, shapes

    def value(*arguments: Any) -> Any:
        t, scale, shapes = split(arguments)
        return standard.value(t, *shapes) / scale**power

    def partial(position: int) -> Callable[..., Any]:
        kind = order[position]
        inner = standard.partials[order[: position + 1].count("p") if kind == "p" else 0]

        def slope(result: Any, *arguments: Any) -> Any:
            assert inner is not None
            t, scale, shapes = split(arguments)
            found = inner(result * scale**power, t, *shapes) / scale**power
            if kind == "p":
                return found
            if kind in "xl":
                return (found if kind == "x" else -found) / scale
            by_log_scale = -found * t - power * result
            return by_log_scale / scale if kind == "s" else -by_log_scale * scale

        return slope

    return Function(value, tuple(map(partial, range(len(order)))), defaults)


def _cumulative(value: Callable[..., Any], density: Function, sign: int) -> Function:
    """The standard form of a distribution function, or with a ``sign`` of −1 of its complement."""
    by_shapes = [difference(value, position) for position in range(1, len(density.partials))]
    return Function(value, (lambda _, *given: sign * density.value(*given), *by_shapes))


def _inside(t: Any) -> Any:
    """t where it is positive, and a harmless 1 where a density of positive t is 0."""
    return np.where(t > 0, t, 1.0)


def _landau(t: Any) -> Any:
    """The density, its derivative, and the odds F/(1 − F)."""
    from hepinfer.numerics.landau import landau_values

    return landau_values(np.array(t, dtype=float).ravel()).reshape(3, *np.shape(t))


def _landau_below(t: Any) -> Any:
    odds = _landau(t)[2]
    return odds / (1 + odds)


def _gamma(t: Any, k: Any) -> Any:
    return np.where(t < 0, 0.0, np.exp(_xlogy(k - 1, np.abs(t)) - np.abs(t) - _gammaln(k)))


def _student(t: Any, nu: Any) -> Any:
    logarithm = _gammaln((nu + 1) / 2) - _gammaln(nu / 2) - (nu + 1) / 2 * np.log1p(t * t / nu)
    return np.exp(logarithm) / np.sqrt(math.pi * nu)


def _student_by_nu(y: Any, t: Any, nu: Any) -> Any:
    of_norm = _digamma((nu + 1) / 2) - _digamma(nu / 2)
    return y / 2 * (of_norm - np.log1p(t * t / nu) + (t * t - 1) / (nu + t * t))


def _log_score(t: Any, mean: Any, sigma: Any) -> Any:
    return (np.log(_inside(t)) - mean) / sigma


def _log_normal(t: Any, mean: Any, sigma: Any) -> Any:
    height = np.exp(-0.5 * _log_score(t, mean, sigma) ** 2) / (_inside(t) * np.abs(sigma))
    return np.where(t <= 0, 0.0, height / _ROOT_TWO_PI)


def _log_normal_tail(sign: int) -> Function:
    def value(t: Any, mean: Any, sigma: Any) -> Any:
        return _ndtr(sign * np.where(t <= 0, -np.inf, _log_score(t, mean, sigma)))

    partials = (
        lambda y, t, m, s: sign * _log_normal(t, m, s),
        lambda y, t, m, s: -sign * _log_normal(t, m, s) * t,
        lambda y, t, m, s: -sign * _log_normal(t, m, s) * t * _log_score(t, m, s),
    )
    return Function(value, partials)


def _beta(t: Any, a: Any, b: Any) -> Any:
    u = np.clip(t, 0, 1)
    logarithm = _xlogy(a - 1, u) + _xlogy(b - 1, 1 - u) - special("betaln")(a, b)
    return np.where((t < 0) | (t > 1), 0.0, np.exp(logarithm))


def _ball_parts(t: Any, alpha: Any, n: Any) -> tuple[Any, Any, Any]:
    """The part of t in the core, the distance past the joint, and the base of the power law."""
    past = np.maximum(-np.sign(alpha) * t - np.abs(alpha), 0.0)
    return np.where(past > 0, -alpha, t), past, 1 + np.abs(alpha) / n * past


def _ball(t: Any, alpha: Any, n: Any) -> Any:
    core, _, base = _ball_parts(t, alpha, n)
    return np.exp(-0.5 * core * core - n * np.log(base))


def _ball_by_t(y: Any, t: Any, alpha: Any, n: Any) -> Any:
    core, _, base = _ball_parts(t, alpha, n)
    return -y * core / base


def _ball_by_alpha(y: Any, t: Any, alpha: Any, n: Any) -> Any:
    _, past, base = _ball_parts(t, alpha, n)
    return -y * np.sign(alpha) * (1 + alpha * alpha / n) * past / base


def _ball_by_n(y: Any, t: Any, alpha: Any, n: Any) -> Any:
    base = _ball_parts(t, alpha, n)[2]
    return y * (1 - 1 / base - np.log(base))


def _ball_area(alpha: Any, n: Any) -> tuple[Any, Any, Any]:
    """The area under `_ball`, and the derivatives of its logarithm by alpha and n."""
    height = np.exp(-0.5 * alpha * alpha)
    tail = height * n / (np.abs(alpha) * np.where(n > 1, n - 1, np.nan))
    area = tail + _ROOT_TWO_PI * _ndtr(np.abs(alpha))
    by_alpha = np.sign(alpha) * height - tail * (alpha + 1 / alpha)
    return area, by_alpha / area, -tail / (n * (n - 1) * area)


_NORMAL = Function(lambda t: np.exp(-0.5 * t * t) / _ROOT_TWO_PI, (lambda y, t: -y * t,))
_CAUCHY = Function(lambda t: 1 / (math.pi * (1 + t * t)), (lambda y, t: -2 * math.pi * y * y * t,))
_BREIT_WIGNER = Function(
    lambda t: 2 * _CAUCHY.value(2 * t), (lambda y, t: -4 * math.pi * y * y * t,)
)
_EXPONENTIAL = Function(lambda t: np.where(t < 0, 0.0, np.exp(-np.abs(t))), (lambda y, t: -y,))
_LANDAU = Function(lambda t: _landau(t)[0], (lambda y, t: _landau(t)[1],))
_GAMMA = Function(
    _gamma,
    (
        lambda y, t, k: y * ((k - 1) / _inside(t) - 1),
        lambda y, t, k: y * (np.log(_inside(t)) - _digamma(k)),
    ),
)
_CHI_SQUARED = Function(
    lambda t, r: _gamma(t / 2, r / 2) / 2,
    (
        lambda y, t, r: y * ((r / 2 - 1) / _inside(t) - 0.5),
        lambda y, t, r: y / 2 * (np.log(_inside(t) / 2) - _digamma(r / 2)),
    ),
)
_STUDENT = Function(_student, (lambda y, t, nu: -y * (nu + 1) * t / (nu + t * t), _student_by_nu))
_LOG_NORMAL = Function(
    _log_normal,
    (
        lambda y, t, m, s: -y * (1 + _log_score(t, m, s) / s) / _inside(t),
        lambda y, t, m, s: y * _log_score(t, m, s) / s,
        lambda y, t, m, s: y * (_log_score(t, m, s) ** 2 - 1) / s,
    ),
)
_UNIT_MEDIAN = Function(
    lambda t, s: _log_normal(t, 0.0, s),
    (
        lambda y, t, s: -y * (1 + _log_score(t, 0.0, s) / s) / _inside(t),
        lambda y, t, s: y * (_log_score(t, 0.0, s) ** 2 - 1) / s,
    ),
)
_BETA = Function(
    _beta,
    (
        lambda y, t, a, b: y * ((a - 1) / _inside(t) - (b - 1) / _inside(1 - t)),
        lambda y, t, a, b: y * (np.log(_inside(t)) - _digamma(a) + _digamma(a + b)),
        lambda y, t, a, b: y * (np.log(_inside(1 - t)) - _digamma(b) + _digamma(a + b)),
    ),
)
_BALL = Function(_ball, (_ball_by_t, _ball_by_alpha, _ball_by_n))
_UNIT_BALL = Function(
    lambda t, a, n: _ball(t, a, n) / _ball_area(a, n)[0],
    (
        _ball_by_t,
        lambda y, t, a, n: _ball_by_alpha(y, t, a, n) - y * _ball_area(a, n)[1],
        lambda y, t, a, n: _ball_by_n(y, t, a, n) - y * _ball_area(a, n)[2],
    ),
)


def _family(
    name: str,
    order: str,
    defaults: tuple[float, ...],
    density: Function,
    below: Callable[..., Any],
    above: Callable[..., Any],
) -> dict[str, Function]:
    """NAME_pdf, NAME_cdf and NAME_cdf_c, from a standard density and its two tails."""
    return {
        f"ROOT::Math::{name}_pdf": _placed(density, order, defaults, 1),
        f"ROOT::Math::{name}_cdf": _placed(_cumulative(below, density, 1), order, defaults, 0),
        f"ROOT::Math::{name}_cdf_c": _placed(_cumulative(above, density, -1), order, defaults, 0),
    }


def _symmetric(
    name: str, order: str, defaults: tuple[float, ...], density: Function, below: Callable[..., Any]
) -> dict[str, Function]:
    return _family(name, order, defaults, density, below, lambda t, *shapes: below(-t, *shapes))


def _gamma_below(t: Any, k: Any) -> Any:
    return special("gammainc")(k, np.maximum(t, 0))


def _gamma_above(t: Any, k: Any) -> Any:
    return special("gammaincc")(k, np.maximum(t, 0))


def _student_below(t: Any, nu: Any) -> Any:
    return special("stdtr")(nu, t)


def _tmath_landau(x: Any, location: Any, scale: Any, normalise: Any) -> Any:
    height = _landau(np.divide(x - location, scale))[0] / np.where(normalise != 0, scale, 1.0)
    return np.where(scale <= 0, 0.0, height)


def _tmath_landau_by_x(y: Any, x: Any, location: Any, scale: Any, normalise: Any) -> Any:
    slope = _landau(np.divide(x - location, scale))[1] / np.where(normalise != 0, scale**2, scale)
    return np.where(scale <= 0, 0.0, slope)


DISTRIBUTIONS: dict[str, Function] = {
    **_symmetric("normal", "xsl", (1.0, 0.0), _NORMAL, _ndtr),
    **_symmetric("gaussian", "xsl", (1.0, 0.0), _NORMAL, _ndtr),
    **_symmetric("cauchy", "xsl", (1.0, 0.0), _CAUCHY, lambda t: np.arctan2(1, -t) / math.pi),
    **_symmetric(
        "breitwigner", "xsl", (0.0,), _BREIT_WIGNER, lambda t: np.arctan2(0.5, -t) / math.pi
    ),
    **_symmetric("tdistribution", "xpl", (0.0,), _STUDENT, _student_below),
    **_family(
        "exponential",
        "xrl",
        (0.0,),
        _EXPONENTIAL,
        lambda t: -np.expm1(-np.maximum(t, 0)),
        lambda t: np.exp(-np.maximum(t, 0)),
    ),
    **_family(
        "landau", "xsl", (1.0, 0.0), _LANDAU, _landau_below, lambda t: 1 / (1 + _landau(t)[2])
    ),
    **_family("gamma", "xpsl", (0.0,), _GAMMA, _gamma_below, _gamma_above),
    **_family(
        "chisquared",
        "xpl",
        (0.0,),
        _CHI_SQUARED,
        lambda t, r: _gamma_below(t / 2, r / 2),
        lambda t, r: _gamma_above(t / 2, r / 2),
    ),
    **_family(
        "beta",
        "xpp",
        (),
        _BETA,
        lambda t, a, b: special("betainc")(a, b, np.clip(t, 0, 1)),
        lambda t, a, b: special("betaincc")(a, b, np.clip(t, 0, 1)),
    ),
    "ROOT::Math::lognormal_pdf": _placed(_LOG_NORMAL, "xppl", (0.0,), 1),
    "ROOT::Math::lognormal_cdf": _placed(_log_normal_tail(1), "xppl", (0.0,), 0),
    "ROOT::Math::lognormal_cdf_c": _placed(_log_normal_tail(-1), "xppl", (0.0,), 0),
    "ROOT::Math::crystalball_function": _placed(_BALL, "xppsl", (0.0,), 0),
    "ROOT::Math::crystalball_pdf": _placed(_UNIT_BALL, "xppsl", (0.0,), 1),
    "ROOT::Math::inc_gamma": _placed(_cumulative(_gamma_below, _GAMMA, 1), "px", (), 0),
    "ROOT::Math::inc_gamma_c": _placed(_cumulative(_gamma_above, _GAMMA, -1), "px", (), 0),
    "TMath::CauchyDist": _placed(_CAUCHY, "xls", (0.0, 1.0), 1),
    "TMath::GammaDist": _placed(_GAMMA, "xpls", (0.0, 1.0), 1),
    "TMath::LogNormal": _placed(_UNIT_MEDIAN, "xpls", (0.0, 1.0), 1),
    "TMath::Student": _STUDENT,
    "TMath::StudentI": _cumulative(_student_below, _STUDENT, 1),
    "TMath::LandauI": _cumulative(_landau_below, _LANDAU, 1),
    "TMath::Landau": Function(
        _tmath_landau,
        (
            _tmath_landau_by_x,
            lambda *given: -_tmath_landau_by_x(*given),
            lambda y, x, m, s, n: (_tmath_landau_by_x(y, x, m, s, n) * (m - x) - y * (n != 0)) / s,
            None,
        ),
        defaults=(0.0, 1.0, 0.0),
    ),
}
