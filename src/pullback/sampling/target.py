"""A model on the device, evaluated at any number of points from the host."""

from __future__ import annotations

import jax
import numpy as np

from pullback.model import Model
from pullback.model.starts import Init, find_starts
from pullback.sampling.hierarchy import Conditioning
from pullback.sampling.kernels import State
from pullback.sampling.programs import Inspection, programs_for
from pullback.sampling.settings import Settings

_LEAST_BATCH = 16
_RANDOM_WALK_UP_TO = 20  # Dimensions in which method="auto" may do without a gradient.


class Target:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._settings, self._on_host = settings, model
        self.dtype = settings.dtype
        self.programs = programs_for(model, settings.dtype)
        self.model: Model = jax.device_put(model)
        self.has_gradient = settings.method != "metropolis"
        self.num_gradients = 0
        self.non_centred = Conditioning(*np.zeros((2, model.dimension), self.dtype))
        # One batch size, so one compilation.
        self._batch = max(_LEAST_BATCH, -(-settings.chains // settings.groups))

    def start(self, init: Init, rng: np.random.Generator) -> State:
        """Where each chain begins, in non-centred coordinates."""
        latest: list[np.ndarray] = []

        def is_usable(u: np.ndarray) -> np.ndarray:
            try:
                point = self.inspect(u)
            except (ValueError, NotImplementedError) as error:
                self._do_without_gradient(error)
                point = self.inspect(u)
            latest[:] = point.v, point.log_density, point.gradient
            return np.isfinite(point.log_density) & np.isfinite(point.gradient).all(axis=1)

        count = self._settings.superchains or self._settings.chains
        find_starts(self._on_host, init, count, rng, is_usable)
        return State(*(np.repeat(x, self._settings.chains // count, axis=0) for x in latest))

    def _do_without_gradient(self, error: Exception) -> None:
        """The model has been traced already, so it is differentiation that raised ``error``."""
        if not self.has_gradient:
            raise error
        if self._settings.method != "auto" or self.model.dimension > _RANDOM_WALK_UP_TO:
            raise ValueError(
                f"JAX cannot differentiate this model: {error} Rewrite that part, or use "
                'method="metropolis", which needs no gradient but is slow in many dimensions.'
            ) from error
        self.has_gradient = False

    def inspect(
        self,
        points: np.ndarray,
        source: Conditioning | None = None,
        target: Conditioning | None = None,
        nudges: np.ndarray | None = None,
    ) -> Inspection:
        """Evaluate under ``target``, at ``v`` under ``source``, or at ``u`` if there is none."""
        count = len(points)
        rows = np.arange(-(-count // self._batch) * self._batch).reshape(-1, self._batch) % count
        nudges = np.zeros_like(points) if nudges is None else nudges
        batches = [
            self.programs.inspect(
                self.model,
                source or self.non_centred,
                target or self.non_centred,
                points[batch].astype(self.dtype),
                nudges[batch].astype(self.dtype),
                source is None,
                differentiate=self.has_gradient,
            )
            for batch in rows
        ]
        self.num_gradients += rows.size * self.has_gradient
        fields = zip(*batches, strict=True)
        return Inspection(*(np.concatenate(parts, dtype=float)[:count] for parts in fields))
