"""Projections of channels of shapes: components, curves, bands and pulls."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.results.base import from_dict
from hepinfer.results.pulls import poisson_pulls
from support import BUNDLED, command

RNG = np.random.default_rng(4)
EVENTS = np.concatenate([RNG.uniform(0, 10, 900), RNG.normal(5, 0.2, 700), RNG.normal(5, 0.7, 500)])
PARTS = {
    "core": {"shape": "gaussian", "mean": 5, "sigma": 0.2},
    "wide": {"shape": "gaussian", "mean": 5, "sigma": 0.7},
}


def analysis(signal=None, **keys):
    signal = signal or {"shape": "sum", "parts": PARTS}
    samples = {"b": {"shape": "uniform"}, "s": signal | {"yield": "mu"}}
    channel = {"data": {"events": {"m": EVENTS}}, "variable": "m", "samples": samples}
    return {"channels": {"c": channel | (keys or {"unbinned": True, "range": [0, 10]})}}


@pytest.fixture(scope="module")
def found():
    return hepinfer.yields(analysis(), bins=40)


def test_a_sum_has_its_correlated_error(found):
    stack = found.channels["c"].postfit
    size = hepinfer.fit(analysis()).parameters["mu"]
    assert stack.sums["s"].sum == pytest.approx(size.value, rel=1e-6)
    assert stack.sums["s"].sum_error == pytest.approx(size.error, rel=1e-4)
    rows = [row[0] for row in found.tables()[0].rows]
    assert rows == ["b", "s", "s.core", "s.wide", "total", "data"]


def test_the_curve_is_the_density_with_its_error(found):
    stack = found.channels["c"].postfit
    edges = np.array(stack.curve.edges)
    core = stack.samples["s.core"].sum * np.diff(stats.norm.cdf(edges, 5, 0.2)) / np.diff(edges)
    assert stack.curve.samples["s.core"] == pytest.approx(core, rel=1e-5, abs=1e-9)
    assert stack.curve.errors[0] == pytest.approx(stack.samples["b"].sum_error / 10, rel=1e-4)


def test_the_curve_resolves_a_peak_that_is_narrow_against_the_range():
    narrow = {"shape": "gaussian", "mean": 5.003, "sigma": 0.004}
    stack = hepinfer.yields(analysis(narrow), fix={"mu": 50}).channels["c"].postfit
    height = 50 * stats.norm.pdf(0, 0, 0.004)
    assert max(stack.curve.samples["s"]) == pytest.approx(height, rel=0.02)


def test_binned_data_is_merged_with_correlated_errors():
    bins = {"count": 40, "range": [0, 10]}
    channel = hepinfer.yields(analysis(bins=bins), bins=10).channels["c"]
    assert channel.observed == tuple(np.histogram(EVENTS, 10, (0, 10))[0])
    flat = channel.postfit.samples["b"]
    assert flat.errors == pytest.approx([flat.sum_error / 10] * 10, rel=1e-6)


@pytest.mark.parametrize("expected", [0.5, 2.0, 10.0, 1e4])
def test_pulls_are_centred_at_any_count(expected):
    counts = np.arange(int(expected + 12 * expected**0.5 + 12), dtype=float)
    chances = stats.poisson.pmf(counts, expected)
    pulls = poisson_pulls(counts, np.full_like(counts, expected))
    assert np.isfinite(pulls).all()
    usual = np.abs(pulls) < 5
    middle = stats.poisson.cdf(counts, expected) - chances / 2
    assert pulls[usual] == pytest.approx(stats.norm.ppf(middle[usual]), abs=1e-6)
    assert abs(chances @ pulls) < 0.08
    assert chances @ (pulls > 3) < 2 * stats.norm.sf(3)


def test_the_figure_shows_the_data_each_component_and_the_pulls(found):
    channel = found.channels["c"]
    axes, below = found.plot().axes
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["Data", "Total ± 1σ", "b", "s.core", "s.wide"]
    assert axes.get_ylabel() == "Events / 0.25"
    assert list(axes.containers[-1][0].get_ydata()) == pytest.approx(channel.observed)
    assert below.patches[0].get_data().values == pytest.approx(channel.pulls())


def test_weighted_data_has_errors_from_its_variances(found):
    channel = found.channels["c"]
    counts = np.array(channel.observed)
    weighted = replace(channel, observed_errors=tuple(np.sqrt(4 * counts)))
    residuals = counts - channel.postfit.total.values
    assert weighted.pulls() == pytest.approx(residuals / np.sqrt(4 * counts))
    _, _, (bars,) = replace(found, channels={"c": weighted}).plot().axes[0].containers[-1]
    assert [np.ptp(bar[:, 1]) for bar in bars.get_segments()] == pytest.approx(4 * np.sqrt(counts))


def test_asimov_data_has_no_pulls():
    found = hepinfer.yields(
        analysis(bins={"count": 20, "range": [0, 10]}), asimov="prefit", inject=99
    )
    assert found.channels["c"].pulls() == pytest.approx([0] * 20, abs=1e-4)


def test_results_open_and_plot_with_or_without_curves(found):
    stored = json.loads(found.to_json())
    assert from_dict(stored) == found
    channel = stored["channels"]["c"]
    for key in ("blind", "in_windows", "in_sidebands", "observed_errors", "channel"):
        del channel[key]
    for stage in ("prefit", "postfit"):
        del channel[stage]["curve"], channel[stage]["sums"]
    assert from_dict(stored).plot().axes[1].get_ylabel() == "Data / model"


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_the_command_saves_a_plot(tmp_path, name, start):
    words = ["--blind", "rare:34:42", "--sidebands", "--plot", tmp_path / name]
    assert command("yields", BUNDLED / "spectra" / "rare.yaml", *words).status == 0
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_plot_never_replaces_another_kind_of_file():
    outcome = command("yields", "absent.yaml", "--plot", "analysis.yaml")
    assert outcome.status == 2
    assert "no name for a plot" in outcome.err
