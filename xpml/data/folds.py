"""The folds of a cross-validation, from whatever the user gave as `cv`."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data import chunks, settings
from xpml.data.arrays import as_array
from xpml.data.rows import Rows

#: What a model file holds in place of a splitter or of row numbers.
UNSAVED = "not saved"
_MOST_FOLDS = 2000  # A stated limit, which leave-one-out reaches on as many rows.


class Folds(NamedTuple):
    """Rows that all folds treat alike are one cell. Fold 0 trains on every row, and tests none."""

    cells: Array  # (rows,) on the host.
    train: Array  # (folds, cells): how many times a row of that cell counts.
    test: Array

    def training(self, fold: int, rows: Rows) -> Rows:
        """The rows with the weights that a fold trains on."""
        weight = 1.0 if rows.weight is None else _on_host(rows.weight)
        return rows.weighted(self.train[fold, self.cells] * weight).but(note=None)


def read_folds(cv: Any, rows: Rows, has_classes: bool) -> Folds:
    """From a count, a scikit-learn splitter, or (train, test) pairs of row numbers."""
    is_counted = np.ones(rows.n_rows, bool) if rows.weight is None else _on_host(rows.weight) > 0
    if isinstance(cv, numbers.Number):
        groups = _on_host(rows.y).reshape(-1) if has_classes else None
        return _dealt(settings.integer("cv", cv, 2), is_counted, groups)
    if isinstance(cv, str) and cv == UNSAVED:
        raise ValueError("A model file keeps no splitter or row numbers: set cv again.")
    if hasattr(cv, "get_n_splits"):
        cv = _split(cv, rows.n_rows, _on_host(rows.y))
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise TypeError(f"cv must be a count, a splitter or (train, test) pairs, not {cv!r:.80}.")
    return _listed(cv, is_counted)


def _on_host(values: Array) -> Array:
    return values.compute() if chunks.is_chunked(values) else move(values, HOST)


def _dealt(count: int, is_counted: Array, classes: Array | None) -> Folds:
    """Shuffled rows are dealt out in turn, one class after another."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(is_counted))
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        # No fold could predict the only row of a class, so all of them train on it.
        order = order[np.bincount(classes[order])[classes[order]] > 1]
    if not count <= min(len(order), _MOST_FOLDS):
        raise ValueError(
            f"cv={count} needs at least as many rows to hold out, but there are {len(order)} "
            "sample(s) that have weight and are not alone in their class; and the limit is "
            f"{_MOST_FOLDS} folds. Lower cv, or give l1 and l2 as numbers."
        )
    cells = np.full(len(is_counted), count if classes is not None else 0, np.int32)
    cells[order] = np.arange(len(order)) % count
    test = np.eye(1 + count, max(count, cells.max() + 1), k=-1)
    return Folds(cells, 1 - test, test)


def _split(splitter: Any, n_rows: int, y: Array) -> Iterable[Any]:
    if "Group" in type(splitter).__name__:
        raise ValueError(
            f"{type(splitter).__name__} needs the groups, which fit does not take: pass "
            "cv=list(splitter.split(X, y, groups))."
        )
    return splitter.split(np.empty((n_rows, 0)), y[:, 0] if y.shape[1:] == (1,) else y)


def _listed(pairs: Iterable[Any], is_counted: Array) -> Folds:
    cells, roles = np.zeros(len(is_counted), np.int64), np.array([[1], [0]])
    for fold, pair in enumerate(pairs):
        if fold == _MOST_FOLDS:
            raise ValueError(f"cv has over {_MOST_FOLDS} folds, which is the limit: use fewer.")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"Each item of cv must be a (train, test) pair, not {pair!r:.80}.")
        train, test = (_counts(part, fold, is_counted) for part in pair)
        keys = (cells * (train.max() + 1) + train) * (test.max() + 1) + test
        _, firsts, finer = np.unique(keys, return_index=True, return_inverse=True)
        roles, cells = np.vstack([roles[:, cells[firsts]], train[firsts], test[firsts]]), finer
    if len(roles) == 2:
        raise ValueError("cv has no folds. A generator is spent after one fit: make it a list.")
    return Folds(cells.astype(np.int32), roles[::2].astype(float), roles[1::2].astype(float))


def _counts(part: Any, fold: int, is_counted: Array) -> Array:
    """How often each row occurs in some row numbers, or in a mask."""
    given, m = move(as_array(part, "cv"), HOST), len(is_counted)
    given = np.flatnonzero(given) if given.dtype == bool and given.shape == (m,) else given
    is_numbers = given.ndim == 1 and (given.dtype.kind in "iu" or not given.size)
    if not is_numbers or not 0 <= given.min(initial=0) <= given.max(initial=0) < m:
        raise ValueError(f"Fold {fold} of cv must hold row numbers from 0 to {m - 1}, or a mask.")
    counts = np.bincount(given.astype(np.int64), minlength=m)
    if not counts[is_counted].any():
        raise ValueError(f"Fold {fold} of cv has no rows with weight to train on, or to test on.")
    return counts
