"""Every built-in backend, prior and kind of model passes the plugin kit."""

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


# The kit has no unbinned case, so `sweights` is checked with a model of its own tests.
@pytest.mark.parametrize(("question", "method"), [key for key in BACKENDS if key[0] != "sweights"])
def test_backend(question, method):
    options = SLOW.get((question, method), {"precision": PRECISION.get(question, 0.04), "seeds": 2})
    answered = check_backend(question, method, **options)
    if method == QUESTIONS[question].default_method:
        takes = {None, *backends(question)[method].options.model_fields}
        assert answered == [case.name for case in CASES[question] if case.needs in takes]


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
