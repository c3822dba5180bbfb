"""Writes a model as a pyhf workspace, if pyhf's modifiers can express it exactly."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats import pyhf
from hepinfer.model.model import Model
from hepinfer.model.parameters import GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import (
    BinFactors,
    Channel,
    Factor,
    Normalisation,
    Sample,
    Variation,
)
from hepinfer.model.specification.templates import Modifier
from hepinfer.model.specification.whole import parameter_names

_Names = tuple[str | None, ...]
MEASUREMENT = "measurement"
# An export is read back and compared with its model near the start point, where both are finite.
_CHECK_POINTS = 6
_CHECK_STEP = 0.1  # in widths of each parameter
_CHECK_TOLERANCE = 1e-7  # on differences of ln L: above rounding, and below any effect on a result
_FLOOR_SIGMAS = 5  # pyhf's range of a systematic; a floor beyond it changes nothing
# JSON has no infinity, so an open bound is put where no fit should come.
_OPEN_BOUND_SIGMAS = 10
_OPEN_BOUND_FACTOR = 1e3  # times the start value, without a constraint


def as_workspace(model: Model) -> dict[str, Any]:
    """The pyhf workspace of a ``model``, after a check that it has the same likelihood."""
    writer = _Writer(model)
    workspace = writer.workspace()
    writer.verify(workspace)
    return workspace


def _refusal(what: str) -> InputError:
    return InputError(
        f"pyhf cannot express {what}, so an export would change the model. Keep the original."
    )


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.parameters = {parameter.name: parameter for parameter in model.spec.parameters}
        self.settings: dict[str, dict[str, Any]] = {}
        self.families: dict[_Names, str] = {}
        self.renamed: dict[str, str] = {}
        self.uses = Counter(parameter_names(model.spec.channels))

    def workspace(self) -> dict[str, Any]:
        spec = self.model.spec
        for present, what in (
            (not spec.only_templates, "shapes, unbinned data, regressions or joint constraints"),
            (spec.formulas, "yields that are formulas"),
            (spec.priors, "priors"),
            (self.model.blinded or self.model.data_label != "observed", "blinded or replaced data"),
        ):
            if present:
                raise _refusal(what)
        channels = [
            {"name": c.name, "samples": [self._sample(c, sample) for sample in c.samples]}
            for c in spec.template_channels
        ]
        config = {"poi": next(iter(spec.pois), ""), "parameters": list(self.settings.values())}
        return {
            "version": "1.0.0",
            "channels": channels,
            "observations": [{"name": c.name, "data": c.observed.tolist()} for c in spec.channels],
            "measurements": [{"name": MEASUREMENT, "config": config}],
        }

    def _sample(self, channel: Channel, sample: Sample) -> dict[str, Any]:
        place = f"{sample.name!r} in channel {channel.name!r}"
        if any(channel.total_shifts):
            raise _refusal(f"Combine's autoMCStats in channel {channel.name!r}")
        if (
            sample.log_morph
            or sample.renormalise
            or (sample.floor is not None and _reaches_floor(sample))
        ):
            raise _refusal(f"the floored or renormalised template of {place}")
        modifiers = [self._modifier(channel, sample, m, place) for m in sample.modifiers]
        return {
            "name": sample.name,
            "data": sample.nominal.tolist(),
            "modifiers": [*filter(None, modifiers)],
        }

    def _modifier(self, channel: Channel, sample: Sample, modifier: Modifier, place: str) -> Any:
        if isinstance(modifier, BinFactors):
            return self._per_bin(channel, sample, modifier.parameters)
        if not isinstance(modifier, Factor | Normalisation | Variation):
            if any(modifier.parameters):
                raise _refusal(f"the additive MC statistics of {place}")
            return None
        parameter = self.parameters[modifier.parameter]
        name = parameter.name
        constraint = parameter.constraint
        gaussian = (
            constraint
            if isinstance(constraint, GaussianConstraint) and not constraint.sigma_above
            else None
        )
        if isinstance(modifier, Factor):
            if constraint is None or (parameter.fixed and name != "lumi"):
                return self._entry(name, "normfactor", None, [parameter])
            if len(sample.nominal) == 1 and self.uses[name] == 1 and name.lower() != "lumi":
                return self._per_bin(channel, sample, (name,))
            if gaussian is None or self.renamed.setdefault("lumi", name) != name:
                raise _refusal(f"the constraint on factor {name!r}")
            return self._entry("lumi", "lumi", None, [parameter], sigmas=[gaussian.sigma])
        if gaussian is None or gaussian.sigma != 1:
            raise _refusal(f"systematic {name!r}, whose constraint is not a unit Gaussian")
        if isinstance(modifier, Normalisation) and modifier.interpolation == "polynomial":
            return self._entry(
                name, "normsys", {"hi": modifier.up, "lo": modifier.down}, [parameter]
            )
        if isinstance(modifier, Variation) and modifier.scale == modifier.smoothing == 1:
            data = {"hi_data": modifier.up.tolist(), "lo_data": modifier.down.tolist()}
            return self._entry(name, "histosys", data, [parameter])
        raise _refusal(f"Combine's interpolation of {name!r} for {place}")

    def _per_bin(self, channel: Channel, sample: Sample, names: _Names) -> Any:
        # A factor held at 1 is the same as none, which pyhf writes as an error of 0.
        listed = [self.parameters[name] if name else None for name in names]
        acting = [None if p and p.fixed and p.start == 1 else p for p in listed]
        first = next(filter(None, acting), None)
        if first is None:
            return None
        stem = first.name.partition("[")[0]
        taken = stem in self.settings or stem in self.parameters.keys() - {first.name}
        name = self.families.setdefault(names, f"{stem}_{len(self.families)}" if taken else stem)
        sharing = [s for s in channel.samples if BinFactors(names) in s.modifiers] or [sample]
        total = np.sum([s.nominal for s in sharing], axis=0)
        errors = []
        for b, parameter in enumerate(acting):
            if parameter:
                self.renamed[f"{name}[{b}]"] = parameter.name
            constraint = parameter.constraint if parameter else None
            if isinstance(constraint, PoissonConstraint):
                errors.append(total[b] / math.sqrt(constraint.tau))
            else:
                errors.append(
                    total[b] * constraint.sigma / math.sqrt(len(sharing)) if constraint else 0.0
                )
        kind = {GaussianConstraint: "staterror", PoissonConstraint: "shapesys"}.get(
            type(first.constraint), "shapefactor"
        )
        placeholder = Parameter("", 1.0, 1e-10, 10.0, first.fixed, GaussianConstraint(1.0))
        data = None if kind == "shapefactor" else np.abs(errors).tolist()
        return self._entry(name, kind, data, [parameter or placeholder for parameter in acting])

    def _entry(self, name: str, kind: str, data: Any, members: list[Parameter], **more: Any) -> Any:
        setting = {
            "name": name,
            "inits": [p.start for p in members],
            "bounds": [*map(_bounds, members)],
        }
        if kind not in ("normfactor", "shapefactor"):
            more["auxdata"] = [p.constraint.observed if p.constraint else 1.0 for p in members]
        if members[0].fixed:
            more["fixed"] = True
        self.settings[name] = setting | more
        return {"name": name, "type": kind, "data": data}

    def verify(self, workspace: dict[str, Any]) -> None:
        """Read the workspace back, and compare the likelihoods around the start point."""
        model = self.model
        try:
            copy = Model(pyhf.read(workspace))
        except InputError as error:
            raise _refusal(f"the way its parameters are shared ({error})") from None
        origins = [self.renamed.get(name, name) for name in np.array(copy.names)[copy.free]]
        wanted = [name for name in np.array(model.names)[model.free] if name in self.uses]
        if sorted(origins) != sorted(wanted):
            odd = min(Counter(origins) - Counter(wanted) | Counter(wanted) - Counter(origins))
            raise _refusal(f"the way parameter {str(odd)!r} is shared or fixed")
        places = [model.index(name) for name in origins]
        steps = np.random.default_rng(0).normal(0, _CHECK_STEP, (_CHECK_POINTS, len(places)))
        steps[0] = 0
        ours = np.tile(model.start, (_CHECK_POINTS, 1))
        theirs = np.tile(copy.start, (_CHECK_POINTS, 1))
        ours[:, places] += steps * model.widths(model.start)[places]
        theirs[:, copy.free] = ours[:, places]
        first = model.log_likelihood(ours)
        second = copy.log_likelihood(theirs)
        possible = np.isfinite(first)
        gaps = first[possible] - second[possible]
        if not np.allclose(gaps, gaps[:1], rtol=0, atol=_CHECK_TOLERANCE):
            raise _refusal("the way its per-bin parameters are shared or constrained")


def _reaches_floor(sample: Sample) -> bool:
    """Whether the variations can take a bin below its floor within 5 standard deviations."""
    variations = [m for m in sample.modifiers if isinstance(m, Variation)]
    drops = [np.maximum(sample.nominal - np.minimum(v.up, v.down), 0) for v in variations]
    lowest = sample.nominal - _FLOOR_SIGMAS * np.sqrt(np.sum(np.square(drops), axis=0))
    return bool(np.any(lowest < sample.floor))


def _bounds(parameter: Parameter) -> list[float]:
    constraint = parameter.constraint
    distance = _OPEN_BOUND_FACTOR * max(1.0, abs(parameter.start))
    if isinstance(constraint, GaussianConstraint):
        distance = _OPEN_BOUND_SIGMAS * constraint.sigma
    elif constraint is not None:
        distance = _OPEN_BOUND_SIGMAS * (math.sqrt(constraint.observed) + 5) / constraint.tau
    return [
        parameter.low if parameter.low > -math.inf else parameter.start - distance,
        parameter.high if parameter.high < math.inf else parameter.start + distance,
    ]
