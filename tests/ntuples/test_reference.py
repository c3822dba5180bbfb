"""ROOT's own histograms, and every branch of the public files."""

import numpy as np
import pytest

from hepinfer.inputs.filling import Request, fill
from hepinfer.inputs.ntuple import Ntuple
from support import REAL, reference_cases


@pytest.mark.parametrize("case", reference_cases("expressions"))
def test_expressions_match_root_bin_for_bin(case):
    count, low, high = case["bins"]
    ntuple = Ntuple.of(REAL / "root" / case["file"], case["tree"])
    edges = np.linspace(low, high, count + 1)
    (filled,) = fill([Request(ntuple, case["variable"], edges, case["cut"], case["weight"])])
    for key in ("values", "variances", "underflow", "overflow"):
        np.testing.assert_allclose(getattr(filled, key), case[key], rtol=1e-12, err_msg=key)
