"""The methods that this plugin declares."""

from hepinfer.plugin import Backend
from hepinfer_lee.options import (
    AutoSearchOptions,
    BiasOptions,
    FTestOptions,
    SearchOptions,
    SpuriousOptions,
    ToyOptions,
    UpcrossingOptions,
)

_GROSS_VITELLS = "E. Gross and O. Vitells, arXiv:1005.1891 and arXiv:1105.4355"
_METHODS = (
    ("auto", AutoSearchOptions, "Toys, importance-sampled where that pays, with checks."),
    ("toys", ToyOptions, "Plain toys without signal."),
    ("importance", ToyOptions, "Toys with a signal injected anywhere, reweighted."),
    (
        "upcrossings",
        UpcrossingOptions,
        "The Gross-Vitells bound; the Euler characteristic.",
    ),
    (
        "gaussian-process",
        ToyOptions,
        "Draws of the local significance as a Gaussian field.",
    ),
    ("rule-of-thumb", SearchOptions, "A trials factor of Z × range / 3σ."),
)
_OBJECTIONS = {"auto": "unsearchable", "toys": "unsearchable", "importance": "not_a_spectrum"}
_DAUNCEY = "P. D. Dauncey, M. Kenzie, N. Wardle and G. J. Davies, JINST 10 (2015) P04015"


def methods() -> list[Backend]:
    """The backends of this plugin."""
    return [*_searches(), *_studies()]


def _studies() -> list[Backend]:
    return [
        Backend(
            name="toys",
            question="bias",
            api_version=1,
            summary="Toys from each function, fitted with each and with the envelope.",
            run=f"{__package__}.bias:bias",
            unsuitable=f"{__package__}.bias:unsuitable",
            options=BiasOptions,
            citation=_DAUNCEY,
        ),
        Backend(
            name="fit",
            question="spurious",
            api_version=1,
            summary="Fits with a signal of either sign at each mass.",
            run=f"{__package__}.spurious:spurious",
            unsuitable=f"{__package__}.bias:no_signal_to_study",
            options=SpuriousOptions,
            citation="ATLAS Collaboration, ATL-PHYS-PUB-2020-028",
        ),
        Backend(
            name="auto",
            question="ftest",
            api_version=1,
            summary="Likelihood ratios of successive degrees: χ² where that holds, else toys.",
            run=f"{__package__}.ftest:ftest",
            options=FTestOptions,
        ),
    ]


def _searches() -> list[Backend]:
    return [
        Backend(
            name=name,
            question="search",
            api_version=1,
            summary=summary,
            run=f"{__package__}.backends:{name.replace('-', '_')}",
            unsuitable=f"{__package__}.backends:{_OBJECTIONS.get(name, 'not_gaussian')}",
            options=accepted,
            citation=_GROSS_VITELLS,
            chooses=name == "auto",
        )
        for name, accepted, summary in _METHODS
    ]
