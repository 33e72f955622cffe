"""From clicks to every user's top ten, to the same NDCG.

Each side starts from the pairs. `implicit` gets xpml's confidence, the best of a grid of penalties,
one BLAS thread as it asks, and the fewest sweeps that come within 1% of xpml's NDCG.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import xpml
from bench.harness import Job, Peer, Race, Run, Setting
from bench.peers import load

_FACTORS, _TASTES = 64, 50
_SWEEPS = [2, 3, 4, 5, 6, 8, 10, 15, 20]


def clicks(users: int, items: int, count: int, seed: int = 0) -> Any:
    """Distinct shuffled pairs. Each user has three tastes, and each taste a long tail of items."""
    rng, drawn = np.random.default_rng(seed), int(1.7 * count)
    activity = rng.lognormal(0, 0.8, users)
    who = np.repeat(np.arange(users), rng.multinomial(drawn, activity / activity.sum()))
    own = rng.integers(_TASTES, size=(users, 3))[who, (3 * rng.random(drawn) ** 1.5).astype(int)]
    taste = np.where(rng.random(drawn) < 0.25, rng.integers(_TASTES, size=drawn), own)
    what = (items // _TASTES * rng.random(drawn) ** 2.5).astype(int) * _TASTES + taste
    keys = np.sort(who * items + what)
    keys = rng.permutation(keys[np.r_[True, keys[1:] != keys[:-1]]])[:count]
    return np.column_stack(np.divmod(keys, items))


def implicit_lists(pairs: Any, **settings: Any) -> Any:
    """Each user's top ten by `implicit`, as pairs."""
    matrix = load("scipy.sparse.csr_matrix")((np.ones(len(pairs), "float32"), pairs.T))
    users = np.arange(matrix.shape[0])
    with threadpool_limits(1, "blas"):
        model = load("implicit.cpu.als.AlternatingLeastSquares")(random_state=0, **settings)
        model.fit(matrix, show_progress=False)
        best = model.recommend(users, matrix, 10)[0]
    return np.column_stack([np.repeat(users, 10), best.ravel()])


def _race(millions: int, users: int, items: int, has_peer: bool, setting: Setting) -> Race:
    count = setting.rows(millions * 10**6)
    users = max(users * count // (millions * 10**6), 100)
    pairs = clicks(users, items, count + count // 10)
    train, held_out = pairs[: len(pairs) * 10 // 11], pairs[len(pairs) * 10 // 11 :]

    def ours() -> Any:
        return xpml.CollaborativeFilter(_FACTORS, random_state=0).fit(train).recommend()

    def shortfall(lists: Any) -> float:
        return 1 - xpml.metrics.ndcg_at_k(held_out, lists)

    def attempts() -> Iterator[Run]:
        alpha = 1 + 0.45 * (users * items / len(train)) ** 0.5
        run = partial(implicit_lists, train, factors=_FACTORS, alpha=alpha)
        best = min([10, 30, 100], key=lambda l2: shortfall(run(regularization=l2, iterations=4)))
        yield from (partial(run, regularization=best, iterations=count) for count in _SWEEPS)

    if not has_peer:
        return Race(ours, [], 0, shortfall)
    target = 1 - 0.99 * (1 - shortfall(ours()))
    return Race(ours, [Peer("implicit", "implicit", attempts())], 0, shortfall, target)


JOBS = [
    Job("clicks, 2M pairs, top ten for 20,000 users", partial(_race, 2, 20_000, 10_000, True), 1.5),
    Job("clicks, 20M pairs, top ten for 140,000 users", partial(_race, 20, 140_000, 27_000, False)),
]
