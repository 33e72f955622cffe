"""A table together with a way of holding it: float width, layout, weights and source."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field

import dask.array as da
import numpy as np
import scipy.sparse
from scipy.stats import rankdata

from tests.backends import Backend
from tests.rig import tables
from tests.routes import as_if
from tests.sources.conftest import collected

SOURCES = ["dense", "dense", "dense", "sparse", "memmap", "dask", "partial_fit"]
WEIGHTS = {
    "none": lambda rng, m: None,
    "counts": lambda rng, m: np.r_[1.0, 2.0, rng.integers(0, 4, m)][:m],
    "uniform": lambda rng, m: rng.random(m) + 0.01,
    "uneven": lambda rng, m: np.exp(2 * rng.normal(size=m)),
    "shares": lambda rng, m: np.full(m, 1 / m),
    "fives": lambda rng, m: np.full(m, 5.0),
}
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}


@dataclass
class Draw:
    """The source of one case. `routes` counts its fits, and `facts` describes it if it fails."""

    seed: int
    most_values: int
    backend: str = "numpy"
    routes: Counter = field(default_factory=Counter)
    facts: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def perhaps_as_if(self, *ways):
        """A context in which, now and then, the data takes the routes of far larger data."""
        chosen = [way for way in ways if self.rng.random() < 0.15]
        self.facts += [f"as if {way}" for way in chosen]
        return as_if(*chosen)

    def case(self, sources=SOURCES, least_rows=2, most_values=np.inf, **limits):
        rng, most_values = self.rng, min(self.most_values, most_values)
        is_real, its_own = rng.random() < 0.12, np.random.default_rng(rng.integers(2**32))
        X, kinds = (is_real and tables.real(its_own, most_values, least_rows)) or tables.made_up(
            its_own, *tables.shape(its_own, most_values, least_rows, **limits)
        )
        return self.holding(X, kinds, sources)

    def holding(self, X, kinds, sources):
        """A case with this table."""
        rng = self.rng
        xp = Backend(self.backend, self.pick("float64", "float64", "float32"))
        weights = self.pick(*["none"] * 4, *WEIGHTS)
        weight = WEIGHTS[weights](rng, len(X))
        source, layout = self.pick(*sources), self.pick("C", *LAYOUTS)
        self.facts += [X.shape, kinds, xp, source, layout, f"weights {weights}"]
        weight = None if weight is None else xp.rounded(weight)
        return Case(self, xp.rounded(X), weight, xp, source, layout)


@dataclass
class Case:
    """`X` and `weight` are the float64 values of what the estimator is given."""

    draw: Draw
    X: np.ndarray
    weight: np.ndarray | None
    xp: Backend
    source: str
    layout: str

    @property
    def weights(self):
        return np.ones(len(self.X)) if self.weight is None else self.weight

    def signal(self, outputs=1):
        """Columns of mean 0 and deviation 1 that depend on X, linearly or through its ranks."""
        rng, X = self.draw.rng, self.X
        used = rng.permutation(X.shape[1])[: self.draw.pick(3, 10, 100)]
        features = rankdata(X[:, used], axis=0) if rng.random() < 0.5 else X[:, used] - X[0, used]
        return standardised(standardised(features) @ rng.normal(size=(len(used), outputs)))

    def targets(self, outputs=1):
        """A signal plus noise, in some units."""
        rng, pick = self.draw.rng, self.draw.pick
        y = self.signal(outputs) + pick(0, 0.01, 0.3, 1) * rng.normal(size=(len(self.X), outputs))
        return self.xp.rounded((y + pick(0, 3, 100)) * pick(1, 1, 1e-3, 1e5))

    def labels(self, classes=2):
        """Noisy labels from 0, of which each has some weight. It needs as many rows that do."""
        rng, pick = self.draw.rng, self.draw.pick
        z = pick(0.5, 2, 5) * self.signal(classes) + pick(0, 0, 3) * np.arange(classes)
        y = np.argmax(z + rng.gumbel(size=z.shape), axis=1)
        y[rng.permutation(np.flatnonzero(self.weights))[:classes]] = np.arange(classes)
        return y

    def stored(self, X):
        """Rows in this case's float, layout and source."""
        X, rng = LAYOUTS[self.layout](X.astype(self.xp.width)), self.draw.rng
        on_gpu = self.xp.name == "cupy"
        if self.source == "sparse" and on_gpu:
            from cupyx.scipy.sparse import csr_matrix

            return csr_matrix(scipy.sparse.csr_matrix(X))
        if self.source == "sparse":
            return scipy.sparse.csr_array(X)
        if self.source == "dask":
            cuts = np.diff([0, *np.sort(rng.integers(len(X) + 1, size=2)), len(X)])
            chunked = da.from_array(X, (tuple(cuts), -1), name=False)
            return chunked.map_blocks(self.xp.unchanged) if on_gpu else chunked
        if self.source == "memmap":
            with tempfile.TemporaryFile() as file:
                order = "F" if self.layout == "F" else "C"
                on_disk = np.memmap(file, X.dtype, "w+", shape=X.shape, order=order)
            on_disk[...] = X
            return on_disk
        return self.xp.unchanged(X)

    def fit(self, model, y=None, **batch_options):
        """The model, fitted at once or in batches, with its route counted."""
        self.draw.facts.append(model)
        m, method, options = len(self.X), model.fit, {}
        parts = [slice(m)]
        if self.source == "partial_fit":
            cuts = np.unique([0, *self.draw.rng.integers(1, m + 1, size=3), m])
            parts, method, options = map(slice, cuts, cuts[1:]), model.partial_fit, batch_options
        for part in parts:
            weight = None if self.weight is None else self.weight[part].astype(self.xp.width)
            method(
                self.stored(self.X[part]),
                None if y is None else y[part],
                **options,
                sample_weight=weight,
            )
        route = getattr(model, "method_", self.source)
        self.draw.facts.append(route)
        self.draw.routes[f"{type(model).__name__}: {route}"] += 1
        return model

    def answer(self, method, X=None):
        """A fitted model's method on the rows as they are stored, in float64."""
        return collected(method(self.stored(self.X if X is None else X))).astype(np.float64)


def standardised(X):
    X = X - X.mean(axis=0)
    return X / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
