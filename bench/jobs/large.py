"""Sparse matrices, a Dask cluster, and files that are larger than the memory allowed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import xpml
from bench.data import Shape
from bench.harness import Job, Peer, Race, Run, Setting
from bench.jobs.scoring import logistic_cost, squared_cost
from bench.peers import load, logistic_penalty, tightening


@lru_cache(1)
def _documents(m: int, n: int) -> tuple[Any, Any]:
    """50 distinct words a row, by Zipf's law, weighted by tf-idf; and a noisy linear target."""
    rng = np.random.default_rng(0)
    columns = np.sort((n - 50) ** rng.random((m, 50), np.float32), axis=1).astype(np.int32) - 1
    columns += np.arange(50, dtype=np.int32)
    values = rng.random((m, 50)) * np.log(2.0 + columns)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    columns = rng.permutation(n).astype(np.int32)[columns]
    starts = np.arange(m + 1, dtype=np.int32) * 50
    X = load("scipy.sparse.csr_array")((values.ravel(), columns.ravel(), starts), (m, n))
    X.sum_duplicates()
    z = X @ rng.normal(size=n)
    return X, 2 * (z - z.mean()) / z.std() + rng.logistic(size=m)


def _sparse(kind: str, m: int, n: int, setting: Setting) -> Race:
    X, y = _documents(setting.rows(m), setting.rows(n))
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    if kind == "ridge":
        ours, cost, solvers = xpml.LinearRegression(1), squared_cost, ["sparse_cg", "lsqr"]
        peer = partial(load("sklearn.linear_model.Ridge"), alpha=1.0)
    else:
        y, solvers = y > 0, ["newton-cg", "lbfgs"]
        ours, peer = xpml.LogisticRegression(), load("sklearn.linear_model.LogisticRegression")
        peer = partial(peer, max_iter=5000, **logistic_penalty(peer, 1.0))

        def cost(X: Any, y: Any, l2: float, model: Any) -> float:
            return logistic_cost(X, y, l2, False, model)

    def fit(solver: str, tol: float) -> Any:
        return peer(solver=solver, tol=tol / (10 if kind == "ridge" else 1000)).fit(X, y)

    peers = [Peer(f"sklearn {name}", "sklearn", tightening(partial(fit, name))) for name in solvers]
    return Race(partial(ours.fit, X, y), peers, size, partial(cost, X, y, 1.0))


@cache
def _cluster() -> Any:
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    return load("distributed.Client")(n_workers=2, threads_per_worker=1, **options)


def _on_dask(kind: str, setting: Setting) -> Race:
    shape, client = Shape(1_000_000, 50), _cluster()
    X, y = shape.regression(setting) if kind == "linear" else shape.classification(setting)
    from_delayed, concatenate = load("dask.array.from_delayed"), load("dask.array.concatenate")

    def spread(values: Any) -> Any:
        workers, parts = sorted(client.nthreads()), np.array_split(values, 8)
        held = (client.scatter(part, [workers[i % 2]], hash=False) for i, part in enumerate(parts))
        chunks = [
            from_delayed(future, part.shape, part.dtype)
            for future, part in zip(held, parts, strict=True)
        ]
        return concatenate(chunks).persist()

    load("distributed.wait")(data := [spread(X), spread(y)])
    name = "LinearRegression" if kind == "linear" else "LogisticRegression"

    def attempts(solver: str) -> Iterator[Run]:
        peer = partial(load(f"dask_ml.linear_model.{name}"), C=1e12, solver=solver, max_iter=200)
        yield from tightening(lambda tol: peer(tol=tol).fit(*data))

    cost = (
        partial(squared_cost, X, y, 0)
        if kind == "linear"
        else partial(logistic_cost, X, y, 0, False)
    )
    peers = [
        Peer(f"Dask-ML {solver}", "dask_ml", attempts(solver)) for solver in ("newton", "lbfgs")
    ]
    return Race(partial(getattr(xpml, name)(l2=0).fit, *data), peers, 0, cost, is_traceable=False)


_CAP = 600 << 20
_UNDER_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({cap}, {cap}))
import numpy as np, xpml
X = np.load(sys.argv[1], mmap_mode="r")
y = X[:, 1] + 2.0 * X[:, -1]
labels = y + np.random.default_rng(0).logistic(0, 20, len(y)) > 382
model = xpml.{call}
assert {check}
"""
_ON_FILES = {
    "linear": (
        "LinearRegression(dtype='float32').fit(X, y)",
        "abs(model.coef_[[0, 1, -1]] - [0, 1, 2]).max() < 1e-3",
    ),
    "logistic": (
        "LogisticRegression(dtype='float32').fit(X, labels)",
        "abs(model.coef_[0, -1] - 0.1) < 0.01",
    ),
    "SGD epoch": (
        "LogisticRegression(solver='sgd', max_iter=1, tol=0, dtype='float32').fit(X, labels)",
        "model.score(X[::100], labels[::100]) > 0.9",  # The best possible is 0.946.
    ),
}


@lru_cache(1)
def _file(m: int) -> Any:
    file = tempfile.NamedTemporaryFile(suffix=".npy")  # noqa: SIM115  It lasts as long as the jobs.
    X = np.lib.format.open_memmap(file.name, "w+", np.uint8, (m, 500))
    rng = np.random.default_rng(0)
    for start in range(0, m, 50_000):
        X[start : start + 50_000] = np.frombuffer(rng.bytes(50_000 * 500), np.uint8).reshape(
            -1, 500
        )
    X.flush()
    return file


def _on_file(kind: str, setting: Setting) -> Race | str:
    """A new process that may allocate a quarter of the file, which has more than 2³¹ values."""
    if sys.platform != "linux":
        return "skipped: only Linux caps allocations by RLIMIT_DATA"
    call, check = _ON_FILES[kind]
    script = _UNDER_CAP.format(cap=_CAP, call=call, check=check)
    command = [sys.executable, "-c", script, _file(setting.rows(5_000_000)).name]
    run = partial(subprocess.run, command, check=True, cwd=Path(__file__).parents[2])
    return Race(run, [], 0, is_traceable=False)


def _job(name: str, prepare: Any, *arguments: Any, floor: float | None = None) -> Job:
    return Job(name, partial(prepare, *arguments), floor, section="Large data")


JOBS = [
    *(
        _job(f"sparse {kind} {size}, 50 a row", _sparse, kind, m, n)
        for size, m, n in [("100,000 × 100,000", 10**5, 10**5), ("1M × 1M", 10**6, 10**6)]
        for kind in ("ridge", "logistic")
    ),
    *(
        _job(f"{kind} on a 2.5 GB file of 5M × 500 u8, capped at 0.6 GB", _on_file, kind)
        for kind in _ON_FILES
    ),
    *(
        _job(f"Dask {kind} 1M × 50 f64, 2 processes", _on_dask, kind, floor=2)
        for kind in ("linear", "logistic")
    ),
]
