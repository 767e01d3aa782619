"""The options of a run, checked, with the defaults for this device."""

from __future__ import annotations

import math
import numbers
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from pullback.base.arrays import as_count, as_seed
from pullback.sampling.placement import agreed, parallelism, platform

Method: TypeAlias = Literal["auto", "hmc", "nuts", "metropolis"]
Keep: TypeAlias = str | Sequence[str] | None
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
            thin=as_count(thin, "thin"),
            keep=_as_names(keep),
            until_ess=as_ess(until_ess),
        )

    def kept(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if self.keep is None or name in self.keep)


def as_ess(ess: Any) -> float | None:
    if ess is None:
        return None
    if isinstance(ess, bool) or not isinstance(ess, numbers.Real) or not 0 < float(ess) < math.inf:
        raise ValueError(f"until_ess is {ess!r}, but must be a positive number, such as 2000.")
    return float(ess)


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
