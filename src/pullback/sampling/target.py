"""A model, or a batch of its data sets, on the devices."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from pullback import provenance
from pullback.model import Model
from pullback.sampling.hierarchy import Conditioning
from pullback.sampling.kernels import Controls, Report
from pullback.sampling.metric import Metric
from pullback.sampling.placement import Placement, Share, platform
from pullback.sampling.programs import (
    Coordinates,
    Inspection,
    kept_outputs,
    programs_for,
    split_arguments,
)
from pullback.sampling.settings import Settings

# Limits on what one call returns: small enough for the cache, large enough to hide its overhead.
_MOST_ROWS, _FEW_VALUES, _USUAL_ROWS = 1024, 32, 256
_MOST_VALUES = 2**19
_MOST_INSPECTED = 128
_TINY = 128  # Parameters and data values.
_WORK_PER_VALUE, _FIXED_WORK = 4, 10_000
_MOST_IN_TURN, _LARGE_MATRIX = 8, 2**14

_COMPILERS = ThreadPoolExecutor(3, thread_name_prefix="pullback-compiler")


class Target:
    """With ``datasets``, which differ in the ``varying`` data, arrays gain a leading axis."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        datasets: Sequence[Model] = (),
        varying: Sequence[str] = (),
    ) -> None:
        self.model, self.dtype = model, settings.dtype
        self.programs = programs_for(model)
        self.leading = (len(datasets),) if datasets else ()
        self.shape = *self.leading, settings.chains
        self.has_gradient = settings.method != "metropolis"
        self.num_gradients = np.zeros(self.leading, int)
        self.non_centred: Conditioning = None
        if self.programs.standardised:
            self.non_centred = np.zeros((*self.leading, 2, model.dimension), self.dtype)

        self.placement = Placement(len(datasets) or settings.chains)
        self._on_cpu = platform() == "cpu"
        self._width = settings.chains if datasets else self.placement.width
        in_a_share = self.placement.width * (settings.chains if datasets else 1)
        rows = _MOST_ROWS if in_a_share * model.dimension <= _FEW_VALUES else _USUAL_ROWS
        kept = sum(x.size for x in kept_outputs(model, settings.keep).values())
        values = in_a_share * max(model.dimension, kept)
        self.capacity = max(1, min(rows, _MOST_ROWS, _MOST_VALUES // values))
        self._blocks = max(1, min(self.capacity, _MOST_INSPECTED // self._width))

        self._shared = jax.tree.leaves(model)
        # XLA's code for a few vmapped chains is up to three times slower than for each in turn,
        # unless they can share a pass over a large matrix.
        has_matrix = any(x.ndim > 1 and x.size > _LARGE_MATRIX for x in self._shared)
        in_turn = self._on_cpu and not datasets and self._width <= _MOST_IN_TURN and not has_matrix
        self.layout = {"capacity": self.capacity, "in_turn": in_turn}
        self.key = (
            self.placement.key,
            self.leading,
            self._width,
            frozenset(varying),
            *self.layout.values(),
        )
        # Costs are judged by size and never by the clock, which would change the draws.
        size = model.dimension + sum(x.size for x in self._shared)
        self.is_tiny = in_turn and size <= _TINY
        self.work = (_WORK_PER_VALUE * size + _FIXED_WORK) / model.dimension  # See `fit_metric`.
        self._own: list[Any] = [None] * len(self._shared)
        for i, (path, _) in enumerate(
            jax.tree.leaves_with_path(model.packed_data) if varying else ()
        ):
            if path[0].key in varying:
                self._shared[i] = None
                self._own[i] = np.stack([jax.tree.leaves(each)[i] for each in datasets])

    @functools.cached_property
    def record(self) -> provenance.Record:
        return provenance.Record.of(self.model)

    @functools.cached_property
    def stamp(self) -> dict[str, np.ndarray]:
        return provenance.stamp(self.model, self.record)

    @functools.cached_property
    def _data(self) -> list[tuple[Any, Any]]:
        shared = self.placement.keep(self._shared)
        return [(shared, share.place(self._own, True)) for share in self.placement.shares]

    def call(self, name: str, index: int, *args: Any, **options: Any) -> Any:
        """Run a program on one share, with arguments that `place` has put there."""
        args = *self._data[index], *args
        return self._compile(name, self.placement.mesh, args, options).result()(*args)

    def compile_ahead(self, method: str, names: tuple[str, ...]) -> None:
        """Start on the programs of warm-up and sampling, on other cores. The slowest goes first."""
        options = {"method": method, **self.layout}
        if self._name("advance", options) in self.programs.compiled:
            return
        share, dimension = self.placement.shares[0], self.model.dimension
        chains, row = self.shape, 2 * dimension + len(Report._fields)

        def blank(*shape: int, dtype: Any = self.dtype) -> np.ndarray:
            return np.broadcast_to(np.zeros((), dtype), shape)

        metric = Metric.diagonal(*blank(2, *self.leading, dimension)).compiled_form(self.dtype)
        coordinates = Coordinates(metric, self.non_centred)
        advance = (
            blank(*self.leading, len(Controls._fields)),
            blank(*chains, 2, dtype=np.uint32),
            blank(*chains, row + dimension),
            blank(5, dtype=np.uint32),
        )
        bounds = blank(2, dtype=np.uint32)
        for name, args, own in (
            ("advance", advance, options),
            ("constrain", (blank(*chains, self.capacity, row), bounds), {"names": names}),
        ):
            placed = *self._data[0], *self.place(name, share, coordinates, *args)
            # A model that cannot be traced fails again when it is used, where that is explained.
            with contextlib.suppress(Exception):
                self._compile(name, self.placement.mesh, placed, own)

    def place(self, name: str, share: Share, *args: Any) -> list[Any]:
        """The first arguments of a program, after the model."""
        split = split_arguments(name, many=bool(self.leading))[2:]
        return [share.place(arg, each) for arg, each in zip(args, split, strict=False)]

    def constrain(
        self, index: int, coordinates: Any, block: Any, part: slice, names: tuple[str, ...]
    ) -> list[np.ndarray]:
        """The named values, then the log-det, for some draws of a block on one share's device."""
        bounds = self.placement.shares[index].place(np.uint32([part.start, part.stop]), False)
        values, log_det = self.call("constrain", index, coordinates, block, bounds, names=names)
        used = *[slice(None)] * (1 + len(self.leading)), part
        return [self.placement.shares[index].fetch(x)[used] for x in (*values, log_det)]

    def inspect(
        self,
        points: np.ndarray,
        source: Conditioning = None,
        target: Conditioning = None,
        nudges: np.ndarray | float = 0.0,
    ) -> Inspection:
        """Evaluate under ``target``, at ``v`` under ``source``, or at ``u`` if there is none."""
        count, dimension = points.shape[-2:]
        per_call = self._blocks * self._width
        requests = np.zeros(
            (*self.leading, -(-count // per_call) * per_call, 2, dimension), self.dtype
        )
        requests[..., :count, 0, :], requests[..., :count, 1, :] = points, nudges
        # A block is evaluated whole, and a user's callback may not accept an arbitrary point.
        requests[..., count : count + self._width, :, :] = requests[..., :1, :, :]
        conditionings = [self.non_centred if each is None else each for each in (source, target)]
        results = []
        for start in range(0, count, per_call):
            blocks = min(self._blocks, -(-(count - start) // self._width))
            part = requests[..., start : start + per_call, :, :]
            part = part.reshape(*self.leading, self._blocks, self._width, 2, dimension)
            rows = self._inspect(
                *conditionings, part, np.array([blocks, source is None], np.uint32)
            )
            results.append(rows.reshape(*self.leading, per_call, -1)[..., : count - start, :])
            self.num_gradients += blocks * self._width * self.has_gradient
        return Inspection.unpack(np.concatenate(results, axis=-2, dtype=float))

    def _name(self, name: str, options: Mapping[str, Any]) -> tuple[Any, ...]:
        return name, self.key, *options.values()

    def _compile(
        self, name: str, mesh: Mesh | None, args: Sequence[Any], options: Mapping[str, Any]
    ) -> Future[Any]:
        """Trace on this thread, with its settings, and compile on another."""
        key, compiled = self._name(name, options), self.programs.compiled
        if key not in compiled:
            program = self.programs.build(name, bool(self.leading), mesh, self._on_cpu, **options)
            compiled[key] = _COMPILERS.submit(program.lower(*args).compile)
        return compiled[key]

    def _inspect(self, *args: Any) -> np.ndarray:
        if not self.leading:
            # A few points of one model are not worth dividing.
            data = self._data[0] if self.placement.mesh is None else (self._shared, self._own)
            args, options = (*data, *args), {"differentiate": self.has_gradient}
            return np.asarray(self._compile("inspect", None, args, options).result()(*args))
        parts = {}

        def task(index: int, share: Share) -> None:
            placed = self.place("inspect", share, *args)
            parts[index] = share.fetch(self.call("inspect", index, *placed, differentiate=True))

        self.placement.run(task)
        return np.concatenate([parts[index] for index in sorted(parts)])
