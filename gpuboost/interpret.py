"""SHAP values straight from a model and its input."""

from typing import Any

from gpuboost.backends.state import Array
from gpuboost.explain.explanation import as_booster, as_matrix, predicting_booster


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: None = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
    base_margin: Any = None,
) -> tuple[Array, Array]:
    """Return `pred_contribs` of a Booster or an estimator as (values, bias).

    As in XGBoost, they sum to the margin whatever `output_margin` is. `base_margin`, each row's
    offset, is part of the bias. The other arguments are those of `Booster.inplace_predict`.
    """
    if X_background is not None:
        raise NotImplementedError(
            "X_background is not supported: the trees' covers take its place."
        )
    start, stop = iteration_range or (0, 0)
    booster = as_booster(model) if stop else predicting_booster(model)
    matrix = as_matrix(model, X, missing, validate_features, base_margin=base_margin)
    both = booster.predict(matrix, pred_contribs=True, iteration_range=(start, stop))
    return both[..., :-1], both[..., -1]
