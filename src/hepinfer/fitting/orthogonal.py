"""Weights that project one sample out of a channel.

With the samples' densities g and a variance function I, the weights are W⁻¹ g / I, where
W = ∫ g gᵀ / I (H. Dembinski, M. Kenzie, C. Langenbruch and M. Schmelling, arXiv:2112.04574). The
integral is taken as the sum of g gᵀ / I f over the events, f being the fitted density, so that each
sample's weights add up to its yield. With I = f these are the weights of sPlot (M. Pivk and
F. R. Le Diberder, arXiv:physics/0402083).
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.sandwich import gradient_variance, inverse_hessian
from hepinfer.model.building import shape_term
from hepinfer.model.model import Model
from hepinfer.model.shapes.multivariate.base import conditions_of
from hepinfer.model.specification import Density, Factor, ShapeChannel, ShapeSample
from hepinfer.model.weighting import FittedWeights, Variance
from hepinfer.numerics.arrays import Array

MAX_ITERATIONS = 200  # Newton's method for the yields takes about ten
TOLERANCE = 1e-20  # in χ², for the yields; differences of the weights need their last digits
# Samples whose correlation matrix has a smaller eigenvalue cannot be told apart in doubles.
LEAST_EIGENVALUE = 1e-9
STEP = 1e-3  # of an error: the weights are linear over it, and rounding does not show
EVENTS_IN_BIN = 100  # in the histogram of a variance function, which is then known to about 10%
MAX_BINS = 50  # any variance function is unbiased, so a coarse one will do


class _Densities(NamedTuple):
    """Each sample's density g at each event, (N, K), and g / I.

    Each row of ``plain`` may carry any factor, which the fitted density has too.
    """

    plain: Array
    divided: Array | None


class OrthogonalWeights:
    """The weights of each sample of an unbinned channel, at the best fit ``x`` of a ``model``.

    The yields are fitted again, free and with the shapes held, as the method requires. The events'
    own weights, such as inverse efficiencies, multiply the result.

    Attributes
    ----------
    samples
        Their names.
    values
        The weights, shape (events, samples).
    shares
        The probability that each event belongs to each sample.
    """

    def __init__(self, model: Model, x: Array, channel: ShapeChannel, variance: Variance) -> None:
        self._model = model
        self._x = x
        self._channel = channel
        self._variance = variance
        if variance != "fit" and len(channel.observables) > 1:
            raise InputError("With several observables the variance function must be 'fit'.")
        self.samples = (*(s.name for s in channel.shapes), *(s.name for s in channel.samples))
        self._own = np.ones(len(channel.observed)) if channel.weights is None else channel.weights
        self._events = np.column_stack([channel.observed, self._own])
        self._scales = [f"scale of {name}" for name in self.samples]
        self._term = shape_term(self._with_scales(), model.spec)

        self._densities = self._densities_at(x)
        even = np.full(len(self.samples), self._own.sum() / len(self.samples))
        self._yields = self._fitted_yields(self._densities.plain, even)
        self.values = self._weights(self._densities, self._yields)
        self.shares = _over_total(self._densities.plain, self._yields) * self._yields

    def _with_scales(self) -> ShapeChannel:
        """The channel with one parameter for the size of each sample, whose score is g / f."""
        channel = self._channel
        scales = iter(self._scales)
        shapes = [replace(shape, size=next(scales), modifiers=()) for shape in channel.shapes]
        samples = []
        for sample in channel.samples:
            shaping = [each for each in sample.modifiers if not isinstance(each, Factor)]
            samples.append(replace(sample, modifiers=(*shaping, Factor(next(scales)))))
        if self._variance != "fit":  # the score of an absent flat sample gives 1 / f
            shapes.append(ShapeSample("flat reference", Density("uniform"), "flat reference"))
        probes = channel.probes
        if probes is not None:
            ones = np.ones(max(map(len, probes.values.values()), default=1))
            added = dict.fromkeys([*self._scales, "flat reference"], ones)
            probes = replace(probes, values={**probes.values, **added})
        return ShapeChannel(
            name=channel.name,
            observables=channel.observables,
            observed=channel.observed[:1],
            shapes=tuple(shapes),
            samples=tuple(samples),
            probes=probes,
            conditions=conditions_of(channel),
        )

    def _densities_at(self, x: Array) -> _Densities:
        values = dict(zip(self._model.names, x, strict=True)) | dict.fromkeys(self._scales, 1.0)
        names = self._term.names
        point = np.array([values.get(name, 0.0) for name in names])
        columns = [names.index(name) for name in self._scales]
        scores = self._term.scores(point, self._events)
        areas = -self._term.gradient(point[None], self._events[None, :0])[1][0, columns]
        if not (areas > 0).all():
            name = self.samples[int(np.argmin(areas > 0))]
            raise InputError(f"Sample {name!r} has no events in the range. Remove it.")
        plain = scores[:, columns] / areas
        if self._variance == "fit":
            return _Densities(plain, None)
        scale = scores[:, names.index("flat reference")] * self._variance_function()
        return _Densities(plain, plain / scale[:, None])

    def _variance_function(self) -> Array | float:
        """I at each event. The histogram of w² has bins that hold equally many events."""
        if self._variance == "flat":
            return 1.0
        values = self._channel.observed[:, 0]
        count = int(np.clip(len(values) // EVENTS_IN_BIN, 1, MAX_BINS))
        edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)))
        bins = np.searchsorted(edges[1:-1], values, "right")
        return (np.bincount(bins, self._own**2, len(edges) - 1) / np.diff(edges))[bins]

    def _fitted_yields(self, densities: Array, yields: Array) -> Array:
        """The yields that maximise the extended likelihood, by Newton's method."""
        for _ in range(MAX_ITERATIONS):
            scores = _over_total(densities, yields)
            gradient = self._own @ scores - 1
            step = self._inverse((scores.T * self._own) @ scores) @ gradient
            if abs(step @ gradient) < TOLERANCE * np.abs(self._own).sum():
                return yields + step
            # No event's density falls by more than half in one step.
            yields = yields + step / max(1.0, -2 * float((scores @ step).min()))
        raise NoAnswerError(
            f"The yields of channel {self._channel.name!r} have no maximum once they are free to "
            "be negative, as sWeights need. Remove the samples that the data do not hold."
        )

    def _inverse(self, matrix: Array) -> Array:
        scale = np.sqrt(np.abs(np.diag(matrix)))
        units = np.outer(scale, scale)
        if not (scale > 0).all() or np.linalg.eigvalsh(matrix / units)[0] < LEAST_EIGENVALUE:
            raise NoAnswerError(
                f"The events of channel {self._channel.name!r} do not tell its samples apart, so "
                "they have no sWeights. Join similar samples as the parts of a sum, and remove "
                "those that the data do not hold."
            )
        return np.linalg.inv(matrix / units) / units

    def _factors(self, densities: _Densities, yields: Array) -> tuple[Array, Array, Array]:
        """g / f and g / I at each event, and W⁻¹."""
        scores = _over_total(densities.plain, yields)
        divided = scores if densities.divided is None else densities.divided
        return scores, divided, self._inverse((divided.T * self._own) @ scores)

    def _weights(self, densities: _Densities, yields: Array) -> Array:
        _, divided, inverse = self._factors(densities, yields)
        return self._own[:, None] * (divided @ inverse)

    def dependence(self, sample: int) -> FittedWeights:
        """How the weights of one ``sample`` follow the shapes, the yields and the matrix W."""
        scores, divided, inverse = self._factors(self._densities, self._yields)
        # An event adds (g / I)(g / f)ᵀ to W, which moves this sample's row of W⁻¹.
        matrix_slopes = self._own[:, None] * divided
        matrix_shifts = -self.values[:, sample, None] * (scores @ inverse)

        yield_covariance = self._inverse((scores.T * self._own) @ scores)
        yield_shifts = self._own[:, None] * (scores @ yield_covariance)
        yield_slopes = []
        for step in np.diag(STEP * np.sqrt(np.diag(yield_covariance))):
            above = self._weights(self._densities, self._yields + step)[:, sample]
            below = self._weights(self._densities, self._yields - step)[:, sample]
            yield_slopes.append((above - below) / (2 * step.sum()))

        shape_slopes, shape_shifts, others = self._through_shapes(sample)
        return FittedWeights(
            slopes=np.column_stack([*shape_slopes, matrix_slopes, *yield_slopes]),
            shifts=np.column_stack([shape_shifts, matrix_shifts, yield_shifts]),
            others=np.pad(others, ((0, 0), (0, 2 * len(self.samples)))),
        )

    def _through_shapes(self, sample: int) -> tuple[list[Array], Array, Array]:
        """The parts of `dependence` that belong to the fitted parameters of the shapes."""
        model = self._model
        x = self._x
        response = inverse_hessian(model, x)
        errors = np.sqrt(np.diag(response))
        shaping = [
            i for i, name in enumerate(model.names) if name in self._term.names and errors[i]
        ]
        slopes = []
        for i in shaping:
            step = min(STEP * errors[i], x[i] - model.low[i], model.high[i] - x[i])
            ends = []
            for side in (1, -1):
                densities = self._densities_at(x + side * step * np.eye(len(x))[i])
                yields = self._fitted_yields(densities.plain, self._yields)
                ends.append(self._weights(densities, yields)[:, sample])
            slopes.append((ends[0] - ends[1]) / (2 * step))

        response = response[:, shaping]
        position = bool(model.spec.template_channels) + model.spec.shape_channels.index(
            self._channel
        )
        own = model.columns[position]
        scores = model.terms[position].scores(x[own], self._events)
        shifts = self._own[:, None] * (scores @ response[own])
        # Constraints and other channels move the shapes too, independently of these events.
        scaled = response / errors[shaping]
        variances, axes = np.linalg.eigh(
            scaled.T @ gradient_variance(model, x, [position]) @ scaled
        )
        return slopes, shifts, (axes * np.sqrt(np.maximum(variances, 0))).T * errors[shaping]


def _over_total(densities: Array, yields: Array) -> Array:
    return densities / (densities @ yields)[:, None]


def dependence_p_value(shares: Array, discriminating: Array, control: Array) -> float:
    """The p-value of the hypothesis that two variables are independent within each sample.

    The mean of any function of the control variable is then a sum of the samples' shares. This is
    a score test, with robust errors, for slopes in the discriminating variable on top of that. It
    is made for the selection, and for the mean and the spread of the control variable's rank.

    Parameters
    ----------
    shares
        The probability that each of N events belongs to each sample.
    discriminating
        The variables from which those come, shape (N, any).
    control
        The control variable of each event; NaN if it is not selected.
    """
    from scipy import special, stats

    selected = ~np.isnan(control)
    ranks = np.zeros(len(control))
    ranks[selected] = stats.rankdata(control[selected]) / (selected.sum() + 1) - 0.5
    functions = [ranks, ranks**2]
    if not selected.all():
        functions.append(selected.astype(float))
    places = stats.rankdata(discriminating, axis=0) / len(control)
    slopes = (shares[:, :, None] * places[:, None]).reshape(len(control), -1)
    slopes -= shares @ np.linalg.lstsq(shares, slopes)[0]
    least = 1.0
    for values in functions:
        residuals = values - shares @ np.linalg.lstsq(shares, values)[0]
        terms = slopes * residuals[:, None]
        # Σt (Σt tᵀ)⁻¹ Σt is the explained sum of squares in a regression of 1 on t.
        coefficients, _, rank, _ = np.linalg.lstsq(terms, np.ones(len(terms)))
        if rank and np.ptp(values) > 0:
            least = min(least, float(special.chdtrc(rank, terms.sum(axis=0) @ coefficients)))
    return min(1.0, least * len(functions))
