"""JSON files, JSON patches and pyhf patchsets."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic

from hepinfer.errors import InputError, nearest
from hepinfer.files import read_text
from hepinfer.runtime.validation import validate

Patch = Path | list[dict[str, Any]] | dict[str, Any]
# Each copy can double a workspace, so a short patch could fill the memory.
MAX_COPIED_BYTES = 16 * 2**20


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True)


class _Point(_Part):
    name: str
    values: tuple[float | str, ...] = ()


class _Entry(_Part):
    metadata: _Point
    patch: list[dict[str, Any]]


class _About(_Part):
    labels: tuple[str, ...] = ()
    digests: dict[str, str] = {}


class Patchset(_Part):
    """The parts of a pyhf patchset that are used."""

    metadata: _About = pydantic.Field(default_factory=_About)
    patches: list[_Entry]

    def verify(self, workspace: Any, origin: object) -> None:
        """Refuse a workspace other than its own, in which it would patch wrong places.

        Parameters
        ----------
        workspace
            The content that is about to be patched.
        origin
            The patchset, as messages call it.
        """
        text = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode(errors="replace")
        for kind, digest in self.metadata.digests.items():
            if kind in ("sha256", "md5") and hashlib.new(kind, text).hexdigest() != digest:
                raise InputError(
                    f"{origin}: the patchset was made for another workspace (its {kind} digest "
                    "differs). Use the background-only workspace that was published with it."
                )


def read_json(path: Path) -> Any:
    """The content of a JSON file, which may be gzipped.

    Parameters
    ----------
    path
        The file, ending in ``.gz`` if it is compressed.
    """
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg.removesuffix(' at')} at "
            f"column {error.colno}). Correct the file."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply to be a model. Check the file.") from None


def origin_of(patch: Patch) -> str:
    """A patch as messages call it.

    Parameters
    ----------
    patch
        A file, or its content.
    """
    return str(patch) if isinstance(patch, Path) else "The patch"


def read_patch(patch: Patch) -> list[dict[str, Any]] | Patchset:
    """The operations of a JSON patch, or a patchset.

    Parameters
    ----------
    patch
        A file, or its content.
    """
    content = read_json(patch) if isinstance(patch, Path) else patch
    if isinstance(content, list):
        return content
    if not isinstance(content, dict):
        raise InputError(
            f"{origin_of(patch)}: neither a JSON patch nor a patchset. Check the file."
        )
    patchset = validate(
        Patchset, content, lambda at: f"{origin_of(patch)}, at {'/'.join(map(str, at))}"
    )
    for name, count in Counter(entry.metadata.name for entry in patchset.patches).items():
        if count > 1:
            raise InputError(
                f"{origin_of(patch)}: {count} patches are named {name!r}. Rename them."
            )
    return patchset


def apply(workspace: Any, patches: Sequence[Patch], name: str | None) -> Any:
    """``workspace`` after each patch; of a patchset, the one called ``name``.

    Parameters
    ----------
    workspace
        The content of a workspace, which is not changed.
    patches
        Patches and patchsets, in the order in which they apply.
    name
        Required if there is a patchset, and otherwise refused.
    """
    named = False
    for patch in patches:
        content = read_patch(patch)
        origin = origin_of(patch)
        if isinstance(content, Patchset):
            entries = {entry.metadata.name: entry.patch for entry in content.patches}
            if name is None or name not in entries:
                wanted = f"has no patch {name!r}" if name else "needs --patch-name"
                raise InputError(f"{origin}: the patchset {wanted}. {nearest(name or '', entries)}")
            content.verify(workspace, origin)
            content = entries[name]
            named = True
        workspace = _patched(workspace, content, origin)
    if name and not named:
        raise InputError("--patch-name needs a patchset. Give one with --patch.")
    return workspace


def _patched(workspace: Any, operations: list[dict[str, Any]], origin: object) -> Any:
    from jsonpatch import JsonPatchException, JsonPointer, JsonPointerException, apply_patch

    malformed = (TypeError, ValueError, LookupError, RecursionError)
    try:
        workspace, operations = json.loads(json.dumps([workspace, operations]))
        copied = 0
        for operation in operations:
            if operation["op"] == "copy":
                copied += len(json.dumps(JsonPointer(operation["from"]).resolve(workspace)))
            if copied > MAX_COPIED_BYTES:
                raise ValueError(f"it copies more than {MAX_COPIED_BYTES // 2**20} MiB")
            workspace = apply_patch(workspace, [operation], in_place=True)
    except (JsonPatchException, JsonPointerException, *malformed) as error:
        raise InputError(
            f"{origin}: does not apply to this workspace ({str(error)[:120]}). "
            "Check that they belong together."
        ) from None
    return workspace
