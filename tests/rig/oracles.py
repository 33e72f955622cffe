"""Rival solutions for awkward tables. They share no code with xpml.

A rival is any θ whose cost is worked out in extended precision. It need not be the optimum: a fit
is wrong if a rival beats it, so a weak rival can miss a fault but cannot invent one.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.special import expit, logsumexp, softmax

EXTENDED = np.longdouble


class Problem:
    """Centred rows that have weight, and the costs of linear models on them."""

    def __init__(self, case, Y, l2=0.0, intercept=True, loss="squared"):
        counted = case.weights > 0
        X, self.w = case.X[counted].astype(EXTENDED), case.weights[counted]
        self.Y, self.l2, self.intercept, self.loss = Y[counted], l2, intercept, loss
        self.mean = intercept * (X[0] + np.average(X - X[0], axis=0, weights=self.w))
        self.exact = X - self.mean
        self.X = self.exact.astype(float)
        self.norms = np.sqrt(self.w @ self.X**2)
        size = np.sqrt(self.w @ X.astype(float) ** 2)
        #: The norm of what storing each column as floats may have done to it.
        self.rounding = np.finfo(case.xp.width).eps * size * (self.norms > 0)
        self._double_rounding = np.finfo(float).eps * size

    def centred(self, theta):
        """A model's θ with its intercept moved to the mean row."""
        return np.vstack([theta[0] + self.mean @ theta[1:], theta[1:]])

    def costs(self, theta):
        """For a centred θ: one cost for each independent output."""
        z = (theta[0] + self.exact @ theta[1:].astype(EXTENDED)).astype(float)
        return self._costs(z, np.sum(theta[1:].astype(float) ** 2, axis=0), self.Y)

    def mean_losses(self, z):
        """For some logits: the costs without any penalty."""
        return self._costs(z, np.zeros(z.shape[1]), self.Y)

    def _costs(self, z, squares, Y):
        if self.loss == "softmax":
            losses = logsumexp(z - (z * Y).sum(axis=1, keepdims=True), axis=1, keepdims=True)
            squares = squares.sum()
        elif self.loss == "logistic":
            losses = np.logaddexp(0, np.where(Y == 1, -z, z))
        else:
            losses = (z - Y) ** 2 / 2
        return (self.w @ losses + self.l2 / 2 * squares) / self.w.sum()

    def constant(self):
        """The best centred θ without slopes."""
        level = np.average(self.Y, axis=0, weights=self.w)
        if self.loss != "squared":
            level = np.log(level) - (self.loss == "logistic") * np.log1p(-level)
        return np.vstack([level * self.intercept, np.zeros((self.X.shape[1], len(level)))])

    @cached_property
    def _spectrum(self):
        """The sizes and slopes of the scaled columns' directions, and which are above rounding."""
        unscale = np.divide(1, self.norms, where=self.norms > 0, out=np.zeros_like(self.norms))
        A = np.sqrt(self.w)[:, None] * self.X * unscale
        _, sizes, right = _svd(np.linalg.qr(A, "r") if len(A) > A.shape[1] else A)
        noise = np.linalg.norm(right * np.minimum(30 * self.rounding * unscale, 1e-2), axis=1)
        return sizes, unscale[:, None] * right.T, sizes > np.maximum(noise, 1e-9 * sizes[0])

    def directions(self):
        """Slopes whose logits are orthonormal, and that do not lean on the values' rounding."""
        sizes, slopes, is_real = self._spectrum
        return slopes[:, is_real] / sizes[is_real]

    def has_only_rounding_in_a_direction(self):
        sizes, _, is_real = self._spectrum
        return np.any(sizes[~is_real] > 1e-13)

    def row_space(self, rank):
        """Orthonormal slopes that span the rows, by QR with sorting and pivoting."""
        order = np.argsort(-self.norms)
        Q = scipy.linalg.qr(self.X.T[order], mode="economic", pivoting=True)[0]
        return Q[np.argsort(order), :rank]

    def rivals(self, start=None):
        """Centred θs from Newton's method in two subspaces, moving from `start` or a constant."""
        start = self.constant() if start is None else start
        directions = self.directions()
        bases = [directions]
        if directions.shape[1] < np.count_nonzero(self.norms):
            bases.append(self.row_space(directions.shape[1]))
        for basis in bases:
            outputs = [slice(None)] if self.loss == "softmax" else range(start.shape[1])
            columns = [np.arange(start.shape[1])[j].reshape(-1) for j in outputs]
            rival = np.hstack([self._newton(start[:, j], basis, self.Y[:, j]) for j in columns])
            if basis is directions or self._is_plain(rival - start):
                yield rival

    def _is_plain(self, move):
        """Whether a move of θ owes nothing to the last digits of the columns."""
        rounding = self._double_rounding if self.l2 else self.rounding
        blur = np.linalg.norm(rounding[:, None] * move[1:].astype(float), axis=0)
        return np.all(blur <= 1e-6 * np.sqrt(self.w @ (move[0] + self.X @ move[1:]) ** 2))

    def _newton(self, theta, basis, Y):
        moves = scipy.linalg.block_diag(float(self.intercept), basis)
        A = np.column_stack([np.full(len(Y), float(self.intercept)), self.X @ basis])
        z = (theta[0] + self.exact @ theta[1:].astype(EXTENDED)).astype(float)
        (size, k), slopes = (A.shape[1], Y.shape[1]), moves[1:]
        stiffness = np.kron(self.l2 * slopes.T @ slopes, np.eye(k))

        def cost(z, theta):
            return self._costs(z, np.sum(theta[1:].astype(float) ** 2, axis=0), Y).sum()

        for _ in range(2 if self.loss == "squared" else 12):
            residual, curvature = self._derivatives(z, Y)
            gradient = A.T @ (self.w[:, None] * residual) + self.l2 * slopes.T @ theta[1:]
            hessian = np.zeros((size, k, size, k))
            for a, b in np.ndindex(k, k):
                hessian[:, a, :, b] = A.T @ (A * (self.w * curvature(a, b))[:, None])
            step = -_solve(hessian.reshape(size * k, -1) + stiffness, gradient.astype(float))
            lengths = [1.0] if self.loss == "squared" else [1, 0, 0.01, 0.1, 0.5, 2, 4, 16]
            costs = [cost(z + t * (A @ step), theta + t * (moves @ step)) for t in lengths]
            length = lengths[np.nanargmin(costs)]
            is_done = np.nanmin(costs) > cost(z, theta) * (1 - 1e-12)
            z, theta = z + length * (A @ step), theta + length * (moves @ step)
            if is_done:
                break
        return theta

    def _derivatives(self, z, Y):
        if self.loss == "squared":
            return z - Y, lambda a, b: 1.0
        p = softmax(z, axis=1) if self.loss == "softmax" else expit(z)
        rest = p @ (1 - np.eye(z.shape[1])) if self.loss == "softmax" else expit(-z)
        return np.where(
            Y == 1, -rest, p
        ), lambda a, b: p[:, a] * (rest[:, a] if a == b else -p[:, b])

    def is_separable(self):
        """Whether some direction lowers a row's loss and raises none, by linear programming."""
        unscale = 1 / np.where(self.norms > 0, self.norms, 1)
        left, sizes, _ = _svd(self.X * unscale)
        A = left[:, sizes > 1e-13 * sizes[0]]
        A = np.column_stack([A, np.full(len(A), self.intercept / len(A) ** 0.5)])
        A /= np.maximum(np.linalg.norm(A, axis=1, keepdims=True), 1e-12)
        if self.loss == "logistic":
            return any(_has_room(A * (2 * y[:, None] - 1)) for y in self.Y.T)
        gaps = [self.Y - other for other in np.eye(self.Y.shape[1])]
        return _has_room(
            np.vstack([(gap[:, :, None] * A[:, None]).reshape(len(A), -1) for gap in gaps])
        )


def _has_room(margins):
    found = scipy.optimize.linprog(
        -margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1)
    )
    return not found.success or found.fun < -1e-9


def _svd(A):
    return scipy.linalg.svd(
        A, full_matrices=False, lapack_driver="gesvd" if A.size < 1e4 else "gesdd"
    )


def _solve(hessian, gradient):
    scale = np.sqrt(np.diag(hessian)) + 1e-150
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    vectors, values = vectors[:, values > 1e-13], values[values > 1e-13]
    return (vectors @ (gradient.ravel() / scale @ vectors / values) / scale).reshape(gradient.shape)
