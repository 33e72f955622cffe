"""A mixture by expectation and maximisation (Dempster, Laird and Rubin, 1977), on any rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from xpml.backend import Array, Namespace, namespace_of
from xpml.backend.matrices import written_out
from xpml.data import Block, Rows
from xpml.linalg.moments import Moments
from xpml.objectives.gaussian import Gaussian
from xpml.objectives.mixture import Mixture

# Each component has this share of the whole covariance too, so none can collapse onto tied values.
_LEAST_SHARE = 1e-6
_PRIOR = 2.0  # Rows, for each that a covariance needs.
_TOL = 1e-3  # In the mean log density, which has no units.

#: From a block of X to the rows' distances from a mixture, and each component's share in them.
Shares = Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True)
class EM:
    """`whole` is the moments of all the rows, of which one has about `row_weight`."""

    whole: Moments
    row_weight: float

    def step(self, rows: Rows, shares: Shares, centres: Array) -> tuple[Mixture, float]:
        """The mixture that these shares make, and the rows' mean distance from the last one.

        `centres` should lie near the new means. A component that is left with no row is dropped.
        """
        xp, (k, n), is_full = rows.xp, centres.shape, self.whole.scatter.ndim == 2
        summarise = partial(_block_sums, xp, shares, centres, is_full)
        scratch, at_least = 3 * n + 4 * k, min(8 * n, 2048) if is_full else 64
        weights, sums, squares, distance = rows.in_float64().sum(
            summarise, scratch=scratch, at_least=at_least
        )
        rows.require_finite(squares)
        offsets = sums / (weights[:, None] + 1e-300)
        scatters = squares - (sums[:, :, None] * offsets[:, None, :] if is_full else sums * offsets)
        means, covariances = centres + offsets, self._steadied(xp, scatters, weights)
        *totals, distance = xp.floats(xp.concat([weights, xp.reshape(distance, (1,))]))
        alive = [j for j in range(k) if totals[j] >= min(self.row_weight / 2, max(totals))]
        parts = [(totals[j], means[j, :], covariances[j, ...]) for j in alive]
        return mixture_of(self.whole, parts), distance / sum(totals)

    def _steadied(self, xp: Namespace, scatters: Array, weights: Array) -> Array:
        """The covariances, each with a few rows' worth of the pooled one at its own size."""
        pooled, is_full = xp.sum(scatters, axis=0) / xp.sum(weights), scatters.ndim == 3
        own, usual = (xp.linalg.diagonal(x) if is_full else x for x in (scatters, pooled))
        sizes = xp.sum(xp.where(usual > 0, own / usual, 0.0), axis=1)
        # One row of the pooled size keeps that above 0.
        sizes = sizes / xp.maximum(xp.sum(xp.sign(usual)), 1.0) + self.row_weight
        sizes, shape = sizes / (weights + self.row_weight), (-1, *[1] * pooled.ndim)
        prior = _PRIOR * (2 + (own.shape[1] if is_full else 1)) * self.row_weight
        steadied = (scatters + prior * xp.reshape(sizes, shape) * pooled) / xp.reshape(
            weights + prior, shape
        )
        return steadied + _LEAST_SHARE / self.whole.weight * self.whole.scatter

    def converged(
        self,
        rows: Rows,
        mixture: Mixture,
        most_steps: int,
        weigh: Callable[[Mixture], Rows] | None = None,
    ) -> tuple[Mixture, float]:
        """The mixture after some steps, and about its mean log density.

        `weigh` gives the rows anew for each step, to trim them.
        """
        xp, last = rows.xp, -math.inf
        for _ in range(most_steps):
            centres = xp.stack([one.mean for one in mixture.components])
            shares = partial(_shares, mixture, mixture.each_distance(xp.double))
            better, distance = self.step(weigh(mixture) if weigh else rows, shares, centres)
            before, last, mixture = last, mixture.log_peak - distance / 2, better
            if last - before < _TOL:
                break
        return mixture, last


def mixture_of(whole: Moments, parts: list[tuple[float, Array, Array]]) -> Mixture:
    """From each component's weight, mean and covariance. `whole` says how the rows were rounded."""
    summaries = (replace(whole, weight=w, mean=mean, scatter=w * C) for w, mean, C in parts)
    covariances = namespace_of(whole.mean).stack([part[2] for part in parts])
    return Mixture(list(map(Gaussian.of, summaries)), covariances)


def _shares(
    mixture: Mixture, each_distance: Callable[[Array], Array], X: Array
) -> tuple[Array, Array]:
    return mixture.weighed(each_distance(X))


def _block_sums(
    xp: Namespace, shares_of: Shares, centres: Array, is_full: bool, block: Block
) -> tuple[Array, ...]:
    """For each component: Σ r, Σ r (x − centre) and the same of products. Then Σ w distance."""
    distances, shares = shares_of(X := written_out(block.X))
    shares, sums, squares = block.weighted(shares), [], []
    roots = xp.sqrt(shares)
    for j in range(centres.shape[0]):
        Z = X - centres[j, :]
        Z *= roots[:, j : j + 1]
        sums.append(xp.matmul(roots[:, j], Z))
        squares.append(xp.gram(Z) if is_full else xp.sum(Z * Z, axis=0))
    total = xp.sum(xp.where(block.shares(xp)[:, 0] > 0, distances, 0.0) * block.shares(xp)[:, 0])
    return xp.sum(shares, axis=0), xp.stack(sums), xp.stack(squares), total
