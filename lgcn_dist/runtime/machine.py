"""The cores and memory that this process may use: the machine's, within the limits of its control groups."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """Yields the folders of the process's own group and of all above it, in cgroup v2 and in v1.

    Slurm and systemd set limits anywhere on that path. A container may see its own group as the root.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = _CGROUP / controller if controllers else _CGROUP, Path(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _limit(group: Path, *names: str) -> list[int]:
    """The numbers in these files, or none if the group lacks them or has no limit (`max` or -1)."""
    try:
        words = [word for name in names for word in (group / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def free_memory() -> int:
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [size for group in _groups("memory") for name in names for size in _limit(group, name)]
    return min([psutil.virtual_memory().available, *limits])


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        if limit := _limit(group, "cpu.max") or _limit(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = limit
            cpus = min(cpus, math.ceil(quota / period))
    return cpus
