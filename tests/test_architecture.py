"""Each decision has one owner. docs/development.md has the layout that these tests hold."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import gpuboost
from gpuboost.objectives import OBJECTIVES

# A module may import from its own layer and from earlier ones. The longest matching name counts.
LAYERS = [
    "config errors util",
    "backends collective output params",
    "data growth memory metrics model objectives",
    "boosting callback explain.contributions explain.importance "
    "explain.curves explain.drawing explain.explanation",
    "booster",
    "about core cross_validation explain.baseline folds intervals plan training tuning",
    "explain integration interpret plotting",
    "sklearn",
    "__main__ accel cli dask mlflow",
]
ABOUT_THE_DEVICE = ("is_gpu", "bus_id", "CudaBackend", "NumpyBackend", "load_runtime", "nvml")
PUBLIC = "accel callback dask integration interpret mlflow plotting sklearn".split()
ROOT = Path(gpuboost.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def running_nodes(node):
    """Walk the code that can run, which leaves out `if TYPE_CHECKING`."""
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from running_nodes(child)


def imported_by(module):
    """Return the package's modules that one imports, inside functions too."""
    found = set()
    for node in running_nodes(TREES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                found.add(name if name.removeprefix("gpuboost.") in TREES else node.module)
    names = {name.removeprefix("gpuboost.") for name in found if name.startswith("gpuboost.")}
    return names - {module}


def layer_of(module):
    matches = [
        (len(name), layer)
        for layer, names in enumerate(LAYERS)
        for name in names.split()
        if f"{module}.".startswith(f"{name}.")
    ]
    assert matches, f"Give {module} a place in LAYERS."
    return max(matches)[1]


def places(is_wrong, outside=None):
    return [
        f"{module}:{node.lineno}"
        for module, tree in TREES.items()
        if module.partition(".")[0] != outside
        for node in ast.walk(tree)
        if is_wrong(node)
    ]


def test_imports_form_no_cycle():
    graph = {module: imported_by(module) for module in TREES}
    # A plug-in, loaded when a GPU is first asked for.
    graph["backends"] -= {"backends.cuda", "backends.cuda.backend"}
    assert set(TopologicalSorter(graph).static_order()) == set(TREES)


def test_no_import_points_upward():
    upward = [
        f"{module} imports {other}"
        for module in TREES
        for other in imported_by(module)
        if layer_of(other) > layer_of(module)
    ]
    assert upward == []


def test_only_objectives_know_their_names():
    """Messages and docstrings may mention one; a string that is a name, or a family, may not be."""
    families = {name.partition(":")[0] for name in OBJECTIVES}
    is_name = re.compile(rf"(({'|'.join(families)}):\w* ?)+").fullmatch

    def is_wrong(node):
        return (
            isinstance(node, ast.Constant) and isinstance(node.value, str) and is_name(node.value)
        )

    assert places(is_wrong, outside="objectives") == []


def test_only_backends_ask_which_device_they_are():
    def is_wrong(node):
        if isinstance(node, ast.Compare):
            return "CPU" in map(ast.unparse, [node.left, *node.comparators])
        return getattr(node, "attr", getattr(node, "id", None)) in ABOUT_THE_DEVICE

    assert places(is_wrong, outside="backends") == []


def test_nothing_depends_on_the_words_of_an_error():
    def is_wrong(node):
        return isinstance(node, ast.Compare) and re.search(
            r"str\(error|\.args\b", ast.unparse(node)
        )

    assert places(is_wrong) == []


def test_nothing_depends_on_the_module_that_a_class_is_in():
    """Classes move, and the accelerator gives some of them XGBoost's module names."""

    def is_wrong(node):
        is_read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
        return "__module__" in (is_read and node.attr, getattr(node, "value", None))

    assert places(is_wrong) == []


def public_objects():
    for module in (gpuboost, *(import_module(f"gpuboost.{name}") for name in PUBLIC)):
        own = [
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                yield getattr(module, name)


def test_every_public_class_function_and_method_has_a_docstring():
    """A method may inherit its docstring from the one that it overrides."""
    bare = set()
    for value in filter(callable, public_objects()):
        if not value.__doc__:
            bare.add(value.__name__)
        for base in getattr(value, "__mro__", ()):
            for name in vars(base) if base.__module__.startswith("gpuboost") else ():
                member = inspect.getattr_static(value, name)
                is_code = isinstance(member, property) or inspect.isroutine(member)
                if is_code and name[0] != "_" and not inspect.getdoc(getattr(value, name, member)):
                    bare.add(f"{base.__name__}.{name}")
    assert sorted(bare) == []
