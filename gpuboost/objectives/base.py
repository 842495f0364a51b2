"""What training and prediction need from a loss."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params


class Objective:
    """Margins are float64 (n_outputs, n_rows) on the targets' device."""

    default_metric: str
    # Rows interact only through weighted sums, so a weight of 0 removes a row and rows may be
    # spread over workers.
    is_pointwise = True

    def __init__(self, params: Params) -> None:
        self.params = params

    def count_outputs(self, targets: Targets) -> int:
        return len(targets.label)

    def check(self, targets: Targets, n_outputs: int) -> None:
        """Raise for training or evaluation labels that do not fit the loss or the outputs."""

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        """Return the constant margin to start from, host (n_outputs)."""
        return self.score_to_margin(targets.mean(targets.label))

    def score_to_margin(self, base_score: np.ndarray) -> np.ndarray:
        """Read `base_score` as XGBoost does."""
        return base_score

    def margin_to_score(self, intercept: np.ndarray) -> np.ndarray:
        """The inverse of `score_to_margin`."""
        return intercept

    def gradients(self, margin: Array, targets: Targets, round_index: int, out: Array) -> None:
        """Write weighted (g, h) to float32 (n_outputs, n_rows, 2) without waiting for the device."""
        raise NotImplementedError

    def transform(self, backend: Backend, margin: Array) -> Array:
        """Return the predictions, (n_outputs or 1, n_rows)."""
        return margin
