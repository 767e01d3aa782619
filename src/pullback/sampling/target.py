"""A model with one data set, as the host asks about it: its density at a few points."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from pullback import provenance
from pullback.base.threads import in_parallel
from pullback.model import Model
from pullback.sampling import kernels, mass, transitions
from pullback.sampling.backend import devices
from pullback.sampling.backend.layout import lanes_for
from pullback.sampling.backend.programs import programs_for
from pullback.sampling.kernels import Point
from pullback.sampling.settings import STARTS, Settings
from pullback.sampling.transitions import Evaluated
from pullback.sampling.transports import Coordinates

_REACH = 3.0  # In units of v, which may be a logarithm.
_RANDOM_WALK_UP_TO = 20  # Dimensions in which method="auto" may do without a gradient.


class Target:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings, self.dtype = model, settings, settings.dtype
        self.programs = programs_for(model)
        self.num_gradients = 0

    @functools.cached_property
    def method(self) -> str:
        """The name of the kernel."""
        asked = "hmc" if self.settings.method == "auto" else self.settings.method
        if not kernels.kernel(asked).needs_gradient or self.programs.gradient_error is None:
            return asked
        if self.settings.method != "auto" or self.model.dimension > _RANDOM_WALK_UP_TO:
            raise ValueError(
                f"JAX cannot differentiate this model: {self.programs.gradient_error} Rewrite that "
                'part, or use method="metropolis", which needs no gradient but is slow in many '
                "dimensions."
            )
        return "metropolis"

    @property
    def has_gradient(self) -> bool:
        return kernels.kernel(self.method).needs_gradient

    @property
    def transitions_per_draw(self) -> int:
        """Before the user's thinning."""
        return kernels.kernel(self.method).transitions_per_draw(self.model.dimension)

    @functools.cached_property
    def identity(self) -> Coordinates:
        return Coordinates.identity(self.model.dimension, self.dtype)

    @functools.cached_property
    def record(self) -> provenance.Record:
        return provenance.Record.of(self.model)

    @functools.cached_property
    def stamp(self) -> dict[str, np.ndarray]:
        return provenance.stamp(self.model, self.record)

    def evaluate(
        self, coordinates: Coordinates, points: np.ndarray, *, are_u: bool = False
    ) -> Evaluated:
        """At rows of ``z``, or of ``u``. The results are in float64."""

        def arguments(first: int) -> tuple[Any, ...]:
            part = points[first : first + STARTS]
            # A user's callback may not accept an arbitrary point, so padding repeats real ones.
            padded = np.resize(part, (STARTS, points.shape[1])).astype(self.dtype)
            return self.leaves, coordinates, padded, np.array([len(part), are_u], np.int32)

        def at(first: int) -> Evaluated:
            return jax.tree.map(devices.to_host, program(*arguments(first)))

        program = self.evaluator(*arguments(0)[1:]).result()
        results = in_parallel(at, range(0, len(points), STARTS))
        self.num_gradients += len(points) * self.has_gradient
        return jax.tree.map(
            lambda *parts: np.concatenate(parts, dtype=float)[: len(points)], *results
        )

    def prober(self, coordinates: Coordinates, known: np.ndarray) -> Callable[[np.ndarray], Point]:
        """The density at rows of ``z`` that no chain chose, and that may be very far out.

        A solver could take hours there, so well beyond the known rows the answer is `mass.UNKNOWN`.
        """
        if self.programs.has_bounded_cost:
            return lambda z: self.evaluate(coordinates, z).point
        metric = coordinates.metric
        limit = _REACH + 1.5 * np.abs(metric.on_host(known)).max(axis=0)

        def probe(z: np.ndarray) -> Point:
            is_near = (np.abs(metric.on_host(z)) < limit).all(axis=1)
            found = self.evaluate(coordinates, np.where(is_near[:, None], z, known[0])).point
            return Point(z, np.where(is_near, found.log_density, mass.UNKNOWN), found.gradient)

        return probe

    def log_density(self, u: np.ndarray) -> np.ndarray:
        """At rows of ``u``, with hierarchies non-centred."""
        return self.evaluate(self.identity, u, are_u=True).point.log_density

    def evaluator(self, *args: Any) -> Future[Any]:
        options = {"differentiate": self.has_gradient, "lanes": self._lanes}
        return self.compile(transitions.evaluate, args, density=self.programs.density, **options)

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A function of the model and some arrays whose shapes depend on the model alone."""
        result = self.compile(function, args, **options).result()(self.leaves, *args)
        return jax.tree.map(devices.to_host, result)

    def compile(self, function: Callable[..., Any], args: Any, **options: Any) -> Future[Any]:
        structure: Any = self.programs.structure

        def on_leaves(leaves: list[Any], *args: Any) -> Any:
            return function(structure.unflatten(leaves), *args, **options)

        key = function, jax.tree.structure(args), jax.config.jax_default_device, *options.values()
        return self.programs.compile(key, lambda: on_leaves, (self.leaves, *args))

    @functools.cached_property
    def leaves(self) -> list[Any]:
        """A driver replaces them with its copy on the device, if that is whole."""
        return jax.tree.leaves(self.model)

    @functools.cached_property
    def _lanes(self) -> int:
        return lanes_for(self.model)
