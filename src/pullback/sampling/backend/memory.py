"""Fitting a run to the memory of the host and the devices, or refusing it before it starts."""

import math

import jax

from pullback.base.jaxprs import equations, shape_of
from pullback.base.resources import memory_limit
from pullback.model import Model
from pullback.sampling.backend import devices
from pullback.sampling.settings import MIN_CHAINS, Settings, kept_outputs
from pullback.sampling.state import WINDOW

_STATS_BYTES = 50
_DIAGNOSTICS_BYTES = 200  # For each draw, while one element is ranked.
# For each chain and dimension: the measured peak, in `adapt`. It holds the positions and gradients,
# their pooled copy, and about 13 arrays of the same size.
_WINDOW_BYTES = WINDOW * 8 * 17
_MAX_TRANSITIONS = 10**8  # Random numbers come from a 32-bit iteration.


def fitted_to_memory(model: Model, settings: Settings, draws: int | None) -> Settings:
    """Halve a default number of chains until the run takes at most half of each memory."""
    on_devices = len(devices.devices()) * chains_per_device(model)
    while settings.chains > MIN_CHAINS and (
        2 * bytes_needed(model, settings, settings.draws) > memory_limit()
        or settings.chains > on_devices
    ):
        settings = settings.with_chains(max(MIN_CHAINS, settings.chains // 2), draws)
    return settings.with_chains(devices.agreed(settings.chains), draws)


def require_room(model: Model, settings: Settings, draws: int, *, fits: int = 1) -> None:
    needed, limit = bytes_needed(model, settings, draws, fits=fits), memory_limit()
    if needed > limit:
        many = f"{fits:,} data sets x " * (fits > 1)
        raise MemoryError(
            f"{many}{settings.chains:,} chains x {draws:,} draws of this model need "
            f"{needed / 1e9:,.1f} GB, and this machine has {limit / 1e9:,.1f} GB. Ask for fewer "
            "chains or draws (thin= spaces them out), or keep= only the names that you need"
            + (", or pass reduce=." if many else ".")
        )
    if draws * settings.thin > _MAX_TRANSITIONS:
        raise ValueError(
            f"draws x thin is {draws * settings.thin:,}, but must be at most "
            f"{_MAX_TRANSITIONS:,}. Use more chains."
        )


def bytes_needed(model: Model, settings: Settings, draws: int, *, fits: int = 1) -> int:
    """On the host."""
    outputs = kept_outputs(model, settings.keep).values()
    per_draw = _STATS_BYTES + sum(x.size * x.dtype.itemsize for x in outputs)
    warm_up = _WINDOW_BYTES * model.dimension if devices.on_cpu() else 0
    return settings.chains * max(warm_up, draws * (fits * per_draw + _DIAGNOSTICS_BYTES))


def chains_per_device(model: Model) -> float:
    """How many take half of an accelerator's memory. Fusion saves what the gradient adds."""
    if devices.on_cpu():
        return math.inf

    def values(chains: int) -> int:
        u = jax.ShapeDtypeStruct((chains, model.dimension), jax.dtypes.canonicalize_dtype(float))
        program = jax.make_jaxpr(jax.vmap(model.unconstrained_log_density))(u)
        return sum(math.prod(shape_of(x)) for each in equations(program) for x in each.outvars)

    own = next(each for each in devices.devices() if each.process_index == jax.process_index())
    limit = (own.memory_stats() or {}).get("bytes_limit", math.inf)
    return limit / 2 / (8 * (values(3) - values(2)) + _WINDOW_BYTES * model.dimension)
