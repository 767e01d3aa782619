"""Every built-in bijector, broken in every way, must fail with the right cause, and pass unbroken.

The fault is a traced number, so all the mutants of one bijector share their compiled programs.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from tests.bijectors.test_contract import CASES

FAULTS = {
    "none": None,
    "missing": "is missing",
    "doubled": "is doubled",
    "sign": "sign is flipped, as in the log-det of the inverse",
    "right at 0": "right only at u = 0",
    "offset": "constant offset of +0.25",
    "no abs": "absolute value is missing",
    "wrong inverse": "inverse is wrong",
    "stopped": "gradient of log_det",
    "wrong rule": "gradient of log_det",
    "stopped forward": "gradient of forward",
    "folded": "not one-to-one",
    "clipped": "not one-to-one",
}
BUILT_IN = {name: case.bijector for name, case in CASES.items() if "custom" not in name}
BUILT_IN["unit_vector"] = pb.unit_vector(3)


@jax.custom_jvp
def scale_gradient(value, factor):
    return value


scale_gradient.defjvps(lambda tangent, _, value, factor: factor * tangent, None)


class Mutant(pb.Bijector):
    """``inner`` after a decreasing bend, so that no fault is harmless even for ``pb.real``."""

    inner: pb.Bijector
    fault: float
    support = ""

    def parts(self):
        return self.inner.parts()

    def free_coordinates(self, u):
        return self.inner.free_coordinates(self._bend(u)[0])

    def _choose(self, otherwise, choices):
        for name, value in choices.items():
            otherwise = jnp.where(self.fault == list(FAULTS).index(name), value, otherwise)
        return otherwise

    def _bend(self, u):
        u = self._choose(u, {"folded": jnp.abs(u), "clipped": jnp.clip(u, -2.5, 2.5)})
        u = scale_gradient(u, self._choose(1.0, {"stopped forward": 0.0}))
        return -2 * jnp.sinh(u / 4), jnp.sum(jnp.log(jnp.cosh(u / 4) / 2))

    def _forward_and_log_det(self, u):
        bent, outer = self._bend(u)
        x, right = self.inner.forward_and_log_det(bent)
        right += outer
        choices = {
            "missing": 0.0,
            "doubled": 2 * right,
            "sign": -right,
            "right at 0": right + 0.01 * jnp.sum(u**2),
            "offset": right + 0.25,
            "no abs": jnp.log(-jnp.exp(jax.lax.stop_gradient(right))),
        }
        factor = self._choose(1.0, {"stopped": 0.0, "wrong rule": 1.05})
        return x, scale_gradient(self._choose(right, choices), factor)

    def _inverse(self, x):
        u = 4 * jnp.arcsinh(-self.inner.inverse(x) / 2)
        return self._choose(u, {"wrong inverse": u + 0.01})


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_mutant_is_caught(name):
    inner = BUILT_IN[name]
    for index, (fault, cause) in enumerate(FAULTS.items()):
        report = pb.check_bijector(Mutant(inner.free_shape, inner.shape, inner, float(index)))
        if cause is None:
            assert report.verdict == "pass", report
        elif (name, fault) == ("unit_vector", "right at 0"):  # It is undefined at 0.
            assert "varies with u" in report.findings[0].cause, report
        else:
            assert report.verdict == "fail", (fault, report)
            assert cause in report.findings[0].cause, (fault, report)
            assert np.shape(report.findings[0].point) == inner.free_shape


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_built_in_bijector_is_failed(name):
    report = pb.check_bijector(BUILT_IN[name])
    assert report.verdict == "pass", report
