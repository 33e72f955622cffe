"""Neural networks: a fixed number of epochs, and the time to a held-out accuracy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import xpml
from bench import data
from bench.data import Shape, to_host
from bench.harness import Job, Peer, Race, Setting
from bench.jobs.network_peers import BATCH, Plan, with_jax, with_sklearn, with_torch

_EPOCHS = [1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80]
# The peers do not tune a penalty, so in a race of fixed epochs neither do we.
_SAME_WORK = {"batch_size": BATCH, "l2": 0.1}


def _ours(X: Any, y: Any, plan: Plan, **settings: Any) -> Callable[[Any], Any]:
    model = xpml.MLPClassifier(plan.hidden, max_iter=plan.epochs, tol=0, random_state=0, **settings)
    return model.fit(X, y).predict


def _error(X: Any, y: Any, predict: Callable[[Any], Any]) -> float:
    return float(np.mean(to_host(predict(X)) != to_host(y)))


def _fixed_epochs(epochs: int, setting: Setting) -> Race:
    (X, y), plan = Shape(60_000, 784, "float32").classification(setting, 10), Plan(256, epochs)
    peers = [Peer("PyTorch", "torch", [partial(with_torch, X, y, plan)])]
    if setting.on_gpu:
        peers.insert(0, Peer("PyTorch, graphed", "torch", [partial(with_torch, X, y, plan, True)]))
        peers.append(Peer("JAX, with compiling", "optax", [partial(with_jax, X, y, plan)]))
    else:
        peers.append(Peer("sklearn", "sklearn", [partial(with_sklearn, X, y, plan)]))
    W, batches = X[:256].T.copy(), [X[i : i + BATCH] for i in range(0, len(X), BATCH)] * epochs

    def two_large_products() -> None:
        for batch in batches:
            batch.T @ (batch @ W)

    limit = None if setting.on_gpu else two_large_products
    return Race(partial(_ours, X, y, plan, **_SAME_WORK), peers, X.nbytes, limit=limit)


def _time_to_accuracy(accuracy: float, setting: Setting) -> Race | str:
    if not (digits := data.mnist_5k()):
        return data.ABSENT
    (X, y), is_test = digits, np.arange(5000) % 5 == 0
    X /= 255  # Which the peers need.
    train, error = (X[~is_test], y[~is_test]), partial(_error, X[is_test], y[is_test])
    target = 1 - accuracy + 1e-9
    plans = [Plan(100, epochs) for epochs in _EPOCHS]
    plan = next((plan for plan in plans if error(_ours(*train, plan)) <= target), plans[-1])
    peers = [
        Peer(
            f"{name}, rate {rate}",
            module,
            [partial(run, *train, p._replace(rate=rate)) for p in plans],
        )
        for rate in (1e-2, 1e-3)
        for name, module, run in [
            ("PyTorch", "torch", with_torch),
            ("sklearn", "sklearn", with_sklearn),
        ]
    ]
    return Race(partial(_ours, *train, plan), peers, X.nbytes, error, target)


def _small(shape: Shape, classes: int, setting: Setting) -> Race:
    (X, y), plan = shape.classification(setting, classes), Plan(100, 20)
    peers = [
        Peer("sklearn", "sklearn", [partial(with_sklearn, X, y, plan)]),
        Peer("PyTorch", "torch", [partial(with_torch, X.astype("float32"), y, plan)]),
    ]
    return Race(partial(_ours, X, y, plan, **_SAME_WORK), peers, X.nbytes)


JOBS = [
    Job(f"network {data.TINY}, 100 units, 20 epochs", partial(_small, data.TINY, 3), 2),
    Job(f"network {data.MIDDLING}, 100 units, 20 epochs", partial(_small, data.MIDDLING, 10)),
    Job("network 60,000 × 784-256-10, 5 epochs", partial(_fixed_epochs, 5), 1.4),
    Job("network to 93% on 5,000 MNIST digits", partial(_time_to_accuracy, 0.93), 2),
    Job("network 60,000 × 784-256-10, 20 epochs", partial(_fixed_epochs, 20), 2, on_gpu=True),
]
