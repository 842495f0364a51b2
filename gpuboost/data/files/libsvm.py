"""Reads `label[:weight] [qid:N] index:value ...` lines. Index i is column i, as in XGBoost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpuboost.data.files.options import ReadOptions
from gpuboost.data.files.rows import Lines, Span
from gpuboost.data.files.sources import find_encoding, open_text

CHUNK_CHARACTERS = 8 << 20
MAX_INDEX = 2**31 - 2


@dataclass(frozen=True)
class SparseRows:
    data: sparse.csr_matrix
    lines: Lines
    info: dict[str, np.ndarray]  # label, and weight and qid if the lines have them.


def batches(
    paths: Sequence[Path], options: ReadOptions, n_features: int | None = None
) -> Iterator[SparseRows]:
    """Yield rows that are `n_features` wide, or else as wide as their last entry."""
    is_empty = True
    for path in paths:
        with open_text(path, options.encoding or find_encoding(path)) as text:
            first_line = 1
            while lines := text.readlines(CHUNK_CHARACTERS):
                rows = _parse(lines, path, first_line, n_features)
                first_line += len(lines)
                if rows is not None:
                    is_empty = False
                    yield rows
    if is_empty:
        raise ValueError(f"{paths[0]} has no rows of data.")


def read(paths: Sequence[Path], options: ReadOptions, n_features: int | None = None) -> SparseRows:
    parts = list(batches(paths, options, n_features))
    width = max(part.data.shape[1] for part in parts)
    for part in parts:
        part.data.resize((part.data.shape[0], width))
        if ("qid" in part.info) != ("qid" in parts[0].info):
            raise ValueError(f"{part.lines.locate(0)}: either every line has a qid, or none.")
    info = {
        name: np.concatenate([part.info.get(name, np.ones(part.data.shape[0])) for part in parts])
        for name in {name for part in parts for name in part.info}
    }
    matrix = sparse.vstack([part.data for part in parts], "csr")
    return SparseRows(matrix, Lines([part.lines.spans[0] for part in parts]), info)


def _parse(
    lines: list[str], path: Path, first_line: int, n_features: int | None
) -> SparseRows | None:
    text = pa.array([line.partition("#")[0].strip("\ufeff \t\n") for line in lines])
    kept = np.flatnonzero(pc.binary_length(text).to_numpy())
    if not len(kept):
        return None
    span = Span(path, kept + first_line)
    split = pc.ascii_split_whitespace(text.take(kept))
    words = split.values
    starts = split.offsets.to_numpy()
    parts = pc.split_pattern(words, ":", max_splits=1)
    first_part = parts.offsets.to_numpy()  # Of each word, in parts.values.
    is_pair = np.diff(first_part) == 2

    def refuse(word: int | np.integer, problem: str) -> ValueError:
        place = span.locate(int(starts.searchsorted(word, "right")) - 1)
        return ValueError(f"{place}: {words[word].as_py()[:60]!r} {problem}.")

    def numbers(chosen: np.ndarray, side: int, kind: pa.DataType, problem: str) -> np.ndarray:
        values = parts.values.take(first_part[chosen] + side)
        try:
            return values.cast(kind).to_numpy(zero_copy_only=False, writable=True)
        except pa.ArrowInvalid:
            raise refuse(chosen[_first_misfit(values, lambda v: v.cast(kind))], problem) from None

    heads = starts[:-1]
    info = {"label": numbers(heads, 0, pa.float64(), "is not a label")}
    if is_pair[heads].any():
        info["weight"] = np.ones(len(heads))
        weighted = heads[is_pair[heads]]
        info["weight"][is_pair[heads]] = numbers(weighted, 1, pa.float64(), "is not label:weight")
    is_query = pc.starts_with(words, "qid:").to_numpy(zero_copy_only=False)
    if is_query.any():
        counts = np.add.reduceat(is_query.astype(np.int32), heads)
        if (counts != 1).any():
            raise refuse(
                heads[np.argmax(counts != 1)], "must be followed by one qid, like the rest"
            )
        info["qid"] = numbers(np.flatnonzero(is_query), 1, pa.int64(), "is not qid:integer")
    is_entry = ~is_query
    is_entry[heads] = False
    entries = np.flatnonzero(is_entry)
    if not is_pair[entries].all():
        raise refuse(entries[is_pair[entries].argmin()], "is not index:value")
    indices = numbers(entries, 0, pa.int64(), "is not index:value")
    values = numbers(entries, 1, pa.float64(), "is not index:value")
    outside = (indices < 0) | (indices > MAX_INDEX)
    if outside.any():
        raise refuse(entries[outside.argmax()], f"has an index outside 0 to {MAX_INDEX:,}")
    matrix = _to_csr(values, indices, entries.searchsorted(starts), span, n_features)
    return SparseRows(matrix, Lines([span]), info)


def _to_csr(
    values: np.ndarray, indices: np.ndarray, ends: np.ndarray, span: Span, n_features: int | None
) -> sparse.csr_matrix:
    shape = len(ends) - 1, max(int(indices.max(initial=0)) + 1, n_features or 0)
    n_entries = np.diff(ends)
    matrix = sparse.csr_matrix((values, indices, ends), shape)
    matrix.sum_duplicates()
    if matrix.nnz < n_entries.sum():
        row = int(np.argmax(np.diff(matrix.indptr) < n_entries))
        raise ValueError(f"{span.locate(row)} has an index twice.")
    if n_features is not None:  # Columns past the model's were empty in training, and so unused.
        matrix.resize((shape[0], n_features))
    return matrix


def _first_misfit(values: pa.Array, convert: Callable[[pa.Array], object]) -> int:
    """Return the index of the first value that `convert` refuses, by bisection."""
    start = 0
    stop = len(values)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            convert(values[start:middle])
            start = middle
        except pa.ArrowInvalid:
            stop = middle
    return start
