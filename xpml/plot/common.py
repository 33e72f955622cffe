"""What the plots share: axes, colours, text, and reading models and arrays."""

from typing import Any

import numpy as np

from xpml.backend import HOST, Array, move
from xpml.data.arrays import Names, as_numbers, require_finite
from xpml.extras import optional


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return optional("matplotlib.pyplot", "plot", "xpml.plot").subplots(layout="constrained")[1]


def last_step(model: Any) -> Any:
    return model[-1] if hasattr(model, "steps") else model


def fitted(model: Any, attribute: str) -> Any:
    model = last_step(model)
    if hasattr(model, "_require_fitted"):
        model._require_fitted()
    if not hasattr(model, attribute):
        raise TypeError(f"This plot needs a model with {attribute}, which {model!r:.80} lacks.")
    return getattr(model, attribute)


def on_host(values: Any, name: str, names: Names = None) -> Array:
    floats = move(as_numbers(values, name), HOST).astype(np.float64)
    require_finite(floats, name, names)
    return floats


def palette(count: int) -> list[Any]:
    maps = optional("matplotlib", "plot", "xpml.plot").colormaps
    return list(
        maps["tab10"].colors[:count] if count <= 10 else maps["turbo"](np.linspace(0, 1, count))
    )


def literal(text: str) -> str:
    """The user's text, kept from being read as a formula, or hidden for a leading underscore."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")
