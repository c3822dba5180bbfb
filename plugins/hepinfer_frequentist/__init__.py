"""Frequentist backends: fits, limits, significances, intervals and scans."""

from hepinfer.plugin import Backend, IntervalOptions, LimitOptions, hookimpl
from hepinfer_frequentist import options

_CCGV = "G. Cowan, K. Cranmer, E. Gross and O. Vitells, Eur. Phys. J. C 71 (2011) 1554"
_MINUIT = "F. James and M. Roos, Comput. Phys. Commun. 10 (1975) 343; H. Dembinski et al., iminuit"


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin."""
    return [
        Backend(
            name="minuit",
            question="fit",
            api_version=1,
            summary="Newton's method, confirmed by MIGRAD; HESSE and MINOS errors.",
            run=f"{__name__}.fit:fit",
            options=options.FitOptions,
            citation=_MINUIT,
        ),
        Backend(
            name="asymptotic",
            question="limit",
            api_version=1,
            summary="CLs from the asymptotic distribution of q̃.",
            run=f"{__name__}.asymptotic:limit",
            unsuitable=f"{__name__}.asymptotic:unsuitable",
            options=LimitOptions,
            citation=_CCGV,
        ),
        Backend(
            name="asymptotic",
            question="significance",
            api_version=1,
            summary="Z = √q₀.",
            run=f"{__name__}.asymptotic:significance",
            unsuitable=f"{__name__}.asymptotic:unsuitable",
            citation=_CCGV,
        ),
        Backend(
            name="profile",
            question="interval",
            api_version=1,
            summary="Where the profile likelihood ratio reaches Wilks's threshold.",
            run=f"{__name__}.profile:interval",
            options=IntervalOptions,
            citation=_CCGV,
        ),
        Backend(
            name="profile",
            question="scan",
            api_version=1,
            summary="Conditional fits on a grid.",
            run=f"{__name__}.profile:scan",
            options=options.ScanOptions,
        ),
    ]
