"""The parts of scikit-learn's protocol that need its classes. xpml does not depend on it."""

import sys
from functools import cache
from typing import Any

from xpml.exceptions import NotFittedError


def not_fitted(message: str) -> NotFittedError:
    """xpml's error, which is also scikit-learn's if the program has loaded that."""
    return (_shared_not_fitted() if "sklearn" in sys.modules else NotFittedError)(message)


@cache
def _shared_not_fitted() -> type[NotFittedError]:
    from sklearn import exceptions

    def rebuild(error: Exception) -> tuple[Any, ...]:  # Pickle cannot find this class by name.
        return not_fitted, error.args

    members = {"__module__": "xpml", "__reduce__": rebuild}
    return type("NotFittedError", (NotFittedError, exceptions.NotFittedError), members)


def conversion_warning() -> type[Warning]:
    """The category for input of an unexpected but usable shape."""
    if "sklearn" not in sys.modules:
        return UserWarning
    from sklearn.exceptions import DataConversionWarning

    return DataConversionWarning


def transform_output() -> str:
    """The container that scikit-learn's global settings ask transformers for."""
    sklearn = sys.modules.get("sklearn")
    return sklearn.get_config()["transform_output"] if sklearn else "default"


def is_routing() -> bool:
    """Whether scikit-learn's global settings have metadata routing on."""
    sklearn = sys.modules.get("sklearn")
    return bool(sklearn and sklearn.get_config()["enable_metadata_routing"])


def routing() -> Any:
    """scikit-learn's module for metadata routing."""
    from sklearn.utils import metadata_routing

    return metadata_routing


def tags(kind: str | None, takes_sparse: bool, takes_raw: bool) -> Any:
    """scikit-learn's description of an estimator of this kind."""
    from sklearn import utils

    is_supervised = kind in ("classifier", "regressor")
    is_transformer = kind in ("transformer", "clusterer")
    return utils.Tags(
        estimator_type=None if kind == "transformer" else kind,
        target_tags=utils.TargetTags(required=is_supervised, multi_output=kind == "regressor"),
        input_tags=utils.InputTags(sparse=takes_sparse, allow_nan=takes_raw, string=takes_raw),
        transformer_tags=utils.TransformerTags(["float64", "float32"]) if is_transformer else None,
        classifier_tags=utils.ClassifierTags() if kind == "classifier" else None,
        regressor_tags=utils.RegressorTags() if kind == "regressor" else None,
    )
