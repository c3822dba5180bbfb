"""``hepinfer init`` on the usual layouts of ROOT files."""

import hist
import numpy as np
import pytest
import uproot

from hepinfer.formats.analysis import read
from support import BUNDLED, command


def write(path, totals):
    with uproot.recreate(path) as file:
        for name, total in totals.items():
            file[name] = hist.Hist.new.Reg(2, 0, 2).Weight().fill(np.arange(total) % 2)
    return path


@pytest.fixture
def drafted(tmp_path):
    def draft(*arguments):
        outcome = command("init", *arguments, "-o", tmp_path / "new" / "a.yaml")
        assert outcome.status == 0, outcome.err
        return read(tmp_path / "new" / "a.yaml"), outcome.out

    return draft


def totals(spec):
    return {
        channel.name: [channel.observed.sum(), {s.name: s.nominal.sum() for s in channel.samples}]
        for channel in spec.channels
    }


def test_the_bundled_histograms(drafted):
    spec, printed = drafted(*sorted((BUNDLED / "histograms").glob("*.root")))
    written = read(BUNDLED / "histograms" / "analysis.yaml")
    assert list(totals(spec).values()) == list(totals(written).values())
    assert "jet_energy" in [parameter.name for parameter in spec.parameters]
    assert "sr/top_other_generator" in printed


@pytest.mark.parametrize("pattern", ["{c}/{s}", "{s}/{c}", "h_{c}_{s}", "{s}_{c}"])
def test_layouts_in_one_file(drafted, tmp_path, pattern):
    names = {
        pattern.format(c=channel, s=sample): total
        for channel in ("ee", "mm")
        for sample, total in {"data_obs": 10, "signal": 2, "top: $": 8, "total": 10}.items()
    }
    spec, _ = drafted(
        write(tmp_path / "in #1.root", {k.replace(":", ""): v for k, v in names.items()})
    )
    assert list(totals(spec).values()) == [[10, {"signal": 2, "top $": 8}]] * 2


def test_combine_names_and_alternative_masses(drafted, tmp_path):
    names = {"data_obs": 9, "ggH120": 2, "ggH125": 4, "qqH120": 2, "Z": 8}
    names |= {"Z_CMS_scaleUp": 10, "Z_CMS_scaleDown": 6, "Z_loneUp": 8}
    spec, printed = drafted(write(tmp_path / "in.root", names))
    assert totals(spec) == {"main": [9, {"ggH120": 2, "qqH120": 2, "Z": 8}]}
    assert spec.channels[0].samples[2].modifiers[0].up == 1.25
    assert "ggH125" in printed
    assert "lone" in printed


def test_one_file_for_each_sample(drafted, tmp_path):
    sizes = {"Data2017": 4, "Data2018": 6, "stop": 2, "top": 8}
    files = [write(tmp_path / f"{name}.root", {"met": n, "pt": n}) for name, n in sizes.items()]
    outcome = command("init", *files, "-o", tmp_path / "a.yaml")
    assert (outcome.status, "--signal" in outcome.err) == (2, True)
    spec, _ = drafted(*files, "--signal", "stop")
    assert totals(spec) == {"main": [10, {"stop": 2, "top": 8}]}


def test_ntuples(drafted):
    spec, printed = drafted(*sorted((BUNDLED / "ntuples").glob("*.root")))
    assert [sample.name for sample in spec.channels[0].samples] == ["drell_yan", "signal"]
    assert "variable is mass" in printed
    assert "genWeight" in printed


def test_data_alone_gives_a_bump_hunt(drafted):
    spec, _ = drafted(BUNDLED / "ntuples" / "data_A.root")
    assert (spec.pois, spec.search_over, len(spec.shape_channels)) == (("mu",), ("peak",), 1)


def test_an_existing_file_is_kept(tmp_path):
    (tmp_path / "a.yaml").write_text("mine")
    files = sorted((BUNDLED / "histograms").glob("*.root"))
    assert command("init", *files, "-o", tmp_path / "a.yaml").status == 2
    assert (tmp_path / "a.yaml").read_text() == "mine"
    assert command("init", *files, "-o", tmp_path / "a.yaml", "--force").status == 0
