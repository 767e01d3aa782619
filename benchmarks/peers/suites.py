"""Who is compared with whom, and what the targets are."""

from typing import NamedTuple

US = "pullback"
LONG_RUN = "long NumPyro run"


class Sampler(NamedTuple):
    module: str
    options: dict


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
    marker: str  # Names its part of the document.
    plot_suffix: str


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
    plot_suffix="",
)

GPU = Suite(
    samplers={
        US: Sampler("with_pullback", {}),
        "chees-identity": Sampler("with_chees", {"warmup": 500, "metric": None}),
        "chees-diagonal": Sampler("with_chees", {"warmup": 500, "metric": "diagonal"}),
        "numpyro-vectorised": Sampler("with_numpyro", {"warmup": 300, "vectorised": True}),
    },
    measures={"rate": Measure("Warm ESS/s", True, 5, 2)},
    chains=(1024, 4096),
    draws=200,
    many_chains=True,
    marker="peers-gpu",
    plot_suffix="-gpu",
)

SUITES = {"cpu": CPU, "gpu": GPU}
