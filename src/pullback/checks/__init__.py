"""Proof that a density is the one that was meant."""

from pullback.checks.bijector import check_bijector
from pullback.checks.calibration import Calibration, calibrate
from pullback.checks.density import check_log_density
from pullback.checks.guard import require_right_log_dets
from pullback.checks.report import CheckError, Finding, Report

__all__ = [
    "Calibration",
    "CheckError",
    "Finding",
    "Report",
    "calibrate",
    "check_bijector",
    "check_log_density",
    "require_right_log_dets",
]
