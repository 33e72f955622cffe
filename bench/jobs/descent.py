"""Stochastic gradient descent: the time to get within 1% of the optimum."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import xpml
from bench import data
from bench.data import Shape
from bench.harness import Job, Peer, Race, Run, Setting
from bench.jobs.scoring import logistic_cost, squared_cost
from bench.peers import load

# scikit-learn's own schedule, and the two that did best for it in a search.
_SCHEDULES = {
    "default": {},
    "averaged": {"learning_rate": "constant", "eta0": 1e-3, "average": True},
    "small constant rate": {"learning_rate": "constant", "eta0": 5e-5},
}


def _sklearn(name: str, X: Any, y: Any, **settings: Any) -> Iterator[Run]:
    estimator = partial(
        load(f"sklearn.linear_model.{name}"), alpha=1 / len(X), tol=None, **settings
    )
    for epochs in (1, 2, 3, 5, 8, 13, 21):
        yield partial(estimator(max_iter=epochs, random_state=0).fit, X, y)


def _race(shape: Shape, is_logistic: bool, setting: Setting) -> Race:
    X, y = shape.classification(setting) if is_logistic else shape.regression(setting)
    estimator = partial(xpml.LogisticRegression if is_logistic else xpml.LinearRegression, l2=1.0)
    cost = (
        partial(logistic_cost, X, y, 1.0, False)
        if is_logistic
        else partial(squared_cost, X, y, 1.0)
    )
    name, loss = ("SGDClassifier", "log_loss") if is_logistic else ("SGDRegressor", "squared_error")
    peers = [
        Peer(f"sklearn, {label}", "sklearn", _sklearn(name, X, y, loss=loss, **schedule))
        for label, schedule in reversed(_SCHEDULES.items())
    ]
    return Race(
        ours=lambda: estimator(solver="sgd", random_state=0).fit(X, y),
        peers=peers * (not setting.on_gpu),
        data_bytes=X.nbytes,
        quality=cost,
        target=1.01 * cost(estimator().fit(X, y)),
    )


JOBS = [
    Job(
        f"SGD {kind} {shape}",
        partial(_race, shape, kind == "logistic"),
        None if shape is data.GPU else 2,
        shape is data.GPU,
    )
    for shape in (data.TALL, Shape(100_000, 50, "float32"), data.GPU)
    for kind in ("linear", "logistic")
]
