"""The SVD of a matrix whose columns differ in size by any factor.

LAPACK's errors are a rounding of the largest singular value, which can exceed the small ones. So
the weak part is split off, with what it shares with the strong part taken out on both sides, and is
decomposed again on its own scale.
"""

from xpml.backend import Array, Namespace

_STRONG = 1e-5  # Down to this share of the largest, a singular value has eleven digits.


def graded_svd(xp: Namespace, A: Array) -> tuple[Array, Array, Array]:
    """U, S and V with A = U diag(S) Vᵀ, for A of full column rank; S falls."""
    order = xp.argsort(-xp.linalg.vector_norm(A, axis=0), stable=True)
    left, sizes, right = xp.linalg.svd(xp.take(A, order, axis=1), full_matrices=False)
    right = xp.take(right.T, xp.argsort(order), axis=0)
    count = int(xp.count_nonzero(sizes >= _STRONG * sizes[0]))
    if count == sizes.shape[0]:
        return left, sizes, right
    strong_left, strong_right, weak = left[:, :count], right[:, :count], right[:, count:]

    def purged(vectors: Array) -> Array:
        """Without the trace of strong directions, which huge columns would magnify."""
        for _ in range(2):
            trace = xp.matmul(strong_left.T, xp.matmul(A, vectors)) / sizes[:count, None]
            vectors = vectors - xp.matmul(strong_right, trace)
        return vectors

    weak_left, weak_sizes, turn = graded_svd(xp, xp.matmul(A, weak := purged(weak)))
    left = xp.concat([strong_left, weak_left], axis=1)
    right = xp.concat([strong_right, xp.matmul(weak, turn)], axis=1)
    return left, xp.concat([sizes[:count], weak_sizes]), right
