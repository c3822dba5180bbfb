"""From knowledge of a regression's parameters to a `Prediction`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from hepinfer.errors import InputError, NoAnswerError, nearest
from hepinfer.model.model import Model
from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.links import LINKS
from hepinfer.model.regression.new_inputs import new_inputs
from hepinfer.model.regression.observed import observed_points
from hepinfer.model.regression.predictors import Predictor
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.roots import bisect, least_whole
from hepinfer.plugin.registry import recommended
from hepinfer.results.prediction import Points, Prediction, Series

if TYPE_CHECKING:
    from hepinfer.plugin.prediction import PredictOptions

Columns = dict[str, Array]
"""Fields of `Series`, each of shape (outputs, points)."""

# Equally likely values of η stand in for its Gaussian, and resolve probabilities to 1/1000.
_NODES = 1000
# New inputs are taken in chunks whose arrays have about this size, 16 MB.
_CHUNK_DOUBLES = 2_000_000


def regressions(model: Model) -> list[Regression]:
    """The regressions among a model's terms.

    Parameters
    ----------
    model
        Any model.
    """
    return [term.regression for term in model.terms if term.regression]


def unsuitable(model: Model, options: Any) -> str | None:
    """Why a model cannot predict at new inputs.

    Parameters
    ----------
    model, options
        The question; no option matters.
    """
    if regressions(model):
        return None
    method = recommended("predict", "counts")
    return f"the model has no regression. For counts and histograms, use --method {method}."


class Forecast:
    """A regression at new inputs, which turns estimates or draws into bands.

    The curve's band holds the expected response. The band of new data adds the noise: it is
    central in the mixture of the response's distribution over the possible curves.

    Parameters
    ----------
    model
        A model with a regression.
    options
        Which response to predict, where, and for what size of observation.
    """

    def __init__(self, model: Model, options: PredictOptions) -> None:
        self.model = model
        self.options = options
        term = _chosen(model, options.response)
        self.term = term
        self.columns = [model.index(name) for name in term.names]
        self.inputs, self.notes = new_inputs(term.predictor, options.at, options.points)
        self.size = self._size()
        self.tails = np.array([1 - options.cl, 1 + options.cl]) / 2

    def _size(self) -> float:
        """The trials, exposure or error of a new observation; 0 for the fitted noise."""
        term = self.term
        options = self.options
        given = {"error": options.noise, "exposure": options.exposure, "trials": options.trials}
        own = term.size_name.replace("error", "noise")
        for key, value in given.items():
            if value is not None and key != term.size_name:
                other = key.replace("error", "noise")
                raise InputError(f"A new {term.label!r} has no {other}. Use --{own}.")
        if size := given[term.size_name]:
            return size
        size, notes = term.usual_size()
        self.notes += notes
        return size

    def _chunks(self, width: int) -> Iterator[Predictor]:
        count = max(map(len, self.inputs.values()), default=1)
        step = max(1, _CHUNK_DOUBLES // (width * len(self.term.outputs)))
        for start in range(0, count, step):
            part = {name: values[start : start + step] for name, values in self.inputs.items()}
            yield self.term.predictor.at(part)

    def from_gaussian(self, x: Array, root: Array, freedom: int | None = None) -> Prediction:
        """For parameters at ``x`` with the covariance ``root`` rootᵀ, to first order in η.

        If the noise was fitted with ``freedom`` degrees of freedom, its bias is removed and the
        bands follow Student's distribution.

        Parameters
        ----------
        x
            The estimate of all of the model's parameters.
        root
            A square root of their covariance, with a row for each.
        freedom
            The degrees of freedom of a fitted noise.
        """
        x = x[self.columns]
        root = root[self.columns]
        z = special.stdtrit(freedom, self.tails) if freedom else special.ndtri(self.tails)
        inflation = (self.term.rows / freedom) ** 0.5 if freedom else 1.0
        noise = self.size or x[-1] * inflation
        chunks = self._chunks(max(_NODES, len(x)))
        return self._result([self._linearised(c, x, root * inflation, z, noise) for c in chunks])

    def _linearised(self, at: Predictor, x: Array, root: Array, z: Array, noise: float) -> Columns:
        term = self.term
        link = LINKS[self.term.link]
        with np.errstate(all="ignore"):
            eta, slopes = term.linked(x, at)
            # A fixed parameter may have no slope at its value.
            moving = root.any(axis=1)
            spread = np.linalg.norm(root[moving].T @ slopes[:, moving], axis=1)
            mean = self._checked(link.mean(eta) + 0 * spread, at)
            low, high = np.clip(link.mean(eta + z[:, None, None] * spread), *term.limits)
            curve_sd = link.slope(eta) * spread
        found = {"mean": mean, "curve_sd": curve_sd, "curve_low": low, "curve_high": high}
        if not term.discrete:
            sd = np.hypot(curve_sd, noise)
            ends = {"low": mean + z[0] * sd, "high": mean + z[1] * sd}
            return found | ends | {"noise_sd": np.full(mean.shape, noise)}
        nodes = special.ndtri((np.arange(_NODES) + 0.5) / _NODES)[:, None, None]
        with np.errstate(over="ignore"):
            means = np.clip(link.mean(eta + nodes * spread), *term.limits)
        return found | self._new_data(means, mean[None], self.size)

    def from_draws(self, draws: Array, error: Callable[[Array], Array]) -> Prediction:
        """For posterior draws of all parameters; ``error`` gives that of an average over them.

        Parameters
        ----------
        draws
            One row of all of the model's parameters for each draw.
        error
            Maps values with a leading axis of draws to the Monte Carlo error of their mean.
        """
        x = draws[:, self.columns]
        found = []
        size = self.size or x[:, -1, None, None]
        for at in self._chunks(len(x)):
            means = self._checked(self.term.means(x, at), at)
            low, high = np.quantile(means, self.tails, axis=0)
            curve = {"mean": means.mean(axis=0), "curve_sd": means.std(axis=0, ddof=1)}
            curve |= {"curve_low": low, "curve_high": high, "error": error(means)}
            found.append(curve | self._new_data(means, means, size))
        return self._result(found)

    def _checked(self, means: Array, at: Predictor) -> Array:
        low, high = self.term.limits
        good = np.isfinite(means) & (means >= low) & (means <= high)
        if not good.all():
            row = int(good.reshape(-1, at.rows).all(axis=0).argmin())
            raise NoAnswerError(
                f"At {at.place(row)} the curve is undefined, or impossible as a mean of "
                f"{self.term.label!r}. Predict closer to the data, or choose another link."
            )
        return means

    def _new_data(self, means: Array, around: Array, size: Array | float) -> Columns:
        """The band mixes over ``means``, and the noise is averaged over ``around``."""
        term = self.term
        new = term.new_response(means, size, self.tails[1])
        low, high = (_quantile(new.cdf, t, new.low, new.high, term.discrete) for t in self.tails)
        noise_sd = np.sqrt(term.variance(around, size).mean(axis=0))
        return {"noise_sd": noise_sd, "low": low, "high": high}

    def _result(self, chunks: list[Columns]) -> Prediction:
        term = self.term
        scale = self.size if term.discrete else 1.0
        found = {key: np.concatenate([chunk[key] for chunk in chunks], axis=1) for key in chunks[0]}
        for key in found.keys() - {"noise_sd", "low", "high"}:
            found[key] = found[key] * scale
        found["sd"] = np.hypot(found["curve_sd"], found["noise_sd"])
        varying = [name for name, values in self.inputs.items() if (values != values[0]).any()]
        numeric = len(varying) == 1 and self.inputs[varying[0]].dtype.kind == "f"
        # Rows with other values of other inputs do not belong on this curve.
        shown = numeric and len(self.inputs) == 1 and self.model.data_label == "observed"
        points: Sequence[Points | None] = [None] * len(term.outputs)
        if shown:
            points = observed_points(term, scale, self.inputs[varying[0]])
        series = tuple(
            Series(name=name, observed=seen, **{k: tuple(v[i].tolist()) for k, v in found.items()})
            for i, (name, seen) in enumerate(zip(term.outputs, points, strict=True))
        )
        return Prediction(
            cl=self.options.cl,
            inputs={name: tuple(values.tolist()) for name, values in self.inputs.items()},
            axis=varying[0] if numeric else None,
            series=series,
            labels=term.size_name == "trials" and self.size == 1,
            notes=tuple(self.notes),
        )

    @property
    def fits_noise(self) -> bool:
        """Whether the response's noise is a free parameter."""
        noise = self.term.noise
        return noise is not None and bool(self.model.free[self.model.index(noise)])


def _chosen(model: Model, response: str | None) -> Regression:
    terms = regressions(model)
    found = [term for term in terms if response in (None, term.label)]
    if len(found) != 1:
        labels = [term.label for term in terms]
        raise InputError(f"Name one response with --response. {nearest(response or '', labels)}")
    return found[0]


def _quantile(
    below: Callable[[Array], Array], level: float, low: Array, high: Array, whole: bool
) -> Array:
    """By bisection, the least y in (low, high] where the mean of ``below`` reaches a level."""

    def is_reached(y: Array) -> Array:
        return np.asarray(below(y).mean(axis=0) >= level)

    if whole:
        return np.asarray(least_whole(is_reached, low, high))
    # A millionth of the bracket is far below the Monte Carlo error of the draws.
    return np.asarray(bisect(is_reached, high, low, steps=20).inside)
