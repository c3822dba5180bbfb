"""The operations in which ``TTree::Draw`` departs from IEEE arithmetic.

Each gives its value and, for the places where ROOT made a number of something invalid, a mask
under a phrase that says what happened.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hepinfer.expressions import FUNCTIONS

Flags = dict[str, Any]

# A fixed index past the end of an array: ROOT passes over the entry, whatever surrounds the index.
ABSENT = "absent"
# Any other element that does not exist: the whole expression is NaN if it comes to be evaluated.
MISSING = "an array element that does not exist, so that the cut fails or the value is NaN"
_LARGEST_EXPONENT = 700  # where TTreeFormula cuts off exp's argument


class Value(NamedTuple):
    """A number or an array, and what was invalid in reaching it."""

    array: Any
    flags: Flags


def flag(phrase: str, mask: Any) -> Flags:
    """Flags hold only masks that mark something, so that valid arithmetic costs nothing more.

    Parameters
    ----------
    phrase
        What was invalid, to follow "entries met".
    mask
        Where it happened.
    """
    return {phrase: mask} if mask.any() else {}


def merged(*all_flags: Flags) -> Flags:
    """The union of several sets of flags.

    Parameters
    ----------
    *all_flags
        Flags of the same instances.
    """
    total: Flags = {}
    for flags in all_flags:
        for phrase, mask in flags.items():
            total[phrase] = total[phrase] | mask if phrase in total else mask
    return total


def where_evaluated(flags: Flags, evaluated: Any) -> Flags:
    """The flags of an operand that ``&&``, ``||`` or ``?:`` looks at only in some places.

    Parameters
    ----------
    flags
        The operand's flags.
    evaluated
        Where it is looked at. `ABSENT` holds everywhere all the same.
    """
    kept = (flag(phrase, mask & (evaluated | (phrase == ABSENT))) for phrase, mask in flags.items())
    return merged(*kept)


def _zero_if(
    invalid: Callable[..., Any], function: Callable[..., Any], what: str
) -> Callable[..., Value]:
    def operation(*operands: Any) -> Value:
        mask = invalid(*operands)
        result = function(*operands)
        flags = flag(f"{what}, which ROOT makes 0", mask)
        return Value(np.where(mask, 0.0, result) if flags else result, flags)

    return operation


def _sqrt(x: Any) -> Value:
    flags = flag("the sqrt of a negative number, for which ROOT takes sqrt(|x|)", x < 0)
    return Value(np.sqrt(np.abs(x) if flags else x), flags)


def _exp(x: Any) -> Value:
    flags = flag("an exp above exp(700), which ROOT makes exp(700)", x > _LARGEST_EXPONENT)
    result = np.exp(np.minimum(x, _LARGEST_EXPONENT))
    return Value(np.where(x < -_LARGEST_EXPONENT, 0.0, result), flags)


def _remainder(a: Any, b: Any) -> Value:
    # Both are first cut to integers. ROOT itself crashes on a zero.
    (whole, cut), (divisor, more) = map(_integer(np.trunc, 64), (a, b))
    flags = flag("a remainder after division by zero, which is NaN", divisor == 0)
    return Value(np.fmod(whole, divisor) + 0.0, merged(cut, more, flags))


def _atan2(y: Any, x: Any) -> Value:
    on_axis = np.where(y == 0, 0.0, np.where(y > 0, np.pi / 2, -np.pi / 2))
    return Value(np.where(x == 0, on_axis, np.arctan2(y, x)), {})


def _integer(rounded: Callable[..., Any], bits: int) -> Callable[..., Value]:
    def operation(x: Any) -> Value:
        value = rounded(x) + 0.0
        end = 2.0 ** (bits - 1)
        beyond = ~(np.abs(value) < end)
        flags = flag(f"a rounding beyond {bits} bits, which ROOT makes -2^{bits - 1}", beyond)
        return Value(np.where(beyond, -end, value), flags)

    return operation


def _not_positive(x: Any) -> Any:
    return ~(x > 0)


def _beyond_one(x: Any) -> Any:
    return np.abs(x) > 1


BUILTINS: dict[str, Callable[..., Value]] = {
    "builtin /": _zero_if(lambda a, b: b == 0, np.divide, "a division by zero"),
    "builtin %": _remainder,
    "builtin sqrt": _sqrt,
    "builtin exp": _exp,
    "builtin atan2": _atan2,
    "builtin TMath::ATan2": _atan2,
    "builtin int": _integer(np.trunc, 64),
    "builtin TMath::Nint": _integer(np.rint, 32),
    "builtin TMath::FloorNint": _integer(np.floor, 32),
    "builtin TMath::CeilNint": _integer(np.ceil, 32),
    "builtin log": _zero_if(_not_positive, np.log, "the log of a number not above 0"),
    "builtin log10": _zero_if(_not_positive, np.log10, "the log of a number not above 0"),
    "builtin asin": _zero_if(_beyond_one, np.arcsin, "the asin of a number beyond ±1"),
    "builtin acos": _zero_if(_beyond_one, np.arccos, "the acos of a number beyond ±1"),
    "builtin atanh": _zero_if(_beyond_one, np.arctanh, "the atanh of a number beyond ±1"),
    "builtin acosh": _zero_if(lambda x: x < 1, np.arccosh, "the acosh of a number below 1"),
    "builtin TMath::ErfInverse": _zero_if(
        lambda x: np.abs(x) >= 1, FUNCTIONS["erfinv"].value, "an ErfInverse not within ±1"
    ),
    "builtin TMath::NormQuantile": _zero_if(
        lambda p: (p <= 0) | (p >= 1),
        FUNCTIONS["TMath::NormQuantile"].value,
        "a NormQuantile not between 0 and 1",
    ),
    # The two pairs differ in which argument wins against NaN.
    "builtin TMath::Min": lambda a, b: Value(np.where(a <= b, a, b), {}),
    "builtin TMath::Max": lambda a, b: Value(np.where(a >= b, a, b), {}),
    "builtin min": lambda a, b: Value(np.where(b < a, b, a), {}),
    "builtin max": lambda a, b: Value(np.where(a < b, b, a), {}),
    "builtin strstr": lambda text, part: Value(np.strings.find(text, part) >= 0, {}),
}
