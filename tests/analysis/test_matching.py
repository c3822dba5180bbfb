"""Labelled bins, entries in buffers and cycles, in every reader. ROOT 6.38 gave the numbers."""

import hist
import numpy as np
import pytest
import uproot

import hepinfer
from hepinfer.errors import InputError
from hepinfer.inputs.buffer import automatic_edges
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.matching import total
from hepinfer.inputs.rootfile import RootFile
from support import ROOT, command

QUIRKS = ROOT / "tests" / "ntuples" / "data" / "quirks.root"


def stored(name):
    with RootFile(QUIRKS) as file:
        return file.histogram(name)


def labelled(**counts):
    histogram = hist.Hist(hist.axis.StrCategory(list(counts), growth=True))
    histogram.view()[:] = list(counts.values())
    return histogram


def with_labels(values, labels):
    values = np.pad(np.array(values, float), 1)
    return Histogram(values, values, (np.arange(len(labels) + 1.0),), labels=(tuple(labels),))


def load(data, samples, blind=(), **keys):
    samples = {name: s if isinstance(s, dict) else {"source": s} for name, s in samples.items()}
    next(iter(samples.values()))["factor"] = "mu"
    channel = {"data": data, "samples": samples, "mc_statistics": False, **keys}
    channel["weighted_data"] = "counts"
    return hepinfer.load({"channels": {"c": channel}}, blind=blind).spec


def contents(spec):
    (channel,) = spec.channels
    return [channel.observed.tolist(), *(sample.nominal.tolist() for sample in channel.samples)]


def test_a_sum_is_that_of_th1_add():
    summed = total(map(stored, ["first", "second"]))
    assert summed.labels == (("ee", "mm", "em", "tt"),)
    assert summed.values.tolist() == [11, 33, 2, 7]
    assert summed.variances.tolist() == [101, 909, 4, 49]


def test_a_label_belongs_to_its_bin_whenever_it_was_set():
    assert stored("backwards").labels == (("ee", "mm", "em"),)


def test_axes_that_grew_to_other_lengths():
    samples = {name: f"{QUIRKS}:{name}" for name in ("few", "second", "none")}
    spec = load(f"{QUIRKS}:first", samples)
    assert contents(spec) == [[2, 30, 0, 10], [5, 0, 0, 0], [0, 3, 7, 1], [0, 0, 0, 0]]
    assert any("in the order em, mm, tt, ee" in note for note in spec.notes)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"range": [0, 2]}, [[1, 3], [10, 30]]),
        ({"bins": [0, 1, 4]}, [[1, 10], [10, 32]]),
        ({"rebin": 2}, [[4, 7], [40, 2]]),
    ],
)
def test_labels_are_matched_before_bins_are_chosen(keys, expected):
    arguments = f"{QUIRKS}:second", {"b": f"{QUIRKS}:first"}
    assert contents(load(*arguments, **keys)) == expected
    assert contents(load(*arguments, blind="c", **keys))[1] == expected[1]


def test_a_variation_without_labels_follows_its_nominal():
    systematics = {"x": {"up": [22, 10], "down": labelled(a=10, b=18), "morph": "linear"}}
    background = {"source": labelled(b=20, a=10), "systematics": systematics}
    spec = load(labelled(b=21, a=9), {"s": labelled(a=1, b=2), "b": background})
    assert contents(spec) == [[9, 21], [1, 2], [10, 20]]
    (variation,) = spec.channels[0].samples[1].modifiers
    assert (variation.up.tolist(), variation.down.tolist()) == ([10, 22], [10, 18])


@pytest.mark.parametrize("seed", range(10))
def test_growing_axes_sum_to_one_filled_with_all_events(seed):
    rng = np.random.default_rng(seed)

    def filled(kinds, runs, x):
        growing = hist.axis.StrCategory([], growth=True), hist.axis.IntCategory([], growth=True)
        histogram = hist.Hist(growing[0], hist.axis.Regular(3, 0, 1), growing[1])
        return Histogram.from_object(histogram.fill(kinds, x, runs))

    events = rng.choice(list("abcde"), 30), rng.integers(0, 4, 30), rng.uniform(-0.2, 1.2, 30)
    summed = total(filled(*(column[part] for column in events)) for part in np.s_[:1, 1:9, 9:])
    whole = filled(*events)
    assert summed.labels == whole.labels
    assert summed.sums.tolist() == whole.sums.tolist()


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (["a", "b", ""], ["b", "a", ""], [21, 12, 33]),
        (["a", "", ""], ["", "", "c"], [11, 22, 33]),
        (["a", "a", ""], ["a", "a", "b"], [11, 22, 33]),
    ],
)
def test_a_filled_bin_without_a_label_keeps_its_place(one, other, expected):
    summed = total([with_labels([1, 2, 3], one), with_labels([10, 20, 30], other)])
    assert summed.values.tolist() == expected


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (["a", "b", ""], ["a", "", "b"], "bin 1 is filled but has no label"),
        (["a", "b", ""], ["a", "B", ""], "some filled bins have no label"),
        (["a", "b", "a"], ["b", "a", "a"], "several bins have the label 'a'"),
        (["a", "b", "c"], ["A", "B", "C"], "no bin label in common"),
    ],
)
def test_bins_that_labels_do_not_pair_are_refused(one, other, message):
    with pytest.raises(InputError, match=message):
        total([with_labels([1, 2, 3], one), with_labels([1, 2, 3], other)])


def test_a_lacking_label_is_not_empty_if_the_overflow_is_filled():
    axes = (hist.axis.Integer(low, low + 3) for low in (0, 1))
    with pytest.raises(InputError, match="may be in its overflow"):
        total(Histogram.from_object(hist.Hist(axis).fill([0, 1, 2, 3])) for axis in axes)


CARD = """shapes * * in.root $PROCESS $PROCESS_$SYSTEMATIC
bin c
observation -1
bin c c
process s b
process 0 1
rate -1 -1
x shape - 1
"""
TOP = """<Combination OutputFilePrefix="out"><Input>channel.xml</Input>
<Measurement Name="m" Lumi="1" LumiRelErr="0"><POI>mu</POI></Measurement></Combination>"""
CHANNEL = """<Channel Name="c" InputFile="in.root"><Data HistoName="data_obs"/>
<Sample Name="s" HistoName="s"><NormFactor Name="mu" Val="1" Low="0" High="3"/></Sample>
<Sample Name="b" HistoName="b"><HistoSys Name="x" HistoNameHigh="b_xUp" HistoNameLow="b_xDown"/>
</Sample></Channel>"""
ANALYSIS = """channels:
  c:
    data: in.root:data_obs
    mc_statistics: false
    samples:
      s: {source: "in.root:s", factor: mu}
      b:
        source: in.root:b
        systematics: {x: {up: "in.root:b_xUp", down: "in.root:b_xDown"}}
"""
MODELS = {"card.txt": CARD, "top.xml": TOP, "analysis.yaml": ANALYSIS}


def model_of(folder, name, histograms):
    for file, text in {**MODELS, "channel.xml": CHANNEL}.items():
        (folder / file).write_text(text)
    with uproot.recreate(folder / "in.root") as file:
        for key, histogram in histograms:
            file[key] = histogram
    return hepinfer.load(folder / name).spec


@pytest.mark.parametrize("name", MODELS)
def test_every_format_matches_by_label(tmp_path, name):
    histograms = {
        "data_obs": labelled(c=31, a=11, b=19),
        "s": labelled(a=1, b=2),
        "b": labelled(b=20, c=30, a=10),
        "b_xUp": (np.array([21.0, 30, 9]), np.arange(4.0)),
        "b_xDown": labelled(a=11, c=30, b=19),
    }
    spec = model_of(tmp_path, name, histograms.items())
    assert contents(spec) == [[11, 19, 31], [1, 2, 0], [10, 20, 30]]
    variation = spec.channels[0].samples[1].modifiers[-1]
    assert (variation.up.tolist(), variation.down.tolist()) == ([9, 21, 30], [11, 19, 30])
    assert any("matched by label" in note for note in spec.notes)


def test_a_draft_keeps_samples_with_fewer_labels(tmp_path):
    with uproot.recreate(tmp_path / "in.root") as file:
        file["data"] = labelled(a=3, b=4)
        file["signal"] = labelled(b=1)
        file["top"] = labelled(b=4, a=2)
    assert command("init", tmp_path / "in.root", "-o", tmp_path / "a.yaml").status == 0
    assert contents(hepinfer.load(tmp_path / "a.yaml").spec) == [[4, 3], [1, 0], [4, 2]]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("older", [10, 20])
def test_every_format_says_when_root_would_read_another_cycle(tmp_path, name, older):
    counts = [("b", older), ("b", 20), ("data_obs", 21), ("s", 1), ("b_xUp", 22), ("b_xDown", 18)]
    histograms = [(key, (np.array([float(n)]), np.arange(2.0))) for key, n in counts]
    spec = model_of(tmp_path, name, histograms)
    assert contents(spec)[2] == [20]
    for notes in (spec.notes, hepinfer.inspect(tmp_path / "in.root").notes):
        assert any("ROOT and Combine read b;1" in note for note in notes) == (older != 20)


def test_cycles_that_root_wrote_need_no_note():
    with RootFile(QUIRKS) as file:
        assert file.histogram("cycles").values.tolist() == [1, 2, 0, 1]
        assert file.notes == ()


@pytest.mark.parametrize(
    ("name", "sums", "weight", "ends"),
    [
        ("buffered", [2, 2, 4, 0, 2, 2], 2, [0, 4]),
        ("emptied", [2, 2, 4, 0, 2, 2], 2, [0, 4]),
        ("counted", [1, 1, 2, 0, 1, 1], 1, [0, 4]),
        ("extending", [0, 2, 8, 2, 0, 0], 2, [-4, 12]),
        ("automatic", [0, 2, 0, 4, 2, 0, 0, 2, 0, 0, 2, 0], 2, [-1, 6]),
    ],
)
def test_entries_in_a_buffer_count_once(name, sums, weight, ends):
    with uproot.open(QUIRKS) as file:
        for histogram in (stored(name), Histogram.from_object(file[name])):
            assert histogram.sums.tolist() == sums
            assert histogram.squares.tolist() == [weight * content for content in sums]
            assert histogram.edges[[0, -1]].tolist() == ends


@pytest.mark.parametrize("name", ["first", "buffered", "automatic", "plane"])
def test_pyroots_objects_read_as_the_file_does(name):
    file = pytest.importorskip("ROOT").TFile(str(QUIRKS))
    histogram = Histogram.from_object(file.Get(name))
    assert histogram.sums.tolist() == stored(name).sums.tolist()
    assert histogram.labels == stored(name).labels


def test_a_buffer_of_two_dimensions():
    assert stored("plane").values.tolist() == [0, 0, 1, 2, 0, 0]


@pytest.mark.parametrize(
    ("bins", "values", "ends"),
    [
        (10, [0.13, 5.7], [0, 6]),
        (10, [1, 2, 3], [0.98, 3.02]),
        (100, [91, 125.3, 300], [75, 320]),
        (40, [-3.3, 2.1], [-3.8, 2.6]),
        (4, [-7, -1.5], [-7.055, -1.445]),
        (20, [5], [3.8, 6.2]),
        (1, [2, 9], [0, 10]),
        (50, [0, 100], [-1, 110]),
    ],
)
def test_an_automatic_range_is_roots(bins, values, ends):
    assert automatic_edges(np.array(values, float), bins)[[0, -1]] == pytest.approx(ends)


def test_an_automatic_range_gives_way_to_the_channels_bins():
    sample = {"source": {"file": QUIRKS, "histogram": "automatic", "scale": 0.5}}
    assert contents(load(f"{QUIRKS}:counted", {"b": sample})) == [[1, 2, 0, 1]] * 2
    assert contents(load([1, 3], {"b": sample}, bins=[0.1, 0.9, 3.6])) == [[1, 3]] * 2
