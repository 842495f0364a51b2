"""A matrix's margins under a model, kept up as the model grows."""

from functools import cached_property

from gpuboost.backends import prediction_backend
from gpuboost.backends.state import Array
from gpuboost.boosting.prediction import add_forest, predict_margin
from gpuboost.data.checks import check_predictable
from gpuboost.data.matrix import DMatrix
from gpuboost.data.table import Table
from gpuboost.model.model import Model
from gpuboost.objectives.targets import Targets


def match(model: Model, data: DMatrix, validate: bool = True) -> Table:
    """Return a matrix's values with the model's columns and codes."""
    table = data._like(model.schema, validate)._table
    check_predictable(table, model.schema, model.splits)
    return table


class Margins:
    """Lets a loop that predicts after each round walk each tree once.

    Holds the matrix's parts and not the matrix, so that it can be a weak key to this object.
    """

    def __init__(self, device: str, model: Model, given: DMatrix, validate: bool = True) -> None:
        self.table = match(model, given, validate)
        n_paths = given.num_row() * max(model.forest.n_trees, 1)
        self.backend = prediction_backend(device, self.table.home, n_paths)
        self.info = given._info
        self._schema = given._schema
        self._collective = given._collective
        self._margin: Array | None = None
        self._n_rounds = 0

    def describes(self, given: DMatrix) -> bool:
        return given._info is self.info and given._schema is self._schema

    @cached_property
    def targets(self) -> Targets:
        return Targets(self.backend, self._collective, self.info)

    def under(self, model: Model) -> Array:
        """Return (n_outputs, n_rows), not to be changed. `model` extends that of the last call."""
        margin = self._margin
        self._margin = None  # A walk that is cut short leaves nothing to go on from.
        if margin is None:
            margin = predict_margin(self.backend, model, self.table, self.info.base_margin)
        elif model.n_rounds > self._n_rounds:
            new = model.forest.take_rounds(range(self._n_rounds, model.n_rounds))
            add_forest(self.backend, new, self.table, margin)
        self._margin = margin
        self._n_rounds = model.n_rounds
        return margin
