"""What this machine, or the container on it, has to give."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """From the first file that exists, of cgroup v2's and v1's. None where there is no limit."""
    for name in names:
        if (_CGROUP / name).exists():
            words = (_CGROUP / name).read_text().split()
            return [int(word) for word in words] if all(word.isdigit() for word in words) else []
    return []


def free_memory() -> int:
    limits = _cgroup_numbers("memory.max", "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limits])


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max")
    return min(cpus, math.ceil(quota[0] / quota[1])) if quota else cpus


def usable_gpus() -> int:
    import torch

    return torch.cuda.device_count()
