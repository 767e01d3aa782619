"""Check that NumPyro's and PyMC's forms of each slow posterior are pullback's, without sampling.

python -m benchmarks.slow.check path/to/posteriordb

At a few random points, the log densities must differ by a constant: NumPyro's from pullback's once
the Jacobian between their coordinates is counted, and PyMC's from NumPyro's as they stand.
"""

import argparse
import functools
import importlib
import sys
from pathlib import Path

import jax
import numpy as np
import pymc as pm
from jax.flatten_util import ravel_pytree
from numpyro.infer import init_to_uniform, util
from pymc.model.transform.conditioning import remove_value_transforms

from benchmarks.peers.cases import BUILDERS, data_of, forms_of
from benchmarks.peers.suites import SLOW
from benchmarks.slow.dynamics import ROUGH_RATES

_POINTS = 3
_TOLERANCE = 1e-5
# Where the origin is outside the support, or so far out that rounding would hide an error.
_CENTRES = {"uk_drivers": {"sigma": -4.0}, "accel_gp": {"length": -3.0, "noise_length": -3.0}}
_CENTRES["lotka_volterra"] = {"theta": np.log(ROUGH_RATES), "z_init": 2.0}


def _form(name: str, library: str, data: dict):
    module = importlib.import_module(f"{forms_of(name)}.{library}_models")
    return functools.partial(getattr(module, name), **(data or {}))


def _pymc_function(form, names: list[str]):
    """From the free variables to the log density and the named parameters."""
    with pm.Model() as model:
        form()
    model.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    model = remove_value_transforms(model)
    outputs = [model.logp(), *model.replace_rvs_by_values([model[name] for name in names])]
    return model.compile_fn(
        outputs, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )


def misses(posteriordb: Path, name: str) -> tuple[float, float]:
    """How far NumPyro is from pullback, and PyMC from NumPyro."""
    ours = BUILDERS[name](data_of(posteriordb, name))
    names, form = list(ours.definition.params), _form(name, "numpyro", ours.data)
    trace = util.trace(util.substitute(util.seed(form, 0), substitute_fn=init_to_uniform))
    free = {
        key: np.zeros(util.biject_to(site["fn"].support).inverse_shape(np.shape(site["value"])))
        + _CENTRES.get(name, {}).get(key, 0.0)
        for key, site in trace.get_trace().items()
        if site["type"] == "sample" and not site["is_observed"]
    }
    centre, unravel = ravel_pytree(free)

    def values(u):
        return util.constrain_fn(form, (), {}, unravel(u), return_deterministic=True)

    def to_ours(u):
        found = values(u)
        return ours.unconstrain({key: found[key] for key in names})

    @jax.jit
    def evaluate(u):
        found = values(u)
        plain, _ = util.log_density(form, (), {}, {key: found[key] for key in free})
        theirs = -util.potential_energy(form, (), {}, unravel(u))
        gap = theirs - ours.unconstrained_log_density(to_ours(u))
        return found, plain, gap, jax.jacfwd(to_ours)(u)

    in_pymc, rng = _pymc_function(_form(name, "pymc", ours.data), names), np.random.default_rng(0)
    gaps, mismatches = [], []
    for u in centre + rng.normal(0, 0.3, (_POINTS, ours.dimension)):
        found, plain, gap, jacobian = jax.device_get(evaluate(u))
        density, *parameters = in_pymc({key: found[key] for key in free})
        gaps.append([gap - np.linalg.slogdet(jacobian)[1], density - plain])
        mismatches += [
            np.max(abs(x - found[key])) for key, x in zip(names, parameters, strict=True)
        ]
    of_numpyro, of_pymc = np.ptp(gaps, axis=0)
    return of_numpyro, np.max([of_pymc, *mismatches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    parser.add_argument("--models", nargs="+", choices=SLOW.models, default=SLOW.models)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| Model | NumPyro against pullback | PyMC against NumPyro |\n| --- | --- | --- |")
    agree = True
    for name in args.models:
        found = misses(args.posteriordb, name)
        print(f"| {name} | {found[0]:.0e} | {found[1]:.0e} |", flush=True)
        agree &= all(miss < _TOLERANCE for miss in found)
    sys.exit(0 if agree else f"Some forms differ by more than {_TOLERANCE:g}.")


if __name__ == "__main__":
    main()
