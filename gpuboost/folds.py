"""Divides a matrix's rows for cross-validation, as XGBoost does for the same seed."""

from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.data.matrix import DMatrix

Split = tuple[np.ndarray, np.ndarray]  # Training rows and test rows.


def make_splits(
    data: DMatrix, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[Split]:
    """`folds` is a scikit-learn splitter or a list of (train, test). Queries stay whole."""
    n_rows, offsets = data.num_row(), data.info.query_offsets
    query = None if offsets is None else np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    if folds is None:
        count, unit = (n_rows, "rows") if offsets is None else (len(offsets) - 1, "queries")
        if not 2 <= nfold <= count:
            raise ValueError(f"nfold must be from 2 to the {count} {unit}, not {nfold}.")
        if not stratified:
            order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
            fold = np.empty(count, np.intp)
            for index, members in enumerate(np.array_split(order, nfold)):
                fold[members] = index
            fold = fold if query is None else fold[query]
            return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(nfold)]
        if query is not None:
            raise ValueError("stratified=True would cut queries apart; leave it off for ranking.")
        from sklearn.model_selection import StratifiedKFold

        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    if hasattr(folds, "split"):
        label = None if data.info.label is None else CPU.to_host(data.get_label())
        folds = folds.split(np.empty((n_rows, 0)), label, query)
    splits = [(_rows(train, n_rows), _rows(test, n_rows)) for train, test in folds]
    if not splits:
        raise ValueError("folds is empty.")
    return splits


def _rows(given: Any, n_rows: int) -> np.ndarray:
    rows = CPU.to_host(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if not (rows.size and rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n_rows):
        raise ValueError(
            f"Each side of each of folds must list some row numbers from 0 to {n_rows - 1}."
        )
    return np.sort(rows)
