"""What a table's columns mean."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Schema:
    n_features: int
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None  # XGBoost's: float, int, i, q, or c for categorical.
    # By feature, where the data had them: the value that each code stands for.
    categories: dict[int, np.ndarray] = field(default_factory=dict)
    missing: float = np.nan  # A number that means missing, beside NaN.
    absent_is_missing: bool = False  # How an entry that a sparse matrix leaves out is read.
    from_sparse: bool = False

    @property
    def categorical(self) -> np.ndarray:
        types = self.feature_types or ()
        return np.array([kind == "c" for kind in types] or np.zeros(self.n_features), bool)

    def name_of(self, feature: int) -> str:
        return self.feature_names[feature] if self.feature_names else f"f{feature}"
