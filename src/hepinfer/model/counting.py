"""Counting experiments: building them, and recognising one in any format."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hepinfer.model.model import Model
from hepinfer.model.parameters import GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import (
    BinFactors,
    Channel,
    Factor,
    Normalisation,
    Sample,
    Specification,
)
from hepinfer.model.specification.templates import Modifier

__all__ = ["Counting", "as_counting"]

_UNBOUNDED = (0.0, math.inf)


@dataclass(frozen=True)
class Counting:
    """``observed ~ Poisson(poi × signal + b)``, where b is one of

    - ``known``: ``background``;
    - ``gaussian``: measured as ``background`` ± ``error``, and at least 0;
    - ``lognormal``: median ``background``, with ln b of width ln ``kappa``;
    - ``control``: measured by ``control ~ Poisson(tau b)``; ``background`` is their ratio.

    Fits keep an uncertain b within ``bounds``.
    """

    observed: float
    background: float
    kind: Literal["known", "gaussian", "lognormal", "control"] = "known"
    signal: float = 1.0
    error: float = 0.0
    kappa: float = 1.0
    control: float = 0.0
    tau: float = 1.0
    bounds: tuple[float, float] = _UNBOUNDED


def counting_model(experiment: Counting) -> Model:
    """The one-bin model of an experiment. Its parameter of interest is ``s``."""
    e = experiment
    nuisances: tuple[Parameter, ...] = ()
    nominal = e.background
    modifiers = tuple[Modifier, ...]()
    if e.kind == "lognormal":
        nuisances = (Parameter("theta_b", constraint=GaussianConstraint()),)
        modifiers = (Normalisation("theta_b", e.kappa, 1 / e.kappa, "exponent"),)
    elif e.kind != "known":
        gaussian = GaussianConstraint(nominal, e.error)
        control = PoissonConstraint(e.control, e.tau)
        constraint, width = (gaussian, e.error) if e.kind == "gaussian" else (control, 1 / e.tau)
        nuisances = (Parameter("b", nominal or width, low=0.0, constraint=constraint),)
        nominal = 1.0
        modifiers = (Factor("b"),)
    samples = (
        Sample("signal", np.array([float(e.signal)]), (Factor("s"),)),
        Sample("background", np.array([float(nominal)]), modifiers),
    )
    channel = Channel("counts", np.array([float(e.observed)]), samples)
    parameters = (Parameter("s", 1.0, low=0.0), *nuisances)
    return Model(Specification(parameters, (channel,), pois=("s",)))


def as_counting(model: Model, *, bounded: bool = False) -> Counting | None:
    """The counting experiment that ``model`` is exactly, or ``None``.

    The parameter of interest must be free. Its range and prior are the caller's to respect.
    An experiment with ``bounds`` on its background is returned only if ``bounded``.
    """
    spec = model.spec
    if not spec.only_templates or spec.formulas or not spec.pois or model.blinded:
        return None
    (channel, *others) = spec.template_channels
    poi = model.parameters[model.index(model.poi)]
    if others or len(channel.observed) > 1 or any(channel.total_shifts):
        return None
    if poi.fixed or poi.constraint is not None:
        return None
    # Each sample is a number times the modifiers that can still move.
    parts: dict[tuple[Modifier, ...], float] = {}
    for sample in channel.samples:
        if not all(isinstance(m, Factor | Normalisation | BinFactors) for m in sample.modifiers):
            return None
        size, moving = _reduce(model, sample)
        if size != 0:
            parts[moving] = parts.get(moving, 0.0) + size
    signal = parts.pop((Factor(poi.name),), 0.0)
    if signal <= 0 or len(parts) > 1 or model.free.sum() != 1 + any(parts):
        return None
    observed = float(channel.observed[0])
    moving, size = next(iter(parts.items()), ((), 0.0))
    if not moving:
        return Counting(observed, size, signal=signal)
    found = _with_nuisance(model, observed, signal, size, moving)
    return found if found and (bounded or found.bounds == _UNBOUNDED) else None


def _reduce(model: Model, sample: Sample) -> tuple[float, tuple[Modifier, ...]]:
    size = float(sample.nominal[0])
    moving = []
    for modifier in sample.modifiers:
        if isinstance(modifier, BinFactors):
            if modifier.parameters[0] is None:
                continue
            modifier = Factor(modifier.parameters[0])
        assert isinstance(modifier, Factor | Normalisation)
        parameter = model.parameters[model.index(modifier.parameter)]
        if parameter.fixed and isinstance(modifier, Factor):
            size *= parameter.start
        elif not (parameter.fixed and parameter.start == 0):
            moving.append(modifier)
    return size, tuple(moving)


def _with_nuisance(
    model: Model, observed: float, signal: float, size: float, moving: tuple[Modifier, ...]
) -> Counting | None:
    modifier = moving[0]
    if len(moving) > 1 or size < 0 or not isinstance(modifier, Factor | Normalisation):
        return None
    position = model.index(modifier.parameter)
    nuisance = model.parameters[position]
    constraint = nuisance.constraint
    if constraint is None or nuisance.fixed:
        return None
    measured = constraint.observed
    if isinstance(constraint, GaussianConstraint) and constraint.sigma_above is not None:
        return None
    if isinstance(modifier, Factor):
        if nuisance.low < 0:
            return None
        bounds = size * nuisance.low, size * nuisance.high
        if isinstance(constraint, GaussianConstraint):
            error = size * constraint.sigma
            return Counting(observed, size * measured, "gaussian", signal, error, bounds=bounds)
        tau = constraint.tau / size
        return Counting(
            observed, measured / tau, "control", signal, control=measured, tau=tau, bounds=bounds
        )
    symmetric = math.isclose(modifier.up * modifier.down, 1) and modifier.up != 1
    if not (symmetric and modifier.interpolation == "exponent"):
        return None
    if isinstance(constraint, PoissonConstraint):
        return None
    with np.errstate(over="ignore"):
        ends = size * modifier.up ** np.array([nuisance.low, nuisance.high])
    median = size * modifier.up**measured
    kappa = max(modifier.up, modifier.down) ** constraint.sigma
    bounds = float(ends.min()), float(ends.max())
    return Counting(observed, median, "lognormal", signal, kappa=kappa, bounds=bounds)
