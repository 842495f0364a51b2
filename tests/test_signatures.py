"""Every public name of XGBoost 3.4.1 is here, and takes the arguments that it takes there."""

import inspect
from fnmatch import fnmatch
from importlib import import_module
from inspect import Parameter

import pytest

MODULES = [
    "",
    *".callback .collective .config .core .dask .interpret .plotting .sklearn .training".split(),
]
# Names that XGBoost's modules import from each other, and that programs import from them in turn.
REEXPORTS = {
    ".core": "XGBoostError",
    ".training": "Booster DMatrix XGBoostError",
    ".sklearn": "Booster DMatrix QuantileDMatrix XGBoostError train",
    ".dask": "Booster DMatrix",
}
# Patterns of what may differ, by reason. A gap is a name, or a name and (argument).
EXCEPTIONS = {
    "XGBoost's tracker; workers meet through Dask": (
        "RabitTracker *.CommunicatorContext collective.init collective.finalize "
        "collective.signal_error collective.Config.get_comm_config "
        "collective.Config.update_worker_args"
    ),
    "Glue to XGBoost's C library": (
        "core.c_array core.ctypes2* core.SingleBatchInternalIter core.DataIter.get_callbacks "
        "core.DataIter.proxy core.DataIter.reraise"
    ),
    "Helpers that XGBoost's manual leaves out": (
        "config.config_doc core.require_keyword_args sklearn.XGB*MixIn sklearn.*_categories "
        "sklearn.ltr_metric_decorator sklearn.xgboost_model_doc training.CVPack training.mk*fold "
        "training.groups_to_rows"
    ),
    "The model ends at its best round": "callback.EarlyStopping.__init__(save_best=)",
    "The default is the marker that the model was trained with": "*predict(missing=)",
    "The default prints as XGBoost's does, but not for rows that fit holds out": (
        "*.fit(verbose=) callback.EvaluationMonitor.__init__(logger=)"
    ),
    "The default rounds the numbers that it shows": "plotting.plot_importance(values_format=)",
}
ABSENT = object()
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def public_names(module, suffix):
    own = [
        name
        for name, value in vars(module).items()
        if callable(value)
        and getattr(value, "__module__", "") == module.__name__
        and not name.startswith("_")
    ]
    return {*getattr(module, "__all__", own), *REEXPORTS.get(suffix, "").split()}


def is_same_default(theirs, ours):
    return theirs is Parameter.empty or theirs == ours or repr(theirs) == repr(ours)


def argument_gaps(theirs, ours):
    """Yield what would make a call that is right there fail, or mean something else, here."""
    expected, found = (inspect.signature(each).parameters for each in (theirs, ours))
    places = [name for name, each in found.items() if each.kind in POSITIONAL]
    takes_any = any(each.kind == Parameter.VAR_KEYWORD for each in found.values())
    for place, (name, argument) in enumerate(expected.items()):
        if argument.kind == Parameter.VAR_KEYWORD:
            if not takes_any:
                yield f"(**{name})"
        elif argument.kind == Parameter.VAR_POSITIONAL:
            continue
        elif name not in found:
            if not takes_any or argument.kind in POSITIONAL:
                yield f"({name})"
        elif argument.kind in POSITIONAL and places[place : place + 1] != [name]:
            yield f"({name}) in another place"
        elif not is_same_default(argument.default, found[name].default):
            yield f"({name}=)"
    for name, argument in found.items():
        is_named = argument.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
        if is_named and name not in expected and argument.default is Parameter.empty:
            yield f"({name}) is required"


def gaps(path, theirs, ours):
    if ours is ABSENT:
        yield path
    elif inspect.isfunction(theirs) and not path.endswith(".__getitem__"):  # Never by keyword.
        yield from (path + gap for gap in argument_gaps(theirs, ours))
    elif inspect.isclass(theirs):
        own = [base for base in theirs.__mro__ if base.__module__.startswith("xgboost")]
        for name in {name for base in own for name in vars(base)}:
            member = getattr(theirs, name, None)
            is_special = name in ("__init__", "__getitem__", "__iter__", "__copy__", "__len__")
            if is_special or not name.startswith("_"):
                yield from gaps(f"{path}.{name}", member, getattr(ours, name, ABSENT))


@pytest.fixture(scope="module")
def found(xgboost):
    result = set()
    for suffix in MODULES:
        theirs, ours = import_module(f"xgboost{suffix}"), import_module(f"gpuboost{suffix}")
        for name in public_names(theirs, suffix):
            value, own = getattr(theirs, name), getattr(ours, name, ABSENT)
            is_home = getattr(value, "__module__", None) == theirs.__name__
            if is_home or own is ABSENT:
                result.update(gaps(f"{suffix}.{name}".lstrip("."), value, own))
    return result


PATTERNS = " ".join(EXCEPTIONS.values()).split()


def test_only_the_listed_exceptions_differ(found):
    assert sorted(gap for gap in found if not any(fnmatch(gap, each) for each in PATTERNS)) == []


def test_every_exception_is_still_needed(found):
    assert [each for each in PATTERNS if not any(fnmatch(gap, each) for gap in found)] == []
