import math

import numpy as np
import pytest
import uproot
from scipy import stats

import hepinfer
from hepinfer.model.parameters import GaussianConstraint, PoissonConstraint
from support import REAL, command, reference_cases

TOP = """<!DOCTYPE Combination SYSTEM 'HistFactorySchema.dtd'>
<Combination OutputFilePrefix="out">{functions}
  <Input>./config/channel.xml</Input>
  <Measurement Name="main" {lumi}><POI>mu</POI>{settings}</Measurement>
</Combination>"""
CHANNEL = """<Channel Name="sr" InputFile="./data/in.root"><Data HistoName="data"/>{config}
  <Sample Name="signal" HistoName="signal">
    <NormFactor Name="{factor}" Val="1" Low="0" High="3"/>{signal}</Sample>
  <Sample Name="background" HistoName="background" {attributes}>{modifiers}</Sample>
</Channel>"""

OVERALL = '<OverallSys Name="x" High="1.1" Low="0.9"/>'
SHAPE = '<HistoSys Name="x" HistoNameHigh="up" HistoNameLow="down"/>'
FACTOR = '<NormFactor Name="k" Val="1" Low="0" High="3" Const="True"/>'
STATISTICS = '<StatError Activate="True"/>'


@pytest.fixture
def top(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "data").mkdir()
    contents = {
        "data": [1900, 60],
        "signal": [5, 10],
        "background": [900, 16],
        "up": [910, 26],
        "down": [890, 6],
        "relative": [0.1, 0],
        "wider": [0.2, 0.3],
    }
    with uproot.recreate(tmp_path / "data" / "in.root") as file:
        for name, values in contents.items():
            file[name] = np.array(values, dtype=float), np.arange(3.0)

    def write(modifiers="", attributes="", settings="", functions="", factor="mu", **parts):
        parts = {"lumi": 'Lumi="2" LumiRelErr="0.1"', "config": "", "signal": ""} | parts
        (tmp_path / "config" / "channel.xml").write_text(CHANNEL.format(**locals(), **parts))
        (tmp_path / "config" / "top.xml").write_text(TOP.format(**locals(), **parts))
        return tmp_path / "config" / "top.xml"

    return write


def rates(path, **values):
    model = hepinfer.load(path)
    return model.expected(model.point(values)).parts[0][0]


def test_luminosity_scales_all_but_varies_only_theory_samples(top):
    assert rates(top(), Lumi=3) == pytest.approx([2715, 78])
    assert rates(top(attributes='NormalizeByTheory="False"'), Lumi=3) == pytest.approx([1815, 62])


def test_mc_statistics_are_poisson_above_five_percent(top):
    gammas = hepinfer.load(top('<StatError Activate="True"/>')).parameters[2:]
    assert [(p.name, p.constraint.tau, p.high) for p in gammas] == [
        ("gamma_stat_sr_bin_1", 16, 2.25)
    ]


def test_shapesys_is_gaussian_and_relative(top):
    gammas = hepinfer.load(top('<ShapeSys Name="x" HistoName="relative"/>')).parameters[2:]
    assert [(p.name, p.constraint.sigma) for p in gammas] == [("gamma_x_bin_0", 0.1)]


def test_a_morphed_template_stops_at_zero(top):
    path = top('<HistoSys Name="x" HistoNameHigh="up" HistoNameLow="down"/>')
    assert rates(path, mu=0, alpha_x=-2) == pytest.approx([1760, 0])


def test_functions_and_other_constraints(top):
    function = '<Function Name="root" Expression="sqrt(mu)" Dependents="mu[0,3]"/>'
    assert rates(top(functions=function, factor="root"), mu=4) == pytest.approx([1820, 72])
    overall = '<OverallSys Name="x" High="1.1" Low="0.9"/>'
    for kind, values in (("Gamma", {"beta_x": 1.3}), ("LogNormal", {"alpha_x": 1})):
        term = f'<ConstraintTerm Type="{kind}" RelativeUncertainty="0.3">x</ConstraintTerm>'
        assert rates(top(overall, settings=term), mu=0, **values) == pytest.approx([1980, 35.2])


def parameters(path):
    return {parameter.name: parameter for parameter in hepinfer.load(path).parameters}


def term(kind, width=None):
    attribute = f'RelativeUncertainty="{width}"' if width else ""
    return f'<ConstraintTerm Type="{kind}" {attribute}>x</ConstraintTerm>'


def test_no_constraint_drops_an_overall_and_leaves_a_shape_gaussian(top):
    assert "alpha_x" not in parameters(top(OVERALL, settings=term("NoConstraint")))
    path = top(OVERALL + SHAPE, settings=term("NoConstraint"))
    assert parameters(path)["alpha_x"].constraint == GaussianConstraint()
    assert rates(path, mu=0, alpha_x=1) == pytest.approx([1820, 52])
    assert "drops the OverallSys 'x'" in hepinfer.load(path).spec.notes[0]


def test_no_constraint_with_a_width_has_no_effect(top):
    found = parameters(top(OVERALL, settings=term("NoConstraint", 0.3)))
    assert found["alpha_x"].constraint == GaussianConstraint()


def test_a_shape_keeps_its_own_parameter_beside_other_constraints(top):
    path = top(OVERALL + SHAPE, settings=term("Gamma", 0.5))
    assert rates(path, mu=0, alpha_x=1, beta_x=0.5) == pytest.approx([0.9 * 1820, 0.9 * 52])
    path = top(OVERALL + SHAPE, settings=term("LogNormal", 0.5))
    assert rates(path, mu=0, alpha_x=1) == pytest.approx([1.1 * 1820, 1.1 * 52])


def test_the_gamma_constraint_is_roots_density_of_beta(top):
    model = hepinfer.load(
        top('<OverallSys Name="x" High="1" Low="1"/>', settings=term("Gamma", 0.4))
    )
    betas = np.array([0.5, 1.0, 1.8])
    ours = [model.log_likelihood(model.point({"beta_x": beta}))[0] for beta in betas]
    theirs = stats.gamma.logpdf(betas, 1 + 0.4**-2, scale=0.4**2)
    assert np.diff(ours) == pytest.approx(np.diff(theirs))


@pytest.mark.parametrize(("written", "fixed"), [(None, False), ("true", False), ("True", True)])
def test_only_a_setting_makes_a_factor_constant(top, written, fixed):
    setting = f'<ParamSetting Const="{written}">mu\\k</ParamSetting>' if written else ""
    path = top(FACTOR, settings=setting)
    assert parameters(path)["k"].fixed == fixed
    assert any("Const" in note for note in hepinfer.load(path).spec.notes) != fixed


def test_a_setting_moves_an_auxiliary_measurement(top):
    setting = '<ParamSetting Val="1.5">nom_alpha_x nominalLumi</ParamSetting>'
    found = parameters(top(OVERALL, settings=setting))
    assert found["alpha_x"].constraint == GaussianConstraint(1.5, 1)
    assert found["Lumi"].constraint == GaussianConstraint(1.5, 0.2)


def test_a_measurement_without_luminosity_has_roots_defaults(top):
    assert parameters(top(lumi=""))["Lumi"].constraint == GaussianConstraint(1, 0.1)
    assert "10%" in hepinfer.load(top(lumi='Lumi="2"')).spec.notes[0]


def test_short_names_of_constraints_and_the_last_configuration(top):
    config = '<StatErrorConfig ConstraintType="Pois"/><StatErrorConfig ConstraintType="Gauss"/>'
    shape = '<ShapeSys Name="s" HistoName="relative" ConstraintType="Pois"/>'
    found = parameters(top(STATISTICS + shape, config=config))
    assert found["gamma_stat_sr_bin_1"].constraint == GaussianConstraint(1, 0.25)
    assert found["gamma_s_bin_0"].constraint == PoissonConstraint(0.1**-2, 0.1**-2)
    assert len(parameters(top(STATISTICS + "<StatError/>"))) == 2


def test_mc_errors_are_added_before_the_luminosity_acts(top):
    path = top(STATISTICS, 'NormalizeByTheory="False"', signal=STATISTICS)
    assert parameters(path)["gamma_stat_sr_bin_1"].constraint.tau == pytest.approx(10 + 16)


def test_a_shape_factor_has_a_start_and_can_be_constant(top):
    path = top('<ShapeFactor Name="s" HistoName="wider" Const="True"/>' * 2)
    assert parameters(path)["gamma_s_bin_1"].fixed
    assert rates(path, mu=0) == pytest.approx([0.2 * 1800, 0.3 * 32])


def test_samples_share_the_shapesys_of_one_name(top):
    shape = '<ShapeSys Name="s" HistoName="{}"/>'
    path = top(shape.format("relative"), signal=shape.format("wider"))
    found = parameters(path)
    assert (found["gamma_s_bin_0"].constraint.sigma, found["gamma_s_bin_0"].high) == (0.2, 1.5)
    assert found["gamma_s_bin_1"].fixed
    assert "different errors" in hepinfer.load(path).spec.notes[0]


def test_functions_divide_integers_and_share_constrained_parameters(top):
    functions = '<Function Name="f" Expression="1/2+x[0]" Dependents="alpha_x[0,-3,3]"/>'
    functions += '<Function Name="unused" Expression="z" Dependents="z[1,0,3]"/>'
    path = top(OVERALL, functions=functions, factor="f", signal=FACTOR.replace('"k"', '"mu"'))
    found = parameters(path)
    assert sorted(found) == ["Lumi", "alpha_x", "mu"]
    assert (found["alpha_x"].constraint, found["alpha_x"].high) == (GaussianConstraint(), 3)
    assert rates(path) == pytest.approx([1800, 32])
    assert "'1/2' divides integers and is 0" in hepinfer.load(path).spec.notes[0]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"modifiers": OVERALL * 2}, "has it twice"),
        ({"modifiers": '<OveralSys Name="x"/>'}, "Did you mean 'OverallSys'"),
        ({"modifiers": '<OverallSys Name="x" High="1.1"/>'}, "<OverallSys x>: Low is missing"),
        ({"modifiers": '<ShapeSys Name="x" HistoName="relativ"/>'}, "Did you mean 'relative'"),
        ({"modifiers": "<StatError"}, "not valid XML"),
        ({"attributes": 'NormaliseByTheory="False"'}, "'NormaliseByTheory' is not supported"),
    ],
)
def test_bad_files_are_refused_with_their_place(top, parts, message):
    outcome = command("fit", top(**parts))
    assert outcome.status == 2
    assert message in outcome.err
    assert "channel.xml" in outcome.err


@pytest.mark.parametrize("case", reference_cases("histograms", lambda case: "minos" in case))
def test_roots_own_result(case):
    fit = hepinfer.fit(REAL / case["file"], measurement=case["measurement"], minos="SigXsecOverSM")
    found = fit.parameters[fit.poi]
    assert found.value == pytest.approx(case["poi_hat"], abs=1e-3)
    assert np.add(found.value, found.minos) == pytest.approx(
        np.add(case["poi_hat"], case["minos"]), abs=2e-4
    )
    # ROOT maps the range [0, 3] onto a sine, and reports the error shrunk by that map.
    slope = math.sqrt(found.value * (3 - found.value))
    assert slope * math.sin(found.error / slope) == pytest.approx(case["hesse"], abs=2e-4)


@pytest.mark.real_data
def test_every_public_measurement_fits():
    tops = [p for p in (REAL / "histfactory").rglob("*.xml") if "<Combination" in p.read_text()]
    assert len(tops) == 16
    assert all(hepinfer.fit(path).valid for path in tops)
