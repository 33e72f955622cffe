"""Fitting PCA."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from array_api_compat import array_namespace

import xpml
from bench import data
from bench.data import Shape, to_host
from bench.harness import Job, Peer, Race, Run, Setting
from bench.peers import fitted, load, on_torch

_PCA = "sklearn.decomposition.PCA"


def _lost_variance(X: Any, model: Any) -> float:
    """The share of the variance that the components miss."""
    xp = array_namespace(X)
    U, mean = xp.asarray(to_host(model.components_)).astype(float).T, X.mean(axis=0, dtype=float)
    U, kept, total = xp.linalg.qr(U)[0], 0.0, 0.0
    for start in range(0, len(X), 5000):
        centred = X[start : start + 5000] - mean
        kept, total = kept + float(((centred @ U) ** 2).sum()), total + float((centred**2).sum())
    return 1 - kept / total


def _randomized(X: Any, count: int) -> Iterator[Run]:
    for power in (2, 4, 7, 10, 15, 25, 40):
        yield partial(
            load(_PCA)(count, svd_solver="randomized", iterated_power=power, random_state=0).fit, X
        )


def _fit(shape: Shape, count: int, setting: Setting) -> Race:
    X = shape.features(setting)
    if count > 5:  # Beyond the shared factors the spectrum should fall too, as real ones do.
        X = X / (1 + array_namespace(X).arange(shape.n, dtype=X.dtype)) ** 0.5
    attempts = partial(fitted, _PCA, n_components=count)
    if setting.on_gpu:
        peers = [
            Peer(
                "sklearn on PyTorch",
                "torch",
                on_torch(partial(attempts, svd_solver="covariance_eigh"), X),
            ),
            Peer("cuml", "cuml", fitted("cuml.PCA", X, n_components=count)),
        ]
    else:
        peers = [Peer("sklearn randomized", "sklearn", _randomized(X, count))]
        peers.append(Peer("sklearn arpack", "sklearn", attempts(X, svd_solver="arpack")))
        if 1000 < shape.n < shape.m:
            peers.append(
                Peer("sklearn covariance", "sklearn", attempts(X, svd_solver="covariance_eigh"))
            )
        if shape.n <= 1000:
            peers[1:] = [
                Peer(
                    "sklearnex",
                    "sklearnex",
                    fitted("sklearnex.decomposition.PCA", X, n_components=count),
                )
            ]
            peers.insert(
                0, Peer("sklearn covariance", "sklearn", attempts(X, svd_solver="covariance_eigh"))
            )
    limit = (lambda: X.T @ X) if shape.n <= 1000 and X.nbytes > 50e6 else None
    return Race(
        partial(xpml.PCA(count).fit, X), peers, X.nbytes, partial(_lost_variance, X), limit=limit
    )


def _job(shape: Shape, count: int, floor: float | None, on_gpu: bool = False) -> Job:
    return Job(f"PCA {shape}, {count} components", partial(_fit, shape, count), floor, on_gpu)


JOBS = [
    _job(data.SMALL, 2, 2),
    _job(data.TINY, 2, 2),
    _job(data.MIDDLING, 20, 1.2),
    _job(data.TALL, 10, 2),
    _job(data.BROAD, 10, 1.2),
    _job(data.NARROW, 3, None),
    _job(data.HUGE, 20, None),
    _job(data.WIDE, 20, None),
    _job(data.GPU, 10, 1.3, on_gpu=True),
    _job(replace(data.GPU, offset=10), 10, None, on_gpu=True),
]
