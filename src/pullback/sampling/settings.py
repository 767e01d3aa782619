"""The options of a run, checked, with the defaults for this device."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from pullback.base.arrays import as_count, as_seed
from pullback.sampling.placement import agreed, parallelism, platform

Method: TypeAlias = Literal["auto", "hmc", "nuts", "metropolis"]
_METHODS = get_args(Method)
# From this many chains on, groups of them share a start, which nested R-hat needs.
MANY_CHAINS = 64
_SUPERCHAINS = 16


@dataclass(frozen=True)
class Settings:
    seed: int
    chains: int
    draws: int
    warmup: int | None
    method: str
    dtype: np.dtype
    superchains: int | None

    @classmethod
    def resolve(
        cls, seed: Any, chains: Any, draws: Any, warmup: Any, method: Any, dtype: Any, init: Any
    ) -> Settings:
        if method not in _METHODS:
            raise ValueError(f"method is {method!r}, but must be one of {_METHODS}.")
        on_cpu = platform() == "cpu"
        per_chain = isinstance(init, list | tuple)
        if chains is None:
            chains = max(4, parallelism()) if on_cpu else 1024 * parallelism()
            chains = len(init) if per_chain else chains
        chains = as_count(chains, "chains")
        many = chains >= MANY_CHAINS
        if draws is None:
            draws = 200 if many and not on_cpu else 1000
        shares_starts = many and not per_chain and chains % _SUPERCHAINS == 0
        return cls(
            seed=agreed(secrets.randbits(31)) if seed is None else as_seed(seed),
            chains=chains,
            draws=as_count(draws, "draws"),
            warmup=None if warmup is None else as_count(warmup, "warmup", minimum=0),
            method=method,
            dtype=_as_dtype(dtype),
            superchains=_SUPERCHAINS if shares_starts else None,
        )


def _as_dtype(dtype: Any) -> np.dtype:
    for allowed in (np.dtype(np.float64), np.dtype(np.float32)):
        if allowed == dtype:
            return allowed
    raise ValueError(f"dtype is {dtype!r}, but must be float64 or float32.")
