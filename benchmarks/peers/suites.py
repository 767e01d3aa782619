"""Who is compared with whom, and what the targets are."""

from typing import NamedTuple

from benchmarks.held_out import HELD_OUT
from benchmarks.models import MODELS
from benchmarks.simulated import SIMULATED
from benchmarks.slow import models as slow
from benchmarks.slow.held_out.models import SLOW_HELD_OUT

US = "pullback"
LONG_RUN = "long NumPyro run"


class Sampler(NamedTuple):
    module: str
    options: dict

    @property
    def compiles_ahead(self) -> bool:
        """Whether its first run in a warm-only suite is already warm."""
        return self.module != "with_pullback" or self.options.get("runs_first", False)


class Measure(NamedTuple):
    title: str
    higher_is_better: bool
    mean_target: float
    worst_target: float


class Suite(NamedTuple):
    samplers: dict[str, Sampler]
    measures: dict[str, Measure]
    chains: tuple[int, ...]
    draws: int
    many_chains: bool
    marker: str = ""  # Names its part of the document.
    plot_suffix: str = ""
    title: str = "The thirteen models"
    tuned: tuple[str, ...] = (*MODELS, *SIMULATED)
    held_out: tuple[str, ...] = tuple(HELD_OUT)
    held_out_title: str = "Held-out models, not used in tuning"
    seeds: int = 5
    # No cold times: compiled code is kept on disk, and the cap is on sampling alone.
    warm_only: bool = False

    @property
    def models(self) -> list[str]:
        return [*self.tuned, *self.held_out]


CPU = Suite(
    samplers={
        US: Sampler("with_pullback", {}),
        "nutpie-diag": Sampler("with_nutpie", {"adaptation": "diag"}),
        "nutpie-low-rank": Sampler("with_nutpie", {"adaptation": "low_rank"}),
        "numpyro": Sampler("with_numpyro", {"warmup": 1000, "vectorised": False}),
        "cmdstan": Sampler("with_cmdstan", {}),
    },
    measures={
        "rate": Measure("Warm ESS/s", True, 4, 1.5),
        "cost": Measure("Gradients per ESS", False, 3, 1),
        "cold": Measure("Cold seconds", False, 2, 1),
    },
    chains=(4,),
    draws=1000,
    many_chains=False,
    marker="peers",
)

GPU = Suite(
    samplers={
        US: Sampler("with_pullback", {"runs_first": True}),
        "chees-identity": Sampler("with_chees", {"warmup": 500, "metric": None}),
        "chees-diagonal": Sampler("with_chees", {"warmup": 500, "metric": "diagonal"}),
        "numpyro-vectorised": Sampler("with_numpyro", {"warmup": 300, "vectorised": True}),
    },
    measures={"rate": Measure("Warm ESS/s", True, 5, 2)},
    chains=(1024,),
    draws=200,
    many_chains=True,
    title="The four models",
    tuned=("eight_schools", "arK", "irt_2pl", "radon_all"),
    held_out=("diamonds", "hmm_example", "logistic"),
    seeds=3,
    warm_only=True,
)

SLOW = Suite(
    samplers={label: sampler for label, sampler in CPU.samplers.items() if label != "cmdstan"},
    measures={"rate": Measure("Warm ESS/s", True, 5, 1.5)},
    chains=(4,),
    draws=1000,
    many_chains=False,
    marker="peers-slow",
    plot_suffix="-slow",
    title="The twelve slow posteriors",
    tuned=tuple(slow.SLOW),
    held_out=tuple(SLOW_HELD_OUT),
    held_out_title="Three of other kinds",
    seeds=1,
    warm_only=True,
)

SUITES = {"cpu": CPU, "slow": SLOW}
