"""What a function of the expression language is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# The relative step of a fourth-order difference, at which its error and rounding are both small.
_STEP = 2e-4


class Function(NamedTuple):
    """An elementwise function of floats.

    ``partials`` has one entry for each argument: the derivative, as a function of the result
    and then all arguments, or None where the function is a step. ``defaults`` stand in for
    trailing arguments that a call leaves out.
    """

    value: Callable[..., Any]
    partials: tuple[Callable[..., Any] | None, ...]
    defaults: tuple[float, ...] = ()


def special(name: str) -> Callable[..., Any]:
    """The function of that ``name`` in `scipy.special`, which is imported on the first call."""

    def call(*arguments: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments)

    return call


def difference(value: Callable[..., Any], position: int, least: float = 0.0) -> Callable[..., Any]:
    """A partial derivative that has no closed form, by finite differences.

    Parameters
    ----------
    value, position
        The function, and which of its arguments to vary.
    least
        The step is a share of that argument's size, or of this if it is larger.
    """

    def partial(_: Any, *arguments: Any) -> Any:
        step = _STEP * np.maximum(np.abs(arguments[position]), least)

        def moved(steps: int) -> Any:
            changed = arguments[position] + steps * step
            return value(*arguments[:position], changed, *arguments[position + 1 :])

        return (8 * (moved(1) - moved(-1)) - (moved(2) - moved(-2))) / (12 * step)

    return partial
