"""Limits and significances from the large-sample formulae of Cowan, Cranmer, Gross and Vitells."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import minimise_globally
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Piece, Profile, find_crossing, regions
from hepinfer.model.counting import as_counting
from hepinfer.model.model import Model
from hepinfer.normal import BAND_SIGMAS, log_tail, z_of_log_tail
from hepinfer.numerics import Array
from hepinfer.plugin import Options
from hepinfer.results import ClsCurve, Limit, Significance
from hepinfer.toys import affordable
from hepinfer_frequentist.floating import floating_notes
from hepinfer_frequentist.hypothesis import (
    beyond_range,
    no_asimov,
    significance_of,
    tested_range,
    untestable,
)
from hepinfer_frequentist.options import BandOptions, SignificanceOptions

ERROR_OF_Q = 2e-6
"""A fit counts as converged at most 1e-6 above the minimum of −ln L, and usually 1e-10."""
# The relative accuracy of a limit's root search, below the error that the fits leave.
_ROOT_TOLERANCE = 1e-7


def unsuitable(model: Model, options: Options) -> str | None:
    """Why the formula for CLs does not apply, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    return untestable(model, options) or no_asimov(model)


def asimov_profile(model: Model, x: Array) -> Profile:
    """The profile of the Asimov data of ``x``, whose best fit is ``x`` itself.

    Parameters
    ----------
    model, x
        The model, and the true parameters.
    """
    profile = Profile(model, model.expected(x))
    if model.discrete:  # the penalty can favour a simpler function than the true one
        return profile
    held = {model.poi: float(x[profile.index])}
    profile.best = minimise(model, profile.data, fix=held, start=x)
    return profile


class AsymptoticCls:
    """CLs of the statistic q̃, with post-fit Asimov data. The signal's range is [0, ∞).

    Parameters
    ----------
    observed
        The profile of the data.
    """

    def __init__(self, observed: Profile) -> None:
        self.observed = observed
        self.null = observed.fit(0.0).checked("the fit without signal").x[0]
        self.asimov = asimov_profile(observed.model, self.null)
        self._sigma = 0.0  # the standard error that the last expected limit implies
        self._separations: dict[float, float] = {}

    def q(self, mu: float) -> float:
        """The observed q̃.

        Parameters
        ----------
        mu
            The signal strength that is tested.
        """
        t = self.observed.t(mu)
        return t if self.observed.estimate < mu else 0.0

    def separation(self, mu: float) -> float:
        """√q̃ on the Asimov data: μ in units of its standard error.

        Parameters
        ----------
        mu
            The signal strength that is tested.
        """
        self._separations[mu] = math.sqrt(self.asimov.t(mu))
        return self._separations[mu]

    def log_cls(self, mu: float) -> float:
        """The observed ln CLs.

        Parameters
        ----------
        mu
            The signal strength that is tested.
        """
        a = self.separation(mu)
        q = self.q(mu)
        if a == 0:
            return -q / 2
        if math.isinf(a + q):
            return -math.inf
        x = math.sqrt(q) - a if q <= a * a else (q - a * a) / (2 * a)
        return log_tail(x + a) - log_tail(x)

    def expected_log_cls(self, mu: float, band: float) -> float:
        """ln CLs for data ``band`` standard deviations above the background.

        Parameters
        ----------
        mu
            The signal strength that is tested.
        band
            In σ; 0 for the median.
        """
        return log_tail(self.separation(mu) - band) - log_tail(-band)

    def expected_limit(self, cl: float, band: float) -> float:
        """The last place where `expected_log_cls` falls to 1 − ``cl``.

        Parameters
        ----------
        cl, band
            The confidence level, and the band in σ.
        """
        needed = _separation_needed(cl, band)
        guess = needed * (self._sigma or self.asimov.width)
        origin = self.asimov.landmarks(needed**2)[-1]
        stop = self.observed.bounds[1]

        def excess(mu: float) -> float:
            return self.separation(mu) - needed

        known = [mu for mu in self._separations if origin < mu <= stop]
        low = max((mu for mu in known if self._separations[mu] < needed), default=origin)
        high = min((mu for mu in known if mu > low), default=math.inf)
        if high - low < guess:  # the fits that are done already enclose the limit
            tolerance = _ROOT_TOLERANCE * max(1.0, (low - origin) / (high - low))
            found = find_crossing(excess, low, high - low, stop, self.observed.name, tolerance)
        else:
            found = self._root(excess, origin, stop, guess)
        self._sigma = (found - origin) / needed
        return found

    def limit(self, cl: float, guess: float) -> float:
        """The last place where the observed CLs falls to 1 − ``cl``.

        Parameters
        ----------
        cl, guess
            The confidence level, and the rough size of the limit.
        """
        return self.allowed(cl, guess)[-1][1]

    def allowed(self, cl: float, guess: float) -> list[Piece]:
        """The signals that are not excluded; ``guess`` sets the scale of the search.

        Parameters
        ----------
        cl, guess
            The confidence level, and the rough size of the limit.
        """
        target = math.sqrt(-math.log1p(-cl))

        def excess(mu: float) -> float:  # nearly linear in μ
            return math.sqrt(max(0.0, -self.log_cls(mu))) - target

        return regions(
            [0.0, *landmarks_above(self.observed, self.asimov)],
            self.observed.bounds,
            lambda mu: mu == 0 or excess(mu) < 0,
            lambda origin, stop: self._root(excess, origin, stop, guess + self.observed.estimate),
        )

    def _root(
        self, excess: Callable[[float], float], origin: float, stop: float, guess: float
    ) -> float:
        step = math.copysign(guess, stop - origin)
        return find_crossing(excess, origin, step, stop, self.observed.name, _ROOT_TOLERANCE)


def landmarks_above(observed: Profile, asimov: Profile | None) -> list[float]:
    """The signals above the best fit at which CLs can stop falling or rising.

    It rises again towards another minimum of the profile, and towards a signal that looks like
    none at all, which is a minimum for the Asimov data.

    Parameters
    ----------
    observed, asimov
        The profiles of the data, and of the Asimov data without a signal if there are any.
    """
    marks = {*observed.landmarks(), *(asimov.landmarks() if asimov else ())}
    return sorted(mark for mark in marks if mark > observed.estimate)


def unless_simple(allowed: list[Piece]) -> tuple[Piece, ...]:
    """What `Limit.intervals` holds for these allowed signals.

    Parameters
    ----------
    allowed
        The pieces that are not excluded.
    """
    return tuple(allowed) if len(allowed) > 1 else ()


def _separation_needed(cl: float, band: float) -> float:
    return band + z_of_log_tail(math.log1p(-cl) + log_tail(-band))


def crossing_error(distance: float, t: float) -> float:
    """The error of the place, at ``distance`` from the best fit, where −2 ln λ reaches ``t``.

    Parameters
    ----------
    distance, t
        The place and the level of a crossing.
    """
    # The curve is about as steep as its chord, or steeper.
    return abs(distance) * (ERROR_OF_Q / max(t, ERROR_OF_Q) + _ROOT_TOLERANCE)


def check_possible(profile: Profile, value: float) -> None:
    """Refuse a limit that is only the place where the model stops making sense.

    Parameters
    ----------
    profile
        The profile of the data.
    value
        The limit.
    """
    if value < profile.bounds[1] and math.isinf(profile.t(value)):
        raise NoAnswerError(
            f"No value of {profile.name!r} is excluded before {value:.4g}, where the model stops "
            "being valid (a yield turns negative). The data do not bound it: use `scan`."
        )


def limit(model: Model, options: BandOptions) -> Limit:
    """The CLs limit and its expected bands.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    test = AsymptoticCls(Profile(tested_range(model)))
    allowed = test.allowed(options.cl, test.expected_limit(options.cl, 0))
    observed = allowed[-1][1]
    check_possible(test.observed, observed * (1 + 1e-6))
    result = Limit(
        poi=model.poi,
        cl=options.cl,
        limit=observed,
        intervals=unless_simple(allowed),
        error=sum(
            crossing_error(observed - profile.estimate, profile.t(observed))
            for profile in (test.observed, test.asimov)
        ),
        notes=beyond_range(model, observed),
        diagnostics={"best_fit": test.observed.estimate, "cls_at_1": math.exp(test.log_cls(1.0))},
    )
    if not options.expected:
        return result
    levels = [_separation_needed(options.cl, band) ** 2 for band in BAND_SIGMAS]
    points = affordable(model, 1.0, 8, 21)  # each costs two fits
    try:
        highest = test.expected_limit(options.cl, BAND_SIGMAS[-1])
    except NoAnswerError:
        raise NoAnswerError(
            f"The +2σ band has no end: some systematic can cancel any {model.poi!r} in data "
            f"without a signal. Ask for the observed limit, {observed:.4g}, with --no-expected."
        ) from None
    top = min(1.15 * max(observed, highest), test.observed.bounds[1])
    values = np.linspace(0, top, points).tolist()
    if marks := landmarks_above(test.observed, test.asimov):
        more = [*np.linspace(0, top, 4 * points).tolist(), *marks, *np.ravel(allowed).tolist()]
        values = sorted({value for value in more if value <= top})
    curve = ClsCurve(
        values=tuple(values),
        observed=tuple(math.exp(test.log_cls(mu)) for mu in values),
        expected=tuple(
            tuple(math.exp(test.expected_log_cls(mu, b)) for b in BAND_SIGMAS) for mu in values
        ),
    )
    # After the curve, whose fits shorten these searches.
    expected = [test.expected_limit(options.cl, band) for band in BAND_SIGMAS]
    return replace(
        result,
        expected=tuple(expected),
        expected_errors=tuple(map(crossing_error, expected, levels)),
        expected_from="post-fit Asimov",
        cls=curve,
    )


def discovery_root(profile: Profile) -> float:
    """√(−2 ln λ(0)), with the sign of the best signal.

    Parameters
    ----------
    profile
        The profile of the data.
    """
    points = profile.fit(0.0).checked("the fit without signal").x.repeat(4, axis=0)
    points[1:, profile.index] = [profile.estimate, 1.0, 1e30]
    without, *with_signal = profile.model.log_likelihood(points, profile.data)
    if all(value == without for value in with_signal):
        raise NoAnswerError(
            f"The likelihood does not depend on {profile.name!r}, so there is no sensitivity. "
            "Check that the signal is not zero."
        )
    root = math.sqrt(profile.t(0.0))
    return math.copysign(root, profile.estimate) if profile.estimate else 0.0


def expected_significance(model: Model) -> float | None:
    """The median Z for a signal of strength 1, on post-fit Asimov data, where that exists.

    Parameters
    ----------
    model
        The model, with the observed data.
    """
    try:
        model = tested_range(model)
        fit = minimise_globally(model, fix={model.poi: 1.0}).checked("the fit with signal")
        return discovery_root(asimov_profile(model, fit.x[0]))
    except (InputError, NoAnswerError):
        return None


def significance(model: Model, options: SignificanceOptions) -> Significance:
    """Z = √q₀, which is 0 for a deficit; or the signed root.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    profile = Profile(tested_range(model, signed=options.signed))
    z = discovery_root(profile)
    if z < 0 and (e := as_counting(model)) and e.kind in ("known", "control"):
        from hepinfer_frequentist.exact import signed_root  # which loads scipy.special

        z = signed_root(e)  # without events, a fit only creeps up to the wall at s = −b
    error_of_z = math.sqrt(z * z + ERROR_OF_Q) - abs(z) if z else 0.0
    result = significance_of(
        model,
        log_tail(z),
        log_tail(z) - log_tail(z + error_of_z),
        signed=options.signed,
        q0=max(z, 0.0) ** 2,
        expected=expected_significance(model),
        expected_from=f"post-fit Asimov at {model.poi} = 1",
        notes=floating_notes(profile, "Z is the local significance at its best value"),
        diagnostics={"best_fit": profile.estimate},
    )
    return replace(result, z=z)
