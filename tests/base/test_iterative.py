"""What `max_iter`, `tol`, `verbose`, `callback` and `warm_start` promise."""

import numpy as np
import pytest

import xpml
from tests import datasets
from tests.backends import assert_near
from tests.reference import logistic_cost, targets_of, theta_of

X, y = datasets.classification()


def test_the_loss_curve_falls_to_the_cost_of_the_result(xp):
    model = xpml.LogisticRegression().fit(xp(X), xp(y))
    assert len(model.loss_curve_) == model.n_iter_
    assert (np.diff(model.loss_curve_) <= 1e-6).all()
    assert model.loss_curve_[-1] == pytest.approx(
        logistic_cost(theta_of(model), X, targets_of(y), 1)
    )


def test_stopping_short_warns_at_the_callers_line():
    with pytest.warns(xpml.ConvergenceWarning, match="max_iter=2") as caught:
        model = xpml.LogisticRegression(max_iter=2).fit(X, y)
    assert (model.n_iter_, model.converged_, caught[0].filename) == (2, False, __file__)


@pytest.mark.parametrize("steps", [2, 40])
def test_a_tolerance_of_zero_runs_every_step_in_silence(xp, steps):
    model = xpml.LogisticRegression(max_iter=steps, tol=0).fit(xp(X), xp(y))
    assert model.n_iter_ == steps
    assert model.loss_curve_[-1] <= model.loss_curve_[0]


def test_a_tolerance_beyond_the_float_still_ends(xp):
    assert xpml.LogisticRegression(tol=1e-30).fit(xp(X), xp(y)).n_iter_ < 20


@pytest.mark.parametrize("features", [X + 1e5, np.tile(X, 100)], ids=["shifted", "wide"])
def test_a_callback_can_stop_the_fit_and_keep_its_result(xp64, features):
    seen = []

    def callback(progress):
        seen.append(progress)
        return progress.n_iter == 2

    model = xpml.LogisticRegression(callback=callback).fit(xp64(features), xp64(y))
    assert [progress.cost for progress in seen] == model.loss_curve_
    assert (model.n_iter_, model.converged_) == (2, False)
    assert_near(seen[-1].theta, theta_of(model), 1e-12)


def test_verbose_shows_a_bar_and_the_default_nothing(capsys):
    xpml.LogisticRegression().fit(X, y)
    assert capsys.readouterr() == ("", "")
    xpml.LogisticRegression(verbose=True).fit(X, y)
    assert "cost=" in capsys.readouterr().err


@pytest.mark.parametrize("features", [X + 1e3, np.tile(X, 100)], ids=["shifted", "wide"])
def test_a_warm_start_continues_from_the_last_fit(xp64, features):
    model = xpml.LogisticRegression(warm_start=True).fit(xp64(features), xp64(y))
    first = theta_of(model)
    assert model.fit(xp64(features), xp64(y)).n_iter_ == 1
    assert_near(theta_of(model), first, 1e-7)


def test_a_warm_start_far_from_the_optimum_recovers(xp):
    model = xpml.LogisticRegression(warm_start=True).fit(xp(X), xp(y))
    model.fit(xp(X * 1e4), xp(1 - y))
    cold = xpml.LogisticRegression().fit(xp(X * 1e4), xp(1 - y))
    assert model.loss_curve_[-1] == pytest.approx(cold.loss_curve_[-1])


def test_a_warm_start_refuses_other_classes():
    model = xpml.LogisticRegression(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="not those of the last fit"):
        model.fit(X, y + 1)
