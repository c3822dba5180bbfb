import gzip
import json
import warnings

import numpy as np
import pytest

import hepinfer
from support import REAL, command, reference_cases
from workspaces import (
    MU,
    histosys,
    modifier,
    normsys,
    random_workspace,
    scattered,
    simple,
    workspace,
)

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import pyhf

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:(pyhf|jsonschema).*")


def pyhf_log_likelihood(spec, model, points):
    theirs = pyhf.Workspace(spec).model()
    names = [name if name in model.names else f"{name}[0]" for name in theirs.config.par_names]
    data = pyhf.Workspace(spec).data(theirs)
    return [
        theirs.logpdf(point[[model.index(name) for name in names]], data)[0] for point in points
    ]


@pytest.mark.parametrize("kind", ["staterror", "shapesys"])
def test_fixed_false_frees_a_bin_without_error_as_in_pyhf(kind):
    spec = simple([3, 9], [25, 18], [40, 29], modifier(kind, "g", [0.0, 2.0]))
    spec["measurements"][0]["config"]["parameters"] = [{"name": "g", "fixed": False}]
    model = hepinfer.load(spec)
    assert not any(pyhf.Workspace(spec).model().config.suggested_fixed())
    assert model.free.all()
    assert "frees all bins of 'g'" in model.spec.notes[0]
    points = scattered(model, np.random.default_rng(0), 3)
    assert model.log_likelihood(points) == pytest.approx(pyhf_log_likelihood(spec, model, points))


def test_of_two_measurements_with_one_name_the_first_holds():
    spec = configured()
    spec["measurements"] += configured({"name": "k", "fixed": True})["measurements"]
    assert hepinfer.load(spec).free.all()


@pytest.mark.parametrize("seed", range(25))
def test_likelihood_equals_pyhfs(seed):
    spec = random_workspace(seed)
    model = hepinfer.load(spec)
    points = scattered(model, np.random.default_rng(seed), 5)
    assert model.log_likelihood(points) == pytest.approx(
        pyhf_log_likelihood(spec, model, points), rel=0, abs=1e-9
    )


def test_bins_without_yield_or_error_keep_pyhfs_placeholders():
    spec = simple(
        [1, 1, 1],
        [0, 1, 4],
        [1, 2, 3],
        modifier("staterror", "stat", [0.1, 0.1, 0.0]),
        modifier("shapesys", "shape", [0.1, 0.0, 0.5]),
    )
    model = hepinfer.load(spec)
    assert [p.name for p in model.parameters if p.fixed] == [
        "stat[0]",
        "stat[2]",
        "shape[0]",
        "shape[1]",
    ]
    assert model.log_likelihood(model.start) == pytest.approx(
        pyhf_log_likelihood(spec, model, [model.start]), abs=1e-9
    )
    assert hepinfer.fit(model).valid


@pytest.mark.parametrize("seed", range(3))
def test_limit_is_where_pyhfs_cls_is_five_percent(seed):
    spec = random_workspace(seed)
    found = hepinfer.limit(spec, method="asymptotic")
    theirs = pyhf.Workspace(spec).model()
    data = pyhf.Workspace(spec).data(theirs)
    assert pyhf.infer.hypotest(found.limit, data, theirs) == pytest.approx(0.05, rel=5e-3)


@pytest.mark.parametrize("case", reference_cases("workspaces"))
def test_published_workspaces(case):
    model = hepinfer.load(REAL / "workspaces" / case["file"])
    tolerance = case["tolerance"]
    fit = hepinfer.fit(model)
    assert fit.valid
    assert len(fit.parameters) == case["parameters"]
    assert case["twice_nll"] - 1e-3 < fit.twice_nll < case["twice_nll"] + 1e-6
    assert fit.parameters[fit.poi].value == pytest.approx(case["poi_hat"], rel=tolerance, abs=1e-6)
    if "z_asymptotic" in case:
        z = hepinfer.significance(model, method="asymptotic").z
        assert z == pytest.approx(case["z_asymptotic"], rel=tolerance, abs=1e-6)
    if "limit" in case:
        found = hepinfer.limit(model, method="asymptotic")
        assert found.limit == pytest.approx(case["limit"], rel=tolerance)
        assert found.expected == pytest.approx(case["expected_limits"], rel=tolerance)
        assert found.diagnostics["cls_at_1"] == pytest.approx(case["cls_at_1"], rel=tolerance)


def signal_patch(events):
    sample = {"name": "signal", "data": [events], "modifiers": [MU]}
    return [{"op": "add", "path": "/channels/0/samples/0", "value": sample}]


@pytest.fixture
def patchset(tmp_path):
    background = workspace({"sr": ([12], {"background": ([10], [normsys("a", 1.1, 0.9)])})})
    patches = [
        {"metadata": {"name": f"s{s}", "values": [s]}, "patch": signal_patch(s)}
        for s in (2.0, 20.0, 0.0)
    ]
    metadata = {"labels": ["events"], "digests": {"sha256": pyhf.utils.digest(background)}}
    (tmp_path / "background.json").write_text(json.dumps(background))
    (tmp_path / "signals.json.gz").write_bytes(
        gzip.compress(json.dumps({"metadata": metadata, "patches": patches}).encode())
    )
    return tmp_path / "background.json", tmp_path / "signals.json.gz"


def test_a_patchset_gives_a_table_of_limits(patchset):
    background, signals = patchset
    arguments = ("limit", background, "--patch", signals, "--method", "asymptotic", "--json")
    grid = command(*arguments).json
    assert grid["limits"]["s2.0"]["limit"] == pytest.approx(10 * grid["limits"]["s20.0"]["limit"])
    assert list(grid["failures"]) == ["s0.0"]
    assert (
        command(*arguments, "--patch-name", "s2.0").json["limit"] == grid["limits"]["s2.0"]["limit"]
    )
    plain = hepinfer.limit(background, patch=[signal_patch(2.0)], method="asymptotic")
    assert plain.limit == grid["limits"]["s2.0"]["limit"]


def test_a_patchset_for_another_workspace_is_refused(patchset):
    background, signals = patchset
    with pytest.raises(hepinfer.InputError, match=r"Did you mean 's2\.0'"):
        hepinfer.load(background, patch=signals, patch_name="s2")
    background.write_text(background.read_text().replace("1.1", "1.2"))
    with pytest.raises(hepinfer.InputError, match="another workspace"):
        hepinfer.load(background, patch=signals, patch_name="s2.0")


@pytest.mark.real_data
def test_the_published_patchset_applies():
    folder = REAL / "workspaces"
    grid = hepinfer.limit(
        folder / "erjr_background.json", patch=folder / "erjr_patchset.json.gz", method="asymptotic"
    )
    assert len(grid.limits) > 20
    assert not grid.failures


def test_measurements_are_chosen_by_name():
    spec = simple([5], [10], [18], normsys("a", 1.2, 0.8))
    spec["measurements"].append(
        {"name": "frozen", "config": {"poi": "mu", "parameters": [{"name": "a", "fixed": True}]}}
    )
    assert hepinfer.fit(spec, measurement="frozen").parameters["mu"].error == pytest.approx(
        18**0.5 / 5
    )
    assert "first of" in hepinfer.fit(spec).notes[0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (simple([1, 0], [5, 0], [5, 1]), "'sr', bin 1.*no sample predicts"),
        (simple([1, 0.1], [5, -0.3], [5, 0]), "'sr', bin 1.*negative yield"),
        (simple([1], [5], [5], normsys("empty", 2, 0)), "systematic 'empty'"),
        (simple([1], [5], [-1]), "data is negative"),
        (simple([1], [5, 3], [5]), "'background'.*2 bins"),
        (simple([1], [5], [5], histosys("a", [float("nan")], [1])), "'a' is not finite"),
        (simple([1], [5], [5], modifier("normsis", "a")), "Did you mean 'normsys'"),
        (
            simple([1], [5], [5], modifier("normsys", "a", {"hi": 1})),
            "'background'.*'lo' is missing",
        ),
        (simple([1], [5], [5], modifier("normsys", "mu", {"hi": 1, "lo": 1})), "share its name"),
        (simple([1], [5], [5], modifier("lumi", "lumi")), "'lumi' needs"),
        (simple([1], [5], [5]) | {"observations": [{"name": "SR"}]}, "Did you mean 'SR'"),
        (
            simple(*[[1] * 300] * 3, *(modifier("shapefactor", f"f{i}") for i in range(70))),
            "'background': the model passes the limit",
        ),
        ({"channels": [], "observations": 3}, "wrong form"),
    ],
)
def test_bad_workspaces_are_refused_by_name(spec, message):
    with pytest.raises(hepinfer.InputError, match=message):
        hepinfer.load(spec)


@pytest.mark.parametrize("seed", range(8))
def test_export_keeps_the_likelihood(seed, tmp_path):
    model = hepinfer.load(random_workspace(seed))
    exported = hepinfer.export(model, tmp_path / "out.json.gz")
    copy = hepinfer.load(tmp_path / "out.json.gz")
    assert sorted(copy.names) == sorted(model.names)
    points = scattered(model, np.random.default_rng(seed), 3)
    assert pyhf_log_likelihood(exported, model, points) == pytest.approx(
        model.log_likelihood(points)
    )


@pytest.mark.parametrize(
    "options", [{"control": 7, "tau": 2}, {"background": 3, "background_error": 1}]
)
def test_counting_experiments_export(options):
    exported = hepinfer.export(None, observed=9, **options)
    pyhf.Workspace(exported)
    direct = hepinfer.limit(observed=9, method="asymptotic", **options).limit
    assert hepinfer.limit(exported, method="asymptotic").limit == pytest.approx(direct)


def test_an_export_that_would_change_the_model_is_refused():
    with pytest.raises(hepinfer.InputError, match="Combine's interpolation"):
        hepinfer.export(None, observed=3, background=3, background_error=1, constraint="lognormal")


def configured(*settings):
    errors = [modifier("staterror", "stat", [2, 3]), modifier("shapesys", "side", [4, 1])]
    factors = [normsys("a", 1.1, 0.85), modifier("normfactor", "k")]
    spec = simple([3, 9], [25, 18], [30, 29], *errors, *factors)
    spec["measurements"][0]["config"]["parameters"] = list(settings)
    return spec


@pytest.mark.parametrize(
    "setting",
    [
        {"name": "a", "auxdata": [0.7], "inits": [0.2], "bounds": [[-0.1, 0.3]]},
        {"name": "a", "fixed": True, "inits": [1.3]},
        {"name": "side", "auxdata": [50, 300], "factors": [45, 320]},
        {"name": "side", "fixed": True, "inits": [1.1, 0.9]},
        {"name": "stat", "sigmas": [0.1, 0.2], "auxdata": [1.1, 0.9]},
        {"name": "k", "bounds": [[0, 0.9]], "inits": [0.5]},
    ],
)
def test_settings_give_pyhfs_fit_and_survive_export(setting):
    spec = configured(setting)
    ours = hepinfer.fit(spec)
    assert ours.valid
    for form in map(pyhf.Workspace, (spec, hepinfer.export(spec))):
        model = form.model()
        best, value = pyhf.infer.mle.fit(form.data(model), model, return_fitted_val=True)
        assert ours.twice_nll == pytest.approx(value, abs=1e-4)
        assert ours.parameters["mu"].value == pytest.approx(best[model.config.poi_index], abs=0.01)


@pytest.mark.parametrize(
    "setting",
    [
        {"name": "stat", "sigmas": [0, 0.2]},
        {"name": "side", "factors": [-1, 3]},
        {"name": "side", "auxdata": [-1, 3]},
        {"name": "a", "auxdata": [float("nan")]},
        {"name": "k", "fixed": "false"},
    ],
)
def test_impossible_settings_are_refused(setting):
    with pytest.raises(hepinfer.InputError, match=f"Parameter '{setting['name']}'"):
        hepinfer.load(configured(setting))


def test_a_parameter_without_room_is_fixed():
    fits = [configured({"name": "k"} | how) for how in ({"bounds": [[1, 1]]}, {"fixed": True})]
    assert hepinfer.fit(fits[0]).twice_nll == hepinfer.fit(fits[1]).twice_nll


def test_patches_and_patchsets_from_python():
    patch = [{"op": "replace", "path": "/observations/0/data/0", "value": 9}]
    patchset = {"patches": [{"metadata": {"name": "nine"}, "patch": patch}]}
    for options in ({"patch": patch}, {"patch": patchset, "patch_name": "nine"}):
        assert hepinfer.load(simple([1], [5], [5]), **options).spec.channels[0].observed == [9]


def test_a_patch_cannot_fill_the_memory():
    spec = simple([1], [5], [5]) | {"version": ["x" * 2**20]}
    with pytest.raises(hepinfer.InputError, match="copies more than"):
        hepinfer.load(spec, patch=[[{"op": "copy", "from": "/version", "path": "/version/-"}] * 60])


def test_a_setting_that_reaches_nothing_is_pointed_out():
    assert "'kk'" in hepinfer.load(configured({"name": "kk", "fixed": True})).spec.notes[0]
