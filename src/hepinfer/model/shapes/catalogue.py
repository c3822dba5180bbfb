"""Shapes by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from hepinfer.errors import InputError, nearest
from hepinfer.model.shapes import (
    composed,
    convolution,
    crystal_balls,
    decay,
    hypatia,
    interference,
    peaks,
    polynomials,
    skewed,
    smooth,
    tabulated,
    thresholds,
)
from hepinfer.model.shapes.base import Shape
from hepinfer.model.shapes.choice import Choice
from hepinfer.model.shapes.morphing import Morphing
from hepinfer.model.shapes.written import CallableShape, FormulaShape

MAX_DEGREE = 20
"""The highest degree of a polynomial shape."""


def _crystal_ball(tail: str = "low") -> Shape:
    return crystal_balls.CrystalBall(-1 if tail == "low" else 1)


def _landau() -> Shape:
    from hepinfer.model.shapes.landau import Landau  # the import tabulates the function

    return Landau()


BUILT_IN: dict[str, Callable[..., Shape]] = {
    "gaussian": peaks.Gaussian,
    "crystal_ball": _crystal_ball,
    "double_crystal_ball": lambda: crystal_balls.CrystalBall(-1, 1),
    "breit_wigner": peaks.BreitWigner,
    "voigt": peaks.Voigt,
    "two_width_gaussian": crystal_balls.TwoWidthGaussian,
    "two_width_crystal_ball": crystal_balls.TwoWidthCrystalBall,
    "gaussian_exp_tails": crystal_balls.GaussianExpTails,
    "relativistic_breit_wigner": peaks.RelativisticBreitWigner,
    "student_t": peaks.StudentT,
    "johnson": skewed.Johnson,
    "novosibirsk": skewed.Novosibirsk,
    "bukin": skewed.Bukin,
    "hypatia": hypatia.Hypatia,
    "landau": _landau,
    "uniform": polynomials.Uniform,
    "chebyshev": polynomials.Chebyshev,
    "polynomial": polynomials.Polynomial,
    "argus": thresholds.Argus,
    "threshold": thresholds.Threshold,
    "log_normal": thresholds.LogNormal,
    "gamma": thresholds.Gamma,
    "exponential": smooth.Exponential,
    "exp_polynomial": smooth.ExpPolynomial,
    "bernstein": smooth.Bernstein,
    "power_law": smooth.PowerLaw,
    "dijet": smooth.Dijet,
    "formula": lambda formula, span: FormulaShape(formula, span),
    "sum": composed.Sum,
    "product": composed.Product,
    "amplitudes": composed.Amplitudes,
    "convolution": convolution.convolution,
    "decay": decay.decay,
    "interference": interference.Interference,
    "histogram": tabulated.histogram,
    "kernel": tabulated.kernel_estimate,
    "efficiency": tabulated.Efficiency,
    "choice": Choice,
    "function": CallableShape,
    "morphing": Morphing,
}

# Plugins were never able to take these names. Any other may be a plugin's from before it was
# built in, so the plugin keeps it.
_RESERVED = (
    "gaussian",
    "crystal_ball",
    "double_crystal_ball",
    "breit_wigner",
    "voigt",
    "exponential",
    "exp_polynomial",
    "bernstein",
    "power_law",
    "dijet",
    "formula",
)
_OF_PLUGIN = "plugin:"


def kind_of(name: str) -> str:
    """The kind of density that a user means by a ``name``.

    A plugin's shape with the name of a built-in one is of the kind ``plugin:NAME``. So nothing
    that is known of the built-in one is applied to it.
    """
    if name not in BUILT_IN or name in _RESERVED:
        return name
    from hepinfer.plugin import extensions

    return _OF_PLUGIN + name if name in extensions("shape") else name


def named_shape(name: str, span: tuple[float, float], **settings: Any) -> Shape:
    """A built-in or plugin-added shape.

    Parameters
    ----------
    name, span
        Its name, and the channel's range.
    **settings
        What chooses among its forms, such as a degree.
    """
    make = _maker(name)
    takes = inspect.signature(make).parameters
    if unknown := settings.keys() - takes.keys():
        raise InputError(f"The shape {name!r} has no {min(unknown)!r}. Remove it.")
    if "span" in takes:
        settings["span"] = span
    for key, setting in takes.items():
        if setting.default is setting.empty and key not in settings:
            raise InputError(f"The shape {name!r} needs its {key!r}. Add it.")
    return make(**settings)


def setting_names(name: str) -> set[str]:
    """The settings that the shape of this ``name`` takes."""
    return set(inspect.signature(_maker(name)).parameters) - {"span", "parts"}


def _maker(name: str) -> Callable[..., Shape]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    from hepinfer.plugin import extensions

    added = extensions("shape")
    name = name.removeprefix(_OF_PLUGIN)
    if name not in added:
        raise InputError(f"There is no shape {name!r}. {nearest(name, [*BUILT_IN, *added])}")
    built = added[name].load()
    if isinstance(built, type) and issubclass(built, Shape):
        return built
    return functools.partial(CallableShape, built)
