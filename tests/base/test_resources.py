import os

import pytest

from pullback.base import resources
from pullback.base.resources import core_count, memory_limit

GIB = 2**30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """16 cores and 64 GiB, and a function that lays out its cgroups."""

    def lay_out(membership, files):
        if membership is not None:
            (tmp_path / "membership").write_text(f"{membership}\n")
        for name, value in files.items():
            path = tmp_path / "cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 2**24}.get)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)
    forget()
    yield lay_out
    forget()


def forget():
    resources._cgroup_cores.cache_clear()
    resources._cgroup_memory.cache_clear()


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (None, {}, 16),
        (None, {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "200000 50000", "a/b/cpu.max": "800000 100000"}, 4),
        ("0::/a", {"b/cpu.max": "100000 100000"}, 16),
        ("3:cpu,cpuacct:/a", quota("cpu,cpuacct/a", 150000), 2),
        ("3:cpu,cpuacct:/docker/unmounted", quota("cpu", 300000), 3),
        ("3:cpu:/", quota("cpu", -1), 16),
        ("4:cpuset:/a\n3:cpu:/", quota("cpu/a", 100000), 16),
        ("nonsense", {"cpu.max": "nonsense"}, 16),
    ],
)
def test_cores_are_limited_by_affinity_and_quota(machine, membership, files, cores):
    machine(membership, files)
    assert (core_count(), type(core_count())) == (cores, int)


def test_files_are_read_once_but_affinity_is_followed(machine, monkeypatch):
    machine("0::/", {"cpu.max": "400000 100000"})
    assert core_count() == 4
    machine("0::/", {"cpu.max": "100000 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5})
    assert core_count() == 2


@pytest.mark.parametrize(
    ("membership", "files", "gib"),
    [
        (None, {}, 64),
        ("0::/", {"memory.max": 2 * GIB}, 2),
        ("0::/job/step", {"job/memory.max": 3 * GIB, "job/step/memory.max": "max"}, 3),
        ("0::/job/a:b", {"job/memory.max": 3 * GIB, "job/a:b/memory.max": GIB}, 1),
        ("0::/job", {"other/memory.max": GIB, "job/child/memory.max": GIB}, 64),
        ("4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 5 * GIB}, 5),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 6 * GIB}, 6),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
    ],
)
def test_memory_is_limited_by_the_cgroup_and_its_ancestors(machine, membership, files, gib):
    machine(membership, files)
    assert memory_limit() == gib * GIB


@pytest.mark.parametrize(
    ("variables", "gib"),
    [
        ({"MEM_PER_NODE": "4096"}, 4),
        ({"MEM_PER_NODE": "0"}, 32),  # Asks for the whole node.
        ({"MEM_PER_NODE": "49152"}, 32),
        ({"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "3"}, 6),
        ({"MEM_PER_CPU": "2048"}, 32),
    ],
)
def test_memory_is_limited_by_slurm(machine, monkeypatch, variables, gib):
    machine("0::/", {"memory.max": 32 * GIB})
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory_limit() == gib * GIB
