"""The stopping rule of every Monte Carlo calculation: how many draws to make next.

An error falls as 1/√n. So if n draws leave it ``error_ratio`` times its target, about
n × ``error_ratio``² are needed. That forecast is itself noisy, so a sample grows in rounds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

MAX_GROWTH = 8.0
"""The most by which one round multiplies a sample, since an error from few draws is rough."""
# A run is given up early if it is forecast to need this many budgets. The first forecasts are too
# rough for that, so this share of the budget must have been drawn.
HOPELESS_BUDGETS = 3.0
TRUSTED_FORECAST_SHARE = 0.05  # the least that a refused run spends


@dataclass(frozen=True)
class Growth:
    """How a sample grows from one round to the next.

    Attributes
    ----------
    margin
        The factor on the forecast. It trades spare draws against the chance of another round.
    least, most
        The limits of the factor by which a round multiplies the sample.
    """

    margin: float
    least: float
    most: float

    def needed(self, drawn: float, error_ratio: float) -> float:
        """The forecast of the draws that reach the target, with the margin.

        Parameters
        ----------
        drawn
            The draws so far.
        error_ratio
            Their error over its target.
        """
        return self.margin * drawn * error_ratio**2

    def factor(self, error_ratio: float) -> float:
        """The factor by which the next round multiplies the sample; 1 if it is precise.

        Parameters
        ----------
        error_ratio
            The error over its target; infinite if the draws tell nothing yet.
        """
        if error_ratio <= 1:
            return 1.0
        if not math.isfinite(error_ratio):
            return min(MAX_GROWTH, self.most)
        return min(max(self.needed(1, error_ratio), self.least), self.most)

    def next_total(self, drawn: int, error_ratio: float, budget: float = math.inf) -> int:
        """The size of the sample after the next round.

        Parameters
        ----------
        drawn
            The draws so far.
        error_ratio
            Their error over its target.
        budget
            The most draws in all.
        """
        return math.ceil(min(drawn * self.factor(error_ratio), budget))

    def more_draws(self, drawn: int, error_ratio: float, budget: float = math.inf) -> int:
        """The draws that the next round adds; 0 if the sample is precise or the budget spent.

        Parameters
        ----------
        drawn, error_ratio, budget
            As for `next_total`.
        """
        return max(self.next_total(drawn, error_ratio, budget) - drawn, 0)


INDEPENDENT_DRAWS = Growth(margin=1.1, least=1.125, most=MAX_GROWTH)
"""For draws that are all kept, such as toys."""
PROVISIONAL_DRAWS = replace(INDEPENDENT_DRAWS, most=3.0)
"""For draws that may yet be dropped, as are toys at values that prove to miss a limit."""
RUNNING_CHAINS = replace(PROVISIONAL_DRAWS, margin=1.0, least=1.08)
"""For Markov chains that run on while they are checked, so that falling short costs nothing."""
SEQUENTIAL_TESTS = replace(PROVISIONAL_DRAWS, least=PROVISIONAL_DRAWS.most)
"""For a decision, where rounds are few because each look is another chance of a wrong one."""
FRESH_RUNS = Growth(margin=1.4, least=1.0, most=math.inf)
"""For a calculation that starts again with more draws, so that falling short wastes it all."""


def is_hopeless(drawn: float, error_ratio: float, budget: float) -> bool:
    """Whether to refuse: the target is missed, and the budget is spent or far too small.

    Parameters
    ----------
    drawn
        The draws so far.
    error_ratio
        Their error over its target.
    budget
        The most draws in all.
    """
    if error_ratio <= 1:
        return False
    if drawn >= budget:
        return True
    is_forecast_trusted = drawn > TRUSTED_FORECAST_SHARE * budget
    return is_forecast_trusted and drawn * error_ratio**2 > HOPELESS_BUDGETS * budget


def stopped_early(toys: int) -> str:
    """The note on an answer whose budget ran out, and whose error is true but above its target.

    Parameters
    ----------
    toys
        The number that were drawn.
    """
    return f"The toys stopped at {toys:,} before reaching the precision."
