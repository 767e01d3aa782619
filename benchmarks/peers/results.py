"""The JSON-lines file of results, and the draws and logs that are kept beside it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Key(NamedTuple):
    setting: str  # "cpu", "slow", "gpu", or "rehearsal" for the GPU's code on a CPU.
    chains: int
    model: str
    sampler: str


@dataclass
class Pair:
    """What one sampler did on one model."""

    about: dict
    runs: dict[int, dict] = field(default_factory=dict)
    outcome: str | None = None  # "finished", "timed out", "failed" or "absent"; None if cut short.
    message: str = ""


class Results:
    """A pair's lines are a start, its runs, an end and verdicts. A new start replaces them all."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._folder = self._path.with_name(f"{path.stem}-files")
        self._folder.mkdir(parents=True, exist_ok=True)
        self.pairs: dict[Key, Pair] = {}
        for line in path.read_text().splitlines() if path.exists() else ():
            self._apply(json.loads(line))

    def add(self, key: Key, event: str, **fields) -> None:
        line = key._asdict() | {"event": event} | fields
        with self._path.open("a") as file:
            print(json.dumps(line), file=file)
        self._apply(line)

    def _apply(self, line: dict) -> None:
        key, event = Key(*(line.pop(name) for name in Key._fields)), line.pop("event")
        if event == "start":
            self.pairs[key] = Pair(line)
        elif event == "end":
            self.pairs[key].outcome, self.pairs[key].message = line["outcome"], line["message"]
        else:
            self.pairs[key].runs.setdefault(line["seed"], {}).update(line)

    def has(self, key: Key, cap: float) -> bool:
        """Whether there is no need to run the pair again. A higher cap is a new chance."""
        pair = self.pairs.get(key)
        if pair and pair.outcome == "timed out":
            return pair.about["cap"] >= cap
        return bool(pair) and pair.outcome == "finished"

    def file(self, *parts: object, suffix: str) -> Path:
        return self._folder / ("-".join(map(str, parts)).replace(" ", "_") + suffix)

    def draws_file(self, key: Key, seed: int) -> Path:
        return self.file(*key, seed, suffix=".npz")
