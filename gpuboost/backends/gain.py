"""Leaf weights and split scores, as array code for any namespace. Twin: kernels/gain.cuh.

Sums are float64 in real units, with channels on the first axis. The order of operations is the
kernel's, so both give the same bits.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.state import Array, Rules

_LEAST_POSITIVE = float(np.finfo(np.float64).tiny)


def _shrunk(xp: Any, rules: Rules, g: Array) -> Array:
    if not rules.reg_alpha:
        return g
    return g - xp.minimum(xp.maximum(g, -rules.reg_alpha), rules.reg_alpha)


def leaf_weight(xp: Any, rules: Rules, g: Array, h: Array) -> Array:
    """Return −T / (H + λ), clipped to `max_delta_step`; 0 where there is no hessian."""
    weight = xp.where(h > 0, -_shrunk(xp, rules, g) / xp.where(h > 0, h + rules.reg_lambda, 1), 0)
    if rules.max_delta_step:
        weight = xp.minimum(xp.maximum(weight, -rules.max_delta_step), rules.max_delta_step)
    return weight


def plain_score(xp: Any, rules: Rules, g: Array, h: Array) -> Array:
    """Return T² / (H + λ): twice the fall in loss at the best unconstrained weight."""
    shrunk = _shrunk(xp, rules, g)
    return shrunk * shrunk / (h + rules.reg_lambda)


def score_at(xp: Any, rules: Rules, g: Array, h: Array, weight: Array) -> Array:
    """Return twice the fall in loss at a given weight."""
    quadratic = (h + rules.reg_lambda) * weight * weight
    return -(2 * g * weight + quadratic + 2 * rules.reg_alpha * xp.abs(weight))


def node_score(xp: Any, rules: Rules, g: Array, h: Array, weights: Array) -> Array:
    """Return the score of nodes left whole, from their (leaf_size, ...)."""
    if rules.is_plain:
        return plain_score(xp, rules, g, h)[0]
    return sum_channels(score_at(xp, rules, g, h, weights))


def child_weights(
    xp: Any,
    rules: Rules,
    left: tuple[Array, Array],
    right: tuple[Array, Array],
    bounds: tuple[Array, Array],
    direction: Array,
) -> tuple[Array, Array, Array]:
    """Return both children's weights from their (g, h), and where they break `direction`.

    An output of a vector leaf that breaks it gets one pooled weight for both children.
    """

    def bounded(weight: Array) -> Array:
        return xp.minimum(xp.maximum(weight, bounds[0]), bounds[1])

    left_weight, right_weight = leaf_weight(xp, rules, *left), leaf_weight(xp, rules, *right)
    if rules.monotone is None:
        return left_weight, right_weight, xp.zeros(left_weight.shape, bool)
    left_weight, right_weight = bounded(left_weight), bounded(right_weight)
    broken = direction * (right_weight - left_weight) < 0
    if rules.leaf_size > 1:
        doubled = replace(rules, reg_lambda=2 * rules.reg_lambda, reg_alpha=2 * rules.reg_alpha)
        pooled = bounded(leaf_weight(xp, doubled, left[0] + right[0], left[1] + right[1]))
        left_weight = xp.where(broken, pooled, left_weight)
        right_weight = xp.where(broken, pooled, right_weight)
    return left_weight, right_weight, broken


def sum_channels(channels: Array) -> Array:
    """Add along the first axis from first to last, which a library's sum does not promise."""
    total = channels[0]
    for index in range(1, len(channels)):
        total = total + channels[index]
    return total


def least_hessian(rules: Rules) -> float:
    """The least hessian a child may have, summed over its outputs."""
    return max(rules.min_child_weight * rules.leaf_size, _LEAST_POSITIVE)


def split_scores(
    xp: Any,
    rules: Rules,
    left: tuple[Array, Array],
    total: tuple[Array, Array],
    bounds: tuple[Array, Array],
    direction: Array,
) -> Array:
    """Return both children's scores added, or -inf where the split is not allowed.

    `left` and `total` are (g, h), each (n_channels, ...); `bounds` is (lower, upper), each
    (leaf_size, ...); they and `direction` broadcast, and the last two are read only under
    monotone constraints.
    """
    outputs = rules.leaf_size
    right_g, right_h = total[0] - left[0], total[1] - left[1]
    lefts, rights = (left[0][:outputs], left[1][:outputs]), (right_g[:outputs], right_h[:outputs])
    refused = xp.minimum(sum_channels(lefts[1]), sum_channels(rights[1])) < least_hessian(rules)
    if rules.n_channels > outputs:
        refused |= xp.minimum(left[0][outputs], right_g[outputs]) < rules.min_child_samples
    with np.errstate(divide="ignore", invalid="ignore"):  # Only refused splits divide by zero.
        if rules.is_plain:
            scores = plain_score(xp, rules, *lefts)
            scores += plain_score(xp, rules, *rights)
        else:
            *weights, broken = child_weights(xp, rules, lefts, rights, bounds, direction)
            scores = score_at(xp, rules, *lefts, weights[0])
            scores += score_at(xp, rules, *rights, weights[1])
            if outputs == 1:
                refused |= broken[0]
    scores = sum_channels(scores)
    xp.copyto(scores, -np.inf, where=refused)
    return scores
