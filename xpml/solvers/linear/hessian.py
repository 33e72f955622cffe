"""Estimates of a linear model's Hessian, from exact and dear to rough and cheap."""

import math
from functools import partial
from typing import NamedTuple

from xpml.backend import Array, Namespace, elementwise
from xpml.data import Block
from xpml.linalg.moments import scaled_both_ways
from xpml.objectives.linear_model import SCRATCH_PER_LOGIT, LinearObjective, logits
from xpml.optimize.coordinates import Coordinates, centred_and_scaled
from xpml.solvers.linear import by_category
from xpml.solvers.linear.heavy_columns import HEAVY, Heavy, heavy_columns, usual_square
from xpml.solvers.linear.sampling import Form, Sampler

_TINY = 1e-305  # Just above where float64 underflows.
_SHARP_DAMPING = 1e-6  # Of the first damping.
_MOST_DAMPINGS = 10  # The last outweighs any row of a scaled matrix.
_FLAT = 1e3  # A dependent column's pivot is the damping times about the number that it depends on.


class _Inverse(NamedTuple):
    """W with WᵀW the inverse of a Hessian / m, and how near to singular that is."""

    root: Array
    inflation: float  # The largest variance inflation of a column.
    n_flat: int = 0  # The directions that only the damping holds, apart from columns of zeros.


class Hessians:
    """Measures and inverts the Hessian of one objective, at any θ."""

    def __init__(self, objective: LinearObjective) -> None:
        rows, xp = objective.rows, objective.rows.xp
        self.objective, self.rows, self.xp = objective, rows, xp
        self.sampler, self._l2 = Sampler(objective), objective.penalty.l2
        # Directions flatter than this, on scaled columns, drown in the gradient's rounding.
        self._damping = 1e-7 if rows.dtype == xp.float32 else 1e-12
        self._penalty = xp.full(1 + rows.n_features, objective.penalty.l2, dtype=xp.double)
        self._penalty[0] = 0.0 if objective.intercept else 1.0  # An absent θ₀ is no flat direction.
        self._latest: dict[int, _Inverse] = {}
        self.is_singular, self.n_flat = False, 0.0
        # On the most careful route. Without a penalty, damping is what ends an endless tail.
        self.sharpens = rows.rotation is not None and objective.penalty.l2 > 0
        #: m times each slope's curvature at the last θ, and the least that any direction has.
        self.squares: Array = None
        self.least = objective.penalty.l2
        #: 0 for the slopes whose curvature is known exactly even in the diagonal form, else 1.
        self.is_rough: Array | float = 1.0
        self._heavy: Heavy | None = None
        self._has_looked_for_heavy = False
        #: Without a penalty, the plateaus between categories need the care of `_diagonal`.
        self.is_by_category = self._l2 > 0 and by_category.applies_to(rows)

    def whitening(
        self, theta: Array, form: Form, is_open: list[bool], careful: bool
    ) -> Coordinates:
        """Coordinates in which the Hessian at θ is the identity. Closed outputs keep older ones."""
        xp, k = self.xp, theta.shape[1]
        theta = xp.cast(theta, self.rows.dtype)
        if form is Form.DIAGONAL:
            return self._by_category(theta) if self.is_by_category else self._diagonal(theta)
        outputs = list(range(k if form is Form.EACH else 1))
        if len(outputs) == len(self._latest) == len(is_open):
            outputs = [output for output in outputs if is_open[output]]
        else:
            self._latest = {}
        exact, grams = self.sampler.grams(theta, form, outputs, careful)
        if form is Form.JOINT:
            hessians = [joint_hessian(xp, grams[0], self._penalty)]
        else:
            hessians = [xp.add_diagonal(gram, self._penalty) for gram in grams]
        relative = None
        if exact is not None:
            wanted = [exact[:, output] for output in outputs]
            if form is Form.JOINT:
                wanted = [xp.reshape(exact.T, (-1,))]
            if form is Form.SHARED:
                wanted = [xp.mean(exact, axis=1)]
                ratios = wanted[0][0] / xp.maximum(exact[0, :], _TINY)
                relative = xp.minimum(ratios, 1e6)[:, None] ** 0.5
            hessians = list(map(self._patched, hessians, wanted))
        diagonals = xp.stack([xp.linalg.diagonal(hessian) for hessian in hessians])
        self._note(xp.reshape(diagonals, (-1, self._penalty.shape[0]))[:, 1:])
        for output, found in zip(outputs, xp.each(self._invert, hessians), strict=True):
            if not self.objective.intercept:  # No move may touch a θ₀ that is absent.
                found = found._replace(root=found.root * self._is_slope(found.root[0, :]))
            self._latest[output] = found
        inverses = self._latest.values()
        if self.sampler.dtype != xp.double and not max(one.inflation for one in inverses) < 1e4:
            self.sampler.dtype = xp.double
            return self.whitening(theta, form, is_open, careful)
        blurred = [i for i, one in self._latest.items() if one.inflation > 0.01 / self._damping]
        self.is_singular = bool(blurred)
        self.n_flat = max(one.n_flat for one in inverses) / (k if form is Form.JOINT else 1)
        if self.sharpens and form is not Form.SHARED:
            for output in set(blurred) & set(outputs):
                self._sharpen(theta, form, output, diagonals[outputs.index(output), :])

        def times(matrices: list[Array], rows: Array) -> Array:
            if relative is not None:
                return relative * xp.matmul(rows, matrices[0])
            if len(matrices) > 1:
                return xp.stack([xp.matmul(rows[i, :], one) for i, one in enumerate(matrices)])
            return xp.reshape(xp.matmul(xp.reshape(rows, (-1,)), matrices[0]), rows.shape)

        roots = [one.root for one in inverses]
        return Coordinates(partial(times, [root.T for root in roots]), partial(times, roots))

    def _sharpen(self, theta: Array, form: Form, output: int, diagonal: Array) -> None:
        """Measure a Hessian again in coordinates that nearly whiten it, to double its digits.

        Independent columns can still be nearly dependent among the rows that have curvature.
        """
        xp, root, size = self.xp, self._latest[output].root, self._penalty.shape[0]
        by_class = xp.reshape(root, (root.shape[0], -1, size))
        penalised = xp.reshape(by_class * xp.sqrt(self._penalty), root.shape)
        hessian = self.sampler.whitened_gram(theta, form, output, by_class)
        hessian = hessian + xp.matmul(penalised, penalised.T)
        if form is Form.JOINT:  # The same stiffening as in `joint_hessian`.
            least = xp.min(xp.reshape(diagonal, (-1, size)), axis=0)
            shared = xp.sum(by_class, axis=1) * xp.sqrt(least)
            hessian = hessian + xp.matmul(shared, shared.T)
        # Some damping stays, or steps along a tail that λ barely holds would outgrow any float.
        floor = _SHARP_DAMPING * self.rows.total_weight * xp.eye(root.shape[0], dtype=xp.double)
        sharp = xp.matmul(self._invert(hessian + floor).root, root)
        self._latest[output] = self._latest[output]._replace(root=sharp)

    def _note(self, squares: Array) -> None:
        self.squares = self.xp.max(squares, axis=0)
        self.least = least_curvature(self.xp, self.squares, self._l2)

    def _patched(self, hessian: Array, diagonal: Array) -> Array:
        """Restore the curvature of any column that the sample has largely missed."""
        xp, found = self.xp, self.xp.linalg.diagonal(hessian)
        if not self.objective.intercept:
            diagonal = diagonal * self._is_slope(diagonal)
        return xp.add_diagonal(hessian, _shortfall(xp, found, diagonal))

    def _is_slope(self, like: Array) -> Array:
        """0 for each θ₀ and 1 for the rest, in the order of a Hessian's rows."""
        places = self.xp.arange(like.shape[0]) % self._penalty.shape[0]
        return self.xp.astype(places > 0, like.dtype)

    def _invert(self, hessian: Array) -> _Inverse:
        xp = self.xp
        squares = xp.linalg.diagonal(hessian)
        if self.sampler.dtype == xp.double:
            self.rows.require_finite(squares)
        elif not xp.all(_fits_float32(xp, squares)):
            return _Inverse(hessian, math.inf)
        unscale = _inverse_roots(xp, squares)
        for damping in (self._damping * 100**power for power in range(_MOST_DAMPINGS)):
            damped = xp.add_diagonal(
                scaled_both_ways(xp, hessian, unscale[:, None], unscale), damping
            )
            if (triangle := xp.cholesky(damped)) is not None:
                break
        else:
            raise ArithmeticError("The Hessian has no Cholesky factor, however it is damped.")
        root = xp.invert_triangle(triangle)
        is_first_try = damping == self._damping
        inflation = float(xp.max(xp.sum(root * root, axis=0))) if is_first_try else math.inf
        n_flat = 0
        if inflation > 0.01 / damping:
            is_flat = xp.linalg.diagonal(triangle) ** 2 < _FLAT * damping
            n_flat = int(xp.count_nonzero(is_flat & (unscale > 0)))
        root *= unscale * self.rows.total_weight**0.5
        return _Inverse(root, inflation, n_flat)

    def _by_category(self, theta: Array) -> Coordinates:
        xp, rows, l2, intercept = self.xp, self.rows, self._l2, self.objective.intercept
        blocks = by_category.Blocks.of(
            rows, lambda block: self.sampler.curvature(logits(xp, theta, block.X), block), intercept
        )
        d, self.sampler.dtype = blocks.numbers.shape[1], xp.double
        self._note(blocks.squares(xp) + l2)
        is_heavy = self.squares > HEAVY * usual_square(xp, self.squares)
        self.is_rough = xp.astype(~is_heavy | (xp.arange(rows.n_features) >= d), xp.double)
        roots = blocks.numbers
        if d:
            inverses = [self._invert(one + l2 * xp.eye(d)) for one in blocks.numbers]
            roots = xp.stack([one.root for one in inverses])
            # Float32 gradients cannot resolve the differences between such columns.
            self.is_singular = rows.uses_float32 and max(one.inflation for one in inverses) > 1e5
        return blocks.coordinates(roots, l2, rows.total_weight, intercept, 100 * self._damping)

    def _diagonal(self, theta: Array) -> Coordinates:
        """Each column is centred on its curvature-weighted mean, which frees it from θ₀."""
        xp, rows = self.xp, self.rows
        first, second = (self.sampler.exact_sums(theta, power).T for power in (1, 2))
        total, first, second = xp.maximum(first[:, :1], _TINY), first[:, 1:], second[:, 1:]
        mean = first / total * float(self.objective.intercept)
        squares = xp.maximum(second - first * mean, 100 * self._damping * second)
        if not self._has_looked_for_heavy:
            self._has_looked_for_heavy, l2 = True, self._l2
            is_unbounded = not l2 and rows.n_features > rows.square_limit
            largest = xp.max(squares, axis=0)
            self._heavy = heavy_columns(rows, largest, l2, self.objective.intercept, is_unbounded)
        self._note(squares := squares + self._l2)
        unscale = xp.where(squares > _TINY, xp.sqrt(rows.total_weight / squares), 0.0)
        level = xp.sqrt(rows.total_weight / total) * float(self.objective.intercept)
        if self._heavy is None:
            return centred_and_scaled(xp, mean, unscale, level)
        self.is_rough = self._heavy.others(xp)
        plain = centred_and_scaled(xp, mean, unscale * self.is_rough + (1 - self.is_rough), level)
        return self._with_heavy(plain, self._heavy, theta, mean)

    def _with_heavy(
        self, plain: Coordinates, heavy: Heavy, theta: Array, mean: Array
    ) -> Coordinates:
        """The heavy columns' places go to their whitened directions, scaled for each output."""
        xp, rows, (choice, root) = self.xp, self.rows.in_float64(), heavy
        theta, self.sampler.dtype = xp.cast(theta, xp.double), xp.double
        scratch = SCRATCH_PER_LOGIT * theta.shape[1] + 2 * root.shape[1]

        def gram(block: Block) -> Array:
            c = xp.mean(self.sampler.curvature(logits(xp, theta, block.X), block), axis=1)
            Z = xp.matmul(block.X, root) - xp.matmul(xp.mean(mean, axis=0), root)
            return xp.matmul(Z.T, Z * c[:, None])

        # They are whitened over all rows, but only those with curvature count.
        weighted = rows.sum(gram, scratch=scratch) + self._l2 * xp.matmul(root.T, root)
        root = xp.matmul(root, self._invert(weighted).root.T)
        centres = xp.matmul(mean, root)

        def sums(block: Block) -> tuple[Array, ...]:
            c = self.sampler.curvature(logits(xp, theta, block.X), block)
            Z = xp.matmul(block.X, root) - centres[0, :]
            return xp.sum(c, axis=0)[:, None], xp.matmul(c.T, Z), xp.matmul(c.T, Z * Z)

        total, first, second = rows.sum(sums, scratch=scratch)
        gaps = centres - centres[0, :]
        squares = xp.maximum(second - gaps * (2 * first - total * gaps), 1e-12 * second)
        squares = squares + self._l2 * xp.sum(root * root, axis=0)
        unscale = xp.sqrt(rows.total_weight / xp.maximum(squares, _TINY))
        # Float32 gradients cannot resolve the differences between such columns.
        self.is_singular = self.rows.uses_float32
        places = choice[:, : root.shape[1]]

        def turned(rows: Array, source: Array, target: Array) -> Array:
            slopes = rows[:, 1:]
            whitened = xp.matmul(xp.matmul(slopes, source) * unscale, target.T)
            slopes = slopes * self.is_rough + whitened
            return xp.concat([rows[:, :1], slopes], axis=1)

        return Coordinates(
            lambda gradient: turned(plain.pull(gradient), root, places),
            lambda move: plain.push(turned(move, places, root)),
        )


@elementwise
def _shortfall(xp: Namespace, found: Array, exact: Array) -> Array:
    return xp.where(2 * found < exact, exact - found, 0.0)


@elementwise
def _fits_float32(xp: Namespace, squares: Array) -> Array:
    return (squares > 1e-25) & (squares < 1e35)


@elementwise
def _inverse_roots(xp: Namespace, squares: Array) -> Array:
    return xp.where(squares > _TINY, 1 / xp.sqrt(squares), 0.0)


def least_curvature(xp: Namespace, squares: Array, l2: float) -> float:
    """λ, which every direction has. Without one, far less than a usual column's stands in."""
    return l2 or 1e-3 * usual_square(xp, squares)


def joint_hessian(xp: Namespace, gram: Array, penalty: Array, stiffening: float = 1.0) -> Array:
    """The softmax Hessian from Σ ppᵀ ⊗ xxᵀ and each parameter's λ, without cancelling in p − p²."""
    size, k = penalty.shape[0], gram.shape[0] // penalty.shape[0]
    same = xp.eye(k, dtype=xp.double)[:, None, :, None]
    between = xp.reshape(gram, (k, size, k, size)) * (1 - same)
    within = xp.sum(between, axis=2) + xp.diag(penalty)
    # Adding one vector to every class changes nothing; stiffening that keeps H invertible.
    stiff = xp.diag(xp.min(xp.linalg.diagonal(within), axis=0) * (stiffening / k))[None, :, None, :]
    return xp.reshape(same * within[:, :, None, :] - between + stiff, gram.shape)
