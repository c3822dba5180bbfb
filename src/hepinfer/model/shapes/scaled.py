"""Evaluates a formula as mantissa × exp(exponent), so that it neither overflows nor underflows.

A shape that is scaled to unit area needs only its ratios between points. On [3100, 3160] those of
``exp(a*x + b*x^2)`` are near 1 while its values are far beyond the range of doubles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hepinfer.model.formula import Dual, Formula, apply
from hepinfer.numerics.arrays import Array

# Exponents up to this size are safe to work out: several such factors still fit in a double.
_SAFE_EXPONENT = 100.0
# Keeps the slope of a term that is absent, like f*exp(1000) at f = 0, a number.
_LARGEST_EXPONENT = 600.0
# Constant powers up to this one, as in polynomials, are left as they are.
_PLAIN_POWER = 8.0


def _constant(value: Any) -> Dual:
    return Dual(np.asarray(value, dtype=float), {})


_ONE = _constant(1.0)
_ZERO = _constant(0.0)


class _Scaled(NamedTuple):
    """mantissa × exp(exponent). The defaults are told by identity, and cost nothing."""

    mantissa: Dual = _ONE
    exponent: Dual = _ZERO

    def plain(self) -> Dual:
        if self.exponent is _ZERO:
            return self.mantissa
        return _times(self.mantissa, apply("exp", self.exponent))

    def level(self) -> Array:
        """The logarithm of the absolute value."""
        if self.mantissa is _ONE:
            return self.exponent.value
        return np.asarray(self.exponent.value + np.log(np.abs(self.mantissa.value)))

    def over(self, level: Array) -> Dual:
        """The number divided by exp(level)."""
        lowered = np.minimum(self.exponent.value - level, _LARGEST_EXPONENT)
        return _Scaled(self.mantissa, Dual(lowered, self.exponent.slopes)).plain()


@np.errstate(all="ignore")
def scaled_gradient(
    formula: Formula, values: Mapping[str, Array], names: Sequence[str], scale: Array | None = None
) -> tuple[Array, list[Array], Array]:
    """A formula and its derivatives, all divided by exp(scale), and that scale.

    Parameters
    ----------
    formula
        What to evaluate.
    values
        Arrays that broadcast to (K, N).
    names
        The variables to differentiate by.
    scale
        One number for each row, (K, 1). By default it is 0 if that is safe, and otherwise brings
        the row's largest value to 1.
    """
    result = formula.run(values, names, _Scaled, _operate)
    shape = np.broadcast_shapes(*(each.shape for each in values.values()))
    if scale is None:
        scale = _scale_of(result, shape)
    value, slopes = (result.over(scale) if scale.any() else result.plain()).spread(names, shape)
    return value, slopes, scale


def _scale_of(number: _Scaled, shape: tuple[int, ...]) -> Array:
    scale = np.zeros((shape[0], 1))
    if number.exponent is _ZERO or not shape[1]:
        return scale
    highest = np.atleast_2d(number.exponent.value).max(axis=1)
    if (np.abs(highest) < _SAFE_EXPONENT).all():
        return scale
    highest = np.atleast_2d(number.level()).max(axis=1, keepdims=True)
    return scale + np.where(np.isfinite(highest), highest, 0.0)


def _operate(operation: str, *operands: _Scaled) -> _Scaled:
    rule = _RULES.get(operation)
    if rule is not None:
        return rule(*operands)
    if operation in _HOMOGENEOUS:
        return _on_one_scale(operation, operands)
    return _Scaled(apply(operation, *(operand.plain() for operand in operands)))


def _times(first: Dual, second: Dual) -> Dual:
    if first is _ONE or second is _ONE:
        return second if first is _ONE else first
    return apply("*", first, second)


def _plus(first: Dual, second: Dual) -> Dual:
    if first is _ZERO or second is _ZERO:
        return second if first is _ZERO else first
    return apply("+", first, second)


def _product(first: _Scaled, second: _Scaled) -> _Scaled:
    return _Scaled(_times(first.mantissa, second.mantissa), _plus(first.exponent, second.exponent))


def _quotient(above: _Scaled, below: _Scaled) -> _Scaled:
    mantissa, exponent = above
    if below.mantissa is not _ONE:
        mantissa = apply("/", mantissa, below.mantissa)
    if below.exponent is not _ZERO:
        exponent = apply("-", exponent, below.exponent)
    return _Scaled(mantissa, exponent)


def _power(base: _Scaled, raised_to: _Scaled) -> _Scaled:
    power = raised_to.plain()
    mantissa, exponent = base
    if exponent is not _ZERO:
        exponent = apply("*", exponent, power)
    if mantissa is _ONE:
        return _Scaled(_ONE, exponent)
    if power.value.ndim == 0 and abs(power.value) <= _PLAIN_POWER:
        return _Scaled(apply("pow", mantissa, power), exponent)
    sign = _ONE
    if not mantissa.value.min(initial=1.0) > 0:  # 0 and −1 keep the rules that pow has for them
        sign = apply("pow", _constant(np.sign(mantissa.value)), power)
        mantissa = apply("?", _constant(mantissa.value == 0), _ONE, apply("abs", mantissa))
    return _Scaled(sign, _plus(exponent, apply("*", power, apply("log", mantissa))))


def _root(number: _Scaled) -> _Scaled:
    if number.exponent is _ZERO:
        return _Scaled(apply("sqrt", number.mantissa))
    return _power(number, _Scaled(_constant(0.5)))


def _logarithm(number: _Scaled) -> _Scaled:
    return _Scaled(_plus(apply("log", number.mantissa), number.exponent))


def _choice(condition: _Scaled, first: _Scaled, second: _Scaled) -> _Scaled:
    mantissa = apply("?", condition.mantissa, first.mantissa, second.mantissa)
    if first.exponent is _ZERO and second.exponent is _ZERO:
        return _Scaled(mantissa)
    return _Scaled(mantissa, apply("?", condition.mantissa, first.exponent, second.exponent))


def _gaussian(x: _Scaled, mean: _Scaled, sigma: _Scaled, normalise: _Scaled) -> _Scaled:
    pull = apply("/", apply("-", x.plain(), mean.plain()), sigma.plain())
    height = apply("/", _constant(1 / math.sqrt(2 * math.pi)), sigma.plain())
    exponent = apply("*", _constant(-0.5), apply("sq", pull))
    return _Scaled(apply("?", normalise.plain(), height, _ONE), exponent)


def _cosh(number: _Scaled) -> _Scaled:
    argument = number.plain()
    both = _Scaled(_ONE, argument), _Scaled(_ONE, apply("negative", argument))
    return _product(_Scaled(_constant(0.5)), _on_one_scale("+", both))


def _expm1(number: _Scaled) -> _Scaled:
    argument = number.plain()
    large = _constant(argument.value > _SAFE_EXPONENT)
    near = _Scaled(apply("expm1", apply("?", large, _ZERO, argument)))
    return _choice(_Scaled(large), _Scaled(_ONE, argument), near) if large.value.any() else near


def _on_one_scale(operation: str, operands: Sequence[_Scaled]) -> _Scaled:
    """An operation that a common factor passes through; for a sum, this is log-sum-exp."""
    exponents = [each.exponent.value for each in operands if each.exponent is not _ZERO]
    if all(np.abs(exponent).max(initial=0.0) < _SAFE_EXPONENT for exponent in exponents):
        return _Scaled(apply(operation, *(operand.plain() for operand in operands)))
    level = np.maximum(operands[0].level(), operands[1].level())
    level = np.where(np.isfinite(level), level, 0.0)
    return _Scaled(apply(operation, *(each.over(level) for each in operands)), _constant(level))


_HOMOGENEOUS = frozenset({"+", "-", "min", "max", "hypot"})
_RULES: dict[str, Callable[..., _Scaled]] = {
    "*": _product,
    "/": _quotient,
    "pow": _power,
    "sqrt": _root,
    "log": _logarithm,
    "?": _choice,
    "cosh": _cosh,
    "expm1": _expm1,
    "TMath::Gaus": _gaussian,
    "exp": lambda number: _Scaled(_ONE, number.plain()),
    "sq": lambda number: _product(number, number),
    "abs": lambda number: _Scaled(apply("abs", number.mantissa), number.exponent),
    "negative": lambda number: _Scaled(apply("negative", number.mantissa), number.exponent),
}
