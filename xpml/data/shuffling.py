"""The order of an epoch's rows, and reading them in that order.

A large file cannot be read a random row at a time. It is cut into runs of consecutive rows, and a
window of memory takes one run from each of 512 stretches of the file and is shuffled there. So each
window is a fair sample, even of a file that is sorted by label.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data.blocks import Block
from xpml.data.rows import Rows

_WINDOW_BYTES = 32 << 20  # Small beside any machine's memory, yet many batches.
_RUNS_PER_WINDOW = 512  # So a class of a few per cent shows in every window.


def _window_rows(rows: Rows, size: int) -> int:
    """The rows of a file that are held at once, as a multiple of `size`; all if X is in memory."""
    if not rows.is_on_disk:
        return rows.n_rows
    fitting = max(_WINDOW_BYTES * rows.n_rows // rows.stored_bytes, _RUNS_PER_WINDOW)
    return -(-fitting // size) * size


def shuffled(rows: Rows, rng: Any, size: int) -> Array:
    """The numbers of the rows that have weight, in a random order to be gathered by `size`."""
    count = rows.n_counted
    window = _window_rows(rows, size)
    if window >= count:
        return rows.numbers_of(rng.permutation(count))
    firsts = np.arange(0, count, window)
    edges = np.arange(_RUNS_PER_WINDOW + 1)[:, None] * np.minimum(count - firsts, window)
    lengths = np.diff(edges // _RUNS_PER_WINDOW, axis=0)  # For each stretch and window.
    turns = rng.random(lengths.shape).argsort(axis=1)
    ends = np.take_along_axis(lengths, turns, 1).cumsum().reshape(lengths.shape)
    ends = np.take_along_axis(ends, turns.argsort(axis=1), 1)
    order = np.empty(count, np.int64)
    for first, its_ends, its_lengths in zip(firsts, ends.T, lengths.T, strict=True):
        places = np.concatenate(list(map(np.arange, its_ends - its_lengths, its_ends)))
        order[first : first + window] = rng.permutation(places)
    return rows.numbers_of(order)


def gathered(rows: Rows, order: Array, size: int) -> Iterator[Block]:
    """The rows with these numbers, `size` at a time."""
    count, window = order.shape[0], _window_rows(rows, size)
    if window >= rows.n_rows:
        for start in range(0, count, size):
            yield rows.take(order[start : min(start + size, count)])
        return
    for start in range(0, count, window):
        wanted = move(order[start : min(start + window, count)], HOST)
        rising, places = np.unique(wanted, return_inverse=True)
        yield from gathered(rows.picked(rising), places, size)
