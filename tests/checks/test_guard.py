import jax.numpy as jnp
import pytest

import pullback as pb
from pullback.checks import require_right_log_dets


def square(times):
    """One-to-one only on the positives, so it can be checked only after what comes before it."""
    return pb.bijector(jnp.square, jnp.sqrt, log_det=lambda y: times * jnp.log(2 * y))


def scaled(scale, times):
    return pb.bijector(lambda u: scale * u, log_det=lambda u: times * jnp.log(scale))


class Exp(pb.Bijector):
    times: float
    support = "(0, inf)"

    def _forward_and_log_det(self, u):
        return jnp.exp(u), self.times * u

    def _inverse(self, x):
        return jnp.log(x)


DECLARATIONS = {
    "chain": lambda times: pb.chain(pb.positive(), square(times)),
    "repeat": lambda times: pb.repeat(pb.chain(pb.positive(), square(times)), 5000),
    "Transformed": lambda times: pb.Transformed(pb.Gamma(2, rate=1), square(times)),
    "function": lambda times: lambda scale: scaled(scale, times),
    "subclass": lambda times: Exp((), (), float(times)),
}


@pytest.mark.parametrize("name", DECLARATIONS)
def test_a_wrong_log_det_is_refused_wherever_it_sits(name):
    def model(times):
        return pb.Model({"scale": pb.positive(), "x": DECLARATIONS[name](times)})

    require_right_log_dets(model(1))
    wrong = model(0)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"params\['x'\]: fail"):
            require_right_log_dets(wrong)


def test_new_data_are_checked_without_tracing_again():
    traces = []

    def declare(data):
        traces.append(None)
        return scaled(data["scale"], 0)

    model = pb.Model({"x": declare}, data={"scale": 1.0})
    require_right_log_dets(model)
    traces.clear()
    with pytest.raises(pb.CheckError, match="is missing"):
        require_right_log_dets(model.with_data({"scale": 3.0}))
    assert not traces


def test_a_log_det_that_cannot_be_checked_is_a_warning():
    model = pb.Model({"x": pb.bijector(jnp.cumsum, log_det=lambda u: 0.0, shape=3000)})
    with pytest.warns(UserWarning, match="used unchecked"):
        require_right_log_dets(model)
