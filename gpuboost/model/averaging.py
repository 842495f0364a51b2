"""The mean of several models as one ordinary model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.model.forest import Forest
from gpuboost.model.model import Linear, Model


def average_models(models: Sequence[Model]) -> Model:
    """Return the model whose margin is the mean of theirs. They share columns and parameters.

    Its rounds are theirs in turn: each one's first, then each one's second, and so on.
    """
    intercept = np.mean([model.intercept for model in models], axis=0)
    mean = replace(models[0], intercept=intercept)
    linears = [model.linear for model in models if model.linear is not None]
    if linears:
        weights = np.mean([linear.weights for linear in linears], axis=0)
        bias = np.mean([linear.bias for linear in linears], axis=0)
        return replace(mean, linear=Linear(weights, bias, max(each.n_rounds for each in linears)))
    joined = Forest.join([model.forest for model in models])
    ages = np.concatenate([np.arange(model.n_rounds) for model in models])
    forest = joined.select_rounds(np.argsort(ages, kind="stable"))
    return replace(mean, forest=replace(forest, value=forest.value / len(models)))
