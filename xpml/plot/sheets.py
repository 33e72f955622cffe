"""Rows that are pictures themselves, side by side."""

import math
from typing import Any

import numpy as np

from xpml.data import settings
from xpml.data.arrays import as_numbers
from xpml.plot.common import axes, on_host

_MOST_IMAGES = 2_500  # A stated limit: 50 × 50.


def images(
    X: Any,
    ax: Any = None,
    *,
    shape: tuple[int, int] | None = None,
    order: str = "C",
    count: int = 100,
    columns: int | None = None,
) -> Any:
    """The first `count` rows of X as a sheet of grey pictures, each on its own scale.

    A row holds the pixels of a `shape`, by default square: line by line, or with `order="F"` column
    by column as in Octave. X may also be (m, height, width), or one row. Signed pictures, such as
    components and weights, have 0 at mid grey.

    >>> import xpml
    >>> xpml.plot.images([[0, 1, 1, 0], [1, 0, 0, 1]]).images[0].get_array().shape
    (2, 5)
    """
    pixels = as_numbers(X, "X")
    if pixels.ndim not in (1, 2, 3) or 0 in pixels.shape:
        raise ValueError(f"X must hold a picture in each row, but has shape {tuple(pixels.shape)}.")
    pixels = pixels[None, :] if pixels.ndim == 1 else pixels
    count = min(settings.integer("count", count), pixels.shape[0])
    if count > _MOST_IMAGES:
        raise ValueError(f"images draws at most {_MOST_IMAGES:,} pictures: lower count.")
    pixels = on_host(pixels[:count, ...], "X")
    if pixels.ndim == 2:
        height, width = shape or (math.isqrt(pixels.shape[1]),) * 2
        if height * width != pixels.shape[1]:
            raise ValueError(
                f"A row of {pixels.shape[1]} pixels is not {height} × {width}: pass "
                "shape=(height, width)."
            )
        order = settings.choice("order", order, "C", "F")
        pixels = pixels.reshape((count, height, width), order=order)

    top = np.abs(pixels).max(axis=(1, 2), keepdims=True)
    tiles = pixels / np.where(top > 0, top, 1)
    across = min(settings.integer("columns", columns or math.ceil(math.sqrt(count))), count)
    tiles = np.pad(tiles, [(0, -count % across), (0, 1), (0, 1)], constant_values=np.nan)
    sheet = np.block([list(line) for line in tiles.reshape(-1, across, *tiles.shape[1:])])
    ax = axes(ax)
    lowest = -1 if np.nanmin(tiles) < -0.25 else 0  # Resampled pictures dip a little below 0.
    ax.imshow(sheet[:-1, :-1], cmap="gray", vmin=lowest, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax
