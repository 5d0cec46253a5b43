"""Compiles the functions that only kernels call as far as LLVM's intermediate code, which saves a third of the time.

Numba would optimise each of them and give it machine code, and then do both again for every caller up to the kernel.
Only the kernel's copy ever runs. This leans on Numba's internals.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_NO_MACHINE_CODE = SimpleNamespace(set_env=lambda name, environment: None)


class _LinkOnlyLibrary(JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        return _NO_MACHINE_CODE if self._finalized else self._codegen

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class LinkOnlyCompiler(Compiler):
    """The `pipeline_class` of such a function."""

    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        super().__init__(typing_context, target_context, _LinkOnlyLibrary(target_context.codegen(), "link"), *others)
