"""Places and helpers that many tests use."""

import contextlib
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUNDLED = ROOT / "data"
SHARED = ROOT.parent / "shared"
REAL = SHARED / "data"


def reference_cases(name, keep=lambda case: True):
    """The cases of a file of reference answers, ready for `pytest.mark.parametrize`."""
    path = SHARED / "answers" / f"{name}.json"
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.real_data)]
    return [
        pytest.param(case, id=case.get("id") or case["file"], marks=pytest.mark.real_data)
        for case in json.loads(path.read_text())["cases"]
        if keep(case)
    ]


def templates(data, poi, samples, **parameters):
    """An analysis of one channel, whose ``samples`` are keyed by their factors."""
    listed = {
        f"sample_{i}": {
            "source": [float(n) for n in counts],
            **({"factor": factor} if factor else {}),
        }
        for i, (factor, counts) in enumerate(samples.items())
    }
    channel = {"data": [float(n) for n in data], "samples": listed, "mc_statistics": False}
    return {"channels": {"sr": channel}, "poi": poi, "parameters": parameters}


@contextlib.contextmanager
def installed_plugins(folder, **modules):
    """Install each text as a plugin of that name, in a real distribution in ``folder``."""
    from hepinfer.plugin.registry import registry

    for name, text in modules.items():
        (folder / f"{name}.py").write_text(text)
    info = folder / "test_plugins-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: test-plugins\nVersion: 1.0\n")
    entries = "".join(f"{name} = {name}\n" for name in modules)
    (info / "entry_points.txt").write_text(f"[hepinfer]\n{entries}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        registry.cache_clear()
        try:
            yield
        finally:
            registry.cache_clear()
            for name in modules:
                sys.modules.pop(name, None)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(*arguments):
    """Run the ``hepinfer`` command in this process."""
    from hepinfer.cli import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())
