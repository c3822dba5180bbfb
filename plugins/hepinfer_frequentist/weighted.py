"""Answers for weighted data, from the profile likelihood ratio rescaled by the sandwich.

For one parameter, −2 ln λ is asymptotically χ² times the ratio of the sandwich variance to the one
that the curvature implies (J. T. Kent, Biometrika 69 (1982) 19). There are no toys to check this
with, so it is used only where enough events determine that ratio.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting import Calibration, calibration
from hepinfer.fitting.profile import Piece, Profile
from hepinfer.model.model import Model
from hepinfer.normal import BAND_SIGMAS, log_tail, sigmas
from hepinfer.plugin import IntervalOptions, Options, delegate
from hepinfer.results import Fit, Interval, Limit, Scan, Significance
from hepinfer_frequentist import fit as plain_fit
from hepinfer_frequentist import scan as plain_scan
from hepinfer_frequentist.asymptotic import ERROR_OF_Q, AsymptoticCls, crossing_error
from hepinfer_frequentist.hypothesis import (
    beyond_range,
    interval_of,
    significance_of,
    tested_range,
    untestable,
)
from hepinfer_frequentist.options import BandOptions, FitOptions, ScanOptions, SignificanceOptions

# An error from n effective events is itself uncertain by 1/2√n: 10% at this number.
FEWEST_EVENTS = 25.0
FEWEST_FOR_ERRORS = 4.0  # with fewer it is uncertain by over 25%, and the fit is not valid
# A test at z standard deviations needs this many times z², so that z is uncertain by 0.16 at most.
EVENTS_FOR_EACH_Z_SQUARED = 10.0
DISCOVERY_Z = 5.0  # a larger Z needs no more events, since its digits decide nothing
# Below this, the tolerances of the fits in ln L are no longer small against the rescaled ratio.
LEAST_INFLATION = 1e-3
SCANNED_Z = 3.0  # the default reach of a scan
_REASON = "the data are weighted, so the likelihood ratio is rescaled by the sandwich variance"


class RescaledProfile(Profile):
    """The profile of weighted data, whose `t` follows χ²."""

    @cached_property
    def calibration(self) -> Calibration:
        """The factor of the ratio, and the events behind it."""
        found = calibration(self.model, self.best.x[0], self.name)
        if found.inflation < LEAST_INFLATION and found.events >= FEWEST_FOR_ERRORS:
            raise NoAnswerError(
                f"The weights are about {found.inflation:.1g}, too small for a precise profile. "
                "Bring them near 1 with the source's 'scale'."
            )
        return found

    @cached_property
    def width(self) -> float:
        return super().width * math.sqrt(self.calibration.inflation)

    def t(self, value: float) -> float:
        point = self.fit(value)
        if math.isfinite(point.nll[0]) and self.model.is_spurious(point.x)[0]:
            raise NoAnswerError(
                f"At {self.name} = {value:g} the fit gains without end from a single event. "
                "Use the errors of `fit`, or bound or fix the shape's other parameters."
            )
        return super().t(value) / self.calibration.inflation

    def landmarks(self, level: float = math.inf) -> list[float]:
        return super().landmarks(level * max(self.calibration.inflation, 1.0))

    def require_events(self, z: float) -> None:
        """Refuse a test at ``z`` standard deviations that rests on too few events."""
        needed = max(FEWEST_EVENTS, EVENTS_FOR_EACH_Z_SQUARED * min(abs(z), DISCOVERY_Z) ** 2)
        if self.calibration.events < needed:
            raise NoAnswerError(
                f"The error of {self.name!r} rests on {self.calibration.events:.3g} effective "
                f"weighted events, and an answer at {abs(z):.2g}σ needs {needed:.0f}. Use more "
                "events or more even weights, or fit unweighted events with the efficiency or "
                "background in the model."
            )

    @property
    def diagnostics(self) -> dict[str, float]:
        """What a result records of the rescaling."""
        return {
            "inflation": self.calibration.inflation,
            "effective_events": self.calibration.events,
        }


def fit(model: Model, options: FitOptions) -> Fit:
    """The best fit with sandwich errors, and MINOS errors from the rescaled profile.

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    if options.contour:
        raise _two_parameters("A contour")
    result = plain_fit.fit(model, options.model_copy(update={"minos": ()}))
    if not result.valid:
        return result
    estimates = dict(result.parameters)
    z = sigmas(options.cl)
    for name in options.minos:
        profile = RescaledProfile(model, name=name)
        profile.require_events(z)
        low, high = (profile.crossing(z * z, side) - profile.estimate for side in (-1, 1))
        estimates[name] = replace(estimates[name], minos=(low, high))
    notes = (*result.notes, "The data are weighted, so the errors come from the sandwich.")
    result = replace(result, parameters=estimates, notes=notes)
    return _judged(model, _without_unfounded_errors(model, result))


def _without_unfounded_errors(model: Model, result: Fit) -> Fit:
    """The fit without those errors of free nuisance parameters that rest on too few events."""
    best = model.point({name: estimate.value for name, estimate in result.parameters.items()})
    of_interest = model.spec.pois or model.names
    measured = {name for joint in model.spec.constraints for name in joint.names}
    names = [
        p.name
        for p in model.parameters
        if not (p.fixed or p.constraint or p.name in of_interest or p.name in measured)
        and calibration(model, best, p.name).events < FEWEST_FOR_ERRORS
    ]
    if not names:
        return result
    withheld = {name: replace(result.parameters[name], error=math.nan) for name in names}
    note = f"There is no error for {', '.join(names)}: it would rest on too few effective events."
    return replace(
        result, parameters={**result.parameters, **withheld}, notes=(note, *result.notes)
    )


def _judged(model: Model, result: Fit) -> Fit:
    """The fit with a note, or as not valid, if an error of interest rests on few events."""
    best = model.point({name: estimate.value for name, estimate in result.parameters.items()})
    names = [name for name in model.spec.pois or model.names if not result.parameters[name].fixed]
    counts = ((calibration(model, best, name).events, name) for name in names)
    events, name = min(counts, default=(math.inf, ""))
    if events >= FEWEST_EVENTS:
        return result
    note = (
        f"The error of {name} rests on {events:.2g} effective events, and is itself uncertain by "
        f"{0.5 / math.sqrt(events):.0%}. Use more events or more even weights."
    )
    return replace(result, valid=events >= FEWEST_FOR_ERRORS, notes=(note, *result.notes))


def _two_parameters(what: str) -> InputError:
    return InputError(
        f"{what} of two parameters has no χ² scale for weighted data. Use the errors and "
        "correlations of `fit`, or scan each parameter alone."
    )


def scan(model: Model, options: ScanOptions) -> Scan:
    """The rescaled −2 ln λ of one parameter.

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    if len(options.parameter) > 1:
        raise _two_parameters("A scan")
    profile = RescaledProfile(model, name=next(iter(options.parameter), None))
    profile.require_events(1.0)
    span = options.span or (tuple(profile.crossing(SCANNED_Z**2, side) for side in (-1, 1)),)
    result = plain_scan.scan(model, options.model_copy(update={"span": span}))
    inflation = profile.calibration.inflation
    return replace(
        result,
        twice_delta_nll=tuple(map(profile.t, result.axes[0])),
        error=result.error / inflation,
        notes=(*result.notes, f"The data are weighted, so −2 ln λ is divided by {inflation:.4g}."),
        diagnostics=profile.diagnostics,
    )


def interval(model: Model, options: IntervalOptions) -> Interval:
    """The values whose rescaled −2 ln λ stays below the χ² quantile.

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    profile = RescaledProfile(model)
    z = sigmas(options.cl)
    profile.require_events(z)
    pieces: list[Piece] = profile.pieces(z * z)
    error = max(crossing_error(high - low, z * z) for low, high in pieces)
    error /= min(profile.calibration.inflation, 1.0)
    return interval_of(profile, options.cl, pieces, error, diagnostics=profile.diagnostics)


def significance(model: Model, options: SignificanceOptions) -> Significance:
    """Z = √q₀, with q₀ rescaled.

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    _require_testable(model, options)
    profile = RescaledProfile(tested_range(model, signed=options.signed))
    q0 = profile.t(0.0)
    if math.isinf(q0):
        raise NoAnswerError("The data cannot occur without a signal. Add a background.")
    _require_fixed_shape(profile)
    z = math.copysign(math.sqrt(q0), profile.estimate)
    profile.require_events(z)
    error = math.sqrt(ERROR_OF_Q / min(profile.calibration.inflation, 1.0))
    return significance_of(
        model, log_tail(z), error, signed=options.signed, q0=q0, diagnostics=profile.diagnostics
    )


def _require_testable(model: Model, options: Options) -> None:
    if objection := untestable(model, options):
        raise InputError(f"The signal cannot be tested: {objection}")


def _require_fixed_shape(profile: Profile) -> None:
    """Refuse free parameters that have no effect without a signal, since χ² then fails."""
    model = profile.model
    information = model.curvature(profile.fit(0.0).x[0])[2][0].diagonal()
    idle = [
        p.name
        for p, own in zip(model.parameters, information, strict=True)
        if not p.fixed and not own and p.name != profile.name
    ]
    if idle:
        raise NoAnswerError(
            f"{', '.join(idle)} have no effect without a signal, so the test needs toys, which "
            "weighted data cannot give. Hold them (--fix)."
        )


def limit(model: Model, options: BandOptions) -> Limit:
    """CLs from the asymptotic distribution of the rescaled q̃.

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    _require_testable(model, options)
    profile = RescaledProfile(tested_range(model))
    _require_fixed_shape(profile)
    profile.require_events(sigmas(options.cl))
    formula = AsymptoticCls(profile)
    asimov = RescaledProfile(profile.model, formula.asimov.data)
    asimov.best = formula.asimov.best
    asimov.calibration = profile.calibration
    formula.asimov = asimov
    found = formula.limit(options.cl, formula.expected_limit(options.cl, 0))
    bands = [formula.expected_limit(options.cl, band) for band in BAND_SIGMAS if options.expected]
    note = "Signal events are taken to have weights like those of the data in the same place."
    return Limit(
        poi=model.poi,
        cl=options.cl,
        limit=found,
        error=found * ERROR_OF_Q / min(profile.calibration.inflation, 1.0),
        expected=tuple(bands) or None,
        expected_from="post-fit Asimov data with the observed weights" if bands else "",
        notes=(*beyond_range(model, found), note),
        diagnostics=profile.diagnostics,
    )


def default_interval(model: Model, options: Options) -> Any:
    """The one method of `interval` for a ``model`` with weighted data, with these ``options``."""
    return delegate("interval", "profile", model, options, _REASON)


def default_limit(model: Model, options: Options) -> Any:
    """The one method of `limit` for a ``model`` with weighted data, with these ``options``."""
    return delegate("limit", "asymptotic", model, options, _REASON)


def default_significance(model: Model, options: Options) -> Any:
    """The one method of `significance` for a ``model`` with weighted data and ``options``."""
    return delegate("significance", "asymptotic", model, options, _REASON)
