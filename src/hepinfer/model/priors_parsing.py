"""Priors as the command, the analysis file and Python describe them."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model import priors
from hepinfer.model.priors import Prior

Names = tuple[str, ...]


def _control(names: Names, count: float, tau: float) -> Prior:
    if not (0 <= count < math.inf and 0 < tau < math.inf):
        raise InputError("The prior control needs COUNT ≥ 0 and TAU > 0. Correct its numbers.")
    return priors.Gamma(names, count + 1, 1 / tau)


def _correlated(names: Names, mean: Any, covariance: Any) -> Prior:
    if np.ndim(mean) != 1 or np.ndim(covariance) != 2:
        raise InputError("A correlated prior has a list 'mean' and a list of rows 'covariance'.")
    return priors.CorrelatedGaussian(names, tuple(mean), tuple(map(tuple, covariance)))


_KINDS: dict[str, Callable[..., Prior]] = {
    "flat": lambda names: priors.Flat(names),
    "uniform": lambda names, low, high: priors.Flat(names, low, high),
    "loguniform": priors.LogUniform,
    "gaussian": priors.GaussianPrior,
    "truncated-gaussian": functools.partial(priors.GaussianPrior, low=0.0),
    "lognormal": priors.LogNormal,
    "gamma": priors.Gamma,
    "control": _control,
    "correlated-gaussian": _correlated,
    "jeffreys": lambda names: priors.Jeffreys(names),
    "jeffreys-joint": lambda names: priors.Jeffreys(names, joint=True),
    "reference": priors.Reference,
}
# A kind with one of these keys is another kind.
_BY_KEY = {("gaussian", "covariance"): "correlated-gaussian", ("gamma", "tau"): "control"}


def parse_prior(description: Any, names: Sequence[str]) -> Prior:
    """The prior that a user described.

    Parameters
    ----------
    description
        Text such as ``"uniform:0:10"``; a mapping such as ``{"gaussian": {"mean": 1, "sigma":
        2}}``; a `Prior`; a SciPy distribution; or a function that returns the log density.
    names
        The parameters that it is the prior of.
    """
    names = tuple(names)
    if isinstance(description, Prior):
        return description if description.names else replace(description, names=names)
    if hasattr(description, "logpdf"):
        ends = description.support() if hasattr(description, "support") else ()
        if len(names) > 1:
            return priors.FunctionPrior(names, functools.partial(_stacked, description.logpdf))
        return priors.FunctionPrior(names, description.logpdf, *map(float, ends))
    if callable(description):
        return priors.FunctionPrior(names, description)
    if isinstance(description, str):
        kind, _, text = description.partition(":")
        if kind.strip().lower() == "formula":
            return _build("formula", text, names)
        return _build(kind, text.split(":") if text.strip() else [], names)
    if isinstance(description, Mapping) and len(description) == 1:
        ((kind, arguments),) = description.items()
        return _build(str(kind), arguments, names)
    raise InputError(
        f"{str(description)[:60]} is no prior. Give text such as uniform:0:10, or one kind with "
        "its numbers, such as {gaussian: {mean: 1, sigma: 0.2}}."
    )


def _stacked(function: Callable[[Any], Any], *columns: Any) -> Any:
    return function(np.stack(columns, axis=-1))


def _spelling(kind: str) -> str:
    """One spelling for the variants of a name, such as log-uniform and loguniform."""
    kind = "".join(filter(str.isalnum, kind.lower()))
    return kind if kind == "lognormal" else kind.replace("normal", "gaussian")


def _find(kind: str) -> tuple[str, Callable[..., Prior]]:
    for name, build in _KINDS.items():
        if _spelling(name) == _spelling(kind):
            return name, build
    from hepinfer.plugin import extensions

    added = extensions("prior")
    if kind not in added:
        known = [*_KINDS, "formula", *added]
        raise InputError(f"There is no prior {kind!r}. {nearest(kind, known)}")
    return kind, added[kind].load()


def _build(kind: str, arguments: Any, names: Names) -> Prior:
    if kind == "formula":
        from hepinfer.model.formula import Formula

        return priors.FormulaPrior(names, Formula(str(arguments), names))
    kind, build = _find(kind.strip())
    if isinstance(arguments, Mapping):
        for key in arguments:
            if (kind, key) in _BY_KEY:
                kind, build = _find(_BY_KEY[kind, key])
                break
    wanted = list(inspect.signature(build).parameters.values())[1:]
    usage = kind + "".join(
        f":{p.name.upper()}" if p.default is p.empty else f"[:{p.name.upper()}]" for p in wanted
    )
    try:
        if not isinstance(arguments, Mapping):
            listed = [] if arguments is None else arguments
            listed = listed if isinstance(listed, list | tuple) else [listed]
            arguments = dict(zip([p.name for p in wanted[: len(listed)]], listed, strict=True))
        numbers = {key: np.array(value, dtype=float).tolist() for key, value in arguments.items()}
        return build(names, **numbers)
    except (TypeError, ValueError):
        keys = f", or with the keys {', '.join(p.name for p in wanted)}" if wanted else ""
        raise InputError(
            f"The prior {kind!r} cannot take these numbers. Write it as {usage}{keys}."
        ) from None
