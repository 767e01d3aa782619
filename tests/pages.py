"""The examples in a Markdown page: each ``python`` block, and the ``text`` block right after it."""

import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]

_LINES = r"(?:(?!```).*\n)*"
_EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_LINES})```\n(?:\n```text\n(?P<shown>{_LINES})```\n)?", re.MULTILINE
)
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[+-]?\d+)?")


class Example(NamedTuple):
    line: int
    code: str
    shown: str | None
    shown_span: tuple[int, int]


def examples(page):
    return [
        Example(page.count("\n", 0, m.start("code")) + 1, m["code"], m["shown"], m.span("shown"))
        for m in _EXAMPLE.finditer(page)
    ]


def same_words(shown, printed):
    def words(text):
        return re.findall(r"\w+|\S", _NUMBER.sub("0", text))

    return words(shown) == words(printed)


def same_numbers(shown, printed):
    """To the last digit shown, or to float32's rounding, which differs from machine to machine."""

    def numbers(text):
        return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]

    def close(a, b):
        exponent = a.as_tuple().exponent
        last_digit = 10.0**exponent if exponent else 0
        return abs(a - b) <= last_digit + 1e-6 * abs(float(a)) + 1e-12

    return all(close(a, b) for a, b in zip(numbers(shown), numbers(printed), strict=True))
