"""Priors, terms, shapes and formats: the kit passes right ones and rejects wrong ones."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

import hepinfer
from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.priors import Prior
from hepinfer.model.specification import Channel, Factor, Sample, Specification
from hepinfer.plugin import Extension, Format
from hepinfer.testing import check_format, check_model, check_prior, check_shape, examples


@dataclass(frozen=True)
class MixesRows(Prior):
    def log_density(self, values):
        return -values[:, 0] / values.max()


@dataclass(frozen=True)
class NotProper(Prior):
    support = (0.0, math.inf)
    proper = True

    def log_density(self, values):
        return -np.log1p(values[:, 0]) / 2


@dataclass(frozen=True)
class WrongSupport(Prior):
    def log_density(self, values):
        return np.where(values[:, 0] > 1, -values[:, 0], np.nan)


@pytest.mark.parametrize(
    ("prior", "complaint"),
    [(MixesRows, "batch differs"), (NotProper, "tail falls no faster"), (WrongSupport, "NaN")],
)
def test_a_wrong_prior_is_rejected(prior, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_prior(prior(("mu",)))


class WideToys(examples._Measurement):
    def simulate(self, x, rng):
        return rng.normal(self.expected(x), 2.0)


class NoiselessToys(examples._Measurement):
    def simulate(self, x, rng):
        return rng.normal(self.expected(x), 0.3)


class Unnormalised(examples._Measurement):
    def log_likelihood(self, x, data):
        return super().log_likelihood(x, data) + x[:, 0] / 2


class WrongAsimov(examples._Measurement):
    def log_likelihood(self, x, data):
        return -((data[:, 0] - x.sum(axis=1)) ** 2) / 2

    def expected(self, x):
        return 1.05 * super().expected(x)

    def simulate(self, x, rng):
        return rng.normal(super().expected(x))


class WrongSaturated(examples._Measurement):
    def saturated(self, data):
        return np.full(len(data), -50.0)


class SteepSlope(examples._Measurement):
    def gradient(self, x, data):
        value, slope = super().gradient(x, data)
        return value, 1.005 * slope


class Unpicklable(examples._Measurement):
    def __init__(self, reading):
        super().__init__(reading)
        self.helper = lambda: None


@pytest.mark.parametrize(
    ("term", "complaint"),
    [
        (WideToys, "their spread is"),
        (NoiselessToys, "their spread is"),
        (Unnormalised, "normalisation"),
        (WrongAsimov, "`expected` is wrong"),
        (WrongSaturated, "`saturated` of .* is wrong"),
        (SteepSlope, "derivative by .* is wrong"),
        (Unpicklable, "must pickle"),
    ],
)
def test_a_wrong_term_is_rejected(term, complaint):
    model = Model(replace(examples.gaussian(4.0).spec, terms=(term(4.0),)))
    with pytest.raises(AssertionError, match=complaint):
        check_model(model)


def test_a_fit_that_beats_the_saturated_model_has_no_goodness():
    spec = replace(examples.gaussian(4.0).spec, terms=(WrongSaturated(4.0),))
    with pytest.raises(hepinfer.NoAnswerError, match="better than the saturated model"):
        hepinfer.gof(spec, fix={"mu": 3})


def bell(x, centre=5.0, width=1.0):
    return 1 / np.cosh((x - centre) / width)


def depends_on_other_positions(x, centre=5.0, width=1.0):
    return bell(x - x.mean() + 5, centre, width)


def rounds_its_argument(x, centre=5.0, width=1.0):
    return bell(x, np.round(centre, 3), width)


def shape(build):
    return Extension(kind="shape", name="bell", api_version=1, summary="A peak.", build=build)


@pytest.mark.parametrize(
    ("name", "arguments", "more"),
    [
        ("bell", {"centre": 4.0, "width": 0.8}, {}),
        ("gaussian", {"mean": 5.0, "sigma": 0.7}, {}),
        ("breit_wigner", {"mean": 5.0, "width": 2.0}, {"fraction": 2 * math.atan(5) / math.pi}),
        ("exp_polynomial", {"c1": -1.0, "c2": 0.3}, {"degree": 2}),
    ],
)
def test_a_right_shape_passes(install, name, arguments, more):
    install(shape(bell))
    check_shape(name, arguments, (0, 10), **more)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (depends_on_other_positions, "integrates to"),
        (rounds_its_argument, "derivative by 'centre'"),
    ],
)
def test_a_wrong_shape_is_rejected(install, build, complaint):
    install(shape(build))
    with pytest.raises(AssertionError, match=complaint):
        check_shape("bell", {"centre": 4.0, "width": 0.8}, (0, 10))


def test_a_shape_without_unit_area_is_rejected():
    with pytest.raises(AssertionError, match=r"integrates to 0\.874"):
        check_shape("breit_wigner", {"mean": 5.0, "width": 2.0}, (0, 10))


TABLE = {"observed": [30, 12], "signal": [4, 1], "background": [20, 10]}


def specification(table):
    observed, signal, background = (np.array(table[key], dtype=float) for key in TABLE)
    samples = (Sample("signal", signal, (Factor("mu"),)), Sample("background", background))
    channels = (Channel("counts", observed, samples),)
    return Specification((Parameter("mu", 1.0, low=0.0),), channels, pois=("mu",))


def careless(path):
    return specification(json.loads(path.read_bytes()))


def careful(path):
    try:
        return careless(path)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def forgiving(path):
    try:
        return careless(path)
    except ValueError:
        return specification(TABLE)


def misreading(path):
    careful(path)
    return specification(TABLE | {"background": [10, 20]})


@pytest.fixture
def check_table(install, tmp_path):
    def check(build, recognised=True):
        table = Format(
            name="table",
            api_version=1,
            summary="Counts.",
            recognise=lambda source: recognised and "observed" in source.mapping,
            read=lambda source, options: build(source.path),
            suffixes=(".table",),
        )
        install(table)
        path = tmp_path / "two.table"
        path.write_text(json.dumps(TABLE))
        check_format(path, examples.counts(**TABLE))

    return check


def test_a_right_format_passes(check_table):
    check_table(careful)


def test_a_datacard_is_read_under_any_name(tmp_path):
    path = tmp_path / "card.txt"
    path.write_text(
        "imax 1\njmax 1\nkmax 1\nbin a\nobservation 30\nbin a a\nprocess s b\nprocess 0 1\n"
        "rate 4 20\nnorm lnN - 1.1\n"
    )
    check_format(path)


@pytest.mark.parametrize(
    ("build", "recognised", "complaint"),
    [
        (careless, True, "crashed the reader.*JSONDecodeError"),
        (forgiving, True, "Every truncated copy was read"),
        (misreading, True, "likelihoods differ"),
        (careful, False, "under the name renamed.unknown"),
    ],
)
def test_a_wrong_format_is_rejected(check_table, build, recognised, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_table(build, recognised)
