"""The same linear model, with its features measured from another point.

θ has shape (1 + features, outputs). Moving the origin changes only its first row, the intercepts.
"""

from xpml.backend import Array, Namespace


def through(xp: Namespace, point: Array, level: Array | float, slopes: Array) -> Array:
    """The θ with these slopes whose logits at `point` are `level`."""
    return xp.concat([level - xp.matmul(point[None, :], slopes), slopes])


def uncentred(xp: Namespace, theta: Array, centre: Array, level: Array | None = None) -> Array:
    """From θ for X − centre and y − level, to θ for X and y."""
    intercepts = theta[:1, :] if level is None else theta[:1, :] + level
    return through(xp, centre, intercepts, theta[1:, :])


def centred(xp: Namespace, theta: Array, centre: Array, level: Array | None = None) -> Array:
    """The inverse of `uncentred`."""
    return uncentred(xp, theta, -centre, None if level is None else -level)


def slopes_gradient(gradient: Array, centre: Array) -> Array:
    """From a gradient for θ to that for the slopes, if the logits at `centre` are held."""
    return gradient[1:, :] - centre[:, None] * gradient[0, :]
