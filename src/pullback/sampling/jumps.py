"""A Metropolis move of one element between the components of its mixture prior.

The CDF gives each component room, but a likelihood with heavy tails can still leave a deep valley
between a spike and the place where the data put the slab. No trajectory crosses that, and warm-up
would then tilt the CDF by the one mode that it had seen.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import tree_where
from pullback.model import Model
from pullback.sampling.kernels.base import Info, Kernel, LogDensity, Params, Point
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.centring import elements_of, mixtures
from pullback.sampling.transports.conditional import priors_given
from pullback.sampling.transports.quantiles import Quantiles


def with_jumps(kernel: Kernel, count: Array, model: Model, coordinates: Coordinates) -> Kernel:
    """The kernel, followed by some jumps if the model has a mixture."""
    if not (names := mixtures(model)):
        return kernel

    def noise(key: Array, position: Array) -> tuple[Array, Array]:
        own, extra = jax.random.split(key)
        return kernel.noise(own, position), extra

    def step(
        noise: tuple[Array, Array], point: Point, log_density: LogDensity, params: Params
    ) -> tuple[Point, Info]:
        def jump(i: Array, point: Point) -> Point:
            normal = jax.random.normal(jax.random.fold_in(noise[1], i), (4,), point.position.dtype)
            offset, (element, component, chance) = normal[0], jax.scipy.special.ndtr(normal[1:])
            z, odds = _propose(
                model, coordinates, names, point.position, element, component, offset
            )
            if kernel.needs_gradient:
                new = Point(z, *jax.value_and_grad(log_density)(z))
            else:
                new = Point(z, log_density(z), point.gradient)
            is_accepted = jnp.log(chance) < new.log_density - point.log_density + odds
            return tree_where(is_accepted & jnp.isfinite(new.gradient).all(), new, point)

        point, info = kernel.step(noise[0], point, log_density, params)
        point = jax.lax.fori_loop(jnp.int32(0), count.astype(jnp.int32), jump, point)
        return point, info._replace(n_steps=info.n_steps + count)

    return kernel._replace(step=step, noise=noise)


def beside_jumps(gradient: Array, count: Array, model: Model, coordinates: Coordinates) -> Array:
    """A gradient in ``z`` without its part along the mixtures, if each has a jump.

    The edges of a component are steep, but they are then no neck that chains must squeeze through.
    """
    if not (is_mixture := elements_of(model, mixtures(model))).any():
        return gradient
    metric, is_left_out = coordinates.metric, is_mixture & (count >= is_mixture.sum())
    return metric.whiten_gradient(jnp.where(is_left_out, 0, metric.unwhiten_gradient(gradient)))


def _propose(
    model: Model,
    coordinates: Coordinates,
    names: tuple[str, ...],
    z: Array,
    element: Array,
    component: Array,
    offset: Array,
) -> tuple[Array, Array]:
    """The new ``z``, and the log odds of proposing the way back. The rest of ``v`` stays."""
    metric, centring = coordinates.metric, coordinates.partial_centring
    v = metric.forward(model, z)[0]
    priors = priors_given(model, centring.locate(model, v).prior.values)
    parts, places, found = model.split(v), model.split(jnp.arange(len(v))), []
    for name in names:
        own = Quantiles(priors[name], *(model.split(row)[name] for row in centring))
        found.append((places[name], *_between(*own.rooms(), parts[name], component, offset)))
    every = [jnp.concatenate(each, axis=None) for each in zip(*found, strict=True)]
    place, new, log_odds = (x[(element * len(x)).astype(int)] for x in every)
    # As a change, which does not round the other elements.
    return z + metric.inverse(model, metric.centre.at[place].add(new - v[place])), log_odds


def _between(
    centres: Array, widths: Array, v: Array, component: Array, offset: Array
) -> tuple[Array, Array]:
    """A draw from a mixture of normals, and its log density at ``v`` less that at the draw.

    It is made in ``v``, since ``u`` may round a whole spike to one value.
    """

    def log_density(v: Array) -> Array:
        return jax.nn.logsumexp(jax.scipy.stats.norm.logpdf(v, centres, widths), axis=0)

    new = (centres + widths * offset)[(component * len(centres)).astype(int)]
    return new, log_density(v) - log_density(new)
