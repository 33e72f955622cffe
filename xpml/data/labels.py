"""Class labels of any type, as a sorted list of classes and an integer code for each row."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpml.backend import HOST, Array, Namespace, move, namespace_of
from xpml.data import chunks
from xpml.data.arrays import as_array, is_float, is_missing, require_finite
from xpml.data.targets import require_given

_LONGEST_PADDED = 64  # Characters. Fixed-width text pads every label to the longest.


def items(labels: Array) -> list[Any]:
    """An array of labels as Python objects. Dates stay NumPy's, as `tolist` makes some integers."""
    labels = move(labels, HOST)
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


@dataclass(frozen=True)
class Labels:
    """`classes[codes[i]]` is the label of row i. The classes are a NumPy array."""

    classes: Array
    codes: Array

    def recoded(self, classes: Array, name: str = "y") -> "Labels":
        """The same labels as codes into `classes`, which must include them all."""
        position = {label: code for code, label in enumerate(items(classes))}
        if unknown := [label for label in items(self.classes) if label not in position]:
            raise ValueError(
                f"{name} has the label {unknown[0]!r:.80}, which is not among the classes "
                f"{items(classes)[:20]}."
            )
        return self._translated(classes, [position[label] for label in items(self.classes)])

    def without_weightless(self, totals: list[float]) -> "Labels":
        """Drop the classes of total weight 0. Their rows count for nothing, so any code serves."""
        kept = np.asarray(totals) > 0
        if kept.all():
            return self
        return self._translated(self.classes[kept], np.maximum(np.cumsum(kept) - 1, 0).tolist())

    def _translated(self, classes: Array, new_codes: list[int]) -> "Labels":
        if new_codes == list(range(len(new_codes))):
            return Labels(classes, self.codes)
        return Labels(classes, chunks.looked_up(np.asarray(new_codes, np.int32), self.codes))

    def totals(self, weight: Array | None) -> list[float]:
        """The total weight of each class."""
        count = self.classes.shape[0]

        def in_chunk(_: int, codes: Array, weight: Array | None) -> Array:
            return move(namespace_of(codes).bincount(codes, weight, count), HOST)

        return sum(chunks.each(in_chunk, self.codes, weight), np.zeros(count)).tolist()


def read_labels(y: Any, xp: Namespace, name: str = "y", first_row: int = 0) -> Labels:
    """Encode a vector or single column of labels, with the codes on `xp`."""
    require_given(y, name)
    values = as_array(y, name)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or values.shape[0] == 0:
        raise ValueError(
            f"{name} should be a 1d array with one label for each row, but has shape "
            f"{tuple(values.shape)}. For one-hot rows, pass their argmax."
        )
    if namespace_of(values) is HOST and values.dtype.kind not in "biuf":
        return _encode_objects(values, xp, name, first_row)
    return _encode_numbers(move(values, xp), xp, name, first_row)


def _encode_numbers(values: Array, xp: Namespace, name: str, first_row: int) -> Labels:
    dtype = xp.to_host(values[:0]).dtype
    require_finite(values, name, None, first_row)
    if is_float(values) and bool(xp.any(fractional := values != xp.floor(values))):
        row = int(xp.nonzero(fractional)[0][0])
        raise ValueError(
            f"Unknown label type: {name} is continuous ({float(values[row]):g} at row "
            f"{first_row + row}). Use a regressor, or give the classes as integers or strings."
        )
    if dtype.kind == "b":
        values = xp.astype(values, xp.int32)
    values = xp.contiguous(values)
    low, high = map(int, xp.scalars(xp.min(values), xp.max(values)))
    if high - low > values.shape[0] or max(-low, high) >= 2**30:
        classes = xp.sort(xp.unique_values(values))
        codes = xp.astype(xp.searchsorted(classes, values), xp.int32)
        return Labels(xp.to_host(classes).astype(dtype), codes)
    # Small integers are counted, which is far quicker than sorting them.
    offsets = xp.astype(values, xp.int32)
    offsets -= low
    span = np.arange(low, high + 1).astype(dtype)
    if high - low < 2:
        return Labels(span, offsets)
    counts = xp.floats(xp.bincount(offsets, None, high - low + 1))
    return Labels(span, offsets).without_weightless(counts)


def _encode_objects(values: Array, xp: Namespace, name: str, first_row: int) -> Labels:
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold class labels.")
    labels = items(values)
    try:
        distinct = set(labels)
    except TypeError as error:
        raise TypeError(
            f"{name} has cells that are no labels ({error}): give each one number or string."
        ) from None
    if any(map(is_missing, distinct)):
        row = next(row for row, item in enumerate(labels, first_row) if is_missing(item))
        raise ValueError(f"{name} has a missing value (NaN) at row {row}: label or drop that row.")
    if all(isinstance(item, int | float | np.number | np.bool_) for item in distinct):
        numeric = np.asarray(labels)
        if numeric.dtype.kind in "biuf" and numeric.tolist() == labels:
            return _encode_numbers(move(numeric, xp), xp, name, first_row)
    try:
        classes = sorted(distinct)
    except TypeError:
        kinds = " and ".join(sorted({type(item).__name__ for item in distinct}))
        raise TypeError(f"{name} has labels of type {kinds}: use numbers or strings.") from None
    code_of = {label: code for code, label in enumerate(classes)}
    codes = np.fromiter(map(code_of.__getitem__, labels), np.int32, len(labels))
    is_text = values.dtype == object and all(isinstance(label, str) for label in classes)
    known = text_array(classes) if is_text else np.array(classes, values.dtype)
    return Labels(known, move(codes, xp))


def text_array(texts: list[str]) -> Array:
    """NumPy strings if all are short. NumPy pads each to the longest, so otherwise objects."""
    # The padding is NULs, so a text would also lose any that it ends in.
    can_pad = all(len(text) <= _LONGEST_PADDED and text[-1:] != "\0" for text in texts)
    return np.array(texts, dtype=str if can_pad else object)


def shared_classes(first: Labels, second: Labels, names: str) -> Array:
    """The sorted union of two sets of classes, which must be comparable."""
    try:
        union = sorted({*items(first.classes), *items(second.classes)})
    except TypeError:
        examples = f"{items(first.classes)[0]!r} and {items(second.classes)[0]!r}"
        raise TypeError(f"{names} have labels of different types, such as {examples}.") from None
    return np.array(union, dtype=object)


def class_factors(class_weight: Any, classes: Array, totals: list[float]) -> list[float]:
    """The factor that `class_weight` puts on each class, given the classes' total weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = sum(totals) / sum(total > 0 for total in totals)
        return [share / total if total > 0 else 0.0 for total in totals]
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}."
        )
    labels = items(classes)
    unknown = [label for label in class_weight if label not in labels]
    # A spare key is harmless when a fold lacks a class, but with a class unnamed it is a typo.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {labels[:20]}.")
    factors = [class_weight.get(label, 1.0) for label in labels]
    if not all(isinstance(f, numbers.Real) and 0 <= float(f) < math.inf for f in factors):
        raise ValueError(f"class_weight must hold finite numbers of 0 or more: {class_weight!r}.")
    return [float(factor) for factor in factors]


def read_anomalies(y: Any, xp: Namespace) -> Array:
    """Whether each label marks an anomaly: `True` or 1 beside 0, and −1 beside +1."""
    labels = read_labels(y, xp)
    classes = items(labels.classes)
    if classes not in ([0, 1], [-1, 1]):
        raise ValueError(
            f"y has the labels {classes[:20]}, but needs both anomalies and normal rows: mark "
            "anomalies True or 1 beside False or 0, or -1 beside +1."
        )
    return labels.codes == int(classes[0] == 0)
