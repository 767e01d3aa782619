"""The cores and memory that this process may use, which may be far less than the machine has."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def core_count() -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _cgroup_cores()))


def memory_limit() -> float:
    """In bytes, the least of the machine's memory, the cgroup limits and Slurm's allocation."""
    return min(_physical_memory(), _cgroup_memory(), _slurm_memory())


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows refuses the allocation itself.
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _slurm_memory() -> float:
    """Some clusters enforce this by polling, and set no cgroup limit."""
    per_node, per_cpu, cpus = (
        _limit(os.environ.get(f"SLURM_{name}", ""))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return 2**20 * min(per_node, per_cpu * cpus)


@functools.cache
def _cgroup_memory() -> float:
    names = "memory.max", "memory.limit_in_bytes"
    return min(_limit(_read(folder / name)) for folder in _cgroups("memory") for name in names)


@functools.cache
def _cgroup_cores() -> float:
    cores = math.inf
    for folder in _cgroups("cpu"):
        version_1 = _read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")
        version_2 = _read(folder / "cpu.max").partition(" ")[::2]
        for quota, period in (map(_limit, version_1), map(_limit, version_2)):
            if period < math.inf:
                cores = min(cores, quota / period)
    return cores


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, any of which may set a limit.

    A container may mount its own cgroup as the root, and then only the root exists.
    """
    yield from (_CGROUPS, _CGROUPS / controller)
    for line in _read(_MEMBERSHIP).splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        # Version 2 has one hierarchy, which lists no controllers.
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(name.lstrip("/"))
            for mount in {controllers, controller} if controllers else {""}:
                yield from (_CGROUPS / mount / each for each in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _limit(text: str) -> float:
    """No limit is "max" in cgroup version 2, -1 in version 1, and 0 in Slurm."""
    return int(text) if text.isdecimal() and int(text) else math.inf
