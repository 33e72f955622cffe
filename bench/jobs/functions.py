"""`summary`, model files, the objectives, the metrics and importing."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import xpml
from bench import data
from bench.data import Shape
from bench.harness import Job, Peer, Race, Run, Setting
from bench.peers import load

_FOLDER = tempfile.TemporaryDirectory()


def _summary(kind: str, shape: Shape, setting: Setting) -> Race:
    X, y = shape.regression(setting) if kind == "linear" else shape.classification(setting)
    model = xpml.LinearRegression() if kind == "linear" else xpml.LogisticRegression(l2=0)

    def attempts() -> Iterator[Run]:
        sm, A = (
            load("statsmodels.api.OLS" if kind == "linear" else "statsmodels.api.Logit"),
            np.c_[np.ones(len(X)), X],
        )
        options = {"method": "qr"} if kind == "linear" else {"disp": 0}
        yield lambda: [(fit := sm(y, A).fit(**options)).pvalues, fit.conf_int(), fit.aic]

    peers = [Peer("statsmodels", "statsmodels", attempts())]
    return Race(lambda: model.fit(X, y).summary(X, y), peers, X.nbytes)


def _file(method: str, shape: Shape, setting: Setting) -> Race:
    X, y = shape.classification(setting, 10)
    ours, theirs = Path(_FOLDER.name) / "ours.npz", Path(_FOLDER.name) / "theirs.joblib"
    model = xpml.MLPClassifier(max_iter=1, tol=0).fit(X, y)
    peer = load("sklearn.neural_network.MLPClassifier")(max_iter=1).fit(X, y)
    runs = {
        "save": (partial(model.save, ours), partial(load("joblib.dump"), peer, theirs)),
        "load": (partial(xpml.load, ours), partial(load("joblib.load"), theirs)),
    }
    for save in runs["save"]:
        save()
    return Race(runs[method][0], [Peer("joblib", "joblib", runs[method][1:])], 0)


def _objective(name: str, shape: Shape, setting: Setting) -> Race:
    X, labels = shape.classification(setting, k := 10 if name in ("softmax", "network") else 2)
    rng, Y = np.random.default_rng(0), np.eye(k, dtype=X.dtype)[labels]
    if name == "network":
        thetas = [rng.normal(0, 0.1, size).astype(X.dtype) for size in ((25, 1 + shape.n), (k, 26))]
        ours = partial(xpml.objectives.network, thetas, X, Y, 1.0)
        return Race(ours, [Peer("PyTorch", "torch", _autograd(thetas, X, Y))], X.nbytes)
    theta = rng.normal(0, 0.1, (1 + shape.n, k) if k > 2 else 1 + shape.n).astype(X.dtype)
    loss = {"linear": "HalfSquaredError", "logistic": "HalfBinomialLoss"}.get(name)
    loss = (
        load(f"sklearn._loss.{loss}")()
        if loss
        else load("sklearn._loss.HalfMultinomialLoss")(n_classes=k)
    )
    peer = load("sklearn.linear_model._linear_loss.LinearModelLoss")(loss, True).loss_gradient
    theirs = partial(
        peer, np.roll(theta, -1, 0).T, X, labels.astype(X.dtype), l2_reg_strength=1 / len(X)
    )
    ours = partial(getattr(xpml.objectives, name), theta, X, Y if k > 2 else Y[:, 1].copy(), 1.0)
    return Race(ours, [Peer("sklearn's private loss", "sklearn", [theirs])], X.nbytes)


def _autograd(thetas: list[Any], X: Any, Y: Any) -> Iterator[Run]:
    import torch

    def gradient() -> Any:
        first, second = layers = [torch.tensor(theta, requires_grad=True) for theta in thetas]
        hidden = torch.sigmoid(torch.from_numpy(X) @ first[:, 1:].T + first[:, 0])
        z = hidden @ second[:, 1:].T + second[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            z, torch.from_numpy(Y), reduction="sum"
        )
        return torch.autograd.grad(loss + sum((t[:, 1:] ** 2).sum() for t in layers) / 2, layers)

    yield gradient


def _collaborative(setting: Setting) -> Race:
    rng = np.random.default_rng(0)
    items, users, Y = (rng.normal(size=size) for size in ((1682, 10), (943, 10), (1682, 943)))
    return Race(partial(xpml.objectives.collaborative, items, users, Y, Y > 1.5, 1.0), [], 0)


_METRICS = {
    "accuracy": "accuracy_score",
    "precision_recall_f1": "precision_recall_fscore_support",
    "log_loss": "log_loss",
    "roc_auc": "roc_auc_score",
    "average_precision": "average_precision_score",
    "rmse": "root_mean_squared_error",
    "r2": "r2_score",
}


def _metric(name: str, count: int, setting: Setting) -> Race:
    rng, count = np.random.default_rng(0), setting.rows(count)
    chance = rng.random(count)
    truth, guess = (rng.random(count) < chance).astype(int), chance
    if name in ("accuracy", "precision_recall_f1"):
        guess = chance.round().astype(int)
    if name in ("rmse", "r2"):
        truth = chance + rng.normal(size=count)
    peers = [
        Peer(
            "sklearn", "sklearn", [partial(load(f"sklearn.metrics.{_METRICS[name]}"), truth, guess)]
        )
    ]
    return Race(partial(getattr(xpml.metrics, name), truth, guess), peers, 0)


def _importing(setting: Setting) -> Race:
    def start(module: str) -> Run:
        return partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)

    peers = [Peer("sklearn.linear_model", "sklearn", [start("sklearn.linear_model")])]
    return Race(start("xpml"), peers, 0, limit=start("numpy"))


def _job(name: str, prepare: Any, *arguments: Any, **options: Any) -> Job:
    return Job(name, partial(prepare, *arguments), section="Functions and files", **options)


JOBS = [
    _job("import xpml", _importing),
    *(
        _job(f"{kind} fit and summary, {shape}", _summary, kind, shape, peer_does_less=True)
        for shape in (data.TINY, Shape(200_000, 50))
        for kind in ("linear", "logistic")
    ),
    *(
        _job(f"{method} a network of {shape.n:,}-100-10", _file, method, shape, peer_does_less=True)
        for shape in (data.TINY, data.WIDE)
        for method in ("save", "load")
    ),
    *(
        _job(
            f"objectives.{name}, {shape}",
            _objective,
            name,
            shape,
            peer_does_less=shape is data.TINY,
        )
        for shape in (data.TINY, data.MIDDLING, Shape(1_000_000, 10))
        for name in ("linear", "logistic", "softmax", "network")
    ),
    _job("objectives.collaborative, 1,682 × 943", _collaborative),
    *(
        _job(f"metrics.{name}, {count:,} rows", _metric, name, count)
        for count in (150, 2_000_000)
        for name in _METRICS
    ),
]
