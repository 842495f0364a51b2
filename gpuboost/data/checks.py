"""What is checked before a model predicts for a table that has been matched to it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.data.binning.binned import Binned
from gpuboost.data.matching import MatchedTable
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable, FrameTable, Table, read_whole
from gpuboost.errors import warn

# Returns the feature and threshold of each split; of a linear model, its features and None.
Splits = Callable[[], tuple[np.ndarray, np.ndarray | None]]

_PROBES = (4, 1024)  # Rows looked at first: nearly every column shows a known value in them.


class BlankColumnWarning(UserWarning):
    """A column that the model relies on has no value that the model knows."""


def check_predictable(table: Table, schema: Schema, splits: Splits) -> None:
    """Refuse bins that cannot give exact predictions, and warn of wholly new or missing columns."""
    check_bins(table, schema, splits)
    if table.shape[0] > 1 and isinstance(_origin(table), DenseTable | FrameTable):
        _warn_of_blank_columns(table, schema, splits)


def _origin(table: Table) -> Table:
    return table.origin if isinstance(table, MatchedTable) else table


def check_bins(table: Table, schema: Schema, splits: Splits) -> None:
    """A bin stands for all its values only if no threshold falls inside it."""
    binned = _origin(table)
    if not (isinstance(binned, Binned) and table.shape[0]):
        return
    cuts = binned.cuts
    picks = np.arange(schema.n_features)
    while isinstance(table, MatchedTable):
        picks = table.picks[picks]
        table = table.source
    features, thresholds = splits()
    for feature in np.unique(features).tolist():
        column = picks[feature]
        if cuts.categorical[column] or feature in schema.left_out:
            continue
        if thresholds is not None and not schema.categorical[feature]:
            wanted = thresholds[features == feature]
            lower_bounds = cuts.lower_bounds[cuts.offsets[column] + 1 : cuts.offsets[column + 1]]
            places = np.minimum(lower_bounds.searchsorted(wanted), len(lower_bounds) - 1)
            if ((lower_bounds[places] == wanted) | np.isinf(wanted)).all():
                continue
        raise ValueError(
            f"This QuantileDMatrix keeps only bins of {schema.name_of(feature)!r}, and they are "
            "not the model's, so its predictions would not be exact. Use a DMatrix; or, for trees, "
            "build it with ref=dtrain, the matrix that the model was trained on."
        )


def _are_blank(values: np.ndarray, features: np.ndarray | None, schema: Schema) -> np.ndarray:
    """Return for each of a batch's columns whether it is all missing or new categories."""
    is_blank = values != values
    if schema.categories:
        counts = schema.category_counts
        is_blank |= values >= (counts if features is None else counts[features])
    return is_blank.all(axis=0)


def _warn_of_blank_columns(table: Table, schema: Schema, splits: Splits) -> None:
    features: Any = None  # Those in doubt; at first, all.
    with table.home.activate():
        for n_rows in _PROBES:
            head = read_whole(table.head(n_rows), CPU, features)  # type: ignore[attr-defined]
            found = np.flatnonzero(_are_blank(head, features, schema))
            features = found if features is None else features[found]
            if not len(features):
                return
        features = np.setdiff1d(np.intersect1d(features, splits()[0]), list(schema.left_out))
        is_blank = np.ones(len(features), bool)
        for batch in table.batches(CPU, features) if len(features) else ():
            is_blank &= _are_blank(batch, features, schema)
    if is_blank.any():
        warn(describe_blank(features[is_blank].tolist(), schema), BlankColumnWarning)


def describe_blank(features: list[int], schema: Schema) -> str:
    new = " or a new category" * bool(schema.categorical[features].any())
    return (
        f"Every value of {schema.listed(features)} is missing{new}, so the predictions go without "
        f"{'it' if len(features) == 1 else 'them'}. Check that the data is written as in training."
    )
