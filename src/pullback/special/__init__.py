"""Special functions in log space, and their inverses. All can be differentiated to any order."""

from pullback.special.incomplete_beta import beta_logit_quantile, beta_tails
from pullback.special.incomplete_gamma import gamma_log_quantile, gamma_tails
from pullback.special.normal import normal_quantile, normal_tails
from pullback.special.student_t import student_t_quantile, student_t_tails
from pullback.special.tails import Tails

__all__ = [
    "Tails",
    "beta_logit_quantile",
    "beta_tails",
    "gamma_log_quantile",
    "gamma_tails",
    "normal_quantile",
    "normal_tails",
    "student_t_quantile",
    "student_t_tails",
]
