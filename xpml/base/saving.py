"""Between a model's attributes and the contents of a file."""

from typing import Any, ClassVar

from xpml.backend import HOST, move
from xpml.base.parameters import Parameters
from xpml.base.sklearn_protocol import not_fitted
from xpml.files.fields import Field, Fields
from xpml.files.header import Contents, write_models

#: xpml's own models by name. Each enters as its module in `xpml.models` is imported.
MODELS: dict[str, Any] = {}


class Saved(Parameters):
    """A model that declares what a file holds of it."""

    #: The fitted array whose device and float width stand for the model's.
    _anchor: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("xpml.models.") and "__init__" in vars(cls):
            MODELS[cls.__name__] = cls

    @classmethod
    def _declare(cls, fitted: Fields, resuming: Fields) -> None:
        """Name and check what the model's answers need, and what only further training needs."""
        raise NotImplementedError

    def save(self, path: Any) -> None:
        """Write the fitted model to a `.npz` file, which `xpml.load` opens without a GPU.

        An existing file is replaced only once the new one is complete. A callback is not saved.
        """
        write_models(path, [self._contents()], group=False)

    def _contents(self) -> Contents:
        kind = type(self).__name__
        if MODELS.get(kind) is not type(self):
            raise TypeError(
                f"{kind} is a subclass, and a model file holds no code: pickle it instead."
            )
        self._require_fitted()
        attributes = move(self._fitted(), HOST)
        parts = [Fields(attributes, kind, is_saving=True) for _ in range(2)]
        try:
            self._declare(*parts)
            fitted, resuming = (part.checked() for part in parts)
        except ValueError as error:
            raise ValueError(
                f"The model was changed after its fit, so it cannot be saved: {error}."
            ) from None
        return Contents(kind, self.get_params(), fitted, resuming, self._chosen_output())

    def _require_fitted(self) -> None:
        if self._anchor not in self.__dict__:
            raise not_fitted(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _fitted(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[-1] == "_"}

    def _chosen_output(self) -> str | None:
        """What `set_output` has asked for."""
        return self.__dict__.get("_sklearn_output_config", {}).get("transform")


def loaded(contents: Contents) -> Any:
    """The model that a file describes."""
    if (kind := MODELS.get(contents.kind)) is None:
        raise ValueError(f"{contents.kind[:100]!r} is not one of xpml's models")
    # Today's default for a missing parameter might change what the model does.
    if missing := kind._defaults.keys() - {*contents.params, "callback"}:
        raise ValueError(f"{contents.kind} lacks the parameter {min(missing)!r}")
    model = kind().set_params(**contents.params)
    parts = [Fields(part, contents.kind, False) for part in (contents.fitted, contents.resuming)]
    kind._declare(*parts)
    for part in parts:
        vars(model).update(part.checked())
    return model.set_output(transform=contents.output) if hasattr(model, "set_output") else model


def declare_features(fitted: Fields) -> int:
    """What every model of a table knows of its columns. Returns their number."""
    n = fitted["n_features", "n_features_in_"].whole(1)
    fitted.optional("needs_float64", "_needs_float64_").flag()
    columns = fitted.optional("columns", "_columns_").each(Field.text, n)
    names = fitted.optional("feature_names", "feature_names_in_")
    names.require((found := names.labels(n)) is None or found.tolist() == columns, "the columns")
    return n
