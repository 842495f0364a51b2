"""Splits of categorical features. Twin: kernels/categories.cu.

There are three rules. By default a split's gain counts less what noise alone would gain, as
docs/algorithm.md explains. `max_cat_to_onehot` or `max_cat_threshold` selects XGBoost's rule. A
feature with a monotone constraint is cut in its own order.

Sums are complex g + hi in real units, (n_channels, nodes, features, codes). A rule returns each
node's score for each feature, and which codes that split sends right.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpuboost.backends.gain import leaf_weight, split_scores, sum_channels
from gpuboost.backends.state import Cuts, Rules

_SIGNAL_UNIT = 2.0**12  # A cell's gain is summed in whole parts of the noise, so in any order.
_LARGEST_SIGNAL = 2.0**24
_FINEST_OCTAVE, _OCTAVES = -9, 16  # Of a step's square over the typical one's.

Found = tuple[np.ndarray, np.ndarray]  # float64 (nodes, features); bool (nodes, features, codes)


@dataclass(frozen=True)
class Nodes:
    """What the rules need to know of some nodes, each (n_channels or leaf_size, nodes, 1, 1)."""

    rules: Rules
    total: np.ndarray
    squares: np.ndarray  # Σg² + (rows)i
    weights: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]
    own_score: np.ndarray  # (nodes, 1)

    def best(
        self, left: np.ndarray, direction: np.ndarray | int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first best of the candidates along the last axis: its score and place."""
        sums, total = (left.real.copy(), left.imag.copy()), (self.total.real, self.total.imag)
        scores = split_scores(np, self.rules, sums, total, self.bounds, direction)
        place = scores.argmax(axis=-1)[..., None]
        return np.take_along_axis(scores, place, -1)[..., 0], place


@dataclass(frozen=True)
class Group:
    """Features that are searched together."""

    features: np.ndarray
    cells: np.ndarray  # (features, codes): places in a histogram.
    is_padding: np.ndarray | None
    is_ordered: bool


@lru_cache(maxsize=4)
def groups_of(bins: Cuts, chosen: bytes, directions: bytes, may_pad: bool) -> list[Group]:
    features = np.flatnonzero(np.frombuffer(chosen, bool) & bins.categorical)
    is_ordered = np.frombuffer(directions or bytes(bins.n_features), np.int8)[features] != 0
    n_codes = bins.n_codes[features]
    kinds = np.where(may_pad & ~is_ordered, np.frexp(np.maximum(n_codes - 1, 7))[1], n_codes)
    kinds = 2 * kinds + is_ordered
    groups = []
    for kind in np.unique(kinds):
        own, sizes = features[kinds == kind], n_codes[kinds == kind, None]
        codes = np.arange(sizes.max())
        cells = bins.offsets[own, None] + np.minimum(codes, sizes - 1)
        # Under the default rule the last code, for unknown categories, takes no part.
        is_padding = codes >= sizes - 1 if may_pad and not kind % 2 else None
        groups.append(Group(own, cells, is_padding, bool(kind % 2)))
    return groups


def _first_in(order: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return whether each item is among the first `count` of its order."""
    chosen = np.empty(order.shape, bool)
    np.put_along_axis(chosen, order, np.arange(order.shape[-1]) < count, -1)
    return chosen


def split_in_order(nodes: Nodes, cells: np.ndarray, directions: np.ndarray) -> Found:
    through = cells[..., :-1].cumsum(axis=-1)
    left = np.concatenate([through - cells[..., :1], through], axis=-1)
    score, place = nodes.best(left, directions[:, None])
    missing_left, last_left = np.divmod(place, through.shape[-1])
    right = np.arange(cells.shape[-1]) > last_left
    right[..., :1], right[..., -1] = missing_left == 0, False
    return score, right


def split_as_xgboost(nodes: Nodes, cells: np.ndarray) -> Found:
    rules, categories = nodes.rules, cells[..., 1:-1]
    count, right = categories.shape[-1], np.zeros(cells.shape[1:], bool)
    steps = min(count, rules.max_cat_threshold) - 1
    if 0 < count < rules.max_cat_to_onehot:
        rest = nodes.total - categories
        left = np.stack([rest, rest - cells[..., :1]], axis=-1)
        score, place = nodes.best(left.reshape(*rest.shape[:-1], -1))
        right[..., :1], right[..., 1:-1] = place % 2, np.arange(count) == place // 2
        return score, right
    if steps < 1:
        return np.full(right.shape[:2], -np.inf), right
    sums = categories[: rules.leaf_size]
    keys = leaf_weight(np, rules, sums.real, sums.imag)
    keys = keys[0] if rules.leaf_size == 1 else sum_channels(keys * nodes.weights)
    order = np.argsort(keys, axis=-1, kind="stable")
    ordered = np.take_along_axis(categories, order[None], -1)
    # The lightest categories go right; then the heaviest go left, where unknown ones always go.
    first, last = ordered[..., :steps].cumsum(-1), ordered[..., ::-1][..., :steps].cumsum(-1)
    score, place = nodes.best(np.concatenate([nodes.total - first, last + cells[..., -1:]], -1))
    right[..., :1] = place >= steps
    right[..., 1:-1] = _first_in(
        order, np.where(place < steps, place + 1, count - 1 + steps - place)
    )
    return score, right


def _noise(nodes: Nodes) -> np.ndarray:
    """Return var(g) / mean(h), (nodes, 1): what a split chosen blindly gains on average."""
    outputs = nodes.rules.leaf_size
    total, squares = nodes.total[:outputs, ..., 0], nodes.squares[:outputs, ..., 0]
    rows, mass = np.maximum(squares.imag, 2), np.where(total.imag > 0, total.imag, np.inf)
    spread = np.maximum(rows * squares.real - total.real * total.real, 0)
    return sum_channels(spread / ((rows - 1) * mass))


def _ranks(steps: np.ndarray, per_typical: np.ndarray) -> np.ndarray:
    """Put steps in 32 rising ranks, by sign and by size, which spares a GPU from sorting them."""
    octave = ((steps * steps * per_typical).view(np.int64) >> 52) - 1022 - _FINEST_OCTAVE
    octave = octave.clip(0, _OCTAVES - 1)
    return np.where(steps < 0, _OCTAVES - 1 - octave, _OCTAVES + octave).astype(np.int8)


def split_less_noise(nodes: Nodes, cells: np.ndarray) -> Found:
    """Missing counts as a category. One against the rest comes first, and then a partition."""

    def discounted(
        score: np.ndarray, share: np.ndarray | float, toll: np.ndarray | float
    ) -> np.ndarray:
        gain = share * np.maximum(score - nodes.own_score, 0) - toll
        return np.where(gain > 0, nodes.own_score + gain, -np.inf)

    rules, noise, has_rows = nodes.rules, _noise(nodes), cells.any(axis=0)
    count = has_rows.sum(axis=-1)
    freedom = np.maximum(count - 1, 1)
    alone_score, alone = nodes.best(nodes.total - cells)
    # Rounding the logarithm hides the last bit, in which libraries differ.
    score = discounted(alone_score, 1.0, noise * np.log(freedom).astype(np.float32))
    right = np.arange(cells.shape[-1]) == alone

    total, own = nodes.total[: rules.leaf_size], cells[: rules.leaf_size]
    excess = own.real - total.real / np.where(total.imag > 0, total.imag, np.inf) * own.imag
    hessians = np.where(own.imag > 0, own.imag, np.inf)
    gains = sum_channels(excess * excess / hessians)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        parts = np.where(gains > 0, np.minimum(gains * (1 / noise[..., None]), _LARGEST_SIGNAL), 0)
        spread = np.rint(parts * _SIGNAL_UNIT).sum(axis=-1) / _SIGNAL_UNIT
        signal = np.where(count >= 4, np.maximum(1 - freedom / spread, 0), 0)
    if not signal.any():
        return score, right

    lead = np.ones((rules.leaf_size, 1, 1, 1))
    if rules.leaf_size > 1:  # Outputs count as they do in the category that stands out most.
        lead = np.where(
            alone_score[..., None] > -np.inf, np.take_along_axis(excess, alone[None], -1), 1
        )
    steps = sum_channels(excess / (hessians + rules.reg_lambda) * lead)
    is_ranked = cells.shape[-1] > 2 * _OCTAVES
    if is_ranked:
        typical = (spread * noise)[..., None] * sum_channels(lead * lead) * rules.leaf_size
        steps = _ranks(steps, sum_channels(total.imag) / np.maximum(typical, 2.0**-500))
    order = np.argsort(steps, axis=-1, kind="stable")
    apart = np.take_along_axis(cells, order[None], -1).cumsum(axis=-1)
    if is_ranked:  # A split inside a rank is made empty, which rules it out.
        apart[..., :-1] *= np.diff(np.take_along_axis(steps, order, -1)) > 0
    prefix_score, last = nodes.best(nodes.total - apart)
    prefix_score = discounted(prefix_score, signal * signal, 0.0)
    is_better = prefix_score > score
    right = np.where(is_better[..., None], _first_in(order, last + 1), right)
    return np.maximum(score, prefix_score), right
