"""The table of routes is the one in the manual, and settings mean what they say."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import xpml
from tests import datasets
from tests.backends import assert_near
from xpml.backend import HOST
from xpml.data import Rows
from xpml.objectives.linear_model import LinearObjective
from xpml.objectives.losses import LOGISTIC, SQUARED
from xpml.objectives.penalties import Penalty, Trait
from xpml.optimize.descent import Descent
from xpml.solvers.linear import plan

Linear, Logistic = xpml.LinearRegression, xpml.LogisticRegression


def test_the_manual_shows_the_table():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    shown = re.findall(r"^\| \d+ \| (.*) \| (.*) \| (.*) \| (.*) \|$", page, re.M)
    assert shown == [(*line[:3], ", ".join(route.name for route in line[3])) for line in plan.TABLE]


def data(shape):
    if shape[1] < 1000:
        return datasets.classification(*shape)
    X = scipy.sparse.random_array(shape, density=0.01, format="csr", random_state=0)
    return X, X @ np.cos(np.arange(shape[1])) > 0


CASES = [
    (Logistic(), (200, 4), "Newton"),
    (Logistic(solver="lbfgs"), (200, 4), "L-BFGS, Hessian per output"),
    (Logistic(), (1000, 100), "L-BFGS, Hessian per output"),
    (Logistic(), (40, 200), "row space, Newton"),
    (Logistic(solver="gd"), (40, 200), "row space, gradient descent, Hessian per output"),
    (Logistic(solver="adam", random_state=0), (200, 4), "Adam, Hessian per output"),
    (Logistic(solver="gd", learning_rate=0.5), (200, 4), "gradient descent, given rate"),
    (Logistic(), (300, 5000), "L-BFGS, diagonal Hessian"),
    (Linear(1), (300, 5000), "conjugate gradients"),
    (Linear(solver="lbfgs"), (200, 4), "L-BFGS, Hessian per output"),
]


@pytest.mark.parametrize(("model", "shape", "method"), CASES, ids=str)
def test_tol_0_takes_the_same_route_and_steps_and_then_the_rest(model, shape, method):
    X, y = data(shape)
    usual = type(model)(**model.get_params()).fit(X, y)
    steps = usual.n_iter_ + 30
    endless = type(model)(**model.get_params() | {"tol": 0, "max_iter": steps}).fit(X, y)
    assert (usual.method_, endless.method_, endless.n_iter_) == (method, method, steps)
    early = max(usual.n_iter_ // 2, 1)  # Near its end, a fit that is to stop looks more closely.
    assert_near(endless.loss_curve_[:early], usual.loss_curve_[:early], 1e-9)
    assert endless.loss_curve_[-1] <= usual.loss_curve_[-1] * (1 + 1e-9)


def test_a_direct_fit_ignores_the_controls_of_iterative_ones():
    X, y = datasets.regression()
    model = Linear(max_iter=None, tol=None, callback=lambda _: 1 / 0).fit(X, y).partial_fit(X, y)
    assert (model.n_iter_, model.loss_curve_, model.converged_) == (1, [], True)


class PerColumn(Penalty):
    @property
    def traits(self):
        return frozenset({Trait.QUADRATIC})


@pytest.mark.parametrize("shape", [(50, 3), (3, 50)])
@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC])
def test_no_route_rotates_a_penalty_that_depends_on_the_axes(shape, loss):
    rows = Rows(HOST, np.ones(shape), np.float64, y=np.ones((shape[0], 1)))
    rotating = {plan.ROW_SPACE, plan.DIRECT, plan.CAREFUL}
    usual, other = (
        plan.plan(LinearObjective(rows, loss, kind(1.0)), Descent("lbfgs", is_automatic=True))
        for kind in (Penalty, PerColumn)
    )
    assert rotating & set(usual)
    assert other
    assert not rotating & set(other)


@pytest.mark.parametrize("seed", range(3))
def test_steps_past_a_perfect_fit_do_not_spoil_it(seed):
    X = scipy.sparse.random(300, 4200, density=0.003, format="csr", random_state=seed)
    y = np.random.default_rng(1).integers(3, size=300)
    assert Logistic(0, tol=0, max_iter=200).fit(X, y).score(X, y) == 1
