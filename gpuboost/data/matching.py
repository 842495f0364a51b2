"""Fits data to a model: columns by name, and categories by value."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import time
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.arrays import RowError
from gpuboost.data.categories import whole_number
from gpuboost.data.columns import seconds_of
from gpuboost.data.dates import DateReader
from gpuboost.data.notation import Misfit, Notation
from gpuboost.data.schema import Schema, refuse_repeats
from gpuboost.data.sparse import SparseTable
from gpuboost.data.table import DenseTable, Table, blank, float_type
from gpuboost.data.text import TextKind, TextParser
from gpuboost.util.wording import listing


class Recoding(NamedTuple):
    """Turns keys[i] into results[i], any other number into `other`, and NaN into NaN."""

    keys: np.ndarray | None  # Sorted float64, or None for the codes 0, 1, 2, ...
    results: np.ndarray  # Floats, with one more at the end that is NaN.
    other: float = np.nan

    def apply(self, backend: Backend, values: Array) -> Array:
        xp = backend.xp
        unknown = len(self.results) - 1
        if self.keys is None:  # fmin passes over NaN.
            places = xp.fmin(values, unknown).astype(np.intp)
        else:
            keys = backend.to_device(np.append(self.keys, np.nan))
            values = values.astype(np.float64)
            places = xp.minimum(xp.searchsorted(keys, values), unknown)
            places = xp.where(keys[places] == values, places, unknown)
        found = backend.to_device(self.results)[places]
        if self.other == self.other:
            found = xp.where((places == unknown) & (values == values), self.other, found)
        return found


_UNSAID = Notation()
_TO_MISSING = Recoding(np.empty(0), np.array([np.nan], np.float32))


@dataclass(frozen=True, eq=False)
class MatchedTable:
    """Another table's columns, in a new order and with new codes."""

    source: Table
    picks: np.ndarray  # The source's column for each feature.
    recodings: dict[int, Recoding]
    missing: float = np.nan  # A marker that the source does not know of,
    unmarked: frozenset[int] = frozenset()  # and the features, beside recoded ones, it spares.

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], len(self.picks)

    @property
    def home(self) -> Backend:
        return self.source.home

    @property
    def origin(self) -> Table:
        """The table that holds the values."""
        return self.source.origin if isinstance(self.source, MatchedTable) else self.source

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        features = np.arange(len(self.picks)) if columns is None else columns
        special = self.unmarked.union(self.recodings)
        slots = [(at, f) for at, f in enumerate(features.tolist()) if f in special]
        dtypes = {recoding.results.dtype for recoding in self.recodings.values()}
        picks = self.picks[features]
        is_whole = len(picks) == self.source.shape[1] and (picks == np.arange(len(picks))).all()
        for given in self.source.batches(backend, None if is_whole else picks):
            batch = blank(backend, given, self.missing)
            if slots:
                batch = batch.astype(float_type(given.dtype, *dtypes), copy=batch is given)
            for at, feature in slots:
                values = given[:, at]
                recoding = self.recodings.get(feature)
                batch[:, at] = values if recoding is None else recoding.apply(backend, values)
            yield batch

    def take(self, rows: np.ndarray) -> "MatchedTable":
        return replace(self, source=self.source.take(rows))

    def head(self, n_rows: int) -> "MatchedTable":
        return replace(self, source=self.source.head(n_rows))  # type: ignore[attr-defined]

    def snapshot(self) -> "MatchedTable":
        return replace(self, source=self.source.snapshot())


def match_columns(
    names: list[str] | None, width: int, schema: Schema, validate: bool = True
) -> list[int] | None:
    """Return the data's column for each of the model's, or None if they are in step."""
    wanted = schema.feature_names
    if width != schema.n_features and _are_positions(names) and _are_positions(wanted):
        names = None  # Such names do not show which columns are the extra ones.
    if names is not None and wanted is not None and names != wanted:
        positions = dict(zip(names, range(width), strict=True))
        optional = {wanted[feature] for feature in schema.left_out}
        absent = [name for name in wanted if name not in positions and name not in optional]
        if not absent and width:
            if len(positions) < width:
                refuse_repeats([name for name in names if name in set(wanted)])
            return [positions.get(name, 0) for name in wanted]
        is_unnamed = len(absent) == len(wanted) - len(optional) and _are_positions(names)
        if validate and not is_unnamed:
            raise ValueError(
                f"data lacks the column{'s' * (len(absent) > 1)} {listing(absent, 5, repr)}: it "
                f"has {width} columns, and the model needs {schema.n_features}, matched by name."
            )
    if width != schema.n_features:
        hint = " Give a single row the shape (1, n)." if width == 1 else ""
        raise ValueError(
            f"data has {width} column{'s' * (width != 1)}, but the model has "
            f"{schema.n_features}.{hint}"
        )
    return None


def skip_left_out(picks: list[int] | None, schema: Schema) -> list[int] | None:
    """Return picks in which a column that is used stands in for each that is left out."""
    if not schema.left_out:
        return picks
    picks = picks or list(range(schema.n_features))
    used = (at for feature, at in enumerate(picks) if feature not in schema.left_out)
    stand_in = next(used, picks[0])
    return [stand_in if feature in schema.left_out else at for feature, at in enumerate(picks)]


def _are_positions(names: list[str] | None) -> bool:
    """pandas numbers the columns of a frame that was given no names."""
    return names is not None and all(name == str(at) for at, name in enumerate(names))


def conform(table: Table, own: Schema, schema: Schema, validate: bool = True) -> Table:
    """Return a table of schema `own` with a model's columns, category codes and missing marker.

    Returns `table` itself if nothing has to change.
    """
    if table.shape == (0, 0):
        return DenseTable(np.empty((0, schema.n_features), np.float32))
    if own.width_is_open and own.n_features != schema.n_features and isinstance(table, SparseTable):
        table = table.with_width(schema.n_features)
        own = as_wide_as(own, schema)
    picks = match_columns(own.feature_names, own.n_features, schema, validate)
    if own.from_sparse and schema.absent_is_missing and own.missing != 0:
        table = table if own.absent_is_missing else _with_absent_missing(table)
    markers = [number for number in schema.notation.numbers if number not in own.notation.numbers]
    names_marker = own.missing_is_given or own.missing == own.missing
    if not names_marker and schema.missing == schema.missing:
        markers.append(schema.missing)
    for marker in markers:
        table = _with_marker(table, own, marker)

    features = {*schema.categories, *schema.times, *schema.left_out}
    if special := {*own.categories, *own.times, *own.left_out}:
        features |= special if picks is None else {f for f, at in enumerate(picks) if at in special}
    recodings = {}
    dates = DateReader(_UNSAID, schema.notation)
    for feature in sorted(features):
        pair = _Pair(
            table, own, feature if picks is None else picks[feature], schema, feature, dates
        )
        if (recoding := pair.recoding(validate, [*markers, own.missing])) is not None:
            recodings[feature] = recoding
    if not recodings:
        return pick_columns(table, picks)
    picks = skip_left_out(picks, schema)
    return MatchedTable(table, np.array(picks or range(schema.n_features)), recodings)


def pick_columns(table: Table, picks: list[int] | None) -> Table:
    if picks is None:
        return table
    if isinstance(table, SparseTable):
        return table.with_columns(np.array(picks))
    return MatchedTable(table, np.array(picks), {})


def as_wide_as(own: Schema, schema: Schema) -> Schema:
    kept = tuple(feature for feature in own.features_with_nan if feature < schema.n_features)
    return replace(
        own,
        n_features=schema.n_features,
        feature_names=None,
        feature_types=None,
        features_with_nan=kept,
    )


def _with_marker(table: Table, own: Schema, missing: float) -> Table:
    """Read a number as missing, among the numbers and the categories but not the codes or times."""
    if isinstance(table, SparseTable):
        return table.with_missing(missing)
    recodings = {}
    for feature, values in own.categories.items():
        if feature not in own.times and (is_marker := values == missing).any():
            codes = np.where(is_marker, np.nan, np.arange(len(values)))
            recodings[feature] = Recoding(None, np.append(codes, np.nan).astype(np.float32))
    unmarked = frozenset([*own.categories, *own.times])
    return MatchedTable(table, np.arange(own.n_features), recodings, missing, unmarked)


def _with_absent_missing(table: Table) -> Table:
    if not isinstance(table, SparseTable):
        raise ValueError(
            "This model comes from XGBoost and reads absent sparse entries as missing, but the "
            "matrix already holds them as 0. Use a DMatrix, or build it with missing=0."
        )
    return replace(table, absent=np.nan) if table.absent == 0 else table


@dataclass
class _Pair:
    """A column of the data, and the model's feature that it is for."""

    table: Table
    own: Schema
    source: int
    schema: Schema
    feature: int
    dates: DateReader

    def recoding(self, validate: bool, markers: list[float]) -> Recoding | None:
        own, schema = self.own, self.schema
        if self.feature in schema.left_out:
            return None if self.source in own.left_out else _TO_MISSING
        if self.source in own.left_out:
            raise ValueError(
                f"Column {schema.name_of(self.feature)!r} was left out of this matrix as an ID, "
                "but the model uses it. Build the matrix with ref=dtrain, or use inplace_predict."
            )
        given, known = own.categories.get(self.source), schema.categories.get(self.feature)
        had, has = schema.times.get(self.feature), own.times.get(self.source)
        is_text = given is not None and given.dtype == object
        if has != had and not is_text and (has or own.from_frame):  # Arrays may hold seconds.
            self._require_blank(f"{has or 'number'}s", f"{had}s" if had else "no times")
        if given is None:
            is_marked = own.feature_types is not None and own.feature_types[self.source] == "c"
            holds_codes = is_marked or (schema.absent_is_missing and not own.from_frame)
            return None if known is None or holds_codes else self._of_numbers(known, validate)
        if known is None and schema.categorical[self.feature]:
            # The model knows only codes. XGBoost takes a category type's, whatever the values.
            if self.source in own.plain_text:
                self._require_blank("text", "category codes whose values the model does not know")
            if is_text or schema.absent_is_missing:
                return None
        values = given.tolist()
        if is_text and (known is None or (known.dtype != object and len(known))):
            values = self._parsed(values, markers)
        if known is None:
            return _of_codes(values, np.float64)
        if len(values) == len(known) and values == known.tolist():
            return None
        index = schema.index_of(self.feature)
        if index.is_text and not is_text and values:
            self._require_spellings(known)
        # Bins that were made with `ref` hold the code for a new category too.
        return _of_codes([*index.find(values), index.new], np.float32)

    def _parsed(self, texts: list[str], markers: list[float]) -> list[Any]:
        """Return the numbers or seconds that text spells. Long whole numbers stay exact."""
        kind = self.schema.times.get(self.feature)
        name = self.schema.name_of(self.feature)
        parser = TextParser(_UNSAID, self.schema.notation, self.dates)
        try:
            if kind == "datetime":
                return parser.parse(TextKind.DATE, texts, name).tolist()
            if kind:
                return [_time_of_day(texts, at, kind) for at in range(len(texts))]
            numbers = parser.parse(TextKind.NUMBER, texts, name).tolist()
        except Misfit as misfit:
            has = f"text such as {texts[misfit.index]!r}"
            self._require_blank(has, f"{kind or 'number'}s", f" {misfit}.")
            return [np.nan] * len(texts)
        return [
            np.nan if x in markers else (whole_number(text) or x) if abs(x) >= 2**53 else x
            for x, text in zip(numbers, texts, strict=True)
        ]

    def _require_spellings(self, known: np.ndarray, remedy: str = "") -> dict[float, Any]:
        """Numbers can stand for text only if some of it spells numbers, and no two the same."""
        spelt = self.schema.index_of(self.feature).by_number
        if not spelt or None in spelt.values():
            self._require_blank("numbers", f"text such as {known[0]!r}", remedy)
            return {}
        return spelt

    def _of_numbers(self, known: np.ndarray, validate: bool) -> Recoding | None:
        index = self.schema.index_of(self.feature)
        remedy = " If they are the model's codes, mark the column with feature_types 'c'."
        if index.is_text and not validate and not index.by_number:
            return None
        codes = self._require_spellings(known, remedy) if index.is_text else index.codes
        keys, firsts = np.unique(np.array(list(codes), np.float64), return_index=True)
        if len(keys) < len(codes):
            self._require_blank("plain numbers", "categories too large to tell apart as floats")
        if not self.own.from_frame and validate:
            self._refuse_codes(np.setdiff1d(np.arange(len(known)), keys), remedy)
        results = np.append(np.array(list(codes.values()))[firsts], np.nan)
        return Recoding(keys, results.astype(np.float32), index.new)

    def _refuse_codes(self, codes: np.ndarray, remedy: str) -> None:
        """Refuse an array with one of these codes, which are no category's value."""
        finder = Recoding(codes.astype(np.float64), np.append(codes, np.nan))
        found = (
            self._first(lambda values: finder.apply(self.table.home, values))
            if len(codes)
            else None
        )
        if found:
            raise RowError(
                f"Column {self.schema.name_of(self.feature)!r} has {found[1]:.0f} in ",
                found[0],
                f", which is none of its categories. Numbers are matched by value.{remedy}",
            )

    def _require_blank(self, has: str, had: str, remedy: str = "") -> None:
        """Refuse a column of the wrong type, unless all its values are missing."""
        if self._first(lambda values: values):
            raise ValueError(
                f"Column {self.schema.name_of(self.feature)!r} holds {has}, but in "
                f"training it held {had}.{remedy}"
            )

    def _first(self, convert: Callable[[Array], Array]) -> tuple[int, float] | None:
        """Return the first row of the column that is not NaN once converted, and that value."""
        home = self.table.home
        start = 0
        with home.activate():
            for batch in self.table.batches(home, np.array([self.source])):
                values = convert(batch[:, 0])
                if home.to_host((values == values).any()):
                    row = int(home.to_host((values == values).argmax()))
                    return start + row, float(home.to_host(values[row]))
                start += len(batch)
        return None


def _of_codes(results: Sequence[float], dtype: type) -> Recoding | None:
    table: np.ndarray = np.array([*results, np.nan], dtype)
    return None if np.array_equal(table[:-1], np.arange(len(results))) else Recoding(None, table)


def _time_of_day(texts: list[str], index: int, kind: str) -> float:
    with suppress(ValueError):
        if kind == "time":
            return seconds_of(time.fromisoformat(texts[index])) if texts[index] else np.nan
    raise Misfit(texts, index, f"is not a {kind}")
