"""What evaluation needs from a metric."""

from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.objectives.base import Objective
from gpuboost.objectives.links import Formula, add_up_rises, identity, softmax
from gpuboost.objectives.targets import Domain, Targets, weighted


class Metric:
    """A score of margins, float64 (n_outputs, n_rows) on the targets' device."""

    maximize = False
    # A weight of 0 removes a row, and rows may be spread over workers in any way.
    is_pointwise = True
    needs_one_output = False
    calls_only_stages = False  # In `total`, on views and what `Targets.derive` keeps.
    domain: Domain | None = None
    parameters: tuple[str, ...] = ()  # Those of the losses' parameters that it reads.

    def __init__(self, name: str, suffix: str, objective: Objective) -> None:
        """`name` is as it appears in logs; `suffix` is its part after the family, such as "@5"."""
        self.name = name
        self.objective = objective
        self.params = objective.params
        self.is_multiclass = self.params.num_class > 1
        self.link: Formula = softmax if self.is_multiclass else objective.link
        self.configure(suffix)

    @property
    def is_replayable(self) -> bool:
        """As for an objective, of `measure` after its first call."""
        return self.calls_only_stages and self.objective.arrangement is not add_up_rises

    def configure(self, suffix: str) -> None:
        """Read the suffix, and raise if the metric does not fit the parameters."""
        if suffix:
            raise ValueError(f"eval_metric {self.name!r} takes no {suffix!r}.")

    def read_number(self, suffix: str, allowed: Domain) -> float:
        """Return the number of a suffix such as "@0.7"."""
        try:
            number = float(suffix[1:]) if suffix.startswith("@") else np.nan
        except ValueError:
            number = np.nan
        if not (np.isfinite(number) and allowed.holds(number)):
            raise ValueError(f"eval_metric {self.name!r} must end in @ and {allowed.wording}.")
        return number

    def check(self, targets: Targets, n_outputs: int) -> None:
        """Raise if the labels or the model's outputs do not fit the metric."""
        if self.is_multiclass or n_outputs != len(targets.label):
            raise ValueError(
                f"eval_metric {self.name} needs a label column for each output, but there are "
                f"{n_outputs} outputs and {len(targets.label)} column(s)."
                + " For classes use mlogloss, merror, auc or aucpr."
                * self.is_multiclass
            )
        targets.check_labels(self.name, n_outputs, self.domain)

    def measure(self, margin: Array, targets: Targets) -> Array:
        """Return a few float64 totals, 1-D on the device. Only the first call waits for it."""
        if self not in targets.cache:
            if self.needs_one_output and len(margin) > 1:
                raise ValueError(f"eval_metric {self.name} needs one output, not {len(margin)}.")
            self.check(targets, len(margin))
            targets.cache[self] = len(margin)  # For `finish`.
        return self.total(self.objective.arrange(targets.backend, margin), targets)

    def total(self, margin: Array, targets: Targets) -> Array:
        """Like `measure`, for checked targets and the margins that `link` applies to."""
        raise NotImplementedError

    def predictions(self, backend: Backend, margin: Array) -> Array:
        return margin if self.link is identity else backend.map_rows(self.link, margin)

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        """Turn the fetched totals into the score. Makes no collective call."""
        raise NotImplementedError


def _row_loss(
    xp: Any, link: Formula, loss: Formula, weight: Array | None, margin: Array, *operands: Any
) -> Array:
    return weighted(xp, xp.sum_outputs(loss(xp, link(xp, margin), *operands)), weight)


def _each_loss(xp: Any, link: Formula, loss: Formula, margin: Array, *operands: Any) -> Array:
    return loss(xp, link(xp, margin), *operands)


class MeanLoss(Metric):
    """The weighted mean of a row formula over rows and outputs."""

    calls_only_stages = True
    loss: Formula  # (xp, prediction, *operands)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return (targets.label,)

    def total(self, margin: Array, targets: Targets) -> Array:
        args = self.link, self.loss, targets.weight, margin, *self.operands(targets)
        return targets.sum(targets.backend.map_rows(_row_loss, *args))

    def totals_of_models(
        self, margins: Array, targets: Targets, weights: list[Array]
    ) -> list[Array]:
        """`total` for many models of one output at once, under each of several weightings.

        `margins` and each of `weights` are (n_models, n_rows). Returns (n_models) for each.
        """
        backend = targets.backend
        losses = backend.map_rows(
            _each_loss, self.link, self.loss, margins, *self.operands(targets)
        )
        return [targets.sum(backend.map_rows(weighted, losses, weight)) for weight in weights]

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        losses_a_row = 1 if self.is_multiclass else targets.cache[self]
        return float(totals[0]) / targets.total_weight / losses_a_row
