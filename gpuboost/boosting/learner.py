"""What the trainer needs from a kind of booster."""

from dataclasses import dataclass
from typing import Protocol

from gpuboost.backends.state import Array
from gpuboost.data.binning.binned import Binned
from gpuboost.data.matrix import DMatrix
from gpuboost.objectives.targets import Targets


@dataclass(eq=False)
class EvalState:
    """A data set whose margins follow the models. Several models share it in cross-validation."""

    data: DMatrix  # With the models' columns.
    targets: list[Targets]  # One a model.
    margin: Array  # float64 (n_models × n_outputs, n_rows)
    n_rounds: int | None  # The rounds that `margin` holds; None if it must be computed afresh.
    binned: Binned | None = None  # Set where new trees can be added without leaving the device.


class Learner(Protocol):
    """Adds rounds to the trainer's models, which are up to date only after `flush`."""

    def watch(self, watched: EvalState) -> None:
        """Offer an evaluation set whose margin is current, to be kept so if that is cheap."""
        ...

    def training_margin(self, round_index: int) -> Array | None:
        """Return the margin to take this round's gradients at, if it is not the models' own."""
        ...

    def boost(self, gradients: Array, round_index: int, learning_rate: float) -> None:
        """Add a round, and advance or reset `n_rounds` of the sets whose margins it touches."""
        ...

    def wait(self) -> None:
        """Wait for the device, and raise if a round has failed there."""
        ...

    def flush(self) -> None:
        """Bring every finished round into the models."""
        ...
