import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.sampling.assertions import assert_moments


@pytest.mark.parametrize("processes", [1, 2])
def test_chains_and_data_sets_shard_over_devices_and_hosts(tmp_path, processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    paths = [tmp_path / f"{process}.npz" for process in range(processes)]
    # JAX warns that a proxy can make its coordinator hang.
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    running = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "tests.sampling.sharded_run",
                *map(str, (path, port, processes, i)),
            ],
            cwd=Path(__file__).parents[2],
            env=env | {"JAX_PLATFORMS": "cpu"},
        )
        for i, path in enumerate(paths)
    ]
    try:
        assert [process.wait(timeout=240) for process in running] == [0] * processes
    finally:
        for process in running:
            process.kill()
    first, last = dict(np.load(paths[0])), dict(np.load(paths[-1]))
    np.testing.assert_equal(first, last)
    # One host ignores its 100 CPU devices. Each of two uses as many as it has cores.
    assert first["defaults"].tolist() == [{1: 1, 2: 4}[processes], 4]
    np.testing.assert_equal(first["resumed"], first["tau"])
    assert len(np.unique(first["tau"][:, -1])) == 35
    for tau in first["tau"], *first["many"]:
        assert_moments(tau, 3.859078, 2.776987)
