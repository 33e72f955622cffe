"""Logistic regression: binary, one-vs-all and softmax."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import xpml
from bench import data
from bench.data import Shape
from bench.harness import Job, Peer, Race, Run, Setting
from bench.jobs.scoring import logistic_cost
from bench.peers import load, logistic_penalty, on_torch, tightening

_PASSES = 5  # What even Newton's method needs.


def _like_sklearn(
    package: str, solver: str, l2: float, one_vs_all: bool, X: Any, y: Any
) -> Iterator[Run]:
    estimator = load(f"{package}.linear_model.LogisticRegression")
    wrap = load("sklearn.multiclass.OneVsRestClassifier") if one_vs_all else lambda model: model
    settings = {"solver": solver, "max_iter": 5000, **logistic_penalty(estimator, l2)}
    yield from tightening(lambda tol: wrap(estimator(tol=tol, **settings)).fit(X, y))


def _glum(l2: float, X: Any, y: Any) -> Iterator[Run]:
    estimator = partial(load("glum.GeneralizedLinearRegressor"), family="binomial", l1_ratio=0)
    yield from tightening(lambda tol: estimator(alpha=l2 / len(X), gradient_tol=tol).fit(X, y))


def _race(X: Any, y: Any, setting: Setting, l2: float = 1.0, multiclass: str = "softmax") -> Race:
    classes = int(y.max() - y.min()) + 1
    one_vs_all = multiclass == "one_vs_all"

    def peer(package: str, solver: str) -> Peer:
        return Peer(
            f"{package} {solver}", package, _like_sklearn(package, solver, l2, one_vs_all, X, y)
        )

    if setting.on_gpu:
        attempts = partial(_like_sklearn, "sklearn", "lbfgs", l2, one_vs_all)
        peers = [Peer("sklearn on PyTorch", "torch", on_torch(attempts, X, y)), peer("cuml", "qn")]
    else:
        peers = [peer("sklearn", "lbfgs"), peer("sklearn", "newton-cg")]
        if len(X) < 50_000:  # The likely winner goes first, so that the others give up sooner.
            peers.reverse()
        if X.shape[1] * (1 if one_vs_all or classes == 2 else classes) < 5000:
            peers.append(peer("sklearn", "newton-cholesky"))
            peers += [Peer("glum", "glum", _glum(l2, X, y))] * (classes == 2)
        if X[:1000].mean(axis=0).max() > 5:  # Unscaled data defeats the others.
            peers.sort(key=lambda peer: "cholesky" not in peer.name)
        peers += [peer("sklearnex", "lbfgs"), peer("sklearnex", "newton-cg")]
    theta = X[0].copy() if classes == 2 else X[:classes].T.copy()
    return Race(
        ours=lambda: xpml.LogisticRegression(l2, multiclass=multiclass).fit(X, y),
        peers=peers,
        data_bytes=X.nbytes,
        quality=partial(logistic_cost, X, y, l2, classes > 2 and not one_vs_all),
        limit=(lambda: [(X @ theta).T @ X for _ in range(_PASSES)]) if X.nbytes > 50e6 else None,
    )


def _synthetic(shape: Shape, classes: int, setting: Setting) -> Race:
    return _race(*shape.classification(setting, classes), setting)


def _course_digits(multiclass: str, setting: Setting) -> Race | str:
    digits = data.course_digits()
    return _race(*digits, setting, 0.1, multiclass) if digits else data.ABSENT


def _bundled(name: str, setting: Setting) -> Race:
    return _race(*load(f"sklearn.datasets.load_{name}")(return_X_y=True), setting)


def _predict(shape: Shape, rows: int | None, setting: Setting) -> Race:
    X, y = shape.classification(setting)
    peer = load("sklearn.linear_model.LogisticRegression")().fit(X[:2000], y[:2000])
    model, X = xpml.LogisticRegression().fit(X[:2000], y[:2000]), X[:rows]
    peers = [Peer("sklearn", "sklearn", [partial(peer.predict_proba, X)])]
    return Race(partial(model.predict_proba, X), peers, X.nbytes)


def _fit(shape: Shape, floor: float | None = None, classes: int = 2, on_gpu: bool = False) -> Job:
    name = f"logistic {shape}" if classes == 2 else f"softmax {shape}, {classes} classes"
    return Job(name, partial(_synthetic, shape, classes), floor, on_gpu)


JOBS = [
    _fit(data.TALL, 4),
    _fit(data.BROAD, 4),
    _fit(replace(data.BROAD, order="F", offset=10)),
    _fit(data.WIDE),
    _fit(data.SMALL, 2),
    Job("logistic, breast cancer 569 × 30", partial(_bundled, "breast_cancer"), 2),
    Job("one-vs-all, digits 5,000 × 400", partial(_course_digits, "one_vs_all"), 3),
    Job("softmax, digits 5,000 × 400", partial(_course_digits, "softmax"), 2),
    _fit(Shape(200_000, 50), classes=10),
    Job("logistic predict_proba, one row", partial(_predict, data.SMALL, 1), 2),
    Job(f"logistic predict_proba {data.TALL}", partial(_predict, data.TALL, None)),
    _fit(data.GPU, 6, on_gpu=True),
    _fit(replace(data.GPU, m=1_000_000), classes=10, on_gpu=True),
]
