"""The methods that this plugin declares."""

from functools import partial
from typing import Any

from hepinfer.plugin import Backend, IntervalOptions
from hepinfer.plugin.prediction import AutoOptions, PredictOptions
from hepinfer_frequentist.options import (
    BandOptions,
    BootstrapOptions,
    CompareOptions,
    CoverageOptions,
    FitOptions,
    ImpactOptions,
    ScanOptions,
    SignificanceOptions,
    SWeightOptions,
    ToyCount,
    ToySignificanceOptions,
    YieldOptions,
)

_CCGV = "G. Cowan, K. Cranmer, E. Gross and O. Vitells, Eur. Phys. J. C 71 (2011) 1554"
_MINUIT = "F. James and M. Roos, Comput. Phys. Commun. 10 (1975) 343; H. Dembinski et al., iminuit"
_CLS = "A. L. Read, J. Phys. G 28 (2002) 2693"
_NEYMAN = "J. Neyman, Phil. Trans. R. Soc. A 236 (1937) 333"
_UNIFIED = "G. J. Feldman and R. D. Cousins, Phys. Rev. D 57 (1998) 3873"
_ON_OFF = "R. D. Cousins, J. T. Linnemann and J. Tucker, Nucl. Instrum. Meth. A 595 (2008) 480"
_SATURATED = "S. Baker and R. D. Cousins, Nucl. Instrum. Meth. 221 (1984) 437"
_SUMMED = "What toys would give for a count over an uncertain background, from sums."
_SPLOT = (
    "M. Pivk and F. R. Le Diberder, Nucl. Instrum. Meth. A 555 (2005) 356; "
    "H. Dembinski, M. Kenzie, C. Langenbruch and M. Schmelling, arXiv:2112.04574"
)
# What answers in each method's place if the data are weighted. Every other method is refused.
_WEIGHTED = {
    ("fit", "minuit"): "weighted:fit",
    ("scan", "profile"): "weighted:scan",
    ("limit", "cls"): "weighted:default_limit",
    ("limit", "asymptotic"): "weighted:limit",
    ("significance", "auto"): "weighted:default_significance",
    ("significance", "asymptotic"): "weighted:significance",
    ("interval", "auto"): "weighted:default_interval",
    ("interval", "profile"): "weighted:interval",
    ("yields", "fit"): "weighted_checks:yields",
    ("gof", "auto"): "weighted_checks:default_gof",
    ("gof", "asymptotic"): "weighted_checks:gof",
    ("compare", "all"): "compare:compare",
    ("sweights", "orthogonal"): "sweights:sweights",
}


def methods() -> list[Backend]:
    """The backends of this plugin."""
    return [*_fits(), *_limits(), *_significances(), *_intervals(), *_checks(), *_predictions()]


def _backend(
    question: str, name: str, run: str, summary: str, unless: str = "", **more: Any
) -> Backend:
    """``run`` and ``unless``, which objects to a model, are ``module:function`` in this package."""
    if unless:
        more["unsuitable"] = f"{__package__}.{unless}"
    if (question, name) in _WEIGHTED:
        more["weighted"] = f"{__package__}.{_WEIGHTED[question, name]}"
    run = f"{__package__}.{run}"
    return Backend(name=name, question=question, api_version=1, summary=summary, run=run, **more)


def _fits() -> list[Backend]:
    fit = "Newton's method, confirmed by MIGRAD; HESSE and MINOS errors."
    scan = "Conditional fits on a grid."
    return [
        _backend("fit", "minuit", "functions:fit", fit, options=FitOptions, citation=_MINUIT),
        _backend("scan", "profile", "scan:scan", scan, options=ScanOptions),
        _backend(
            "sweights",
            "orthogonal",
            "sweights:sweights",
            "sPlot's weights, or other orthogonal weight functions.",
            options=SWeightOptions,
            citation=_SPLOT,
        ),
    ]


def _limits() -> list[Backend]:
    limit = partial(_backend, "limit", options=BandOptions, citation=_CLS)
    default = "CLs: from sums, formulae or toys, whichever is valid and quickest."
    formula = "CLs from the asymptotic distribution of q̃."
    toys = "CLs from weighted toys of q̃."
    exact = "CLs from Poisson sums, for a count over a known background."
    classical = "Neyman's one-sided limit for such a count; it can be empty."
    known = "exact:unsuitable_for_limit"
    return [
        limit("cls", "defaults:limit", default, "hypothesis:untestable", chooses=True),
        limit("asymptotic", "asymptotic:limit", formula, "asymptotic:unsuitable", citation=_CCGV),
        limit("toys", "toy_limit:limit", toys, "hypothesis:unsuitable_for_toys"),
        limit("summed", "summed:limit", _SUMMED, "summed:unsuitable"),
        limit("exact", "exact:cls_limit", exact, known),
        limit("classical", "exact:classical_limit", classical, known, citation=_NEYMAN),
    ]


def _significances() -> list[Backend]:
    test = partial(_backend, "significance", options=SignificanceOptions, citation=_CCGV)
    default = "From sums, formulae or toys, whichever is valid and quickest."
    return [
        test("auto", "defaults:significance", default, "hypothesis:untestable", chooses=True),
        test("asymptotic", "asymptotic:significance", "Z = √q₀.", "hypothesis:untestable"),
        test(
            "toys",
            "toy_significance:significance",
            "Toys of q₀, with importance sampling in the tail.",
            "hypothesis:unsuitable_for_toys",
            options=ToySignificanceOptions,
        ),
        test("summed", "summed:significance", _SUMMED, "summed:unsuitable"),
        test(
            "exact",
            "exact:significance",
            "The Poisson tail, or with a control count the binomial test.",
            "exact:unsuitable_for_significance",
            citation=_ON_OFF,
        ),
    ]


def _intervals() -> list[Backend]:
    interval = partial(_backend, "interval", options=IntervalOptions)
    belt = partial(interval, unless="hypothesis:no_toys")
    default = "Feldman-Cousins, or the formula that is measured to agree with it."
    profile = "Where the profile likelihood ratio reaches Wilks's threshold."
    formula = "Feldman-Cousins for a Gaussian estimate near a bound."
    ordered = "The Neyman belt ordered by likelihood ratio: sums for a count, else toys."
    central = "The Neyman belt with equal tails: sums for a count, else toys."
    bootstrap = "Percentiles of the best fits of toys."
    return [
        interval("auto", "defaults:interval", default, chooses=True),
        interval(
            "profile",
            "profile:interval",
            profile,
            citation=_CCGV,
            recommended_for=("no covariance",),
        ),
        interval("asymptotic", "profile:unified", formula, "profile:unsuitable", citation=_CCGV),
        belt("feldman-cousins", "intervals:feldman_cousins", ordered, citation=_UNIFIED),
        belt("neyman", "intervals:neyman", central, citation=_NEYMAN),
        belt("bootstrap", "bootstrap:interval", bootstrap, options=BootstrapOptions),
    ]


def _checks() -> list[Backend]:
    gof = partial(_backend, "gof", unless="gof:unsuitable", citation=_SATURATED)
    impacts = "Refits with each nuisance parameter shifted."
    yields = "Counts at the start values and the best fit, with uncertainties."
    compare = "Runs every installed method that suits the model."
    return [
        _backend("impacts", "profile", "functions:impacts", impacts, options=ImpactOptions),
        _backend("yields", "fit", "functions:yields", yields, options=YieldOptions),
        gof("auto", "gof:choose", "χ² where counts are large, and else toys.", chooses=True),
        gof("asymptotic", "gof:asymptotic", "The χ² tail of the deviance from a saturated model."),
        gof(
            "toys",
            "gof:by_toys",
            "The same deviance in toys from the best fit.",
            unless="gof:unsuitable_for_toys",
            options=ToyCount,
        ),
        _backend(
            "coverage",
            "auto",
            "coverage:coverage",
            "Exact sums for a count over a known background, and else toys.",
            "hypothesis:no_toys",
            options=CoverageOptions,
        ),
        _backend("compare", "all", "compare:compare", compare, options=CompareOptions),
    ]


def _predictions() -> list[Backend]:
    default = "Plug-in for a regression where that is valid, and else the posterior predictive."
    return [
        _backend("predict", "auto", "predict:choose", default, options=AutoOptions, chooses=True),
        _backend(
            "predict",
            "plug-in",
            "predict:plug_in",
            "The mean at the best fit, with its covariance propagated.",
            options=PredictOptions,
            unsuitable="hepinfer.model.regression:unsuitable",
        ),
    ]
