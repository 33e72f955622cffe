"""Host data through the GPU: copying it, streaming it, and the size from which that pays."""

from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import xpml
from bench.data import Shape, library
from bench.harness import Job, Outcome, Peer, Race, Setting
from bench.report import as_header, as_row
from xpml.backend import named_namespace

_CPU = "xpml on the CPU"
_ESTIMATORS = {
    "linear": xpml.LinearRegression,
    "logistic": xpml.LogisticRegression,
    "PCA": partial(xpml.PCA, 10),
}
_SHAPES = [
    Shape(m, 100, "float32")
    for m in (1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 10_000_000)
]
_LARGEST = _SHAPES[-1]


def _round_trip(estimator: Any, shape: Shape, setting: Setting) -> Race:
    X, y = shape.classification(replace(setting, on_gpu=False))

    def fit_and_answer(backend: str) -> Any:
        model = estimator(backend=backend).fit(X, y)
        return model.predict(X) if hasattr(model, "predict") else model.transform(X)

    peers = [Peer(_CPU, "numpy", [partial(fit_and_answer, "numpy")])]
    return Race(partial(fit_and_answer, "cupy"), peers, X.nbytes)


def _streamed(estimator: Any, setting: Setting) -> Race:
    race = _round_trip(estimator, _LARGEST, setting)
    without_room = patch.object(named_namespace("cupy"), "has_room_for", lambda nbytes: False)
    return replace(race, ours=without_room(lambda: race.ours()))


def _upload(setting: Setting) -> Race:
    X = _LARGEST.features(replace(setting, on_gpu=False))
    peers = [Peer("cupy.asarray", "cupy", [partial(library(setting).asarray, X)])]
    return Race(partial(named_namespace("cupy").from_host, X), peers, X.nbytes)


_LADDER = {
    (name, shape): Job(
        f"{name} fit and answer from NumPy, {shape}",
        partial(_round_trip, estimator, shape),
        on_gpu=True,
    )
    for shape in _SHAPES
    for name, estimator in _ESTIMATORS.items()
}
JOBS = [
    *_LADDER.values(),
    *(
        Job(
            f"{name} fit and answer, streamed, {_LARGEST}",
            partial(_streamed, estimator),
            on_gpu=True,
        )
        for name, estimator in _ESTIMATORS.items()
    ),
    Job(f"upload {_LARGEST}", _upload, on_gpu=True),
]


def crossover_table(outcomes: list[Outcome], setting: Setting) -> str:
    """Where `backend="auto"` should change over; empty unless some estimator ran at every size."""
    wins = {one.job: one.seconds < one.peers[_CPU] for one in outcomes if _CPU in one.peers}
    rows = []
    for name in _ESTIMATORS:
        if not all(_LADDER[name, shape] in wins for shape in _SHAPES):
            continue
        values = {shape: setting.rows(shape.m) * shape.n for shape in _SHAPES}
        lost = max(
            (values[shape] for shape in _SHAPES if not wins[_LADDER[name, shape]]), default=0
        )
        won = min((count for count in values.values() if count > lost), default=0)
        rows.append(as_row([name, *(f"{count:,}" if count else "none" for count in (lost, won))]))
    header = as_header(["Fit", "Most values at which the CPU wins", "The GPU wins from"])
    return "\n".join([header, *rows]) if rows else ""
