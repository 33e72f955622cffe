"""Settings, in the way that scikit-learn's tools read and change them."""

import inspect
from textwrap import shorten
from typing import Any, ClassVar, Self


class Parameters:
    """An object whose parameters are its constructor's arguments."""

    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        arguments = list(inspect.signature(cls.__init__).parameters.values())[1:]
        cls._defaults = {argument.name: argument.default for argument in arguments}

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as attributes, unchecked, as scikit-learn expects."""
        vars(self).update((name, value) for name, value in arguments.items() if name != "self")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name."""
        return {name: getattr(self, name) for name in self._defaults}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, for the next fit."""
        known = self._defaults
        if unknown := params.keys() - known.keys():
            raise ValueError(
                f"Invalid parameter {min(unknown)!r} for {type(self).__name__}: "
                f"use one of {', '.join(known)}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults
        shown = ((name, repr(value)) for name, value in self.get_params().items())
        changed = (
            f"{name}={shorten(text, 200)}" for name, text in shown if text != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"
