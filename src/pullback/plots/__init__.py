"""Pictures that ArviZ does not draw. Each takes optional matplotlib axes, and returns its axes."""

from pullback.plots.errors import log_density_error, log_det_error
from pullback.plots.rank_histograms import ranks
from pullback.plots.two_scales import scales
from pullback.plots.windows import truncation

__all__ = ["log_density_error", "log_det_error", "ranks", "scales", "truncation"]
