"""The methods of Booster that describe or export a model."""

import os
from typing import Any

from gpuboost.files import write_atomically
from gpuboost.model.model import Model

FeatureMap = str | os.PathLike[str]


class Inspection:
    """Each method loads its implementation when first called."""

    @property
    def model(self) -> Model:
        raise NotImplementedError

    def attributes(self) -> dict[str, str]:
        raise NotImplementedError

    def get_dump(
        self, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot"."""
        from gpuboost.model.dump import dump_trees

        return dump_trees(self.model, fmap, with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write `get_dump` to a path or an open text file."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            text = "[\n" + ",\n".join(trees) + "\n]"
        else:
            text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: FeatureMap = "") -> Any:
        """Return a pandas frame with a row for each node."""
        from gpuboost.model.tables import trees_to_dataframe

        return trees_to_dataframe(self.model, fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: FeatureMap = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Return the upper edge and count of each bin that holds some of a feature's thresholds."""
        from gpuboost.model.tables import split_value_histogram

        return split_value_histogram(self.model, feature, fmap, bins, as_pandas)

    def get_categories(self, export_to_arrow: bool = False) -> Any:
        """Return the values behind the category codes. `to_arrow` works whatever the argument."""
        from gpuboost.model.tables import Categories

        return Categories(self.model.schema)

    def get_score(self, fmap: FeatureMap = "", importance_type: str = "weight") -> dict[str, Any]:
        """Return the used features' weight, gain, cover, total_gain or total_cover."""
        from gpuboost.explain.importance import get_score

        return get_score(self.model, fmap, importance_type)

    def get_fscore(self, fmap: FeatureMap = "") -> dict[str, Any]:
        return self.get_score(fmap)

    def explain(self, data: Any) -> Any:
        """Return the rows' SHAP values as a `shap.Explanation`."""
        from gpuboost.explain.explanation import explain

        return explain(self, data)

    def to_xgboost(self) -> Any:
        """Return the model as a real `xgboost.Booster`, for tools that insist on one."""
        from gpuboost.model.exchange import to_xgboost

        return to_xgboost(self.model, self.attributes())

    def to_treelite(self) -> Any:
        """Return the model as a `treelite.Model`, which takes categories as their codes."""
        from gpuboost.model.exchange import to_treelite

        return to_treelite(self.model)

    def to_onnx(self, path: str | os.PathLike[str] | None = None, dtype: Any = "float64") -> Any:
        """Return an ONNX graph over a `dtype` matrix, and write it to `path` if given."""
        from gpuboost.model.onnx import to_onnx

        return to_onnx(self.model, path, dtype)
