"""Where compiled kernels are kept, which of them are stale, and those that an installation brings with it."""

import hashlib
import os
import platform
import re
import shutil
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs
from llvmlite.binding import get_host_cpu_features

BUNDLED = Path(sys.prefix, "kernels")  # an image has a folder here for each target
# By architecture, the processors to compile for ahead of time, the best first, each with the features that it needs.
TARGETS = {
    "x86_64": {
        "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
        "x86-64-v3": ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    },
    "aarch64": {"generic": ()},  # which has NEON
}.get(platform.machine(), {})
_ROOT = Path(__file__).parents[2]  # the directory of the top-level packages
_RELATIVE_IMPORT = re.compile(rb"from (\.+)(\w[\w.]*) import")
_KERNEL_DECORATOR = re.compile(rb"@(?:kernel|inlined|subroutine)")
_FOLDER_NAME = re.compile(r"([0-9a-f]{8}-[a-z_.]+(-boundscheck)?-)?[0-9a-f]{16}")
_UNUSED_SECONDS = 30 * 24 * 3600


def can_run(target: str) -> bool:
    """Whether this processor has all that one of `TARGETS` needs."""
    return all(get_host_cpu_features().get(feature) for feature in TARGETS[target])


def _choose_bundled_target() -> Path | None:
    """Have Numba compile for the best target that is bundled and that this processor can run."""
    if BUNDLED.is_dir() and "NUMBA_CPU_NAME" not in os.environ:
        for target in TARGETS:
            if (BUNDLED / target).is_dir() and can_run(target):
                os.environ.update(NUMBA_CPU_NAME=target, NUMBA_CPU_FEATURES="")
                break
    return BUNDLED / name if (name := os.environ.get("NUMBA_CPU_NAME")) else None


_BUNDLED_FOR_TARGET = _choose_bundled_target()


@cache
def get_cache_directory(component: str, checks_bounds: bool) -> Path:
    """The directory for the kernels of `component`, which is a part of a top-level package, such as `models.auto`.

    Numba notices a change only in a kernel's own file, not in those that it calls, and takes no account of bounds
    checks. So the directory is named by all that may matter, and this installation's others for `component` are stale.
    """
    installation = hashlib.sha256(bytes(_ROOT)).hexdigest()[:8]
    prefix = f"{installation}-{component}{'-boundscheck' * checks_bounds}-"
    base = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("driftwell") / "kernels")
    folder = base / f"{prefix}{compute_digest(_ROOT, component)}"
    with suppress(OSError):  # Numba copes with a cache that cannot be written
        if not folder.exists():
            if _BUNDLED_FOR_TARGET and (_BUNDLED_FOR_TARGET / folder.name).is_dir():
                shutil.copytree(_BUNDLED_FOR_TARGET / folder.name, folder)  # Numba reads only where it may write
            folder.mkdir(parents=True, exist_ok=True)
            remove_stale(folder, prefix)
        folder.touch()
    return folder


def remove_stale(current: Path, prefix: str) -> None:
    """Delete the folders that `current` replaces, and those of any installation that have long been unused."""
    for other in current.parent.iterdir():
        if other != current and _FOLDER_NAME.fullmatch(other.name):
            is_replaced = other.name[:-16] == prefix
            if is_replaced or other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def compute_digest(root: Path, component: str) -> str:
    """A digest of the sources of `component`, and of the components with kernels that it imports, directly or not."""
    components = [component]
    for name in components:
        imported = _read_component(root, name).imports.difference(components)
        components += sorted(other for other in imported if _read_component(root, other).has_kernels)
    digests = b"".join(_read_component(root, name).digest for name in components)
    return hashlib.sha256(digests).hexdigest()[:16]


class _Component(NamedTuple):
    digest: bytes
    imports: set[str]
    has_kernels: bool


@cache
def _read_component(root: Path, name: str) -> _Component:
    path = root.joinpath(*name.split("."))
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    sources = {file: file.read_bytes() for file in files}
    imports = set()
    for file, source in sources.items():
        for dots, module in _RELATIVE_IMPORT.findall(source):
            parts = (*file.relative_to(root).parts[: -len(dots)], *module.decode().split("."))
            if len(parts) > 1:
                imports.add(".".join(parts[:2]))
    text = b"".join(sources.values())
    return _Component(hashlib.sha256(text).digest(), imports, bool(_KERNEL_DECORATOR.search(text)))
