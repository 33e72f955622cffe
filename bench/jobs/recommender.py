"""Collaborative filtering: fitting to the same held-out error, and serving."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

import xpml
from bench import data
from bench.data import to_host
from bench.harness import Job, Peer, Race, Run, Setting
from bench.peers import load

_FACTORS, _L2 = 32, 20.0
_SWEEPS = [2, 3, 4, 5, 6, 8, 10, 13, 16, 20]
_SIZES = {
    0.1: (943, 1682),
    1: (6000, 3700),
    2: (14_000, 8500),
    5.5: (38_000, 10_000),
    19: (138_000, 27_000),
    20: (140_000, 27_000),
}


@lru_cache(1)
def ratings(millions: float, setting: Setting, skew: int = 2) -> tuple[Any, Any, Any, Any]:
    """Stars from eight tastes of falling weight, long-tailed if `skew` is over 1; 2% held out."""
    xp, (users, items) = data.library(setting), _SIZES[millions]
    rng, count = data.generator(setting, 0), setting.rows(int(millions * 1e6))
    who, what = ((n * rng.random(int(1.25 * count)) ** skew).astype(int) for n in (users, items))
    keys = xp.unique(who * items + what)
    keys = keys[xp.argsort(rng.random(len(keys)))][: int(1.02 * count)]
    who, what = keys // items, keys % items
    stars = 3.5 + 0.4 * (rng.standard_normal(users)[who] + rng.standard_normal(items)[what])
    for taste in range(8):
        stars += (
            0.4 * 0.8**taste * rng.standard_normal(users)[who] * rng.standard_normal(items)[what]
        )
    stars = (stars + 0.7 * rng.standard_normal(len(keys))).round().clip(1, 5).astype("float32")
    pairs = xp.stack([who, what], axis=1)
    return pairs[:count], stars[:count], pairs[count:], stars[count:]


def _rmse(pairs: Any, stars: Any, predict: Callable[[Any], Any]) -> float:
    return float(np.sqrt(np.mean((to_host(predict(pairs)).clip(1, 5) - to_host(stars)) ** 2)))


def _frame(pairs: Any, stars: Any) -> Any:
    return load("pandas.DataFrame")({"UserId": pairs[:, 0], "ItemId": pairs[:, 1], "Rating": stars})


def _cmfrec(pairs: Any, stars: Any, sweeps: list[int], **settings: Any) -> Iterator[Run]:
    matrix = load("scipy.sparse.coo_matrix")((stars, pairs.T))

    def fit(niter: int) -> Callable[[Any], Any]:
        model = load("cmfrec.CMF")(
            k=_FACTORS, niter=niter, finalize_chol=False, verbose=False, **settings
        )
        model.fit(matrix)
        return lambda pairs: np.nan_to_num(model.predict(*pairs.T), nan=stars.mean())

    yield from (partial(fit, niter) for niter in sweeps)


def _surprise(pairs: Any, stars: Any) -> Iterator[Run]:
    def fit() -> Callable[[Any], Any]:
        rows = load("surprise.Dataset").load_from_df(
            _frame(pairs, stars), load("surprise.Reader")()
        )
        model = load("surprise.SVD")(_FACTORS, random_state=0).fit(rows.build_full_trainset())
        return lambda pairs: np.array([model.predict(*pair).est for pair in pairs.tolist()])

    yield fit


def _ours(pairs: Any, stars: Any, **settings: Any) -> Callable[[Any], Any]:
    model = xpml.CollaborativeFilter(_FACTORS, rank_by="rating", random_state=0, **settings)
    return model.fit(pairs, stars).predict


def _fit(millions: float, with_peers: bool, setting: Setting) -> Race:
    pairs, stars, *held_out = ratings(millions, setting)
    settings = {"max_iter": 10, "tol": 0} if not with_peers else {"l2": _L2}
    ours, rmse = partial(_ours, pairs, stars, **settings), partial(_rmse, *held_out)
    if not with_peers:
        return Race(ours, [], 0, rmse)
    peers = [Peer("cmfrec", "cmfrec", _cmfrec(pairs, stars, _SWEEPS, lambda_=_L2))]
    peers += [Peer("Surprise", "surprise", _surprise(pairs, stars))] * (millions == 1)
    return Race(ours, peers, 0, rmse, target=rmse(ours()) + 0.001)


def _movielens(setting: Setting) -> Race | str:
    if not (path := data.DATA / "course" / "ex8_movies.mat").exists():
        return data.ABSENT
    matrices = load("scipy.io.loadmat")(path)
    pairs, stars = xpml.ratings_from_matrix(matrices["Y"].astype("float32"), matrices["R"])
    train, rmse = (pairs[:80_000], stars[:80_000]), partial(_rmse, pairs[80_000:], stars[80_000:])
    peers = [
        Peer("cmfrec", "cmfrec", _cmfrec(*train, [10])),
        Peer("cmfrec, tuned λ", "cmfrec", _cmfrec(*train, [10], lambda_=14.0)),
        Peer("Surprise", "surprise", _surprise(*train)),
    ]
    return Race(partial(_ours, *train), peers, 0, rmse, target=rmse(_ours(*train)))


def _serve(method: str, kind: type, setting: Setting) -> Race:
    pairs, stars, _, _ = ratings(1, setting)
    pairs = pairs.astype(kind)
    model = xpml.CollaborativeFilter(_FACTORS, rank_by="rating", max_iter=2, tol=0).fit(
        pairs, stars
    )
    newcomer = np.column_stack([np.full(20, -1).astype(kind), np.unique(pairs[:100, 1])[:20]])
    ours = {
        "predict 1M pairs": partial(model.predict, pairs),
        "recommend for one user": partial(model.recommend, pairs[0, 0]),
        "recommend for 6,000 users": model.recommend,
        "fold_in one user": partial(model.fold_in, newcomer, stars[:20]),
    }

    def attempts() -> Iterator[Run]:
        peer = load("cmfrec.CMF")(k=_FACTORS, niter=2, verbose=False).fit(_frame(pairs, stars))
        yield {
            "predict 1M pairs": partial(peer.predict, *pairs.T),
            "recommend for one user": partial(peer.topN, pairs[0, 0]),
            "recommend for 6,000 users": lambda: [peer.topN(user) for user in model.users_],
            "fold_in one user": partial(peer.factors_warm, X_col=newcomer[:, 1], X_val=stars[:20]),
        }[method]

    return Race(ours[method], [Peer("cmfrec", "cmfrec", attempts())], 0)


JOBS = [
    Job("recommender, MovieLens 100K", _movielens),
    *(Job(f"recommender, {m}M ratings", partial(_fit, m, True), 1.5) for m in (1, 5.5)),
    *(
        Job(f"recommender, {m}M ratings, 10 sweeps", partial(_fit, m, False), None, m == 19)
        for m in (2, 20, 19)
    ),
    *(
        Job(
            f"{method}, {kind.__name__} ids",
            partial(_serve, method, kind),
            section="Recommending",
            peer_does_less=method.startswith("fold_in"),
        )
        for method in (
            "predict 1M pairs",
            "recommend for one user",
            "recommend for 6,000 users",
            "fold_in one user",
        )
        for kind in (int, str)
    ),
]
