"""A description of this installation, for bug reports."""

import platform

from xpml.backend import threads
from xpml.backend.selection import gpu_problem, selected_backend
from xpml.exceptions import BackendUnavailableError

_PACKAGES = ("xpml", "numpy", "array-api-compat", "threadpoolctl", "narwhals", "nvmath-python")


def show_config() -> None:
    """Print the versions, devices, BLAS libraries and thread count that xpml would use.

    >>> import xpml
    >>> xpml.show_config()  # doctest: +ELLIPSIS
    python...
    """
    lines = [("python", f"{platform.python_version()} on {platform.platform()}")]
    lines += [(package, _version(package)) for package in _PACKAGES]
    lines += [("blas", _described(blas.info())) for blas in threads.blas_libraries()]
    lines += [("threads", str(threads.thread_count())), ("backend", _selection()), *_gpus()]
    print("\n".join(f"{name:<18}{value}" for name, value in lines))


def _described(blas: dict[str, str]) -> str:
    kernel = f", {blas['architecture']} kernel" if blas.get("architecture") else ""
    return f"{blas['internal_api']} {blas['version']}{kernel}"


def _version(package: str) -> str:
    from importlib import metadata  # It would be a tenth of xpml's import time.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _selection() -> str:
    try:
        return selected_backend() or "where the data lives"
    except (ValueError, BackendUnavailableError) as error:
        return str(error)


def _gpus() -> list[tuple[str, str]]:
    if gpu_problem():
        return [("gpu", f"none, because {gpu_problem()}")]
    import cupy

    runtime = cupy.cuda.runtime
    lines = [("cupy", f"{cupy.__version__}, CUDA runtime {runtime.runtimeGetVersion()}")]
    for index in range(runtime.getDeviceCount()):
        card = runtime.getDeviceProperties(index)
        lines.append(
            (f"gpu {index}", f"{card['name'].decode()}, {card['totalGlobalMem'] >> 30} GiB")
        )
    return lines
