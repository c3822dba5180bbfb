"""The stopping rule and the public toy API, against closed forms."""

import math
import re
import runpy

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.numerics import stopping
from hepinfer.plugin import Options
from hepinfer.toys import Proposal, TailSum, Toys
from support import ROOT

GROWTHS = [value for value in vars(stopping).values() if isinstance(value, stopping.Growth)]


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("needed", [101, 5000, 10**7])
def test_a_sample_grows_to_what_it_needs_and_little_more(growth, needed):
    drawn = 100
    while more := growth.more_draws(drawn, math.sqrt(needed / drawn)):
        assert drawn + more < growth.most * drawn + 1
        drawn += more
    assert needed <= drawn <= max(growth.margin, growth.least) * needed + 1


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("error_ratio", [30.0, math.inf, math.nan])
def test_a_sample_that_never_gets_precise_stops_at_its_budget(growth, error_ratio):
    drawn = 100
    while more := growth.more_draws(drawn, error_ratio, 12_345):
        drawn += more
    assert drawn == 12_345


def test_only_a_trusted_forecast_or_a_spent_budget_is_hopeless():
    assert not stopping.is_hopeless(10, 100.0, 1000)
    assert stopping.is_hopeless(100, 100.0, 1000)
    assert not stopping.is_hopeless(100, 4.0, 1000)
    assert stopping.is_hopeless(1000, 1.01, 1000)
    assert not stopping.is_hopeless(1000, 1.0, 1000)


@pytest.mark.parametrize("log_unit", [0.0, -5000.0])
def test_tail_sums_add_up_to_the_mean_and_its_error(log_unit):
    rng = np.random.default_rng(0)
    in_tail = rng.choice([0.0, 1.0, -0.5], 600, p=[0.5, 0.4, 0.1])
    in_tail[:200] = 0
    log_weight = rng.normal(-3, 1, 600)
    log_weight[-5:] = -np.inf
    parts = np.split(np.arange(600), 6)
    tail = sum((TailSum.of(in_tail[k], log_weight[k] + log_unit) for k in parts), TailSum())
    terms = in_tail * np.exp(log_weight)
    assert tail.log_p - log_unit == pytest.approx(math.log(terms.mean()))
    assert tail.relative_error == pytest.approx(terms.std() / math.sqrt(600) / terms.mean())


def test_an_empty_tail_is_a_bound():
    tail = TailSum.of(np.zeros(1000, bool))
    assert stats.binom.pmf(0, 1000, tail.p) == pytest.approx(0.05)
    assert "bound" in tail.notes()[0]


def aimed_counts(model, observed, size, rng):
    proposal = Proposal(np.array([[0.0], [observed - 4.0]]))
    _, data = proposal.draw(model, size, rng)
    (log_weight,) = proposal.log_weights(model, data, [np.zeros(1)])
    return {"in_tail": data.parts[0][:, 0] >= observed, "log_weight": log_weight}


def test_weighted_toys_give_a_far_tail_alike_on_any_workers():
    model = hepinfer.load(observed=40, background=4)
    tails = []
    for workers in (1, 2):
        with Toys(Options(workers=workers), model, "test") as toys:
            tails.append(toys.p_value(aimed_counts, 40, 0.02))
    assert tails[0] == tails[1]
    assert tails[0].relative_error <= 0.02
    assert tails[0].p == pytest.approx(stats.poisson.sf(39, 4), abs=4 * tails[0].error)


def normals(shared, failed_share, size, rng):
    return {"x": rng.normal(size=size), "failed_toys": round(failed_share * size)}


def error_of_mean(sample):
    return sample["x"].std() / math.sqrt(len(sample["x"])) / 0.01


@pytest.mark.parametrize(("budget", "drawn"), [(math.inf, 11_000), (3000, 3000)])
def test_toys_stop_at_the_precision_or_say_that_they_did_not(budget, drawn):
    with Toys(Options(), None, "test", batch_size=300) as toys:
        sample = toys.until_precise(normals, 0.0, error_of_mean, budget=budget)
    assert len(sample["x"]) == toys.counts["toys"] == pytest.approx(drawn, rel=0.1)
    assert bool(toys.notes) == (error_of_mean(sample) > 1)


def test_a_few_failed_fits_are_noted_and_many_refused():
    with Toys(Options(), None, "test", batch_size=100) as toys:
        toys.draw(normals, 0.05, 1000)
        assert "50 of 1000" in toys.notes[0]
        with pytest.raises(hepinfer.NoAnswerError, match="250 of 2000"):
            toys.draw(normals, 0.2, 1000)


def test_the_toy_methods_of_the_manual_give_the_right_answers(tmp_path):
    page = (ROOT / "docs" / "plugins.md").read_text()
    section = page.partition("\n## Toys\n")[2].partition("\n## ")[0]
    example = tmp_path / "example.py"
    example.write_text("\n\n".join(re.findall(r"```python\n(.*?)```", section, re.S)))
    runpy.run_path(str(example))["test_toy_methods"]()
