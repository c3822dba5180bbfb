"""JSON files, JSON patches and pyhf patchsets."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hepinfer.errors import InputError, nearest
from hepinfer.files import read_text

Patch = Path | list[dict[str, Any]]


def read_json(path: Path) -> Any:
    """The content of a JSON file, which may be gzipped."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct the file."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply to be a model. Check the file.") from None


def patchset_entries(content: Any) -> dict[str, dict[str, Any]] | None:
    """The patches of a patchset by name, or ``None`` if ``content`` is a plain patch."""
    if isinstance(content, list):
        return None
    try:
        return {entry["metadata"]["name"]: entry for entry in content["patches"]}
    except (KeyError, TypeError):
        raise InputError(
            "The patch is neither a JSON patch nor a patchset. Check the file."
        ) from None


def verify(workspace: Any, patchset: Any, origin: object) -> None:
    """Refuse a patchset that was made for another workspace, where it would patch wrong places."""
    text = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode()
    for algorithm, digest in patchset.get("metadata", {}).get("digests", {}).items():
        if algorithm in ("sha256", "md5") and hashlib.new(algorithm, text).hexdigest() != digest:
            raise InputError(
                f"{origin}: the patchset was made for another workspace (its {algorithm} digest "
                "differs). Use the background-only workspace that was published with it."
            )


def apply(workspace: Any, patches: Sequence[Patch], name: str | None) -> Any:
    """``workspace`` after each patch; of a patchset, the one called ``name``."""
    import jsonpatch

    named = False
    for patch in patches:
        content = read_json(patch) if isinstance(patch, Path) else patch
        origin = patch if isinstance(patch, Path) else "The patch"
        if (entries := patchset_entries(content)) is not None:
            if name not in entries:
                wanted = f"has no patch {name!r}" if name else "needs --patch-name"
                raise InputError(f"{origin}: the patchset {wanted}. {nearest(name or '', entries)}")
            verify(workspace, content, origin)
            content, named = entries[name].get("patch"), True
        try:
            workspace = jsonpatch.apply_patch(
                json.loads(json.dumps(workspace)), content, in_place=True
            )
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
            raise InputError(
                f"{origin}: does not apply to this workspace ({str(error)[:120]}). "
                "Check that they belong together."
            ) from None
    if name and not named:
        raise InputError("--patch-name needs a patchset. Give one with --patch.")
    return workspace
