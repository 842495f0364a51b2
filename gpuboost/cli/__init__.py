"""The `gpuboost` command. Each subcommand is a module whose `run` prints and returns a summary."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from gpuboost.cli.arguments import UsageError, parse
from gpuboost.cli.console import note, to_json

# What bad input, a full disk or a missing GPU raises. Anything else is a fault of ours.
_EXPECTED = (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError)


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 1 for bad input, 2 for bad usage, 130 when interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Removes temporary files.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    as_json = "--json" in words
    try:
        command, given = parse(words)
        with redirect_stdout(sys.stderr if as_json else sys.stdout), warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: note(str(message))
            summary = import_module(f"{__name__}.{command}").run(given)
        if as_json:
            print(to_json(summary).decode())
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("interrupted.", as_json, 130)
    except _EXPECTED as error:
        if os.environ.get("GPUBOOST_TRACEBACK"):
            raise
        return _fail(_describe(error), as_json, 2 if isinstance(error, UsageError) else 1)
    return 0


def _describe(error: Any) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).splitlines()) or type(error).__name__


def _fail(message: str, as_json: bool, status: int) -> int:
    note(message, "error")
    if as_json:
        print(to_json({"error": message}).decode())
    return status
