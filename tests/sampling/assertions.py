import warnings

import numpy as np

import pullback as pb
from tests import scoring


def error(draws, mean, sd):
    """The worse miss of the mean and the sd, in Monte Carlo standard errors by ArviZ."""
    return scoring.error(np.asarray(draws, float), scoring.Moments(np.array(mean), np.array(sd)))


def assert_moments(draws, mean, sd):
    assert error(draws, mean, sd) < scoring.MOST_STANDARD_ERRORS


def assert_same_draws(first, second):
    np.testing.assert_equal(first.draws, second.draws)
    np.testing.assert_equal(first.stats, second.stats)


def sample_with_problems(model, **options):
    """The problems by kind, each of which must also have been a warning, and the fit."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pb.SamplingWarning)
        fit = pb.sample(model, seed=1, **options)
    raised = [str(w.message) for w in caught if w.category is pb.SamplingWarning]
    assert raised == [str(problem) for problem in fit.problems]
    return {problem.kind: problem for problem in fit.problems}, fit
