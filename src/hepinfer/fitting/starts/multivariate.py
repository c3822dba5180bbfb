"""Start values in several observables: rough fits of the projections, and then a joint fit."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.starts.marginals import marginal_channel, median_of
from hepinfer.fitting.starts.punzi import check_conditions
from hepinfer.fitting.starts.rough_fit import BOUND_CLEARANCE, MAX_EVALUATIONS, TOLERANCE
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.building import probes_at
from hepinfer.model.shapes.multivariate.base import MultivariateTerm
from hepinfer.model.shapes.multivariate.building import multivariate_term, with_edges
from hepinfer.model.shapes.multivariate.components import Expansion
from hepinfer.model.shapes.multivariate.factors import DensityFactor
from hepinfer.model.shapes.multivariate.panels import on_axes
from hepinfer.model.shapes.multivariate.unbinned import UnbinnedMultivariate
from hepinfer.model.shapes.multivariate.weighted import weighted_multivariate_term
from hepinfer.model.specification import Observable, ShapeChannel, Specification, names_in
from hepinfer.model.specification.shapes import MAX_EVENTS_IN_GAP, Probes
from hepinfer.model.specification.whole import names_below
from hepinfer.model.term import BinnedTerm
from hepinfer.numerics.arrays import Array

# The joint fit takes at most so many events, which put each start within a few percent.
MOST_EVENTS = 20_000
# So many are enough to rank the trials of a formula.
TRIAL_EVENTS = 500
# A formula is tried at so many points for each parameter, and short fits start from the best.
TRIALS_EACH = 30
# More than one, since the best trial may lie in a poor valley.
TRIALS_FITTED = 4
TRIAL_EVALUATIONS = 25  # as a fit that takes longer is in a poor valley
# Each round can narrow a formula to a third, so these reach the limit of its quadrature.
SHARPENING_ROUNDS = 5
# A combination of parameters that changes a normalised density by less than this share may
# only scale it.
_REDUNDANT = 1e-9
# A density below this is about to lose digits.
_UNDERFLOW = 1e-280
# Two sums of ln f over the same events that differ by less than this share are equal.
_ROUNDING = 1e-12

Tune = Callable[[ShapeChannel, Specification], Any]


def tune_jointly(
    channel: ShapeChannel, spec: Specification, tune: Tune
) -> tuple[ShapeChannel, dict[str, Parameter], list[str]]:
    """A channel with its probes, the parameters whose starts it has set, and notes.

    Parameters
    ----------
    channel, spec
        The channel, and the specification that has its parameters and formulas.
    tune
        Does the same for a channel of one observable.
    """
    fit = _JointFit(channel, spec)
    if channel.blinded:
        if missing := [n for n in fit.guessed if n not in (*spec.pois, *spec.search_over)]:
            raise InputError(
                f"The channel is blind, so no data can set {', '.join(missing)}. "
                "Give each a 'start' under 'parameters'."
            )
    else:
        fit.run(tune)
    changed = {
        name: replace(
            parameter,
            start=fit.values[name] if name in fit.guessed else parameter.start,
            fixed=parameter.fixed or name not in fit.free,
            start_is_guess=False,
        )
        for name, parameter in fit.parameters.items()
        if name in fit.guessed or name in fit.held
    }
    return replace(channel, probes=fit.probes()), changed, fit.notes


class _JointFit:
    """The present value of each parameter of a channel, and the steps that improve them."""

    def __init__(self, channel: ShapeChannel, spec: Specification) -> None:
        self.channel = channel
        self.spec = spec
        used = set(names_below(channel.names, spec.formulas))
        self.parameters = {each.name: each for each in spec.parameters if each.name in used}
        self.values = {name: each.start for name, each in self.parameters.items()}
        constrained = spec.constrained
        self.free = [n for n, p in self.parameters.items() if not p.fixed and n not in constrained]
        self.guessed = [name for name in self.free if self.parameters[name].start_is_guess]
        self.held: list[str] = []
        self.notes: list[str] = []

    def probes(self) -> Probes:
        searched = [self.parameters[name] for name in self.spec.search_over if name in self.free]
        return probes_at(self.values, {each.name: (each.low, each.high) for each in searched})

    def _sample(self, most: int) -> ShapeChannel:
        """The channel with at ``most`` so many random events, which stand for all."""
        channel = self.channel
        count = len(channel.observed)
        if not channel.unbinned or count <= most:
            return channel
        rows = np.random.default_rng(0).choice(count, most, replace=False)
        sample = replace(channel, observed=channel.observed[rows], fitted_weights=None)
        if channel.weights is not None:
            return replace(sample, weights=channel.weights[rows] * (count / most))
        weights = np.ones(most) if channel.multiplicities is None else channel.multiplicities[rows]
        return replace(sample, multiplicities=weights * (count / most))

    def _term(self, channel: ShapeChannel) -> MultivariateTerm:
        """The densities of a ``channel``, made for the values."""
        return multivariate_term(channel, self.spec.formulas, probes_at(self.values, {}))

    def run(self, tune: Tune) -> None:
        weights = self.channel.weights
        count = self.channel.count if weights is None else float(weights.sum())
        for sample in self.channel.shapes:
            if isinstance(sample.size, str) and sample.size in self.guessed:
                self._set({sample.size: max(count, 1.0) / len(self.channel.shapes)})
        self._fit_projections(tune)
        some = self._sample(MOST_EVENTS)
        term = self._term(some)
        for factor in term.factors:
            if factor.shape.written:
                self._hold_scale(term, factor)
        if any(_is_joint_formula(factor) for factor in term.factors):
            self._try_values(term.factors)
            self._sharpen()
        model = self._model(some)
        fitted = minimise(model, tolerance=TOLERANCE, evaluations=MAX_EVALUATIONS)
        if not np.isfinite(fitted.nll[0]):
            raise InputError(
                "At the start values the samples are undefined or negative somewhere, or predict "
                "nothing at an event. Check that widths are positive for every event, add a "
                "background, or give other start values under 'parameters'."
            )
        written = (n for f in term.factors if _is_joint_formula(f) for n in f.names)
        unsigned = [n for n in dict.fromkeys(written) if n in self.guessed and n in self.free]
        x = _with_positive_signs(model, fitted.x[0], [model.index(name) for name in unsigned])
        inside = (model.low < x) & (x < model.high)
        if not model.is_spurious(fitted.x)[0]:
            cleared = np.where(inside, x, x + BOUND_CLEARANCE * (model.start - x))
            if np.isfinite(model.log_likelihood(cleared)[0]):
                self._set(dict(zip(model.names, cleared.tolist(), strict=True)))
        self._check_gaps()
        if self.channel.unbinned and term.conditional:
            signed = self.channel
            if weights is not None:
                signed = replace(signed, multiplicities=weights)
            whole = cast(UnbinnedMultivariate, self._term(signed))
            free = np.array(model.names)[inside & model.free].tolist()
            place = self.channel.place or f"Channel {self.channel.name!r}"
            self.notes += check_conditions(whole, fitted.x, free, place, self.channel.weighted)

    def _sharpen(self) -> None:
        """Make short fits, each of which lets a formula get sharper than the last did."""
        for _ in range(SHARPENING_ROUNDS):
            model = self._model(self._sample(TRIAL_EVENTS))
            fitted = minimise(model, tolerance=TOLERANCE, evaluations=TRIAL_EVALUATIONS)
            self._set(dict(zip(model.names, fitted.x[0].tolist(), strict=True)))
            if not fitted.nll[0] < -model.log_likelihood(model.start)[0] - 1:
                break

    def _set(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.values[name] = min(
                max(value, self.parameters[name].low), self.parameters[name].high
            )

    def _model(self, channel: ShapeChannel, among: Collection[str] | None = None) -> Model:
        build = weighted_multivariate_term if channel.weighted else multivariate_term
        term = build(channel, self.spec.formulas, probes_at(self.values, {}))
        parameters = (
            Parameter(
                name, self.values[name], self.parameters[name].low, self.parameters[name].high
            )
            if name in self.free and (among is None or name in among)
            else Parameter(name, self.values[name], fixed=True)
            for name in term.names
        )
        return Model(Specification(tuple(parameters), terms=(term,)))

    def _fit_projections(self, tune: Tune) -> None:
        """Fit each variable in turn. One with a peak goes first, as it tells the yields."""
        expansion = Expansion(self.channel, self.spec.formulas)
        expansion.components()
        factors = list(expansion.factors.values())
        peaks = {factor.variables[0] for factor in factors if factor.shape.peak and factor.names}
        single = {factor.variables[0] for factor in factors if len(factor.variables) == 1}
        variables = [each for each in self.channel.observables if each.name in single]
        settled: set[str] = set()
        for along in sorted(variables, key=lambda each: each.name not in peaks):
            parameters = (
                replace(p, start=self.values[p.name], fixed=p.fixed or p.name in settled)
                if p.name in self.values
                else p
                for p in self.spec.parameters
            )
            marginal = marginal_channel(self.channel, along, self.spec.formulas)
            # A slice at the medians may fail where the joint density does not.
            with contextlib.suppress(InputError):
                found = tune(marginal, replace(self.spec, parameters=tuple(parameters))).parameters
                fitted = {n: p.start for n, p in found.items() if n in self.guessed and not p.fixed}
                self._set(fitted)
                settled.update(fitted)

    @np.errstate(all="ignore")
    def _hold_scale(self, term: MultivariateTerm, factor: DensityFactor) -> None:
        """Hold a parameter that, alone or with others, only scales a factor."""
        elsewhere = {n for other in term.factors if other is not factor for n in other.names}
        elsewhere.update(n for c in term.spectrum.components for n in names_in(c.size))
        names = [n for n in factor.names if n in self.free and n not in elsewhere]
        if not names:
            return
        # Beside the present values, since a parameter at 0 can switch another off.
        rng = np.random.default_rng(0)
        values = {n: np.full((1, 1), self.values[n]) for n in factor.names}
        values |= {n: (values[n] + 1e-3 * (not values[n])) * rng.uniform(0.9, 1) for n in names}
        grid = on_axes({name: term.typical[name] for name in (*factor.variables, *factor.given)})
        heights, slopes = factor.density(values, grid, 1, True)
        # Relative changes, since a shape that is still far off has nearly all its area in a corner.
        seen = np.abs(heights) > _UNDERFLOW
        changes = np.array(
            [(slopes[factor.names.index(n)] * values[n].item() / heights)[seen] for n in names]
        )
        if not np.isfinite(changes).all() or changes.shape[1] <= len(names):
            return
        vectors, sizes, _ = np.linalg.svd(changes / np.sqrt(seen.sum()), full_matrices=False)
        if sizes[-1] > _REDUNDANT:
            return
        # A scale stays one when it is far from its present value, and the density then stays too.
        moved = values | {n: values[n] * 2.0 ** vectors[i, -1] for i, n in enumerate(names)}
        name = names[np.abs(vectors[:, -1]).round(3).argmax()]
        is_elsewhere = any(name in c.names for c in self.spec.channels if c is not self.channel)
        stays = np.allclose(factor.density(moved, grid, 1, False)[0], heights, atol=_UNDERFLOW)
        if stays and not is_elsewhere:
            self.values[name] = self.values[name] or 1.0
            self.free.remove(name)
            self.held.append(name)
            self.notes.append(f"{name!r} only scales a normalised density, and so is fixed.")

    def _try_values(self, factors: list[DensityFactor]) -> None:
        """Find the guessed parameters of formulas that no projection shows whole."""
        factors = [factor for factor in factors if _is_joint_formula(factor)]
        unknown = {*self.guessed} & {*self.free}
        names = list(dict.fromkeys(n for factor in factors for n in factor.names if n in unknown))
        if not names:
            return
        model = self._model(self._sample(TRIAL_EVENTS), unknown)
        used = {name for factor in factors for name in (*factor.variables, *factor.given)}
        columns = [each for each in self.channel.observables if each.name in used]
        rng = np.random.default_rng(0)
        trials = np.tile(model.start, (1 + TRIALS_EACH * len(names), 1))
        for name in names:
            trials[1:, model.index(name)] = self._likely_values(columns, len(trials) - 1, rng)
        trials = np.clip(trials, model.low, model.high)
        best = np.argsort(-model.log_likelihood(trials), kind="stable")[:TRIALS_FITTED]
        starts = trials[np.union1d(best, [0])]
        fits = minimise(model, start=starts, tolerance=TOLERANCE, evaluations=TRIAL_EVALUATIONS)
        x = fits.x[np.argmin(fits.nll)]
        self._set(dict(zip(model.names, x.tolist(), strict=True)))

    def _likely_values(
        self, columns: list[Observable], count: int, rng: np.random.Generator
    ) -> Array:
        """Places, lengths and inverse lengths of the columns, and plain numbers."""
        lengths = np.array([each.high - each.low or 1.0 for each in columns])
        chosen = rng.integers(len(columns), size=count)
        places = np.array([median_of(self.channel, each) for each in columns])[chosen]
        length = lengths[chosen] * 10 ** rng.uniform(-1.5, 0, count)
        sign = rng.choice([-1.0, 1.0], count)
        kinds = [places + sign * length / 4, length, sign / length, rng.normal(0, 0.5, count)]
        return np.choose(rng.integers(len(kinds), size=count), kinds)

    def _check_gaps(self) -> None:
        """Refuse a cut that has emptied a stretch in which the shapes expect many events."""
        for each in self.channel.observables:
            for low, high in each.gaps:
                edges = np.union1d([each.low, each.high], [low, high])
                term = self._term(with_edges(self.channel, {each.name: edges}))
                rates = cast(BinnedTerm, term).rates(term.probe)[0]
                expected = rates[np.searchsorted(edges, low)]
                if expected > MAX_EVENTS_IN_GAP:
                    raise InputError(
                        f"The cut removes every event with {each.name!r} from {low:g} to {high:g}, "
                        f"where the shapes expect {expected:.0f}. Leave that stretch out with a "
                        "'range'. If the shapes describe it, set 'sculpted: true'."
                    )


def _is_joint_formula(factor: DensityFactor) -> bool:
    return factor.shape.written and (len(factor.variables) > 1 or bool(factor.given))


def _with_positive_signs(model: Model, x: Array, columns: list[int]) -> Array:
    """``x`` without the negative signs that change nothing.

    A width, which cannot be 0, may also pass its sign on, as it does to a correlation.
    """
    positions = np.arange(len(x))
    if not (x[columns] < 0).any():
        return x
    level = model.log_likelihood(x)[0]
    at_zero = model.log_likelihood(np.where(positions == np.c_[columns], 0.0, x))
    signed = [i for i, value in zip(columns, at_zero, strict=True) if np.isfinite(value)]
    widths = [i for i in columns if i not in signed]
    for i in (*widths, *signed):
        if x[i] >= 0:
            continue
        negative_widths = [j for j in widths if x[j] < 0]
        for j in [i, *negative_widths, *signed] if i in widths else [i]:
            flipped = np.where(np.isin(positions, [i, j]), -x, x)
            is_allowed = ((model.low <= flipped) & (flipped <= model.high)).all()
            if is_allowed and np.isclose(model.log_likelihood(flipped)[0], level, _ROUNDING, 0):
                x = flipped
                break
    return x
