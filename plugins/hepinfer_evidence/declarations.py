"""The methods that this plugin declares."""

import importlib
from functools import partial
from typing import Any

from hepinfer.plugin import Backend
from hepinfer_evidence.options import NestedOptions, SamplingOptions

_KASS = "R. E. Kass and A. E. Raftery, J. Am. Stat. Assoc. 90 (1995) 773"
_METHODS = {
    "auto": ("Picks an estimator by size and shape, and checks it with a second one.", _KASS),
    "quadrature": ("Adaptive quadrature; importance sampling over any further parameters.", _KASS),
    "importance": (
        "Importance sampling from an adapted mixture, checked by Pareto k̂.",
        "A. Vehtari et al., arXiv:1507.02646",
    ),
    "bridge": (
        "Bridge sampling between Markov chains and a mixture fitted to them.",
        "X.-L. Meng and W. H. Wong, Statistica Sinica 6 (1996) 831",
    ),
    "tempering": (
        "Stepping stones and thermodynamic integration from parallel tempering.",
        "W. Xie et al., Syst. Biol. 60 (2011) 150",
    ),
    "nested": (
        "Nested sampling with dynesty.",
        "J. Skilling, Bayesian Anal. 1 (2006) 833; J. Speagle, MNRAS 493 (2020) 3132",
    ),
    "harmonic": (
        "A harmonic mean of finite variance, with the plain one for comparison.",
        "A. E. Gelfand and D. K. Dey, J. R. Stat. Soc. B 56 (1994) 501",
    ),
    "laplace": ("Laplace's approximation, whose error is unknown.", _KASS),
    "savage-dickey": (
        "The ratio of prior to posterior density at no signal.",
        "J. M. Dickey, Ann. Math. Stat. 42 (1971) 204",
    ),
}


def _late(function: str, method: str, model: Any, options: Any) -> Any:
    return getattr(importlib.import_module(f"{__package__}.answering"), function)(
        method, model, options
    )


def methods() -> list[Backend]:
    """The backends of this plugin."""
    return [
        Backend(
            name=name,
            question="evidence",
            api_version=1,
            summary=summary,
            run=partial(_late, "answer", name),
            unsuitable=partial(_late, "unsuitable", name),
            options=NestedOptions if name == "nested" else SamplingOptions,
            citation=citation,
            chooses=name == "auto",
        )
        for name, (summary, citation) in _METHODS.items()
    ]
