"""Friends, leaf lists and other trees out of the ordinary. ROOT 6.38 gave the numbers."""

import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import hepinfer
from hepinfer.errors import InputError
from hepinfer.inputs.columns import read_columns
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.rootfile import RootFile
from hepinfer.inputs.tables.root import TreeTable
from support import SHARED, command

QUIRKS = Path(__file__).parent / "data" / "quirks.root"


def drawn(tree, expression, path=QUIRKS):
    return read_columns(Ntuple.of(path, tree), [expression]).values[expression].tolist()


def write(path, **trees):
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            columns = ak.Array(columns)
            file.mktree(name, {key: columns[key].type.content for key in columns.fields})
            file[name].extend({key: columns[key] for key in columns.fields})
    return path


def test_of_two_branches_with_one_name_the_first_is_read():
    assert drawn("twins", "x") == [1]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("fx", [0, 10, 1, 11, 2, 12, 3, 13]),
        ("fixed.fy[1]", [30, 31, 32, 33]),
        ("few", [1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 1, 2]),
        ("few[1][0]", [3, 3]),
        ("mixed.last", [0, 0.5, 1, 1.5]),
        ("vy", [-1, -1, -2, -1, -2, -3]),
        ("lists.n + m", [3, 3, 3, 3]),
    ],
)
def test_leaf_lists_with_arrays(expression, expected):
    assert drawn("lists", expression) == expected


def test_a_tree_from_before_trees_had_weights():
    with RootFile(QUIRKS) as file:
        tree = file.get("extra", "tree")
        del tree.members["fWeight"]
        assert TreeTable(tree, file, "extra").weight == 1


@pytest.mark.real_data
def test_a_tree_of_geant4():
    path = SHARED / "data" / "cases" / "geant4" / "uproot-issue-250.root"
    assert hepinfer.histogram(path, variable="Eabs", bins=(2, 0, 100)).values[0] == 970


def test_a_branch_that_uproot_fails_on_spares_the_others(tmp_path):
    path = write(tmp_path / "data.root", t={"mass": np.arange(100.0), "odd": np.zeros((100, 3))})
    with RootFile(path) as file:
        table = TreeTable(file.get("t", "tree"), file, "t")
        table.fields["odd"].members["fBranches"] = None
        with pytest.raises(InputError, match="branch 'odd'"):
            table.find("odd")
        assert table.find("mass").type_name == "number"


def test_leaf_lists_are_inspected_and_drafted(tmp_path):
    (lists,) = (entry for entry in hepinfer.inspect(QUIRKS).objects if entry.name == "lists")
    assert lists.details["branches"]["n"] == "number"
    arguments = "--only", "lists", "--variable", "fy", "-o", tmp_path / "a.yaml"
    assert command("init", QUIRKS, *arguments).status == 0


@pytest.mark.parametrize(
    ("expression", "step"),
    [("x", 1), ("events.x", 1), ("y", 10), ("extra.y", 10), ("down.x", -1), ("score + x", 101)],
)
def test_stored_friends(expression, step):
    assert drawn("events", expression) == [step, 2 * step, 3 * step, 4 * step]


@pytest.mark.parametrize(
    ("expression", "message"),
    [("z", "has 3 entries, but is a friend"), ("indexed.x", "has an index"), ("scor", "'score'")],
)
def test_friends_that_do_not_pair_entry_by_entry_are_refused(expression, message):
    with pytest.raises(InputError, match=message):
        drawn("events", expression)


def test_a_friends_file_is_needed_only_for_its_branches_and_never_read_stale(tmp_path):
    path = shutil.copy(QUIRKS, tmp_path)
    assert drawn("events", "y", path) == [10, 20, 30, 40]
    with pytest.raises(InputError, match=r"scores\.root: no such file"):
        drawn("events", "score", path)
    for score in (1.0, 2.0):
        write(tmp_path / "scores.root", scores={"score": [score] * 4})
        filled = hepinfer.histogram(path, tree="events", variable="x", weight="score", edges=[0, 9])
        assert filled.values == (4 * score,)


def test_given_friends_pair_up_with_the_files_of_a_chain(tmp_path):
    for number, x in enumerate(([0.5], [1.5, 1.5])):
        others = {"near": {"w": [2.0] * len(x)}, "far": {"w": [3.0] * len(x)}}
        write(tmp_path / f"events{number}.root", t={"x": x}, **others)
        write(tmp_path / f"bdt{number}.root", s={"bdt": np.add(x, 9)})
    files = tmp_path / "events*.root"
    arguments = ["histogram", files, "--tree", "t", "--variable", "x", "--bins", "2,0,2", "--json"]
    for friend, weight in (("near", 2), ("far", 3)):
        result = command(*arguments, "--friend", friend, "--weight", "w").json
        assert result["values"] == [weight, 2 * weight]
    friends = ["near", {"file": tmp_path / "bdt*.root"}]
    source = {"file": files, "tree": "t", "friends": friends, "weight": "w * s.bdt"}
    samples = {"b": {"source": source, "factor": "mu"}}
    channel = {"variable": "x", "bins": [0, 1, 2], "data": [19, 42], "samples": samples}
    (loaded,) = hepinfer.load({"channels": {"c": channel}}).spec.channels
    assert loaded.samples[0].nominal.tolist() == [19, 42]
    assert "one file for each" in command(*arguments, "--friend", tmp_path / "bdt0.root:s").err


def test_a_tree_with_another_cycle_in_root_is_noted_also_from_the_cache(tmp_path):
    with uproot.recreate(tmp_path / "e.root") as file:
        for size in (1, 2):
            file.mktree("t", {"x": float}).extend({"x": np.zeros(size)})
    for _ in range(2):
        filled = hepinfer.histogram(tmp_path / "e.root", variable="x", bins=(1, 0, 1))
        assert filled.values == (2,)
        assert "ROOT and Combine read t;1" in filled.notes[0]
