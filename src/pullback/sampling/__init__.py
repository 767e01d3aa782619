"""BlackJAX transitions in learnt coordinates, with pooled warm-up, on every core."""

from pullback.sampling.sample import sample

__all__ = ["sample"]
