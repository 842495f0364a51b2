"""Decides what a frame's text means for training: numbers, dates, categories, or an ID.

Only a schema is needed, so every worker decides alike. Data that is predicted on is never put
through this: it takes its types from the model.
"""

from collections.abc import Iterable
from dataclasses import replace

from gpuboost.data.notation import Misfit
from gpuboost.data.schema import MAX_CATEGORIES, Schema
from gpuboost.data.text import TextKind, TextParser
from gpuboost.errors import warn

_LEAST_IDS = 20
_ID_SHARE = 0.9  # Of a column's values: if more differ, a model could only memorise them.
_KEEP = "give it a category type, or name it in --categorical"


def infer_schema(own: Schema, features: Iterable[int] | None = None) -> Schema:
    """Return the schema to `conform` a table to, which is `own` if its text is all categories.

    `features` limits this to some columns of a part of the data, which has too few rows to tell
    an ID by their number.
    """
    kinds = {}
    notation = own.notation
    left_out: set[int] = set()
    for feature in own.categories if features is None else features:
        texts = own.categories[feature]
        n_filled = own.plain_text.get(feature, 0)
        name = own.name_of(feature)
        parser = TextParser(own.notation)
        kind = parser.classify(texts) if n_filled and texts.dtype == object else TextKind.CATEGORY
        if kind is not TextKind.CATEGORY and not (
            kind is TextKind.NUMBER and parser.are_codes(texts)
        ):
            try:
                parser.parse(kind, texts, name)
            except Misfit as misfit:
                raise ValueError(
                    f"Column {name!r} holds mostly {kind.value}s as text, but {misfit}. Convert "
                    f"the column; or to read it as categories, {_KEEP}."
                ) from None
            kinds[feature] = kind
            notation = notation | parser.notation
        elif len(texts) > MAX_CATEGORIES:
            left_out.add(feature)
            _note(name, f"it has over {MAX_CATEGORIES:,} values", "Group its rare values to use it")
        elif features is None and len(texts) > _ID_SHARE * n_filled and n_filled >= _LEAST_IDS:
            left_out.add(feature)
            _note(
                name, f"it has {len(texts):,} values in {n_filled:,} rows", f"To keep it, {_KEEP}"
            )
    if not (changed := left_out.union(kinds)):
        return own
    return replace(
        without_categories(own, changed),
        times=own.times | {f: "datetime" for f, kind in kinds.items() if kind is TextKind.DATE},
        left_out=own.left_out | left_out,
        notation=notation,
    )


def without_categories(schema: Schema, features: set[int]) -> Schema:
    """The features get the type "q", which tells them from a float column that may be empty."""
    types = ["q" if f in features else kind for f, kind in enumerate(schema.feature_types or ())]
    return replace(
        schema,
        feature_types=types,
        categories={f: values for f, values in schema.categories.items() if f not in features},
        plain_text={f: count for f, count in schema.plain_text.items() if f not in features},
        ordered=schema.ordered - features,
    )


def _note(name: str, reason: str, remedy: str) -> None:
    message = f"Column {name!r} is left out: {reason}, like an ID or free text. {remedy}."
    warn(message)
