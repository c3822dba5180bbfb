"""`hepinfer.histogram`, which the ``histogram`` command calls."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.inputs.filling import Request, tallies
from hepinfer.inputs.locations import expand, friend_location
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.writing import check_destination, write_histograms
from hepinfer.model.specification.whole import MAX_BINS
from hepinfer.numerics.arrays import Array
from hepinfer.results.histogram import FilledHistogram
from hepinfer.runtime.validation import plain_signs

Numbers = str | Sequence[float] | Array


def histogram(
    source: Any,
    /,
    *,
    variable: str,
    bins: Numbers | None = None,
    edges: Numbers | None = None,
    tree: str | None = None,
    friends: str | Sequence[str] = (),
    cut: str | None = None,
    weight: str | None = None,
    output: str | os.PathLike[str] | None = None,
    name: str = "histogram",
    cache: bool = True,
    workers: int | None = None,
) -> FilledHistogram:
    """Fill a histogram as ``TTree::Draw(variable, "(cut)*(weight)")`` does.

    Parameters
    ----------
    source
        A path, glob or URL of ROOT, CSV or Parquet files, or a list of those; or an awkward array,
        a data frame or a dictionary of arrays.
    variable, cut, weight
        Expressions for what to fill, for which entries, and with what weight.
    bins, edges
        Either ``(count, low, high)`` for equal bins, or the bin edges.
    tree
        The tree's name, which may be left out if each file holds only one.
    friends
        Trees with further branches for the same entries, each as ``FILE.root:TREE``, as
        ``FILE.root``, or as ``TREE`` in the source's own files.
    output, name
        A ROOT file to add the histogram to, and its name there.
    cache
        Whether to keep the histogram, and reuse it while the files stay the same.
    workers
        The number of threads. It changes no digit of the result.
    """
    if workers is not None and workers < 1:
        raise InputError(f"There cannot be {workers} workers. Give at least 1.")
    if not all(isinstance(text, str) for text in (variable, cut or "", weight or "")):
        raise InputError("The variable, cut and weight are expressions. Give them as text.")
    if output is not None:
        check_destination(output, [name])
    ntuple = Ntuple.of(source, tree)
    for friend in [friends] if isinstance(friends, str) else friends:
        file, friend_tree = friend_location(os.fspath(friend))
        ntuple = ntuple.with_friend(expand(file) if file else (), friend_tree)
    request = Request(ntuple, variable, _edges(bins, edges), cut, weight)
    began = time.perf_counter()
    (total,) = tallies([request], cache=cache, workers=workers)
    seconds = time.perf_counter() - began
    filled = request.histogram(total)
    if output is not None:
        write_histograms(output, {name: filled})
    return FilledHistogram(
        variable=variable,
        cut=cut,
        weight=weight,
        edges=request.job.edges,
        values=tuple(filled.values.tolist()),
        variances=tuple(filled.variances.tolist()),
        underflow=filled.underflow,
        overflow=filled.overflow,
        flow_variances=(float(filled.squares[0]), float(filled.squares[-1])),
        invalid=dict(total.invalid),
        method="fill",
        seconds=seconds,
        notes=filled.notes,
        versions={
            package: metadata.version(package) for package in ("hepinfer", "numpy", "uproot")
        },
    )


def _edges(bins: Numbers | None, edges: Numbers | None) -> Array:
    if (bins is None) == (edges is None):
        raise InputError("Give the binning once: as bins N,LO,HI or as a list of edges.")
    given = edges if bins is None else bins
    try:
        numbers = np.array(
            plain_signs(given).split(",") if isinstance(given, str) else given, float
        ).ravel()
    except (TypeError, ValueError):
        raise InputError(
            f"The binning {given!r} is not numbers. Separate them by commas."
        ) from None
    if bins is None:
        return numbers
    if len(numbers) == 3:
        count, low, high = numbers.tolist()
        if count.is_integer() and 1 <= count <= MAX_BINS and 0 < high - low < np.inf:
            return np.linspace(low, high, int(count) + 1)
    raise InputError(
        f"The bins {bins!r} are not N,LO,HI, with a whole N from 1 to {MAX_BINS:,} and LO "
        "below HI. Write them as in 50,0,100, or give edges."
    )
