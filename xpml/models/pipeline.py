"""A chain of estimators that fits, answers and saves as one."""

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from itertools import pairwise
from typing import Any, Self

from xpml.base.estimator import AllOrNothing, Estimator
from xpml.base.parameters import Parameters
from xpml.base.routing import Routing
from xpml.base.transformer import Transformer
from xpml.data.arrays import Table
from xpml.data.frames import frame_like
from xpml.data.indexes import require_aligned
from xpml.data.tables import names_array
from xpml.files.header import write_models
from xpml.metrics.summary import Summary, with_preparation

#: The methods of a last step that take X.
_FITTING = {"partial_fit", "fit_predict", "fit_transform"}
_ANSWERING = {
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "score", "summary"),
    *("transform", "inverse_transform", "reconstruction_error", "tune_threshold", "explain"),
    *("is_anomaly", "anomaly_score", "score_samples", "mahalanobis"),
}
_OF_FIRST_STEP = "n_features_in_", "feature_names_in_"


class Pipeline(Parameters, Routing):
    """Passes X through xpml's transformers and into a last step, whose methods and results it has.

    The steps are fitted in place. `pipeline[i]` is a step, and a slice is a pipeline.

    Args:
        steps: A list of estimators. Their parameters are named like "logisticregression__l2".
        backend: If given, a fit sets it on every step.
        dtype: The same.

    Example:
        >>> import xpml
        >>> homes = {"rooms": [1, 2, 3, 4], "view": ["yard", "sea", "yard", "sea"]}
        >>> model = xpml.Pipeline([xpml.TableEncoder(), xpml.LinearRegression()])
        >>> model.fit(homes, [100, 250, 300, 450]).predict({"rooms": 1, "view": "sea"}).round()
        array([150.])
    """

    steps: list[Any]
    backend: str | None
    dtype: Any

    def __init__(self, steps: list[Any], *, backend: str | None = None, dtype: Any = None) -> None:
        self._store(locals())

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit each step on the output of the one before. On any error, no step has changed."""
        with self._fitting(X, y=y, sample_weight=sample_weight) as rows:
            self.steps[-1].fit(rows, y, sample_weight)
        return self

    @contextmanager
    def _fitting(self, X: Any, resume: bool = False, **others: Any) -> Iterator[Any]:
        """What the last step is to be fitted on. With `resume`, fitted steps stay as they are."""
        self._require_steps()
        require_aligned(X=X, **others)
        shared = {name: value for name in ("backend", "dtype") if (value := vars(self)[name])}
        with ExitStack() as undo:
            for step in self.steps:
                undo.enter_context(AllOrNothing(step))
                step.set_params(**shared)
            for step, follower in pairwise(self.steps):
                if resume and step.__sklearn_is_fitted__():
                    X = _handed_on(step, follower, X)
                else:
                    X = step._fit_for(follower, X, others.get("sample_weight"))
            yield X

    def _require_steps(self) -> None:
        if not isinstance(self.steps, list | tuple) or not self.steps:
            raise TypeError(
                f"steps must be a non-empty list of estimators, not {self.steps!r:.80}."
            )
        for i, step in enumerate(self.steps):
            if not isinstance(step, Estimator):
                raise TypeError(
                    f"Step {i} is {step!r:.80}, but a Pipeline takes xpml's own estimators, "
                    "without names, and no other Pipeline. scikit-learn's make_pipeline takes any."
                )
            if i < len(self.steps) - 1 and not isinstance(step, Transformer):
                raise TypeError(f"Step {i} is {step!r:.80}, which has no transform: put it last.")
            if i and step._takes_raw:
                raise TypeError(f"Step {i} is {step!r:.80}, which reads the table: put it first.")
        if len(set(map(id, self.steps))) < len(self.steps):
            raise ValueError("One estimator is in steps twice: make another for its second place.")

    def _require_whole(self) -> None:
        """Raise unless the steps are fitted, each on the output of the one before."""
        self._require_steps()
        for step, follower in pairwise(self.steps):
            _require_linked(step.get_feature_names_out().tolist(), follower)

    # The last step's methods and results

    def _prepared(self, X: Any) -> Any:
        for step, follower in pairwise(self.steps):
            X = _handed_on(step, follower, X)
        return X

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or not (steps := vars(self).get("steps")):
            raise AttributeError(name)
        found = getattr(steps[0 if name in _OF_FIRST_STEP else -1], name)
        if name[-1] == "_":
            return found
        if name not in _ANSWERING and name not in _FITTING:
            raise AttributeError(f"A Pipeline has no {name!r}: use pipeline[-1].{name}.")
        if name == "inverse_transform":
            return partial(_undone, [step.inverse_transform for step in reversed(steps)])

        @wraps(found)
        def method(X: Any, *args: Any, **kwargs: Any) -> Any:
            return self._called(name, found, X, args, kwargs)

        return method

    def _called(self, name: str, method: Callable[..., Any], X: Any, args: Any, kwargs: Any) -> Any:
        others = {}
        if args or kwargs:
            others = inspect.signature(method).bind(X, *args, **kwargs).arguments
            others = {key: others[key] for key in ("y", "sample_weight", "groups") if key in others}
            require_aligned(X=X, **others)  # The last step no longer sees X's index.
        if name in _FITTING:
            with self._fitting(X, name == "partial_fit", **others) as rows:
                result = method(rows, *args, **kwargs)
        else:
            result = method(self._prepared(X), *args, **kwargs)
        if isinstance(result, Summary):
            notes = self.steps[0]._summary_notes() if self.steps[0]._takes_raw else []
            frozen = Pipeline(list(map(copy.copy, self.steps)))
            return with_preparation(result, frozen._prepared, notes)
        if name == "explain" and hasattr(self.steps[-1], "feature_names_in_"):
            return frame_like(X, result, self.steps[-1].feature_names_in_.tolist())
        if name.endswith("transform") and hasattr(result, "iloc") and hasattr(X, "iloc"):
            result.index = X.index
        return self if result is self.steps[-1] else result

    def __setattr__(self, name: str, value: Any) -> None:
        """A result such as `threshold_` is set on the last step, where it takes effect."""
        if name[-1] == "_" and name[0] != "_":
            setattr(self.steps[-1], name, value)
        elif name not in self._defaults and any(
            name in step._defaults for step in self.steps if isinstance(step, Estimator)
        ):
            raise AttributeError(f"{name} belongs to a step: set it there, as on pipeline[-1].")
        else:
            super().__setattr__(name, value)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the last transformer's output."""
        for i, step in enumerate(self._transformers()):
            # A later step has known its inputs by the names that they had in the fit.
            own = step.get_feature_names_out(None if i else input_features)
            input_features = names_array(step._output_names(list(input_features))) if i else own
        return input_features

    def _transformers(self) -> list[Transformer]:
        return [step for step in self.steps if isinstance(step, Transformer)]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` give a "pandas" or "polars" frame, or by "default" an array."""
        for step in self._transformers()[-1:]:
            step.set_output(transform=transform)
        return self

    # Steps and parameters

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return Pipeline(self.steps[index], backend=self.backend, dtype=self.dtype)
        if isinstance(index, str) and index not in self.named_steps:
            raise KeyError(f"There is no step {index!r}, but only {', '.join(self.named_steps)}.")
        return self.named_steps[index] if isinstance(index, str) else self.steps[index]

    @property
    def named_steps(self) -> dict[str, Any]:
        """The steps by their class in lower case, numbered from 1 where one occurs again."""
        kinds = [type(step).__name__.lower() for step in self.steps]
        counts = Counter(kinds)
        return {
            f"{kind}-{kinds[: i + 1].count(kind)}" if counts[kind] > 1 else kind: self.steps[i]
            for i, kind in enumerate(kinds)
        }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name; if `deep`, also the steps and theirs."""
        params = super().get_params()
        if deep:
            self._require_steps()
        for name, step in self.named_steps.items() if deep else ():
            inner = {f"{name}__{key}": value for key, value in step.get_params().items()}
            params |= {name: step, **inner}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change arguments, a step by its name, or a step's parameter, for the next fit."""
        super().set_params(**{key: params.pop(key) for key in self._defaults if key in params})
        steps = self.named_steps
        for key in sorted(params, key=len):  # A step is replaced before its parameters are set.
            name, _, inner = key.partition("__")
            if name not in steps:
                raise ValueError(
                    f"Invalid parameter {key!r} for Pipeline: start with one of {', '.join(steps)}."
                )
            if inner:
                steps[name].set_params(**{inner: params[key]})
            else:
                steps[name] = params[key]
                self.steps = list(steps.values())
        return self

    def __repr__(self) -> str:
        shared = (f", {key}={vars(self)[key]!r}" for key in ("backend", "dtype") if vars(self)[key])
        return f"Pipeline({self.steps!r}{''.join(shared)})"

    def __sklearn_is_fitted__(self) -> bool:
        return all(step.__sklearn_is_fitted__() for step in self.steps)

    def __sklearn_tags__(self) -> Any:
        tags = self.steps[-1].__sklearn_tags__()
        tags.input_tags = self.steps[0].__sklearn_tags__().input_tags
        return tags

    # Moving and saving

    def to(self, backend: str) -> "Pipeline":
        """A copy whose fitted arrays live on "numpy" or "cupy"."""
        return Pipeline([step.to(backend) for step in self], backend=self.backend, dtype=self.dtype)

    def save(self, path: Any) -> None:
        """Write all the fitted steps to one `.npz` file, which `xpml.load` opens as a pipeline."""
        self._require_whole()
        shared = {"backend": self.backend, "dtype": self.dtype}
        write_models(path, [step._contents() for step in self.steps], shared)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.steps)


def _handed_on(step: Transformer, follower: Estimator, X: Any) -> Any:
    if isinstance(Z := step._transform_for(follower, X), Table):
        _require_linked(Z.names, follower)
    return Z


def _require_linked(names: Any, follower: Estimator) -> None:
    """Raise unless a step's output has the features that the next step was fitted on."""
    known = vars(follower).get("_columns_")
    if known is names or not follower.__sklearn_is_fitted__():
        return
    if len(names) != follower.n_features_in_ or known not in (None, names):
        raise ValueError(
            f"{follower!r:.80} was fitted on other features than the step before it gives, as "
            "happens when two pipelines share a step: fit the whole pipeline again"
        )
    if known:
        follower._columns_ = names  # So that the next comparison takes no time.


def _undone(inverses: list[Callable[[Any], Any]], X: Any) -> Any:
    for inverse in inverses:
        X = inverse(X)
    return X
