"""Checks of scalar arguments."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def number(
    name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> float:
    """`value` as a float between `low` and `high`; `ends` says which of those are allowed."""
    is_real = isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)
    if is_real and (
        low < value < high
        or (value == low and ends[0] == "[")
        or (value == high and ends[1] == "]")
    ):
        return float(value)
    error = ValueError if is_real else TypeError
    raise error(f"{name} must be a number in {ends[0]}{low}, {high}{ends[1]}, not {value!r}.")


def integer(name: str, value: Any, low: int = 1) -> int:
    """`value` as an int of at least `low`."""
    is_whole = isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)
    if is_whole and value >= low:
        return int(value)
    error = ValueError if is_whole else TypeError
    raise error(f"{name} must be an integer of at least {low}, not {value!r}.")


def unless_auto(check: Callable[..., Any], name: str, value: Any, **bounds: Any) -> Any:
    """`None` for "auto", and otherwise the checked value."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be 'auto' or a number, not {value!r}.")
    return None if isinstance(value, str) else check(name, value, **bounds)


def candidates(name: str, value: Any) -> list[float] | None:
    """A number or several as a falling list without repeats; or `None` for "auto"."""
    if (
        isinstance(value, float | str)
        or not isinstance(value, Iterable)
        or getattr(value, "ndim", 1) == 0
    ):
        return None if (one := unless_auto(number, name, value)) is None else [one]
    values = value.tolist() if hasattr(value, "tolist") else value
    if not (found := sorted({number(name, one) for one in values}, reverse=True)):
        raise ValueError(f"{name} must be a number, 'auto' or a list of numbers, but is empty.")
    return found


def flag(name: str, value: Any) -> bool:
    """`value` as a bool."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}.")


def flag_or_auto(name: str, value: Any) -> bool | None:
    """`None` for "auto", and otherwise a bool."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, str) and value == "auto":
        return None
    raise TypeError(f"{name} must be True, False or 'auto', not {value!r}.")


def choice(name: str, value: Any, *options: str | None) -> Any:
    """`value`, which must be one of `options`."""
    if (value is None or isinstance(value, str)) and value in options:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def per_freedom(weight: float, count: float, ddof: Any) -> float:
    """1 / (m − ddof), or 0 while a stream's rows are still too few for that.

    A weight below 1 is still one observation, so `ddof` is in observations of the mean weight.
    """
    freedom = weight * (1 - number("ddof", ddof) / count)
    return 1 / freedom if freedom > 0 else 0.0


def require_freedom(count: float, ddof: Any) -> None:
    """Raise unless a variance can be estimated from so many observations."""
    if count <= number("ddof", ddof):
        raise ValueError(
            f"X has {count:g} sample(s), but a variance needs more than ddof={ddof}: give more "
            "rows, or set ddof=0."
        )
