"""The count of usable cores respects the CPU quota of every enclosing cgroup."""

import joblib
import pytest

from driftwell.pipeline import cores

V2_MOUNT = "30 20 0:26 {root} {directory} rw shared:4 - cgroup2 cgroup2 rw"
V1_MOUNT = "30 20 0:26 {root} {directory} rw - cgroup cgroup rw,cpu,cpuacct"


def describe_v1_quota(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("mount", "root", "membership", "files", "expected"),
    [
        (V2_MOUNT, "/", "0::/a/b", {"a/b/cpu.max": "250000 100000"}, 3),
        (V2_MOUNT, "/", "0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        (V2_MOUNT, "/", "0::/a/b", {"a/b/cpu.max": "800000 100000", "cpu.max": "10000 100000"}, 1),
        (V2_MOUNT, "/pod", "0::/pod/a", {"a/cpu.max": "400000 100000"}, 4),
        (V2_MOUNT, "/", "0::/a", {"other/cpu.max": "100000 100000", "a/cpu.max": "malformed"}, 64),
        (V2_MOUNT, "/", "0::/a", {"a/cpu.max": "9900000 100000"}, 64),
        (V1_MOUNT, "/", "3:cpuset:/\n2:cpu,cpuacct:/a/b", describe_v1_quota("a", "500000"), 5),
        (V1_MOUNT, "/", "2:cpu,cpuacct:/a", describe_v1_quota("a", "-1"), 64),
        ("", "/", None, {}, 64),
    ],
)
def test_the_smallest_enclosing_quota_limits_the_cores(tmp_path, monkeypatch, mount, root, membership, files, expected):
    for name, text in files.items():
        path = tmp_path / "mount" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    if membership:
        (tmp_path / "cgroup").write_text(membership + "\n")
        (tmp_path / "mountinfo").write_text(mount.format(root=root, directory=tmp_path / "mount") + "\n")
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr(cores, "_PROCESS_DIRECTORY", tmp_path, raising=False)
    assert cores.usable_cores.__wrapped__() == expected
