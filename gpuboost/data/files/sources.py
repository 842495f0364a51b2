"""Finds the files that a path or glob names, and opens them whatever their compression."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from charset_normalizer import from_bytes

from gpuboost.errors import MissingFileError
from gpuboost.util.files import naming_errors

Pattern = str | os.PathLike[str]

_PARQUET = (".parquet", ".parq", ".pq")
_ENCODING_SAMPLE_BYTES = 1 << 18
_LIBSVM_LINE = re.compile(
    rb"[-+.\deE]+(:[-+.\deE]+)?(\s+qid:\d+)?(\s+\d+:[-+.\w]+)+\s*(#.*)?", re.ASCII
)
_FOREIGN = dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook") | {
    ".json": "JSON",
    ".jsonl": "JSON",
    ".tar": "an archive",
    ".buffer": "XGBoost's binary cache",
}


class Files(list[Path]):
    """The files of one table, in order."""

    def __init__(self) -> None:
        self.sources: list[Path] = []  # The same, but with each Parquet data set as its folder.
        self.partitions: dict[Path, dict[str, Any]] = {}  # Columns from folders named key=value.

    def add_folder(self, folder: Path) -> None:
        import pyarrow.dataset as ds

        try:
            parts = list(ds.dataset(os.path.abspath(folder), partitioning="hive").get_fragments())
        except pa.ArrowException:
            parts = []
        if not parts:
            raise ValueError(
                f"{folder} is not a folder of whole Parquet files; name other files with a glob "
                f"such as '{folder / '*.csv'}'."
            )
        keyed = {part.path: ds.get_partition_keys(part.partition_expression) for part in parts}
        found = {Path(name): keyed[name] for name in sorted(keyed)}
        self.extend(found)
        self.partitions |= found
        self.sources.append(folder)


def expand(patterns: Pattern | Sequence[Pattern]) -> Files:
    """Return the files of paths, globs and folders of Parquet files, each glob's in name order."""
    files = Files()
    for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
        path = Path(pattern).expanduser()
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise ValueError(f"{path} is a pipe or a device; save its rows to a file first.")
        found = [path] if path.exists() else _matches(path)  # A name with brackets is no glob.
        if not found:
            raise MissingFileError(f"{os.fspath(pattern)} matches no file.")
        for each in found:
            if each.is_dir():
                files.add_folder(each)
            else:
                files.append(each)
                files.sources.append(each)
    return files


def _matches(pattern: Path) -> list[Path]:
    """Return a glob's files, and its folders of Parquet files in place of what it finds in them."""
    found = [Path(name) for name in sorted(set(glob.glob(str(pattern), recursive=True)))]
    folders = {
        path
        for path in found
        if path.is_dir() and any(each.suffix.lower() in _PARQUET for each in path.rglob("*"))
    }
    kept = [path for path in found if path.is_file() or path in folders]
    return [path for path in kept if folders.isdisjoint(path.parents)]


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files, not one; unpack it first.")
        return archive.open(names[0])


def _open_with_arrow(path: Path) -> Any:
    codec = {".zst": "zstd", ".lz4": "lz4"}[path.suffix.lower()]
    return io.BufferedReader(pa.CompressedInputStream(pa.OSFile(str(path)), codec))


_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": _open_with_arrow,
    ".lz4": _open_with_arrow,
}


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    opener = _OPENERS.get(path.suffix.lower())
    try:
        with opener(path) if opener else path.open("rb") as stream:
            yield stream
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None):
            with naming_errors(path):
                raise
        raise ValueError(f"{path} is damaged or cut short: {error}") from None


def find_encoding(path: Path, expected: str | None = None) -> str:
    """Return the encoding that charset-normalizer gives the first text outside ASCII.

    An `expected` one takes the place of Windows-1252, but yields to Unicode.
    """
    names = [
        codecs.lookup(name).name for name in ("utf-8", "utf-16", expected or "cp1252", "cp1252")
    ]
    with open_bytes(path) as stream:
        while (sample := stream.read(_ENCODING_SAMPLE_BYTES)) and sample.isascii():
            pass
        while sample[-1:] > b"\x7f" and (rest := stream.read(2)):  # End on a whole character.
            sample += rest
    matches = from_bytes(sample, cp_isolation=names, threshold=10)
    if not matches:
        raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; set --encoding.")
    # The library ranks by likeness to prose, and would read some valid UTF-8 as Windows-1252.
    return min((codecs.lookup(match.encoding).name for match in matches), key=names.index)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Yield the file's text, with every kind of line end as \\n."""
    try:
        with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding) as text:
            yield text
    except UnicodeError as error:
        raise ValueError(f"{path} is not all {encoding} text ({error}); set --encoding.") from None


def find_format(path: Path) -> str:
    """Return "parquet", "libsvm" or "csv", by content."""
    for suffix in path.suffixes[-2:]:
        if suffix.lower() in _FOREIGN and path.suffix.lower() in (suffix.lower(), *_OPENERS):
            raise ValueError(f"{path} is {_FOREIGN[suffix.lower()]}; save it as CSV or Parquet.")
    with open_bytes(path) as stream:
        head = stream.read(1 << 16)
    if head.startswith(b"PAR1") or path.suffix.lower() in _PARQUET:
        return "parquet"
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines()[:20]
    # The sample may end inside a long line, so only each line's start counts.
    starts = [b" ".join(line.split()[:4]) for line in lines]
    return "libsvm" if any(map(_LIBSVM_LINE.fullmatch, starts)) else "csv"
