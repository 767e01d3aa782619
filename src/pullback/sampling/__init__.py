"""Markov chains in learnt coordinates, with pooled warm-up, on every core."""

from pullback.sampling.extension import extend
from pullback.sampling.many import sample_many
from pullback.sampling.single import sample

__all__ = ["extend", "sample", "sample_many"]
