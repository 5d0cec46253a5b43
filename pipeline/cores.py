"""How many threads or processes can run at once."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS_DIRECTORY = Path("/proc/self")


@cache
def usable_cores() -> int:
    """The cores that this process may use, by its affinity and the CPU quotas of its cgroup and of those above it."""
    from joblib import cpu_count  # slow to import

    core_count = cpu_count()  # it reads only the quota at the root of the cgroup mount
    with suppress(OSError, ValueError):  # a system without cgroups
        for directory in _find_cgroup_directories():
            core_count = min(core_count, _read_core_limit(directory) or core_count)
    return core_count


def _find_cgroup_directories() -> Iterator[Path]:
    """The directories of this process's CPU cgroup and of its visible ancestors, in cgroup v1 and v2."""
    paths: dict[str, PurePosixPath] = {}  # by file system type
    for line in (_PROCESS_DIRECTORY / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (_PROCESS_DIRECTORY / "mountinfo").read_text(errors="replace").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        root, mount_point = mount_fields.split()[3:5]
        cgroup = paths.get(file_system_fields.partition(" ")[0])
        if cgroup and cgroup.is_relative_to(root) and ".." not in cgroup.parts:
            relative_path = cgroup.relative_to(root)
            for ancestor in relative_path, *relative_path.parents:
                yield Path(mount_point, ancestor)


def _read_core_limit(directory: Path) -> int | None:
    """One cgroup's CPU quota in cores, rounded up, or None if it has none."""
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):  # "max" in v2 and -1 in v1 mean no quota
            text = " ".join((directory / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0 and period > 0:
                return math.ceil(quota / period)
    return None
