"""What a GPU would wait for in each fit and method, counted by CuPy on the CPU."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import xpml
from bench.data import Shape
from bench.harness import Run, Setting
from bench.jobs.methods import EVERY_METHOD
from bench.jobs.recommender import ratings
from bench.report import as_header, as_row

_SHAPE = Shape(200_000, 64, "float32")
_COLUMNS = [
    "Call",
    "Launches",
    "Solver calls",
    "Host reads",
    "Uploads",
    "Graph replays",
    "Budget: launches, reads",
]
_BUDGETS = {
    "logistic fit": (350, 25),
    "linear fit": (90, 6),
    "PCA fit": (55, 4),
    "recommender fit": (600, 15),
}
_ONE_EPOCH = {"max_iter": 1, "tol": 0, "random_state": 0}
# Each model, and its number of classes.
_MODELS = {
    "linear": (xpml.LinearRegression(), 0),
    "logistic": (xpml.LogisticRegression(), 2),
    "softmax": (xpml.LogisticRegression(), 10),
    "SGD linear": (xpml.LinearRegression(solver="sgd", **_ONE_EPOCH), 0),
    "SGD logistic": (xpml.LogisticRegression(solver="sgd", **_ONE_EPOCH), 2),
    "network": (xpml.MLPClassifier(32, **_ONE_EPOCH), 10),
    "network regressor": (xpml.MLPRegressor(32, **_ONE_EPOCH), 0),
    "PCA": (xpml.PCA(10), 0),
    "scaler": (xpml.StandardScaler(), 0),
    "polynomials": (xpml.PolynomialFeatures(), 0),
    "Gaussian": (xpml.GaussianAnomalyDetector(), 0),
}
_FEW_COLUMNS = 8  # The products of all columns would not fit the device.
Calls = Iterator[tuple[str, Run]]


def _dense_calls(name: str, setting: Setting) -> Calls:
    import cupy

    unfitted, classes = _MODELS[name]
    X, y = map(
        cupy.asarray,
        _SHAPE.classification(setting, classes) if classes else _SHAPE.regression(setting),
    )
    X = X[:, :_FEW_COLUMNS].copy() if name == "polynomials" else X
    model = copy.copy(unfitted)
    yield "fit", partial(model.fit, X, y)
    if hasattr(model, "partial_fit"):
        known = {"classes": list(range(classes))} if classes else {}
        yield "partial_fit", lambda: copy.copy(unfitted).partial_fit(X, y, **known)
    for method in dict.fromkeys(method for methods in EVERY_METHOD.values() for method in methods):
        if method != "fit" and hasattr(model, method):
            rows = model.transform(X) if method == "inverse_transform" else X
            is_supervised = method == "score" and hasattr(model, "predict") and name != "Gaussian"
            yield method, partial(getattr(model, method), rows, *[y] * is_supervised)
    if name in ("linear", "logistic"):
        yield "summary", partial(model.summary, X, y)


def _recommender_calls(skew: int, setting: Setting) -> Calls:
    import cupy

    pairs, stars, _, _ = map(cupy.asarray, ratings(0.1, setting, skew))
    model = xpml.CollaborativeFilter(rank_by="rating", max_iter=4, tol=0, random_state=0)
    yield "fit", partial(model.fit, pairs, stars)
    yield "predict", partial(model.predict, pairs)
    yield "score", partial(model.score, pairs, stars)
    yield "recommend", model.recommend
    yield "similar_items", partial(model.similar_items, pairs[:10, 1])
    yield "fold_in", partial(model.fold_in, pairs[:20], stars[:20])


CALLS: dict[str, Callable[[Setting], Calls]] = {
    name: partial(_dense_calls, name) for name in _MODELS
} | {
    "recommender": partial(_recommender_calls, 1),
    "long-tailed recommender": partial(_recommender_calls, 2),
}


def print_counts(names: list[str], setting: Setting) -> None:
    """A row for each call of these models, with the data already on the device."""
    from cupy_on_cpu import counting

    xpml.available_backends()  # The first call tries the device, which is no part of any fit.
    is_full = setting.rows(_SHAPE.m) == _SHAPE.m
    data = f"{setting.rows(_SHAPE.m):,} × {_SHAPE.n} float32 or {setting.rows(100_000):,} ratings"
    print(f"Counts, not times, on {data}.\n")
    print(as_header(_COLUMNS))
    for name in names:
        for method, run in CALLS[name](setting):
            with counting() as counts:
                run()
            launches, reads = counts.kernel_launches + counts.cublas_calls, counts.device_reads
            verdict = ""
            if is_full and (budget := _BUDGETS.get(f"{name} {method}")):
                is_missed = launches > budget[0] or reads > budget[1]
                verdict = f"{budget[0]}, {budget[1]}{', missed' * is_missed}"
            numbers = launches, counts.solver_calls, reads, counts.uploads, counts.graph_replays
            print(as_row([f"{name} {method}", *(f"{n:,}" for n in numbers), verdict]), flush=True)
