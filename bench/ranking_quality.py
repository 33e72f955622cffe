"""NDCG@10 on MovieLens 100K, beside popularity and `implicit`.

    python -m bench.ranking_quality

Prints the table in docs/recommender.md: means over five random splits that hold out a fifth.
"Tuned" is the best of a grid on the held-out pairs themselves, which flatters it.
"""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy.io import loadmat

import xpml
from bench.data import DATA
from bench.jobs.clicks import implicit_lists

_GRID = [
    {"factors": k, "alpha": alpha, "regularization": l2}
    for k, alpha, l2 in product((16, 32, 64), (1, 2, 4), (1, 10, 20, 40))
]


def splits(count: int) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Pairs and stars to fit; and all held-out pairs, and those with four stars or more."""
    matrices = loadmat(DATA / "course" / "ex8_movies.mat")
    pairs, stars = xpml.ratings_from_matrix(matrices["Y"], matrices["R"])
    for seed in range(count):
        test, train = np.split(np.random.default_rng(seed).permutation(len(pairs)), [20_000])
        yield pairs[train], stars[train], pairs[test], pairs[test][stars[test] >= 4]


def popular_lists(pairs: Any) -> Any:
    seen = np.zeros(pairs.max(axis=0) + 1, bool)
    seen[*pairs.T] = True
    best = np.argsort(np.where(seen, 1, -seen.sum(axis=0)), axis=1)[:, :10]
    return np.column_stack([np.repeat(np.arange(len(seen)), 10), best.ravel()])


def ours(pairs: Any, stars: Any = None, **settings: Any) -> Any:
    return xpml.CollaborativeFilter(random_state=0, **settings).fit(pairs, stars).recommend()


def main() -> None:
    warnings.simplefilter("ignore")
    contenders = {
        "the most popular": [lambda pairs, _: popular_lists(pairs)],
        "`implicit`, default": [lambda pairs, _: implicit_lists(pairs)],
        "`implicit`, tuned": [lambda pairs, _, s=s: implicit_lists(pairs, **s) for s in _GRID],
        'xpml on ratings, `rank_by="rating"`': [lambda *data: ours(*data, rank_by="rating")],
        "xpml on ratings": [ours],
        "xpml on the bare pairs": [lambda pairs, _: ours(pairs)],
    }
    print("| Lists | Liked films | Any held-out film |\n| --- | --- | --- |")
    for name, settings in contenders.items():
        scores = np.zeros((len(settings), 2))
        for pairs, stars, held_out, liked in splits(5):
            lists = [make(pairs, stars) for make in settings]
            scores += [
                [xpml.metrics.ndcg_at_k(of, one) / 5 for of in (liked, held_out)] for one in lists
            ]
        print(f"| {name} | {scores[:, 0].max():.3f} | {scores[:, 1].max():.3f} |", flush=True)


if __name__ == "__main__":
    main()
