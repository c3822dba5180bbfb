"""The questions that hepinfer answers. Each is a command and a Python function."""

from typing import NamedTuple


class Question(NamedTuple):
    """``asimov_signal`` is the signal strength of the Asimov data unless one is given."""

    summary: str
    default_method: str
    asimov_signal: float = 1.0


QUESTIONS = {
    "fit": Question("Best fit, with errors and correlations.", "minuit"),
    "limit": Question("Upper limit, with expected bands.", "cls", 0.0),
    "significance": Question("Discovery significance at a fixed mass.", "auto"),
    "interval": Question("Two-sided confidence or credible interval.", "auto"),
    "search": Question("Bump hunt, with its global significance.", "auto"),
    "evidence": Question("Bayes factor of a signal against none, or of two models.", "auto"),
    "sample": Question("Draws from the posterior.", "hmc"),
    "predict": Question("Prediction of new data, with its uncertainty.", "auto"),
    "scan": Question("Profile likelihood of one or two parameters.", "profile"),
    "impacts": Question("Pulls, constraints and impacts of the nuisance parameters.", "profile"),
    "yields": Question("Expected counts before and after the fit.", "fit"),
    "gof": Question("Goodness of fit.", "auto"),
    "coverage": Question("Frequentist coverage of a limit or interval method.", "auto"),
    "compare": Question("Every applicable method's answer in one table.", "all"),
}
