"""A model as an ONNX graph that compares and adds in float64, as gpuboost does."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Categories
from gpuboost.files import write_atomically
from gpuboost.model.file.trees import list_categories
from gpuboost.model.forest import Forest, offsets_of
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, links

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise ImportError("to_onnx needs the onnx package: pip install onnx") from None

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_BRANCH_LT, _BRANCH_MEMBER = 1, 6
_DOUBLE = TensorProto.DOUBLE


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node over names and constants, and return the name of its first output."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = attributes.pop("output", f"{operator}_{len(self.nodes)}")
        outputs = [name, f"{name}_indices"] if operator == "TopK" else [name]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def to_onnx(model: Model, path: str | os.PathLike[str] | None, dtype: Any, by_column: bool) -> Any:
    dtype, schema, graph = np.dtype(dtype), model.schema, _Graph()
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    rows = "input"
    if not np.isnan(schema.missing):
        markers = np.full(schema.n_features, schema.missing, dtype)
        markers[[*schema.categories, *schema.times]] = np.nan  # These arrive converted.
        is_marker = graph.apply("Equal", rows, markers)
        rows = graph.apply("Where", is_marker, dtype.type(np.nan), rows)
    rows = graph.apply("Cast", rows, to=TensorProto.DOUBLE)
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
    margin = graph.apply("Add", total, model.intercept, output="margin")
    objective = model.objective
    graph.apply(
        "Identity", _predictions(graph, margin, objective, model.n_outputs), output="prediction"
    )

    def matrix(name: str, kind: Any, width: int) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        return helper.make_tensor_value_info(name, element, ["rows", width])

    outputs = [
        matrix("prediction", float, 1 if objective.link is links.best_class else model.n_outputs),
        matrix("margin", float, model.n_outputs),
    ]
    inputs = [matrix("input", dtype, schema.n_features)]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "gpuboost", inputs, outputs, graph.constants),
        producer_name="gpuboost",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
    )
    described = {
        "feature_names": schema.feature_names,
        "categories": Categories(schema).to_dict(),
        "classes": None if model.classes is None else model.classes.tolist(),
    }
    helper.set_model_props(proto, {k: json.dumps(v, default=str) for k, v in described.items()})
    if path is not None:
        write_atomically(path, proto.SerializeToString())
    return proto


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
    tree, roots = forest.tree_of_node, forest.tree_offsets[:-1]
    is_leaf, by_set = forest.left < 0, np.diff(forest.set_offsets) > 0
    is_branch = ~is_leaf
    is_branch[roots] = True  # A tree that is one leaf needs a split, both ways to that leaf.
    branches = np.flatnonzero(is_branch)
    left = np.where(is_leaf, np.arange(len(tree)), roots[tree] + forest.left)[branches]
    right, by_set = left + ~is_leaf[branches], by_set[branches]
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
        one, zero = offsets_of([1]), np.zeros(1, np.int32)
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
