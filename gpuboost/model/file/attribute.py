"""The attribute that carries what XGBoost's schema cannot.

Its text is "<format version>;<CRC-32 of the payload>;<payload in base64>", with no character that
a JSON writer would escape. The payload is UBJSON: a fingerprint of the model as XGBoost sees it,
a JSON description (schema, classes, parameters, offset), and the float64 arrays.

Version 1 has only the objective's parameters and no offset or calibration, and its models read an
unseen category as missing.
"""

import base64
import json
import re
import zlib
from dataclasses import replace

import numpy as np

from gpuboost.data.schema import Schema, values_from_json, values_to_json
from gpuboost.model.file import ubjson
from gpuboost.model.file.objective import params_to_json
from gpuboost.model.file.section import Section
from gpuboost.model.file.trees import list_categories
from gpuboost.model.file.view import View
from gpuboost.model.forest import Forest
from gpuboost.model.model import Linear, Model
from gpuboost.model.unseen import send_unseen
from gpuboost.params import read_params

NAME = "gpuboost_model"
FORMAT_VERSION = 2


def _fingerprint(view: View) -> int:
    """Sum up what decides XGBoost's predictions, and survives its loading and saving them."""
    forest = view.forest
    linear = view.linear
    set_nodes = np.flatnonzero(forest.by_set)
    reals = [view.base_score, forest.tree_weights, forest.threshold, forest.value]
    reals += (forest.gain, forest.cover) if linear is None else (linear.weights, linear.bias)
    integers = [forest.round_offsets, forest.tree_offsets, forest.tree_outputs, forest.left]
    integers += forest.feature, forest.missing_left & (forest.left >= 0)
    integers += set_nodes, *list_categories(forest, set_nodes)
    crc = zlib.crc32(f"{view.objective} {view.n_features}".encode())
    for array in reals:  # Adding 0 drops the sign of -0, as some JSON tools do.
        crc = zlib.crc32(np.ascontiguousarray(array + 0, "<f4").ravel(), crc)
    for array in integers:
        crc = zlib.crc32(np.ascontiguousarray(array, "<i4"), crc)
    return crc


def write_attribute(model: Model, view: View) -> str:
    description = {
        "schema": model.schema.to_json(),
        "classes": None if model.classes is None else values_to_json(model.classes),
        "params": params_to_json(model.params),
        "has_offset": model.has_offset,
    }
    if model.linear is not None:
        arrays = {"weights": model.linear.weights.ravel(), "bias": model.linear.bias}
    else:
        forest = model.forest
        splits = np.flatnonzero(forest.left >= 0)
        arrays = {
            "tree_weights": forest.tree_weights,
            "threshold": forest.threshold[splits],
            "missing_left": np.packbits(forest.missing_left),
            "value": forest.value.ravel(),
            "gain": forest.gain[splits],
            "cover": forest.cover,
        }
    payload = ubjson.dumps(
        {
            "fingerprint": _fingerprint(view),
            "description": json.dumps(description),
            "intercept": model.intercept.astype(np.float64),
            "position_bias": model.position_bias,
            "calibration": model.calibration,
            **arrays,
        }
    )
    return f"{FORMAT_VERSION};{zlib.crc32(payload):08x};{base64.b64encode(payload).decode()}"


def _open(text: str) -> tuple[Section, int]:
    """Return the payload and its format version."""
    version = re.match(r"(\d{1,9});", text)
    if version and int(version[1]) > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version[1]}, and this release of gpuboost reads up to "
            f"{FORMAT_VERSION}; open it with a newer release"
        )
    head = re.match(r"([1-9]);([0-9a-f]{8});", text)
    try:
        payload = base64.b64decode(text[head.end() :]) if head else b""
    except ValueError:
        head = None
    if not head or zlib.crc32(payload) != int(head[2], 16):
        raise ValueError(f"its attribute {NAME} is damaged: the checksum does not match")
    return Section(ubjson.loads(payload), NAME), int(head[1])


def read_attribute(text: str, view: View) -> Model | None:
    """Return the model that was saved, or None if `view` has been changed since."""
    payload, version = _open(text)
    if payload.count("fingerprint", 2**32 - 1) != _fingerprint(view):
        return None
    description = Section(json.loads(payload.get("description", str)), NAME)
    schema = Schema.from_json(description.get("schema", dict))
    if schema.n_features != view.n_features:
        raise description.error("schema", f"has {schema.n_features} of {view.n_features} features")
    n_outputs = len(view.base_score)
    model = Model(
        schema,
        read_params(description.get("params", dict)),
        payload.finite("intercept", n_outputs, np.float64),
        has_offset=description.members.get("has_offset") is True,
        calibration=_read_vectors(payload.section("calibration", {})),
    )
    if description.members.get("classes") is not None:
        model.classes = values_from_json(description.get("classes", dict))
    if view.linear is None:
        model.forest = _restore_forest(payload, view.forest)
        if version == 1:
            model.forest = send_unseen(model.forest, schema, ~model.forest.missing_left)
    else:
        weights = payload.finite("weights", view.linear.weights.size, np.float64)
        bias = payload.finite("bias", n_outputs, np.float64)
        model.linear = Linear(weights.reshape(-1, n_outputs), bias, view.linear.n_rounds)
    if "position_bias" in payload:
        count = len(payload.reals("position_bias")) // 2 * 2
        model.loss_states = {model.n_rounds: payload.finite("position_bias", count, np.float64)}
    return model


def _read_vectors(section: Section) -> dict[str, np.ndarray]:
    vectors = {name: section.reals(name) for name in section.members}
    return {name: v.astype(v.dtype.newbyteorder("=")) for name, v in vectors.items()}


def _restore_forest(payload: Section, forest: Forest) -> Forest:
    n_nodes = len(forest.left)
    splits = np.flatnonzero(forest.left >= 0)
    threshold, gain = np.zeros((2, n_nodes))
    threshold[splits] = payload.reals("threshold", len(splits))
    threshold[forest.by_set] = 0
    gain[splits] = payload.reals("gain", len(splits))
    cover = payload.reals("cover", n_nodes).astype(np.float64)
    if any(np.isnan(array).any() for array in (threshold, gain, cover)):
        raise ValueError(f"its attribute {NAME} holds a threshold, gain or cover of NaN")
    flags = payload.integers("missing_left", (n_nodes + 7) // 8).astype(np.uint8)
    return replace(
        forest,
        tree_weights=payload.finite("tree_weights", forest.n_trees, np.float64),
        threshold=threshold,
        missing_left=np.unpackbits(flags, count=n_nodes).view(bool),
        value=payload.finite("value", forest.value.size, np.float64).reshape(forest.value.shape),
        gain=gain,
        cover=cover,
    )
