"""Every option once. Only the standard library loads until a command needs the parameters."""

import argparse
import difflib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from gpuboost import __version__


class UsageError(ValueError):
    """The command line itself is wrong."""


@dataclass(frozen=True)
class Option:
    commands: str
    metavar: str  # Empty for a flag. FILE, MODEL, OUT and DIR are paths.
    help: str
    kind: Callable[[Any], Any] = str
    default: Any = None
    repeats: bool = False

    @property
    def is_path(self) -> bool:
        return self.metavar in ("FILE", "MODEL", "OUT", "DIR")


COMMANDS = {
    "train": "Train a model on a CSV, TSV, Parquet or LIBSVM file.",
    "predict": "Write a model's predictions for a file's rows.",
    "evaluate": "Score a model on a file with labels.",
    "cv": "Cross-validate parameters on a file.",
    "explain": "Show which columns a model relies on.",
    "export": "Convert a model for ONNX, MLflow, treelite or XGBoost.",
    "demo": "Train on a small real table, to see that everything works.",
    "info": "Show GPUs, driver and versions, and how to fix what is wrong.",
}
TASKS = ("binary", "multiclass", "regression", "ranking")
# Each format's file endings. An MLflow model is a folder.
EXPORTS = {
    "onnx": (".onnx",),
    "mlflow": (),
    "treelite": (".treelite",),
    "xgboost": (".json", ".ubj"),
}
_FITS = "train cv"
_LABELLED = _FITS + " evaluate explain"
_READS = _LABELLED + " predict"

# fmt: off
GROUPS = {
    "columns": {
        "target": Option(_LABELLED, "COLUMN", "The label: a name, or a position from 0 or -1. "
                         "Repeat it for several outputs.", repeats=True),
        "weight": Option(_LABELLED, "COLUMN", "The rows' weights."),
        "qid": Option(_LABELLED, "COLUMN", "The query of each row, for ranking."),
        "base_margin": Option(_READS + " export", "COLUMN", "An offset for each row's margin, such "
                              "as the logarithm of its exposure.", repeats=True),
        "groups": Option(_FITS, "COLUMN", "Validate on whole groups of rows, such as customers."),
        "time": Option(_FITS, "COLUMN", "Validate on later rows than those trained on."),
        "label_lower_bound": Option(_LABELLED, "COLUMN", "For survival:aft."),
        "label_upper_bound": Option(_LABELLED, "COLUMN", "For survival:aft."),
        "ignore": Option(_READS, "COLUMN", "Leave a column out. Repeatable.", repeats=True),
        "categorical": Option(_FITS, "COLUMN", "Read a column as categories, whatever it looks "
                              "like. Repeatable.", repeats=True),
        "keep": Option("predict explain", "COLUMN", "Copy a column, such as an ID, to the output. "
                       "Repeatable.", repeats=True),
    },
    "training": {
        "task": Option(_FITS, "TASK", f"One of {', '.join(TASKS)}; inferred by default."),
        "rounds": Option(_FITS, "N", "Most rounds: 1000 with early stopping, 100 without, and "
                         "2000 with --tune.", int),
        "early_stopping_rounds": Option(
            _FITS, "N", "Stop after N rounds with no better score; 0 never stops. Default: 20, "
            "and 30 with --tune.", int, 20),
        "valid": Option("train", "FILE", "Validation data, instead of a split.", repeats=True),
        "validation_fraction": Option(
            "train", "X", "Share of rows to hold out; 0 holds out none. Default: 0.1.", float),
        "tune": Option("train", "", "Try a few settings by cross-validation, and write the mean "
                       "of the best one's fold models.", bool),
        "nfold": Option(_FITS, "N", "Number of folds, for cv and --tune. Default: 5.", int, 5),
        "param_grid": Option("train", "JSON", "With --tune, the values to try, such as "
                             '\'{"max_depth": [4, 8]}\'.'),
        "time_limit": Option("train", "X", "With --tune, the most seconds to search.", float),
        "stream": Option("train", "", "Bin Parquet files batch by batch, never holding all their "
                         "values.", bool),
        "cache": Option("train", "DIR", "With --stream, keep the bins on disk in this folder."),
        "config": Option(_FITS, "FILE", "A TOML file of options and parameters."),
        "repeat": Option("train", "FILE", "Repeat the run in this run record."),
        "checkpoint": Option("train", "OUT", "Save progress here while training."),
        "checkpoint_seconds": Option(
            "train", "X", "Time between checkpoints. Default: 30.", float, 30.0),
        "resume": Option("train", "", "Go on from --checkpoint, if it exists.", bool),
    },
    "output": {
        "model": Option("train", "OUT", "The model to write, .json or .ubj."),
        "output": Option("predict explain cv export", "OUT", "A .csv, .tsv or .parquet file with "
                         "one row for each row of the data; for export, the model to write."),
        "interval": Option("predict", "X", "Add bounds that hold this share of the labels, such "
                           "as 0.9, for a model trained with --tune.", float),
        "to": Option("export", "NAME", f"One of {', '.join(EXPORTS)}; by default the one that "
                     "--output's ending names."),
        "matrix": Option("export", "", "For ONNX: take one matrix of numbers and category codes, "
                         "not an input for each column.", bool),
        "method": Option("export", "NAME", "For MLflow: serve predict (the default), "
                         "predict_proba or predict_interval.", str, "predict"),
        "output_margin": Option("predict", "", "Write margins, not predictions.", bool),
        "report": Option("train explain", "OUT", "An HTML report to write."),
        "max_rows": Option("explain", "N", "Explain only the first N rows.", int),
    },
    "reading (each is worked out from the file by default)": {
        "format": Option(_READS, "NAME", "csv, parquet or libsvm."),
        "delimiter": Option(_READS, "CHAR", "The separator of fields; 'tab' for a tab."),
        "decimal": Option(_READS, "CHAR", "The decimal mark, '.' or ','."),
        "encoding": Option(_READS, "NAME", "For text that is not UTF-8, UTF-16 or Windows-1252."),
        "header": Option(_READS, "", "Whether the table starts with column names.", bool),
        "skip_rows": Option(_READS, "N", "Lines above the table.", int),
        "na_values": Option(_READS, "TEXT", "Text that means missing. Repeatable. In text columns "
                            "these replace NA, ? and the like.", repeats=True),
        "date_format": Option(_READS, "FORMAT", "For dates that are not ISO, such as %%d/%%m/%%Y."),
    },
}
# fmt: on
OPTIONS = {name: option for group in GROUPS.values() for name, option in group.items()}
OPTIONS["data"] = Option(
    _READS, "FILE", "Files, globs, or a folder of Parquet files.", repeats=True
)
ALIASES = {"num_boost_round": "rounds", "n_estimators": "rounds", "label": "target"}
# The parameters of the commands that do not train.
_PARAMETERS = {
    "predict": ("device", "nthread"),
    "evaluate": ("device", "nthread", "eval_metric"),
    "explain": ("device", "nthread"),
    "export": (),
    "demo": ("device",),
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help.")


def _parameter_value(text: str) -> Any:
    """Lists and tables are JSON; the parameters themselves read any other text."""
    with suppress(ValueError):
        return json.loads(text) if text.startswith(("[", "{")) else text
    return text


def _add_parameters(parser: argparse.ArgumentParser, command: str) -> None:
    from gpuboost.params.table import PARAMETERS, describe

    group = parser.add_argument_group("parameters")
    for name in PARAMETERS if command in _FITS.split() else _PARAMETERS[command]:
        group.add_argument(
            *map(flag_of, filter(None, (name, PARAMETERS[name].metadata["alias"]))),
            action="append" if name == "eval_metric" else "store",
            type=str if name == "eval_metric" else _parameter_value,
            metavar="X",
            help=describe(name).replace("%", "%%").replace("`", ""),
        )


def _command_parser(command: str) -> argparse.ArgumentParser:
    usages = {
        "train": "FILE... --target COLUMN --model OUT.json ",
        "predict": "MODEL FILE... --output OUT.csv ",
        "evaluate": "MODEL FILE... ",
        "cv": "FILE... --target COLUMN ",
        "explain": "MODEL [FILE...] ",
        "export": "MODEL --output OUT.onnx ",
    }
    parser = _Parser(
        f"gpuboost {command}",
        f"%(prog)s {usages.get(command, '')}[options]",
        COMMANDS[command],
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    if usages.get(command, "").startswith("MODEL"):
        parser.add_argument("trained", metavar="MODEL", help="A gpuboost or XGBoost model file.")
    if command in OPTIONS["data"].commands.split():
        parser.add_argument(
            "data", nargs="*", default=[], metavar="FILE", help=OPTIONS["data"].help
        )
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    for title, options in GROUPS.items():
        group = parser.add_argument_group(title)
        for name, option in options.items():
            if command not in option.commands.split():
                continue
            form: dict[str, Any] = {"type": option.kind, "metavar": option.metavar}
            form["action"] = "append" if option.repeats else "store"
            if option.kind is bool:
                form = {"action": argparse.BooleanOptionalAction}
            group.add_argument(flag_of(name), help=option.help, **form)
    if command != "info":
        _add_parameters(parser, command)
    return parser


def _respelt(word: str) -> str:
    """Accept --max_depth, and the library's names for a few options."""
    if not word.startswith("--") or word == "--":
        return word
    name, equals, value = word[2:].partition("=")
    name = name.replace("-", "_")
    return flag_of(ALIASES.get(name, name)) + equals + value


def parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the command, and the options and parameters that were given."""
    if not words or words[0] not in COMMANDS:
        top = _Parser("gpuboost", description="Gradient-boosted trees on NVIDIA GPUs.")
        top.add_argument("--version", action="version", version=f"gpuboost {__version__}")
        commands = top.add_subparsers(metavar="COMMAND", required=True)
        for name, text in COMMANDS.items():
            commands.add_parser(name, help=text)
        top.parse_args(words or ["--help"])
        top.error("the command comes first")
    parser = _command_parser(words[0])
    found, unknown = parser.parse_known_intermixed_args(list(map(_respelt, words[1:])))
    if unknown:
        flags = [word for word in parser.format_help().split() if word.startswith("--")]
        nearest = difflib.get_close_matches(unknown[0], [flag.strip(",.") for flag in flags], n=1)
        hint = f" (the nearest is {nearest[0]})" if nearest else ""
        parser.error(f"{unknown[0]} is not an option of this command{hint}")
    return words[0], {name: value for name, value in vars(found).items() if value != []}
