"""Fits data to a model: columns by name, and categories by value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.columns import seconds_of
from gpuboost.data.schema import Schema, check_category_count, refuse_repeats
from gpuboost.data.sparse import SparseTable
from gpuboost.data.table import Table, blank, float_type

_TIME_PARSERS: dict[str | None, Any] = {
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
}


class Recoding(NamedTuple):
    """Turns keys[i] into results[i], and anything else into NaN."""

    keys: np.ndarray | None  # Sorted float64, or None for the codes 0, 1, 2, ...
    results: np.ndarray  # Floats, with one more at the end that is NaN.

    def apply(self, backend: Backend, values: Array) -> Array:
        xp, unknown = backend.xp, len(self.results) - 1
        if self.keys is None:  # fmin passes over NaN.
            places = xp.fmin(values, unknown).astype(np.intp)
        else:
            keys = backend.to_device(np.append(self.keys, np.nan))
            values = values.astype(np.float64)
            places = xp.minimum(xp.searchsorted(keys, values), unknown)
            places = xp.where(keys[places] == values, places, unknown)
        return backend.to_device(self.results)[places]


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
        absent = [name for name in wanted if name not in positions]
        if not absent:
            if len(positions) < width:
                refuse_repeats([name for name in names if name in set(wanted)])
            return [positions[name] for name in wanted]
        is_unnamed = len(absent) == len(wanted) and _are_positions(names)
        if validate and not is_unnamed:
            more = f" and {len(absent) - 5:,} more" if len(absent) > 5 else ""
            raise ValueError(
                f"data lacks the column{'s' * (len(absent) > 1)} "
                f"{', '.join(map(repr, absent[:5]))}{more}: it has {width} columns, and the "
                f"model needs {schema.n_features}, matched by name."
            )
    if width != schema.n_features:
        hint = " Give a single row the shape (1, n)." if width == 1 else ""
        raise ValueError(
            f"data has {width} column{'s' * (width != 1)}, but the model has "
            f"{schema.n_features}.{hint}"
        )
    return None


def _are_positions(names: list[str] | None) -> bool:
    """pandas numbers the columns of a frame that was given no names."""
    return names is not None and all(name == str(at) for at, name in enumerate(names))


def conform(table: Table, own: Schema, schema: Schema, validate: bool = True) -> Table:
    """Return a table of schema `own` with a model's columns, category codes and missing marker.

    Returns `table` itself if nothing has to change.
    """
    if own.width_is_open and own.n_features != schema.n_features and isinstance(table, SparseTable):
        table, own = table.with_width(schema.n_features), _as_wide_as(own, schema)
    picks = match_columns(own.feature_names, own.n_features, schema, validate)
    if own.from_sparse and schema.absent_is_missing and own.missing != 0:
        table = table if own.absent_is_missing else _with_absent_missing(table)
    # Data that names no marker takes the model's.
    missing = np.nan if own.missing_is_given or own.missing == own.missing else schema.missing
    if missing == missing:
        table = _with_marker(table, own, missing)

    features = {*schema.categories, *schema.times}
    if special := {*own.categories, *own.times}:
        features |= special if picks is None else {f for f, at in enumerate(picks) if at in special}
    recodings = {}
    for feature in sorted(features):
        pair = _Pair(table, own, feature if picks is None else picks[feature], schema, feature)
        if (recoding := pair.recoding(validate)) is not None:
            recodings[feature] = recoding
    if not recodings:
        return pick_columns(table, picks)
    return MatchedTable(table, np.array(picks or range(schema.n_features)), recodings)


def pick_columns(table: Table, picks: list[int] | None) -> Table:
    if picks is None:
        return table
    if isinstance(table, SparseTable):
        return table.with_columns(np.array(picks))
    return MatchedTable(table, np.array(picks), {})


def _as_wide_as(own: Schema, schema: Schema) -> Schema:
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

    def recoding(self, validate: bool) -> Recoding | None:
        own, schema = self.own, self.schema
        given, known = own.categories.get(self.source), schema.categories.get(self.feature)
        had, has = schema.times.get(self.feature), own.times.get(self.source)
        is_text = given is not None and given.dtype == object
        if has != had and not is_text and (has or own.feature_types):  # Arrays may hold seconds.
            self._require_blank(f"{has or 'number'}s", f"{had}s" if had else "no times")
        if given is None:
            holds_codes = own.feature_types is not None and own.feature_types[self.source] == "c"
            return None if known is None or holds_codes else self._of_numbers(known, validate)
        if known is None and schema.categorical[self.feature]:
            # The model knows only codes. XGBoost takes a category type's, whatever the values.
            if self.source in own.plain_text:
                self._require_blank("text", "category codes whose values the model does not know")
            if is_text or schema.absent_is_missing:
                return None
        if known is None:
            return self._of_codes(self.values_like(None))
        if len(given) <= len(known) and given.tolist() == known[: len(given)].tolist():
            return None
        codes = schema.codes_of(self.feature)
        return self._of_codes([codes.get(value, np.nan) for value in self.values_like(known)])

    def values_like(self, known: np.ndarray | None) -> list[Any]:
        """Return the data's categories as text or as numbers, whichever the model has."""
        given = self.own.categories[self.source]
        if known is not None and not len(known):
            return given.tolist()
        wants_text = known is not None and known.dtype == object
        if wants_text == (given.dtype == object) or not len(given):
            return given.tolist()
        if known is not None and wants_text:
            spelt = _spellings(known)
            if not spelt:
                self._require_blank("numbers", f"text such as {known[0]!r}")
            return [spelt.get(value, str(value)) for value in given.tolist()]
        kind = self.schema.times.get(self.feature)
        numbers = [_parse(text, kind) for text in given]
        if None in numbers:
            self._require_blank(
                f"text such as {given[numbers.index(None)]!r}", f"{kind or 'number'}s"
            )
        return [np.nan if number is None else number for number in numbers]

    def _of_codes(self, results: Sequence[float]) -> Recoding | None:
        table = np.array([*results, np.nan], np.float64)
        if np.array_equal(table[:-1], np.arange(len(results))):
            return None
        is_codes = self.feature in self.schema.categories
        return Recoding(None, table.astype(np.float32) if is_codes else table)

    def _of_numbers(self, known: np.ndarray, validate: bool) -> Recoding | None:
        keys, codes = known, np.arange(len(known))
        if known.dtype == object and len(known):
            spelt = _spellings(known)
            if not spelt and not validate:
                return None
            if not spelt:
                self._require_blank(
                    "numbers",
                    f"text such as {known[0]!r}",
                    " If they are the model's codes, mark the column with feature_types 'c'.",
                )
            keys = np.array(list(spelt))
            codes = np.array([self.schema.codes_of(self.feature)[text] for text in spelt.values()])
        keys, firsts = np.unique(keys.astype(np.float64), return_index=True)
        if len(keys) < len(codes):
            self._require_blank("plain numbers", "categories too large to tell apart as floats")
        return Recoding(keys, np.append(codes[firsts], np.nan).astype(np.float32))

    def _require_blank(self, has: str, had: str, remedy: str = "") -> None:
        """Refuse a column of the wrong type, unless all its values are missing."""
        home = self.table.home
        with home.activate():
            for batch in self.table.batches(home, np.array([self.source])):
                if home.to_host((batch == batch).any()):
                    raise ValueError(
                        f"Column {self.schema.name_of(self.feature)!r} holds {has}, but in "
                        f"training it held {had}.{remedy}"
                    )


def _parse(text: str, time_kind: str | None = None) -> float | None:
    try:
        if time_kind:
            return seconds_of(_TIME_PARSERS[time_kind](text))
        return int(text) if text.isdigit() and len(text) < 19 else float(text)
    except (KeyError, ValueError):
        return None


def _spellings(texts: np.ndarray) -> dict[float, str]:
    """Return the texts that spell numbers, by number; none if two spell the same."""
    parsed = [(_parse(text), text) for text in texts]
    pairs = [
        (number, text) for number, text in parsed if number is not None and np.isfinite(number)
    ]
    spelt = dict(pairs)
    return spelt if len(spelt) == len(pairs) else {}


def widen(schema: Schema, own: Schema) -> Schema:
    """Return a model's schema with the categories that further training data brings."""
    if own.width_is_open and own.n_features < schema.n_features:
        own = _as_wide_as(own, schema)
    picks = match_columns(own.feature_names, own.n_features, schema)
    if new_nan := _features_with_nan(own, picks).difference(schema.features_with_nan):
        with_nan = sorted(new_nan.union(schema.features_with_nan))
        schema = replace(schema, features_with_nan=tuple(with_nan))
    widened = {}
    for feature, known in schema.categories.items():
        source = feature if picks is None else picks[feature]
        given = own.categories.get(source)
        if given is None or (len(known) and (known.dtype == object) != (given.dtype == object)):
            continue
        codes = schema.codes_of(feature)
        new = given[np.array([value not in codes for value in given.tolist()], bool)]
        if len(new):
            check_category_count(schema.name_of(feature), len(known) + len(new))
            widened[feature] = np.concatenate([known, new]) if len(known) else new
    return replace(schema, categories=schema.categories | widened) if widened else schema


def _features_with_nan(own: Schema, picks: list[int] | None) -> set[int]:
    found = set(own.features_with_nan)
    return found if picks is None else {f for f, at in enumerate(picks) if at in found}


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """Return the schema of a table from those of its parts, to `conform` each part to.

    Categories keep their order if all parts agree on it, and are sorted otherwise.
    """
    first = schemas[0]
    parts = []
    for index, part in enumerate(schemas):
        try:
            match_columns(None, part.n_features, first)
            parts.append((part, match_columns(part.feature_names, part.n_features, first)))
        except ValueError:
            odd = set(part.feature_names or ()).symmetric_difference(first.feature_names or ())
            raise ValueError(
                f"All parts of the data need the same columns, but part {index} has "
                f"{part.n_features} and part 0 has {first.n_features}"
                + (f", and only one of them has {min(odd)!r}." if odd else ".")
            ) from None
    merged = replace(
        first,
        from_sparse=any(part.from_sparse for part in schemas),
        features_with_nan=tuple(sorted(set().union(*(_features_with_nan(*p) for p in parts)))),
    )
    if all(part.feature_types is None for part in schemas):
        return merged
    types, categories = [], {}
    times: dict[int, str] = {}
    plain_text: set[int] = set()
    for feature in range(first.n_features):
        places = [(part, feature if picks is None else picks[feature]) for part, picks in parts]
        types.append(_merge_types(first.name_of(feature), places))
        lists = [part.categories[at] for part, at in places if at in part.categories]
        if lists and types[-1] == "c":
            categories[feature] = _merge_categories(first.name_of(feature), lists)
        times.update((feature, part.times[at]) for part, at in places if at in part.times)
        plain_text.update(feature for part, at in places if at in part.plain_text)
    return replace(
        merged,
        feature_types=types,
        categories=categories,
        times=times,
        plain_text=frozenset(plain_text),
    )


def _merge_types(name: str, places: list[tuple[Schema, int]]) -> str:
    """A part where the column is all missing reads as float, or as having no categories."""
    kinds = {
        part.feature_types[at]
        for part, at in places
        if part.feature_types and (at not in part.categories or len(part.categories[at]))
    }
    if "c" in kinds and kinds & {"int", "i"}:
        raise ValueError(f"Column {name!r} holds categories in some parts and numbers in others.")
    return "c" if "c" in kinds or not kinds else kinds.pop() if len(kinds) == 1 else "float"


def _merge_categories(name: str, lists: list[np.ndarray]) -> np.ndarray:
    lists = [values for values in lists if len(values)] or lists
    if len({values.dtype == object for values in lists}) > 1:
        raise ValueError(f"Column {name!r} holds text in some parts and numbers in others.")
    if all(np.array_equal(values, lists[0]) for values in lists[1:]):
        return lists[0]
    union = set().union(*(values.tolist() for values in lists))
    check_category_count(name, len(union))
    return np.array(sorted(union), np.result_type(*lists))
