"""BlackJAX transitions in learnt coordinates, with pooled warm-up, on every core."""

from pullback.sampling.many import sample_many
from pullback.sampling.single import sample

__all__ = ["sample", "sample_many"]
