"""Any Python log-likelihood or iminuit cost function as a model."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.differences import Differences, across_kinks, along_axes, second_derivatives
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import Specification
from hepinfer.model.term import Term, differentiate
from hepinfer.numerics.arrays import Array

Function = Callable[..., Any]
Parameters = Mapping[str, float] | Iterable[Parameter]
Ranges = Mapping[str, tuple[float | None, float | None]]


def from_likelihood(
    log_likelihood: Function,
    parameters: Parameters,
    *,
    data: Any = None,
    poi: str | None = None,
    range: Ranges | None = None,
    priors: Mapping[str | tuple[str, ...], Any] | None = None,
    gradient: Function | None = None,
    simulate: Function | None = None,
    expected: Function | None = None,
    vectorised: bool = False,
) -> Model:
    """A model whose ln L is a Python function.

    Every function takes the parameters by name, or else as one array in their order.

    Parameters
    ----------
    log_likelihood
        Returns ln L. NaN, a `ValueError` or an `ArithmeticError` marks an impossible point.
    parameters
        Start values by name, or `Parameter` objects, which may have constraints.
    data
        The observed array. If given, ``log_likelihood`` and ``gradient`` also take ``data=``.
    poi
        The parameter of interest; by default the first.
    range, priors
        Bounds and priors by name. A tuple of names takes a joint prior.
    gradient
        Returns ∂ ln L for each parameter in order; by default finite differences serve.
    simulate, expected
        Return a random data set (given also ``rng=``) and the mean one, shaped like ``data``.
        Toys need the first and asymptotic limits the second.
    vectorised
        Whether ``log_likelihood`` and ``gradient`` take K points at once: each parameter as an
        array of K values (or all as one (K, P) array), and ``data`` with a leading axis of K or 1.
    """
    declared = _declared(parameters)
    names = tuple(parameter.name for parameter in declared)
    if data is None and (simulate or expected):
        raise InputError("`simulate` and `expected` replace the data. Give that as `data`.")
    extras = () if data is None else ("data",)
    term = UserLikelihood(
        names=names,
        observed=_numbers(() if data is None else data),
        steps=np.array([1e-4 * (abs(p.start) or 1.0) for p in declared]),
        value=_Call.of(log_likelihood, names, extras),
        slope=_Call.of(gradient, names, extras) if gradient else None,
        draw=_Call.of(simulate, names, ("rng",)) if simulate else None,
        mean=_Call.of(expected, names, ()) if expected else None,
        vectorised=vectorised,
    )
    spec = Specification(declared, terms=(term,), pois=(poi or names[0],))
    ranges = {
        name: (-math.inf if low is None else low, math.inf if high is None else high)
        for name, (low, high) in (range or {}).items()
    }
    model = Model(spec).with_parameters(range=ranges)
    term.prepare(model.start, model.low, model.high)
    if not priors:
        return model
    from hepinfer.model.priors_parsing import parse_prior

    joint = {(key,) if isinstance(key, str) else key: prior for key, prior in priors.items()}
    for name in (name for key in joint for name in key):
        model.index(name)
    return model.with_spec(priors=tuple(parse_prior(prior, key) for key, prior in joint.items()))


def from_cost(
    cost: Function,
    parameters: Parameters,
    *,
    errordef: float | None = None,
    poi: str | None = None,
    range: Ranges | None = None,
    priors: Mapping[str | tuple[str, ...], Any] | None = None,
) -> Model:
    """A model whose ln L is −cost / (2 errordef), for any function that `iminuit.Minuit` takes.

    Parameters
    ----------
    cost
        The function. Its own limits and gradient are used.
    errordef
        1 for χ² or −2 ln L and 0.5 for −ln L; by default the cost's attribute.
    parameters, poi, range, priors
        As for `from_likelihood`.
    """
    from iminuit.util import describe

    errordef = getattr(cost, "errordef", None) if errordef is None else errordef
    if errordef is None or not 0 < errordef < math.inf:
        raise InputError(
            "The scale of the cost is unknown. Give errordef=1 for χ² or −2 ln L, "
            "or errordef=0.5 for −ln L."
        )
    declared = {parameter.name: parameter for parameter in _declared(parameters)}
    limits = describe(cost, annotations=True)
    as_array = len(limits) == 1 < len(declared)
    if as_array or not limits:  # the cost does not name its parameters, so they go in order
        limits = dict.fromkeys(declared)
    for name in declared:
        if name not in limits:
            raise InputError(f"The cost has no parameter {name!r}. {nearest(name, limits)}")
    for name in limits:
        if name not in declared:
            raise InputError(f"The cost's parameter {name!r} has no start value. Give it one.")
    has_gradient = getattr(cost, "has_grad", hasattr(cost, "grad"))
    scaled = functools.partial(_Scaled, factor=-0.5 / errordef, as_array=as_array)
    return from_likelihood(
        scaled(cost),
        [declared[name] for name in limits],
        poi=poi or next(iter(declared)),
        range={**{name: ends for name, ends in limits.items() if ends}, **(range or {})},
        priors=priors,
        gradient=scaled(cost.grad) if has_gradient else None,  # type: ignore[attr-defined]
    )


def _declared(parameters: Parameters) -> tuple[Parameter, ...]:
    if isinstance(parameters, Mapping):
        parameters = [Parameter(name, float(start)) for name, start in parameters.items()]
    declared = tuple(parameters)
    if not declared or not all(isinstance(parameter, Parameter) for parameter in declared):
        raise InputError("Give the parameters' start values by name, as in {'mu': 1.0}.")
    return declared


def _numbers(data: Any) -> Array:
    try:
        return np.array(data, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(
            "`data` should be one array of numbers. Leave it out if the function holds its own."
        ) from None


@dataclass(frozen=True)
class _Scaled:
    function: Function
    factor: float
    as_array: bool

    def __call__(self, values: Array, /) -> Array:
        found = self.function(values) if self.as_array else self.function(*values)
        return self.factor * np.asarray(found)


@dataclass(frozen=True)
class _Call:
    """A user's function, with ``names`` empty if it wants the parameters as one array."""

    function: Function
    names: tuple[str, ...]
    extras: tuple[str, ...]

    @classmethod
    def of(cls, function: Function, names: tuple[str, ...], extras: tuple[str, ...]) -> _Call:
        signature = inspect.signature(function)
        try:
            signature.bind(**dict.fromkeys([*names, *extras]))
            return cls(function, names, extras)
        except TypeError as mismatch:
            try:
                signature.bind(None, **dict.fromkeys(extras))
            except TypeError:
                raise InputError(
                    f"A function with the arguments {signature} does not fit ({mismatch}). "
                    f"Give it the arguments ({', '.join([*names, *extras])})."
                ) from None
        return cls(function, (), extras)

    def __call__(self, x: Array, **offered: Any) -> Array:
        extras = {name: offered[name] for name in self.extras}
        with np.errstate(all="ignore"):
            if self.names:
                value = self.function(**dict(zip(self.names, x.T, strict=True)), **extras)
            else:
                value = self.function(x.copy(), **extras)
        if value is None:
            raise InputError("A function of the likelihood returns nothing. Add its `return`.")
        value = np.asarray(value)
        # Python's root of a negative number is complex, where NumPy's is NaN.
        return np.where(value.imag, np.nan, value.real) if value.dtype.kind == "c" else value


@dataclass(eq=False, kw_only=True)
class UserLikelihood(Term):
    """The term behind `from_likelihood`."""

    names: tuple[str, ...]
    observed: Array
    steps: Array
    value: _Call
    slope: _Call | None
    draw: _Call | None
    mean: _Call | None
    vectorised: bool
    takes_expected: bool = True

    def prepare(self, x: Array, low: Array, high: Array) -> None:
        """Try the functions at the start, and learn the steps to begin differences with.

        The first calls are unguarded, so that a mistake in a function is not taken for L = 0.
        """
        data = self.observed[None]
        count = 1 + self.vectorised
        at, given = (np.tile(x, (count, 1)), data) if self.vectorised else (x, self.observed)
        for call, size, what in ((self.value, 1, "ln L"), (self.slope, len(x), "the gradient")):
            found = call(at, data=given) if call else np.zeros(count * size)
            if found.size != count * size:
                raise InputError(
                    f"The function for {what} returns {found.size} numbers for {count} "
                    f"point{'s' * self.vectorised}. Return {size} for each."
                )
            if call is self.value and found.dtype in (np.float16, np.float32):
                raise InputError(
                    "ln L is returned in single precision, too coarse to find its maximum and "
                    "errors. Compute it in float64; in JAX, set 'jax_enable_x64'."
                )
        self.steps = np.abs(self._differences(x[None], data).steps[0])
        # A start is often special: a kink, a maximum, or a whole number of events.
        shift = np.minimum(37 * self.steps, (high - low) / 3)
        self._check_near(np.where(x + 2 * shift < high, x + shift, x - shift)[None])

    def _check_near(self, x: Array) -> None:
        """Errors come from the user's gradient, and asymptotic limits from the expected data."""
        value, first, second, steps = self._differences(x, self.observed[None])
        if not np.isfinite(value[0]):
            return
        if self.slope:
            given = self.gradient(x, self.observed[None])[1]
            allowed = 0.01 * np.abs(first) + np.abs(second * steps) + 1e-7 / np.abs(steps)
            for i in np.flatnonzero(np.abs(given - first) > allowed)[:1]:
                raise InputError(
                    f"Near the start, the gradient gives ∂ln L/∂{self.names[i]} = "
                    f"{given[0, i]:.5g}, but ln L changes at {first[0, i]:.5g}. Correct it, or "
                    "leave it out."
                )
        if self.mean:
            self.takes_expected = bool(np.isfinite(self.log_likelihood(x, self.expected(x))[0]))

    def _differences(self, x: Array, data: Array) -> Differences:
        return along_axes(lambda at: self.log_likelihood(at, data), x, self.steps)

    def log_likelihood(self, x: Array, data: Array) -> Array:
        value = self._evaluate(self.value, x, data, 1)[:, 0]
        return np.where(np.isfinite(value), value, -np.inf)

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        if self.slope is None:
            return self._differences(x, data)[:2]
        return self.log_likelihood(x, data), self._evaluate(self.slope, x, data, x.shape[1])

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        return self._expansion(x, data, self._differences(x, data))

    def _expansion(self, x: Array, data: Array, found: Differences) -> tuple[Array, Array, Array]:
        if self.slope is None:
            second = second_derivatives(lambda at: self.log_likelihood(at, data), x, found)
            return found.value, found.first, -second
        slope, second = differentiate(lambda at: self._slope(at, data), x, np.abs(found.steps))
        return found.value, slope, -(second + second.swapaxes(1, 2)) / 2

    def curvature_diagonal(self, x: Array, data: Array) -> Array:
        return -self._differences(x, data).second

    def hessian(self, x: Array, data: Array, steps: Array) -> Array:
        moving = steps != 0
        found = across_kinks(lambda at: self.log_likelihood(at, data), x[None], self.steps, moving)
        return np.where(np.outer(moving, moving), self._expansion(x[None], data, found)[2][0], 0)

    def corner_curvature(self, x: Array, data: Array) -> Array:
        return self.hessian(x, data, np.ones(len(x)))

    def expected(self, x: Array) -> Array:
        if not self.takes_expected:
            raise InputError(
                "ln L is not finite for the `expected` data, whose counts are not whole. Write a "
                "Poisson term as xlogy(n, mean) - mean - gammaln(n + 1)."
            )
        return super().expected(x) if self.mean is None else self._data_sets(self.mean, x)

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        if self.draw is None:
            return super().simulate(x, rng)
        return self._data_sets(self.draw, x, rng=rng)

    def _evaluate(self, call: _Call, x: Array, data: Array, size: int) -> Array:
        if self.vectorised:
            # By name, a gradient comes as one array for each parameter.
            value = call(x, data=data).astype(float, copy=False)
            return (value.T if call.names else value).reshape(len(x), size)
        values = np.empty((len(x), size))
        for k, point in enumerate(x):
            try:
                values[k] = call(point, data=data[k % len(data)]).ravel()
            except (ValueError, ArithmeticError):
                values[k] = np.nan
        return values

    def _data_sets(self, call: _Call, x: Array, **offered: Any) -> Array:
        sets = [np.atleast_1d(call(point, **offered)) for point in x]
        for one in sets:
            if one.shape != self.observed.shape:
                raise InputError(
                    f"A generated data set has the shape {one.shape}, and `data` has "
                    f"{self.observed.shape}. Return arrays like `data`."
                )
        return np.array(sets, dtype=float)
