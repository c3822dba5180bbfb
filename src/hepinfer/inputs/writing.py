"""Writing histograms to ROOT files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.files import atomic, check_writable, has_content
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.key_order import put_newest_first
from hepinfer.inputs.locations import reading
from hepinfer.inputs.rootfile import RootFile, kind_of
from hepinfer.model.specification import Specification, Variation
from hepinfer.runtime.locks import locked

# Hundreds of batch jobs may queue for one file, and each copies it.
WAIT_SECONDS = 600.0


def write_histograms(path: str | os.PathLike[str], histograms: Mapping[str, Histogram]) -> None:
    """Add TH1D to a ROOT file, atomically. What it held stays, if only as an older cycle.

    Writers of one file take turns, so that each adds to what the last one left.

    Parameters
    ----------
    path
        The ROOT file, which is made if need be.
    histograms
        One-dimensional histograms, by their paths in the file.
    """
    check_destination(path, histograms)
    target = Path(path)
    real = Path(os.path.realpath(target))
    lock = real.with_name(f".{real.name[:64]}.lock")
    with locked(lock, target, patience=WAIT_SECONDS), atomic(target) as temporary:
        before = _status(target)
        if has_content(target):
            _check_free(target, histograms)
            shutil.copy(target, temporary)
        _add(temporary, histograms, target)
        if _status(target) != before:
            raise InputError(
                f"{target}: another program is writing to it. Run again once that has finished."
            )


def check_destination(path: str | os.PathLike[str], names: Iterable[str]) -> None:
    """Refuse a file or names that `write_histograms` could not use, before any are filled.

    Parameters
    ----------
    path
        The ROOT file, which is made if need be.
    names
        The histograms' paths in it.
    """
    if Path(path).suffix.lower() != ".root":
        raise InputError(f"{path}: histograms are written as ROOT files. End the name in .root.")
    for name in names:
        if not re.fullmatch(r"[^/;:]+(/[^/;:]+)*", name):
            raise InputError(f"{name!r} cannot name a histogram. Use a name such as region/sample.")
    check_writable(path)


def _add(copy: Path, histograms: Mapping[str, Histogram], original: Path) -> None:
    import uproot

    exists = copy.exists()
    with copy.open("r+b" if exists else "w+b") as stream:
        with reading(str(original)):
            file = (uproot.update if exists else uproot.recreate)(stream)
        with file:
            for name, histogram in histograms.items():
                file[name] = _th1(histogram)
    if exists:
        with reading(str(original)):
            put_newest_first(copy)


def _status(path: Path) -> tuple[int, ...] | None:
    """What any change to a file alters. It is opened, since NFS answers `stat` from a cache."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        status = os.fstat(stream.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def write_templates(spec: Specification, path: str | os.PathLike[str]) -> None:
    """Write a model's histograms as ``channel/data``, ``channel/sample`` and, for each shape
    systematic, ``channel/sample_systematicUp`` and ``...Down``.

    Parameters
    ----------
    spec
        The model. A blinded channel's data is left out.
    path
        The ROOT file, which is made if need be.
    """
    histograms = {}
    for channel in spec.template_channels:
        found: list[tuple[str, Any, Any]] = []
        if not channel.blinded:
            found.append(("data", channel.observed, channel.observed))
        for sample in channel.samples:
            found.append((sample.name, sample.nominal, _squared(sample.errors)))
            for shape in (item for item in sample.modifiers if isinstance(item, Variation)):
                stem = f"{sample.name}_{shape.parameter}"
                found.append((f"{stem}Up", shape.up, _squared(shape.up_errors)))
                found.append((f"{stem}Down", shape.down, _squared(shape.down_errors)))
        for label, values, variances in found:
            name = f"{channel.name}/{label}"
            if name in histograms:
                raise InputError(f"Two histograms would be named {name!r}. Rename the sample.")
            histogram = Histogram.from_arrays(values, variances, channel.edges, name)
            histograms[name] = replace(histogram, label=channel.label)
    if not histograms:
        raise InputError("The model has no channel of histograms, so there is nothing to write.")
    write_histograms(path, histograms)


def _squared(errors: Any) -> Any:
    return None if errors is None else errors**2


def _check_free(target: Path, names: Mapping[str, Any]) -> None:
    """A histogram may supersede another, but must not hide a tree or a directory."""
    with RootFile(target) as file:
        classes = file.classnames()
    for name in names:
        folders = [name[:end] for end, character in enumerate(name) if character == "/"]
        taken = [
            folder
            for folder in folders
            if not classes.get(folder, "TDirectory").startswith("TDirectory")
        ]
        if kind_of(classes.get(name, "TH1D")) != "histogram":
            taken.append(name)
        if taken:
            raise InputError(
                f"{target}: {taken[0]!r} is a {classes[taken[0]]}. Choose another name."
            )


def _th1(histogram: Histogram) -> Any:
    from uproot.writing import identify

    values = histogram.values
    variances = histogram.variances
    edges = np.arange(len(values) + 1.0) if histogram.edges is None else histogram.edges
    sums = histogram.sums
    squares = histogram.squares
    equal = np.array_equal(edges, np.linspace(edges[0], edges[-1], len(edges)))
    axis = identify.to_TAxis(
        "xaxis", histogram.label, len(values), edges[0], edges[-1], None if equal else edges
    )
    centres = (edges[1:] + edges[:-1]) / 2
    return identify.to_TH1x(
        fName=None,
        fTitle=histogram.label,
        data=sums,
        fEntries=sums.sum() ** 2 / (squares.sum() or 1.0),
        fTsumw=values.sum(),
        fTsumw2=variances.sum(),
        fTsumwx=values @ centres,
        fTsumwx2=values @ centres**2,
        fSumw2=squares,
        fXaxis=axis,
    )
