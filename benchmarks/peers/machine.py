"""What a measurement was made on."""

import os
import platform
import subprocess
import sys
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def installed(*packages: str) -> dict[str, str]:
    from importlib.metadata import version  # Here, to stay out of the workers' cold time.

    return {package: version(package) for package in packages}


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    except FileNotFoundError:
        return ""
    return done.stdout.strip()


def gpu() -> str:
    """The GPU that JAX would use, or "". Asked in a process that ends, and so frees its memory."""
    return _output(sys.executable, "-c", "import jax; print(jax.devices('gpu')[0].device_kind)")


def commit() -> str:
    return _output("git", "rev-parse", "--short", "HEAD") or "unknown"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{next(names, platform.processor())}, {cores()} cores, {memory:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )
