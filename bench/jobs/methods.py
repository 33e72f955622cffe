"""Every method of the dense estimators but their main fits, beside scikit-learn's counterpart."""

import copy
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

import xpml
from bench import data
from bench.data import Shape
from bench.harness import Job, Peer, Race, Setting
from bench.peers import load


class Pair(NamedTuple):
    """Our model and the peer's, given the number of features."""

    ours: Callable[[int], Any]
    peer: Callable[[int], Any]
    is_classifier: bool = False


def _sklearn(path: str, *arguments: Any, **settings: Any) -> Callable[[int], Any]:
    return lambda n: load(f"sklearn.{path}")(*arguments, **settings)


def _components(n: int) -> int:
    return min(n // 2, 20)


def _mixture(n: int) -> Any:
    settings = {"covariance_type": "full" if n <= 400 else "diag", "init_params": "random"}
    return load("sklearn.mixture.GaussianMixture")(max_iter=1, **settings)


_PAIRS = {
    "linear": Pair(lambda n: xpml.LinearRegression(1), _sklearn("linear_model.Ridge")),
    "logistic": Pair(
        lambda n: xpml.LogisticRegression(max_iter=2, tol=0),
        _sklearn("linear_model.LogisticRegression", max_iter=2),
        is_classifier=True,
    ),
    "network": Pair(
        lambda n: xpml.MLPClassifier(max_iter=1, tol=0, batch_size=200),
        _sklearn("neural_network.MLPClassifier", max_iter=1),
        is_classifier=True,
    ),
    "network regressor": Pair(
        lambda n: xpml.MLPRegressor(max_iter=1, tol=0, batch_size=200),
        _sklearn("neural_network.MLPRegressor", max_iter=1),
    ),
    "PCA": Pair(
        lambda n: xpml.PCA(_components(n)),
        lambda n: load("sklearn.decomposition.PCA")(_components(n)),
    ),
    "scaler": Pair(lambda n: xpml.StandardScaler(), _sklearn("preprocessing.StandardScaler")),
    "polynomials": Pair(
        lambda n: xpml.PolynomialFeatures(),
        _sklearn("preprocessing.PolynomialFeatures", include_bias=False),
    ),
    "Gaussian": Pair(lambda n: xpml.GaussianAnomalyDetector(), _mixture),
}
_STREAMING_PEERS = {
    "linear": _sklearn("linear_model.SGDRegressor"),
    "logistic": _sklearn("linear_model.SGDClassifier", "log_loss"),
    "PCA": lambda n: load("sklearn.decomposition.IncrementalPCA")(_components(n)),
}


class Case(NamedTuple):
    """Data for the methods. With `rows`, they get only so many."""

    shape: Shape
    classes: int = 2
    rows: int | None = None
    is_frame: bool = False

    def __str__(self) -> str:
        return ("one row" if self.rows == 1 else str(self.shape)) + ", frame" * self.is_frame


@lru_cache(2)
def _data(case: Case, is_classifier: bool, setting: Setting) -> tuple[Any, Any]:
    shape = case.shape
    X, y = (
        shape.classification(setting, case.classes) if is_classifier else shape.regression(setting)
    )
    if case.is_frame:
        return data.as_frame(X), data.as_words(y) if is_classifier else y
    return X, y


@lru_cache(1)
def _fitted(name: str, case: Case, setting: Setting) -> list[Any]:
    pair = _PAIRS[name]
    (X, y), n = _data(case, pair.is_classifier, setting), case.shape.n
    few = slice(5000 if n <= 400 else 300)
    return [make(n).fit(X[few], y[few]) for make in (pair.ours, pair.peer)]


def _call(model: Any, method: str, X: Any, y: Any) -> Callable[[], Any]:
    """The method, or the nearest thing that the peer has."""
    if method == "inverse_transform":
        X = model.transform(X)
    if method == "reconstruction_error" and not hasattr(model, method):
        return lambda: ((X - model.inverse_transform(model.transform(X))) ** 2).sum(axis=1)
    if method == "is_anomaly" and not hasattr(model, method):
        return lambda: model.score_samples(X) < -10
    if method == "fit":
        return partial(copy.copy(model).fit, X, y)
    return partial(getattr(model, method), *((X, y) if method == "score" else (X,)))


def _limit(model: Any, method: str, X: Any) -> Callable[[], Any] | None:
    """The one large product that the method needs, or else one copy of X."""
    if hasattr(model, "coef_") or hasattr(model, "coefs_"):
        return partial(np.matmul, X, model.coef_.T if hasattr(model, "coef_") else model.coefs_[0])
    if hasattr(model, "components_"):
        U = model.components_
        return partial(np.matmul, *((X @ U.T, U) if method == "inverse_transform" else (X, U.T)))
    if hasattr(model, "covariance_") and model.covariance_.ndim == 2:
        return lambda: X.T @ X  # A triangular product costs what the Gram matrix does.
    return partial(np.copy, X) if "transform" in method and hasattr(model, "scale_") else None


def _answer(name: str, method: str, case: Case, setting: Setting) -> Race:
    ours, peer = _fitted(name, case, setting)
    X, y = (part[: case.rows] for part in _data(case, _PAIRS[name].is_classifier, setting))
    peers = [Peer("sklearn", "sklearn", [_call(peer, method, X, y)])] if method != "explain" else []
    array = np.asarray(X)
    limit = _limit(ours, method, array) if array.nbytes > 5e6 else None
    return Race(_call(ours, method, X, y), peers, array.nbytes, limit=limit)


def _stream(name: str, case: Case, setting: Setting) -> Race:
    pair, n = _PAIRS[name], case.shape.n
    X, y = _data(case, pair.is_classifier, setting)
    classes = {"classes": np.unique(y)} if pair.is_classifier else {}
    size = len(X) // 5

    def in_five_batches(make: Callable[[int], Any]) -> None:
        model = make(n)
        for start in range(0, 5 * size, size):
            model.partial_fit(X[start : start + size], y[start : start + size], **classes)

    peer = _STREAMING_PEERS.get(name, pair.peer)
    peers = [Peer(f"sklearn {type(peer(n)).__name__}", "sklearn", [partial(in_five_batches, peer)])]
    return Race(partial(in_five_batches, pair.ours), peers * (name != "Gaussian"), X.nbytes)


_MAIN = {
    "linear": ["predict"],
    "logistic": ["predict", "predict_proba"],
    "network": ["predict_proba"],
    "PCA": ["transform"],
    "scaler": ["transform"],
    "Gaussian": ["score_samples"],
}
EVERY_METHOD = _MAIN | {
    "linear": ["predict", "score"],
    "logistic": ["predict", "predict_proba", "predict_log_proba", "decision_function", "score"],
    "network": ["predict", "predict_proba"],
    "network regressor": ["predict"],
    "PCA": ["transform", "inverse_transform", "reconstruction_error"],
    "scaler": ["fit", "transform", "inverse_transform"],
    "Gaussian": ["score_samples", "is_anomaly", "explain"],
}
_POLYNOMIALS = {"polynomials": ["transform"]}
_SCALER_FIT = {"scaler": ["fit", "transform"]}
_PLAN = [
    ("One row", Case(data.TINY, rows=1), _MAIN | _POLYNOMIALS),
    (
        "One row",
        Case(data.TINY, rows=1, is_frame=True),
        {"linear": ["predict"], "logistic": ["predict"]},
    ),
    ("Other methods", Case(data.TINY), _MAIN | _SCALER_FIT),
    ("Other methods", Case(data.MIDDLING, classes=10), EVERY_METHOD),
    (
        "Other methods",
        Case(Shape(500_000, 10), classes=10, is_frame=True),
        {"logistic": ["predict", "score"]} | _POLYNOMIALS,
    ),
    (
        "Other methods",
        Case(data.NARROW),
        {k: v for k, v in (_MAIN | _SCALER_FIT).items() if k != "network"},
    ),
    ("Other methods", Case(data.HUGE, classes=200), _MAIN | _SCALER_FIT),
    ("Other methods", Case(data.WIDE), _MAIN | _SCALER_FIT),
]
JOBS = [
    *(
        Job(
            f"{name} {method}, {case}"
            + f", {case.classes} classes" * (_PAIRS[name].is_classifier and case.classes > 2),
            partial(_answer, name, method, case),
            section=section,
        )
        for section, case, methods in _PLAN
        for name in methods
        for method in methods[name]
    ),
    *(
        Job(
            f"{name} partial_fit, {case} in 5 batches",
            partial(_stream, name, case),
            section="Streams",
            peer_does_less=name in ("linear", "logistic", "network"),
        )
        for case in (Case(data.TINY), Case(data.MIDDLING), Case(Shape(500_000, 10)))
        for name in ("linear", "logistic", "network", "PCA", "scaler", "Gaussian")
    ),
]
