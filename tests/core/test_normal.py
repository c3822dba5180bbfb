import math

import numpy as np
import pytest
from scipy import special

from hepinfer.normal import log_tail, z_of_log_tail


def test_tails_agree_with_scipy_on_both_sides_of_each_switch():
    for z in [*np.linspace(-30, 60, 901), 1e-9, -math.inf, math.inf]:
        log_p = special.log_ndtr(-z)
        assert log_tail(z) == pytest.approx(log_p, rel=1e-12, abs=0)
        assert z_of_log_tail(log_p) == pytest.approx(z, rel=1e-13, abs=1e-15)
    assert math.isnan(log_tail(math.nan))
    assert math.isnan(z_of_log_tail(math.nan))
