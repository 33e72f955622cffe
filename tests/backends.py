"""Putting test data on a backend, and reading results back."""

import os

import array_api_compat
import array_api_strict
import numpy as np
import pytest

from xpml.backend.selection import gpu_problem

NAMES = ["numpy", "strict", "cupy"]
ON_REQUEST = ["torch"]


def require_gpu():
    if gpu_problem() and os.environ.get("XPML_REQUIRE_GPU") == "1":
        pytest.fail(f"XPML_REQUIRE_GPU=1, but {gpu_problem()}", pytrace=False)
    if gpu_problem():
        pytest.skip(f"no GPU: {gpu_problem()}")


class Backend:
    """`xp(data)` is an array on the backend, with floats in the width under test."""

    def __init__(self, name, width):
        self.name, self.width = name, np.dtype(width)

    def rounded(self, data):
        """The values that `self(data)` holds, in float64, for computing the right answer."""
        return np.asarray(data).astype(self.width).astype(np.float64)

    def __call__(self, data):
        data = np.asarray(data)
        return self.unchanged(data.astype(self.width) if data.dtype.kind == "f" else data)

    def unchanged(self, data):
        """`data` on the backend in its own dtype; read-only where the library allows."""
        if self.name == "cupy":
            import cupy

            return cupy.asarray(data)
        if self.name == "torch":
            import torch

            return torch.from_numpy(data.copy())
        data = data.view()
        data.flags.writeable = False
        if self.name == "strict":
            return array_api_strict.asarray(data, device=array_api_strict.Device("device1"))
        return data

    def by_width(self, float64, float32):
        return float64 if self.width == np.float64 else float32

    def holds(self, array):
        """Whether an array has this backend's type and device."""
        example = self([0.0])
        return type(array) is type(example) and array.device == example.device

    def __repr__(self):
        return f"Backend({self.name}, {self.width})"


def host(array):
    """Any backend's array as a NumPy array."""
    if array_api_compat.is_cupy_array(array):
        return array.get()
    if hasattr(array, "to_device") and not isinstance(array, np.ndarray | np.generic):
        array = array.to_device(array_api_strict.Device("CPU_DEVICE"))
    return np.asarray(array)


def assert_close(actual, expected, rtol=0.0, atol=0.0):
    actual, expected = host(actual), host(expected)
    assert expected.ndim == 0 or actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)


def assert_near(actual, expected, tolerance):
    """The largest error is within `tolerance` of the largest expected value."""
    assert_close(actual, expected, atol=tolerance * np.max(np.abs(host(expected)), initial=0))
