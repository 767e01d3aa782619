"""What draws say about observations: the log likelihood of each, and predictions of new ones."""

from pullback.predictive.observations import log_likelihood, predict

__all__ = ["log_likelihood", "predict"]
