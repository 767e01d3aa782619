"""Categorical covariates, and the slips of typing that would pass for levels."""

import collections
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pullback.base import cells

# These patterns are matched against `_spelling`. "none" and "unknown" are often meant as levels.
_BLANK = re.compile(r"|#(n/a|[a-z/0]+!|name\?)")
_MISSING = re.compile(r"[-.?*_/\u2013\u2014\u2026]+|n[./]?a|nan|nat|null|<na>|\\n")
_MEASUREMENT = re.compile(r"[$\u00a3\u20ac(]?-?\d[\d.,]*\D*|\d+([-/.]\d+){2}.*|\d+/\d+\D*")
# "10 mg" and "20 mg" are levels, as are "1" and "2". More such values than this are measurements.
_MAX_CODES = 10
_MIN_SINGLES = 5  # A small trial may have a few levels of one row each.
_RARE = 10  # A slip is this many times rarer than its word, or occurs once.
# Numerals, short words and acronyms, where one letter is meant to make the difference.
_CODE = re.compile(r"(?i:[ivx]+[a-d]?)|.{,3}|[A-Z]{,5}")
_DECLARE = 'If the levels are meant as they are, declare them with .astype("category").'


@dataclasses.dataclass(frozen=True, eq=False)
class Factor:
    """``levels[codes]`` is the column. ``declared`` says that it was a pandas categorical."""

    levels: tuple[str, ...]
    codes: np.ndarray
    declared: bool
    label: str
    rows: Any

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, chosen: np.ndarray) -> Factor:
        rows = None if self.rows is None else self.rows[chosen]
        return dataclasses.replace(self, codes=self.codes[chosen], rows=rows)

    @functools.cached_property
    def counts(self) -> dict[str, int]:
        """Of the levels that occur."""
        return {self.levels[i]: n for i, n in enumerate(np.bincount(self.codes).tolist()) if n}

    def indicator(self, level: str) -> np.ndarray:
        return self.codes == (self.levels.index(level) if level in self.counts else -1)

    def cell(self, level: str) -> str:
        """Where a level first occurs, for a message."""
        position = int(self.indicator(level).argmax())
        return f"{cells.cell_name(self.label, self.rows, position)} is {level!r}"


def read_factor(items: np.ndarray, label: str, rows: Any, declared: bool) -> Factor:
    found = items.tolist()
    counts = collections.Counter(found)
    others = [x for x in counts if not isinstance(x, str)]
    if others and not declared:
        if cells.are_mostly_numbers(counts):
            cell, cure = cells.diagnose(counts)
        else:
            cell, cure = others[0], "That is in a column of text. Correct it."
        raise ValueError(f"{cells.cell_name(label, rows, found.index(cell))} is {cell!r}. {cure}")
    names = {x: f"{float(x):.15g}" if isinstance(x, cells.NUMBER_TYPES) else str(x) for x in counts}
    levels = {name: code for code, name in enumerate(dict.fromkeys(names.values()))}
    code_of = {x: levels[name] for x, name in names.items()}
    codes = np.fromiter(map(code_of.__getitem__, found), int, len(found))
    factor = Factor(tuple(levels), codes, declared, label, rows)
    require_clean_levels([factor])
    return factor


def require_clean_levels(parts: Sequence[Factor]) -> Collection[str]:
    """The levels of one covariate's parts, unless they hold numbers, gaps or two spellings."""
    counts, declared = _counts(parts), all(part.declared for part in parts)
    if not declared and _are_numbers(counts):
        level, cure = cells.diagnose(counts)
        raise ValueError(f"{_cell(parts, level)}. {cure} {_DECLARE}")
    spellings = {level: _spelling(level, declared) for level, _ in counts.most_common()}
    usual: dict[str, str] = {}
    # Declaring keeps the region "NA", but "." among numbers is a gap all the same.
    allows_signs = declared and not cells.are_mostly_numbers(counts)
    for level, spelling in spellings.items():
        blank = _BLANK.fullmatch(spelling)
        is_sign = spelling == "-" and "+" in spellings.values()
        if blank or (not allows_signs and not is_sign and _MISSING.fullmatch(spelling.lower())):
            cure = 'If it is meant as a level, rename it "unknown".' if declared else _DECLARE
            raise ValueError(
                f"{_cell(parts, level)}, which looks like a missing value. Drop the row, or impute "
                "it." + ("" if blank else f" {cure}")
            )
        if (other := usual.setdefault(spelling, level)) != level:
            cure = (
                "Spell each level one way, as with .str.strip().str.lower(), or rename levels that "
                "do differ."
                if _spelling(level, True) == _spelling(other, True)
                else f"{_DECLARE} Otherwise spell each level one way."
            )
            raise ValueError(
                f"{_cell(parts, level)}, but {counts[other]} rows have {other!r}. {cure}"
            )
    measurements = [level for level, x in spellings.items() if _MEASUREMENT.fullmatch(x)]
    if not declared and len(measurements) > _MAX_CODES:
        raise ValueError(
            f"{_cell(parts, measurements[0])}, one of {len(measurements)} values that look like "
            f"measurements or dates. Convert them to numbers, with no unit. {_DECLARE}"
        )
    return counts.keys()


def require_shared_levels(parts: Sequence[Factor]) -> None:
    """Refuse rare levels that are slips or free text. Only all the arms together show rarity."""
    if all(part.declared for part in parts):
        return
    counts = _counts(parts)
    for (level, rows), (word, usual) in itertools.permutations(counts.items(), 2):
        if (rows == 1 < usual or _RARE * rows <= usual) and _is_slip(level, word):
            raise ValueError(
                f"{_cell(parts, level)}, but {usual} rows have {word!r}. Correct it. {_DECLARE}"
            )
    singles = [level for level, rows in counts.items() if rows == 1]
    if len(singles) >= _MIN_SINGLES and 2 * len(singles) > len(counts):
        raise ValueError(
            f"{_cell(parts, singles[0])}, and {len(singles)} of the {len(counts)} levels have one "
            f"row each. Convert them to numbers, or merge levels. {_DECLARE}"
        )


def _counts(parts: Sequence[Factor]) -> collections.Counter[str]:
    return sum((collections.Counter(part.counts) for part in parts), collections.Counter())


def _cell(parts: Sequence[Factor], level: str) -> str:
    return next(part for part in parts if level in part.counts).cell(level)


def _is_slip(level: str, usual: str) -> bool:
    """Whether one word has a letter dropped, added, changed or swapped with the next."""
    ours, theirs = _words(level), _words(usual)
    differing = [(a, b) for a, b in zip(ours, theirs, strict=False) if a.lower() != b.lower()]
    if len(ours) != len(theirs) or len(differing) != 1 or _CODE.fullmatch(differing[0][1]):
        return False
    typed, word = (x.lower() for x in differing[0])
    start = next(i for i, (a, b) in enumerate(itertools.zip_longest(typed, word)) if a != b)
    a, b = typed[start:], word[start:]
    # Words that do differ often do so at an end: "atypical", "Zambia", "Iraq".
    if start == 0 or len(a) == len(b) == 1:
        return False
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]


def _words(level: str) -> list[str]:
    """Runs of letters, and each other character. "siteA" is two words."""
    return re.findall(r"[^\W\d_]+|\S", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", level))


def _are_numbers(counts: Mapping[str, int]) -> bool:
    if all(map(cells.is_numeral, counts)):
        values = set(map(float, counts))
        are_codes = len(values) <= _MAX_CODES and all(x.is_integer() for x in values)
        # Two numbers give the same model whether they are levels or not.
        return len(values) < len(counts) or not (are_codes or len(values) <= 2)
    # A single number is a band like the others, as in "0", "1-5" and ">5".
    return sum(map(cells.looks_numeric, counts)) > 1 and cells.are_mostly_numbers(counts)


def _spelling(level: str, declared: bool) -> str:
    """Equal for levels that differ only by case, spaces, quotes or idle punctuation."""
    text = unicodedata.normalize("NFKC", level)
    text = re.sub(r"[\s\u00ad\u200b-\u200f\u2060\ufeff]", "", text)
    text = re.sub(r"(?<=[^\W\d])[-_\u2010-\u2014](?=[^\W\d])", "", text)  # Not "day -1".
    if not text.startswith("#"):
        text = re.sub(r"^['\"\u2018\u201c]+|(?<=\w)[.,;:!?'\"\u2019\u201d]+$", "", text)
        text = re.sub(
            r"^\*+(?=\w{3})|(?<=\w{3})[*\u2020]+$", "", text
        )  # A footnote, but not the grade A*.
    # The genotypes AA, Aa and aa differ by case alone.
    return text if declared and len(text) <= 2 else text.casefold()
