"""Where arrays live, and the only place that knows how to make each library fast."""

from xpml.backend.host import HOST
from xpml.backend.namespace import Array, DType, Namespace, elementwise
from xpml.backend.selection import (
    available_backends,
    fitting_namespace,
    named_namespace,
    set_backend,
    use_backend,
)
from xpml.backend.transfer import is_array, move, namespace_of

__all__ = [
    "HOST",
    "Array",
    "DType",
    "Namespace",
    "available_backends",
    "elementwise",
    "fitting_namespace",
    "is_array",
    "move",
    "named_namespace",
    "namespace_of",
    "set_backend",
    "use_backend",
]
