"""The language of TTree::Draw, against histograms that ROOT filled."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

from hepinfer.api.histogramming import histogram
from hepinfer.errors import InputError
from hepinfer.inputs.columns import read_columns
from hepinfer.inputs.filling import Request, fill
from hepinfer.inputs.ntuple import Ntuple

SMALL = Path(__file__).parent / "data" / "small.root"
CASES = json.loads(SMALL.with_suffix(".json").read_text())["cases"]
JETS = ak.Array({"x": [1.0, -4.0, 0.0], "n": [0, 1, 2], "pt": [[], [5.0], [7.0, 3.0]]})


def values(variable, cut=None, events=JETS):
    return read_columns(Ntuple.of(events), [variable], cut).values[variable].tolist()


def test_all_expressions_match_root_when_filled_together():
    ntuple = Ntuple.of(SMALL)
    requests = [
        Request(ntuple, variable, np.linspace(low, high, count + 1), selection)
        for variable, selection, (count, low, high), _ in CASES
    ]
    for (*case, contents), filled in zip(CASES, fill(requests, cache=False), strict=True):
        found = {str(cell): content for cell, content in enumerate(filled.sums) if content}
        assert found == pytest.approx(contents, rel=1e-10), case


@pytest.mark.parametrize(
    ("variable", "cut", "expected"),
    [
        ("x/n", None, {"division by zero": 1}),
        ("x/n", "n>0", {}),
        ("x", "n>0 && x/n<0", {}),
        ("x", "x/n<0 && n>0", {"division by zero": 1}),
        ("n>0 ? x/n : 1", None, {}),
        ("sqrt(x)+log(x)", None, {"sqrt of a negative": 1, "log of a number": 2}),
        ("pt/(n-2)", None, {"division by zero": 2}),
        ("Sum$(pt/(n-2))", None, {"division by zero": 1}),
        ("x/pt[0]", None, {}),
        ("TMath::Sqrt(x)", None, {"NaN, which goes to the overflow": 1}),
        ("x", "pt[n-1]>0", {"does not exist": 1}),
        ("x", "-1<x<1", {"a range is": 3}),
        ("pt*Alt$(pt[0],0)", None, {"Alt$ of a single value": 1}),
    ],
)
def test_invalid_arithmetic_is_counted_where_it_is_evaluated(variable, cut, expected):
    result = histogram(JETS, variable=variable, cut=cut, bins=(1, -9, 9))
    assert len(result.invalid) == len(result.notes) == len(expected)
    for part, count in expected.items():
        assert [n for phrase, n in result.invalid.items() if part in phrase] == [count]


@pytest.mark.parametrize(
    ("plain", "guarded", "cut"),
    [
        ("(k?2:na)*na", "na*(k?2:na)", None),
        ("Sum$(a>0?a:x)", "Sum$(0*x+(a>0?a:x))", None),
        ("a<Alt$(b,x)", "0*x+(a<Alt$(b,x))", None),
        ("a&&Alt$(fix,2)", "Alt$(fix,2)&&a", None),
        ("b+a[k]", "b+a[k]", "k>=0"),
        ("vv[1][1]", "vv[1][1]", "Length$(vv[1])>1"),
        ("mat[k]", "mat[k]", "k>=0&&k<2"),
    ],
)
def test_what_root_misreads_equals_the_form_that_it_reads_rightly(plain, guarded, cut):
    expected = histogram(SMALL, variable=guarded, cut=cut, bins=(80, -20, 20)).values
    assert sum(expected) > 0
    assert list(histogram(SMALL, variable=plain, bins=(80, -20, 20)).values) == list(expected)


def test_cuts_that_other_tools_misread():
    events = {"a": np.array([1, 2, 2, 3]), "b": np.array([0, 0, 1, 0], bool), "z": [1, 1, -1, 1]}
    assert values("a", "a>1 && !b", events) == [2, 3]
    assert values("a^2", None, events) == [1, 4, 4, 9]
    assert values("a/4", None, events) == [0.25, 0.5, 0.5, 0.75]
    assert values("z", "a==2 & (z>0)", events) == [1]


def test_an_index_carries_over_to_the_arrays_of_an_expression():
    assert values("(2*pt + x + Sum$(pt) + pt[0])[1]") == [23]
    assert values("(2*pt[pt<4])[1]") == [6]
    with pytest.raises(InputError, match="no array"):
        values("(2*x)[0]")


def test_small_integers_do_not_wrap():
    assert values("-a*a", None, {"a": np.array([200], np.uint8)}) == [-40000]


def test_an_element_that_does_not_exist_fails_a_cut_but_stops_a_weight():
    assert values("x", "pt[n-1]>0") == [-4, 0]
    with pytest.raises(InputError, match=r"entry 0: the weight 'pt\[n-1\]' is NaN"):
        histogram(JETS, variable="x", weight="pt[n-1]", bins=(1, 0, 1))


def test_a_nan_weight_matters_only_where_selected():
    options = {"variable": "n", "weight": "TMath::Sqrt(x)", "bins": (1, 0, 3)}
    assert histogram(JETS, cut="x>=0", **options).values == (1,)
    with pytest.raises(InputError, match=r"entry 1: the weight 'TMath::Sqrt\(x\)' is NaN"):
        histogram(JETS, **options)


def test_records_and_missing_lists():
    events = ak.Array([{"mu": [{"pt": 1}, {"pt": 2}]}, {"mu": None}, {"mu": [{"pt": 3}]}])
    assert values("mu.pt", None, events) == [1, 2, 3]
    assert values("mu[0].pt", None, events) == [1, 3]
    assert values("@mu.pt.size()", None, events) == [2, 0, 1]


def test_a_long_list_of_runs():
    cut = "||".join(f"(n=={run} && x<{run})" for run in range(1, 1500))
    assert values("n", cut) == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nA", "no branch 'nA'. Did you mean 'na'"),
        ("fix[3]", "past the end"),
        ("x[0]", "too many indices"),
        ("s", "is text"),
        ("s+1", "mixes text and numbers"),
        ("s==1", "mixes text and numbers"),
        ("ll", "members: p, q"),
        ("ll.r", "no branch 'll.r'"),
        ("0<=x<=1", "Join them with &&"),
        ("v.Pt()", "cannot be called without ROOT"),
        ("x:k", "one variable at a time"),
        ("x.size()", "not an array"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        histogram(SMALL, variable=text, bins=(1, 0, 1))


def test_nesting_up_to_the_limit():
    assert values("Sum$(Alt$(" * 32 + "x" + ",0))" * 32) == [1, -4, 0]
    assert values("pt[0*" * 64 + "1" + "]" * 64, "n>0") == [5, 7]
    assert values("Alt$(" * 64 + "x" + ",0)+1" * 64) == [65, 60, 64]
