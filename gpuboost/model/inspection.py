"""The methods of Booster that describe or export a model."""

import os
from typing import Any

from gpuboost.files import write_atomically
from gpuboost.model.model import Model


class Inspection:
    """Each method loads its implementation when first called."""

    @property
    def model(self) -> Model:
        raise NotImplementedError

    def get_dump(
        self, fmap: str = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot"."""
        from gpuboost.model.dump import dump_trees

        return dump_trees(self.model, fmap, with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: str = "", with_stats: bool = False, dump_format: str = "text"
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

    def trees_to_dataframe(self, fmap: str = "") -> Any:
        """Return a pandas frame with a row for each node."""
        from gpuboost.model.dump import trees_to_dataframe

        return trees_to_dataframe(self.model, fmap)

    def get_score(self, fmap: str = "", importance_type: str = "weight") -> dict[str, Any]:
        """Return the used features' weight, gain, cover, total_gain or total_cover."""
        from gpuboost.explain.importance import get_score

        return get_score(self.model, fmap, importance_type)

    def get_fscore(self, fmap: str = "") -> dict[str, Any]:
        return self.get_score(fmap)

    def explain(self, data: Any) -> Any:
        """Return the rows' SHAP values as a `shap.Explanation`."""
        from gpuboost.explain.explanation import explain

        return explain(self, data)

    def to_xgboost(self) -> Any:
        """Return the model as a real `xgboost.Booster`, for tools that insist on one."""
        from gpuboost.model.exchange import to_xgboost

        return to_xgboost(self)

    def to_onnx(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Return the model as an ONNX graph, and write it to `path` if given."""
        from gpuboost.model.onnx import to_onnx

        return to_onnx(self, path)
