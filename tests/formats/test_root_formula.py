import random

import pytest

import hepinfer
from hepinfer.formats.root_formula import root_formula

Q = 1.7


# The values are those of RooFormulaVar in ROOT 6.38.
@pytest.mark.parametrize(
    ("text", "value", "truncations"),
    [
        ("1/2*q", 0, 1),
        ("1./2*q", Q / 2, 0),
        ("1e0/2*q", Q / 2, 0),
        ("q*3/4", 0.75 * Q, 0),
        ("2*3/4*q", Q, 1),
        ("-7/2*q", -3 * Q, 1),
        ("q^(1/2)", 1, 1),
        ("q^1/2", Q / 2, 0),
        ("pow(q,1/3)", 1, 1),
        ("1/2^2*q", Q / 4, 0),
        ("3^2/2*q", 4.5 * Q, 0),
        ("abs(-3)/2*q", Q, 1),
        ("max(3,1)/2*q", Q, 1),
        ("7%4/2*q", Q, 1),
        ("(q>1)/2+q", Q, 1),
        ("(q>1?3:1)/2+q", 1 + Q, 1),
        ("floor(q)/2", 0.5, 0),
        ("x[0]/2+1/3", Q / 2, 1),
        ("TMath::Nint(4*q)/4", 1, 1),
        ("TMath::FloorNint(4*q)/4+TMath::CeilNint(q)/4", 1, 2),
        ("1/TMath::Nint(q)", 0, 1),
        ("TMath::Nint(q)^2/8", 0.5, 0),
        ("trunc(q)/2", 0.5, 0),
        ("std::trunc(q)/2+1/2", 0.5, 1),
        ("int(q)/2", 0, 1),
        ("rint(q)/4", 0.5, 0),
        ("fabs(-3)/2*q", 1.5 * Q, 0),
        ("fmin(3,5)/2*q", 1.5 * Q, 0),
        ("fmod(7,4)/2*q", 1.5 * Q, 0),
        ("TMath::Sign(3,q)/2*q", Q, 1),
        ("TMath::Sign(q,3)/2", Q / 2, 0),
        ("copysign(3,q)/2*q", 1.5 * Q, 0),
        ("TMath::Finite(q)/2+q", Q, 1),
    ],
)
def test_roots_values(text, value, truncations):
    formula, notes = root_formula(text, ["q"])
    assert formula({"q": Q}) == pytest.approx(value)
    assert len(notes) == truncations


def random_expression(rng, depth):
    """A formula and its value in C++, where Python's types stand for C++'s."""
    if depth == 0:
        return rng.choice([("@0", Q), ("2.5", 2.5), *((str(n), n) for n in range(1, 8))])
    first, a = random_expression(rng, rng.randrange(depth))
    second, b = random_expression(rng, depth - 1)
    operator = rng.choice("+-*//" if b else "+-*")
    if operator == "/":
        value = int(a / b) if isinstance(a, int) and isinstance(b, int) else a / b
    else:
        value = {"+": a + b, "-": a - b, "*": a * b}[operator]
    sign = rng.choice([1, -1])
    return f"({'-' * (sign < 0)}({first}{operator}{second}))", sign * value


def test_random_formulas_follow_the_types_of_cpp():
    rng = random.Random(3)
    for _ in range(200):
        text, value = random_expression(rng, 4)
        assert root_formula(text, ["q"])[0]({"q": Q}) == pytest.approx(value), text


def test_a_long_sum_stays_readable():
    formula, _ = root_formula("+".join(["3/2*@0"] * 500), ["q"])
    assert formula({"q": Q}) == pytest.approx(500 * Q)


@pytest.mark.parametrize(("text", "message"), [("q*(1/0)", "by 0"), ("010*q", "octal")])
def test_traps_without_a_useful_value_are_refused(text, message):
    with pytest.raises(hepinfer.InputError, match=message):
        root_formula(text, ["q"])
