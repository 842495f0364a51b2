"""The values behind category codes, as XGBoost's `cats`."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.errors import warn
from gpuboost.model.file.section import Section
from gpuboost.model.forest import offsets_of

_INTEGER_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))
_INT64 = 15
_NO_VALUES = np.zeros(0, np.int64)
_FLIP_SIGN = bytes(byte ^ 0x80 for byte in range(256))  # XGBoost orders text by signed bytes.


def write_categories(schema: Schema) -> dict[str, Any]:
    """XGBoost knows integers and text, so other values are written as text."""
    categorical = np.flatnonzero(schema.categorical).tolist()
    encodings = []
    orders = []
    if categorical and all(feature in schema.categories for feature in categorical):
        for feature in range(schema.n_features):
            encoding, order = _write_feature(schema.categories.get(feature, _NO_VALUES))
            encodings.append(encoding)
            orders.append(order)
    segments = offsets_of([len(order) for order in orders]) if orders else _NO_VALUES
    return {
        "enc": encodings,
        "feature_segments": segments.astype(np.int32),
        "sorted_idx": np.concatenate([_NO_VALUES, *orders]).astype(np.int32),
    }


def _write_feature(values: np.ndarray) -> tuple[dict[str, Any], Any]:
    """Return a feature's entry, and its codes in the order of their values."""
    if len(values) and values.dtype.kind == "i":
        return {"type": _INT64, "values": values.astype(np.int64)}, np.argsort(values)
    texts = [str(value).encode() for value in values]
    offsets = offsets_of([len(text) for text in texts]) if texts else _NO_VALUES
    order = sorted(range(len(texts)), key=lambda code: texts[code].translate(_FLIP_SIGN))
    joined = np.frombuffer(b"".join(texts), np.int8)
    return {"offsets": offsets.astype(np.int32), "values": joined}, order


def read_categories(model: Section, schema: Schema, version: list[int]) -> dict[int, np.ndarray]:
    n_features = schema.n_features
    encodings = model.section("cats", {"enc": []}).sections("enc")
    if encodings and len(encodings) != n_features:
        raise model.error("cats", f"describes {len(encodings)} features of {n_features}")
    categories = {}
    for feature, encoding in enumerate(encodings):
        if "offsets" in encoding and version < [3, 4] and (encoding.integers("values") >> 7).any():
            # These releases count characters as bytes, which shifts and cuts off the text.
            warn(
                f"XGBoost before 3.4 garbles non-ASCII categories, so those of "
                f"{schema.name_of(feature)!r} cannot be matched by value. Pass it as a category "
                "column with the training data's categories, in their order.",
            )
            continue
        values = _read_texts(encoding) if "offsets" in encoding else _read_integers(encoding)
        if len(set(values.tolist())) < len(values):
            raise encoding.error("values", "holds a category twice")
        if len(values):
            categories[feature] = values
    return categories


def _read_integers(encoding: Section) -> np.ndarray:
    dtype = _INTEGER_TYPES.get(encoding.count("type"))
    if dtype is None:
        raise encoding.error("type", "is not one of XGBoost's integer types")
    # Unsigned ones may be stored as signed.
    return encoding.integers("values").astype(dtype).astype(np.int64)


def _read_texts(encoding: Section) -> np.ndarray:
    offsets = encoding.integers("offsets").tolist() or [0]
    joined = encoding.integers("values").astype(np.uint8).tobytes()
    if offsets[0] != 0 or offsets[-1] != len(joined) or offsets != sorted(offsets):
        raise encoding.error("offsets", f"must rise from 0 to the {len(joined)} bytes of values")
    try:
        return np.array([joined[start:stop].decode() for start, stop in pairwise(offsets)], object)
    except UnicodeDecodeError:
        raise encoding.error("values", "is not UTF-8") from None
