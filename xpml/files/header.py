"""From the contents of models to a file's header and arrays, and back."""

import copy
import json
import numbers
from typing import IO, Any, NamedTuple

import numpy as np

from xpml.backend import Array
from xpml.backend.random import generator
from xpml.data.arrays import float_name
from xpml.data.frames import OUTPUTS
from xpml.files.archive import read_arrays, write_arrays
from xpml.files.fields import Fields
from xpml.files.layouts import LAYOUTS
from xpml.files.values import decoded_fields, encoded_fields

VERSION = 2


class Contents(NamedTuple):
    """One model: its class's name, its constructor's arguments, and its fitted attributes."""

    kind: str
    params: dict[str, Any]
    state: dict[str, Any]
    output: str | None  # The choice of `set_output`.


def write_models(path: Any, models: list[Contents], is_chain: bool) -> None:
    """Write the models, once it is certain that they can be read back."""
    arrays: dict[str, Array] = {}
    entries = [
        {
            "class": kind,
            "output": output,
            "params": encoded_fields(_plain_params(params), f"{i}", arrays),
            "state": encoded_fields(_with_array_scalars(state), f"{i}", arrays),
        }
        for i, (kind, params, state, output) in enumerate(models)
    ]
    try:
        for entry in entries:
            _contents(entry, dict(arrays))
    except ValueError as error:
        raise ValueError(
            f"The model was changed after its fit, so it cannot be saved: {error}."
        ) from None
    header = {"format": "xpml", "version": VERSION, "chain": is_chain, "models": entries}
    write_arrays(path, {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays)


def _plain_params(params: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in params.items() if name != "callback"}
    if plain["dtype"] is not None:
        plain["dtype"] = float_name(plain["dtype"])
    if isinstance(plain.get("random_state"), np.random.Generator | np.random.RandomState):
        plain["random_state"] = generator(copy.deepcopy(plain["random_state"])).integers(2**31)
    return plain


def _with_array_scalars(state: dict[str, Any]) -> dict[str, Any]:
    """A lone intercept is stored as an array, which keeps its float width."""
    if isinstance(state.get("intercept_"), numbers.Real):
        return state | {"intercept_": np.asarray(state["intercept_"] * 1.0)}
    return state


def read_models(file: IO[bytes]) -> tuple[list[Contents], bool]:
    """The models in a file, and whether they were saved as a chain."""
    arrays = read_arrays(file, required="header")
    match json.loads(arrays.pop("header").tobytes()):
        case {"format": "xpml", "version": int(version)} if version > VERSION:
            raise ValueError(
                f"it is in format version {version}, and this xpml reads up to {VERSION}: "
                "upgrade xpml"
            )
        case {
            "format": "xpml",
            "version": 1 | 2,  # Version 2 only adds entries, which a model can do without.
            "chain": bool(is_chain),
            "models": [*entries],
        } if len(entries) == 1 or (is_chain and entries):
            models = [_contents(entry, arrays) for entry in entries]
        case _:
            raise ValueError("its header is not that of a model file")
    if arrays:
        raise ValueError(f"it has the array {min(arrays)!r}, which its header does not name")
    return models, is_chain


def _contents(entry: Any, arrays: dict[str, Array]) -> Contents:
    match entry:
        case {"class": str(kind)} if kind not in LAYOUTS:
            raise ValueError(f"{kind[:100]!r} is not one of xpml's models")
        case {
            "class": str(kind),
            "params": dict(params),
            "state": dict(state),
            "output": output,
        } if output in (*OUTPUTS, None):
            fields = Fields(decoded_fields(state, arrays), kind)
            LAYOUTS[kind](fields)
            return Contents(kind, decoded_fields(params, arrays), fields.checked(), output)
    raise ValueError("its header has a model without a class, params, state and output")
