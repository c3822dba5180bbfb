"""The limits of every signal in a pyhf patchset."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hepinfer.errors import HepinferError, InputError, NoAnswerError
from hepinfer.formats import patches
from hepinfer.formats.loading import Source
from hepinfer.formats.options import ModelOptions
from hepinfer.parallel import Runner
from hepinfer.plugin.dispatch import versions
from hepinfer.plugin.options import Options
from hepinfer.results.base import from_dict
from hepinfer.results.limit import Limit, LimitGrid
from hepinfer.runtime.validation import validate


def limit_grid(
    source: Source, reading: Mapping[str, Any], asking: Mapping[str, Any], options: Options
) -> LimitGrid | None:
    """One limit for each patch, or ``None`` if the last ``patch`` given is no patchset."""
    *earlier, last = validate(ModelOptions, reading).patch
    patchset = patches.read_patch(last)
    if not isinstance(patchset, patches.Patchset):
        return None
    if not isinstance(source, Mapping) and not str(source).lower().endswith((".json", ".json.gz")):
        raise InputError("Option 'patch' is used only with a pyhf workspace. Leave it out.")
    workspace = source if isinstance(source, Mapping) else patches.read_json(Path(str(source)))
    workspace = patches.apply(workspace, earlier, None)
    patchset.verify(workspace, patches.origin_of(last))
    points = {entry.metadata.name: entry.metadata.values for entry in patchset.patches}
    began = time.perf_counter()
    local = {key: value for key, value in asking.items() if key not in ("scheduler", "workers")}
    with Runner(options, (workspace, {**reading, **local}), "signals") as runner:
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


def _one_limit(shared: Any, patch: Any, rng: np.random.Generator) -> dict[str, str]:
    from hepinfer.api.verbs import ask

    # Each signal takes the user's seed, so that its row equals its own `--patch-name` run.
    workspace, options = shared
    try:
        return {"limit": ask("limit", workspace, **options | {"patch": [patch]}).to_json()}
    except HepinferError as error:
        return {"failure": str(error)}
