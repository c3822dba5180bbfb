"""The limits of every signal in a pyhf patchset."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hepinfer.api.loading import Source
from hepinfer.errors import HepinferError, NoAnswerError
from hepinfer.formats import patches
from hepinfer.formats.options import WorkspaceOptions
from hepinfer.formats.recognition import choose_format
from hepinfer.formats.selection import ChannelChoice
from hepinfer.parallel import Runner
from hepinfer.plugin.dispatch import versions
from hepinfer.plugin.options import Options
from hepinfer.plugin.source import ModelSource
from hepinfer.results.base import from_dict
from hepinfer.results.limit import Limit, LimitGrid
from hepinfer.runtime.validation import validate


def limit_grid(
    ask: Callable[..., Any],
    source: Source,
    reading: Mapping[str, Any],
    asking: Mapping[str, Any],
    options: Options,
) -> LimitGrid | None:
    """One limit for each patch, or ``None`` unless a workspace comes with a patchset last.

    Parameters
    ----------
    ask
        `hepinfer.ask`, which finds each limit.
    source
        The background-only workspace.
    reading
        The options of `hepinfer.load`, with at least one ``patch``.
    asking
        The other options of each limit, as they were given.
    options
        The method's options, validated.
    """
    *earlier, last = validate(WorkspaceOptions, {"patch": reading["patch"]}).patch
    patchset = patches.read_patch(last)
    if not isinstance(patchset, patches.Patchset):
        return None
    workspace = _workspace(source, reading.get("format"))
    if workspace is None:
        return None
    workspace = patches.apply(workspace, earlier, None)
    patchset.verify(workspace, patches.origin_of(last))
    points = {entry.metadata.name: entry.metadata.values for entry in patchset.patches}
    began = time.perf_counter()
    local = {key: value for key, value in asking.items() if key not in ("scheduler", "workers")}
    with Runner(options, (ask, workspace, {**reading, **local}), "signals") as runner:
        outputs = runner.map(_one_limit, [entry.patch for entry in patchset.patches])
    limits = {}
    failures = {}
    for name, output in zip(points, outputs, strict=True):
        if "failure" in output:
            failures[name] = str(output["failure"])
        else:
            limit = from_dict(json.loads(str(output["limit"])))
            assert isinstance(limit, Limit)
            limits[name] = limit
    if not limits:
        raise NoAnswerError(
            f"No signal of the patchset has a limit. {next(iter(failures.values()), '')}"
        )
    return LimitGrid(
        limits=limits,
        labels=patchset.metadata.labels,
        points=points,
        failures=failures,
        method=", ".join(sorted({limit.method for limit in limits.values()})),
        data=next(iter(limits.values())).data,
        seed=options.seed,
        seconds=time.perf_counter() - began,
        versions=versions(),
    )


def _workspace(source: Source, format_name: str | None) -> Any:
    """The content of a source whose format takes patches. `load` explains any other."""
    if not isinstance(source, Mapping | str | os.PathLike):
        return None
    opened = ModelSource(source, ChannelChoice())
    if not issubclass(choose_format(opened, format_name).options, WorkspaceOptions):
        return None
    if opened.json is None and opened.path is not None:
        return patches.read_json(opened.path)
    return opened.json


def _one_limit(shared: Any, patch: Any, rng: np.random.Generator) -> dict[str, str]:
    # Each signal takes the user's seed, so that its row equals its own `--patch-name` run.
    ask, workspace, options = shared
    try:
        return {"limit": ask("limit", workspace, **options | {"patch": [patch]}).to_json()}
    except HepinferError as error:
        return {"failure": str(error)}
