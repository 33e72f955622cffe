"""From the contents of models to a file's header and arrays, and back."""

import copy
import json
import numbers
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np

from xpml.backend import Array
from xpml.backend.random import generator
from xpml.data.arrays import float_name
from xpml.data.folds import UNSAVED
from xpml.data.frames import OUTPUTS
from xpml.files.archive import read_arrays, write_arrays
from xpml.files.migration import from_format_1
from xpml.files.values import decoded_fields, encoded_fields

VERSION = 2  # Of the format. Raising it takes a migration.


class Contents(NamedTuple):
    """One model, under the names of the file."""

    kind: str
    params: dict[str, Any]
    fitted: dict[str, Any]  # All that its answers need.
    resuming: dict[str, Any]  # What only further training needs.
    output: str | None  # The choice of `set_output`.


#: How a file's models belong together: one alone, a list, or a pipeline with these parameters.
Group = bool | dict[str, Any]


def write_models(path: Any, models: list[Contents], group: Group) -> None:
    """Nothing is written unless every value can be."""
    arrays: dict[str, Array] = {}
    entries = [
        {
            "class": kind,
            "output": output,
            "params": encoded_fields(_plain_params(params), f"{i}.params", arrays),
            "fitted": encoded_fields(fitted, f"{i}", arrays),
            "resuming": encoded_fields(resuming, f"{i}", arrays),
        }
        for i, (kind, params, fitted, resuming, output) in enumerate(models)
    ]
    chain = _plain_params(group) if isinstance(group, dict) else group
    header = {"format": "xpml", "version": VERSION, "chain": chain, "models": entries}
    write_arrays(path, {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays)


def _plain_params(params: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in params.items() if name != "callback"}
    if not isinstance(plain.get("cv", 0), numbers.Integral):
        plain["cv"] = UNSAVED
    for name in {"categorical", "drop", "l1", "l2"} & plain.keys():  # Such as a set or a Series.
        if isinstance(plain[name], Iterable) and not isinstance(plain[name], str | tuple):
            values = plain[name]
            plain[name] = values.tolist() if hasattr(values, "tolist") else list(values)
    if plain["dtype"] is not None:
        plain["dtype"] = float_name(plain["dtype"])
    if isinstance(plain.get("random_state"), np.random.Generator | np.random.RandomState):
        plain["random_state"] = generator(copy.deepcopy(plain["random_state"])).integers(2**31)
    return plain


def read_models(file: IO[bytes]) -> tuple[list[Contents], Group]:
    """The models in a file, and how they belong together."""
    arrays = read_arrays(file, required="header")
    match json.loads(arrays.pop("header").tobytes()):
        case {"format": "xpml", "version": int(version)} if version > VERSION:
            raise ValueError(
                f"it is in format version {version}, and this xpml reads up to {VERSION}: "
                "upgrade xpml"
            )
        case {
            "format": "xpml",
            "version": 1 | 2 as version,
            "chain": bool() | {"backend": str() | None, "dtype": str() | None} as group,
            "models": [*entries],
        } if len(entries) == 1 or (group and entries):
            entries = list(map(from_format_1, entries)) if version == 1 else entries
            models = [_contents(entry, arrays) for entry in entries]
        case _:
            raise ValueError("its header is not that of a model file")
    if arrays:
        raise ValueError(f"it has the array {min(arrays)!r}, which its header does not name")
    return models, group


def _contents(entry: Any, arrays: dict[str, Array]) -> Contents:
    match entry:
        case {
            "class": str(kind),
            "params": dict(params),
            "fitted": dict(fitted),
            "resuming": dict(resuming),
            "output": output,
        } if output in (*OUTPUTS, None):
            params, fitted, resuming = (
                decoded_fields(x, arrays) for x in (params, fitted, resuming)
            )
            return Contents(kind, params, fitted, resuming, output)
    raise ValueError("its header has a model without a class, params, fitted, resuming or output")
