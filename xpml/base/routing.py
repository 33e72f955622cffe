"""scikit-learn's metadata routing: which of a method's arguments a pipeline or search passes on."""

import inspect
from typing import Any, Self

from xpml.base import sklearn_protocol

_ROUTED_METHODS = "fit", "partial_fit", "score"


class Routing:
    """Every argument after a method's X and y is metadata, and unrequested at first."""

    _metadata_request: Any  # The name that `clone` copies.

    def get_metadata_routing(self) -> Any:
        """The metadata that each method takes, as scikit-learn's `MetadataRequest`."""
        routing = sklearn_protocol.routing()
        if "_metadata_request" in vars(self):
            return routing.get_routing_for_object(self._metadata_request)  # A copy.
        request = routing.MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED_METHODS:
            for name in self._metadata_of(method):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Have routing pass metadata to `fit`: `sample_weight=True`, `False`, or another name."""
        return self._requesting("fit", requests)

    def set_partial_fit_request(self, **requests: bool | str | None) -> Self:
        """`set_fit_request` for `partial_fit`."""
        return self._requesting("partial_fit", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """`set_fit_request` for `score`."""
        return self._requesting("score", requests)

    def _metadata_of(self, method: str) -> list[str]:
        if not hasattr(self, method):
            return []
        arguments = list(inspect.signature(getattr(self, method)).parameters.values())[2:]
        return [a.name for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]

    def _requesting(self, method: str, requests: dict[str, bool | str | None]) -> Self:
        if not sklearn_protocol.is_routing():
            raise RuntimeError(
                f"set_{method}_request has no effect while metadata routing is off: call "
                "sklearn.set_config(enable_metadata_routing=True) first."
            )
        if unknown := requests.keys() - set(known := self._metadata_of(method)):
            raise TypeError(
                f"{type(self).__name__}.{method} takes no {min(unknown)!r}: choose from {known}."
            )
        request = self.get_metadata_routing()
        for name, alias in requests.items():
            if alias != sklearn_protocol.routing().UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self
