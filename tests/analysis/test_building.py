"""What the keys of an analysis mean."""

import math
import runpy

import awkward as ak
import hist
import numpy as np
import pandas as pd
import pytest
import uproot

import hepinfer
from hepinfer.errors import InputError
from hepinfer.formats.analysis import read
from hepinfer.model.parameters import GaussianConstraint, PoissonConstraint
from hepinfer.model.specification import BinFactors, Normalisation
from support import BUNDLED, REAL

NTUPLES = BUNDLED / "ntuples"


def analysis(background=(10.0, 20.0), channel=(), **more):
    samples = {"s": {"source": [1, 2], "factor": "mu"}, "b": background}
    return {"channels": {"sr": {"data": [9, 22], "samples": samples, **dict(channel)}}, **more}


def background(systematic, source=(10.0, 20.0)):
    sample = {"source": source, "systematics": {"x": systematic}}
    return read(analysis(sample)).channels[0].samples[1]


def parameters(given):
    return {parameter.name: parameter for parameter in read(given).parameters}


def filled(values, weight=None):
    return hist.Hist.new.Reg(4, 0, 4).Weight().fill(values, weight=weight)


@pytest.mark.real_data
def test_higgs_yields():
    spec = read(REAL / "higgs4l" / "analysis.yaml")
    (channel,) = spec.channels
    assert channel.observed.sum() == 102
    assert [s.nominal.sum() for s in channel.samples] == pytest.approx([9.7305, 83.9923], abs=1e-4)
    assert [parameter.name for parameter in spec.parameters] == ["mu"]
    assert len(spec.inputs) == 19


@pytest.mark.parametrize(
    ("systematic", "up", "down"),
    [
        ("25%", 1.25, 0.8),
        ({"up": "+10%", "down": "-5%"}, 1.1, 0.95),
        ({"up": 1.3, "down": 1.3}, 1.3, 1.3),
        ({"up": "nominal", "down": 0.5}, 1, 0.5),
        ({"up": "mirror", "down": 0.5}, 2, 0.5),
        ({"up": [12, 24], "down": {"scale": 0.9}}, 1.2, 0.9),
    ],
)
def test_normalisation_systematics(systematic, up, down):
    assert background(systematic).modifiers == (
        Normalisation("x", pytest.approx(up), pytest.approx(down)),
    )


def test_a_shape_systematic_reaches_its_templates():
    total, shape = background({"up": [15, 21], "down": [9, 15]}).modifiers
    assert total.up * shape.up == pytest.approx([15, 21])
    assert total.down * shape.down == pytest.approx([9, 15])
    (shape,) = background({"up": [15, 21], "down": "nominal", "morph": "shape_only"}).modifiers
    assert (shape.up.tolist(), shape.down.tolist()) == ([12.5, 17.5], [10, 20])


def test_a_mirrored_shape_never_goes_negative():
    total, shape = background({"up": [50, 10], "down": "mirror"}).modifiers
    assert (total.down, shape.down.tolist()) == (0.5, [0, 30])


@pytest.mark.parametrize("down", [[0, 0], [-3, 1]])
def test_a_variation_that_empties_a_sample(down):
    with pytest.raises(InputError, match=r"Sample 'b'.*down variation of 'x'"):
        background({"up": [12, 22], "down": down})
    (shape,) = background({"up": [12, 22], "down": down, "morph": "linear"}).modifiers
    assert shape.down.tolist() == down


def test_an_interference_template_moves_linearly():
    (shape,) = background({"up": [3, -1], "down": "mirror"}, source=[2, -2]).modifiers
    assert shape.down.tolist() == [1, -3]


def test_variations_of_a_sum_of_sources():
    parts = [{"counts": [1, 2], "scale": 4}, {"counts": [3, 6], "scale": 2}]
    for up in ([[2, 4], [6, 12]], {"counts": [20, 40], "scale": 1}):
        assert background({"up": up, "down": "mirror"}, parts).modifiers[0].up == 2
    with pytest.raises(InputError, match="unclear which"):
        background({"up": [20, 40], "down": "mirror"}, parts)


def test_shared_systematics_and_groups():
    spec = read(BUNDLED / "histograms" / "analysis.yaml")
    carriers = [
        (channel.name, sample.name)
        for channel in spec.channels
        for sample in channel.samples
        if any(getattr(m, "parameter", "") == "diboson_rate" for m in sample.modifiers)
    ]
    assert carriers == [("signal_region", "diboson"), ("control_region", "diboson")]
    assert {p.group for p in spec.parameters} == {None, "experiment", "theory", "MC statistics"}
    with pytest.raises(InputError, match=r"systematics\.x\.samples: .*no sample 'bb'"):
        read(analysis(systematics={"x": {"size": "2%", "samples": "bb"}}))


def test_mc_statistics_are_gaussian_for_many_events_and_poisson_for_few():
    given = analysis({"source": {"counts": [30, 2], "errors": [3, 1]}})
    samples = given["channels"]["sr"]["samples"]
    samples["c"] = {"source": {"counts": [70, 3], "errors": [4, 3]}}
    samples["s"]["source"] = {"counts": [1000, 0], "errors": [10, 0]}
    assert {name: p.constraint for name, p in parameters(given).items()} == {
        "mu": None,
        "stat.sr.s[0]": GaussianConstraint(1, pytest.approx(0.01)),
        "stat.sr.b_etc[0]": GaussianConstraint(1, pytest.approx(0.05)),
        "count.sr.b[1]": PoissonConstraint(4, 4),
        "count.sr.c[1]": PoissonConstraint(1, 1),
    }
    assert read(given).channels[0].samples[2].modifiers == (
        BinFactors(("stat.sr.b_etc[0]", None)),
        BinFactors((None, "count.sr.c[1]")),
    )
    given["channels"]["sr"]["mc_statistics"] = False
    assert list(parameters(given)) == ["mu"]


def test_cancelling_weights_keep_their_absolute_error():
    found = parameters(analysis({"source": {"counts": [0.01, 2], "errors": [1, 2]}}))
    assert found["stat.sr.b[0]"].constraint == GaussianConstraint(1, pytest.approx(100))
    assert found["count.sr.b[1]"].constraint == PoissonConstraint(1, 1)


def test_the_error_of_a_negative_yield_is_carried_by_the_sum():
    given = analysis({"source": {"counts": [2.3, 0], "errors": [0.3, 0.1]}})
    given["channels"]["sr"]["samples"]["c"] = {"source": {"counts": [-0.3, 0], "errors": [0.4, 0]}}
    assert parameters(given)["stat.sr.b_etc[0]"].constraint.sigma == pytest.approx(0.25)
    assert "MC error of 'b' is left out" in read(given).notes[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 1, 2, 1]),
        ({"flow": "fold"}, [2, 1, 2, 3]),
        ({"flow": "overflow", "rebin": 2}, [2, 5]),
        ({"flow": "underflow", "range": [1, 3]}, [3, 2]),
        ({"bins": [0, 1, 3]}, [1, 3]),
    ],
)
def test_data_and_simulation_share_one_binning_and_flow_rule(settings, expected):
    events = filled([-1, 0.5, 1.5, 2.5, 2.5, 3.5, 4, 9])
    spec = read({"channels": {"c": {"data": events, "samples": {"b": events * 2}, **settings}}})
    assert spec.channels[0].observed.tolist() == expected
    assert (spec.channels[0].samples[0].nominal / 2).tolist() == expected
    assert any("3 data events" in note for note in spec.notes) == (not settings)


def test_weighted_data_is_never_silently_poisson():
    channel = {"data": filled([0.5, 1.5], weight=[2, 3]), "samples": {"b": [1, 1, 1, 1]}}
    with pytest.raises(InputError, match="data is weighted: bin 0"):
        read({"channels": {"c": channel}})
    spec = read({"channels": {"c": {**channel, "weighted_data": "counts"}}})
    assert spec.channels[0].observed.tolist() == [2, 3, 0, 0]
    assert "weighted data" in spec.notes[0]
    assert "Asimov" in read(analysis(channel={"data": [12.5, 3]})).notes[0]


@pytest.mark.parametrize(("key", "argument"), [(True, ()), (False, ["s*"]), (False, "s?")])
def test_blinded_data_is_never_opened(key, argument):
    data = {"file": "absent.root", "histogram": "h"}
    spec = hepinfer.load(analysis(channel={"data": data, "blind": key}), blind=argument).spec
    assert spec.channels[0].blinded
    assert not spec.channels[0].observed.any()
    assert spec.inputs == ()


def test_a_misspelt_channel_is_not_left_unblinded():
    with pytest.raises(InputError, match="Did you mean 'sr'"):
        hepinfer.load(analysis(), blind=["SR"])


def test_parameter_settings():
    settings = {
        "mu": {"range": [-5, None]},
        "eff": {"gaussian": {"mean": 0.8, "sigma": 0.1}, "group": "detector"},
        "n": {"poisson": {"count": 12, "tau": 4}},
        "k": {"range": [10, 30]},
        "free": {"fixed": 2},
    }
    sample = {"source": [1, 1], "factor": ["eff", "n", "k"], "bin_factor": "free"}
    found = parameters(analysis(sample, parameters=settings))
    assert (found["mu"].low, found["mu"].high) == (-5, math.inf)
    assert (found["eff"].start, found["eff"].constraint) == (0.8, GaussianConstraint(0.8, 0.1))
    assert (found["n"].start, found["n"].constraint) == (3, PoissonConstraint(12, 4))
    assert found["k"].start == 20
    assert [(found[f"free[{i}]"].start, found[f"free[{i}]"].fixed) for i in (0, 1)] == [(2, 1)] * 2


def test_formulas_several_pois_and_questions():
    sample = {"source": [1, 1], "factor": "sqrt(mu) * nu"}
    questions = ["fit", {"limit": {"cl": 0.9}}]
    spec = read(analysis(sample, poi=["nu", "mu"], questions=questions))
    assert spec.formulas["sqrt(mu) * nu"]({"mu": 4.0, "nu": 3.0}) == 6
    assert spec.pois == ("nu", "mu")
    assert [p.low for p in spec.parameters] == [0, 0]
    assert spec.questions == (("fit", {}), ("limit", {"cl": 0.9}))


def test_priors():
    sample = {"source": [1, 1], "factor": "k"}
    given = analysis(sample, parameters={"mu": {"prior": "uniform:0:5"}})
    given["priors"] = [{"parameters": ["k"], "prior": "uniform:0:2"}]
    assert [tuple(prior.names) for prior in read(given).priors] == [("mu",), ("k",)]
    given["priors"][0]["parameters"] = "mu"
    with pytest.raises(InputError, match="two priors"):
        read(given)


def test_the_bundled_ntuples_match_a_direct_selection():
    def expected(name, scale, weight="muonWeight", shift=1.0, pt="Muon_pt"):
        with uproot.open(NTUPLES / f"{name}.root") as file:
            events = file["Events"].arrays()
        total = ak.sum(events.genWeight)
        events = events[ak.sum((events[pt] > 20) & (abs(events.Muon_eta) < 2.4), axis=1) >= 2]
        events = events[events.Muon_charge[:, 0] != events.Muon_charge[:, 1]]
        weights = (events.genWeight * events[weight]).to_numpy().astype(float) * scale / total
        mass = events.mass.to_numpy().astype(float) * shift
        return pytest.approx(np.histogram(mass, 20, (110, 190), weights=weights)[0], rel=1e-6)

    def up(sample, name):
        total, shape = (m for m in sample.modifiers if getattr(m, "parameter", "") == name)
        return total.up * shape.up

    signal, drell_yan = read(NTUPLES / "analysis.yaml").channels[0].samples
    assert drell_yan.nominal == expected("drell_yan", 5000)
    assert up(signal, "muon_efficiency") == expected("signal", 120, weight="muonWeightUp")
    assert up(signal, "muon_scale") == expected("signal", 120, shift=1.005, pt="Muon_pt_up")


@pytest.mark.parametrize("table", [pd.DataFrame, ak.Array])
def test_tables_from_python_with_cuts_and_variations(table):
    events = table({"x": [0.5, 0.5, 1.5, 1.5], "q": [1, 2, 2, 0], "w": [1.0, 2.0, 3.0, 4.0]})
    systematic = {"up": {"weight": "{nominal} * 2"}, "down": {"cut": "{nominal} && x < 1"}}
    source = {"events": events, "weight": "w", "cut": "q > 1", "sum_of_weights": {"branch": "w"}}
    samples = {"b": {"source": source, "systematics": {"x": systematic}}}
    channel = {"variable": "x", "cut": "q > 0", "bins": [0, 1, 2], "data": events}
    (channel,) = read({"channels": {"c": {**channel, "samples": samples}}}).channels
    assert channel.observed.tolist() == [2, 1]
    assert channel.samples[0].nominal == pytest.approx([0.2, 0.3])
    assert channel.samples[0].modifiers[0] == Normalisation("x", 2, pytest.approx(0.4))


def test_variations_from_another_tree_or_file_and_weights_from_a_histogram(tmp_path):
    for name, entries, weights in (("mc", 4, 8.0), ("other", 3, 2.0)):
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file["t"], file["t_up"] = {"x": np.zeros(entries)}, {"x": np.zeros(5)}
            file["cutflow"] = np.array([99.0, weights]), np.arange(3.0)
    source = {"file": tmp_path / "mc.root", "tree": "t"}
    source["sum_of_weights"] = {"histogram": "cutflow", "bin": 2}
    systematic = {"up": {"tree": "{nominal}_up"}, "down": {"file": tmp_path / "other.root"}}
    samples = {"b": {"source": source, "systematics": {"x": systematic}}}
    channel = {"variable": "x", "bins": [-1, 1], "data": 1, "samples": samples}
    (sample,) = read({"channels": {"c": channel}}).channels[0].samples
    assert (sample.nominal.tolist(), sample.modifiers[0]) == ([0.5], Normalisation("x", 1.25, 3))


def test_an_ntuple_error_points_at_its_source(tmp_path):
    text = (NTUPLES / "analysis.yaml").read_text().replace("muonWeightUp", "muonWeightUpp")
    for path in NTUPLES.glob("*.root"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(
        InputError, match=r"line \d+, systematics.muon_efficiency.up.*muonWeightUp'"
    ):
        read(tmp_path / "a.yaml")


def test_a_weight_on_a_histogram_is_refused_and_not_ignored():
    with pytest.raises(InputError, match="'weight' does not apply"):
        background({"up": {"weight": "w"}, "down": "mirror"})


def test_few_simulated_events_give_the_on_off_likelihood():
    n, simulated, weight = 9, 4, 0.5
    samples = {
        "s": {"source": 1, "factor": "mu"},
        "b": {"source": {"counts": simulated, "errors": simulated**0.5, "scale": weight}},
    }
    model = hepinfer.load({"channels": {"c": {"data": n, "samples": samples}}})
    # Li and Ma's closed form of the profile likelihood ratio.
    share = weight / (1 + weight)
    on, off = n / (n + simulated), simulated / (n + simulated)
    q0 = 2 * (n * math.log(on / share) + simulated * math.log(off / (1 - share)))
    assert hepinfer.significance(model, method="asymptotic").z == pytest.approx(q0**0.5, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_mc_statistics_do_not_depend_on_how_free_samples_are_normalised(scale):
    def limit(scale):
        signal = {"counts": [5, 1], "errors": [1, 0.5], "scale": scale}
        samples = {
            "s": {"source": signal, "factor": "mu"},
            "b": {"source": {"counts": [20, 30], "errors": [3, 9]}},
        }
        model = hepinfer.load({"channels": {"c": {"data": [22, 28], "samples": samples}}})
        return hepinfer.limit(model, method="asymptotic").limit

    assert limit(scale) * scale == pytest.approx(limit(1), rel=1e-3)


def test_an_error_on_an_empty_bin_fits():
    samples = {
        "s": {"source": [0, 1], "factor": "mu"},
        "b": {"source": {"counts": [0, 1], "errors": [0.1, 0.1]}},
    }
    result = hepinfer.fit(hepinfer.load({"channels": {"c": {"data": [0, 3], "samples": samples}}}))
    assert result.valid
    assert result.parameters["mu"].value == pytest.approx(2, abs=1e-3)


def test_the_bundled_data_is_what_its_script_writes(tmp_path):
    runpy.run_path(str(BUNDLED / "make.py"))["main"](tmp_path)
    for name in ("histograms/analysis.yaml", "ntuples/analysis.yaml", "ntuples/search.yaml"):
        assert (tmp_path / name).read_text() == (BUNDLED / name).read_text()
    for name in ("histograms/analysis.yaml", "ntuples/analysis.yaml"):
        fresh, bundled = (read(root / name).channels[0] for root in (tmp_path, BUNDLED))
        assert fresh.observed.tolist() == bundled.observed.tolist()
        assert fresh.samples[0].nominal == pytest.approx(bundled.samples[0].nominal)


def test_an_unbinned_channel_takes_the_selected_events_in_its_range():
    x = np.random.default_rng(4).normal(5, 1, 400)
    events = pd.DataFrame({"x": np.append(x, [5.5, 40.0]), "good": [1] * 400 + [0, 1]})
    samples = {"peak": {"shape": "gaussian", "mean": "centre", "sigma": 1, "yield": "mu"}}
    channel = {"unbinned": True, "range": [-5, 15], "variable": "x", "cut": "good"}
    for data in (events, x):
        given = {"channels": {"c": {**channel, "data": data, "samples": samples}}}
        found = hepinfer.fit(hepinfer.load(given)).parameters
        assert found["centre"].value == pytest.approx(x.mean(), abs=1e-3)
        assert found["mu"].value == pytest.approx(400, abs=0.1)
    given["channels"]["c"]["data"] = {"events": events, "weight": "x"}
    assert read(given).channels[0].weights == pytest.approx(x)


CHARMONIUM = """
channels:
  dimuon:
    cut: "nMuon == 2 && Muon_charge[0] != Muon_charge[1]"
    variable: >-
      sqrt(4 * 0.10566^2 + 2 * Muon_pt[0] * Muon_pt[1]
           * (cosh(Muon_eta[0] - Muon_eta[1]) - cos(Muon_phi[0] - Muon_phi[1])))
    bins: {count: 75, range: [2.6, 4.1]}
    data: {file: FILE, tree: Events}
    samples:
      jpsi: {shape: gaussian, mean: m1, sigma: width, yield: n1}
      psi2s: {shape: gaussian, mean: m2, sigma: width * m2 / m1, yield: n2}
      continuum: {shape: exp_polynomial, degree: 1}
parameters:
  m1: {range: [3.0, 3.2]}
  m2: {range: [3.6, 3.8]}
  width: {start: 0.03}
poi: n2
"""


@pytest.mark.real_data
def test_the_charmonium_peaks_in_cms_muons(tmp_path):
    text = CHARMONIUM.replace("FILE", str(REAL / "root" / "open-data-example.root"))
    (tmp_path / "a.yaml").write_text(text)
    result = hepinfer.fit(hepinfer.load(tmp_path / "a.yaml"))
    assert result.valid
    assert result.parameters["m1"].value == pytest.approx(3.0969, abs=0.01)
    assert result.parameters["m2"].value == pytest.approx(3.6861, abs=0.03)
