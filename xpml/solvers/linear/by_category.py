"""The Hessian of numbers and level codes, kept exactly among the numbers and within each category.

A category's columns add up to 1, so only λ curves the cost along their sum, and a diagonal would
take scores of steps to find that out. After centring, its block is a diagonal less a matrix of rank
one, whose inverse root is known. One pass gives all the blocks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xpml import speed
from xpml.backend import Array, Namespace
from xpml.backend.coded import CodedMatrix
from xpml.data import Block, Rows
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT
from xpml.optimize.coordinates import Coordinates, centred_and_scaled


def applies_to(rows: Rows) -> bool:
    is_coded = isinstance(rows.X, CodedMatrix) and rows.rotation is None
    return is_coded and rows.X.n_numbers <= speed.BY_CATEGORY_NUMBERS


class Blocks(NamedTuple):
    """Sums over the rows with their curvature c, for each output along the first axis."""

    total: Array  # (k, 1) Σ c
    mean: Array  # (k, n) The centre of the columns, or 0 without an intercept.
    numbers: Array  # (k, d, d) The scatter about it.
    levels: Array  # (k, levels) Σ c x, before any shift.
    example: CodedMatrix

    @classmethod
    def of(cls, rows: Rows, curvature: Callable[[Block], Array], intercept: bool) -> "Blocks":
        xp, example = rows.xp, rows.block(0, 1).X
        d, scratch = example.n_numbers, example.n_numbers + SCRATCH_PER_LOGIT * rows.n_outputs
        total, first, second = rows.sum(partial(_block_sums, xp, curvature), scratch=scratch)
        rows.require_finite(second)
        total = xp.maximum(total, 1e-305)
        mean = first / total * float(intercept)
        numbers = second - first[:, :d, None] * mean[:, None, :d]
        mean = mean if example.offset is None else mean + example.offset
        return cls(total, mean, numbers, first[:, d:], example)

    def squares(self, xp: Namespace) -> Array:
        """The Hessian's diagonal for the slopes, before the levels are centred."""
        by_level = self.levels * self.example.marks
        return xp.concat([xp.maximum(xp.linalg.diagonal(self.numbers), 0.0), by_level], axis=1)

    def coordinates(
        self, roots: Array, l2: float, weight: float, intercept: bool, floor: float
    ) -> Coordinates:
        """`roots` whiten the numbers. A share of the curvature under `floor` is rounding."""
        xp, d, of_level = self.example.xp, self.example.n_numbers, self.example.categories
        squares = self.squares(xp)[:, d:] + l2
        unscale = 1 / xp.sqrt(squares)
        v = self.levels * unscale / xp.sqrt(self.total) * float(intercept)
        members = xp.indicators(of_level[:, None], self.example.codes.shape[1], xp.double)

        def within_categories(values: Array) -> Array:
            return members.times(members.transposed_times(values.T)).T

        # (I − vvᵀ)^(−1/2) = I + boost · vvᵀ.
        root = xp.sqrt(xp.maximum(1 - within_categories(v * v), floor))
        boost, unscale = 1 / (root * (1 + root)), unscale * weight**0.5

        def boosted(levels: Array) -> Array:
            return levels + boost * v * within_categories(v * levels)

        centring = centred_and_scaled(xp, self.mean, 1.0, xp.sqrt(weight / self.total) * intercept)

        def pull(gradient: Array) -> Array:
            g = centring.pull(gradient)
            numbers = xp.matmul(roots, g[:, 1 : 1 + d, None])[..., 0]
            return xp.concat([g[:, :1], numbers, boosted(unscale * g[:, 1 + d :])], axis=1)

        def push(move: Array) -> Array:
            numbers = xp.matmul(move[:, None, 1 : 1 + d], roots)[:, 0, :]
            levels = unscale * boosted(move[:, 1 + d :])
            return centring.push(xp.concat([move[:, :1], numbers, levels], axis=1))

        return Coordinates(pull, push)


def _block_sums(
    xp: Namespace, curvature: Callable[[Block], Array], block: Block
) -> tuple[Array, ...]:
    c, stored = xp.cast(curvature(block), xp.double), replace(block.X, offset=None)
    stored = xp.cast(stored, xp.double)
    second = [
        xp.matmul(stored.values.T, stored.values * c[:, j : j + 1]) for j in range(c.shape[1])
    ]
    return xp.sum(c, axis=0)[:, None], xp.matmul(stored.T, c).T, xp.stack(second)
