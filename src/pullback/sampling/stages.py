"""What the host asks of the device, and the few numbers that come back."""

import math
from typing import Literal, NamedTuple

from pullback.base.arrays import Numbers
from pullback.sampling.kernels import MAX_STEPS

QUARTER_TURN = math.pi / 2  # Takes a unit Gaussian to an independent point.

# What the host does before a stage: to the chains, by `starts.py` and `regions.py`, or to their
# transport, by `conditioning.py`.
ChainPrelude = Literal["", "restart", "commit", "regroup"]
TransportPrelude = Literal["probe", "condition", "anchor", "release"]


class Controls(NamedTuple):
    """The tuning that all chains share in a stage. Most become the kernel's `Params`."""

    step_size: Numbers = 0.5
    length: Numbers = QUARTER_TURN  # On average.
    jitter: Numbers = 0.2  # The largest change in length, as a share of it.
    max_steps: Numbers = MAX_STEPS
    max_refinements: Numbers = MAX_STEPS.bit_length()
    splitting: Numbers = True
    greedy: Numbers = False
    gain: Numbers = 0.0  # How fast each chain tunes its own step size.
    target_acceptance: Numbers = 0.0
    max_step_size: Numbers = math.inf
    jumps: Numbers = 0  # Between the components of mixtures, after each transition.


class Stage(NamedTuple):
    """Some draws of every chain with one tuning, and what is then learnt from them."""

    kernel: str
    controls: Controls
    draws: int
    thin: int = 1
    scouts: int = 1  # That move, for each chain.
    refit: bool = False  # Learn the metric.
    recentre: bool = False  # Learn the partial centring first.
    prelude: ChainPrelude | TransportPrelude = ""
    max_work: float = 0.0  # That a transport may add to the density, if it is to pay.


class Summary(NamedTuple):
    """What a stage showed. Strays, the chains far below the rest, are left out of most."""

    gradients: Numbers
    step_factor: Numbers  # By which the chains have tuned the step size.
    acceptance: Numbers
    # Means over the draws.
    unstable: Numbers
    unresolved: Numbers
    # Shares of the chains, or of their scouts.
    strays: Numbers
    climbing: Numbers
    climbing_strays: Numbers
    # After a refit.
    widest_sd: Numbers = 1.0  # Along the new axes.
    relief: Numbers = 1.0  # How many times slower the fastest oscillation has become.
    # Without one.
    r_hat: Numbers = 1.0  # The worst of any axis, or of the log density.
    jump: Numbers = 1.0  # One less the lag-1 autocorrelation, of the slowest axis or square.
    # Either way: the worst factor by which an axis was not whitened in the stage.
    misfit: Numbers = 1.0
    # After a probe, the strongest pull. After a search, the work that the transport adds.
    found: Numbers = 0.0  # 0 if there is none.
