"""Where a run's kept draws have got to. A fit carries it as plain arrays, so that it can go on.

The arrays' names are part of the stored format.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from pullback.model import Model
from pullback.results import Fit
from pullback.sampling.backend.layout import Layout
from pullback.sampling.backend.programs import programs_for
from pullback.sampling.kernels import Point
from pullback.sampling.stages import QUARTER_TURN, Controls, Stage
from pullback.sampling.state import Chains, Moments, Tally
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import Dense, LowRank, affine
from pullback.sampling.transports.centring import PartialCentring, mixtures
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock


class Continuation(NamedTuple):
    """On the host. The chains' arrays have no axis for scouts."""

    coordinates: Coordinates
    point: Point
    key: np.ndarray
    moments: Moments
    landmarks: np.ndarray
    stage: Stage  # Its draws are those planned, and its thinning includes the user's.
    first: int  # The transitions of warm-up.
    done: int
    spacing: int  # The user's thinning.

    @classmethod
    def of(cls, fit: Any, label: str) -> Continuation:
        if not isinstance(fit, Fit):
            raise TypeError(f"{label} must be a fit from pb.sample, not {fit!r}.")
        stored = fit.continuation
        if "latest" in stored:
            return _from_version_1(stored)
        if "stage" not in stored:
            raise ValueError(f"{label} holds no sampler state. Only a fit from pb.sample does.")

        def read(form: Any, prefix: str) -> Any:
            return form(*(stored[f"{prefix}.{name}"] for name in form._fields))

        metric = read(Dense if "metric.matrix" in stored else LowRank, "metric")
        if isinstance(metric, LowRank):
            spare = len(metric.stretch) - len(metric.basis)
            metric = metric._replace(basis=np.pad(metric.basis, ((0, spare), (0, 0))))
        stage = json.loads(stored["stage"].item())
        return cls(
            Coordinates(metric, centring_in(stored, read(PartialCentring, "centring"))),
            read(Point, "point"),
            stored["key"],
            read(Moments, "moments"),
            stored["landmarks"],
            Stage(**stage | {"controls": Controls(**stage["controls"])}),
            *(int(stored[name]) for name in ("first", "done", "spacing")),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        metric, centring = self.coordinates.metric, self.coordinates.partial_centring
        if isinstance(metric, LowRank):
            metric = metric._replace(basis=metric.basis[: metric.rank])
        groups = {
            "metric": metric,
            "centring": centring,
            "point": self.point,
            "moments": self.moments,
        }
        stage = self.stage._asdict() | {"controls": self.stage.controls._asdict()}
        arrays = {
            **{
                f"{k}.{name}": x for k, each in groups.items() for name, x in each._asdict().items()
            },
            **{
                name: getattr(self, name)
                for name in ("key", "landmarks", "first", "done", "spacing")
            },
            "stage": json.dumps(stage),
            **latent_arrays(self.coordinates.centring),
        }
        return {name: np.array(x) for name, x in arrays.items()}

    def chains(self, layout: Layout) -> Chains:
        point, key = jax.tree.map(
            lambda x: x[:, None].repeat(layout.scouts, 1), (self.point, self.key)
        )
        return Chains.at(point, key, layout.rows)._replace(moments=self.moments)


def latent_arrays(centring: PartialCentring | ConditionalGaussian) -> dict[str, np.ndarray]:
    """What a conditional Gaussian adds to partial centring."""
    if isinstance(centring, PartialCentring):
        return {}
    arrays = centring.block.arrays() | {
        "anchor": centring.anchor,
        "correction": centring.correction,
    }
    return {f"latent.{name}": x for name, x in arrays.items()}


def centring_in(
    stored: Mapping[str, np.ndarray], centring: PartialCentring
) -> PartialCentring | ConditionalGaussian:
    """With any `latent_arrays` that are stored."""
    own = {k.removeprefix("latent."): x for k, x in stored.items() if k.startswith("latent.")}
    return (
        ConditionalGaussian(centring, own["anchor"], own["correction"], LatentBlock.stored(own))
        if own
        else centring
    )


def describe_parameters(model: Model) -> str:
    """Each parameter's name and free shape, and whether it is partially centred."""
    standardised = set(programs_for(model).standardised) - set(mixtures(model))
    return json.dumps([[s.name, s.free_shape, s.name in standardised] for s in model.slots])


def _from_version_1(stored: Mapping[str, np.ndarray]) -> Continuation:
    """The same point, coordinates, step size, length and thinning, for today's kernel."""
    latest, method = stored["latest"], stored["method"].item()
    dtype, dimension = latest.dtype, len(stored["scale"])
    centre, scale, basis, stretch = (stored[x] for x in ("centre", "scale", "basis", "stretch"))
    metric = affine(centre, scale, basis, stretch, len(stretch), dtype)
    curvature, slope = stored.get("conditioning", np.zeros((2, dimension), dtype))
    # What it did not standardise stays centred. That includes every mixture.
    layout = json.loads(stored["layout"].item())
    is_standardised = np.concatenate([np.full(shape, flag).ravel() for _, shape, flag in layout])
    centring = PartialCentring(np.where(is_standardised, curvature, np.inf), slope)
    # Each row held z, its gradient, and then the log density without the metric's log-det.
    z, gradient, rest = np.split(latest, [dimension, 2 * dimension], axis=1)
    point = Point(z, rest[:, 0] + metric.log_det, gradient)

    length, done = float(stored["length"]), int(stored["done"])
    jitter = min(0.2 + length / QUARTER_TURN - 1, 0.6)
    longest = length * (1 + jitter) / 2 if method == "hmc" else np.inf
    controls = Controls(min(float(stored["step_size"]), longest), length, jitter)
    controls = controls._replace(splitting=not stored["step_cuts"])
    if stored["cuts_are_futile"]:
        controls = controls._replace(max_refinements=0)
    thin = int(stored["thin"] * stored["spacing"])
    return Continuation(
        Coordinates(metric, centring),
        point,
        stored["keys"],
        Moments(*(x.astype(dtype) for x in _moments_from_version_1(stored, thin))),
        np.zeros((0, dimension)),
        Stage(method, controls, int(stored["planned"]), thin),
        int(stored["start"]),
        done,
        int(stored["spacing"]),
    )


def _moments_from_version_1(stored: Mapping[str, np.ndarray], thin: int) -> Moments:
    """It summed the kept draws' ``z`` about a middle, and tallied nothing else.

    The log density and the energy are NaN, so the checks that need their whole history pass over.
    """
    (first, size, second), middle, done = stored["sums"], stored["middle"], stored["done"]
    square = np.abs(second + (2 * first + done * middle) * middle)
    # The size keeps its ratio to the root mean square, which is the weight of the tails.
    size = size * np.sqrt(square / np.where(second > 0, second, 1))
    extreme = 3 * np.sqrt(square / done)
    rows = thin * (first + done * middle), thin * size, thin * square, extreme, extreme
    series = np.pad(np.stack(rows, axis=1), ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    return Moments(series, np.full((len(series), len(Tally._fields)), np.nan))
