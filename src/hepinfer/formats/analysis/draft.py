"""A first analysis file, guessed from the names in ROOT files. Every guess is written down."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hepinfer.errors import InputError, nearest
from hepinfer.formats.analysis.schema import VERSION
from hepinfer.inputs.contents import describe_root_file
from hepinfer.inputs.locations import is_url
from hepinfer.results.contents import Entry

DATA = re.compile(r"(?i:data_?obs|observed|data)(?![a-z])|(?<![a-zA-Z])obs(?![a-z])")
SIGNAL = re.compile(r"(?i)sig(?!ma)|higgs|susy|prime|^(gg|qq|bb|tt|w|z)h|^(vbf|hzz|hww)")
TOTAL = re.compile(r"(?i)^(sum|all)(?![a-z])|^total")
VARIATION = re.compile(r"(.+?)[_.-]*(Up|up|UP|Down|down|DOWN)")
MASS = re.compile(r"(?i)mass|^m(_.*|[lμ24jgy]\w{1,2})?$")
WEIGHT = re.compile(r"(?i)(gen|event|evt|mc|total)?_?weight")
# A number in a name that is too large for a two-digit year, and is no four-digit one.
MASS_POINT = re.compile(r"(?<!\d)(?!20[1-4]\d(?!\d))(\d{3,}|[5-9]\d)")
# Enough to show a shape in a first plot.
NTUPLE_BINS = 40


@dataclass(frozen=True)
class Choices:
    """What the user says in place of a guess. ``data``, ``signal`` and ``only`` may be globs."""

    data: str | None = None
    signal: str | None = None
    only: str | None = None
    variable: str | None = None


@dataclass
class _Channel:
    """A channel's keys as they will be written, and the range of its variable."""

    data: dict[str, Any]
    samples: dict[str, dict[str, Any]]
    span: Sequence[float] = ()
    settings: dict[str, Any] = field(default_factory=dict)


def draft(files: Sequence[str], directory: Path, choices: Choices) -> tuple[str, list[str]]:
    """The text of an analysis file to be saved in ``directory``, and the guesses in it."""
    drafter = _Drafter(files, directory, choices)
    channels = drafter.by_name() or drafter.by_file("histogram") or drafter.by_file("tree")
    if not channels:
        raise InputError(
            f"{', '.join(files)}: no histogram or tree with events was found"
            + (f" that matches {choices.only!r}" if choices.only else "")
            + ". See what the files hold with 'hepinfer inspect'."
        )
    analysis = drafter.analysis(channels)
    header = ["A draft. Check these guesses before trusting any result:"]
    header += [f"- {' '.join(guess.split())}" for guess in drafter.guesses]
    style = {"default_flow_style": None, "sort_keys": False, "allow_unicode": True, "width": 200}
    text = yaml.dump(analysis, None, _Dumper, **style)
    return "".join(f"# {line}\n" for line in header) + text, drafter.guesses


class _Dumper(yaml.SafeDumper):
    """Also quotes text that only YAML 1.2 reads as a number, such as ``1e3``."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+.\deE]+$"), "+-.0123456789"
)


class _Drafter:
    def __init__(self, files: Sequence[str], directory: Path, choices: Choices) -> None:
        self.directory = directory
        self.choices = choices
        self.guesses: list[str] = []
        self.marker = re.compile(re.escape(choices.data)) if choices.data else DATA
        self.objects = {
            file: {
                entry.name: entry
                for entry in describe_root_file(file).objects
                if entry.kind and fnmatchcase(entry.name, choices.only or "*")
            }
            for file in files
        }

    def path(self, file: str) -> str:
        if is_url(file):
            return file
        # The folders are resolved because `..` from a linked folder leads elsewhere.
        target = Path(file).parent.resolve() / Path(file).name
        return Path(os.path.relpath(target, self.directory.resolve())).as_posix()

    def histograms(self, file: str) -> dict[str, Entry]:
        return {name: e for name, e in self.objects[file].items() if e.kind == "histogram"}

    def by_name(self) -> dict[str, _Channel]:
        """Channels whose histograms differ from the data's only by the sample's name."""
        marked = [
            (file, entry, matches[-1])
            for file in self.objects
            for entry in self.histograms(file).values()
            if (matches := list(self.marker.finditer(entry.name)))
        ]
        prefixes = {entry.name[: match.start()] for _, entry, match in marked}
        channels: dict[str, _Channel] = {}
        for file, data, match in marked:
            before = data.name[: match.start()]
            after = data.name[match.end() :]
            pattern = re.compile(f"{re.escape(before)}([^/]+){re.escape(after)}")
            # Beside sr_data, the samples of sr_tight_data are not those of sr.
            narrower = tuple(p for p in prefixes if len(p) > len(before))
            # A file with data of the same name is another channel, not another sample.
            others = [o for o in self.objects if o == file or data.name not in self.objects[o]]
            found = {
                member[1]: (other, name)
                for other in others
                for name, entry in self.histograms(other).items()
                if (member := pattern.fullmatch(name))
                and not self.marker.fullmatch(member[1])
                and not name.startswith(narrower)
                and _same_bins(entry, data)
            }
            if samples := self.samples(found):
                name = _name(f"{before}_{after}") or "main"
                name = _name(f"{Path(file).stem}_{name}") if name in channels else name
                source = {"file": self.path(file), "histogram": data.name}
                channels[_unused(name, channels)] = _Channel(source, samples)
        if len(channels) > 1:
            self.guesses.append(f"No event is in two of the channels {_few(channels)}.")
        return channels

    def samples(self, found: dict[str, tuple[str, str]]) -> dict[str, dict[str, Any]]:
        """Leave out totals and alternatives of other samples, which would count events twice."""
        samples = {}
        left_out = []
        for name, (file, histogram) in found.items():
            stems = (name[: cut.start()] for cut in re.finditer(r"[_.-]", name))
            if any(s in found for s in stems) or TOTAL.search(name) or self.marker.search(name):
                left_out += [] if VARIATION.fullmatch(name) else [histogram]
            elif not re.search(r"[_.-](up|down)$|[^A-Z](Up|Down)$", name):
                samples[name] = self.sample(file, histogram)
        if left_out:
            self.guesses.append(f"Left out as totals or alternatives: {_few(left_out)}.")
        return samples

    def sample(self, file: str, name: str) -> dict[str, Any]:
        """A histogram, with the pairs NAME_xUp and NAME_xDown beside it as systematics."""
        sides: dict[str, dict[str, Any]] = {}
        nominal = self.objects[file][name]
        for other, entry in self.objects[file].items():
            match = other.startswith(f"{name}_") and VARIATION.fullmatch(other[len(name) :])
            if match and entry.kind == "histogram" and _same_bins(entry, nominal):
                pair = sides.setdefault(match[1].strip("_"), {})
                pair[match[2].lower()] = {"histogram": other}
                if entry.details["sum"] <= 0 < nominal.details["sum"]:
                    pair["morph"] = "linear"
        paired = {key: pair for key, pair in sides.items() if key and {"up", "down"} <= set(pair)}
        if lone := sides.keys() - paired.keys():
            self.guesses.append(f"Left out of {name} as one-sided: {_few(sorted(lone))}.")
        source = {"source": {"file": self.path(file), "histogram": name}}
        return source | ({"systematics": paired} if paired else {})

    def by_file(self, kind: str) -> dict[str, _Channel]:
        """One channel in which each file is the data or a sample."""
        files = [f for f in self.objects if any(_filled(e, kind) for e in self.objects[f].values())]
        if not files:
            return {}
        data = self.data_files(files)
        candidates = [e for e in self.objects[data[0]].values() if _filled(e, kind)]
        candidates.sort(key=lambda e: -e.details.get("entries", 0))
        entry = max(candidates, key=lambda e: sum(e.name in self.objects[f] for f in self.objects))
        if len(candidates) > 1:
            rest = _few([e.name for e in candidates if e is not entry])
            self.guesses.append(f"The {kind} {entry.name} is used (--only), and not {rest}.")
        holders = [file for file in self.objects if entry.name in self.objects[file]]
        if absent := [file for file in self.objects if file not in holders]:
            self.guesses.append(f"Left out for having no {entry.name}: {_few(absent)}.")
        paths = [self.path(file) for file in data if file in holders]
        channel = _Channel({"file": paths[0] if len(paths) == 1 else paths, kind: entry.name}, {})
        for file in (file for file in holders if file not in data):
            read = self.sample if kind == "histogram" else self.simulation
            channel.samples[_unused(Path(file).stem, channel.samples)] = read(file, entry.name)
        if channel.samples:
            self.guesses.append("Simulation is already normalised to the data; else add 'scale'.")
        if kind == "tree":
            self.bin_ntuple(channel, data[0], entry)
        elif len(entry.details["ranges"]) == 1:
            channel.span = entry.details["ranges"][0]
        return {"main": channel}

    def data_files(self, files: list[str]) -> list[str]:
        given = self.choices.data
        names = {file: (file, Path(file).name, Path(file).stem) for file in files}
        if given:
            data = [f for f in files if any(fnmatchcase(name, given) for name in names[f])]
        else:
            data = [f for f in files if len(files) == 1 or DATA.search(Path(f).stem)]
        if not data:
            raise InputError(
                "It is unclear what the observed data is. Name its file, or the sample part of "
                f"its histogram's name, with --data. Found: {_few(Path(f).name for f in files)}."
            )
        return data

    def simulation(self, file: str, tree: str) -> dict[str, Any]:
        source = {"file": self.path(file), "tree": tree}
        branches = self.objects[file][tree].details["branches"]
        if weight := next(filter(WEIGHT.fullmatch, branches), None):
            self.guesses.append(f"The whole weight of {Path(file).name} is {weight}.")
            source["weight"] = weight
        return {"source": source}

    def bin_ntuple(self, channel: _Channel, file: str, tree: Entry) -> None:
        from hepinfer.inputs.columns import read_columns
        from hepinfer.inputs.ntuple import Ntuple

        branches = tree.details["branches"]
        flat = (name for name, kind in branches.items() if kind == "number")
        variable = self.choices.variable or next(filter(MASS.search, flat), None)
        if not variable:
            raise InputError(f"{file}: choose what to fill with --variable, from {_few(branches)}.")
        values = read_columns(Ntuple.of(file, tree.name), [variable]).values[variable]
        if values.dtype.kind != "f" or not len(values) or not np.ptp(values):
            raise InputError(f"{file}: {variable!r} has no spread of numbers. Use --variable.")
        low, high = np.quantile(values, [0.01, 0.99])
        low, high = (low, high) if low < high else (values.min(), values.max())
        digits = 1 - int(np.floor(np.log10(high - low)))
        channel.span = [round(float(end), digits) for end in (low, high)]
        bins = {"count": NTUPLE_BINS, "range": channel.span}
        channel.settings = {"variable": variable, "bins": bins}
        self.guesses.append(f"The variable is {variable} (--variable), with no 'cut'.")

    def analysis(self, channels: dict[str, _Channel]) -> dict[str, Any]:
        first = next(iter(channels.values()))
        more = self.mark_signal(channels) if first.samples else self.bump_hunt(first)
        sections = {
            name: {**channel.settings, "data": channel.data, "samples": channel.samples}
            for name, channel in channels.items()
        }
        return {"version": VERSION, "channels": sections, **more, "poi": "mu"}

    def mark_signal(self, channels: dict[str, _Channel]) -> dict[str, Any]:
        names = list(dict.fromkeys(name for c in channels.values() for name in c.samples))
        given = self.choices.signal
        signals = [n for n in names if (fnmatchcase(n, given) if given else SIGNAL.search(n))]
        if not signals:
            problem = f"No sample is {given!r}" if given else "It is unclear what the signal is"
            raise InputError(f"{problem}. Name it with --signal. {nearest(given or '', names)}")
        # Names that differ only in a mass are alternatives, not parts of one signal.
        kept = list({MASS_POINT.sub("", name): name for name in reversed(signals)}.values())[::-1]
        kept = signals if given else kept
        unused = [name for name in signals if name not in kept]
        self.guesses.insert(0, f"The signal is {_few(kept)} (--signal); the rest is background.")
        if unused:
            self.guesses.append(f"Left out as other signal hypotheses: {_few(unused)}.")
        for channel in channels.values():
            channel.samples = {
                name: {"factor": "mu", **sample} if name in kept else sample
                for name, sample in channel.samples.items()
                if name not in unused
            }
        return {}

    def bump_hunt(self, channel: _Channel) -> dict[str, Any]:
        if not channel.span:
            raise InputError("There is no simulation and no 1D spectrum. Add files, or use --only.")
        low, high = channel.span
        width = float(f"{(high - low) / NTUPLE_BINS:.2g}")
        channel.samples = {
            "background": {"shape": "exp_polynomial", "degree": 2},
            "signal": {"shape": "gaussian", "mean": "peak", "sigma": width, "yield": "mu"},
        }
        self.guesses.append(
            f"With no simulation, this is a search for a peak of width {width:g} on a smooth "
            "background. Set the resolution and the background's shape."
        )
        ends = [float(f"{end:.6g}") for end in (low + 3 * width, high - 3 * width)]
        return {"parameters": {"peak": {"range": ends}}, "search_over": "peak"}


def _filled(entry: Entry, kind: str) -> bool:
    return entry.kind == kind and entry.details["entries" if kind == "tree" else "sum"] > 0


def _same_bins(one: Entry, other: Entry) -> bool:
    """Whether two histograms have the same bins, or will have once they are matched."""
    both = (one.details, other.details)
    if all("labels" in each for each in both) or any("automatic_range" in each for each in both):
        return len(one.details["bins"]) == len(other.details["bins"])
    return all(one.details.get(key) == other.details.get(key) for key in ("bins", "ranges"))


def _name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text).strip("_")


def _unused(name: str, taken: dict[str, Any]) -> str:
    return _unused(f"{name}_{len(taken) + 1}", taken) if name in taken else name


def _few(names: Any) -> str:
    names = list(names)
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
