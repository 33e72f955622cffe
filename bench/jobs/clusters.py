"""K-means to the same inertia, a mixture to the same likelihood, and a robust Gaussian."""

from functools import partial
from typing import Any

import numpy as np

import xpml
from bench.harness import Job, Peer, Race, Setting
from bench.peers import load


def _blobs(m: int, n: int, k: int, spread: float) -> Any:
    """Overlapping round clusters of uneven sizes."""
    rng = np.random.default_rng(0)
    which = rng.choice(k, m, p=rng.dirichlet(np.full(k, 2.0)))
    return spread * rng.normal(size=(k, n))[which] + rng.normal(size=(m, n))


def _ours(k: int, X: Any) -> Any:
    return xpml.KMeans(k).fit(X)


def _k_means(m: int, n: int, k: int, spread: float, setting: Setting) -> Race:
    """The peer gets 1% of slack, as it seldom reaches xpml's inertia."""
    X = _blobs(setting.rows(m), n, k, spread)

    def peer(steps: int, starts: int) -> Any:
        return load("sklearn.cluster.KMeans")(k, max_iter=steps, n_init=starts, random_state=0).fit(
            X
        )

    attempts = [partial(peer, *effort) for effort in [(5, 1), (10, 1), (30, 1), (300, 1), (300, 3)]]
    ours = partial(_ours, k, X)
    target = 1.01 * ours().inertia_
    return Race(
        ours, [Peer("sklearn", "sklearn", attempts)], X.nbytes, lambda m: m.inertia_, target
    )


def _mixture(m: int, n: int, k: int, setting: Setting) -> Race:
    rng, m = np.random.default_rng(0), setting.rows(m)
    roots = np.eye(n) + 0.5 * rng.normal(size=(k, n, n)) / n**0.5
    X = np.concatenate([1.2 * rng.normal(size=n) + rng.normal(size=(m // k, n)) @ R for R in roots])
    X = rng.permutation(X)

    def peer(tol: float) -> Any:
        return load("sklearn.mixture.GaussianMixture")(k, tol=tol, random_state=0).fit(X)

    def ours() -> Any:
        return xpml.GaussianAnomalyDetector(n_components=k).fit(X)

    peers = [Peer("GaussianMixture", "sklearn", [partial(peer, tol) for tol in (0.1, 1e-2, 1e-3)])]
    return Race(ours, peers, X.nbytes, lambda model: -model.score(X), 0.01 - ours().score(X))


def _robust(m: int, n: int, setting: Setting) -> Race:
    rng, m = np.random.default_rng(0), setting.rows(m)
    X = rng.normal(size=(m, n)) @ (np.eye(n) + rng.normal(size=(n, n)) / n**0.5)
    X[::10] += 8 * rng.normal(size=(len(X[::10]), n))

    def peer() -> Any:
        return load("sklearn.covariance.EllipticEnvelope")(random_state=0).fit(X)

    peers = [Peer("EllipticEnvelope", "sklearn", [peer])]
    return Race(lambda: xpml.GaussianAnomalyDetector(robust=True).fit(X), peers, X.nbytes)


JOBS = [
    Job(name, prepare, floor, section="Clusters", peer_does_less=name.startswith("mixture"))
    for name, prepare, floor in [
        ("k-means 500,000 × 32, k = 64", partial(_k_means, 500_000, 32, 64, 1.0), 2),
        ("k-means 100,000 × 256, k = 256", partial(_k_means, 100_000, 256, 256, 0.5), 2),
        ("k-means 1M × 3, k = 16", partial(_k_means, 10**6, 3, 16, 3.0), 1),
        ("k-means 1,000 × 10, k = 8", partial(_k_means, 1000, 10, 8, 1.0), None),
        ("mixture 200,000 × 20, 6 components", partial(_mixture, 200_000, 20, 6), 3),
        ("mixture 5,000 × 8, 4 components", partial(_mixture, 5000, 8, 4), None),
        ("robust Gaussian 100,000 × 20", partial(_robust, 100_000, 20), 10),
        ("robust Gaussian 1,000 × 5", partial(_robust, 1000, 5), 10),
    ]
]
