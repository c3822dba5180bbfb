"""The table of estimators in docs/evidence.md: miss, reported error and likelihood evaluations.

Name some methods as arguments to run only those.
"""

import functools
import sys
from pathlib import Path

import hepinfer

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from evidence import problems  # noqa: E402

METHODS = (
    *("auto", "quadrature", "importance", "laplace", "bridge"),
    *("harmonic", "savage-dickey", "tempering", "nested"),
)


class Counter:
    """Counts the points at which a likelihood is evaluated, with or without derivatives."""

    def __init__(self, kinds):
        self.points, self.inside = 0, False
        for kind in kinds:
            for name in ("log_likelihood", "gradient", "curvature"):
                setattr(kind, name, self.counting(getattr(kind, name)))

    def counting(self, method):
        @functools.wraps(method)
        def counted(term, x, data):
            outer, self.inside = self.inside, True
            self.points += 0 if outer else len(x)
            try:
                return method(term, x, data)
            finally:
                self.inside = outer

        return counted


def bump_hunt():
    """It has no closed form, so a long run of quadrature stands for the truth."""
    model, prior = hepinfer.load(ROOT / "data" / "spectra" / "rare.yaml"), "uniform:0:20"
    found = hepinfer.evidence(model, prior=prior, method="quadrature", precision=0.002)
    return problems.Problem(model, prior, found.log_bayes_factor, 0.0)


def cell(problem, method, counter):
    counter.points = 0
    try:
        result = problem.solve(method, workers=1, live_points=100 if method == "nested" else None)
    except hepinfer.HepinferError:
        return "refuses"
    error = "" if result.error is None else f" ± {result.error:.1g}"
    cost = float(f"{counter.points:.2g}")
    text = f"{result.log_bayes_factor - problem.truth:+.1g}{error}; {cost:,.0f}"
    return text + "".join(
        f" ({rival.value - problem.truth:+.2g})"
        for rival in result.estimators[1:]
        if rival.error is None and method != "auto"
    )


def main():
    cases = {
        "On/off": problems.on_off(),
        "Strong signal": problems.linear(strength=12.0),
        "Two modes": problems.two_modes(),
        "Bump hunt": bump_hunt(),
        "Many nuisances": problems.linear(nuisances=39),
    }
    counter = Counter({type(problem.model.terms[0]) for problem in cases.values()})
    heads = [f"{name} ({p.model.free.sum()}, {p.truth:.1f})" for name, p in cases.items()]
    print("| Method |", " | ".join(heads), "|\n" + "|---" * (len(heads) + 1) + "|")
    for method in sys.argv[1:] or METHODS:
        cells = [cell(problem, method, counter) for problem in cases.values()]
        print(f"| `{method}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
