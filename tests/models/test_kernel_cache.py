import os

import pytest

from driftwell.models.core.kernel_cache import compute_digest, remove_stale


def test_only_our_own_replaced_or_long_unused_caches_are_removed(tmp_path):
    def made(name, days_unused=0):
        (folder := tmp_path / name).mkdir()
        (folder / "kernel.nbc").touch()
        os.utime(folder, (0, folder.stat().st_mtime - days_unused * 86_400))
        return folder

    ours, digest = "0123abcd-models-", "f" * 16
    current, _, _, _ = (
        made(ours + "0" * 16),
        made(ours + digest),
        made(digest, 40),
        made(f"ffffffff-models-{digest}", 40),
    )
    kept = [
        made(f"0123abcd-pipeline-{digest}"),
        made(f"{ours}boundscheck-{digest}"),
        made(f"eeeeeeee-models-{digest}", 20),
    ]
    kept.append(made("another_library_0123", 400))
    remove_stale(current, ours)
    assert set(tmp_path.iterdir()) == {current, *kept}


SOURCES = {
    "models/core/jit.py": "@inlined",
    "models/drift/test.py": "from ..core.jit import inlined\n@inlined",
    "models/auto/parts/learner.py": "from ...drift.test import observe\n@kernel",
    "models/tree.py": "from .core.jit import kernel\n@kernel",
    "pipeline/engine/join.py": "from ...models import LEARNERS\nfrom ...models.core.jit import kernel\n@kernel",
}


@pytest.mark.parametrize(
    ("edited_file", "expected"),
    [
        ("models/core/jit.py", {"models.auto", "models.tree", "pipeline.engine"}),
        ("models/drift/test.py", {"models.auto"}),
        ("models/tree.py", {"models.tree"}),
        ("pipeline/engine/join.py", {"pipeline.engine"}),
    ],
)
def test_an_edit_invalidates_the_kernels_that_import_it_and_no_others(tmp_path, edited_file, expected):
    edited_sources = SOURCES | {edited_file: SOURCES[edited_file] + "\n# edited"}
    for directory, sources in ("before", SOURCES), ("after", edited_sources):
        for name, text in sources.items():
            path = tmp_path / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    invalidated = {
        component
        for component in ("models.auto", "models.tree", "pipeline.engine")
        if compute_digest(tmp_path / "before", component) != compute_digest(tmp_path / "after", component)
    }
    assert invalidated == expected
