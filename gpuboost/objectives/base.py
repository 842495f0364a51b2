"""What training and prediction need from a loss."""

from typing import Any

import numpy as np

from gpuboost.backends.numpy.formulas import RowMath
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.objectives.links import Formula, exponential, identity
from gpuboost.objectives.targets import Domain, Targets, weighted
from gpuboost.params import Params

LEAST_HESSIAN = 1e-16
_ONE_BLOCK = 4096  # Host margins up to this size are not worth dividing among threads.
_MEAN_OF_ZEROS = 1e-6  # Stands in for a mean label of 0, which has no logarithm.


def _weighted_pair(xp: Any, derivatives: Formula, weight: Array | None, *args: Any) -> Any:
    gradient, hessian = derivatives(xp, *args)
    return weighted(xp, gradient, weight), weighted(xp, hessian, weight)


class Objective:
    """Margins are float64 (n_outputs, n_rows) on the targets' device."""

    default_metric: str
    # A weight of 0 removes a row, and rows may be spread over workers in any way.
    is_pointwise = True
    domain: Domain | None = None
    link: Formula = staticmethod(identity)
    derivatives: Formula  # (xp, margin, *operands) -> the unweighted (g, h).

    def __init__(self, params: Params) -> None:
        self.params = params

    def count_outputs(self, targets: Targets) -> int:
        return len(targets.label)

    def check(self, targets: Targets, n_outputs: int) -> None:
        """Raise for training or evaluation labels that do not fit the loss or the outputs."""
        targets.check_labels(self.params.objective, n_outputs, self.domain)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        """Return the constant margin to start from, host (n_outputs)."""
        return self.score_to_margin(targets.mean(targets.label))

    def score_to_margin(self, base_score: np.ndarray) -> np.ndarray:
        """Read `base_score` as XGBoost does."""
        return base_score

    def margin_to_score(self, intercept: np.ndarray) -> np.ndarray:
        """The inverse of `score_to_margin`."""
        return intercept

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        """Return what `derivatives` takes after the margin."""
        return (targets.label,)

    def gradients(self, margin: Array, targets: Targets, round_index: int, out: Array) -> None:
        """Write weighted (g, h) to float32 (n_outputs, n_rows, 2), not waiting for the device."""
        args = self.derivatives, targets.weight, margin, *self.operands(margin, targets)
        targets.backend.map_gradients(_weighted_pair, *args, out=out)

    def arrange(self, backend: Backend, margin: Array) -> Array:
        """Return what `link` is applied to: the part of `transform` that is no row formula."""
        return margin

    def transform(self, backend: Backend, margin: Array) -> Array:
        """Return the predictions, (n_outputs or 1, n_rows)."""
        margin = self.arrange(backend, margin)
        if self.link is identity:
            return margin
        if backend.is_gpu or margin.size > _ONE_BLOCK:
            return backend.map_rows(self.link, margin)
        with np.errstate(all="ignore"):
            return self.link(RowMath, margin)


class LogLinked(Objective):
    """A loss whose prediction is the exponential of the margin."""

    link = staticmethod(exponential)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        mean = targets.mean(targets.label)
        return np.log(np.where(mean > 0, mean, _MEAN_OF_ZEROS))

    def score_to_margin(self, base_score: np.ndarray) -> np.ndarray:
        if not (base_score > 0).all():
            raise ValueError(
                f"base_score must be > 0 for {self.params.objective}, not {base_score.min()}."
            )
        return np.log(base_score)

    def margin_to_score(self, intercept: np.ndarray) -> np.ndarray:
        return np.exp(intercept)


def one_derivative(xp: Any, derivatives: Formula, which: int, margin: Array, *args: Any) -> Array:
    pair = derivatives(xp, margin, *args)
    return pair[which] + 0 * pair[0]  # A hessian may be a plain number.


def newton_step(
    derivatives: Formula, start: np.ndarray, targets: Targets, *operands: Any
) -> np.ndarray:
    """Return the constant margins one Newton step from `start`, host (n_outputs)."""
    margin = targets.backend.to_device(start[:, None])
    gradient, hessian = (
        targets.mean(targets.backend.map_rows(one_derivative, derivatives, i, margin, *operands))
        for i in range(2)
    )
    return start - gradient / np.where(hessian > 0, hessian, np.inf)
