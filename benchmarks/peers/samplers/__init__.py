"""One module for each library. A worker imports only one, so nobody pays for another's import.

Each has ``versions()``, which raises if the library cannot be used, and
``prepare(job, data, **options)``, which returns ``sample(seed)``. That call is what gets timed. It
returns a function that gives, untimed, the draws and the count of gradients, warm-up included.
A module of peers' models may have ``OPTIONS``: for some models, arguments of that peer's sampler.
"""
