"""Intervals and limits whose allowed values come in several pieces."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

import hepinfer
from hepinfer.plugin import backends
from hepinfer.report.hepdata import submission
from hepinfer.report.latex import latex
from hepinfer.results.base import from_dict
from hepinfer.results.curve import ClsCurve, Density
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit
from hepinfer.results.run import Run
from hepinfer.testing.examples import mirrored

PIECES = ((-2.0, -1.5), (1.0, 2.5))
SPLIT = Interval(poi="c", cl=0.95, low=-2.0, high=2.5, error=0.0, intervals=PIECES)
GAPPED = Limit(poi="mu", cl=0.95, limit=11.0, error=0.0, intervals=((0.0, 0.25), (7.5, 11.0)))


def test_an_interval_without_pieces_is_one_piece():
    assert Interval(poi="c", cl=0.9, low=1, high=2, error=0.0).intervals == ((1.0, 2.0),)


def test_results_stored_without_pieces_open():
    for result, pieces in [(SPLIT, ((-2.0, 2.5),)), (GAPPED, ())]:
        stored = result.to_dict()
        del stored["intervals"]
        assert from_dict(stored).intervals == pieces


def test_pieces_are_stored_and_read_back(tmp_path):
    endless = replace(GAPPED, intervals=np.array([[-np.inf, 0.25], [7.5, 11.0]]))
    for result in (SPLIT, GAPPED, endless):
        result.save(tmp_path / "result.json")
        assert hepinfer.load_result(tmp_path / "result.json") == result
    assert json.loads(SPLIT.to_json())["intervals"] == [[-2.0, -1.5], [1.0, 2.5]]


def test_new_ends_leave_no_stale_pieces():
    assert replace(SPLIT, low=-4.0, high=5.0).intervals == ((-4.0, 5.0),)
    assert replace(SPLIT, method="profile").intervals == PIECES
    assert replace(GAPPED, limit=3.0).intervals == ()


def test_summaries_list_the_pieces():
    assert SPLIT.summary() == "c is in [-2, -1.5] or [1, 2.5] at 95% CL."
    assert "not one piece: only [0, 0.25] or [7.5, 11] is allowed" in GAPPED.summary()
    assert replace(GAPPED, intervals=()).summary() == "mu < 11 at 95% CL."


def test_pieces_are_tabulated_for_every_output():
    for result in (SPLIT, GAPPED):
        (table,) = result.tables()
        assert [(row[1], row[3]) for row in table.rows] == list(result.intervals)
        assert table.title in str(result)
        assert table.title in result._repr_html_()
        assert "Allowed pieces" in latex(table)
    files = submission(Run(title="t", results={"interval": SPLIT}), str)
    (sheet,) = (yaml.safe_load(text) for name, text in files.items() if "pieces" in name.lower())
    ends = [[cell["value"] for cell in end["values"]] for end in sheet["dependent_variables"]]
    assert ends == [[-2.0, 1.0], [-1.5, 2.5]]
    assert not replace(SPLIT, low=-4.0).tables()


def test_plots_leave_the_gaps_out():
    lines = SPLIT.plot("ends").axes[0].lines
    assert [tuple(line.get_xdata()) for line in lines[:2]] == list(PIECES)

    values = np.linspace(-3, 3, 61)
    density = Density(values=tuple(values), posterior=tuple(np.full(61, 1 / 6)))
    shaded = replace(SPLIT, density=density).plot("posterior").axes[0].collections
    spans = [area.get_paths()[0].get_extents().intervalx for area in shaded]
    assert np.array(spans) == pytest.approx(np.array(PIECES))

    curve = ClsCurve(values=(0.0, 4.0, 9.0, 12.0), observed=(1.0, 0.0, 0.5, 0.01))
    for name in ("cls", "bands"):
        (hatched,) = replace(GAPPED, cls=curve).plot(name).axes[0].patches
        assert (hatched.get_x(), hatched.get_width()) == (0.25, 7.25)


def test_a_comparison_keeps_the_pieces():
    others = [
        name for name, one in backends("interval").items() if name != "hpd" and not one.chooses
    ]
    (entry,) = (found := hepinfer.compare(mirrored(), question="interval", skip=others)).entries
    assert np.mean(entry.intervals, axis=1) == pytest.approx([-3, 3], abs=0.01)
    assert " or " in str(found)


def test_coverage_counts_only_values_inside_a_piece():
    # Between the outer ends, ±c ± σ, the true value would lie in 75% of the toys.
    found = hepinfer.coverage(mirrored(), using="hpd", cl=0.5, span=(3, 3), points=2, toys=120)
    assert found.minimum == pytest.approx(0.5, abs=3 * found.error)
    assert found.minimum < 0.65
