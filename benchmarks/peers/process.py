"""Starting a worker with empty caches, hearing from it in time, and ending all that it started."""

import contextlib
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]


class WorkerError(Exception):
    """The worker died. The message is the last line that it printed."""


class Worker:
    def __init__(self, process: subprocess.Popen, log: Path, started: float) -> None:
        self._process, self._log, self.started = process, log, started

    def send(self, *message) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` says why.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def has_replied(self, seconds: float) -> bool:
        """Or has died, within this time."""
        return bool(select.select([self._process.stdout], [], [], seconds)[0])

    def receive(self, seconds: float) -> dict:
        if not self.has_replied(seconds):
            raise TimeoutError
        if line := self._process.stdout.readline():
            return json.loads(line)
        code = self._process.wait()
        printed = self._log.read_text(errors="replace").strip().splitlines()
        raise WorkerError(printed[-1] if printed and code > 0 else f"exit status {code}")

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


@contextlib.contextmanager
def start(
    module: str, on_gpu: bool, log: Path, task: tuple | None = None, cache: Path | None = None
) -> Iterator[Worker]:
    """A worker for ``task``. Without one, it replies with the library's versions.

    Compiled code is kept in ``cache``, or with none is thrown away.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as errors:
        command = [sys.executable, "-m", "benchmarks.peers.worker", module]
        if task:
            path = Path(scratch, "task.pickle")
            path.write_bytes(pickle.dumps(task))
            command.append(str(path))
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            bufsize=0,  # A buffer would hide a waiting reply from `select`.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=ROOT,
            env=_environment(scratch, on_gpu, cache),
            start_new_session=True,
        )
        with process, contextlib.closing(Worker(process, log, started)) as worker:
            yield worker


def _environment(scratch: str, on_gpu: bool, cache: Path | None) -> dict[str, str]:
    environment = os.environ | {
        "TMPDIR": scratch,
        "PYTENSOR_FLAGS": f"base_compiledir={cache or scratch}/pytensor",
        "NUMBA_CACHE_DIR": f"{cache or scratch}/numba",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "CUDA_CACHE_DISABLE": "1",
        "CCACHE_DISABLE": "1",
        "JAX_ENABLE_X64": "true",
        "JAX_PLATFORMS": "cpu",
    }
    if cache:
        environment |= {
            "JAX_ENABLE_COMPILATION_CACHE": "true",
            "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
    # An installed library comes with its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    if on_gpu:
        del environment["JAX_PLATFORMS"]
    return environment
