"""Reasons not to trust a run."""


class SamplingWarning(UserWarning):
    """Raised once for each entry of ``Fit.problems``."""
