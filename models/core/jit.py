"""How kernels, the functions that Numba compiles, are built and cached.

With `NUMBA_BOUNDSCHECK=1` in the environment every kernel checks its indices, and is cached apart.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numba
from filelock import FileLock
from numba.core import config as numba_config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime.nrt import rtsys

from .kernel_cache import get_cache_directory
from .linking import LinkOnlyCompiler

_numba_config: Any = numba_config
_numba_config.reload_config()  # `kernel_cache` may have chosen its target processor

# NaN marks a missing value, so the fast-math flags that assume finite numbers stay off. Kernels never
# allocate; without Numba's runtime they also count no references, which would cost more than the work.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "_nrt": False,
}
_NOT_FOR_PYTHON: dict[str, Any] = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": LinkOnlyCompiler,
}
_LONGEST_COMPILATION_SECONDS = 120


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    root, *path = function.__module__.split(".")
    component = ".".join(path[:2]) if root == "driftwell" else "models.core"
    folder = get_cache_directory(component, bool(_numba_config.BOUNDSCHECK))
    users_folder, _numba_config.CACHE_DIR = _numba_config.CACHE_DIR, str(folder)
    try:
        compiled: Any = numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)  # type: ignore
    finally:
        _numba_config.CACHE_DIR = users_folder
    if not _numba_config.DISABLE_JIT:
        lock = f"{folder}/{function.__module__}.{function.__name__}.lock"
        compiled.compile = partial(_compile_once, compiled.compile, lock)
        compiled._cache.load_overload = partial(_load, compiled._cache)
    return compiled


def _compile_once(compile_or_load: Callable[[Any], Any], lock: str, signature: Any) -> Any:
    """While one process compiles a kernel, the others wait and then load it."""
    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError):  # the cache is read-only, or the lock's holder is stuck
            stack.enter_context(FileLock(lock, _LONGEST_COMPILATION_SECONDS))
        return compile_or_load(signature)


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Numba would first import all that it needs to compile, which takes a fifth of a short command's time."""
    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a step of a hot loop. Only kernels can call it."""
    return numba.njit(forceinline=True, **_NOT_FOR_PYTHON, **_OPTIONS)(function)  # type: ignore


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a rare or large step. Only kernels can call it."""
    return numba.njit(**_NOT_FOR_PYTHON, **_OPTIONS)(function)  # type: ignore


@inlined
def fill(array: Any, value: float) -> None:
    """`array[:] = value` for one dimension, which in a kernel would need Numba's runtime."""
    for index in range(len(array)):
        array[index] = value
