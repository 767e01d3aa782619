"""The options of a run, checked, with the defaults for this device."""

import math
import numbers
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from pullback.base.arrays import as_count, as_seed
from pullback.model import Model
from pullback.model.functions import suggestion
from pullback.sampling import kernels
from pullback.sampling.backend import devices

type Keep = str | Sequence[str] | None
_METHODS = ("auto", *kernels.NAMES)
STARTS = 32  # The points that warm-up explores from.
MIN_CHAINS, _MAX_CHAINS_ON_CPU, _CHAINS_PER_ACCELERATOR = 4, 32, 1024  # By default.
# From this many chains on, groups of them share a start, which nested R-hat needs.
_MANY_CHAINS, _SUPERCHAINS = 64, 16


@dataclass(frozen=True)
class Settings:
    seed: int
    chains: int
    draws: int
    warmup: int | None
    method: str
    dtype: np.dtype
    superchains: int | None
    thin: int = 1
    keep: tuple[str, ...] | None = None
    until_ess: float | None = None

    @classmethod
    def resolve(
        cls,
        seed: Any,
        chains: Any,
        draws: Any,
        warmup: Any,
        method: Any,
        dtype: Any,
        init: Any,
        thin: Any = 1,
        keep: Any = None,
        until_ess: Any = None,
    ) -> Settings:
        if method not in _METHODS:
            raise ValueError(f"method is {method!r}, but must be one of {_METHODS}.")
        on_cpu, per_chain = devices.on_cpu(), isinstance(init, list | tuple)
        if chains is None and per_chain:
            chains = len(init)
        elif chains is None and on_cpu:
            chains = min(max(MIN_CHAINS, devices.parallelism()), _MAX_CHAINS_ON_CPU)
        elif chains is None:
            chains = _CHAINS_PER_ACCELERATOR * devices.parallelism()
        chains = as_count(chains, "chains")
        return cls(
            seed=devices.agreed(secrets.randbits(31)) if seed is None else as_seed(seed),
            chains=chains,
            draws=_draws(draws, chains),
            warmup=None if warmup is None else as_count(warmup, "warmup", minimum=0),
            method=method,
            dtype=_as_dtype(dtype),
            superchains=None if per_chain else _superchains(chains),
            thin=as_count(thin, "thin"),
            keep=_as_names(keep),
            until_ess=as_positive(until_ess, "until_ess", 2000),
        )

    def with_chains(self, chains: int, draws: int | None) -> Settings:
        """In place of the default number. ``draws`` is what the user asked for."""
        return replace(
            self, chains=chains, draws=_draws(draws, chains), superchains=_superchains(chains)
        )

    def kept(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if self.keep is None or name in self.keep)


def kept_outputs(model: Model, keep: Collection[str] | None) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape of one draw of each name that is recorded, in the working precision."""
    outputs = model.identity.outputs
    for name in keep or ():
        if name not in outputs:
            raise ValueError(
                f"keep has {name!r}, which is neither a parameter nor a derived quantity."
                + suggestion(name, outputs)
            )
    return {
        name: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype))
        for name, x in outputs.items()
        if keep is None or name in keep
    }


def as_positive(x: Any, name: str, example: int) -> float | None:
    if x is None:
        return None
    if isinstance(x, bool) or not isinstance(x, numbers.Real) or not 0 < float(x) < math.inf:
        raise ValueError(f"{name} is {x!r}, but must be a positive number, such as {example}.")
    return float(x)


def _draws(draws: Any, chains: int) -> int:
    if draws is None:
        return 200 if chains >= _MANY_CHAINS and not devices.on_cpu() else 1000
    return as_count(draws, "draws")


def _superchains(chains: int) -> int | None:
    return _SUPERCHAINS if chains >= _MANY_CHAINS and chains % _SUPERCHAINS == 0 else None


def _as_names(keep: Any) -> tuple[str, ...] | None:
    if keep is None:
        return None
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"keep is {keep!r}, but must be a name or a list of at least one.")
    return tuple(sorted(set(names)))


def _as_dtype(dtype: Any) -> np.dtype:
    for allowed in (np.dtype(np.float64), np.dtype(np.float32)):
        if allowed == dtype:
            return allowed
    raise ValueError(f"dtype is {dtype!r}, but must be float64 or float32.")
