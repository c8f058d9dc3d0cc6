"""Checks one option's value, whether it is command-line text, a TOML value or a Python one.

Each parser returns the value in its one standard form, or raises ValueError with what it expects.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

Parser = Callable[[Any], Any]

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def flag(value: Any) -> bool:
    if type(value).__name__ not in ("bool", "bool_"):
        raise ValueError("true or false")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("some text")
    return os.fspath(value)


def text_or_array(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return text(value)
    if not hasattr(value, "__len__"):
        raise ValueError("a name or an array")
    return value


def text_or_client(value: Any) -> Any:
    return value if hasattr(value, "scheduler_info") else text(value)


def device(value: Any) -> Any:
    return value if hasattr(value, "put") else choice("cpu", "cuda")(value)


def names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    if not hasattr(value, "__iter__"):
        return (str(value),)
    return tuple(str(name) for name in value)


def choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        # A numpy dtype, or its scalar type, stands for its name.
        name = str(getattr(value, "__name__", value)).lower()
        if name not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return name

    return parse


def whole(least: int | None = None) -> Parser:
    def parse(value: Any) -> int:
        number = _number(value)
        if not isinstance(number, int) or (least is not None and number < least):
            raise ValueError("a whole number" + ("" if least is None else f" of at least {least}"))
        return number

    return parse


def positive(below: float = math.inf) -> Parser:
    def parse(value: Any) -> float:
        number = _number(value)
        if number is None or not 0 < number < below:
            raise ValueError("a number above 0" + (f" and below {below}" * (below < math.inf)))
        return float(number)

    return parse


def component_count(value: Any) -> int | float | str:
    if isinstance(value, str) and value.lower() in ("all", "mle"):
        return value.lower()
    number = _number(value)
    if isinstance(number, float) and number == 1:
        return "all"
    if number is None or not (number >= 1 if isinstance(number, int) else 0 < number < 1):
        raise ValueError("a count such as 64, a variance fraction such as 0.95, all or mle")
    return number


def size(value: Any) -> int:
    if isinstance(number := _number(value), int | float) and 0 < number < math.inf:
        return int(number)
    if not isinstance(value, str) or not (match := _SIZE.fullmatch(value)) or not match[2]:
        raise ValueError("a size such as 512MB or 4GiB")
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f}TB"


def _number(value: Any) -> int | float | None:
    if isinstance(value, bool):
        return None
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    for convert in (int, float):
        try:
            return convert(value) if isinstance(value, str) else None
        except ValueError:
            continue
    return None
