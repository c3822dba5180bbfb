"""Every verb on every kind of model gives an answer that saves and loads, or says why not."""

import functools

import numpy as np
import pytest

import hepinfer
from hepinfer.plugin import questions
from support import BUNDLED
from workspaces import normsys, simple

TIMES = np.random.default_rng(1).exponential(1.5, 40)
EVENTS = np.append(np.random.default_rng(2).exponential(30, 250), np.linspace(38, 42, 14))
UNBINNED = {
    "channels": {
        "events": {
            "data": {"events": {"m": EVENTS}},
            "variable": "m",
            "unbinned": True,
            "range": [0, 80],
            "samples": {
                "background": {"shape": "exp_polynomial", "degree": 1},
                "signal": {"shape": "gaussian", "mean": 40, "sigma": 2, "yield": "mu"},
            },
        }
    },
    "poi": "mu",
}
X = np.linspace(0, 1, 30)
LINE = {
    "regression": {
        "data": {"events": {"x": X, "y": np.random.default_rng(3).poisson(np.exp(2 + X))}},
        "response": {"column": "y", "distribution": "poisson"},
        "features": ["x"],
    },
    "poi": "x",
}


def combination():
    """Templates, and a measurement in Python that shares their signal and a systematic."""
    counts = hepinfer.load(simple([2, 5], [20, 10], [22, 16], normsys("rate", 1.1, 0.9)))
    return counts * hepinfer.from_likelihood(
        lambda mu, rate, data: -((data[:, 0] - mu - 0.3 * rate) ** 2) / 2,
        counts.parameters,
        data=[1.2],
        expected=lambda mu, rate: mu + 0.3 * rate,
        simulate=lambda mu, rate, rng: rng.normal(mu + 0.3 * rate),
        vectorised=True,
    )


MODELS = {
    "combination": combination,
    "counting": lambda: hepinfer.load(observed=9, control=12, tau=3),
    "templates": lambda: hepinfer.load(BUNDLED / "histograms" / "analysis.yaml"),
    "floating mass": lambda: hepinfer.load(BUNDLED / "ntuples" / "search.yaml"),
    "fixed mass": lambda: hepinfer.load(BUNDLED / "ntuples" / "search.yaml", mass=150),
    "unbinned": lambda: hepinfer.load(UNBINNED),
    "regression": lambda: hepinfer.load(LINE),
    "own likelihood": lambda: hepinfer.from_likelihood(
        lambda rate: 40 * np.log(rate + 0.3) - (rate + 0.3) * TIMES.sum(),
        {"rate": 0.4},
        range={"rate": (0, 10)},
        vectorised=True,
    ),
}
ROUGH = {"precision": 0.1}
QUESTIONS = {
    "fit": ("fit", {}),
    "limit": ("limit", ROUGH),
    "bayesian limit": ("limit", {"method": "bayes", **ROUGH}),
    "significance": ("significance", ROUGH),
    "interval": ("interval", ROUGH),
    "credible interval": ("interval", {"method": "hpd", **ROUGH}),
    "search": ("search", ROUGH),
    "evidence": ("evidence", {"prior": "uniform:0:10", **ROUGH}),
    "sample": ("sample", ROUGH),
    "predict": ("predict", ROUGH),
    "scan": ("scan", {"points": 5}),
    "impacts": ("impacts", {}),
    "yields": ("yields", {}),
    "gof": ("gof", ROUGH),
    "coverage": ("coverage", {"of": "interval", "using": "profile", "toys": 20, "points": 2}),
    "compare": ("compare", {"question": "significance", **ROUGH}),
    "sweights": ("sweights", {}),
    "bias": ("bias", {"function": "bernstein:3", "toys": 10}),
    "spurious": ("spurious", {"function": "bernstein:3"}),
    "ftest": ("ftest", {"max_degree": 0, "toys": 10}),
}
_IN_PYTHON = ("own likelihood", "combination")
_NO_SHAPES = ("counting", "templates", "regression", *_IN_PYTHON)
REFUSED = {
    **{(kind, "search"): "no mass to search over" for kind in MODELS if "mass" not in kind},
    **{("floating mass", q): "'peak' floats" for q in ("limit", "significance", "compare", "bias")},
    **{
        (kind, q): "no background shape"
        for kind in _NO_SHAPES
        for q in ("bias", "spurious", "ftest")
    },
    **{(kind, "predict"): "not made of counts" for kind in ("unbinned", *_IN_PYTHON)},
    **{(kind, "yields"): "no channel of counts" for kind in ("regression", "own likelihood")},
    **{(kind, "sweights"): "need single events" for kind in MODELS if kind != "unbinned"},
    ("counting", "gof"): "nothing is left to test",
    ("own likelihood", "limit"): "no expected data",
    **{(kind, "gof"): "no saturated model" for kind in _IN_PYTHON},
    ("own likelihood", "coverage"): "needs toys",
}


def test_no_verb_is_left_out():
    assert {verb for verb, _ in QUESTIONS.values()} == questions.QUESTIONS.keys()


@functools.cache
def model_of(kind):
    return MODELS[kind]()


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("kind", MODELS)
def test_answer_or_reason(kind, question, tmp_path):
    verb, options = QUESTIONS[question]
    if (kind, question) in REFUSED:
        with pytest.raises(hepinfer.HepinferError, match=REFUSED[kind, question]):
            hepinfer.ask(verb, model_of(kind), **options)
        return
    result = hepinfer.ask(verb, model_of(kind), **options)
    assert result.method
    assert "nan" not in result.summary()
    result.save(tmp_path / "result.json")
    assert str(hepinfer.load_result(tmp_path / "result.json")) == str(result)
