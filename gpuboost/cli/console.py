"""What the commands print."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def _printable(text: str) -> str:
    """Keep a file's control characters from acting on the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(heading: str, text: str) -> None:
    print(_printable(f"{heading:<10} {text}"), flush=True)


def note(text: str, heading: str = "note") -> None:
    print(_printable(f"gpuboost: {heading}: {text}"), file=sys.stderr, flush=True)


def describe_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {score:.5g}" for name, score in scores.items())


def describe_bytes(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def to_json(content: Any) -> bytes:
    """NaN and infinity become null."""
    import orjson

    options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return orjson.dumps(content, option=options)
