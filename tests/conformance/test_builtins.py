"""Every built-in backend, prior and kind of model passes the plugin kit."""

import numpy as np
import pytest

import hepinfer
from hepinfer.plugin import Backend, backends
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import registry
from hepinfer.testing import check_backend, check_model, check_prior, examples
from hepinfer.testing.cases import CASES
from support import BUNDLED

BACKENDS = [key for key, found in registry().found.items() if isinstance(found, Backend)]
PRECISION = {"evidence": 0.15, "search": 0.1}
SLOW = {
    ("evidence", "nested"): {"only": "counting", "precision": 0.25, "seeds": 1},
    ("evidence", "tempering"): {"only": "gaussian", "precision": 0.15, "seeds": 1},
    ("compare", "all"): {"only": "counting", "precision": 0.04, "seeds": 1},
}


def test_every_plugin_loads():
    assert registry().failures == []
    assert {question for question, _ in BACKENDS} == set(QUESTIONS)


@pytest.mark.parametrize(("question", "method"), [key for key in BACKENDS if key[0] in CASES])
def test_backend(question, method):
    options = SLOW.get((question, method), {"precision": PRECISION.get(question, 0.04), "seeds": 2})
    answered = check_backend(question, method, **options)
    if method == QUESTIONS[question].default_method:
        takes = {None, *backends(question)[method].options.model_fields}
        assert answered == [case.name for case in CASES[question] if case.needs in takes]


def spectrum():
    rng = np.random.default_rng(4)
    events = np.append(rng.exponential(6, 1500), rng.normal(5, 0.4, 100))
    samples = {
        "b": {"shape": "exp_polynomial"},
        "s": {"shape": "gaussian", "mean": 5, "sigma": 0.4, "yield": "mu"},
    }
    channel = {"unbinned": True, "range": [0, 10], "data": events, "samples": samples}
    return hepinfer.load({"channels": {"c": channel}})


# The kit has no cases for these, which need a background function or single events.
OF_SPECTRA = {
    "bias": {"function": ["exp_polynomial:1", "bernstein:2"], "toys": 50},
    "spurious": {"function": "bernstein:2"},
    "ftest": {"max_degree": 2},
    "sweights": {"reads_data": False},  # it refuses toys, which have no rows in a file
}


@pytest.mark.parametrize(("question", "method"), [key for key in BACKENDS if key[0] not in CASES])
def test_backend_of_spectra(question, method):
    model = spectrum() if question == "sweights" else spectrum().in_bins(20)
    options = {"seeds": 1, **OF_SPECTRA[question]}
    assert check_backend(question, method, models={"own": model}, **options) == ["own"]


@pytest.mark.parametrize(
    "prior",
    ["flat", "uniform:1:6", "loguniform:0.1:50", "gaussian:3:2", "lognormal:2:1.5", "gamma:2:3"],
)
def test_prior(prior):
    check_prior(prior)


@pytest.mark.parametrize(
    "path", sorted(BUNDLED.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_bundled_model(path):
    check_model(hepinfer.load(path))


def test_the_kits_own_term():
    check_model(examples.gaussian(2.0))
