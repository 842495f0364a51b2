"""What a user can say about a file, where working it out fails or is not wanted."""

import codecs
from dataclasses import dataclass

from gpuboost.data.notation import Notation


@dataclass(frozen=True)
class ReadOptions:
    """None means that the file decides."""

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    na_values: tuple[str, ...] | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, "csv", "parquet", "libsvm"):
            raise ValueError(f"format must be csv, parquet or libsvm, not {self.format!r}.")
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if (self.skip_rows or 0) < 0:
            raise ValueError(f"skip_rows must be ≥ 0, not {self.skip_rows}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding {self.encoding!r} is not one that Python knows.") from None

    @property
    def notation(self) -> Notation:
        return Notation(
            self.na_values or (), self.decimal, encoding=self.encoding, date_format=self.date_format
        )
