"""Serve a model without gpuboost, through ONNX Runtime or treelite."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import treelite

import gpuboost as gb

# Where the model is trained.
rng = np.random.default_rng(0)
frame = pd.DataFrame(
    {"town": rng.choice(["Graz", "Köln", "Lyon"], 1000), "area": rng.integers(20, 200, 1000)}
)
rent = frame.area * frame.town.map({"Graz": 11, "Köln": 14, "Lyon": 17})
booster = gb.train({"max_depth": 4}, gb.DMatrix(frame, rent), num_boost_round=30)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    booster.to_onnx(folder / "rent.onnx")
    booster.to_treelite().serialize(folder / "rent.treelite")

    # Where it is served.
    session = onnxruntime.InferenceSession(folder / "rent.onnx")
    compiled = treelite.Model.deserialize(folder / "rent.treelite")

stored = session.get_modelmeta().custom_metadata_map
columns = json.loads(stored["feature_names"])
codes = {
    column: {value: code for code, value in enumerate(values)}
    for column, values in json.loads(stored["categories"]).items()
}


def encode(request: dict) -> list:
    """Both runtimes take numbers: a category is its code, and an unknown one is missing."""
    return [
        codes[column].get(request[column]) if column in codes else request[column]
        for column in columns
    ]


requests = [{"town": "Köln", "area": 75}, {"town": "Oslo", "area": 40}]
rows = np.array([encode(request) for request in requests], np.float64)  # None becomes NaN.
expected = booster.inplace_predict(requests)
served = {
    "ONNX Runtime": session.run(["prediction"], {"input": rows})[0].ravel(),
    "treelite": treelite.gtil.predict(compiled, rows.astype(np.float32)).ravel(),
}
for runtime, rents in served.items():
    print(f"{runtime}: {rents.round()}, agrees: {np.allclose(rents, expected)}")
