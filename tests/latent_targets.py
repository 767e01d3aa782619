"""Posteriors whose latent prior is written in ``log_density``, and their exact answers."""

import jax.numpy as jnp
import numpy as np

import pullback as pb


def funnel_model(size: int = 9) -> pb.Model:
    """Neal's funnel: ``v`` is the log variance of each element of ``x``."""
    return pb.Model(
        {"v": pb.Normal(0, 3), "x": pb.real(size)},
        lambda v, x: pb.Normal(0, jnp.exp(v / 2)).log_prob(x).sum(),
    )


def brownian_model(y: np.ndarray) -> pb.Model:
    """A random walk from zero, observed with noise. A NaN in ``y`` is a gap."""
    seen = np.flatnonzero(~np.isnan(y))

    def log_density(innovation, noise, x, data):
        return {
            "x": pb.Normal(0, innovation).log_prob(jnp.diff(x, prepend=0.0)).sum(),
            "y": pb.Normal(x[data["seen"]], noise).log_prob(data["y"]).sum(),
        }

    return pb.Model(
        {"innovation": pb.LogNormal(0, 2), "noise": pb.LogNormal(0, 2), "x": pb.real(len(y))},
        log_density,
        data={"n": len(y), "seen": seen, "y": y[seen]},
    )
