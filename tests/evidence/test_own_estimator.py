"""An estimator that gives only ln Z, as the manual writes it."""

import math
import re

import numpy as np
import pytest
from scipy import special, stats

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.plugin.evidence import EvidenceOptions, evidence_backend
from support import ROOT
from workspaces import normsys, simple

PRIOR = "uniform:0:20"


@pytest.fixture
def manual():
    section = (ROOT / "docs" / "plugins.md").read_text().split("# An evidence estimator")[1]
    names = {"math": math, "np": np}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    return names["LAPLACE_DRAWS"]


def counting(*modifiers):
    return hepinfer.load(simple([1.0], [3.0], [9], *modifiers))


def run(function, model, **options):
    backend = evidence_backend("own", function, summary="A test.")
    return backend.run(model, EvidenceOptions(prior=PRIOR, seed=1, **options))


def test_the_manuals_estimator_gives_the_closed_form(manual):
    found = manual.run(counting(), EvidenceOptions(prior=PRIOR, seed=1))
    with_signal = (special.gammainc(10, 23) - special.gammainc(10, 3)) / 20
    right = math.log(with_signal) - stats.poisson.logpmf(9, 3)
    assert found.log_bayes_factor == pytest.approx(right, abs=4 * found.error)
    assert 0 < found.error < 0.01
    assert found.log_evidence_0 == pytest.approx(stats.poisson.logpmf(9, 3))


def test_an_improper_prior_and_a_missed_precision_are_refused(manual):
    with pytest.raises(InputError, match="arbitrary"):
        manual.run(counting().with_parameters(range={"mu": (0, math.inf)}), EvidenceOptions())
    with pytest.raises(NoAnswerError, match="Raise precision="):
        manual.run(counting(), EvidenceOptions(prior=PRIOR, seed=1, precision=1e-5))


def test_each_hypothesis_gets_its_own_seed_and_its_share_of_the_precision():
    given = []

    def laplace(posterior, options):
        given.append(options)
        return posterior.space.approximation.log_mass, None

    found = run(laplace, counting(normsys("b", 1.2, 0.8)), precision=0.1)
    assert found.error is None
    assert given[0].seed != given[1].seed
    assert [one.precision for one in given] == pytest.approx([0.1 / math.sqrt(2)] * 2)


@pytest.mark.parametrize("answer", [(math.nan, 0.1), (math.inf, 0.1), (1, math.nan), (1, -1)])
def test_an_estimate_that_is_no_number_is_refused(answer):
    with pytest.raises(NoAnswerError, match="'own' gave"):
        run(lambda *_: answer, counting())
