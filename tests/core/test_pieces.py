"""Intervals and limits whose allowed values come in several pieces."""

import json
from dataclasses import replace

import numpy as np

import hepinfer
from hepinfer.results.base import from_dict
from hepinfer.results.interval import Interval
from hepinfer.results.limit import Limit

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
