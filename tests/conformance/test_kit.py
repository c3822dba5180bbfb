"""The kit fails what is wrong, and the guide's plugin works when it is installed."""

import json
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.priors import Prior
from hepinfer.plugin import answer
from hepinfer.plugin.registry import registry
from hepinfer.testing import check_backend, check_model, check_prior, examples
from support import ROOT


def shifted(model, result):
    return replace(result, high=1.02 * result.high)


def vague(model, result):
    return replace(result, high=2 * result.high, error=result.high)


def unseeded(model, result):
    return replace(result, low=result.low + 1e-9 * np.random.default_rng().random())


def chatty(model, result):
    print("fitting")
    return result


def warning(model, result):
    warnings.warn("careful", stacklevel=1)


def meddling(model, result):
    model.start += 1
    return result


def refusing(model, result):
    raise InputError("No.")


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (shifted, "high is 8.92.* should be 8.75"),
        (vague, "has an error of"),
        (unseeded, "same seed"),
        (chatty, "printed"),
        (warning, "careful"),
        (meddling, "changed the model"),
        (refusing, "refused every case"),
    ],
)
def test_a_faulty_backend_fails(monkeypatch, fault, complaint):
    good, key = ("interval", "profile"), ("interval", "faulty")

    def run(model, options):
        return fault(model, answer("interval", model, "profile", cl=options.cl))

    backend = replace(registry().found[good], name="faulty", run=run)
    monkeypatch.setitem(registry().found, key, backend)
    monkeypatch.setitem(registry().providers, key, registry().providers[good])
    with pytest.raises(AssertionError, match=complaint):
        check_backend(*key)


class Steep(examples._Measurement):
    def gradient(self, x, data):
        value, slope = super().gradient(x, data)
        return value, 1.1 * slope


class Biased(examples._Measurement):
    def simulate(self, x, rng):
        return super().simulate(x, rng) + 0.5


@pytest.mark.parametrize(("term", "complaint"), [(Steep, "derivative"), (Biased, "Toys")])
def test_a_faulty_term_fails(term, complaint):
    model = Model(replace(examples.gaussian(4.0).spec, terms=(term(4.0),)))
    with pytest.raises(AssertionError, match=complaint):
        check_model(model)


@dataclass(frozen=True)
class Sloping(Prior):
    def log_density(self, values):
        return -values[:, 0]

    def gradient(self, values):
        return -values[:, 0], np.ones_like(values)


def test_a_faulty_prior_fails():
    with pytest.raises(AssertionError, match="gradient"):
        check_prior(Sloping(("mu",)))


def test_the_guides_plugin(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "plugins.md").read_text(), re.S)
    (tmp_path / "hepinfer_mine.py").write_text("\n\n".join(blocks))
    installed = tmp_path / "hepinfer_mine-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: hepinfer-mine\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[hepinfer]\nmine = hepinfer_mine\n")
    (tmp_path / "one.counts").write_text('{"counts": {"sr": [[400, 2, 300]]}}')
    script = (
        "import hepinfer_mine, hepinfer.cli; hepinfer_mine.test_conformance(); "
        "hepinfer_mine.test_own_case(); hepinfer_mine.test_mass_fit(); "
        "hepinfer.cli.main('interval one.counts --method wald --clearance 3 --json'.split())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["low"], found["high"]) == pytest.approx((40, 60), abs=0.01)
    assert found["versions"]["hepinfer-mine"] == "1.0"
