"""Fitting copies of a model on parts of the data, for `learning_curve`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpml import metrics
from xpml.backend import HOST, Array, move, namespace_of
from xpml.data import settings
from xpml.data.arrays import as_array, require_matrix, require_rows
from xpml.data.headers import with_columns
from xpml.data.indexes import require_aligned
from xpml.data.labels import read_labels
from xpml.data.native import as_frame, column_names
from xpml.data.records import PlainFrame
from xpml.data.targets import read_targets, read_weights
from xpml.plot.common import on_host

_HELD_OUT = 0.2  # One fold of the usual five.
_STEPS = 10  # Together they cost about five fits on all the rows.


def is_classifier(model: Any) -> bool:
    return hasattr(model, "predict_proba")


def unfitted(value: Any) -> Any:
    """A new model with the same parameters, so that no warm start knows the held-out rows."""
    if type(value) in (list, tuple):
        return type(value)(map(unfitted, value))
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return value
    twin = type(value)(**{name: unfitted(v) for name, v in value.get_params(deep=False).items()})
    if output := getattr(value, "_sklearn_output_config", None):
        twin.set_output(**output)
    return twin


@dataclass(frozen=True)
class Examples:
    """X in the user's own type, with y and the weights on the host."""

    X: Any
    y: Array
    weight: Array | None
    codes: Array | None  # Those of the classes, for a classifier.
    targets: list[Any] | None  # The columns of y, if it was a frame with several.

    @classmethod
    def read(
        cls, has_labels: bool, X: Any, y: Any, sample_weight: Any, prefix: str = ""
    ) -> "Examples":
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        x_name, y_name, names = f"{prefix}X", f"{prefix}y", column_names(y)
        if hasattr(X, "tocsr"):
            X = X.tocsr()
        elif (frame := as_frame(X, x_name)) is None:
            X = as_array(X, x_name)
        elif isinstance(frame, PlainFrame):
            X = frame.to_native()
        require_matrix(sized := PlainFrame(X) if isinstance(X, dict) else X, x_name)
        if has_labels:
            labels = read_labels(y, HOST, y_name)
            y, codes = labels.classes[labels.codes], labels.codes
        else:
            y, codes = read_targets(y, HOST, None, y_name), None
        require_rows(y, y_name, sized.shape[0], x_name)
        weight = read_weights(sample_weight, HOST, sized.shape[0], x_name)
        return cls(X, y, weight, codes, names if names and len(names) > 1 else None)

    def like(self, X: Any, y: Any, sample_weight: Any = None) -> "Examples":
        """A validation set for these rows."""
        y = with_columns(y, self.targets, "validation y")
        other = self.read(self.codes is not None, X, y, sample_weight, "validation ")
        if (theirs := other.y[:1].size) != (ours := self.y[:1].size):
            raise ValueError(f"validation y has {theirs} targets, but y has {ours}.")
        return other

    @property
    def counted(self) -> Array:
        """The numbers of the rows that have any weight."""
        return np.arange(len(self.y)) if self.weight is None else np.flatnonzero(self.weight)

    @property
    def n_classes(self) -> int:
        return 1 if self.codes is None else len(np.unique(self.codes[self.counted]))

    def taken(self, numbers: Array) -> "Examples":
        weight, codes = (None if v is None else v[numbers] for v in (self.weight, self.codes))
        return replace(
            self, X=_taken(self.X, numbers), y=self.y[numbers], weight=weight, codes=codes
        )

    def fitted(self, model: Any) -> Any:
        weights = {} if self.weight is None else {"sample_weight": self.weight}
        return model.fit(self.X, self.y, **weights)

    def error_of(self, model: Any) -> float:
        """The model's mean loss on these rows."""
        if self.codes is not None:
            chances = model.predict_proba(self.X)
            return metrics.log_loss(self.y, chances, self.weight, classes=model.classes_)
        residuals = on_host(model.predict(self.X), "predictions").reshape(self.y.shape) - self.y
        squares = (residuals.reshape(len(self.y), -1) ** 2).sum(axis=1)
        return float(np.average(squares, weights=self.weight)) / 2


def _taken(X: Any, numbers: Array) -> Any:
    if hasattr(X, "tocsr"):
        with (xp := namespace_of(X.data)).active():
            return X[move(numbers, xp)]
    if isinstance(X, dict):
        return {key: _taken(as_array(column, "X"), numbers) for key, column in X.items()}
    if (frame := as_frame(X, "X")) is not None:
        return frame[numbers].to_native()
    with (xp := namespace_of(X)).active():
        return xp.take(X, move(numbers, xp), axis=0)


def split(given: Examples, shuffle: bool, holds_out: bool) -> tuple[Array, Array]:
    """The training rows, in an order that keeps the classes in proportion; and the others."""
    order = np.random.default_rng(0).permutation(given.counted) if shuffle else given.counted
    if given.codes is not None:
        codes, ranks = given.codes[order], np.empty(len(order))
        by_class = np.argsort(codes, kind="stable")
        ranks[by_class] = np.arange(len(order)) - np.searchsorted(codes[by_class], codes[by_class])
        order = order[np.argsort(ranks / np.bincount(codes)[codes], kind="stable")]
    count = len(order) - holds_out * max(round(_HELD_OUT * len(order)), 1)
    if count < given.n_classes:
        raise ValueError("X has too few rows to hold some out: pass more, or a validation set.")
    return order[:count], order[count:]


def training_sizes(sizes: Any, most: int, least: int) -> list[int]:
    """Rising numbers of rows."""
    if sizes is None:
        steps = most if most <= 2 * _STEPS else _STEPS
        return sorted({max(round(most * (i + 1) / steps), least) for i in range(steps)})
    given = move(as_array(sizes, "sizes"), HOST)
    if given.ndim != 1 or not len(given):
        raise ValueError(f"sizes must be a list of numbers of rows, not {sizes!r:.80}.")
    counts = sorted({settings.integer("Each of sizes", size, least) for size in given.tolist()})
    if counts[-1] > most:
        raise ValueError(f"sizes has {counts[-1]}, but there are {most} rows to train on.")
    return counts
