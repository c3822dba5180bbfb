"""Branches that uproot alone would misread, in a file that ROOT 6.38 wrote."""

from pathlib import Path

import pytest
import uproot

from hepinfer.errors import InputError
from hepinfer.inputs.columns import read_columns
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tables import packed

FILE = Path(__file__).parent / "data" / "packed.root"
COARSEST_STEP = 10 / 2**12
SINGLE = [1] * 4
VARYING = [0, 1, 2, 3]
LENGTHS = {
    **dict.fromkeys(("d", "d_range", "d_short", "d_long", "d_none", "d_turn"), SINGLE),
    **dict.fromkeys(("f", "f_long"), SINGLE),
    **dict.fromkeys(("hit.plain", "hit.phi", "hit.energy", "hit.wide", "hit.time"), SINGLE),
    **dict.fromkeys(("d_fixed", "f_fixed", "hit.cov"), [3] * 4),
    **dict.fromkeys(("d_varying", "d_varying_short", "f_varying"), VARYING),
    "d_matrix": [6] * 4,
}


def drawn(tree, expression):
    return read_columns(Ntuple.of(FILE, tree), [expression]).values[expression].tolist()


@pytest.mark.parametrize("branch", LENGTHS)
def test_packed_numbers_are_those_that_were_filled(branch):
    entries = enumerate(LENGTHS[branch])
    filled = [1.1 + 0.05 * entry + 0.07 * i for entry, length in entries for i in range(length)]
    assert drawn("packed", branch) == pytest.approx(filled, abs=COARSEST_STEP / 2)


def test_older_files_have_only_the_type_and_range_in_the_title():
    with uproot.open(FILE) as file:
        branch = file["packed"]["d_turn"]
        branch.member("fLeaves")[0].members["fTitle"] = "d[0,2pi,12]"
        values = branch.array(packed.interpretation(branch)).tolist()
    assert values == pytest.approx([1.1, 1.15, 1.2, 1.25], abs=COARSEST_STEP / 2)


def test_a_packed_member_of_an_unsplit_object_is_refused():
    with pytest.raises(InputError, match=r"is packed .* split"):
        drawn("packed", "whole.phi")


def test_the_bits_of_referenced_objects_are_refused():
    assert drawn("referenced", "points.fZ") == [0, 1]
    with pytest.raises(InputError, match="TRef"):
        drawn("referenced", "points.fBits")


@pytest.mark.parametrize(
    ("name", "other", "value"), [("pt", "muon.pt", 1), ("a", "list.a", 3), ("two", "one.two", 2)]
)
def test_a_branch_that_an_earlier_leaf_hides_from_root_is_refused(name, other, value):
    with pytest.raises(InputError, match=f"Write {name}.{name} for the branch, or {other} for"):
        drawn("namesakes", name)
    assert drawn("namesakes", other) == [value]
    assert drawn("namesakes", f"{name}.{name}") == [9]


def test_a_later_leaf_hides_nothing():
    assert drawn("namesakes", "last") == [3]
    assert drawn("namesakes", "copy") == [9]
