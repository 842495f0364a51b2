"""What training and prediction need from a loss."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from gpuboost.backends import home_of
from gpuboost.backends.numpy.formulas import RowMath
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.objectives.links import Arrangement, Formula, exponential, identity
from gpuboost.objectives.targets import Domain, Targets, weighted
from gpuboost.output import by_row
from gpuboost.params import Params

Task = Literal["regression", "binary", "multiclass", "ranking", "survival"]

LEAST_HESSIAN = 1e-16
_ONE_BLOCK = 4096  # Host margins up to this size are not worth dividing among threads.
_MEAN_OF_ZEROS = 1e-6  # Stands in for a mean label of 0, which has no logarithm.


def _weighted_pair(xp: Any, derivatives: Formula, weight: Array | None, *args: Any) -> Any:
    gradient, hessian = derivatives(xp, *args)
    return weighted(xp, gradient, weight), weighted(xp, hessian, weight)


class Objective:
    """A loss, and all that the rest of the package knows of its meaning.

    Margins are float64 (n_outputs, n_rows) on the targets' device, unless a method says otherwise.
    """

    task: Task = "regression"
    default_metric: str
    extra_metrics: tuple[str, ...] = ()  # What a summary of a model shows beside the default.
    parameters: tuple[str, ...] = ()  # Those that the loss reads; the model file keeps them.
    defaults: Mapping[str, Any] = MappingProxyType({})  # Where they are not the table's.
    file_section = ""  # The member of XGBoost's `objective` that holds them.
    levels: tuple[float, ...] = ()  # The quantiles or expectiles that the outputs stand for.
    is_multiclass = False
    # Set if the margin means class probabilities. Any other loss classifies by its prediction.
    probability_link: Formula | None = None
    threshold = 0.5  # The prediction above which a row is in the second of two classes.
    is_centred = False  # That threshold lies at a margin of 0.
    # A weight of 0 removes a row, and rows may be spread over workers in any way.
    is_pointwise = True
    # `gradients` calls only the backend's stages, on views and what `Targets.derive` keeps, and
    # ignores the round. A GPU can then record it once and replay it.
    is_replayable = True
    domain: Domain | None = None
    # A prediction is the link of the arranged margin. Exports know both by identity.
    arrangement: Arrangement | None = None
    link: Formula = staticmethod(identity)
    derivatives: Formula  # (xp, margin, *operands) -> the unweighted (g, h).

    def __init__(self, params: Params) -> None:
        self.params = params

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        return self.default_metric, *self.extra_metrics

    @property
    def has_probabilities(self) -> bool:
        return self.probability_link is not None

    @property
    def fixed_outputs(self) -> int | None:
        """The number of outputs, if the parameters settle it whatever the labels are."""
        count = max(self.params.num_class, len(self.levels))
        return count if count > 1 else None

    def count_outputs(self, targets: Targets) -> int:
        return self.fixed_outputs or len(targets.label)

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
        return margin if self.arrangement is None else self.arrangement(backend, margin)

    def transform(self, backend: Backend, margin: Array) -> Array:
        """Return the predictions, (n_outputs or 1, n_rows)."""
        return _apply(backend, self.link, self.arrange(backend, margin))

    # The next four take margins as `predict` returns them: (n_rows) or (n_rows, n_outputs), on
    # any device. Several outputs are classes if `is_multiclass`, and otherwise separate labels.

    def predictions(self, margin: Array) -> Array:
        """Return what `predict` gives without `output_margin`."""
        with home_of(margin).activate() as home:
            by_output = home.xp.ascontiguousarray(margin[None] if margin.ndim == 1 else margin.T)
            return by_row(self.transform(home, by_output))

    def probabilities(self, margin: Array) -> Array:
        """Return a column for each class, or with several labels a row, for each label."""
        with home_of(margin).activate() as home:
            chances = _apply_to_rows(home, self.probability_link or self.link, margin)
            return chances if chances.ndim == 2 else home.xp.stack([1 - chances, chances], axis=1)

    def decision_scores(self, margin: Array) -> Array:
        """Return scores above 0 for the second of two classes; of more, the largest one wins."""
        with home_of(margin).activate() as home:
            if self.is_multiclass:
                return margin[:, 1] - margin[:, 0] if margin.shape[1] == 2 else margin
            if self.is_centred:
                return margin
            return _apply_to_rows(home, self.link, margin) - self.threshold

    def decide(self, margin: Array) -> Array:
        """Return each row's class index, or with several labels a row, a 0 or 1 for each."""
        with home_of(margin).activate():
            if self.is_multiclass:
                return margin.argmax(axis=1)
            return (self.decision_scores(margin) > 0).astype(np.intp)


def _apply(backend: Backend, link: Formula, margin: Array) -> Array:
    if link is identity:
        return margin
    if not isinstance(margin, np.ndarray) or margin.size > _ONE_BLOCK:
        return backend.map_rows(link, margin)
    with np.errstate(all="ignore"):
        return link(RowMath, margin)


def _apply_to_rows(backend: Backend, link: Formula, margin: Array) -> Array:
    if margin.ndim == 1:
        return _apply(backend, link, margin[None])[0]
    return _apply(backend, link, backend.xp.ascontiguousarray(margin.T)).T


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
