"""Finding an array's namespace, and moving arrays between namespaces."""

import dataclasses
from typing import Any

import array_api_compat
import numpy as np

from xpml.backend.host import HOST
from xpml.backend.namespace import Array, Namespace, portable_namespace
from xpml.backend.sparse import SparseMatrix

_HOST_TYPES = np.ndarray, np.generic
_PLAIN = {type(None), bool, int, float, str}
_portable: dict[tuple[type, str], Namespace] = {}


def is_array(x: object) -> bool:
    """Whether `x` is an array that xpml can compute on where it is."""
    return isinstance(x, np.ndarray) or (
        array_api_compat.is_array_api_obj(x)
        and not isinstance(x, np.generic)
        and not array_api_compat.is_lazy_array(x)
    )


def namespace_of(x: Array) -> Namespace:
    """The namespace of the library and device that hold `x`."""
    if isinstance(x, _HOST_TYPES):
        return HOST
    if isinstance(x, SparseMatrix):
        return x.xp
    if array_api_compat.is_cupy_array(x):
        from xpml.backend.cuda import cuda_namespace

        return cuda_namespace(x.device.id)
    key = type(x), str(x.device)
    return _portable.get(key) or _portable.setdefault(key, portable_namespace(x))


def move(value: Any, xp: Namespace) -> Any:
    """`value` with its arrays on `xp`, through lists, tuples, dicts and dataclasses.

    Arrays that are already there are shared, not copied. Arrays of text stay on the host.
    """
    if type(value) in _PLAIN or (xp is HOST and type(value) is np.ndarray):
        return value
    if isinstance(value, np.floating) and xp is not HOST:
        value = np.asarray(value)
    if is_array(value):
        home = namespace_of(value)
        if home is xp or (home is HOST and value.dtype.kind not in "biuf"):
            return value
        return xp.from_host(home.to_host(value))
    if type(value) in (list, tuple):
        return type(value)(move(item, xp) for item in value)
    if type(value) is dict:
        return {key: move(item, xp) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        if isinstance(value, SparseMatrix) and value.xp is xp:
            return value
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **move(fields, xp))
    return xp if isinstance(value, Namespace) else value
