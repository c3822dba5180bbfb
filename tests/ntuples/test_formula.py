import math
import pickle
import random

import numpy as np
import pytest

from hepinfer.errors import InputError
from hepinfer.expressions import DRAW, FUNCTIONS, ORDINARY, parse
from hepinfer.model.formula import Formula


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/3", 1 / 3),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("8/-2*2", -8),
        ("8/4/2", 1),
        ("1-2-3", -4),
        ("2*7%4", 2),
        ("1 - -1", 2),
        ("1<2==1", 1),
        ("(1<2)+(2<3)", 2),
        ("0 ? 1 : 0 ? 2 : 3", 3),
        ("1e-2+.5+0x10", 16.51),
        ("TMath::Power(2, 3)*TMath::Pi()/pi", 8),
        ("TMath::Gaus(1)", math.exp(-0.5)),
        ("TMath::Gaus(3, 1, 2, 1)", math.exp(-0.5) / math.sqrt(8 * math.pi)),
        ("std::sqrt(4)", 2),
    ],
)
def test_ordinary_arithmetic(text, expected):
    assert Formula(text)({}) == pytest.approx(expected, rel=1e-15)


def test_invalid_arithmetic_is_ieee_and_silent():
    assert np.isnan(Formula("sqrt(x)")({"x": -1}))
    assert Formula("1/x")({"x": 0}) == np.inf


def test_names_arguments_and_pickling():
    formula = pickle.loads(pickle.dumps(Formula("(@2*@0/c + @2)", ["a", "unused", "b"])))
    assert formula.names == ("b", "a", "c")
    assert formula({"a": 3, "b": 4, "c": 2}) == 10


def test_a_spectrum_broadcasts_against_parameter_points():
    x, a, b = np.linspace(0.1, 0.9, 7), np.array([[-2.0], [1.0]]), np.array([[10.0], [0.5]])
    value, (by_b, by_a, by_other) = Formula("(1 - x^(1/3))^b * x^a").gradient(
        {"x": x, "a": a, "b": b}, ["b", "a", "other"]
    )
    expected = (1 - np.cbrt(x)) ** b * x**a
    np.testing.assert_allclose(value, expected, rtol=1e-12)
    np.testing.assert_allclose(by_a, expected * np.log(x), rtol=1e-12)
    np.testing.assert_allclose(by_b, expected * np.log(1 - np.cbrt(x)), rtol=1e-12)
    np.testing.assert_array_equal(by_other, np.zeros((2, 7)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_derivative_matches_finite_differences(name):
    names = list("abcde"[: len(FUNCTIONS[name].partials)])
    special = {"?": "a?b:c", "!": "!a"}
    text = special.get(name, f"{name}({','.join(names)})" if name[0].isalpha() else f"a{name}b")
    point = {"a": 1.37 if name == "acosh" else 0.37, "b": 2.6, "c": 0.8, "d": 1.0, "e": 4.0}
    if name.endswith("crystalball_pdf"):  # its tail needs an index above 1
        point["c"] = 1.8
    formula = Formula(text)
    _, slopes = formula.gradient(point, names)
    for key, slope in zip(names, slopes, strict=True):
        up, down = (formula({**point, key: point[key] + step}) for step in (1e-6, -1e-6))
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("x^a", 0, 0),
        ("sqrt(a*x)", 0, 0),
        ("x > 0 ? sqrt(a*x) : a", -1, 1),
        ("a^x", 0, 0),
        ("(x-a)^3", 0, -12),
    ],
)
def test_derivatives_at_awkward_points(text, x, expected):
    assert Formula(text).gradient({"x": x, "a": 2.0}, ["a"])[1][0] == expected


def test_thousands_of_terms_need_no_recursion():
    formula = Formula("+".join(f"{n}*x" for n in range(3000)))
    assert pickle.loads(pickle.dumps(formula)).gradient({"x": 1}, ["x"])[1][0] == 2999 * 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a +", "ends too early"),
        ("(a", "closing bracket"),
        ("a = 1", "Write =="),
        ("a and b", "Write &&"),
        ("2 x", "character 3"),
        ("sqr(a)", "Did you mean 'sqrt'"),
        ("pow(a)", "takes 2 arguments, not 1"),
        ("a[0]", "index"),
        ("@0", "0 arguments"),
        ('__import__("os")', "no function"),
        ("(" * 100 + "a" + ")" * 100, "nest more than 64"),
        ("a+" * 60_000 + "a", "longer than 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        Formula(text)


@pytest.mark.parametrize("dialect", [ORDINARY, DRAW])
def test_random_text_parses_or_is_refused(dialect):
    pieces = [*'a1.e+-*/%^<>=!&|?:,()[]"`@$ é\0', "sqrt(", "Sum$(", "0x", "::", ".size()"]
    generator, parsed = random.Random(1), 0
    for _ in range(4000):
        try:
            parse("".join(generator.choices(pieces, k=generator.randint(1, 7))), dialect)
            parsed += 1
        except InputError:
            pass
    assert 50 < parsed < 2000
