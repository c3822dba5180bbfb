"""Terms written from the manual get every verb that makes sense, by what they declare."""

import ast
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import hepinfer
from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import Specification
from hepinfer.model.term import BinnedTerm, LinearGaussian, Region, Term
from hepinfer.testing import check_model

ROOT = Path(__file__).parents[2]
EXPOSURES = np.array([1.0, 2.0, 3.0, 4.0])
COUNTS = np.array([112.0, 185.0, 309.0, 394.0])
READINGS = np.array([0.3, 1.9, 1.1, -0.4, 2.1])


class Counter(BinnedTerm):
    names = ("rate",)

    def __init__(self, counts=COUNTS):
        self.observed = counts

    def rates(self, x):
        return x * EXPOSURES


class Bare(Term):
    names = ("mean",)
    observed = READINGS

    def log_likelihood(self, x, data):
        return stats.norm.logpdf(data, x).sum(axis=1)


class Saturated(Bare):
    def saturated(self, data):
        return stats.norm.logpdf(data, data).sum(axis=1)


class WithToys(Saturated):
    def simulate(self, x, rng):
        return rng.normal(np.repeat(x, len(READINGS), axis=1))


class Whole(WithToys):
    def expected(self, x):
        return np.repeat(x, len(READINGS), axis=1)


def counted(*terms):
    parameters = (Parameter("rate", 80.0, low=0.0, measured=True),)
    return Model(Specification(parameters, terms=terms or (Counter(),), pois=("rate",)))


def measured(term):
    return Model(Specification((Parameter("mean", 0.5),), terms=(term,), pois=("mean",)))


def test_rates_alone_make_a_whole_model():
    check_model(counted())
    rate = hepinfer.fit(counted()).parameters["rate"]
    assert (rate.value, rate.error) == pytest.approx((100, math.sqrt(1000) / 10), rel=1e-5)
    assert hepinfer.inspect(counted()).channels["Counter"].observed == 1000


def test_yields_of_rates():
    channel = hepinfer.yields(counted()).channels["Counter"]
    assert channel.observed == tuple(COUNTS)
    assert channel.prefit.total.values == pytest.approx(80 * EXPOSURES)
    assert channel.postfit.samples["expected"].values == pytest.approx(100 * EXPOSURES)
    assert channel.postfit.total.sum_error == pytest.approx(math.sqrt(1000), rel=1e-5)


def test_gof_of_rates():
    found = hepinfer.gof(counted())
    deviance = 2 * special.kl_div(COUNTS, 100 * EXPOSURES).sum()
    assert (found.statistic, found.dof) == pytest.approx((deviance, 3))
    assert found.p == pytest.approx(stats.chi2.sf(deviance, 3))


def test_prediction_of_rates_is_negative_binomial():
    found = hepinfer.predict(counted(), seed=1)
    assert found.mean == pytest.approx(1001, abs=4 * found.error)
    assert found.sd == pytest.approx(math.sqrt(2 * 1001), rel=0.05)
    assert found.channels["Counter"].observed == tuple(COUNTS)


def test_two_terms_of_one_class_stay_two_channels():
    model = counted(Counter(), Counter(COUNTS + 1))
    for verb in (hepinfer.yields, hepinfer.predict):
        channels = verb(model, seed=1).channels
        assert [channel.observed[0] for channel in channels.values()] == [112, 113]
    assert list(hepinfer.inspect(model).channels) == ["Counter", "Counter 2"]


def test_regions_of_one_sample_need_no_yields():
    term = Counter()
    term.regions = (Region("early", slice(0, 1)), Region("late", slice(1, 4)))
    assert hepinfer.yields(counted(term)).channels["late"].postfit.total.sum == pytest.approx(900)
    term.regions = (Region("all", slice(0, 4), ("signal", "background")),)
    with pytest.raises(InputError, match=r"`yields\(x\)`"):
        hepinfer.yields(counted(term))


@pytest.mark.parametrize("verb", ["fit", "yields", "gof", "predict"])
def test_rates_of_the_wrong_shape_are_refused(verb):
    with pytest.raises(InputError, match="`rates` of the term 'Counter' returns the shape"):
        getattr(hepinfer, verb)(counted(Counter(COUNTS[:3])))


@pytest.mark.parametrize(
    ("kind", "method"), [(Saturated, "asymptotic"), (WithToys, "toys"), (Whole, "asymptotic")]
)
def test_gof_of_a_saturated_likelihood(kind, method):
    found = hepinfer.gof(measured(kind()), seed=1)
    chi2 = len(READINGS) * READINGS.var()
    assert found.method == method
    assert (found.statistic, found.dof) == pytest.approx((chi2, 4))
    assert found.p == pytest.approx(stats.chi2.sf(chi2, 4), abs=4 * found.error)


@pytest.mark.parametrize(
    ("verb", "named"),
    [("gof", r"`saturated\(data\)`"), ("yields", "`rates`"), ("predict", "`rates`")],
)
def test_a_refusal_names_the_method_to_add(verb, named):
    with pytest.raises(InputError, match=named):
        getattr(hepinfer, verb)(measured(Bare()))


def test_a_linear_gaussian_term_gets_closed_forms():
    class Average(Bare):
        def linear_gaussian(self, data):
            constant = -2.5 * math.log(2 * math.pi)
            return LinearGaussian("y", self.names, np.ones((1, 5)), data[0], constant)

    found = hepinfer.fit(measured(Average()), method="least-squares")
    mean = found.parameters["mean"]
    assert (mean.value, mean.error) == pytest.approx((1, 5**-0.5))
    assert found.diagnostics["ndf"] == 4


def test_an_unbinned_channel_declares_its_events():
    sample = {"shape": "exponential", "yield": "mu"}
    channel = {
        "range": [0, 4],
        "data": {"events": {"x": EXPOSURES / 2}},
        "variable": "x",
        "unbinned": True,
    }
    (term,) = hepinfer.load({"channels": {"a": {**channel, "samples": {"b": sample}}}}).terms
    assert term.poisson_bins is None
    np.testing.assert_array_equal(term.single_events.values, EXPOSURES[:, None] / 2)


def manuals_model():
    section = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8").split("## A term\n")[1]
    scope = {"np": np, "math": math, "Parameter": Parameter, "Specification": Specification}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], scope)
    return scope["lifetime_model"]()


@pytest.mark.parametrize(
    ("make", "checks"),
    [
        (manuals_model, {"yields", "gof"}),
        (lambda: measured(Whole()), {"gof"}),
        (lambda: measured(Bare()), set()),
    ],
)
def test_run_asks_what_the_terms_can_answer(make, checks, tmp_path):
    found = hepinfer.run(make(), tmp_path, seed=1)
    assert set(found.results) == {"fit", "interval", "scan", *checks}
    assert not found.failures
    assert (tmp_path / "report.html").exists()


def test_no_code_probes_a_term():
    paths = [path for folder in ("src", "plugins") for path in (ROOT / folder).rglob("*.py")]
    nodes = [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    bases = [(n.name, set(map(ast.unparse, n.bases))) for _, n in nodes if type(n) is ast.ClassDef]
    classes = {"Term"}
    while more := {name for name, parents in bases if parents & classes} - classes:
        classes |= more
    assert {"BinnedTerm", "UnbinnedShapes", "FittedNoise"} <= classes
    probes = []
    for path, node in nodes:
        if type(node) is not ast.Call or not node.args:
            continue
        function = ast.unparse(node.func)
        if function not in ("isinstance", "issubclass", "hasattr", "getattr", "type"):
            continue
        subject = ast.unparse(node.args[0])
        if subject == "t" and ".terms" in path.read_text(encoding="utf-8"):
            subject = "term"
        words = set(re.findall(r"\w+", ast.unparse(node)))
        if re.search(r"(\b|_)term$|\bterms\[", subject) or words & classes:
            probes.append((path.relative_to(ROOT).as_posix(), node.lineno))
    assert probes == []
