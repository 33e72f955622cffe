"""A block of rows, and how the summaries of blocks are merged."""

from typing import Any, NamedTuple

from xpml.backend import Array, Namespace, namespace_of


class Block(NamedTuple):
    """Some rows on the computing device, in the working float."""

    X: Array
    y: Array  # A column for each target or class; `None` if the rows have none.
    weight: Array | None
    note: Array  # Whatever a solver has attached to each row, or `None`.
    start: int

    def weighted(self, values: Array) -> Array:
        """A matrix with each row times its weight."""
        return values if self.weight is None else values * self.weight[:, None]

    def total(self, xp: Namespace, values: Array) -> Array:
        """The weighted sum of a matrix's rows."""
        return xp.sum(values, axis=0) if self.weight is None else xp.matmul(self.weight, values)

    def shares(self, xp: Namespace) -> Array:
        """The weights as a column, even if they are all 1."""
        shape = self.X.shape[0], 1
        return xp.ones(shape, dtype=self.X.dtype) if self.weight is None else self.weight[:, None]


class Largest(NamedTuple):
    """A summary that merges to the elementwise maximum."""

    values: Array


def merged(first: Any, second: Any) -> Any:
    """The sum of two summaries. Tuples are added item by item, and lists are joined."""
    if type(first) is tuple:
        return tuple(map(merged, first, second))
    if type(first) is Largest:
        return Largest(namespace_of(first.values).maximum(first.values, second.values))
    return first + second
