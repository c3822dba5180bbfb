import shutil

import hist
import numpy as np
import pytest
import uproot

from hepinfer.errors import InputError
from hepinfer.inputs import rootfile
from hepinfer.inputs.contents import describe_root_file
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.rootfile import RootFile, RootFiles
from support import BUNDLED, REAL

EDGES = [0.0, 1, 2, 4, 8, 9, 10]
SIMULATION = BUNDLED / "histograms" / "simulation.root"


def weighted(edges=EDGES):
    rng = np.random.default_rng(1)
    histogram = hist.Hist(hist.axis.Variable(edges), storage=hist.storage.Weight())
    return histogram.fill(rng.uniform(-2, 12, 500), weight=rng.normal(1, 1, 500))


def without_sumw2(values, total_squares):
    values = np.pad(values, 1).astype(np.float32)
    axis = uproot.writing.identify.to_TAxis("xaxis", "", len(values) - 2, 0, 1)
    sums = float(values.sum()), float(total_squares), 0.0, 0.0
    return uproot.writing.identify.to_TH1x("h", "", values, 1.0, *sums, np.zeros(0), axis)


@pytest.fixture
def stored(tmp_path):
    def store(histogram, **options):
        with uproot.recreate(tmp_path / "h.root") as file:
            file["a/b/h"] = histogram
        with RootFile(tmp_path / "h.root") as file:
            return file.histogram("a/b/h", **options)

    return store


def test_root_and_uhi_give_the_contents_errors_and_flow(stored):
    source = weighted()
    for histogram in (stored(source), Histogram.from_object(source)):
        assert histogram.values == pytest.approx(source.values())
        assert histogram.variances == pytest.approx(source.variances())
        assert histogram.edges.tolist() == EDGES
        assert histogram.underflow == pytest.approx(source[hist.underflow].value)
        assert histogram.overflow == pytest.approx(source[hist.overflow].value)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4)])
def test_more_dimensions_are_unrolled_and_fold_like_clipped_events(stored, shape):
    points = np.random.default_rng(2).uniform(-0.5, 1.5, (len(shape), 400))
    axes = [hist.axis.Regular(size, 0, 1) for size in shape]
    source, clipped = hist.Hist(*axes).fill(*points), hist.Hist(*axes).fill(*points.clip(0, 0.99))
    for histogram in (stored(source), Histogram.from_object(source)):
        assert histogram.edges is None
        assert histogram.values.tolist() == source.values().ravel().tolist()
        assert histogram.values.sum() + histogram.underflow + histogram.overflow == 400
        assert histogram.folded().values.tolist() == clipped.values().ravel().tolist()


@pytest.mark.parametrize(
    ("change", "edges"),
    [
        (lambda h: h.rebinned(2), [0, 2, 8, 10]),
        (lambda h: h.rebinned([1, 4, 9]), [1, 4, 9]),
        (lambda h: h.within(2, 9), [2, 4, 8, 9]),
        (lambda h: h.within(8, np.inf), [8, 9, 10]),
    ],
)
def test_rebinning_equals_filling_the_new_bins(change, edges):
    histogram, expected = change(Histogram.from_object(weighted())), weighted(edges)
    assert histogram.edges.tolist() == edges
    assert histogram.sums == pytest.approx(expected.values(flow=True))
    assert histogram.squares == pytest.approx(expected.variances(flow=True))


def test_bins_are_never_split_or_added_across_edges():
    histogram = Histogram.from_object(weighted())
    with pytest.raises(InputError, match="nearest edge is 4"):
        histogram.within(3.5, 9)
    with pytest.raises(InputError, match="groups of 4"):
        histogram.rebinned(4)
    with pytest.raises(InputError, match="edge 3 at 5 against 4"):
        histogram + Histogram.from_object(weighted([0, 1, 2, 5, 8, 9, 10]))


def test_edges_that_passed_through_single_precision_match():
    edges = np.linspace(70.1, 181.3, 38)
    one, other = (Histogram.from_arrays(np.ones(37), edges=e) for e in (edges, np.float32(edges)))
    assert (one + other).values.sum() == 74


def test_labelled_bins_are_never_added_by_position(stored):
    one, other = (hist.Hist(hist.axis.StrCategory(list(o))).fill(["a"]) for o in ("ab", "ba"))
    for convert in (Histogram.from_object, stored):
        with pytest.raises(InputError, match="labelled 'b' against 'a'"):
            convert(one) + convert(other)


def test_counts_without_sumw2_are_their_own_variance(stored):
    histogram = stored(without_sumw2([4, 0, 9], 13))
    assert (histogram.variances.tolist(), histogram.notes) == ([4, 0, 9], ())


def test_a_common_scale_without_sumw2_is_recovered(stored):
    histogram = stored(without_sumw2([0.4, 0, 0.9], 13 * 0.01))
    assert histogram.variances == pytest.approx([0.04, 0, 0.09])
    assert "scaled by 0.1" in histogram.notes[0]


def test_unknown_errors_are_pointed_out(stored):
    source = without_sumw2([0.45, 1.7], 2.15)
    scaled = hist.Hist(hist.axis.Regular(2, 0, 1)).fill([0.2, 0.7]) * 0.3
    for histogram in (stored(source), Histogram.from_object(scaled)):
        assert not histogram.variances.any()
        assert "no Sumw2" in histogram.notes[0]
    assert stored(source, root_errors=True).variances == pytest.approx([0.45, 1.7])


def test_profiles_and_invalid_contents_are_refused():
    with pytest.raises(InputError, match="profile"):
        Histogram.from_object(hist.Hist(hist.axis.Regular(2, 0, 1), storage=hist.storage.Mean()))
    with pytest.raises(InputError, match="bin 1 holds nan"):
        Histogram.from_object(np.array([1, np.nan]))


def test_the_newest_cycle_is_read_unless_one_is_named(tmp_path):
    path = tmp_path / "run 1:a.root"
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        for content in (1.0, 2.0):
            file["h"] = np.array([content]), np.array([0.0, 1])
    with RootFile(path) as file:
        assert [file.histogram(name).values[0] for name in ("h", "/h", "h;1")] == [2, 2, 1]
        assert file.classnames() == {"h": "TH1D"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sr/signl", "no histogram 'sr/signl'. Did you mean 'sr/signal'"),
        ("signal", "Did you mean 'sr/signal'"),
        ("sr", "is a TDirectory"),
        ("sr/signal/x", "has no histogram"),
        ("sr/signal;7", "has no histogram"),
    ],
)
def test_a_wrong_name_gets_the_nearest_ones(name, message):
    with RootFile(SIMULATION) as file, pytest.raises(InputError, match=message):
        file.histogram(name)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: b"", "not a ROOT file"),
        (lambda content: b"<html>Not found</html>", "not a ROOT file"),
        (lambda content: content[:100] + bytes(len(content) - 100), "cannot be read|has no"),
    ],
)
def test_damaged_files_are_named(tmp_path, damage, message):
    (tmp_path / "bad.root").write_bytes(damage(SIMULATION.read_bytes()))
    with pytest.raises(InputError, match=f"bad.root.*({message})"), RootFiles() as files:
        files[tmp_path / "bad.root"].histogram("sr/top")


def test_a_negative_format_version_means_a_short_header(tmp_path):
    content = SIMULATION.read_bytes()
    (tmp_path / "a.root").write_bytes(b"root" + (-937600).to_bytes(4, signed=True) + content[8:])
    with RootFile(tmp_path / "a.root") as file:
        assert file.histogram("sr/top").shape == (11,)


def test_a_missing_file_gets_its_neighbours():
    with pytest.raises(InputError, match=r"no such file. Did you mean 'simulation\.root'"):
        RootFile(SIMULATION.with_name("simulations.root"))


def test_urls_and_more_files_than_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(rootfile, "MAX_OPEN_FILES", 2)
    copies = [shutil.copy(SIMULATION, tmp_path / f"{index}.root") for index in range(3)]
    with RootFiles() as files:
        locations = [*copies, SIMULATION.as_uri(), *copies]
        sums = {files[location].histogram("sr/top").values.sum() for location in locations}
    assert len(sums) == 1
    assert len(files.locations) == 4


def test_contents_list_histograms_and_branches():
    assert "11 bins from 300 to 1200" in str(describe_root_file(SIMULATION))
    events, runs = describe_root_file(BUNDLED / "ntuples" / "signal.root").to_dict()["objects"]
    assert (events["details"]["entries"], runs["name"]) == (3000, "Runs")
    assert "Muon_pt" in events["details"]["branches"]


@pytest.mark.real_data
def test_every_public_histogram_reads_and_other_objects_are_refused():
    read = refused = 0
    for path in sorted((REAL / "root").glob("*.root")):
        with RootFile(path) as file:
            for name, classname in file.classnames().items():
                if classname.startswith("TH"):
                    expected = file.directory[name].values().ravel()
                    assert np.array_equal(file.histogram(name).values, expected)
                    read += 1
                elif classname.startswith(("TProfile", "TEfficiency", "TF1")):
                    with pytest.raises(InputError, match=f"is a {classname}"):
                        file.histogram(name)
                    refused += 1
    assert read > 200
    assert refused == 7
