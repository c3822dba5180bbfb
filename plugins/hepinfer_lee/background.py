"""Checks of the background function: goodness of fit, and the spurious signal."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hepinfer.errors import HepinferError, InputError
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.catalogue import MAX_DEGREE, named_shape
from hepinfer.model.shapes.mixture import Component, names_in
from hepinfer.plugin import answer
from hepinfer.results.search import BackgroundCheck
from hepinfer_lee.curves import ridge
from hepinfer_lee.hunt import Hunt, fit_fixed, fit_null
from hepinfer_lee.options import SearchOptions

_FAMILIES = ("exp_polynomial", "power_law", "bernstein")
_GOF_TOYS = 500


def check_background(hunt: Hunt, options: SearchOptions) -> BackgroundCheck:
    """Both checks; the second only if some background is a function with free parameters."""
    model = hunt.model.with_parameters(fix=hunt.position(hunt.peaks.x[0]))
    check = BackgroundCheck()
    with contextlib.suppress(HepinferError):  # as when no degree of freedom is left
        fit = answer("gof", model, "toys", seed=options.seed, workers=1, toys=_GOF_TOYS)
        check = BackgroundCheck(p=fit.p, error=fit.error, bound=fit.bound)
    alternative = _best_alternative(hunt, options.alternative)
    if alternative is None:
        return check
    strength, z = _spurious(hunt, alternative[1])
    return replace(check, alternative=alternative[0], spurious=strength, spurious_z=z)


def _best_alternative(hunt: Hunt, asked: str | None) -> tuple[str, Data] | None:
    """The name of the alternative that fits best, and what it expects without a signal."""
    best = None
    least = math.inf
    for label, other in _alternatives(hunt, asked):
        # Fitted together with the peak, which it would otherwise take for background.
        fit = fit_fixed(other, None, other.start[None])
        if fit.converged[0] and fit.nll[0] < least:
            fit.x[:, other.index(other.poi)] = 0.0
            best = (label, other.expected(fit.x))
            least = fit.nll[0]
    if asked and best is None:
        raise InputError(
            f"No background could be fitted as {asked!r}. --alternative needs a background "
            "shape with free parameters, and a function that suits the range."
        )
    return best


def _spurious(hunt: Hunt, data: Data) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The signal strength of either sign that the model finds in ``data``, and its Z, by mass."""
    cells = hunt.cells
    assert cells is not None
    model = cells.model.with_parameters(range={cells.model.poi: (-math.inf, math.inf)})
    null = fit_null(model, data, cells.null, 1e-9)
    scan = fit_fixed(model, data, np.where(cells.silent, hunt.grid.rows[ridge(hunt)], null.x))
    strength = scan.x[:, cells.poi]
    z = np.sign(strength) * np.sqrt(np.maximum(2 * (null.nll - scan.nll), 0))
    return tuple(strength.tolist()), tuple(z.tolist())


def _alternatives(hunt: Hunt, asked: str | None) -> Iterator[tuple[str, Model]]:
    """The model with other backgrounds: as asked, or each family with one more parameter."""
    assert hunt.cells is not None
    model = hunt.cells.model
    floating = {name for name in model.names if model.free[model.index(name)]}
    signal = {model.poi, *model.spec.search_over}
    chosen: dict[int, Component] = {}
    for i, term in enumerate(model.spec.terms):
        for component in term.spectrum.components if isinstance(term, BinnedShapes) else ():
            names = {*component.shape_names, *names_in(component.size)}
            if not component.shape.normalised and names & floating and not names & signal:
                chosen.setdefault(i, component)
    if not chosen:
        return
    if asked:
        family, _, degree = asked.partition(":")
        if family not in _FAMILIES or not degree.isdecimal() or int(degree[:9]) > MAX_DEGREE:
            raise InputError(
                f"--alternative should be FAMILY:DEGREE, as in bernstein:4, not {asked!r}. The "
                f"families are {', '.join(_FAMILIES)}, with degrees up to {MAX_DEGREE}."
            )
        yield asked, _with_backgrounds(hunt, chosen, family, int(degree))
        return
    more = 1 + max(len(floating.intersection(c.shape_names)) for c in chosen.values())
    for family in _FAMILIES:
        with contextlib.suppress(InputError):  # a power law needs a positive variable
            yield f"{family}:{more}", _with_backgrounds(hunt, chosen, family, more)


def _with_backgrounds(hunt: Hunt, chosen: dict[int, Component], family: str, degree: int) -> Model:
    """The model, started at its best fit, with the ``chosen`` component of some terms replaced."""
    assert hunt.cells is not None
    model = hunt.cells.model
    terms = list(model.spec.terms)
    pairs = zip(model.parameters, hunt.peaks.x[0], strict=True)
    parameters = [replace(parameter, start=float(value)) for parameter, value in pairs]
    for i, old in chosen.items():
        term = terms[i]
        assert isinstance(term, BinnedShapes)
        shape = named_shape(family, term.spectrum.span, degree=degree)
        added = [Parameter(f"alternative {i} {slot.name}", *slot[1:]) for slot in shape.slots]
        new = replace(old, shape=shape, arguments=tuple(parameter.name for parameter in added))
        components = tuple(new if each is old else each for each in term.spectrum.components)
        # A steep shape is probed, so that the integrals hold wherever the fit ends.
        size = max(map(len, term.spectrum.probes.values()))
        probes = {p.name: np.full(size, p.start or -3.0) for p in added}
        probes.update(term.spectrum.probes)
        spectrum = replace(term.spectrum, components=components, probes=probes)
        terms[i] = BinnedShapes(spectrum, term.edges, term.observed)
        parameters += added
    other = Model(replace(model.spec, parameters=tuple(parameters), terms=tuple(terms)))
    return other.with_data(model.observed, model.data_label)
