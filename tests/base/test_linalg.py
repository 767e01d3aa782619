import numpy as np
import pytest

from pullback.base import linalg
from tests.compiling import quick_jit


@pytest.mark.parametrize("k", [1, 4, 5])
def test_matches_numpy_entry_by_entry_and_by_library_calls(x64, k):
    rng = np.random.default_rng(k)
    factor = np.tril(rng.uniform(0.5, 1, (3, k, k)))
    x = rng.normal(size=(2, 1, k))

    @quick_jit
    def evaluate(factor, x):
        return (
            linalg.matvec(factor, x),
            linalg.solve_lower(factor, x),
            linalg.solve_lower(factor, x, transposed=True),
            linalg.weighted_gram(factor, x),
            linalg.cholesky(factor @ factor.mT),
            linalg.log_diagonal(factor),
            linalg.log_diagonal(linalg.cholesky(factor @ factor.mT - k * np.eye(k) * k)).sum(-1),
        )

    expected = (
        (factor @ x[..., None])[..., 0],
        np.linalg.solve(factor, x[..., None])[..., 0],
        np.linalg.solve(factor.mT, x[..., None])[..., 0],
        factor.mT @ (x[..., None] * factor),
        factor,
        np.log(np.diagonal(factor, axis1=1, axis2=2)),
        np.full(3, np.nan),
    )
    for found, wanted in zip(evaluate(factor, x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-13, strict=True)
