"""Python values as JSON, with arrays set aside under the name of their place.

Whatever JSON lacks is an object with one key, which says what it is.
"""

import dataclasses
import datetime
import math
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import HOST, Array, is_array, move

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "decimal": Decimal,
    "uuid": uuid.UUID,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "datetime64": np.datetime64,
}


class Record(NamedTuple):
    """Named values. No class is built from them until a model's declaration asks for one."""

    fields: dict[str, Any]

    @classmethod
    def of(cls, instance: Any) -> "Record":
        names = (field.name for field in dataclasses.fields(instance))
        return cls({name: getattr(instance, name) for name in names})


def encoded(value: Any, place: str, arrays: dict[str, Array]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if is_array(value):
        value = np.asarray(move(value, HOST))
        if value.dtype.kind in "OT":
            return {"objects": encoded(value.tolist(), place, arrays)}
        arrays[place] = value
        return {"array": place}
    if isinstance(value, Record):
        return {"record": encoded_fields(value.fields, place, arrays)}
    if isinstance(value, list | tuple | range):
        items = [encoded(item, f"{place}.{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {"dict": encoded([list(pair) for pair in value.items()], place, arrays)}
    return _as_text(value)


def encoded_fields(fields: dict[str, Any], place: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """Named values as a JSON object."""
    return {name: encoded(value, f"{place}.{name}", arrays) for name, value in fields.items()}


def _as_text(value: Any) -> dict[str, str]:
    match value:
        case Decimal():
            return {"decimal": str(value)}
        case uuid.UUID():
            return {"uuid": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case datetime.datetime() if not getattr(value, "nanosecond", 0):
            return {"datetime": value.isoformat()}
        case datetime.date() if not isinstance(value, datetime.datetime):
            return {"date": value.isoformat()}
        case np.datetime64():
            return {"datetime64": str(value)}
    raise TypeError(
        f"A model file cannot hold the {type(value).__name__} {value!r:.60}: use numbers, strings "
        "or dates for labels, ids and settings, or pickle the model."
    )


def decoded(node: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `encoded`. Each array is taken out of `arrays`, so none is used twice."""
    if isinstance(node, list):
        return [decoded(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    match list(node.items()):
        case [("array", str(name))]:
            if name not in arrays:
                raise ValueError(f"its header names the array {name!r}, which it does not have")
            return arrays.pop(name)
        case [("objects", list(items))]:
            return np.fromiter(decoded(items, arrays), object, len(items))
        case [("tuple", list(items))]:
            return tuple(decoded(items, arrays))
        case [("dict", list(pairs))]:
            return dict(decoded(pairs, arrays))
        case [("record", dict(fields))]:
            return Record(decoded_fields(fields, arrays))
        case [(kind, str(text))] if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](text)
    raise ValueError(f"its header has an entry of the unknown kind {list(node)[:3]}")


def decoded_fields(fields: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """The inverse of `encoded_fields`."""
    return {name: decoded(node, arrays) for name, node in fields.items()}
