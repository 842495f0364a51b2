"""A model's nodes, thresholds and categories as tables."""

from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.dump import read_feature_map, require_trees
from gpuboost.model.model import Model
from gpuboost.util.files import FilePath


def trees_to_dataframe(model: Model, fmap: FilePath = "") -> Any:
    """Return XGBoost's columns. A vector leaf has a row for each output; Gain holds leaf values."""
    import pandas as pd

    require_trees(model, "trees_to_dataframe")
    schema = read_feature_map(model.schema, fmap)
    forest = model.forest
    n_rows = np.where(forest.left >= 0, 1, forest.leaf_size)
    node = np.arange(len(n_rows)).repeat(n_rows)
    first_row = n_rows.cumsum() - n_rows
    column = np.arange(len(node)) - first_row[node]
    tree = forest.tree_of_node[node]
    is_leaf = forest.left[node] < 0
    root = forest.tree_offsets[tree]
    by_set = forest.by_set[node]
    number = node - root
    ids = pd.array(
        [f"{t}-{n}" for t, n in zip(tree.tolist(), number.tolist(), strict=True)], "string"
    )

    def child_ids(is_right: np.ndarray) -> Any:
        rows = first_row[root + forest.left[node] + is_right]
        return ids.take(np.where(is_leaf, -1, rows), allow_fill=True)

    used, feature = np.unique(forest.feature[node], return_inverse=True)
    names = pd.array([*map(schema.name_of, used.tolist()), "Leaf"], "string")
    categories = np.full(len(node), None)
    for row in np.flatnonzero(by_set):
        categories[row] = model.categories_of(int(node[row]))
    leaves = forest.value[node, column] * forest.tree_weights[tree]
    target = forest.tree_outputs[tree] + column
    return pd.DataFrame(
        {
            "Tree": pd.array(tree, "Int64"),
            "Target": pd.arrays.IntegerArray(target, ~is_leaf & (forest.leaf_size > 1)),
            "Node": pd.array(number, "Int64"),
            "ID": ids,
            "Feature": names.take(np.where(is_leaf, len(used), feature)),
            "Split": pd.arrays.FloatingArray(_thresholds(model, schema)[node], is_leaf | by_set),
            "Yes": child_ids(by_set),
            "No": child_ids(~by_set),
            "Missing": child_ids(~forest.missing_left[node]),
            "Gain": pd.array(np.where(is_leaf, leaves, forest.gain[node]), "Float64"),
            "Cover": pd.array(forest.cover[node], "Float64"),
            "Category": categories,
        }
    )


def _thresholds(model: Model, schema: Schema) -> np.ndarray:
    """Return each node's threshold, as a whole number where the feature holds integers."""
    whole = [feature for feature, kind in enumerate(schema.feature_types or ()) if kind == "int"]
    threshold = model.forest.threshold
    return np.where(np.isin(model.forest.feature, whole), np.ceil(threshold), threshold)


def split_value_histogram(
    model: Model, feature: str, fmap: FilePath, bins: int | None, as_pandas: bool
) -> Any:
    require_trees(model, "get_split_value_histogram")
    schema = read_feature_map(model.schema, fmap)
    forest = model.forest
    names = schema.names
    if feature not in names:
        raise ValueError(
            f"feature must be one of the model's, such as {names[:3]}, not {feature!r}."
        )
    on_feature = (forest.left >= 0) & (forest.feature == names.index(feature))
    if forest.by_set[on_feature].any():
        raise ValueError(f"{feature!r} is categorical, so its splits have no thresholds.")
    values = _thresholds(model, schema)[on_feature & np.isfinite(forest.threshold)]
    n_distinct = len(np.unique(values))
    counts, edges = np.histogram(values, max(min(n_distinct, bins or n_distinct), 1))
    table = np.column_stack([edges[1:], counts])[counts > 0]
    if not as_pandas:
        return table
    import pandas as pd

    return pd.DataFrame(table, columns=["SplitValue", "Count"])
