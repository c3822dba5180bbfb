"""The Newton step's linear algebra, and formulas on the compiled kernel."""

from dataclasses import replace

import numpy as np
import pytest

import hepinfer
from hepinfer.fitting import linear
from hepinfer.fitting.minimise import minimise
from hepinfer.model.formula import Formula
from hepinfer.model.specification import Factor
from workspaces import (
    MU,
    histosys,
    modifier,
    normsys,
    numerical_gradient,
    random_workspace,
    scattered,
    workspace,
)


def sparse_curvature(rng, bins, shared, blocks):
    """Each bin meets a few neighbouring shared parameters and one of its own.

    Each block is singular, and over any five parameters.
    """
    near = (np.arange(bins)[:, None] * shared // bins + rng.permutation(9)) % shared
    column = np.column_stack([rng.permutation(shared)[near], shared + np.arange(bins)])
    size, entries = shared + bins, rng.normal(size=column.shape)
    members = np.array([rng.permutation(size)[:5] for _ in range(blocks)], dtype=np.uint32)
    halves = rng.normal(size=(blocks, 5, 3))
    squares = halves @ halves.swapaxes(1, 2)
    h = linear.Curvature(
        diagonal=rng.uniform(0.5, 2, size),
        bend=np.zeros(size),
        row_start=np.arange(bins + 1) * column.shape[1],
        column=column.ravel().astype(np.uint32),
        jacobian=entries.ravel(),
        weight=rng.uniform(0.1, 9, bins),
        blocks=linear.Squares(5 * np.arange(blocks + 1), members.ravel(), squares.ravel()),
    )
    jacobian = np.zeros((bins, size))
    np.put_along_axis(jacobian, column, entries, axis=1)
    matrix = np.diag(h.diagonal) + jacobian.T * h.weight @ jacobian
    for own, square in zip(members, squares, strict=True):
        matrix[np.ix_(own, own)] += square
    return h, matrix


@pytest.mark.parametrize("blocks", [0, 3])
@pytest.mark.parametrize(("bins", "shared"), [(5, 12), (40, 12), (100, 150), (300, 100)])
def test_a_step_solves_the_dense_system_as_parameters_are_held_and_freed(bins, shared, blocks):
    rng = np.random.default_rng(bins)
    h, matrix = sparse_curvature(rng, bins, shared, blocks)
    fitted = rng.random(len(matrix)) < 0.9
    factor = linear.prepare(h, fitted)
    for free in (fitted, fitted, fitted & (rng.random(len(matrix)) < 0.7), fitted):
        gradient, expected = rng.normal(size=len(matrix)), np.zeros(len(matrix))
        expected[free] = -np.linalg.solve(matrix[np.ix_(free, free)], gradient[free])
        assert linear.solve(h, factor, gradient, free, False) == pytest.approx(expected, abs=1e-9)


def test_fits_that_keep_their_factor_reach_the_minimum_of_dense_ones():
    rng = np.random.default_rng(1)

    def channel(c):
        acting = [normsys(f"n{c + k}", *rng.uniform(0.9, 1.1, 2)) for k in range(3)]
        acting += [histosys(f"h{c + k}", *rng.normal(60, 2, (2, 4))) for k in range(3)]
        acting += [modifier("staterror", f"stat{c}", [2.0] * 4)] * (c % 2)
        samples = {"signal": (rng.uniform(0, 3, 4), [MU]), "background": ([60] * 4, acting)}
        return rng.poisson(61, 4), samples

    model = hepinfer.load(workspace({f"c{c}": channel(c) for c in range(45)}))
    toys = model.simulate(model.start, rng, 4)
    kept = minimise(model, toys)
    assert not kept.retried.any()
    dense = minimise(model, toys, start=kept.x, objective=model.curvature)
    assert kept.nll == pytest.approx(dense.nll, abs=1e-6)


def with_signal_formula(model, **formulas):
    """The model with the formula ``g`` wherever ``mu`` was a factor."""

    def rewritten(sample):
        modifiers = (Factor("g") if m == Factor("mu") else m for m in sample.modifiers)
        return replace(sample, modifiers=tuple(modifiers))

    channels = (replace(c, samples=tuple(map(rewritten, c.samples))) for c in model.spec.channels)
    parsed = {name: Formula(text) for name, text in formulas.items()}
    return hepinfer.load(replace(model.spec, channels=tuple(channels), formulas=parsed))


@pytest.mark.parametrize("seed", range(4))
def test_nested_formulas_have_the_right_derivatives(seed):
    plain = hepinfer.load(random_workspace(seed))
    model = with_signal_formula(plain, g="mu * h + h^2", h="sqrt(mu) * lumi")
    x = scattered(model, np.random.default_rng(seed), 1)[0]
    assert model.gradient(x)[1][0] == pytest.approx(
        numerical_gradient(model.log_likelihood, x), abs=1e-5
    )
    second = numerical_gradient(lambda at: model.gradient(at)[1], x)
    assert model.hessian(x)[0] == pytest.approx(-second, rel=1e-5, abs=1e-4)
    assert model.fisher(x) == pytest.approx(model.hessian(x, model.expected(x)), rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_formula_that_only_relabels_the_signal_leaves_the_fits_alone(seed):
    plain = hepinfer.load(random_workspace(seed))
    model = with_signal_formula(plain, g="h + h^2", h="mu / 3")
    toys = plain.simulate(plain.start, np.random.default_rng(seed), 50)
    expected = minimise(plain, toys)
    # One-sided systematics give some toys two minima, so the search starts in the same valley.
    found = minimise(model, toys, start=expected.x)
    assert found.converged.all()
    assert found.nll == pytest.approx(expected.nll, abs=1e-6)


def test_a_factor_of_zero_keeps_its_own_slope_and_stops_the_others():
    factors = [MU, modifier("normfactor", "k"), normsys("a", 1.2, 0.9)]
    model = hepinfer.load(workspace({"c": ([0], {"s": ([2], factors), "b": ([5], [])})}))
    points = [model.point({"mu": mu, "k": k}) for mu, k in [(0, 3), (0, 0)]]
    slopes = model.gradient(points)[1][:, [model.index(name) for name in ("mu", "k", "a")]]
    assert slopes.tolist() == [[-6, 0, 0], [0, 0, 0]]
