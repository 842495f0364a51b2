"""Why a model predicts what it does: SHAP values, importances, figures and the report."""
