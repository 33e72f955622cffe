"""Blocks of a sparse matrix, which stay sparse."""

import math
from collections.abc import Callable
from typing import Any

from xpml import speed
from xpml.backend import move
from xpml.backend.coded import CodedMatrix
from xpml.data.blocks import Block
from xpml.data.rows import Rows


class SparseRows(Rows):
    """X is a `SparseMatrix`."""

    is_dense = False

    @property
    def row_size(self) -> int:
        # In CSR each value has an index, of half its size. A level code is only an index.
        per_value = 0.5 if isinstance(self.X, CodedMatrix) else 1.5
        stored = math.ceil(per_value * self.X.n_stored / self.n_rows) + 1
        return stored if self.rotation is None else stored + self.n_features

    @property
    def square_limit(self) -> float:
        return speed.BROAD_SPARSE_FEATURES

    def written_out(self) -> Rows:
        """The same rows as a dense array."""
        self.xp.require_memory(24 * math.prod(self.X.shape), "X as a dense array", "ask for fewer")
        return Rows(
            self.xp, move(self.X, self.xp).written_out(), self.dtype, self.names, weight=self.weight
        )

    def sum(self, summarise: Callable[[Block], Any], *, at_least: int = 1, **options: Any) -> Any:
        # A block's summary has an entry for every column, so the block should have many more.
        outweighing = speed.BLOCK_VALUES_PER_COLUMN * self.n_features * 1.5 / self.row_size
        at_least = max(at_least, math.ceil(min(outweighing, self.n_rows / 2)))
        return super().sum(summarise, at_least=at_least, **options)
