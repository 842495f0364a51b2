"""The file of `DMatrix.save_binary`: a zip archive of NumPy arrays and JSON, with no code."""

import json
import os
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.data.info import PER_ROW, RowInfo
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import SparseTable, read_sparse
from gpuboost.data.table import DenseTable, FrameTable, Table
from gpuboost.util.files import naming_errors, replacing

FORMAT_VERSION = 1
_DESCRIPTION = "gpuboost_matrix"  # The first member, so that the file's first bytes name it.
_FLAGS = ("from_frame", "missing_is_given", "width_is_open")  # Of a schema: those a model lacks.


def write_binary(
    path: str | os.PathLike[str],
    table: DenseTable | FrameTable | SparseTable,
    schema: Schema,
    info: RowInfo,
) -> None:
    if isinstance(table, SparseTable):
        arrays = {"data": table.data, "indices": table.indices, "indptr": table.indptr}
        markers = [table.absent]
    elif isinstance(table, DenseTable):
        arrays = {"values": table.values}
        markers = [table.missing]
    else:
        arrays = {f"column_{at}": values for at, values in enumerate(table.columns)}
        markers = table.markers
    arrays["markers"] = np.array(markers, np.float64)
    arrays |= {name: getattr(info, name) for name in (*PER_ROW, "feature_weights", "query_offsets")}
    description = {
        "version": FORMAT_VERSION,
        "schema": schema.to_json(),
        "plain_text": list(schema.plain_text.items()),
        **{name: getattr(schema, name) for name in _FLAGS},
    }
    members = {_DESCRIPTION: np.frombuffer(json.dumps(description).encode(), np.uint8)}
    members |= {name: CPU.to_host(array) for name, array in arrays.items() if array is not None}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **members)  # type: ignore[arg-type]


def is_binary(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path := os.path.expanduser(path)):
        return False
    with naming_errors(path), open(path, "rb") as file:
        head = file.read(64)
    return head.startswith(b"PK") and _DESCRIPTION.encode() in head


def read_binary(path: str | os.PathLike[str]) -> tuple[Table, Schema, RowInfo]:
    try:
        with Path(path).expanduser().open("rb") as file, np.load(file) as archive:
            return _restore(dict(archive))
    except (EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{os.fspath(path)} cannot be read as a saved matrix: {error}") from None


def _restore(arrays: dict[str, Any]) -> tuple[Table, Schema, RowInfo]:
    description = json.loads(arrays.pop(_DESCRIPTION).tobytes())
    if description["version"] != FORMAT_VERSION:
        raise ValueError(f"it has version {description['version']}; open it with a newer release")
    saved = description["schema"]
    schema = replace(
        Schema.from_json(saved) if saved["n_features"] else Schema(0),
        plain_text={int(feature): int(count) for feature, count in description["plain_text"]},
        **{name: description[name] for name in _FLAGS},
    )
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise ValueError("it holds something other than numbers")
    table = _restore_table(arrays, schema)
    offsets = arrays.get("query_offsets")
    fields = {name: arrays.get(name) for name in (*PER_ROW, "feature_weights")}
    group = None if offsets is None else np.diff(offsets)
    return table, schema, RowInfo(*table.shape).updated(group, groups_may_follow=True, **fields)


def _restore_table(arrays: dict[str, Any], schema: Schema) -> Table:
    """Check all that a kernel would trust."""
    width = schema.n_features
    markers = arrays["markers"].tolist()
    if "indptr" in arrays:
        from scipy.sparse import csr_array

        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        table = read_sparse(csr_array(parts, (len(parts[2]) - 1, width)), np.nan)
        return replace(table, absent=markers[0])
    if "values" in arrays:
        if arrays["values"].shape[1:] != (width,):
            raise ValueError(f"its values do not have {width} columns")
        return DenseTable(arrays["values"], markers[0])
    columns = [arrays[f"column_{at}"] for at in range(width)]
    if len(markers) != width or {column.shape for column in columns} != {(len(columns[0]),)}:
        raise ValueError("its columns differ in length")
    return FrameTable(columns, markers)
