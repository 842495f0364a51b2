"""Estimators that tune themselves by cross-validation."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata

from gpuboost.backends.state import Array
from gpuboost.booster import ModelSource
from gpuboost.sklearn.arguments import EstimatorArguments
from gpuboost.sklearn.base import XGBModel, data_sets
from gpuboost.sklearn.classifier import GPUBoostClassifier
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.regressor import GPUBoostRegressor
from gpuboost.tuning import MOST_ROUNDS, N_FOLDS, PATIENCE, Grid, Tuned, tune

_DESCRIPTIONS = dict(
    cv="The number of folds, a scikit-learn splitter, or a list of (training rows, test rows).",
    param_grid="The settings to try, as for `GridSearchCV`: a dict of lists, or a list of such "
    "dicts. By default four, which leave alone any parameter that you set.",
    time_limit="Seconds after which the search ends with the best setting so far.",
    n_estimators=f"Most rounds of each setting; {MOST_ROUNDS} by default.",
    learning_rate="Shrinks each step; 0.06 by default, and 0.12 for more than two classes.",
    early_stopping_rounds="End a setting when its mean score over the folds has not improved for "
    "this many rounds. None runs all rounds.",
    eval_metric="What settings are compared by: a name, a function `f(y_true, y_pred) -> float`, "
    "or a list whose last one counts. By default the objective's own.",
    validation_fraction="Not used: the folds validate.",
)


def _results(tuned: Tuned) -> dict[str, Any]:
    trials = tuned.trials
    scores = np.array([trial.score for trial in trials])
    signed = scores if tuned.maximize else -scores
    results: dict[str, Any] = {"params": [trial.params for trial in trials]}
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        results[f"param_{name}"] = [trial.params.get(name) for trial in trials]
    return results | {
        f"mean_test_{tuned.metric}": scores,
        "mean_test_score": signed,
        "std_test_score": np.array([trial.deviation for trial in trials]),
        "rank_test_score": rankdata(np.nan_to_num(-signed, nan=np.inf), "min").astype(int),
        "n_estimators": np.array([trial.n_rounds for trial in trials]),
        "status": [trial.status for trial in trials],
        "seconds": np.array([trial.seconds for trial in trials]),
    }


@with_arguments
class _SearchArguments(EstimatorArguments):
    cv: Any = N_FOLDS
    param_grid: Grid | None = None
    time_limit: float | None = None
    early_stopping_rounds = PATIENCE
    _help = EstimatorArguments._help | _DESCRIPTIONS


class _Tuning(_SearchArguments, XGBModel):
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _reads_direction = True

    best_params_: dict[str, Any]
    best_index_: int
    best_score_: float
    cv_results_: dict[str, Any]
    oof_prediction_: Array

    def get_num_boosting_rounds(self) -> int:
        """Return the most rounds that one setting may take."""
        return self._count_estimators(MOST_ROUNDS)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        time: Any = None,
        verbose: bool | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Search the settings, and keep the mean of the best one's fold models.

        Parameters
        ----------
        X, y, sample_weight, base_margin, feature_weights
            As in `XGBModel.fit`.
        groups
            Each row's group, or the name of a column of `X`. A group's rows share a fold.
        time
            Each row's time, or a column's name. Each fold trains on the past and is tested on the
            period after it, and the best setting is then fitted once more, on all rows.
        verbose
            Print a line for each setting; by default once the search has taken two seconds.
        """
        if self.validation_fraction is not None:
            raise ValueError("validation_fraction has no use here: the folds validate. Set cv.")
        (training,) = data_sets(locals())
        plan = self._plan(training, None, feature_weights)
        plan = replace(plan, keys=self._split_keys(X, groups, time), verbose=verbose)
        folds = N_FOLDS if self.cv is None else self.cv
        tuned = tune(plan, plan.matrix(training), folds, self.param_grid, self.time_limit)
        best = tuned.trials[tuned.best]
        self._Booster, self.evals_result_ = tuned.booster, tuned.log
        self.cv_results_, self.best_index_ = _results(tuned), tuned.best
        self.best_params_ = best.params | {"n_estimators": best.n_rounds}
        self.best_score_ = float(self.cv_results_["mean_test_score"][tuned.best])
        is_classifier = plan.classes is not None
        objective = tuned.booster._objective
        self.oof_prediction_ = (
            objective.probabilities(tuned.margins) if is_classifier else tuned.predictions
        )
        return self

    def load_model(self, fname: ModelSource) -> None:
        """Read a saved model. A file holds no search results, so any earlier ones are removed."""
        super().load_model(fname)
        for name in filter(lambda name: name.endswith("_"), _Tuning.__annotations__):
            self.__dict__.pop(name, None)

    def _take_over(self, params: dict[str, Any]) -> None:
        """The setting that won must not be fixed for the next search."""
        kept = {"booster", "monotone_constraints", "interaction_constraints"}
        kept |= set(self._Booster._objective.parameters)
        super()._take_over({name: params[name] for name in params.keys() & kept})


@with_arguments
class GPUBoostRegressorCV(_Tuning, GPUBoostRegressor):
    """A regressor that picks its own settings and rounds by cross-validation.

    The fitted model is the mean of the best setting's fold models, as one ordinary model.

    >>> model = GPUBoostRegressorCV().fit(X, y)
    >>> model.predict(X_new), model.predict_interval(X_new)

    Attributes
    ----------
    best_params_, best_index_, best_score_
        The setting that won with its rounds, its place in `cv_results_`, and its mean score. As
        in scikit-learn, a loss is negated so that higher is better.
    cv_results_
        A dict of columns with a row for each setting; pass it to `pandas.DataFrame`.
    oof_prediction_
        Each training row's prediction from the fold that held it out; NaN if none did.
    """


@with_arguments
class GPUBoostClassifierCV(_Tuning, GPUBoostClassifier):
    """A classifier that picks its own settings and rounds by stratified cross-validation.

    The fitted model is the mean of the best setting's fold models, as one ordinary model.

    >>> model = GPUBoostClassifierCV().fit(X, y)
    >>> model.predict(X_new), model.predict_proba(X_new)

    Attributes
    ----------
    best_params_, best_index_, best_score_, cv_results_
        As in `GPUBoostRegressorCV`.
    oof_prediction_
        Each training row's `predict_proba` from the fold that held it out; NaN if none did.
    """
