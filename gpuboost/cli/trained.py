"""A saved model, with the files that a command applies it to."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuboost.booster import Booster
from gpuboost.cli.settings import Settings
from gpuboost.cli.sheets import ATTRIBUTE, ROLES, Habits, ModelReader, Sheet
from gpuboost.data.files.sources import expand
from gpuboost.data.matrix import DMatrix

_RESULT_CELLS = 1 << 23


class Trained:
    def __init__(self, given: dict[str, Any]) -> None:
        self.settings, self.path = Settings(given), given["trained"]
        try:
            self.booster = Booster(model_file=self.path)
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        self.booster.set_param(self.settings.params)
        self.paths = expand(self.settings.data)
        self.inputs = [self.path, *self.paths]

    def reader(self, roles: Sequence[str] = ROLES) -> ModelReader:
        model, habits = self.booster.model, Habits.from_text(self.booster.attr(ATTRIBUTE))
        return ModelReader(self.paths, self.settings, model.schema, model.classes, habits, roles)

    def labelled(self) -> tuple[Sheet, DMatrix]:
        sheet, model = self.reader().read(), self.booster.model
        return sheet, sheet.to_matrix(model.classes, model.schema)

    def batches(self, results_a_row: int) -> Iterator[tuple[DMatrix, dict[str, Any]]]:
        """Yield rows without labels and their kept columns, few enough to bound the results."""
        step = max(_RESULT_CELLS // results_a_row, 1)
        for sheet in self.reader(["base_margin"]).batches():
            for start in range(0, sheet.n_rows, step):
                part = sheet.part(start, start + step, ["base_margin"])
                yield part.to_matrix(None, self.booster.model.schema), part.kept
