"""A full Gaussian: fitting it and scoring every row. Only xpml also calibrates a threshold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import xpml
from bench import data
from bench.data import Shape, to_host
from bench.harness import Job, Peer, Race, Run, Setting
from bench.peers import load, on_torch


def _mean_surprise(scores: Any) -> float:
    return -float(to_host(scores).mean(dtype=float))


def _scipy(X: Any) -> Any:
    return load("scipy.stats.multivariate_normal")(
        X.mean(0), np.cov(X.T, ddof=0, dtype=X.dtype)
    ).logpdf(X)


def _mixture(X: Any) -> Any:
    mixture = load("sklearn.mixture.GaussianMixture")(max_iter=0, init_params="random", reg_covar=0)
    return mixture.fit(X).score_samples(X)


def _fit_and_score(shape: Shape, setting: Setting) -> Race:
    X = shape.features(setting)
    peers = [
        Peer("SciPy", "scipy", [partial(_scipy, X)]),
        Peer("GaussianMixture", "sklearn", [partial(_mixture, X)]),
    ]
    return Race(
        lambda: xpml.GaussianAnomalyDetector().fit(X).score_samples(X),
        peers,
        X.nbytes,
        _mean_surprise,
        limit=lambda: (X.T @ X, X.T @ X),  # A triangular product costs what the Gram matrix does.
    )


def _torch(X: Any, mean: Any, covariance: Any) -> Iterator[Run]:
    yield partial(
        load("torch.distributions.MultivariateNormal")(
            mean, covariance, validate_args=False
        ).log_prob,
        X,
    )


def _score(shape: Shape, setting: Setting) -> Race:
    X = shape.features(setting)
    model = xpml.GaussianAnomalyDetector().fit(X)
    peers = [Peer("PyTorch", "torch", on_torch(_torch, X, model.mean_, model.covariance_))]
    return Race(partial(model.score_samples, X), peers, X.nbytes, _mean_surprise)


def _job(shape: Shape, floor: float | None = None) -> Job:
    name = f"Gaussian fit and score {shape}"
    return Job(name, partial(_fit_and_score, shape), floor, peer_does_less=True)


_MILLION = replace(data.GPU, m=1_000_000)
JOBS = [
    *(_job(shape, 4) for shape in (data.TALL, data.BROAD)),
    *map(_job, (data.TINY, data.MIDDLING, data.NARROW)),
    Job(f"Gaussian score {_MILLION}", partial(_score, _MILLION), 3, on_gpu=True),
]
