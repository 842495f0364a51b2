"""A model as an ONNX graph that compares and adds in float64, as gpuboost does."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Categories, Schema
from gpuboost.model.file.trees import list_categories
from gpuboost.model.forest import Forest, offsets_of
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, links
from gpuboost.util.files import FilePath, write_atomically

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise ImportError("to_onnx needs the onnx package: pip install onnx") from None

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_BRANCH_LT = 1
_BRANCH_MEMBER = 6
_MISSING_CODE = -1
_DOUBLE = TensorProto.DOUBLE


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node over names and constants, and return the name of its first output."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = attributes.pop("output", f"gpuboost/{operator}_{len(self.nodes)}")
        outputs = [name, f"{name}_indices"] if operator == "TopK" else [name]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return name

    def constant(self, value: Any, name: str = "") -> str:
        name = name or f"gpuboost/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _declare(self, ports: list[Any], name: str, dtype: Any, *widths: int) -> str:
        """Columns come first, and keep their names if another port has the same."""
        while any(port.name == name for port in self.inputs):
            name += "_"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        ports.append(helper.make_tensor_value_info(name, element, ["rows", *widths]))
        return name

    def input(self, name: str, dtype: Any, *widths: int) -> str:
        return self._declare(self.inputs, name, dtype, *widths)

    def output(self, name: str, values: str, dtype: Any, width: int) -> None:
        self.apply("Identity", values, output=self._declare(self.outputs, name, dtype, width))


def to_onnx(model: Model, path: FilePath | None, dtype: Any, by_column: bool) -> Any:
    dtype = np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    graph = _Graph()
    objective = model.objective
    rows = (_read_columns if by_column else _read_matrix)(graph, model.schema, dtype)
    margin = _margin(graph, model, rows)
    width = 1 if objective.link is links.best_class else model.n_outputs
    graph.output(
        "prediction", _predictions(graph, margin, objective, model.n_outputs), float, width
    )
    graph.output("margin", margin, float, model.n_outputs)
    if by_column and model.classes is not None:
        _add_labels(graph, model, margin)
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "gpuboost", graph.inputs, graph.outputs, graph.constants),
        producer_name="gpuboost",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
    )
    described = {
        "feature_names": model.schema.feature_names,
        "categories": Categories(model.schema).to_dict(),
        "classes": None if model.classes is None else model.classes.tolist(),
    }
    helper.set_model_props(proto, {k: json.dumps(v, default=str) for k, v in described.items()})
    if path is not None:
        write_atomically(path, proto.SerializeToString())
    return proto


def _markers(schema: Schema) -> list[float]:
    return [marker for marker in (schema.missing, *schema.notation.numbers) if marker == marker]


def _blank(graph: _Graph, values: str, markers: list[Any]) -> str:
    for marker in markers:
        is_marker = graph.apply("Equal", values, marker)
        values = graph.apply("Where", is_marker, marker.dtype.type(np.nan), values)
    return graph.apply("Cast", values, to=_DOUBLE)


def _read_matrix(graph: _Graph, schema: Schema, dtype: np.dtype) -> str:
    markers = np.array(_markers(schema), dtype)[:, None].repeat(schema.n_features, axis=1)
    markers[:, [*schema.categories, *schema.times]] = np.nan  # These arrive converted.
    return _blank(graph, graph.input("input", dtype, schema.n_features), list(markers))


def _read_columns(graph: _Graph, schema: Schema, dtype: np.dtype) -> str:
    columns = {}
    for feature in range(schema.n_features):
        name = schema.name_of(feature)
        if feature in schema.left_out:
            continue
        if feature in schema.categories:
            column = _codes(graph, name, schema.categories[feature], _markers(schema))
        elif feature in schema.times:  # float32 would merge their seconds.
            column = graph.input(name, np.float64)
        else:
            markers = list(np.array(_markers(schema), dtype))
            column = _blank(graph, graph.input(name, dtype), markers)
        columns[feature] = graph.apply("Unsqueeze", column, np.ones(1, np.int64))
    stand_in = next(iter(columns.values()))  # No tree reads a column that was left out.
    return graph.apply(
        "Concat", *(columns.get(f, stand_in) for f in range(schema.n_features)), axis=1
    )


def _codes(graph: _Graph, name: str, known: np.ndarray, markers: list[float]) -> str:
    """Look a column's values up. An unseen one gets the code after the known ones."""
    codes: dict[Any, int]
    if known.dtype == object or np.abs(known.astype(float)).max(initial=0) >= 2**53:
        values = graph.input(name, object)
        codes = {"": _MISSING_CODE} | {str(value): code for code, value in enumerate(known)}
        keys = {"keys_strings": list(codes)}
    else:
        values = graph.input(name, np.float64)
        codes = dict.fromkeys([np.nan, *markers], _MISSING_CODE)
        codes |= {float(value): code for code, value in enumerate(known)}
        keys = {"keys_tensor": numpy_helper.from_array(np.array(list(codes)))}
    found = graph.apply(
        "LabelEncoder",
        values,
        domain="ai.onnx.ml",
        values_int64s=list(codes.values()),
        default_int64=len(known),
        **keys,
    )
    return _blank(graph, graph.apply("Cast", found, to=_DOUBLE), [np.float64(_MISSING_CODE)])


def _margin(graph: _Graph, model: Model, rows: str) -> str:
    if model.linear is None:
        ensemble = _ensemble(model.forest)
        total = graph.apply(
            "TreeEnsemble", rows, domain="ai.onnx.ml", n_targets=model.n_outputs, **ensemble
        )
    else:
        rows = graph.apply("Where", graph.apply("IsNaN", rows), 0.0, rows)
        total = graph.apply(
            "Add", graph.apply("MatMul", rows, model.linear.weights), model.linear.bias
        )
    if not model.has_offset:
        return graph.apply("Add", total, model.intercept)
    # An input that has a constant of its name may be left out.
    offset = graph.input("base_margin", np.float64, model.n_outputs)
    return graph.apply("Add", total, graph.constant(model.intercept[None], offset))


def _add_labels(graph: _Graph, model: Model, margin: str) -> None:
    """The graph's form of `Objective.decide`. Labels other than numbers become text."""
    assert model.classes is not None
    objective = model.objective
    if objective.is_multiclass:
        indices = graph.apply("ArgMax", margin, axis=1)
    else:
        scores = margin
        if not objective.is_centred:
            scores = graph.apply(
                "Sub", _predictions(graph, margin, objective, model.n_outputs), objective.threshold
            )
        indices = graph.apply("Cast", graph.apply("Greater", scores, 0.0), to=TensorProto.INT64)
    classes = model.classes
    if classes.dtype.kind not in "biuf":
        classes = np.array([str(label) for label in classes], object)
    width = 1 if objective.is_multiclass else model.n_outputs
    graph.output("label", graph.apply("Gather", classes, indices), classes.dtype, width)


def _predictions(graph: _Graph, margin: str, objective: Objective, n_outputs: int) -> str:
    """The graph's form of `Objective.transform`."""
    apply = graph.apply

    def add_up_rises(margin: str) -> str:
        tail = apply("Log", apply("Add", apply("Exp", apply("Neg", apply("Abs", margin))), 1.0))
        rises = apply("Add", apply("Add", apply("Max", margin, 0.0), tail), links.LEAST_RISE)
        return apply(
            "CumSum", apply("Where", np.arange(n_outputs) == 0, margin, rises), np.int64(1)
        )

    forms: dict[Any, Callable[[str], str]] = {
        links.identity: lambda x: x,
        links.exponential: lambda x: apply("Exp", x),
        links.sigmoid: lambda x: apply(
            "Reciprocal", apply("Add", apply("Exp", apply("Neg", x)), 1.0)
        ),
        links.softmax: lambda x: apply("Softmax", x, axis=1),
        links.best_class: lambda x: apply("Cast", apply("ArgMax", x, axis=1), to=_DOUBLE),
        links.step: lambda x: apply("Cast", apply("Greater", x, 0.0), to=_DOUBLE),
        links.sort_outputs: lambda x: apply("TopK", x, np.array([n_outputs], np.int64), largest=0),
        links.add_up_rises: add_up_rises,
    }
    for step in filter(None, (objective.arrangement, objective.link)):
        if step not in forms:
            raise ValueError(f"to_onnx cannot express the link of {objective.params.objective}.")
        margin = forms[step](margin)
    return margin


def _ensemble(forest: Forest) -> dict[str, Any]:
    """Return TreeEnsemble's attributes. It numbers splits and leaves apart."""
    forest = _scalar_trees(forest)
    tree = forest.tree_of_node
    roots = forest.tree_offsets[:-1]
    is_leaf = forest.left < 0
    is_branch = ~is_leaf
    is_branch[roots] = True  # A tree that is one leaf needs a split, both ways to that leaf.
    branches = np.flatnonzero(is_branch)
    left = np.where(is_leaf, np.arange(len(tree)), forest.lefts)[branches]
    right = left + ~is_leaf[branches]
    by_set = forest.by_set[branches]
    branch_number = is_branch.cumsum() - 1
    number = np.where(is_leaf, is_leaf.cumsum() - 1, branch_number)
    true, false = np.where(by_set, right, left), np.where(by_set, left, right)
    attributes = {
        "tree_roots": branch_number[roots],
        "nodes_featureids": forest.feature[branches],
        "nodes_missing_value_tracks_true": forest.missing_left[branches] != by_set,
        "nodes_truenodeids": number[true],
        "nodes_trueleafs": is_leaf[true],
        "nodes_falsenodeids": number[false],
        "nodes_falseleafs": is_leaf[false],
        "leaf_targetids": forest.tree_outputs[tree[is_leaf]],
    }
    tensors = {
        "nodes_modes": np.where(by_set, _BRANCH_MEMBER, _BRANCH_LT).astype(np.uint8),
        "nodes_splits": forest.threshold[branches],
        "leaf_weights": (forest.value[:, 0] * forest.tree_weights[tree])[is_leaf],
    }
    if by_set.any():
        codes, starts = list_categories(forest, branches[by_set])
        tensors["membership_values"] = np.insert(codes.astype(float), starts[1:], np.nan)
    return {name: values.astype(int).tolist() for name, values in attributes.items()} | {
        name: numpy_helper.from_array(values) for name, values in tensors.items()
    }


def _scalar_trees(forest: Forest) -> Forest:
    """Return at least one tree, and a copy of a vector-leaf tree for each output."""
    if not forest.n_trees:
        one = offsets_of([1])
        zero = np.zeros(1, np.int32)
        return Forest(
            one, one, zero, np.ones(1), zero - 1, zero, np.zeros(1), zero > 0, np.zeros((1, 1)),
            np.zeros(1), np.zeros(1), offsets_of([0]), forest.set_words,
        )  # fmt: skip
    return Forest.join(
        [
            replace(forest, value=forest.value[:, [k]], tree_outputs=forest.tree_outputs + k)
            for k in range(forest.leaf_size)
        ]
    )
