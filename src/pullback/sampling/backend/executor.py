"""Running a program over the chains of one data set, or of a batch of them.

A program is a pure function ``(model, shared, chains) -> (shared, chains)``, written for one data
set. A local one sees a shard of the chains, and a pooled one sees all.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pullback.model import Model
from pullback.sampling.backend import devices
from pullback.sampling.backend.layout import Layout
from pullback.sampling.backend.programs import WITHOUT_MODEL, programs_for

_DIVIDED, _WHOLE = PartitionSpec("rows"), PartitionSpec()


class Program(NamedTuple):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    is_pooled: bool = False
    needs_model: bool = True
    needs_x64: bool = False  # Whatever the precision of the draws.
    # It writes to the chains' trace in place, so the trace that it is given can no longer be read.
    donates_trace: bool = False


class Executor:
    """``models`` differ only in the ``varying`` entries of their data."""

    def __init__(
        self, models: Sequence[Model], layout: Layout, varying: Sequence[str] = ()
    ) -> None:
        self.layout, self._count = layout, len(models)
        self._programs, self._varying = programs_for(models[0]), frozenset(varying)
        self._form = models[0].dimension, jax.config.jax_enable_x64
        self._mesh = Mesh(np.array(layout.devices), ("rows",)) if layout.devices[1:] else None
        self.batch_axis = "datasets" if layout.datasets and not devices.on_cpu() else None
        self._shared_spec = _DIVIDED if layout.datasets else _WHOLE
        # The model's leaves: those that all data sets share, and the others. None fills the gaps.
        common = jax.tree.leaves(models[0])
        own: list[Any] = [None] * len(common)
        if layout.datasets:
            every = [jax.tree.leaves(model) for model in models]
            for i, (path, _) in enumerate(jax.tree.leaves_with_path(models[0].packed_data)):
                if path[0].key in varying:
                    common[i], own[i] = None, self.put([leaves[i] for leaves in every])
        self._leaves = self._placed(common, _WHOLE), own
        if self._mesh is None:
            self._leaves = jax.device_put(self._leaves)

    @property
    def whole_leaves(self) -> list[Any] | None:
        """The model's, if there is one data set on one device."""
        return self._leaves[0] if self._mesh is None and not self.layout.datasets else None

    def put(self, trees: Sequence[Any], spec: PartitionSpec | None = None) -> Any:
        """An argument, from a tree for each data set. Padding repeats the first."""
        padded = [*trees, *[trees[0]] * (self.layout.datasets - len(trees))]
        tree = jax.tree.map(lambda *x: np.stack(x), *padded) if self.layout.datasets else trees[0]
        return self._placed(tree, self._shared_spec if spec is None else spec)

    def put_chains(self, trees: Sequence[Any]) -> tuple[Any, ...]:
        shards = zip(*map(self.layout.split, trees), strict=True)
        return tuple(self.put(each, _DIVIDED) for each in shards)

    def fetch_stacked(self, tree: Any) -> Any:
        """On the host, with a leading axis for the data sets."""
        rows = slice(self._count) if self.layout.datasets else None
        return jax.tree.map(lambda x: devices.to_host(x)[rows], tree)

    def fetch(self, tree: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(self.fetch_stacked(tree))
        rows = ([x[i, ...] for x in leaves] for i in range(self._count))
        return [jax.tree.unflatten(structure, row) for row in rows]

    def fetch_chains(self, shards: Sequence[Any]) -> list[Any]:
        return [self.layout.join(each) for each in self.fetch(tuple(shards))]

    def call(self, program: Program, shared: Any, chains: Any) -> tuple[Any, Any]:
        """``chains`` is one shard for a local program, and all of them for a pooled one."""
        compiled = self.compile(program, shared, chains).result()
        with _precision(program):
            return compiled(*self._arguments(program, shared, chains))

    def compile(self, program: Program, shared: Any, chains: Any) -> Future[Any]:
        build = functools.partial(self._build, program)
        args = self._arguments(program, shared, chains)
        options: dict[str, Any] = {"donate_argnums": 3}
        if self._mesh is not None:
            specs = self._shared_spec, _DIVIDED
            options["out_shardings"] = tuple(NamedSharding(self._mesh, spec) for spec in specs)
        with _precision(program):
            if program.needs_model:
                key: Any = program, self.layout, self._varying, jax.tree.structure(shared)
                return self._programs.compile(key, build, args, **options)
            key = program, self.layout, self._form
            return WITHOUT_MODEL.compile(key, build, args, **options)

    def _arguments(self, program: Program, shared: Any, chains: Any) -> tuple[Any, ...]:
        """The last is donated."""
        leaves = self._leaves if program.needs_model else None
        if program.donates_trace:
            return leaves, shared, chains._replace(trace=None), chains.trace
        return leaves, shared, chains, None

    def _build(self, program: Program) -> Callable[..., Any]:
        layout, structure, axis = self.layout, self._programs.structure, self.batch_axis

        def for_one(common: Any, own: Any, shared: Any, chains: Any) -> tuple[Any, Any]:
            model = None
            if program.needs_model:
                leaves = (a if b is None else b for a, b in zip(common, own, strict=True))
                model = jax.tree.unflatten(structure, leaves)
            run = functools.partial(program.function, model, shared, **dict(program.options))
            if not program.is_pooled:
                return run(chains)
            shared, chains = run(layout.join(chains))
            return shared, layout.split(chains)

        def for_all(leaves: Any, shared: Any, chains: Any, trace: Any) -> tuple[Any, Any]:
            common, own = leaves or (None, None)
            chains = chains._replace(trace=trace) if program.donates_trace else chains
            if not layout.datasets:
                return for_one(common, own, shared, chains)
            # In turn, no data set waits for another's longer trajectories or warm-up.
            if axis is None:
                return jax.lax.map(lambda args: for_one(common, *args), (own, shared, chains))
            each = jax.vmap(functools.partial(for_one, common), axis_name=axis)
            return each(own, shared, chains)

        if self._mesh is None or (program.is_pooled and not layout.datasets):
            return for_all
        # Each device runs its own loops, and never waits for another's trajectory.
        specs = self._shared_spec, _DIVIDED
        of_model = (_WHOLE, _DIVIDED) if program.needs_model else None
        in_specs = of_model, *specs, _DIVIDED
        return jax.shard_map(
            for_all, mesh=self._mesh, in_specs=in_specs, out_specs=specs, check_vma=False
        )

    def _placed(self, tree: Any, spec: PartitionSpec) -> Any:
        if self._mesh is None:
            return tree  # A call copies it to the one device.
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(lambda x: devices.to_devices(x, sharding), tree)


def _precision(program: Program) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64(True) if program.needs_x64 else contextlib.nullcontext()
