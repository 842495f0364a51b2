"""Joins schemas: those of a table's parts, or a model's and that of further training data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from gpuboost.data.inference import infer_schema
from gpuboost.data.matching import as_wide_as, match_columns
from gpuboost.data.schema import MAX_CATEGORIES, Schema
from gpuboost.errors import warn

_Part = tuple[Schema, list[int] | None]  # With its column for each of the first part's.


def widen(schema: Schema, own: Schema) -> Schema:
    """Return a model's schema with the categories that further training data brings."""
    if own.width_is_open and own.n_features < schema.n_features:
        own = as_wide_as(own, schema)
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
        index = schema.index_of(feature)
        new = given[np.array(index.find(given.tolist())) == index.new]
        if 0 < len(new) <= MAX_CATEGORIES - len(known):
            widened[feature] = np.concatenate([known, new]) if len(known) else new
        elif len(new):
            warn(
                f"The {len(new):,} new categories of {schema.name_of(feature)!r} are not learnt, "
                f"since a column can have {MAX_CATEGORIES:,}."
            )
    if not widened:
        return schema
    ordered = schema.ordered.difference(widened)
    return replace(schema, categories=schema.categories | widened, ordered=ordered)


def _features_with_nan(own: Schema, picks: list[int] | None) -> set[int]:
    found = set(own.features_with_nan)
    return found if picks is None else {f for f, at in enumerate(picks) if at in found}


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """Return the schema of a table from those of its parts, to `conform` each part to.

    Categories keep their order if all parts agree on it, and are sorted otherwise. A column with
    too many is settled at once, so that a stream's schema stays small.
    """
    first = schemas[0]
    parts = [(part, _positions(part, first, index)) for index, part in enumerate(schemas)]
    merged = replace(
        first,
        from_sparse=any(part.from_sparse for part in schemas),
        features_with_nan=tuple(sorted(set().union(*(_features_with_nan(*p) for p in parts)))),
    )
    if all(part.feature_types is None for part in schemas):
        return merged
    parts = _settle_mixed(parts)
    types = []
    categories = {}
    times: dict[int, str] = {}
    plain_text: dict[int, int] = {}
    ordered, left_out = set(), set()
    for feature in range(first.n_features):
        places = [(part, feature if picks is None else picks[feature]) for part, picks in parts]
        types.append(_merge_types(first.name_of(feature), places))
        times.update((feature, part.times[at]) for part, at in places if at in part.times)
        if any(at in part.left_out for part, at in places):
            left_out.add(feature)
        places = [(part, at) for part, at in places if at in part.categories]
        if places and types[-1] == "c":
            lists = [part.categories[at] for part, at in places]
            categories[feature] = _merge_categories(first.name_of(feature), lists)
            if counts := [part.plain_text[at] for part, at in places if at in part.plain_text]:
                plain_text[feature] = sum(counts)
            if all(_is_in_order(part, at, categories[feature]) for part, at in places):
                ordered.add(feature)
    merged = replace(
        merged,
        feature_types=types,
        categories=categories,
        times=times,
        plain_text=plain_text,
        ordered=frozenset(ordered),
        left_out=frozenset(left_out),
        notation=reduce(or_, (part.notation for part, _ in parts)),
    )
    return infer_schema(merged, [f for f, each in categories.items() if len(each) > MAX_CATEGORIES])


def _positions(part: Schema, first: Schema, index: int) -> list[int] | None:
    try:
        match_columns(None, part.n_features, first)
        return match_columns(part.feature_names, part.n_features, first)
    except ValueError:
        odd = set(part.feature_names or ()).symmetric_difference(first.feature_names or ())
        raise ValueError(
            f"All parts of the data need the same columns, but part {index} has "
            f"{part.n_features} and part 0 has {first.n_features}"
            + (f", and only one of them has {min(odd)!r}." if odd else ".")
        ) from None


def _settle_mixed(parts: list[_Part]) -> list[_Part]:
    """Where some parts have numbers or times, read the text of the others as such if it is."""
    typed = {
        feature
        for part, picks in parts
        for feature, at in enumerate(picks or range(part.n_features))
        if at not in part.categories and at not in part.left_out
    }
    positions = [
        [at for f, at in enumerate(picks or range(part.n_features)) if f in typed]
        for part, picks in parts
    ]
    return [
        (infer_schema(part, [at for at in mixed if at in part.categories]), picks)
        for (part, picks), mixed in zip(parts, positions, strict=True)
    ]


def _is_in_order(part: Schema, at: int, merged: np.ndarray) -> bool:
    return at in part.ordered and np.array_equal(part.categories[at], merged)


def _merge_types(name: str, places: list[tuple[Schema, int]]) -> str:
    """A part where the column is all missing reads as float, or as having no categories."""
    kinds = {
        part.feature_types[at]
        for part, at in places
        if part.feature_types and (at not in part.categories or len(part.categories[at]))
    }
    if "q" in kinds:  # Text that has turned out to be numbers, dates or IDs.
        return "q"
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
    return np.array(sorted(union), np.result_type(*lists))
