"""Shapes by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from hepinfer.errors import InputError, nearest
from hepinfer.model.shapes import (
    crystal_balls,
    hypatia,
    peaks,
    polynomials,
    skewed,
    smooth,
    thresholds,
)
from hepinfer.model.shapes.base import Shape
from hepinfer.model.shapes.morphing import Morphing
from hepinfer.model.shapes.written import CallableShape, FormulaShape

MAX_DEGREE = 20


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
    "function": CallableShape,
    "morphing": Morphing,
}


def named_shape(name: str, span: tuple[float, float], **settings: Any) -> Shape:
    """The built-in or plugin-added shape of that name, for a channel's range."""
    make = BUILT_IN.get(name) or _from_plugin(name)
    takes = inspect.signature(make).parameters
    for key in settings.keys() - takes.keys():
        raise InputError(f"The shape {name!r} has no {key!r}. Remove it.")
    if "span" in takes:
        settings["span"] = span
    for key, setting in takes.items():
        if setting.default is setting.empty and key not in settings:
            raise InputError(f"The shape {name!r} needs its {key!r}. Add it.")
    return make(**settings)


def _from_plugin(name: str) -> Callable[[], Shape]:
    from hepinfer.plugin import extensions

    added = extensions("shape")
    if name not in added:
        raise InputError(f"There is no shape {name!r}. {nearest(name, [*BUILT_IN, *added])}")
    return functools.partial(CallableShape, added[name].load())
