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


def _race(
    X: Any,
    y: Any,
    setting: Setting,
    l2: float = 1.0,
    multiclass: str = "softmax",
    numbers: Any = None,
) -> Race:
    A, codes = numbers or (X, y)
    classes = int(codes.max() - codes.min()) + 1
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
        width = X.shape[1] * (1 if one_vs_all or classes == 2 else classes)
        if width < 5000 and len(X) * width**2 < 1e11:  # Beyond that, forming the Hessian loses.
            peers.append(peer("sklearn", "newton-cholesky"))
            peers += [Peer("glum", "glum", _glum(l2, X, y))] * (classes == 2)
        if A[:1000].mean(axis=0).max() > 5:  # Unscaled data defeats the others.
            peers.sort(key=lambda peer: "cholesky" not in peer.name)
        peers += [peer("sklearnex", "lbfgs"), peer("sklearnex", "newton-cg")]
    theta = A[0].copy() if classes == 2 else A[:classes].T.copy()
    return Race(
        ours=lambda: xpml.LogisticRegression(l2, multiclass=multiclass).fit(X, y),
        peers=peers,
        data_bytes=A.nbytes,
        quality=partial(logistic_cost, A, codes, l2, classes > 2 and not one_vs_all),
        limit=(lambda: [(A @ theta).T @ A for _ in range(_PASSES)]) if A.nbytes > 50e6 else None,
    )


def _synthetic(shape: Shape, classes: int, setting: Setting) -> Race:
    return _race(*shape.classification(setting, classes), setting)


def _course_digits(multiclass: str, setting: Setting) -> Race | str:
    digits = data.course_digits()
    return _race(*digits, setting, 0.1, multiclass) if digits else data.ABSENT


def _bundled(name: str, setting: Setting) -> Race:
    return _race(*load(f"sklearn.datasets.load_{name}")(return_X_y=True), setting)


def _frame(shape: Shape, setting: Setting) -> Race:
    X, y = shape.classification(setting)
    frame, labels = data.as_frame(X), data.as_words(y)
    race = _race(frame, labels, setting, numbers=(X, y))
    return replace(race, peers=[peer for peer in race.peers if peer.name != "glum"])


def _fit(shape: Shape, floor: float | None = None, classes: int = 2, on_gpu: bool = False) -> Job:
    name = f"logistic {shape}" if classes == 2 else f"softmax {shape}, {classes} classes"
    return Job(name, partial(_synthetic, shape, classes), floor, on_gpu)


JOBS = [
    _fit(data.SMALL, 2),
    _fit(data.TINY, 2),
    _fit(data.TINY, 2, classes=10),
    Job("logistic, breast cancer 569 × 30", partial(_bundled, "breast_cancer"), 2),
    _fit(data.MIDDLING, 1.2),
    _fit(Shape(3000, 100)),
    _fit(data.MIDDLING, classes=200),
    Job("one-vs-all, digits 5,000 × 400", partial(_course_digits, "one_vs_all"), 3),
    Job("softmax, digits 5,000 × 400", partial(_course_digits, "softmax"), 2),
    _fit(Shape(200_000, 50), classes=10),
    _fit(Shape(100_000, 100)),
    _fit(data.TALL, 4),
    _fit(data.BROAD, 4),
    _fit(Shape(50_000, 200, "float32", "F", offset=10)),
    _fit(data.NARROW),
    Job("logistic, frame of 500,000 × 10 and text labels", partial(_frame, Shape(500_000, 10))),
    _fit(data.HUGE),
    _fit(data.WIDE),
    _fit(Shape(2_500, 5_000, "float32")),
    _fit(data.GPU, 6, on_gpu=True),
    _fit(replace(data.GPU, m=1_000_000), classes=10, on_gpu=True),
]
