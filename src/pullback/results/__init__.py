"""What a run returns, and whether it can be trusted. NumPy only."""

from pullback.results.checkpoint import load
from pullback.results.fit import Fit, Tuning
from pullback.results.fits import Fits
from pullback.results.problems import Problem, SamplingWarning
from pullback.results.summary import Summary

__all__ = ["Fit", "Fits", "Problem", "SamplingWarning", "Summary", "Tuning", "load"]
