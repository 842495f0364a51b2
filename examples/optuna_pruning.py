"""Search parameters with Optuna, and give up on poor trials after a few rounds."""

import optuna
from sklearn.datasets import make_friedman1

from gpuboost import GPUBoostRegressor
from gpuboost.integration import OptunaPruningCallback

X, y = make_friedman1(1000, noise=1.0, random_state=0)


def objective(trial: optuna.Trial) -> float:
    model = GPUBoostRegressor(
        n_estimators=40,
        max_depth=trial.suggest_int("max_depth", 1, 4),
        learning_rate=trial.suggest_float("learning_rate", 0.02, 0.5, log=True),
        early_stopping_rounds=5,
        validation_fraction=0.2,  # The same rows in every trial.
        callbacks=[OptunaPruningCallback(trial, "validation_0-rmse")],
    )
    return model.fit(X, y).best_score


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    direction="minimize",
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=5),
)
study.optimize(objective, n_trials=10)

pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"Pruned {len(pruned)} of {len(study.trials)} trials")
print(f"Best RMSE: {study.best_value:.3f} with {study.best_params}")
