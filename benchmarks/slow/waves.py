"""The basis in which a random walk with a flat start has independent coefficients."""

import numpy as np


def cosines(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that sum to zero, and the precision of each for steps of unit scale."""
    frequencies = np.pi * np.arange(1, n) / n
    basis = np.sqrt(2 / n) * np.cos(np.outer(np.arange(n) + 0.5, frequencies))
    return basis, 4 * np.sin(frequencies / 2) ** 2
