"""`python -m gpuboost.accel`, which takes a program the way that `python` does."""

import os
import runpy
import sys

from gpuboost.accel import install

USAGE = """usage: python -m gpuboost.accel program.py [arguments]
       python -m gpuboost.accel -m module [arguments]

Runs the program with gpuboost standing in for XGBoost."""


def main() -> None:
    first, *rest = sys.argv[1:] or [""]
    if first in ("-h", "--help"):
        print(USAGE)
    elif first == "-m" and rest:
        install()
        sys.argv[:] = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif os.path.exists(first):
        install()
        sys.argv[:] = [first, *rest]
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(first))
        runpy.run_path(os.path.abspath(first), run_name="__main__")
    else:
        is_path = first and not first.startswith("-")
        print(f"gpuboost.accel: there is no file {first!r}." if is_path else USAGE, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
