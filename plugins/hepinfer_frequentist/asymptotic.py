"""Limits and significances from the large-sample formulae of Cowan, Cranmer, Gross and Vitells."""

from __future__ import annotations

import math

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Profile, find_crossing
from hepinfer.model.model import Model
from hepinfer.normal import BAND_SIGMAS, log_tail, z_of_log_tail
from hepinfer.plugin import LimitOptions, Options
from hepinfer.results.curve import ClsCurve
from hepinfer.results.limit import Limit
from hepinfer.results.significance import Significance

# Fits stop within 1e-10 of the minimum of −ln L, and in the worst case within 1e-6.
_ERROR_OF_Q = 2e-6


def unsuitable(model: Model, options: Options) -> str | None:
    """Why no test of the signal strength can be made, if so."""
    if model.floating:
        name = model.floating[0]
        return f"{name!r} floats. Hold it (--mass, or --fix {name}=VALUE), or use `search`."
    index = model.index(model.poi)
    if not model.low[index] <= 0 < model.high[index]:
        return f"the range of {model.poi!r} does not reach from 0 upwards. Widen it with --range."
    return None


def non_negative(model: Model) -> Model:
    """The model with its signal strength bounded by 0 alone, as one-sided tests need."""
    return model.with_parameters(range={model.poi: (0.0, math.inf)})


class AsymptoticCls:
    """CLs of the statistic q̃, with post-fit Asimov data."""

    def __init__(self, model: Model) -> None:
        model = non_negative(model)
        self.observed = Profile(model)
        self.null = self.observed.fit(0.0).checked("the fit without signal")
        self.asimov = Profile(model, model.expected(self.null.x))
        self.asimov.best = minimise(
            model, self.asimov.data, fix={model.poi: 0.0}, start=self.null.x
        )

    def q(self, mu: float) -> float:
        """The observed q̃."""
        t = self.observed.t(mu)
        return t if self.observed.estimate < mu else 0.0

    def separation(self, mu: float) -> float:
        """√q̃ on the Asimov data: μ in units of its standard error."""
        return math.sqrt(self.asimov.t(mu))

    def log_cls(self, mu: float) -> float:
        """The observed ln CLs."""
        a, q = self.separation(mu), self.q(mu)
        if a == 0 or math.isinf(a + q):
            return -q / 2 if a == 0 else -math.inf
        x = math.sqrt(q) - a if q <= a * a else (q - a * a) / (2 * a)
        return log_tail(x + a) - log_tail(x)

    def expected_log_cls(self, mu: float, band: float) -> float:
        """ln CLs for data ``band`` standard deviations above the background."""
        return log_tail(self.separation(mu) - band) - log_tail(-band)

    def expected_limit(self, cl: float, band: float) -> float:
        """Where `expected_log_cls` reaches 1 − ``cl``."""
        return self.asimov.crossing(_separation_needed(cl, band) ** 2, +1)

    def limit(self, cl: float, guess: float) -> float:
        """Where the observed CLs reaches 1 − ``cl``; ``guess`` sets the scale of the search."""
        target = math.sqrt(-math.log1p(-cl))

        def excess(mu: float) -> float:  # nearly linear in μ
            return math.sqrt(max(0.0, -self.log_cls(mu))) - target

        return find_crossing(
            excess, 0.0, guess + self.observed.estimate, math.inf, self.observed.name
        )


def _separation_needed(cl: float, band: float) -> float:
    return band + z_of_log_tail(math.log1p(-cl) + log_tail(-band))


def limit(model: Model, options: LimitOptions) -> Limit:
    """The CLs limit and its expected bands."""
    test = AsymptoticCls(model)
    expected = [test.expected_limit(options.cl, band) for band in BAND_SIGMAS]
    observed = test.limit(options.cl, expected[2])
    values = np.linspace(0, 1.15 * max(observed, expected[-1]), 21).tolist()
    curve = ClsCurve(
        values=tuple(values),
        observed=tuple(math.exp(test.log_cls(mu)) for mu in values),
        expected=tuple(
            tuple(math.exp(test.expected_log_cls(mu, b)) for b in BAND_SIGMAS) for mu in values
        ),
    )
    return Limit(
        poi=model.poi,
        cl=options.cl,
        limit=observed,
        error=_ERROR_OF_Q * observed,
        expected=tuple(expected),
        expected_errors=tuple(_ERROR_OF_Q * value for value in expected),
        expected_from="post-fit Asimov",
        cls=curve,
        diagnostics={"best_fit": test.observed.estimate, "cls_at_1": math.exp(test.log_cls(1.0))},
    )


def discovery_statistic(profile: Profile) -> float:
    """q₀, which is 0 for a deficit."""
    t = profile.t(0.0)
    return t if profile.estimate > 0 else 0.0


def expected_significance(model: Model) -> float | None:
    """The median Z for a signal of strength 1, on post-fit Asimov data, where that exists."""
    try:
        fit = minimise(model, fix={model.poi: 1.0}).checked("the fit with signal")
        return math.sqrt(discovery_statistic(Profile(model, model.expected(fit.x))))
    except (InputError, NoAnswerError):
        return None


def significance(model: Model, options: Options) -> Significance:
    """Z = √q₀, which is 0 for a deficit."""
    model = non_negative(model)
    profile = Profile(model)
    profile.fit(0.0).checked("the fit without signal")
    q0 = discovery_statistic(profile)
    log_p = log_tail(math.sqrt(q0))
    return Significance(
        poi=model.poi,
        z=math.sqrt(q0),
        p=math.exp(log_p),
        log_p=log_p,
        error=_ERROR_OF_Q * math.exp(log_p),
        q0=q0,
        expected=expected_significance(model),
        expected_from=f"post-fit Asimov at {model.poi} = 1",
        diagnostics={"best_fit": profile.estimate},
    )
