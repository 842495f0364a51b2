"""`make gpu-check`: tests and times gpuboost on a GPU, and writes report.md and report.json.

Parts run most valuable first, each in a process of its own with a time limit, and a failure stops
no other. Parts run at different times join one report, if the code and machine are the same.
"""

import argparse
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from gpuboost.backends import DeviceError, select_backend
from gpuboost.backends.cuda import load_runtime, nvml

ROOT = Path(__file__).parents[1]
_PACKAGES = ("cupy", "xgboost", "numpy", "nvidia-cuda-", "nvidia-nccl")
_SANITIZED = "small covtype bosch subsample lossguide 30-categories vector-leaves ranking exact"
_TAIL_LINES = 25


@dataclass(frozen=True)
class Part:
    title: str
    command: str  # After `python -m`.
    sanitizer: str | None = None
    needs_tables: bool = False


PARTS = {
    "trees": Part("The GPU's trees against NumPy's", "benchmarks.trees"),
    "race": Part("The race against XGBoost", "benchmarks.speed --measures race"),
    "tests": Part("The GPU tests", "pytest -m gpu -q --tb=short -n auto --maxprocesses 4"),
    "kernels": Part("Each kernel's time", "benchmarks.kernels --rounds 20"),
    "memcheck": Part("Memory faults", "benchmarks.trees --scale 0.02 --rounds 3", "memcheck"),
    "racecheck": Part(
        "Races in shared memory",
        f"benchmarks.trees --scale 0.005 --rounds 2 --only {_SANITIZED}",
        "racecheck",
    ),
    "tables": Part("Real tables against NumPy", "benchmarks.trees --rounds 100", needs_tables=True),
    "whole-fit": Part("Whole fits", "benchmarks.speed --measures whole-fit --repeats 1"),
    "memory": Part("Peak memory", "benchmarks.speed --measures memory"),
    "features": Part("One feature at a time", "benchmarks.features --repeats 1 --rounds 30"),
    "interfaces": Part("Other interfaces", "benchmarks.interfaces --repeats 1"),
}


def _git(*args: str) -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()
    return ""


def describe_machine() -> dict[str, str]:
    """Return what a result holds for. Raises DeviceError, with the remedy, if there is no GPU."""
    card = load_runtime().properties(select_backend("cuda:0").device.index)
    changed = " with uncommitted changes" * bool(_git("status", "--porcelain", "-uno"))
    found = {
        "Commit": (_git("rev-parse", "--short=12", "HEAD") or "unknown") + changed,
        "Card": f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
        f"compute capability {card['major']}.{card['minor']}",
        "Driver": "unknown",
        "Host": f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPU threads",
        "Python": platform.python_version(),
    }
    with suppress(DeviceError):
        found["Driver"] = nvml.survey().driver
    versions = {each.name: each.version for each in metadata.distributions()}
    return found | {name: versions[name] for name in sorted(versions) if name.startswith(_PACKAGES)}


def find_sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def run_limited(command: list[str], stem: Path, seconds: float) -> str:
    """Run a command with its output in stem.out and stem.err. Return how it ended."""
    with stem.with_suffix(".out").open("wb") as out, stem.with_suffix(".err").open("wb") as err:
        environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
        process = psutil.Popen(command, cwd=ROOT, stdout=out, stderr=err, env=environment)
    try:
        return "failed" if process.wait(seconds) else "passed"
    except psutil.TimeoutExpired:
        return "timed out"
    finally:
        if process.is_running():  # Its children would keep the GPU's memory.
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def run_part(name: str, options: argparse.Namespace) -> dict[str, Any]:
    part, stem = PARTS[name], options.output.absolute() / name
    words, rows, prefix = part.command.split(), stem.with_suffix(".json"), []
    if part.sanitizer:
        if not (sanitizer := find_sanitizer()):
            return {"status": "skipped", "output": "compute-sanitizer is not installed."}
        prefix = [sanitizer, "--tool", part.sanitizer, "--error-exitcode", "1"]
    if part.needs_tables:
        if not os.environ.get("GPUBOOST_TABLES"):
            return {"status": "skipped", "output": "GPUBOOST_TABLES names no folder of tables."}
        words += ["--tables", os.path.abspath(os.environ["GPUBOOST_TABLES"])]
    is_benchmark = words[0] != "pytest"
    words += ["--device", "cuda:0"] * is_benchmark
    words += shlex.split(options.benchmark_options if is_benchmark else options.pytest_options)
    rows.unlink(missing_ok=True)
    started = time.monotonic()
    command = [*prefix, sys.executable, "-m", *words, *["--json", str(rows)] * is_benchmark]
    status = run_limited(command, stem, options.limit)
    output, errors = (stem.with_suffix(s).read_text("utf-8", "replace") for s in (".out", ".err"))
    is_table = is_benchmark and not part.sanitizer
    result = {
        "status": status,
        "seconds": round(time.monotonic() - started),
        "command": shlex.join([*prefix, "python", "-m", *words]),
        "output": output.strip() if is_table else _quoted_tail(output),
        "errors": _quoted_tail(errors) if status != "passed" else "",
    }
    with suppress(OSError, ValueError):  # It may have died before or while writing them.
        result["rows"] = json.loads(rows.read_bytes())["rows"]
    return result


def _quoted_tail(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.strip().splitlines()[-_TAIL_LINES:])


def to_markdown(report: dict[str, Any]) -> str:
    results = {name: report["parts"].get(name, {"status": "not run"}) for name in PARTS}
    lines = ["## GPU check", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {value} |" for name, value in report["machine"].items()]
    lines += ["", "| Part | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {n} | {r['status']} | {r.get('seconds', '')} |" for n, r in results.items()]
    for name, result in results.items():
        if "output" in result:
            command = f"`{result['command']}`" if "command" in result else ""
            blocks = f"### {PARTS[name].title}", command, result["output"], result.get("errors")
            lines += [f"\n{block}" for block in blocks if block]
    return "\n".join(lines) + "\n"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-check", metavar="FOLDER")
    parser.add_argument("--limit", type=float, default=470, help="seconds for each part")
    parser.add_argument("--benchmark-options", default="", help='such as ="--scale 0.1"')
    parser.add_argument("--pytest-options", default="", help='such as ="-k histogram"')
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        report: dict[str, Any] = {"machine": describe_machine(), "parts": {}}
    except DeviceError as error:
        raise SystemExit(f"This check needs a GPU: {error}") from None
    options.output.mkdir(parents=True, exist_ok=True)
    saved, page = options.output / "report.json", options.output / "report.md"
    with suppress(OSError, ValueError):
        if (earlier := json.loads(saved.read_bytes()))["machine"] == report["machine"]:
            report = earlier
    for name in options.parts:
        print(f"{name}: ", end="", flush=True)
        report["parts"][name] = run_part(name, options)
        print(report["parts"][name]["status"])
        saved.write_text(json.dumps(report, indent=1))
        page.write_text(to_markdown(report), "utf-8")
    print(f"The report is {page}, with report.json and each part's output beside it.")
    if any(report["parts"][name]["status"] in ("failed", "timed out") for name in options.parts):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
