"""Searches for a penalty, and fits with L1.

Both sides of a search get the same penalties and five folds, and end with a fit to all rows.
scikit-learn keeps its default tolerances, which are looser than xpml's.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import xpml
from bench import data
from bench.data import Shape
from bench.harness import Job, Peer, Race, Run, Setting
from bench.jobs.scoring import logistic_cost, parameters
from bench.peers import fitted, load, tightening

_SKLEARN = "sklearn.linear_model."


def _few_that_matter(shape: Shape, setting: Setting) -> tuple[Any, Any]:
    """X, and a noisy sum of 20 of its columns."""
    X, rng = shape.features(setting), data.generator(setting, 1)
    signal = X[:, :20] @ rng.standard_normal(20, dtype=X.dtype)
    return X, signal / signal.std() * 2 + rng.standard_normal(len(X), dtype=X.dtype)


def _strongest(X: Any, y: Any) -> float:
    """The least l1 that leaves no slope."""
    return float(abs(X.T @ (y - y.mean())).max())


def _on_host(setting: Setting, name: str, *data: Any, **settings: Any) -> list[Peer]:
    peer = Peer(f"sklearn {name}", "sklearn", fitted(_SKLEARN + name, *data, **settings))
    return [] if setting.on_gpu else [peer]


def _lasso_search(shape: Shape, setting: Setting) -> Race:
    X, y = _few_that_matter(shape, setting)
    depth = 1e-2 if shape.n > shape.m else 1e-3  # As in glmnet.
    l1 = _strongest(X, y) * np.geomspace(1, depth, 5 if setting.tiny else 100)
    peers = _on_host(setting, "LassoCV", X, y, alphas=l1 / len(X))
    return Race(lambda: xpml.LinearRegression(l1=l1).fit(X, y), peers, X.nbytes)


def _ridge_search(shape: Shape, setting: Setting) -> Race:
    (X, y), l2 = _few_that_matter(shape, setting), np.geomspace(1e-2, 1e6, 100)
    peers = _on_host(setting, "RidgeCV", X, y, alphas=l2)  # Its fastest form: leave-one-out.
    return Race(lambda: xpml.LinearRegression(l2).fit(X, y), peers, X.nbytes)


def _logistic_search(shape: Shape, setting: Setting) -> Race:
    (X, y), l2 = shape.classification(setting), np.geomspace(1e-4, 1e4, 10)
    peers = _on_host(setting, "LogisticRegressionCV", X, y, Cs=1 / l2, scoring="neg_log_loss")
    return Race(lambda: xpml.LogisticRegression(l2).fit(X, y), peers, X.nbytes)


def _liblinear(l1: float, X: Any, y: Any) -> Iterator[Run]:
    estimator = load(_SKLEARN + "LogisticRegression")
    kind = {"penalty": "l1"} if estimator().l1_ratio is None else {"l1_ratio": 1}
    # It penalises the intercept, but hardly so if its column is large.
    settings = {"C": 1 / l1, "solver": "liblinear", "intercept_scaling": 100, **kind}
    yield from tightening(lambda tol: estimator(tol=tol, **settings).fit(X, y))


def _glum(l1: float, X: Any, y: Any) -> Iterator[Run]:
    estimator = partial(load("glum.GeneralizedLinearRegressor"), family="binomial", l1_ratio=1)
    yield from tightening(lambda tol: estimator(alpha=l1 / len(X), gradient_tol=tol).fit(X, y))


def _skglm(l1: float, X: Any, y: Any) -> Iterator[Run]:
    estimator = partial(load("skglm.SparseLogisticRegression"), l1 / len(X))
    estimator().fit(X[:100], y[:100])  # It compiles on first use.
    yield from tightening(lambda tol: estimator(tol=tol).fit(X, y))


def _l1_logistic(shape: Shape, setting: Setting) -> Race:
    X, z = _few_that_matter(shape, setting)
    y = (z > 0).astype(int)
    l1 = _strongest(X, y) / 100

    def cost(model: Any) -> float:
        size = float(np.abs(parameters(model)[0]).sum())
        return logistic_cost(X, y, 0, False, model) + l1 * size / len(X)

    peers = [
        Peer("glum", "glum", _glum(l1, X, y)),
        Peer("skglm", "skglm", _skglm(l1, X, y)),
        Peer("sklearn liblinear", "sklearn", _liblinear(l1, X, y)),
    ]
    return Race(lambda: xpml.LogisticRegression(0, l1=l1).fit(X, y), peers, X.nbytes, cost)


def _job(name: str, race: Callable[..., Race], shape: Shape, floor: float | None = None) -> Job:
    return Job(f"{name} {shape}", partial(race, shape), floor, shape is data.GPU, "Penalties")


JOBS = [
    _job("lasso search", _lasso_search, Shape(200_000, 100), 10),
    _job("lasso search", _lasso_search, Shape(2000, 50), 2),
    _job("lasso search", _lasso_search, Shape(20_000, 1000), 3),
    _job("lasso search", _lasso_search, Shape(500, 10_000), 15),
    _job("ridge search", _ridge_search, Shape(200_000, 100), 20),
    _job("logistic search", _logistic_search, Shape(200_000, 100), 6),
    _job("L1 logistic", _l1_logistic, Shape(100_000, 100), 2),
    _job("lasso search", _lasso_search, data.GPU),
    _job("logistic search", _logistic_search, data.GPU),
]
