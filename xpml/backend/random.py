"""Seeded randomness. It is drawn on the host, so one seed means the same on every backend."""

import numbers
from functools import lru_cache
from typing import Any

import numpy as np

from xpml.backend.namespace import Array, Namespace, elementwise

_GOLDEN = 0.6180339887498949  # Its multiples spread most evenly round a circle.


def check_seed(random_state: Any) -> None:
    """Raise unless `generator` can take this."""
    is_seed = isinstance(random_state, numbers.Integral) and int(random_state) >= 0
    if random_state is None or is_seed:
        return
    if not isinstance(random_state, np.random.Generator | np.random.RandomState):
        raise ValueError(
            "random_state must be None, a non-negative integer or a NumPy generator, "
            f"not {random_state!r}."
        )


def generator(random_state: Any, stream: int = 0) -> "np.random.Generator":
    """The generator that a `random_state` argument stands for; one seed has many streams."""
    check_seed(random_state)
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if isinstance(random_state, numbers.Integral):
        random_state = [int(random_state), stream]
    return np.random.default_rng(random_state)


@lru_cache(8)
def scattered_indices(n_rows: int, count: int) -> Array:
    """`count` increasing row numbers, one from each equal stretch, and always the same ones."""
    jitter = np.random.default_rng(0).random(count)
    return np.minimum((np.arange(count) + jitter) * (n_rows / count), n_rows - 1).astype(np.int64)


def row_draws(xp: Namespace, start: int, count: int) -> Array:
    """A number in [0, 1) for each of `count` rows, evenly spread and fixed by the row's place."""
    return _golden_turns(xp, xp.arange(start + 1, start + count + 1, dtype=xp.double))


@elementwise
def _golden_turns(xp: Namespace, places: Array) -> Array:
    turns = places * _GOLDEN
    return turns - xp.floor(turns)


def held_out(rng: "np.random.Generator", groups: Array, fraction: float) -> Array:
    """Increasing row numbers that take `fraction` of each group, but never all of one.

    Rows of group -1 are not taken.
    """
    order = rng.permutation(np.flatnonzero(groups >= 0))
    order = order[np.argsort(groups[order], kind="stable")]
    is_due = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
    is_first = np.diff(groups[order], prepend=-1) > 0
    return np.sort(order[is_due & ~is_first])
