"""The model file: XGBoost's schema, as JSON or UBJSON."""

import json
import re
from typing import Any

import numpy as np
import orjson

from gpuboost.model.file import ubjson
from gpuboost.model.file.learner import read_document, write_document
from gpuboost.model.model import Model

_BEYOND_FLOAT32 = 1e39


def encode_model(model: Model, attributes: dict[str, str], raw_format: str) -> bytes:
    if raw_format not in ("json", "ubj"):
        raise ValueError(f"raw_format must be 'ubj' or 'json', not {raw_format!r}.")
    return serialize(write_document(model, attributes), raw_format)


def serialize(document: dict[str, Any], raw_format: str) -> bytes:
    if raw_format == "ubj":
        return ubjson.dumps(document)
    for tree in document["learner"]["gradient_booster"]["model"].get("trees", ()):
        if np.isinf(conditions := tree["split_conditions"]).any():
            # JSON has no infinity, but as float32 these numbers overflow to it.
            finite = conditions.astype(np.float64).clip(-_BEYOND_FLOAT32, _BEYOND_FLOAT32)
            tree["split_conditions"] = finite
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def decode_model(content: bytes, name: str = "the model") -> tuple[Model, dict[str, str]]:
    """Return a checked model and its attributes, or raise ValueError with the cause."""
    try:
        with np.errstate(all="ignore"):  # Numbers out of range are refused once converted.
            return read_document(_parse(content))
    except RecursionError:
        raise ValueError(f"Cannot load {name}: it nests too deep.") from None
    except ValueError as error:
        raise ValueError(f"Cannot load {name}: {str(error).rstrip('.')}.") from None


def _parse(content: bytes) -> Any:
    if re.match(rb"\{[iUIlL#]", content):
        return ubjson.loads(content)
    if not content:
        raise ValueError("it is empty")
    if b"{" not in content[:64] or content.startswith((b"binf", b"\x80")):
        raise ValueError(
            "it is neither JSON nor UBJSON. If it is a pickle, or in XGBoost's old binary format, "
            "open it with the release that wrote it and call save_model('model.json')"
        )
    try:
        return json.loads(content)  # Unlike orjson, this reads XGBoost's NaN and Infinity.
    except ValueError as error:
        raise ValueError(f"its JSON is truncated or damaged: {error}") from None
