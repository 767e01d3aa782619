"""A model on the device, evaluated at any number of points from the host."""

from __future__ import annotations

import jax
import numpy as np

from pullback.model import Model
from pullback.sampling.hierarchy import Conditioning
from pullback.sampling.programs import Inspection, programs_for
from pullback.sampling.settings import Settings

_LEAST_BATCH = 16


class Target:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.dtype = settings.dtype
        self.programs = programs_for(model, settings.dtype)
        self.model: Model = jax.device_put(model)
        self.has_gradient = settings.method != "metropolis"
        self.num_gradients = 0
        self.non_centred = Conditioning(*np.zeros((2, model.dimension), self.dtype))
        # One batch size, so one compilation.
        self._batch = max(_LEAST_BATCH, -(-settings.chains // settings.groups))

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
