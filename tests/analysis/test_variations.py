"""Variations that must not be summed, numbers as people type them, and blinding."""

import awkward as ak
import hist
import numpy as np
import pytest
import uproot

import hepinfer
from hepinfer.errors import InputError
from hepinfer.model.specification import Variation
from support import command

EVENTS = ak.Array(
    {
        "met": [0.5, 1.5, 1.5],
        "w": [1.0, 1.0, 1.0],
        "scales": [[0.9, 1.1, 1.2]] * 3,
        "jet_pt": [[0.5], [0.5, 1.5], [1.5, 1.5, 1.5]],
        "jet_sf": [[1.0], [1.0] * 2, [1.0] * 3],
        "jet_sf_up": [[2.0], [2.0] * 2, [2.0] * 3],
    }
)


def modifiers(source, up, **channel):
    sample = {"source": source, "factor": "mu", "systematics": {"x": {"up": up, "down": "mirror"}}}
    channel |= {"data": [1, 2], "bins": [0, 1, 2], "samples": {"b": sample}}
    return hepinfer.load({"channels": {"c": channel}}).spec.channels[0].samples[0].modifiers[1:]


@pytest.mark.parametrize("sources", [1, 2])
def test_a_list_of_variations_is_not_summed(sources):
    nominal = [{"counts": [1, 2]}] * sources
    with pytest.raises(InputError, match=f"lists 3 variations for {sources} source"):
        modifiers(nominal, [{"scale": 0.9}, {"scale": 1.1}, {"scale": 1.2}])


@pytest.mark.parametrize("variable", ["met", "jet_pt", "jet_pt[0]"])
@pytest.mark.parametrize("up", [{"weight": "{nominal} * scales"}, {"replace": {"w": "scales"}}])
def test_a_vector_of_weights_is_not_summed(variable, up):
    with pytest.raises(InputError, match=r"several values for each entry.* scales\[0\]"):
        modifiers({"events": EVENTS, "weight": "w"}, up, variable=variable)


def test_nor_is_a_vector_of_sums_of_weights():
    with pytest.raises(InputError, match="several values for each entry"):
        modifiers({"events": EVENTS, "sum_of_weights": {"branch": "scales"}}, 1.1, variable="met")


@pytest.mark.parametrize(
    ("variable", "nominal", "varied", "ratio"),
    [
        ("met", "w", "scales[2]", 1.2),
        ("met", "w", "Max$(scales)", 1.2),
        ("jet_pt", "w", "jet_sf_up", 2),
        ("met", "jet_sf", "jet_sf_up", 2),
    ],
)
def test_a_weight_may_loop_with_the_nominal(variable, nominal, varied, ratio):
    found = modifiers({"events": EVENTS, "weight": nominal}, {"weight": varied}, variable=variable)
    assert found[0].up == pytest.approx(ratio)


@pytest.mark.parametrize("up", ["0.85", '"0.85"', "'8.5e−1'", "−15%", '"–15 %"', '["0.85", "1.7"]'])
def test_quoted_numbers_and_typeset_minus_signs(tmp_path, up):
    (tmp_path / "a.yaml").write_text(
        "channels: {c: {data: [1, 2], samples: {b: {source: [1, 2], factor: mu}}}}\n"
        f"systematics: {{x: {{up: {up}, down: nominal}}}}\n"
        "parameters: {mu: {range: [−5, '5'], start: '−1'}}\n",
        encoding="utf-8",
    )
    spec = hepinfer.load(tmp_path / "a.yaml", fix="x=−0.5").spec
    assert spec.channels[0].samples[0].modifiers[1].up == pytest.approx(0.85)
    assert [(p.name, p.start) for p in spec.parameters] == [("mu", -1), ("x", -0.5)]
    assert spec.parameters[0].low == -5


def test_typeset_minus_signs_in_cuts_and_bins():
    events = {"x": [-1.5, -0.5, -0.5], "kind": ["a−b", "a−b", "a-b"]}
    filled = hepinfer.histogram(events, variable="x", cut='x > −1 && kind=="a−b"', bins="2,−2,0")
    assert filled.values == (0, 1)


@pytest.mark.parametrize("hide", [["--blind", "c"], ["--asimov", "prefit"]])
@pytest.mark.parametrize(("inject", "k"), [([], 1), (["--inject", "1"], 1.5)])
def test_expected_data_has_the_signal_that_is_fixed(tmp_path, hide, inject, k):
    samples = "{s: {source: [50], factor: mu}, b: {source: [100], factor: k}}"
    (tmp_path / "a.yaml").write_text(f"channels: {{c: {{data: [7], samples: {samples}}}}}")
    result = command("fit", tmp_path / "a.yaml", "--fix", "mu=0", *hide, *inject, "--json").json
    assert result["parameters"]["k"]["value"] == pytest.approx(k, abs=1e-3)


@pytest.mark.parametrize(
    "up", [{"replace": {"w": "scales"}}, {"cut": "scales > 1"}, {"variable": "met * scales"}]
)
def test_a_vector_in_a_varied_cut_or_variable_is_not_summed(up):
    source = {"events": EVENTS, "cut": "w * (met > 0)"}
    with pytest.raises(InputError, match=r"several values for each entry.* scales\[0\]"):
        modifiers(source, up, variable="met")


def test_a_varied_variable_may_loop_if_its_nominal_does():
    found = modifiers({"events": EVENTS}, {"variable": "scales"}, variable="jet_pt")
    assert found[0].up == pytest.approx(9 / 6)


def test_a_variation_without_labels_has_those_of_its_nominal_in_each_file(tmp_path):
    orders = {"a.root": {"ee": 1.0, "mm": 10.0}, "b.root": {"mm": 20.0, "ee": 2.0}}
    for name, contents in orders.items():
        values = np.array([*contents.values()])
        with uproot.recreate(tmp_path / name) as file:
            file["nominal"] = hist.Hist(hist.axis.StrCategory([*contents]), data=[*values, 0])
            file["up"] = 2 * values, np.arange(3.0)
    source = {"file": str(tmp_path / "*.root"), "histogram": "nominal"}
    normalisation, *others = modifiers(source, {"histogram": "up"})
    assert normalisation.up == pytest.approx(2)
    assert not any(isinstance(other, Variation) for other in others)


@pytest.mark.parametrize(("variable", "cut"), [("jet_pt", "met > 0"), ("met", "jet_pt > 0")])
def test_a_varied_cut_loops_only_over_the_lengths_of_its_nominal(variable, cut):
    source = {"events": EVENTS, "cut": cut}
    with pytest.raises(InputError, match=r"varied cut .* several values .* scales\[0\]"):
        modifiers(source, {"cut": "scales > 0"}, variable=variable)
    found = modifiers(source, {"cut": "jet_sf_up * jet_pt > 2"}, variable=variable)
    assert found[0].up == pytest.approx(4 / 6)


@pytest.mark.parametrize(("high", "signal"), [(0.5, 0.5), (3, 1)])
def test_expected_data_has_a_signal_within_the_range(high, signal):
    samples = {"s": {"source": [5], "factor": "mu"}, "b": {"source": [10]}}
    analysis = {"channels": {"c": {"data": [7], "samples": samples}}}
    result = hepinfer.yields(analysis, blind="c", range={"mu": (0, high)})
    assert result.to_dict()["data"].endswith(f"mu = {signal:g}")
