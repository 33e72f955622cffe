"""A quick, fixed slice of the rig."""

import math

import pytest

from tests.rig.cases import Draw
from tests.rig.judges import JUDGES, judge


@pytest.mark.parametrize("name", JUDGES)
def test_awkward_tables(xp64, name):
    first, count = {"numpy": (0, 12), "strict": (1000, 1)}.get(xp64.name, (2000, 3))
    for seed in range(first, first + math.ceil(count * JUDGES[name][1])):
        judge(name, Draw(seed, 30_000, xp64.name))


@pytest.mark.parametrize(
    ("name", "seed", "most_values"),
    [
        pytest.param("linear", 4694, 100_000, id="the shortest answer cancels"),
        pytest.param("logistic", 3690, 100_000, id="a duration beside other units of time"),
        pytest.param("logistic", 1025360848, 300_000, id="codes make the Hessian singular"),
        pytest.param("logistic", 1025361050, 300_000, id="the same for softmax"),
        pytest.param("logistic", 3861039929, 30_000, id="a sharp Hessian sees rounding"),
        pytest.param("logistic", 3272924254, 3_000_000, id="a cost of 1e-17 is low enough"),
        pytest.param("logistic", 3272926220, 3_000_000, id="a plateau between two timestamps"),
        pytest.param("linear", 3272926253, 3_000_000, id="a constant target, with no intercept"),
        pytest.param("network-regressor", 3272926670, 3_000_000, id="a whole layer dies"),
        pytest.param("logistic", 3272918864, 3_000_000, id="a code's tail, on mixed columns"),
        pytest.param("penalised", 2976, 3_000_000, id="l1 is below a gradient's rounding"),
        pytest.param("search", 720292481, 3_000_000, id="l1 on dates, with no intercept"),
        pytest.param("detector", 212555442, 3_000_000, id="a variance beyond float32"),
        pytest.param("many-categories", 212, 100_000, id="conjugate gradients drift"),
        pytest.param("coded", 2002, 30_000, id="a level that every row has"),
        pytest.param("dirty", 398055137, 3_000_000, id="a robust mixture of a handful of rows"),
    ],
)
def test_rare_cases(name, seed, most_values):
    judge(name, Draw(seed, most_values))
