"""The time that the checks take, against one Jacobian and log-det by plain autodiff.

python -m benchmarks.checks
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

import pullback as pb
from pullback.checks import require_right_log_dets

BIJECTORS = {
    "your own exp, 1,000": pb.bijector(jnp.exp, jnp.log, log_det=jnp.sum, shape=1000),
    "your own cumsum(exp), 1,000": pb.bijector(
        lambda u: jnp.cumsum(jnp.exp(u)), log_det=jnp.sum, shape=1000
    ),
    "simplex(1001)": pb.simplex(1001),
    "ordered(1000, lower=0, upper=1)": pb.ordered(1000, lower=0, upper=1),
    "cholesky_corr(46)": pb.cholesky_corr(46),
    "cov_matrix(45)": pb.cov_matrix(45),
    "unit_vector(1000)": pb.unit_vector(1000),
}


def seconds(fn, *args):
    begin = time.perf_counter()
    result = jax.block_until_ready(fn(*args))
    return result, time.perf_counter() - begin


def autodiff_log_det(bijector, u):
    return jnp.linalg.slogdet(jax.jacfwd(bijector.free_coordinates)(u))[1]


def main():
    print("| Bijector | Verdict | Cold s | Warm s | Cold, over one autodiff log-det |")
    print("| --- " * 5 + "|")
    for name, bijector in BIJECTORS.items():
        (report, cold), (_, warm) = (seconds(pb.check_bijector, bijector) for _ in range(2))
        with jax.enable_x64(True):
            _, peer = seconds(
                jax.jit(autodiff_log_det), bijector, np.full(bijector.free_shape, 0.1)
            )
        print(f"| `{name}` | {report.verdict} | {cold:.1f} | {warm:.2f} | {cold / peer:.1f} |")
    for name, declaration in {
        "no log-det of your own": pb.positive(),
        "one of your own": pb.bijector(jnp.exp, jnp.log, log_det=lambda u: u),
    }.items():
        model = pb.Model({"x": declaration})
        first, later = (1e3 * seconds(require_right_log_dets, model)[1] for _ in range(2))
        print(f"Check before a run, {name}: {first:.0f} ms, then {later:.2f} ms")


if __name__ == "__main__":
    main()
