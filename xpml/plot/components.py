"""The variance of principal components."""

from typing import Any

import numpy as np

from xpml.plot.common import axes, fitted, on_host


def explained_variance(pca: Any, ax: Any = None) -> Any:
    """Each component's share of the variance, and their running total.

    >>> import xpml
    >>> xpml.plot.explained_variance(xpml.PCA().fit([[0, 0], [1, 2], [3, 3]])).get_xlabel()
    'component'
    """
    shares = 100 * on_host(fitted(pca, "explained_variance_ratio_"), "pca")
    ax, numbers = axes(ax), np.arange(1, len(shares) + 1)
    if len(shares) <= 100:
        ax.bar(numbers, shares, label="each")
    else:
        ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, label="each")
    marker = "." if len(shares) <= 50 else None
    ax.plot(numbers, shares.cumsum(), "C1", marker=marker, label="total")
    ax.set(xlabel="component", ylabel="share of variance (%)", ylim=(0, 102))
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    ax.legend(loc="center right")
    return ax
