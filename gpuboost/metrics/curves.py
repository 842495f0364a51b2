"""Scores of the curve that true and false positives trace as a threshold falls.

Weights are whole numbers here, so the curve is exact, and equal scores form one straight step.
A step is (true before, false before, true through, false through).
"""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.collective import SOLO
from gpuboost.metrics.base import Metric
from gpuboost.objectives import queries as facts
from gpuboost.objectives.classification import class_labels
from gpuboost.objectives.links import Formula
from gpuboost.objectives.targets import UNIT_INTERVAL, ZERO_OR_ONE, Domain, Targets

_MOST_GRADES = 64  # Ranking AUC takes a pass over the rows for each.
_SIDES = (1.0, 0.0)  # Marks the channels of positive and of negative mass.


def _all_labels(targets: Targets) -> Array:
    return targets.gather_rows(targets.label)


def _masses(xp: Any, label: Array, weight: Array, side: Array, wanted: float | None) -> Array:
    positive = xp.floor(label * weight + 0.5) if wanted is None else (label == wanted) * weight
    return xp.where(side == 1, positive, weight - positive)


def _weigh(targets: Targets, label: Array, weight: Array | float, wanted: float | None) -> Array:
    """Return (2, n) by row. Positive is the class `wanted`, or else the label's share of a row."""
    return targets.backend.map_rows(_masses, label, weight, targets.per_output(_SIDES), wanted)


class _Threshold:
    """All workers' rows by falling score, for one output."""

    def __init__(self, targets: Targets, scores: Array) -> None:
        self.backend = backend = targets.backend
        scores = targets.gather_rows(scores[None])[0]
        self.order = backend.order_rows(scores, None)
        self.scores = backend.take(scores, self.order)

    def steps(self, masses: Array) -> Array:
        return self.backend.curve_steps(self.scores, self.backend.take(masses, self.order), None)


def _grades_from_top(targets: Targets) -> tuple[Array, int]:
    """Return for each row how many labels of its query are higher, and the most of any row."""
    backend = targets.backend
    queries = targets.derive(facts.read_queries)
    runs = targets.derive(facts.ideal_grades)
    grades = backend.xp.empty(targets.n_rows)
    firsts = runs.take(queries.offsets[:-1]).take(queries.query)
    grades[targets.derive(facts.ideal_order)] = (runs - firsts).astype(np.float64)
    allowed = f"one of at most {_MOST_GRADES} values in its query"
    targets.require("For auc, label", targets.label[0], grades < _MOST_GRADES, allowed)
    return grades, int(backend.to_host(grades.max())) if targets.n_rows else 0


def _grade_masses(xp: Any, grade: Array, side: Array, wanted: float) -> Array:
    return xp.where(
        side == 1, xp.where(grade == wanted, 1.0, 0.0), xp.where(grade > wanted, 1.0, 0.0)
    )


def _last_places(targets: Targets) -> Array:
    return targets.derive(facts.read_queries).offsets[1:] - 1


def _no_areas(targets: Targets) -> Array:
    return targets.backend.xp.zeros(targets.derive(facts.read_queries).count)


def _plus(xp: Any, total: Array, term: Array) -> Array:
    return total + term


def _plus_whole(xp: Any, whole_area: Formula, total: Array, *sides: Array) -> Array:
    return total + whole_area(*sides)


def _query_share(xp: Any, area: Array, whole: Array, weight: Array, side: Array) -> Array:
    return xp.where(whole > 0, weight * xp.where(side == 1, area / whole, 1.0), 0.0)


class _Area(Metric):
    maximize = True
    calls_only_stages = True
    domain = UNIT_INTERVAL
    query_domain: Domain | None
    weighs_classes: bool  # By their prevalence, or else equally.
    step_area: Formula

    @staticmethod
    def whole_area(positives: Array, negatives: Array) -> Array:
        """The area of a perfect order; 0 if a class is absent."""
        raise NotImplementedError

    def check(self, targets: Targets, n_outputs: int) -> None:
        if self.is_multiclass:
            targets.check_labels(self.name, 1, class_labels(n_outputs))
        elif self._is_by_query(targets, n_outputs):
            targets.check_labels(self.name, 1, self.query_domain)
        else:
            super().check(targets, n_outputs)

    @staticmethod
    def _is_by_query(targets: Targets, n_outputs: int) -> bool:
        return targets.info.query_offsets is not None and n_outputs == 1

    def total(self, margin: Array, targets: Targets) -> Array:
        backend = targets.backend
        predictions = self.predictions(backend, margin)
        if self._is_by_query(targets, len(margin)):
            return self._total_by_query(predictions[0], targets)
        targets.derive(self._class_totals, len(margin))
        areas = []
        for output, scores in enumerate(predictions):
            steps = _Threshold(targets, scores).steps(self._output_masses(targets, output))
            areas.append(backend.exact_sum(backend.map_rows(self.step_area, *steps), SOLO))
        return backend.join(areas)

    def _output_masses(self, targets: Targets, output: int) -> Array:
        label, wanted = (0, float(output)) if self.is_multiclass else (output, None)
        return _weigh(targets, targets.derive(_all_labels)[label], targets.whole_weight[0], wanted)

    def _class_totals(self, targets: Targets, n_outputs: int) -> np.ndarray:
        """Return host (2, n_outputs): all positive and all negative mass."""
        backend = targets.backend
        sums = [backend.exact_sum(self._output_masses(targets, k), SOLO) for k in range(n_outputs)]
        return backend.to_host(backend.join(sums)).reshape(-1, 2).T

    def _total_by_query(self, scores: Array, targets: Targets) -> Array:
        """Each grade is held against all lower ones."""
        backend = targets.backend
        queries = targets.derive(facts.read_queries)
        order = facts.order_queries(targets, scores)
        sides = targets.per_output(_SIDES)
        grades, n_passes = targets.derive(_grades_from_top)
        scores = backend.take(scores, order)
        grades = backend.take(grades, order)
        area = whole = targets.derive(_no_areas)
        for grade in range(n_passes):
            masses = backend.map_rows(_grade_masses, grades, sides, float(grade))
            steps = backend.curve_steps(scores, masses, queries)
            areas = facts.sum_queries(targets, backend.map_rows(self.step_area, *steps)[0])
            area = backend.map_rows(_plus, area, areas)
            ends = backend.take(steps[2:], targets.derive(_last_places))
            whole = backend.map_rows(_plus_whole, self.whole_area, whole, *ends)
        weight = targets.derive(facts.query_weights)[0]
        return targets.sum(backend.map_rows(_query_share, area, whole, weight, sides))

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        with np.errstate(invalid="ignore", divide="ignore"):
            if self._is_by_query(targets, targets.cache[self]):
                return float(totals[0] / totals[1])
            positives, negatives = targets.derive(self._class_totals, len(totals))
            wholes = self.whole_area(positives, negatives)
            scores = np.where(wholes > 0, totals / wholes, np.nan)
        if not self.is_multiclass:
            return float(scores.mean())
        is_present = positives > 0
        weights = positives[is_present] if self.weighs_classes else None
        return float(np.average(scores[is_present], weights=weights))


def _roc_step(xp: Any, true_0: Array, false_0: Array, true_1: Array, false_1: Array) -> Array:
    return (false_1 - false_0) * (true_0 + true_1) * 0.5


class RocArea(_Area):
    query_domain = None
    weighs_classes = True
    step_area = staticmethod(_roc_step)

    @staticmethod
    def whole_area(positives: Array, negatives: Array) -> Array:
        return positives * negatives


def _precision_step(xp: Any, true_0: Array, false_0: Array, true_1: Array, false_1: Array) -> Array:
    """The integral of precision over true positives, with both counts growing evenly."""
    found = true_1 - true_0
    before = true_0 + false_0
    added = true_1 + false_1 - before
    precision = found / added
    bend = xp.where(before > 0, (true_0 - precision * before) * xp.log1p(added / before), 0.0)
    return xp.where(found > 0, precision * (found + bend), 0.0)


class PrecisionRecallArea(_Area):
    query_domain = ZERO_OR_ONE
    weighs_classes = False
    step_area = staticmethod(_precision_step)

    @staticmethod
    def whole_area(positives: Array, negatives: Array) -> Array:
        return positives * (negatives > 0)


def _precision_at_step(
    xp: Any, true_0: Array, false_0: Array, true_1: Array, false_1: Array
) -> Array:
    return xp.where(true_1 > true_0, (true_1 - true_0) * true_1 / (true_1 + false_1), 0.0)


class AveragePrecision(PrecisionRecallArea):
    """As in scikit-learn, precision is held at its value after each step."""

    step_area = staticmethod(_precision_at_step)


def _significance(xp: Any, signal: Array, background: Array, factor: float) -> Array:
    signal = signal / factor
    background = background / factor + 10
    excess = (signal + background) * xp.log1p(signal / background) - signal
    return xp.sqrt(2 * xp.maximum(excess, 0.0))


def _selected(xp: Any, before: Array, through: Array, start: Array, stop: Array, n: float) -> Array:
    share = xp.minimum(xp.maximum((n - start) / (stop - start), 0.0), 1.0)
    return xp.where(stop > start, share * (through - before), 0.0)


def _counted_rows(targets: Targets) -> tuple[Array | float, int]:
    weight = targets.whole_weight[0]
    if isinstance(weight, float):
        return 1.0, sum(targets.row_counts)
    counted = (weight > 0).astype(np.float64)
    return counted, int(targets.backend.to_host(counted.sum()))


class MedianSignificance(Metric):
    """Of the top fraction of rows, where ties at the cut count in part; at 0 or 1, the best."""

    maximize = True
    needs_one_output = True
    domain = ZERO_OR_ONE

    def configure(self, suffix: str) -> None:
        self.fraction = self.read_number(
            suffix, Domain("a fraction in [0, 1]", UNIT_INTERVAL.holds)
        )

    def total(self, margin: Array, targets: Targets) -> Array:
        backend = targets.backend
        label = targets.derive(_all_labels)[0]
        threshold = _Threshold(targets, self.predictions(backend, margin)[0])
        weight, factor = targets.whole_weight
        steps = threshold.steps(_weigh(targets, label, weight, None))
        if self.fraction in (0, 1):
            return backend.map_rows(_significance, *steps[2:], factor).max(axis=1)
        counted, count = targets.derive(_counted_rows)
        counts = threshold.steps(_weigh(targets, label, counted, -1.0))  # No row is positive.
        n_top = float(max(int(round(self.fraction * count, 6)), 1))
        chosen = backend.map_rows(_selected, steps[:2], steps[2:], counts[1], counts[3], n_top)
        return backend.map_rows(_significance, *backend.exact_sum(chosen, SOLO)[:, None], factor)[0]

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        return float(totals[0])
