"""pyhf workspaces, with pyhf's default interpolation (code 4 and code 4p)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.formats.checks import check_parameters
from hepinfer.model.parameters import (
    MC_STATISTICS,
    Constraint,
    GaussianConstraint,
    Parameter,
    PoissonConstraint,
)
from hepinfer.model.specification import (
    BinFactors,
    Channel,
    Factor,
    Normalisation,
    Sample,
    Specification,
    Variation,
)
from hepinfer.model.specification.templates import Modifier
from hepinfer.numerics.arrays import Array
from hepinfer.runtime.validation import LARGEST

# Start value, bounds, and the settings that a measurement may give besides those.
_KINDS: dict[str, tuple[float | None, tuple[float, float] | None, set[str]]] = {
    "alpha": (0.0, (-5.0, 5.0), {"auxdata"}),
    "lumi": (None, None, {"auxdata", "sigmas"}),
    "normfactor": (1.0, (0.0, 10.0), set()),
    "shapefactor": (1.0, (0.0, 10.0), set()),
    "shapesys": (1.0, (1e-10, 10.0), {"auxdata", "factors"}),
    "staterror": (1.0, (1e-10, 10.0), {"auxdata", "sigmas"}),
}
_TYPES = ("histosys", "lumi", "normfactor", "normsys", "shapefactor", "shapesys", "staterror")


@dataclass
class _Family:
    """The parameters of one name. ``sums`` holds yields and variances by channel."""

    kind: str
    size: int = 0
    offsets: dict[str, int] = field(default_factory=dict)
    sums: dict[str, Array] = field(default_factory=lambda: defaultdict(float))  # type: ignore[arg-type]


def read(workspace: Mapping[str, Any], measurement: str | None = None) -> Specification:
    """The specification of one measurement of a workspace; by default its first.

    Parameters
    ----------
    workspace
        The content of its JSON file.
    measurement
        The name of an entry in ``measurements``.
    """
    reader = _WorkspaceReader()
    try:
        return reader.read(workspace, measurement)
    except KeyError as error:
        problem = f"{error} is missing"
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        problem = f"a value has the wrong form ({error})"
    raise InputError(f"In {reader.place}, {problem}. Check it against pyhf's workspace schema.")


class _WorkspaceReader:
    def __init__(self) -> None:
        self.place = "the workspace"
        self.families: dict[str, _Family] = {}
        self.per_bin = 0

    def read(self, workspace: Mapping[str, Any], measurement: str | None) -> Specification:
        observed = {entry["name"]: entry for entry in workspace["observations"]}
        if len(observed) < len(workspace["observations"]):
            raise InputError("A channel has two entries in 'observations'. Keep one.")
        measurements: dict[str, Any] = {}
        for entry in workspace["measurements"]:  # of two with one name, pyhf takes the first
            measurements.setdefault(entry["name"], entry["config"])
        name = measurement or next(iter(measurements), "")
        if name not in measurements:
            raise InputError(f"No measurement {name!r}. {nearest(name, measurements)}")
        channels = []
        for channel in sorted(workspace["channels"], key=lambda entry: entry["name"]):
            samples = tuple(self._sample(channel["name"], entry) for entry in channel["samples"])
            if (label := _name(channel)) not in observed:
                others = nearest(label, map(str, observed))
                raise InputError(f"Channel {label!r} has no entry in 'observations'. {others}")
            self.place = f"the observations of channel {label!r}"
            channels.append(Channel(label, _numbers(observed[label]["data"]), samples))
        self.place = f"measurement {name!r}"
        config = measurements[name]
        settings = {entry["name"]: entry for entry in config["parameters"]}
        if len(settings) < len(config["parameters"]):
            raise InputError(f"Measurement {name!r} configures a parameter twice. Keep one entry.")
        parameters = [
            parameter
            for family_name, family in self.families.items()
            for parameter in _parameters(family_name, family, settings.get(family_name, {}))
        ]
        poi = config["poi"]
        notes = []
        if idle := sorted(settings.keys() - self.families.keys() - {poi}):
            notes.append(
                f"No sample uses {len(idle)} of the measurement's parameters, such as {idle[0]!r}."
            )
        notes += [
            f"The measurement frees all bins of {key!r}. As in pyhf, those without a yield or an "
            "error then float with an uncertainty of 100%. Leave out 'fixed' to hold them."
            for key, family in self.families.items()
            if settings.get(key, {}).get("fixed") is False and not _relative_errors(family)[1].all()
        ]
        if poi in self.families and self.families[poi].size == 1:
            poi += "[0]"
        if poi and all(parameter.name != poi for parameter in parameters):
            notes.append(f"No sample uses the parameter of interest {poi!r}; is a patch missing?")
            poi = None
        if measurement is None and len(measurements) > 1:
            notes.append(f"Used measurement {name!r}, the first of {list(measurements)}.")
        pois = (poi,) if poi else ()
        return Specification(tuple(parameters), tuple(channels), pois=pois, notes=tuple(notes))

    def _sample(self, channel: str, sample: Mapping[str, Any]) -> Sample:
        self.place = f"channel {channel!r}"
        self.place += f", sample {sample['name']!r}"
        nominal = _numbers(sample["data"])
        # As in pyhf, of two modifiers with one type and name the last holds.
        distinct = {(entry["type"], entry["name"]): entry for entry in sample["modifiers"]}
        modifiers = [self._modifier(channel, nominal, entry) for entry in distinct.values()]
        return Sample(_name(sample), nominal, tuple(modifiers))

    def _modifier(self, channel: str, nominal: Array, entry: Mapping[str, Any]) -> Modifier:
        kind = entry["type"]
        name = _name(entry)
        if kind not in _TYPES:
            raise InputError(f"In {self.place}: no modifier type {kind!r}. {nearest(kind, _TYPES)}")
        shared_as = "alpha" if kind in ("normsys", "histosys") else kind
        seen = name in self.families
        family = self.families[name] if seen else self.families.setdefault(name, _Family(shared_as))
        if family.kind != shared_as or (seen and kind == "shapesys"):
            raise InputError(
                f"In {self.place}: the {kind} {name!r} cannot share its name with an earlier "
                "modifier. Rename one."
            )
        if kind == "normsys":
            return Normalisation(name, *_numbers([entry["data"][k] for k in ("hi", "lo")]).tolist())
        if kind == "histosys":
            data = entry["data"]
            return Variation(name, _numbers(data["hi_data"]), _numbers(data["lo_data"]))
        if kind in ("normfactor", "lumi"):
            return Factor(name)
        if kind == "shapefactor" and family.size:  # shared by channels, where the rest extend
            if family.size != len(nominal):
                raise ValueError(f"{name!r} has {family.size} bins elsewhere")
            family.offsets[channel] = 0
        elif channel not in family.offsets:
            family.offsets[channel] = family.size
            family.size += len(nominal)
            self.per_bin += len(nominal)
            check_parameters(self.per_bin, f"In {self.place}")
        if kind != "shapefactor":
            errors = _numbers(entry["data"])
            if len(errors) != len(nominal) or not np.isfinite(errors).all():
                raise ValueError(f"{name!r} needs one finite error for each bin")
            variances = errors**2 if kind == "staterror" else np.maximum(errors, 0) ** 2
            family.sums[channel] += np.array([nominal, variances])
        first = family.offsets[channel]
        return BinFactors(tuple(f"{name}[{first + b}]" for b in range(len(nominal))))


def _name(entry: Mapping[str, Any]) -> str:
    if not isinstance(entry["name"], str) or not entry["name"]:
        raise TypeError("a name is text")
    return entry["name"]


def _numbers(values: Any) -> Array:
    array = np.array(values, dtype=float)
    if array.ndim != 1:
        raise ValueError("expected a list of numbers")
    if (np.abs(array) > LARGEST).any():
        raise ValueError("a number is too large")
    return array


def _relative_errors(family: _Family) -> tuple[Array, Array]:
    """Each bin's relative error, and whether it has one. pyhf's placeholder is 1."""
    size = max(family.size, 1)
    relative = np.ones(size)
    if not family.sums:
        return relative, np.ones(size, dtype=bool)
    total, variance = np.hstack(list(family.sums.values()))
    usable = (total > 0) & (variance > 0)
    with np.errstate(over="ignore"):  # an infinite width is refused with its parameter
        relative[usable] = np.sqrt(variance[usable]) / total[usable]
    return relative, usable


def _parameters(name: str, family: _Family, settings: Mapping[str, Any]) -> list[Parameter]:
    start, bounds, extra = _KINDS[family.kind]
    size = max(family.size, 1)
    allowed = {"name", "inits", "bounds", "fixed", *extra}
    if unknown := settings.keys() - allowed:
        key = min(unknown)
        raise InputError(f"Parameter {name!r} has no setting {key!r}. {nearest(key, allowed)}")

    def setting(key: str, default: Any) -> Any:
        values = settings.get(key, default)
        if values is None or len(values) != size:
            raise InputError(f"Parameter {name!r} needs {key!r} with {size} entries. Give them.")
        numbers = np.array(values, dtype=float)
        valid = ~np.isnan(numbers) if key == "bounds" else np.abs(numbers) < LARGEST
        if key in ("sigmas", "factors"):
            valid &= numbers > 1 / LARGEST
        elif key == "auxdata" and family.kind == "shapesys":
            valid &= numbers >= 0
        if not valid.all():
            raise InputError(
                f"Parameter {name!r} cannot have {numbers[~valid][0]:g} in {key!r}. Correct it."
            )
        return numbers

    if not isinstance(fixed := settings.get("fixed", False), bool):
        raise InputError(f"Parameter {name!r} has 'fixed': {fixed!r}. Write true or false.")
    relative, usable = _relative_errors(family)
    constraints: list[Constraint | None] = [None] * size
    if family.kind == "shapesys":
        pairs = zip(setting("auxdata", relative**-2), setting("factors", relative**-2), strict=True)
        constraints = [PoissonConstraint(float(count), float(tau)) for count, tau in pairs]
    elif extra:
        means = setting("auxdata", None if start is None else [start] * size)
        sigmas = setting("sigmas", None if start is None else relative)
        pairs = zip(means, sigmas, strict=True)
        constraints = [GaussianConstraint(float(mean), float(sigma)) for mean, sigma in pairs]
    starts = setting("inits", None if start is None else [start] * size)
    ranges = setting("bounds", None if bounds is None else [bounds] * size)
    return [
        Parameter(
            f"{name}[{b}]" if family.size else name,
            float(starts[b]),
            float(ranges[b][0]),
            float(ranges[b][1]),
            fixed=bool(settings.get("fixed", not usable[b]) or ranges[b][0] == ranges[b][1]),
            constraint=constraints[b],
            group=MC_STATISTICS if family.kind == "staterror" else None,
            high_is_hint=family.kind == "normfactor",
        )
        for b in range(size)
    ]
