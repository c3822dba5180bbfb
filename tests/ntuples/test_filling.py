"""Files of every format, the cache, threads and the command."""

import io
import os
import sys
import tracemalloc

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow
import pytest
import uproot

import hepinfer
from hepinfer.api.histogramming import histogram
from hepinfer.errors import InputError
from hepinfer.inputs import fill_cache, filling
from hepinfer.inputs.columns import read_columns
from hepinfer.inputs.filling import Request, fill
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tables import root
from hepinfer.inputs.writing import write_templates
from support import BUNDLED, command

RNG = np.random.default_rng(1)
COUNTS = RNG.poisson(2, 3000)
EVENTS = ak.Array(
    {
        "x": RNG.normal(size=3000),
        "w": RNG.normal(1, 1, 3000),
        "pt": ak.unflatten(RNG.exponential(1, COUNTS.sum()), COUNTS),
    }
)
EDGES = [0.1, 0.2, 0.5, 1, 3]


def write_tree(path, columns, baskets=1):
    columns = ak.Array(columns)
    with uproot.recreate(path, compression=uproot.ZLIB(1)) as file:
        file.mktree("t", {name: columns[name].type.content for name in columns.fields})
        for part in np.array_split(np.arange(len(columns)), baskets):
            file["t"].extend({name: columns[name][part] for name in columns.fields})
    return path


def saved(kind, folder):
    if kind == "ttree":
        return write_tree(folder / "e.root", EVENTS, baskets=7)
    if kind == "glob":
        for number in range(10):
            write_tree(folder / f"e{number}.root", EVENTS[300 * number : 300 * (number + 1)])
        return [folder / "e*.root", folder / "e3.root"]
    if kind == "url":
        saved("glob", folder)
        return f"{folder.as_uri()}/e*.root"
    if kind == "rntuple":
        with uproot.recreate(folder / "e.root") as file:
            file.mkrntuple("t", EVENTS[:1000]).extend(EVENTS[1000:])
        return folder / "e.root"
    if kind == "parquet":
        ak.to_parquet(EVENTS, folder / "e.parquet", row_group_size=700)
        return folder / "e.parquet"
    lists = {name: EVENTS[name].tolist() for name in EVENTS.fields}
    return {"awkward": EVENTS, "lists": lists, "frame": pd.DataFrame(lists)}.get(
        kind, pyarrow.table(lists)
    )


@pytest.mark.parametrize(
    "kind", ["ttree", "glob", "url", "rntuple", "parquet", "awkward", "lists", "frame", "arrow"]
)
def test_every_format_gives_numpys_histogram(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(root, "CHUNK_ENTRIES", 500)
    ntuple = Ntuple.of(saved(kind, tmp_path))
    requests = [
        Request(ntuple, "pt", EDGES, "x>0 && Entry$%7!=0", "w"),
        Request.total(ntuple, "w/Entries$"),
        Request.total(ntuple, None),
    ]
    filled, mean, count = fill(requests, cache=False, workers=1)
    kept = EVENTS[(EVENTS.x > 0) & (np.arange(3000) % 7 != 0)]
    pt, weights = (ak.ravel(part).to_numpy() for part in ak.broadcast_arrays(kept.pt, kept.w))
    np.testing.assert_allclose(filled.values, np.histogram(pt, EDGES, weights=weights)[0])
    np.testing.assert_allclose(filled.variances, np.histogram(pt, EDGES, weights=weights**2)[0])
    assert filled.overflow == pytest.approx(weights[pt >= 3].sum())
    assert mean.values[0] == pytest.approx(ak.mean(EVENTS.w))
    assert count.values[0] == 3000
    assert fill(requests, cache=False, workers=2)[0].sums.tolist() == filled.sums.tolist()
    columns = read_columns(ntuple, ["pt"], "x>0 && Entry$%7!=0", "w")
    assert columns.values["pt"].tolist() == pt.tolist()
    assert columns.weights.tolist() == weights.tolist()


@pytest.mark.parametrize("on_disk", [False, True])
def test_nullable_and_categorical_columns_of_a_frame(tmp_path, on_disk):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], dtype="Int64"),
            "kind": pd.Categorical(["b", "a", "b"]),
            "name": ["x", None, "y"],
            "other": pd.date_range("2020", periods=3),
        }
    )
    if on_disk:
        frame.to_parquet(frame := tmp_path / "frame.parquet")
    columns = read_columns(Ntuple.of(frame), ["n", "kind", "name"], 'kind=="b"').values
    assert [column.tolist() for column in columns.values()] == [[1, 3], ["b", "b"], ["x", "y"]]
    for name in ("n", "name"):
        with pytest.raises(InputError, match=f"entry 1: the value of '{name}' is missing"):
            read_columns(Ntuple.of(frame), [name])
    with pytest.raises(InputError, match=r"'other' holds .* not numbers"):
        read_columns(Ntuple.of(frame), ["other"])


def test_bins_hold_their_lower_edge_and_infinities_flow():
    result = histogram(
        {"x": [0.0, 1.0, 2.0, np.inf, -np.inf, np.nan]}, variable="x", edges=[0, 1, 2]
    )
    assert (result.underflow, *result.values, result.overflow) == (1, 1, 1, 3)


@pytest.fixture
def passes(monkeypatch):
    """The number of histograms in each pass over a file."""
    sizes, tally = [], filling.tally
    monkeypatch.setattr(filling, "tally", lambda *a: sizes.append(len(a[2])) or tally(*a))
    return sizes


def test_one_pass_fills_everything_and_then_only_what_is_new(tmp_path, passes):
    path = write_tree(tmp_path / "e.root", EVENTS)
    requests = [Request(Ntuple.of(path), text, EDGES) for text in ("x", "pt", "log(x)", "x")]
    first = fill(requests[:3])
    again = fill([*requests, Request(Ntuple.of(path), "x", EDGES, weight="w")])
    assert passes == [3, 1]
    assert again[2].notes == first[2].notes != ()
    assert again[2].sums.tolist() == first[2].sums.tolist()


@pytest.mark.parametrize("end_bytes", [2, 2**22])
def test_a_change_that_keeps_size_and_time_is_never_served_stale(tmp_path, monkeypatch, end_bytes):
    monkeypatch.setattr(fill_cache, "END_BYTES", end_bytes)
    path = tmp_path / "e.csv"
    for value in (1, 2, 3):
        path.write_text(f"x\n1\n{value}\n1\n")
        os.utime(path, (1e9, 1e9))
        assert histogram(path, variable="0", weight="x", bins=(1, 0, 1)).values == (2 + value,)


def test_a_large_file_is_cached_by_its_status_once_settled(tmp_path, monkeypatch, passes):
    monkeypatch.setattr(fill_cache, "END_BYTES", 2)
    monkeypatch.setattr(fill_cache, "SETTLING_SECONDS", -1)
    path = tmp_path / "e.csv"
    for value in (1, 2):
        (tmp_path / "new").write_text(f"x\n1\n{value}\n1\n")
        (tmp_path / "new").replace(path)
        for _ in range(2):
            assert histogram(path, variable="0", weight="x", bins=(1, 0, 1)).values == (2 + value,)
    assert passes == [1, 1]


def test_entry_numbers_follow_the_chain_and_not_the_cache(tmp_path):
    a, b = (write_tree(tmp_path / name, {"x": [1.0, 2.0]}) for name in ("a.root", "b.root"))
    assert histogram(b, variable="Entry$", bins=(2, 0, 4)).values == (2, 0)
    assert histogram([a, b], variable="Entry$", bins=(2, 0, 4)).values == (2, 2)


def test_a_damaged_or_unwritable_cache_is_passed_over(tmp_path, monkeypatch):
    path = write_tree(tmp_path / "e.root", {"x": [0.5]})
    for cache in (tmp_path / "cache", tmp_path / "cache", path):
        monkeypatch.setenv("HEPINFER_CACHE", str(cache))
        assert histogram(path, variable="x", bins=(1, 0, 1)).values == (1,)
        (stored,) = tmp_path.glob("cache/histograms/*.npz")
        stored.write_bytes(stored.read_bytes().replace(np.float64(1).tobytes(), b"12345678"))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("damage", ["truncated", "basket", "branch", "empty"])
def test_a_bad_file_in_a_list_stops_the_run_and_is_named(tmp_path, damage, workers):
    files, bad = saved("glob", tmp_path), tmp_path / "e6.root"
    content = bad.read_bytes()
    with uproot.open(bad) as file:
        middle = int(file["t/pt"].member("fBasketSeek")[0]) + 500
    broken = {
        "truncated": content[:-99],
        "basket": content[:middle] + bytes(99) + content[middle + 99 :],
    }
    bad.write_bytes(broken.get(damage, b""))
    if damage == "branch":
        write_tree(bad, {"x": [1.0]})
    with pytest.raises(InputError, match=r"e6\.root"):
        histogram(files, variable="pt", edges=EDGES, workers=workers)


def test_memory_does_not_grow_with_the_events(tmp_path, monkeypatch):
    monkeypatch.setattr(root, "CHUNK_ENTRIES", 50_000)
    path = write_tree(tmp_path / "e.root", {"x": np.zeros(6_000_000)}, baskets=120)
    histogram({"x": [0]}, variable="x", bins=(1, 0, 1))
    tracemalloc.start()
    result = histogram(path, variable="x*x+x", bins=(1, 0, 1), cache=False, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.values == (6e6,)
    assert peak < 6e6 * 8


def test_progress_shows_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr("hepinfer.parallel.progress.QUIET_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    for terminal in (False, True):
        stream = io.StringIO()
        stream.isatty = lambda answer=terminal: answer
        monkeypatch.setattr(sys, "stderr", stream)
        histogram(EVENTS, variable="x", edges=EDGES)
        assert ("Filling histograms" in stream.getvalue()) == terminal


def test_the_command_prints_json_and_adds_to_a_root_file(tmp_path):
    path = write_tree(
        tmp_path / "e.root", {"x": [-3.0, -0.5, 0.5, 0.5, 9], "w": [1.0, 2, 3, -1, 4]}
    )
    arguments = ["histogram", path, "--tree", "t", "--variable", "x", "--weight", "w"]
    result = command(*arguments, "--bins", "2,-1,1", "--json", "-o", path, "--name", "a/h").json
    assert (result["values"], result["variances"]) == ([2, 2], [4, 10])
    assert (result["underflow"], result["overflow"]) == (1, 4)
    assert "-1 to 0" in command(*arguments, "--edges", "-1,0,5", "-o", path).out
    with uproot.open(path) as file:
        assert file["t"].num_entries == 5
        assert file["a/h"].variances(flow=True).tolist() == [1, 4, 10, 16]
        assert file["histogram"].axis().edges().tolist() == [-1, 0, 5]
    assert "is a TTree" in command(*arguments, "--bins", "1,0,1", "-o", path, "--name", "t").err


def test_the_result_saves_and_converts(tmp_path):
    result = histogram(EVENTS, variable="x", weight="w", edges=EDGES)
    result.save(tmp_path / "h.json")
    assert hepinfer.load_result(tmp_path / "h.json") == result
    assert result.to_hist().sum(flow=True).variance == pytest.approx(ak.sum(EVENTS.w**2))


def test_a_models_templates_are_written(tmp_path):
    spec = hepinfer.load(BUNDLED / "ntuples" / "analysis.yaml").spec
    write_templates(spec, tmp_path / "out.root")
    (channel,) = spec.channels
    with uproot.open(tmp_path / "out.root") as file:
        assert file["dimuon/data"].values().tolist() == channel.observed.tolist()
        assert "dimuon/signal_muon_scaleUp" in file
        for sample in channel.samples:
            np.testing.assert_allclose(file[f"dimuon/{sample.name}"].errors(), sample.errors)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--bins", "0,0,1"], "whole N"),
        (["--bins", "2,1,0"], "LO below HI"),
        (["--bins", "2,0,inf"], "LO below HI"),
        (["--bins", "1e12,0,1"], "whole N"),
        (["--bins", "a"], "not numbers"),
        (["--edges", "1,1"], "do not increase"),
        (["--edges", "1"], "two or more"),
        ([], "Give the binning"),
        (["--bins", "1,0,1", "--tree", "Event"], "Did you mean 'Events'"),
        (["--bins", "1,0,1"], "holds the trees Events, Runs"),
        (["--bins", "1,0,1", "none*.root"], "no file matches"),
        (["--bins", "1,0,1", "--tree", "Events", "-o", "h.txt"], "End the name in .root"),
    ],
)
def test_the_command_refuses_bad_input(arguments, message):
    path = BUNDLED / "ntuples" / "signal.root"
    status, out, err = command("histogram", path, "--variable", "mass", *arguments)
    assert (status, out) == (2, "")
    assert message in err
