"""Divides a matrix's rows into a hold-out or into folds: at random, by group or by time."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.data.arrays import as_column, require
from gpuboost.data.columns import Column
from gpuboost.data.frames import open_frame
from gpuboost.data.matrix import DMatrix
from gpuboost.data.table import read_whole
from gpuboost.data.text import TextKind, TextParser

Split = tuple[np.ndarray, np.ndarray]  # Training rows and test rows.


@dataclass(frozen=True, eq=False)
class SplitKeys:
    """What a split must respect. Each holds a rank from 0 for every row of every worker."""

    groups: np.ndarray | None = None  # A group's rows stay on one side.
    time: np.ndarray | None = None  # Test rows come after training rows.

    def __bool__(self) -> bool:
        return self.groups is not None or self.time is not None

    @staticmethod
    def read(X: Any, groups: Any = None, time: Any = None) -> "SplitKeys":
        """Each key is a value for each row, or the name of a column of a frame or a DMatrix."""
        return SplitKeys(_read_key(X, groups, "groups"), _read_key(X, time, "time"))


NO_KEYS = SplitKeys()


def _named_column(X: Any, name: str, argument: str) -> Column:
    if isinstance(X, DMatrix):
        if name in (names := X.feature_names or []):
            position = names.index(name)
            with X._table.home.activate():
                values = read_whole(X._table, CPU, np.array([position]))[:, 0]
            if (categories := X._schema.categories.get(position)) is None:
                return Column(values, "float")
            return Column(np.nan_to_num(values, nan=-1).astype(np.intp), "c", categories)
    elif (frame := open_frame(X, True)) is not None and name in (names := frame.names or []):
        return frame.read([names.index(name)], argument)[0]
    raise ValueError(f"{argument}={name!r} is not the name of a column of the data.")


def _read_key(X: Any, given: Any, name: str) -> np.ndarray | None:
    if given is None:
        return None
    column = _named_column(X, given, name) if isinstance(given, str) else as_column(given, name)
    values, categories = CPU.to_host(column.values), column.categories
    is_present = values == values if categories is None else values >= 0
    require(name, np.where(is_present, values, np.nan), is_present, "present in every row")
    if name == "time" and categories is not None:
        try:
            if categories.dtype == object:
                categories = TextParser().parse(TextKind.DATE, categories, name)
            values = categories[values]
        except ValueError as error:
            raise ValueError(f"time must be numbers or dates: {error}") from None
    elif categories is not None:
        values = categories.argsort().argsort()[values]
    return np.unique(values, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class _Units:
    """The sets of rows that a split keeps whole, across all workers: rows, queries or groups."""

    count: int
    name: str
    of_row: np.ndarray | None  # None where each row is a unit.
    classes: np.ndarray | None  # By row.

    @staticmethod
    def of(data: DMatrix, keys: SplitKeys, stratify: bool) -> "_Units":
        info = data._info
        sizes = None if info.query_offsets is None else np.diff(info.query_offsets)
        has_classes = stratify and info.label is not None and info.label.shape[1] == 1
        classes = CPU.to_host(info.label)[:, 0].astype(np.uint16) if has_classes else None
        counts, *parts = zip(*data._collective.gather((info.n_rows, sizes, classes)), strict=True)
        known = [[part for part in each if part is not None] for each in parts]
        sizes, classes = (np.concatenate(each) if each else None for each in known)
        for name, key in vars(keys).items():
            if key is not None and len(key) != sum(counts):
                raise ValueError(f"{name} has length {len(key)}, but data has {sum(counts)} rows.")
        query = None if sizes is None else np.arange(len(sizes)).repeat(sizes)
        if keys.groups is not None:
            if query is not None and (np.diff(keys.groups)[np.diff(query) == 0] != 0).any():
                raise ValueError("groups would cut a query apart: give a query's rows one group.")
            # Groups count in the order that they appear in, so their spelling changes no split.
            first = np.unique(keys.groups, return_index=True)[1]
            return _Units(len(first), "groups", first.argsort().argsort()[keys.groups], classes)
        if sizes is not None:
            return _Units(len(sizes), "queries", query, None)
        return _Units(sum(counts), "rows", None, classes)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values if self.of_row is None else values[self.of_row]

    def largest(self, values: np.ndarray) -> np.ndarray:
        """Return each unit's largest value, of whole numbers ≥ 0."""
        if self.of_row is None:
            return values
        found = np.zeros(self.count, values.dtype)
        np.maximum.at(found, self.of_row, values)
        return found

    def strata(self) -> np.ndarray | None:
        """A unit counts with its rarest class, so that rare classes reach both sides."""
        if self.classes is None or self.of_row is None:
            return self.classes
        rarity = np.argsort(-np.bincount(self.classes), kind="stable").argsort()
        return self.largest(rarity[self.classes])

    def periods(self, time: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return each row's period, where periods end nearest to the given shares of the rows.

        A unit has the time of its last row, and equal times share a period.
        """
        time = np.unique(self.by_row(self.largest(time)), return_inverse=True)[1]
        before, n_borders = np.bincount(time).cumsum()[:-1], len(shares)
        if len(before) < n_borders:
            raise ValueError(
                f"This split by time needs {n_borders + 1} different times, but the {self.name} "
                f"have {len(before) + 1}."
            )
        nearest = np.abs(before - shares[:, None] * len(time)).argmin(axis=1)
        steps = np.arange(n_borders)  # No period may be empty.
        ends = np.minimum(np.maximum.accumulate(nearest - steps), len(before) - n_borders) + steps
        return ends.searchsorted(time)


def choose_held_out(
    count: int, fraction: float, seed: int, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return the sorted indices of about `fraction` of `count` items, at random.

    `strata` holds each item's class index. Every class keeps an item, and gives one if it has two.
    """
    rng = np.random.default_rng(seed % 2**64)
    if strata is None:
        order, sizes = None, [count]
    else:
        strata = strata.astype(np.uint16, copy=False)  # NumPy sorts these by radix.
        order, sizes = strata.argsort(kind="stable"), np.bincount(strata).tolist()
    chosen, start = [np.empty(0, np.int64)], 0
    for size in sizes:
        if size > 1:
            # One draw from each of `share` equal stretches, which needs no shuffle of all items.
            share = min(max(round(size * fraction), 1), size - 1)
            bounds = start + np.arange(share + 1) * size // share
            chosen.append(rng.integers(bounds[:-1], bounds[1:]))
        start += size
    held = np.concatenate(chosen)
    return held if order is None else np.sort(order[held])


def _held_rows(units: _Units, fraction: float, seed: int, time: np.ndarray | None) -> np.ndarray:
    if time is not None:
        return np.flatnonzero(units.periods(time, np.array([1 - fraction])))
    held = choose_held_out(units.count, fraction, seed, units.strata())
    if not len(held):
        raise ValueError(
            f"Holding rows out for validation needs two {units.name}"
            + (" of one class." if units.classes is not None else ".")
        )
    return held if units.of_row is None else np.flatnonzero(np.isin(units.of_row, held))


def hold_out(
    data: DMatrix,
    fraction: float,
    seed: int,
    keys: SplitKeys = NO_KEYS,
    *,
    stratify: bool = False,
    by_weight: bool = False,
) -> tuple[DMatrix, DMatrix]:
    """Return (training, validation). The number of workers does not change the choice.

    `stratify` needs class indices as labels. With `by_weight`, the training matrix shares all of
    `data`'s rows, and the held ones weigh 0, which saves a copy of the features.
    """
    if isinstance(fraction, bool | str) or not 0 < fraction < 1:
        raise ValueError(f"validation_fraction must be a number in (0, 1), not {fraction!r}.")
    info, workers = data._info, data._collective
    held = _held_rows(_Units.of(data, keys, stratify), fraction, seed, keys.time)
    held = held - sum(workers.gather(info.n_rows)[: workers.rank])
    held = held[(held >= 0) & (held < info.n_rows)]
    validation = _take(data, held)
    if not by_weight:
        return _take(data, np.delete(np.arange(info.n_rows), held)), validation
    home = data._table.home if info.weight is None else home_of(info.weight)
    with home.activate():
        weight = (
            home.xp.ones(info.n_rows, np.float32) if info.weight is None else info.weight.copy()
        )
        weight[home.to_device(held)] = 0
    return data._with_info(weight=weight), validation


def _take(data: DMatrix, rows: np.ndarray) -> DMatrix:
    part = data.slice(rows, allow_groups=True)
    part._collective = data._collective
    return part


def make_folds(
    data: DMatrix,
    folds: Any,
    seed: int,
    keys: SplitKeys = NO_KEYS,
    *,
    stratify: bool = False,
    shuffle: bool = True,
) -> list[Split]:
    """`folds` is a count, a scikit-learn splitter or a list of (train, test).

    Without keys, a count gives the folds that XGBoost makes for the same seed.
    """
    units = _Units.of(data, keys, stratify)
    if not isinstance(folds, int | np.integer):
        return _given_folds(data, folds, keys, units)
    if not 2 <= folds <= units.count:
        raise ValueError(
            f"The number of folds must be from 2 to the {units.count} {units.name}, not {folds} "
            f"(n_samples={data.num_row()})."
        )
    if keys.time is not None:
        period = units.periods(keys.time, np.arange(1, folds + 1) / (folds + 1))
        return [
            (np.flatnonzero(period <= i), np.flatnonzero(period == i + 1)) for i in range(folds)
        ]
    if stratify and units.name == "queries":
        raise ValueError("stratified=True would cut queries apart; leave it off for ranking.")
    fold = units.by_row(_assign(units, int(folds), seed % 2**32 if shuffle else None))
    return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(folds)]


def _assign(units: _Units, n_folds: int, seed: int | None) -> np.ndarray:
    """Return each unit's fold."""
    strata, fold = units.strata(), np.empty(units.count, np.intp)
    order = np.arange(units.count)
    if seed is not None:
        order = np.random.RandomState(seed).permutation(units.count)
    if units.name != "groups" and strata is None:
        members = np.array_split(order, n_folds)
    elif units.of_row is None and np.unique_counts(np.asarray(strata)).counts.min() >= n_folds:
        from sklearn.model_selection import StratifiedKFold

        splitter = StratifiedKFold(n_folds, shuffle=seed is not None, random_state=seed)
        members = [test for _, test in splitter.split(order, strata)]
    else:  # Deal each class's units like cards, the largest first.
        if units.of_row is not None:
            order = order[np.argsort(-np.bincount(units.of_row)[order], kind="stable")]
        if strata is not None:
            order = order[strata[order].argsort(kind="stable")]
        members = [order[index::n_folds] for index in range(n_folds)]
    for index, own in enumerate(members):
        fold[own] = index
    return fold


def _given_folds(data: DMatrix, folds: Any, keys: SplitKeys, units: _Units) -> list[Split]:
    is_splitter = hasattr(folds, "split") and not isinstance(folds, str)
    if not is_splitter and (isinstance(folds, str) or not np.iterable(folds)):
        raise ValueError(f"folds must be a count, a splitter or a list of pairs, not {folds!r}.")
    if keys.time is not None or (keys and not is_splitter):
        raise ValueError("The folds are given, so groups or time cannot choose them too.")
    if is_splitter:
        label = None if data._info.label is None else CPU.to_host(data.get_label())
        groups = units.of_row if keys.groups is None else keys.groups
        folds = folds.split(np.empty((data.num_row(), 0)), label, groups)
    splits = [(_listed_rows(train, data), _listed_rows(test, data)) for train, test in folds]
    if not splits:
        raise ValueError("folds is empty.")
    for train, test in splits:
        if keys.groups is not None and np.isin(keys.groups[test], keys.groups[train]).any():
            raise ValueError("The splitter puts a group on both sides of a fold: use GroupKFold.")
    return splits


def _listed_rows(given: Any, data: DMatrix) -> np.ndarray:
    """Return the rows in their given order, but with each query's together."""
    rows, n_rows = CPU.to_host(given), data.num_row()
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if not (rows.size and rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n_rows):
        raise ValueError(
            f"Each side of each of folds must list some row numbers from 0 to {n_rows - 1}."
        )
    if data._info.query_offsets is None:
        return rows
    query = data._info.query_offsets.searchsorted(rows, "right")
    _, first, which = np.unique(query, return_index=True, return_inverse=True)
    return rows[first[which].argsort(kind="stable")]


def looks_forward(splits: list[Split]) -> bool:
    """Whether each fold trains on all that the one before it did and more, as folds by time do."""
    return len(splits) > 1 and all(
        len(earlier) < len(later) and np.isin(earlier, later).all()
        for (earlier, _), (later, _) in pairwise(splits)
    )
