"""Writes weights as columns that are aligned with the rows of the input."""

from __future__ import annotations

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hepinfer.errors import InputError
from hepinfer.files import atomic, check_writable, has_content
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.model.weighting import SWEIGHT_PREFIX, InputTable
from hepinfer.numerics.arrays import Array

TREE = "sweights"


def output_paths(output: Path, tables: Sequence[InputTable], inputs: Sequence[str]) -> list[Path]:
    """The file for each input table, once it is known that nothing would be lost.

    Parameters
    ----------
    output
        The name, in which ``{}`` stands for that of the input without its suffix.
    tables, inputs
        The tables of events, and every file that the model was read from.
    """
    if output.suffix.lower() not in _WRITERS:
        raise InputError(f"{output}: cannot hold weights. Name a .root, .csv or .parquet file.")
    paths = [Path(str(output).replace("{}", Path(table.location).stem)) for table in tables]
    if len(set(paths)) < len(paths):
        raise InputError(
            f"The events come from {len(tables)} tables, and each needs its own file of weights. "
            "Put {} in --output for the name of each input, and give the inputs different names."
        )
    local = [name for name in inputs if os.path.isfile(name)]  # noqa: PTH113 - Path may raise
    for path in paths:
        check_writable(path)
        if not has_content(path):
            continue
        if any(path.samefile(name) for name in local):
            raise InputError(f"{path}: is an input of the model. Write to another file.")
        if not _holds_only_weights(path):
            raise InputError(f"{path}: holds other data than sWeights. Write to another file.")
    return paths


def _holds_only_weights(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".root":
            import uproot

            with uproot.open(path) as file:
                if file.keys(cycle=False) != [TREE]:
                    return False
        with Ntuple((str(path),)).open() as table:
            return all(name.startswith(SWEIGHT_PREFIX) for name in table.names())
    except (InputError, OSError, ValueError):
        return False


def write_columns(
    paths: Sequence[Path], tables: Sequence[InputTable], weights: Mapping[str, Array]
) -> None:
    """Write each table's part of the weights atomically.

    Parameters
    ----------
    paths, tables
        The file for each input table, and those tables.
    weights
        For each sample, the weights of the rows of all tables.
    """
    first = 0
    for path, table in zip(paths, tables, strict=True):
        rows = slice(first, first + table.size)
        columns = {SWEIGHT_PREFIX + name: values[rows] for name, values in weights.items()}
        with atomic(path) as temporary:
            _WRITERS[path.suffix.lower()](temporary, columns)
        first += table.size


def _write_root(path: Path, columns: Mapping[str, Array]) -> None:
    import uproot

    with uproot.recreate(path) as file:
        file.mktree(TREE, dict.fromkeys(columns, np.float64)).extend(dict(columns))


def _write_csv(path: Path, columns: Mapping[str, Array]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*(values.tolist() for values in columns.values()), strict=True))


def _write_parquet(path: Path, columns: Mapping[str, Array]) -> None:
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow. Install it, or write a .csv file.") from None
    parquet.write_table(pa.table(dict(columns)), path)


_WRITERS = {".root": _write_root, ".csv": _write_csv, ".parquet": _write_parquet}
