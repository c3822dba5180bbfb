"""`hepinfer.export`, which writes a model for other programs."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
from pathlib import Path
from typing import Any

from hepinfer.api.loading import Source, load
from hepinfer.errors import InputError
from hepinfer.files import atomic, check_writable, has_content, read_text
from hepinfer.formats.export import MEASUREMENT, as_workspace


def export(
    model: Source,
    path: str | os.PathLike[str] | None = None,
    /,
    *,
    force: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """The pyhf workspace of a model, also written to ``path`` (``.json`` or ``.json.gz``).

    A model that pyhf would understand differently is refused. JSON has no infinity, so an open
    bound becomes 10 standard deviations for a constrained parameter and a wide one otherwise.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads.
    path
        If it ends in ``.root``, the model's histograms are added to it, and nothing is returned.
    force
        Whether to replace a file that is not an earlier export. An input is never replaced.
    **options
        Those of `hepinfer.load`.
    """
    if path is not None and not os.fspath(path).endswith((".json", ".json.gz", ".root")):
        raise InputError(f"{path}: end the name in .json, .json.gz or, for histograms, .root.")
    loaded = load(model, **options)
    if path is not None and any(
        Path(path).resolve() == Path(p).resolve() for p in loaded.spec.inputs
    ):
        raise InputError(f"{path}: is an input of the model. Write to another file.")
    if path is not None and Path(path).suffix == ".root":
        from hepinfer.inputs.writing import write_templates

        write_templates(loaded.spec, path)
        return {}
    if path is not None:
        check_writable(path)
        if has_content(path) and not (force or _is_export(Path(path))):
            raise InputError(
                f"{path}: exists, and is no earlier export. Choose another name, or add --force."
            )
    workspace = as_workspace(loaded)
    if path is not None:
        content = _text(workspace).encode()
        with atomic(path) as temporary:
            temporary.write_bytes(gzip.compress(content) if temporary.suffix == ".gz" else content)
    return workspace


def _text(workspace: dict[str, Any]) -> str:
    return json.dumps(workspace, indent=1)


def _is_export(path: Path) -> bool:
    """Whether a file has the exact layout of an export. pyhf's schema has no room for a mark."""
    with contextlib.suppress(InputError, ValueError, LookupError, TypeError, RecursionError):
        text = read_text(path)
        workspace = json.loads(text)
        return (
            list(workspace) == ["version", "channels", "observations", "measurements"]
            and [item["name"] for item in workspace["measurements"]] == [MEASUREMENT]
            and text.splitlines() == _text(workspace).splitlines()
        )
    return False
