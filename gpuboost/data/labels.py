"""Class labels of any type, and the indices that stand for them."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.backends.state import Array
from gpuboost.data.arrays import as_column, require
from gpuboost.data.columns import as_array
from gpuboost.data.frames import library_of
from gpuboost.data.sparse import is_sparse

_COUNTED_BELOW = 1 << 16  # Counting 10M small integers takes a tenth of the time of `unique`.


@dataclass(frozen=True)
class _CodedText:
    """A series of text as its library codes it, which spares making a Python string a row."""

    codes: np.ndarray
    texts: np.ndarray
    ndim = 1

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.texts[self.codes]


def _is_text_series(y: Any) -> bool:
    return (
        library_of(type(y)) in ("pandas", "polars", "pyarrow")
        and len(getattr(y, "shape", (1,))) == 1
        and str(getattr(y, "dtype", "")).lower() != "object"
        and len(y) > 0
        and isinstance(np.asarray(y[:1])[0], str)
    )


def read_labels(y: Any, name: str = "y") -> Array:
    """Return (n_rows) labels, or (n_rows, n_labels) flags: numbers where they lie, or text."""
    if library_of(type(y)) == "cudf":
        y = y.to_pandas()
    elif is_sparse(y):
        y = y.toarray()
    if _is_text_series(y):
        column = as_column(y, name)
        if column.categories is not None and column.values.min() >= 0:
            return _CodedText(column.values, column.categories)
    labels = as_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim not in (1, 2):
        raise ValueError(f"{name} cannot have shape {labels.shape}.")
    return _narrowed(labels, name) if labels.dtype.kind in "OT" else labels


def _narrowed(labels: np.ndarray, name: str) -> np.ndarray:
    """Return objects that are all text as they are, and those that are all numbers as numbers."""
    labels = labels.astype(object, copy=False)
    distinct = set(labels.ravel().tolist())
    if all(isinstance(label, str) for label in distinct):
        return labels
    has_text = any(isinstance(label, str) for label in distinct)
    kinds = (str,) if has_text else (int, float, np.number, np.bool_)
    if has_text or not all(isinstance(label, kinds) for label in distinct):
        fits = np.frompyfunc(lambda label: isinstance(label, kinds), 1, 1)(labels).astype(bool)
        require(name, labels, fits, "all text or all numbers, with none missing")
    return np.array(labels.tolist())


def is_text(labels: Array) -> bool:
    """Whether `read_labels`'s result holds text."""
    return isinstance(labels, _CodedText) or labels.dtype.kind in "OU"


def are_fractions(labels: Array) -> bool:
    """Whether `read_labels`'s result has numbers that are not whole, such as probabilities."""
    if is_text(labels) or labels.dtype.kind != "f":
        return False
    with home_of(labels).activate() as home:
        return bool(home.to_host((labels % 1 > 0).any()))


def find_classes(labels: Array, name: str = "y") -> np.ndarray:
    """Return the distinct values of `read_labels`'s result, sorted, on the host."""
    if isinstance(labels, _CodedText):
        return np.sort(labels.texts[np.flatnonzero(np.bincount(labels.codes))])
    kind, home = labels.dtype.kind, home_of(labels)
    if kind == "O":
        return np.array(sorted(set(labels.ravel().tolist())), object)
    if kind not in "biufU":
        raise ValueError(f"Unknown label type: {name} holds {labels.dtype}, not text or numbers.")
    with home.activate():
        if kind in "biu" and labels.size and isinstance(labels, np.ndarray):
            low, high = int(labels.min()), int(labels.max())
            if high - low <= 1:
                return np.array(sorted({low, high}), labels.dtype)
            if low >= 0 and high < _COUNTED_BELOW:
                counts = np.bincount(labels.ravel().astype(np.intp, copy=False))
                return np.flatnonzero(counts).astype(labels.dtype)
        classes = home.to_host(home.xp.unique(labels))
        if kind == "f" and not (np.isfinite(classes) & (classes == np.floor(classes))).all():
            require(name, labels, home.xp.isfinite(labels), "free of NaN and infinity")
            is_whole = labels == home.xp.floor(labels)
            require(f"Unknown label type: continuous. {name}", labels, is_whole, "whole numbers")
    return classes


def survey_classes(y: Any, name: str = "y") -> tuple[np.ndarray, int]:
    """Return the distinct labels, and the number of labels a row."""
    labels = read_labels(y, name)
    return find_classes(labels, name), 1 if labels.ndim == 1 else labels.shape[1]


def _look_up(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return float32 indices, with -1 for an unknown label."""
    index = {label: float(place) for place, label in enumerate(classes.tolist())}
    found = map(index.get, labels.ravel().tolist(), repeat(-1.0))
    return np.fromiter(found, np.float32, labels.size).reshape(labels.shape)


def encode_labels(labels: Array, classes: np.ndarray, name: str = "y") -> Array:
    """Return the index in `classes` of each of `read_labels`'s labels, as float32."""
    allowed = f"among the classes {classes[:10].tolist()}" + " and more" * (len(classes) > 10)
    if isinstance(labels, _CodedText):
        codes = _look_up(labels.texts, classes)[labels.codes]
        if codes.min() >= 0:
            return codes
        labels = np.asarray(labels)  # To name the row below.
    with home_of(labels).activate() as home:
        if labels.dtype.kind not in "biuf" or classes.dtype.kind not in "biuf":
            labels = home.to_host(labels)
            codes = _look_up(labels, classes)
            require(name, labels, codes >= 0, allowed)
            return codes
        if len(classes) == 2:
            is_second = labels == classes[1].item()
            require(name, labels, is_second | (labels == classes[0].item()), allowed)
            return is_second.astype(np.float32)
        known = home.to_device(classes.astype(np.result_type(classes.dtype, labels.dtype)))
        codes = home.xp.searchsorted(known[:-1], labels.astype(known.dtype, copy=False))
        require(name, labels, known[codes] == labels, allowed)
        return codes.astype(np.float32)


def decode_labels(indices: Array, classes: np.ndarray) -> Array:
    """Return the labels of integer indices. Numbers stay on their device; text is on the host."""
    if isinstance(indices, np.ndarray) or classes.dtype.kind not in "biuf":
        return classes[CPU.to_host(indices)]
    with home_of(indices).activate() as home:
        return home.to_device(classes)[indices]
