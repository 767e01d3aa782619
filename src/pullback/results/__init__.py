"""What a run returns, and whether it can be trusted. NumPy only."""

from pullback.results.problems import SamplingWarning

__all__ = ["SamplingWarning"]
