"""A quick slice of benchmarks/studies/minima: each family of awkward models against brute force."""

import sys

import pytest

from support import ROOT

sys.path.insert(0, str(ROOT / "benchmarks" / "studies"))

from minima.families import FAMILIES
from minima.trial import run_trial


@pytest.mark.parametrize("family", FAMILIES)
def test_no_answer_is_wrong_or_refused(family):
    trial = run_trial(family, seed=0, precision=0.06)
    assert trial.answers >= 3
    assert trial.wrong == []
    assert trial.refused == []
