"""Steering a run from outside: its chunks, its clock, its cores, and Ctrl-C."""

import itertools
import types

from pullback.sampling import driver, monitor
from pullback.sampling.backend import devices


class _Transitions(int):
    """In place of a chunk's seconds, it gives this many transitions at any pace."""

    def __truediv__(self, seconds):
        return int(self)


def use_chunks_of(monkeypatch, transitions):
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", _Transitions(transitions))


def use_cores(monkeypatch, cores):
    monkeypatch.setattr(devices, "core_count", lambda: cores)


def before_call(monkeypatch, owner, name, call, action):
    original, calls = getattr(owner, name), itertools.count(1)

    def preceded(*args):
        if next(calls) == call:
            action()
        return original(*args)

    monkeypatch.setattr(owner, name, preceded)


def press_ctrl_c(monkeypatch, owner, name, call):
    def press():
        raise KeyboardInterrupt  # A real signal is ignored in a background job.

    before_call(monkeypatch, owner, name, call, press)


def pass_a_minute(monkeypatch, owner, name, call):
    """The clock stands still, but for this."""
    now = [1000.0]
    monkeypatch.setattr(monitor, "time", types.SimpleNamespace(monotonic=lambda: now[-1]))
    before_call(monkeypatch, owner, name, call, lambda: now.append(1060.0))


def count_transitions(monkeypatch):
    """A list that gains the length of each chunk."""
    made, advance = [], driver.Driver.advance

    def counted(self, state, stages, firsts, begin=0, *rest):
        for reached, end in advance(self, state, stages, firsts, begin, *rest):
            made.append(end - begin)
            begin = end
            yield reached, end

    monkeypatch.setattr(driver.Driver, "advance", counted)
    return made
