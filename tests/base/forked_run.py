"""Forks before and after JAX starts, and prints what each entry point does in the child."""

import os
import signal

import jax
import numpy as np

import pullback as pb


def build():
    return pb.Model(
        {"mu": pb.Normal(0, 1)}, observed=lambda mu: {"y": pb.Normal(mu, 1)}, data={"y": 3.0}
    )


def in_child(name, task):
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    try:
        signal.alarm(120)
        print(f"{name}: {task()}", flush=True)
    except Exception as error:
        print(f"{name}: {error}", flush=True)
    finally:
        os._exit(0)


def mode_of(model):
    return f"{pb.find_map(model, scale='constrained').params['mu']:.6f}"


in_child("early", lambda: (mode_of(build()), jax.device_count()))
model = build()
fit = pb.sample(model, seed=1)
for name, task in {
    "summary": lambda: np.isclose(fit.summary()["mu"]["mean"], fit.draws["mu"].mean()),
    "Model": build,
    "sample": lambda: pb.sample(model),
    "sample_many": lambda: pb.sample_many(model, {"y": np.ones(2)}),
    "extend": lambda: pb.extend(model, fit),
    "find_map": lambda: mode_of(model),
    "laplace": lambda: pb.laplace(model),
    "integrate": lambda: pb.integrate(model),
    "predict": lambda: pb.predict(model, fit, seed=1),
    "log_likelihood": lambda: pb.log_likelihood(model, fit),
    "sample_prior": lambda: model.sample_prior(1, 5),
    "check_bijector": lambda: pb.check_bijector(pb.positive()),
}.items():
    in_child(name, task)
print("parent:", mode_of(model))
