"""Least squares and ridge regression."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import xpml
from bench import data
from bench.data import Shape
from bench.harness import Job, Peer, Race, Run, Setting
from bench.jobs.scoring import squared_cost
from bench.peers import fitted, on_torch


def _torch_lstsq(X: Any, y: Any) -> Iterator[Run]:
    import torch

    def solve() -> Any:
        mean, level = X.mean(0), y.mean()
        slopes = torch.linalg.lstsq(X - mean, (y - level)[:, None]).solution[:, 0]
        return SimpleNamespace(coef_=slopes, intercept_=level - mean @ slopes)

    yield solve


def _race(shape: Shape, l2: float, setting: Setting) -> Race:
    X, y = shape.regression(setting)

    def peer(package: str, name: str, **settings: Any) -> Peer:
        attempts = fitted(f"{package}.linear_model.{name}", X, y, **settings)
        return Peer(f"{package} {name}", package, attempts)

    packages = ["cuml"] if setting.on_gpu else ["sklearnex", "sklearn"]
    if shape.n > shape.m:
        packages = ["sklearn"]  # sklearnex forms the n × n matrix, which takes a minute.
    peers = [peer(package, "Ridge", alpha=l2) for package in packages]
    if X.nbytes > 300e6 and not setting.on_gpu:
        packages = packages[:1]  # scikit-learn's own takes an SVD, and ten times as long as Ridge.
    peers += [peer(package, "LinearRegression") for package in packages if not l2]
    if setting.on_gpu:
        peers.append(Peer("torch.linalg.lstsq", "torch", on_torch(_torch_lstsq, X, y)))
    return Race(
        ours=lambda: xpml.LinearRegression(l2).fit(X, y),
        peers=peers,
        data_bytes=X.nbytes,
        quality=partial(squared_cost, X, y, l2),
        limit=(lambda: X.T @ X if shape.m > shape.n else X @ X.T) if X.nbytes > 50e6 else None,
    )


def _fit(shape: Shape, floor: float | None = None, l2: float = 0.0, on_gpu: bool = False) -> Job:
    return Job(f"{'ridge' if l2 else 'linear'} {shape}", partial(_race, shape, l2), floor, on_gpu)


JOBS = [
    _fit(data.SMALL, 2),
    _fit(data.TINY, 2),
    _fit(data.MIDDLING, 1.2),
    _fit(data.TALL, 2),
    _fit(Shape(100_000, 100)),
    _fit(replace(data.TALL, order="F", offset=10)),
    _fit(data.BROAD, 1.1),
    _fit(data.NARROW),
    _fit(data.HUGE, l2=1.0),
    _fit(data.WIDE, l2=1.0),
    _fit(Shape(300, 1000), l2=1.0),
    _fit(data.GPU, 8, on_gpu=True),
    _fit(replace(data.GPU, offset=10), on_gpu=True),
]
