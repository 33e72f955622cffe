"""The benchmark's inputs, made with NumPy or CuPy."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import Setting

DATA = Path(os.environ.get("XPML_DATA", Path(__file__).parents[2] / "shared" / "data"))
ABSENT = "skipped: set XPML_DATA to the folder of reference data"


def library(setting: Setting) -> Any:
    if not setting.on_gpu:
        return np
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    return cupy


class _HostGenerator:
    """NumPy's random numbers, as another library's arrays."""

    def __init__(self, xp: Any, seed: int) -> None:
        self._xp, self._rng = xp, np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Any:
        draw = getattr(self._rng, name)
        return lambda *size, **options: self._xp.asarray(draw(*size, **options))


def generator(setting: Setting, seed: int) -> Any:
    """Tiny runs draw on the host, because CuPy on the CPU has no random numbers."""
    xp = library(setting)
    return _HostGenerator(xp, seed) if setting.tiny else xp.random.default_rng(seed)


def to_host(array: Any) -> np.ndarray:
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


@dataclass(frozen=True)
class Shape:
    """Features that share five hidden factors, with means about `offset` deviations from zero."""

    m: int
    n: int
    dtype: str = "float64"
    order: str = "C"
    offset: float = 0.0

    def __str__(self) -> str:
        rows = f"{self.m // 10**6}M" if self.m >= 10**6 else f"{self.m:,}"
        extras = " Fortran" * (self.order == "F") + " off-centre" * bool(self.offset)
        return f"{rows} × {self.n:,} f{self.dtype[-2:]}{extras}"

    @lru_cache(1)  # noqa: B019  Jobs on one shape follow each other, and share its data.
    def features(self, setting: Setting) -> Any:
        xp, m = library(setting), setting.rows(self.m)
        rng = generator(setting, 0)
        X = rng.standard_normal((m, self.n), dtype=self.dtype)
        factors = rng.standard_normal((m, 5), dtype=self.dtype)
        X += factors @ (rng.standard_normal((5, self.n), dtype=self.dtype) / 2)
        X += self.offset * rng.standard_normal(self.n, dtype=self.dtype)
        return xp.asarray(X, order=self.order)

    def regression(self, setting: Setting) -> tuple[Any, Any]:
        X = self.features(setting)
        rng = generator(setting, 1)
        return X, _signal(X, rng, 1)[:, 0] + rng.standard_normal(len(X), dtype=self.dtype)

    def classification(self, setting: Setting, classes: int = 2) -> tuple[Any, Any]:
        X, xp = self.features(setting), library(setting)
        rng = generator(setting, 1)
        noise = -xp.log(-xp.log(rng.random((len(X), classes))))
        labels = (_signal(X, rng, classes) + noise).argmax(axis=1)
        labels[:classes] = xp.arange(classes)
        return X, labels


def _signal(X: Any, rng: Any, columns: int) -> Any:
    z = X @ rng.standard_normal((X.shape[1], columns), dtype=X.dtype)
    z -= z[:1000].mean(axis=0)
    return z * (1.5 / z.std())


def as_frame(X: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(X, columns=[f"column {j}" for j in range(X.shape[1])])


def as_words(labels: Any) -> Any:
    """Class numbers as a pandas column of text, in the same order."""
    import pandas as pd

    return pd.Series(np.array([f"class {k:03}" for k in range(labels.max() + 1)], object)[labels])


def course_digits() -> tuple[Any, Any] | None:
    from scipy.io import loadmat

    path = DATA / "course" / "ex3data1.mat"
    if not path.exists():
        return None
    digits = loadmat(path)
    return np.ascontiguousarray(digits["X"]), digits["y"].ravel().astype(int)


def mnist_5k() -> tuple[Any, Any] | None:
    path = DATA / "mnist" / "mnist_5k.csv.gz"
    if not path.exists():
        return None
    table = np.loadtxt(path, delimiter=",", dtype=np.float32)
    return table[:, :-1], table[:, -1].astype(int)


SMALL = Shape(100, 5)
TALL = Shape(1_000_000, 100)
BROAD = Shape(200_000, 500, "float32")
WIDE = Shape(500, 20_000)
TINY = Shape(150, 6)
MIDDLING = Shape(5000, 400, "float32")
NARROW = Shape(5_000_000, 10, order="F")
HUGE = Shape(100_000, 2000, "float32")
GPU = Shape(4_000_000, 256, "float32")
