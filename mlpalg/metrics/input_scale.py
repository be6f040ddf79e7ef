"""Detecting rows that lack the scaling that a network was trained with.

Large inputs alone are no evidence: a network trained on unscaled rows has weights of the same size. So the inputs must
be far outside the range that the first layer suggests, and scaling them must improve the score.
"""

import math
from collections.abc import Sequence

import numpy as np

from mlpalg.errors import NetworkError
from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense
from mlpalg.metrics.results import ClassificationFigures, HeadFigures
from mlpalg.metrics.scorers import HeadBatch
from mlpalg.metrics.targets import LabelledHead
from mlpalg.model.input_analysis import find_first_layers
from mlpalg.model.network import Network

_MAX_SAMPLE_ROW_COUNT, _MIN_SAMPLE_ROW_COUNT = 512, 20
_MAX_SAMPLE_VALUE_COUNT = 1 << 22
_RATIO_ROW_COUNT = 64
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_MIN_MAGNITUDE_RATIO = 2.0
_MIN_TARGET_HINT_QUALITY = 0.25  # with R² below 0, a squared correlation of 0.5
_MIN_IMPROVEMENT = 0.1  # in addition to the sampling error


class InputScaleMonitor:
    """Keeps an evenly spread sample of the rows, with the values that each head should give for them."""

    def __init__(self) -> None:
        self._row_count = 0
        self._sample: list[np.ndarray] = []  # each row's priority, the rows, and an array for each head

    def update(self, rows: Floats, batches: Sequence[HeadBatch]) -> None:
        # Unlike a fixed stride, this low-discrepancy sequence does not alias with periodic labels.
        positions = np.arange(self._row_count, self._row_count + len(rows)) * _GOLDEN_RATIO
        priorities = positions - np.floor(positions)
        self._row_count += len(rows)
        rate = min(_MAX_SAMPLE_ROW_COUNT, _MAX_SAMPLE_VALUE_COUNT // rows.shape[1]) / self._row_count
        selected = np.flatnonzero(priorities < rate)
        sample = [array[selected] for array in (priorities, rows, *(batch.expected for batch in batches))]
        if self._sample:
            is_kept = self._sample[0] < rate
            sample = [np.concatenate([old[is_kept], new]) for old, new in zip(self._sample, sample, strict=True)]
        self._sample = sample

    @np.errstate(all="ignore")
    def list_notes(self, heads: Sequence[LabelledHead], figures: Sequence[HeadFigures]) -> list[str]:
        """Return a note if the rows appear to be unscaled."""
        _, rows, *expected = self._sample
        if len(rows) < _MIN_SAMPLE_ROW_COUNT or min(map(_get_quality, figures)) > 1 - _MIN_IMPROVEMENT:
            return []
        rows, network = rows.astype(np.float64), heads[0].network
        is_worse_than_mean = network.task == "regression" and figures[0].primary < 0
        if is_worse_than_mean and _measure_head_quality(network, rows, expected[0]) > _MIN_TARGET_HINT_QUALITY:
            return [
                "R² is negative, but the outputs correlate with the labels, so the target may have been transformed. "
                "Undo that with `preprocess(target=STEP)` or `preprocess(target_formula=FORMULA)`"
            ]
        ratio = _compute_magnitude_ratio(network, rows[:: 1 + len(rows) // _RATIO_ROW_COUNT])
        if not ratio > _MIN_MAGNITUDE_RATIO:
            return []

        def measure_quality(inputs: Floats) -> float:
            pairs = zip(heads, expected, strict=True)
            return float(np.mean([_measure_head_quality(head.network, inputs, values) for head, values in pairs]))

        qualities = {name: measure_quality(scaled) for name, scaled in _scale_rows(rows).items()}
        best = max(qualities, key=qualities.__getitem__)
        if not qualities[best] > measure_quality(rows) + _MIN_IMPROVEMENT + 1 / math.sqrt(len(rows)):
            return []
        return [
            f"the inputs are {ratio:,.0f} times as large as the first layer of {network.title} suggests, and scaling "
            "them improves the score. Add its scaler with `preprocess()`, or rebuild that from the training rows "
            f'with `preprocess(fit=DATA, scale="{best}")`'
        ]


def _get_quality(figures: HeadFigures) -> float:
    """Return a figure that is near 1 only for a good fit. On skewed classes, the accuracy is not one."""
    return figures.balanced_accuracy if isinstance(figures, ClassificationFigures) else figures.primary


def _compute_magnitude_ratio(network: Network, rows: Floats) -> float:
    """Return the RMS of the first layers' pre-activations, relative to that for standard normal inputs."""
    observed = reference = 0.0
    for layer, columns, offset, scale in find_first_layers(network):
        if isinstance(layer, Dense):
            kernel, bias = layer.kernel.astype(np.float64), layer.bias.astype(np.float64)
            observed += np.square((rows[:, columns] - offset) / scale @ kernel + bias).sum() / len(rows)
            reference += np.square(kernel).sum() + np.square(bias).sum()
    return math.sqrt(observed / reference) if reference else 0.0


def _scale_rows(rows: Floats) -> dict[str, Floats]:
    """Return the rows under each `scale=` of `preprocess`."""
    deviations, ranges = rows.std(axis=0), np.ptp(rows, axis=0)
    return {
        "standard": (rows - rows.mean(axis=0)) / np.where(ranges > 0, deviations, 1),
        "min-max": (rows - rows.min(axis=0)) / np.where(ranges > 0, ranges, 1),
    }


def _measure_head_quality(network: Network, rows: Floats, expected: np.ndarray) -> float:
    """Return the balanced accuracy, or for a regression the mean of R² and the squared correlation."""
    try:
        actual = network(rows) if network.task == "regression" else network.decide(rows)
    except NetworkError:  # rescaled rows can leave a layer's domain
        return 0.0
    if network.task != "regression":
        supports = np.bincount(expected.ravel())
        hits = np.bincount(expected.ravel(), (actual == expected).ravel())
        recalls = hits[supports > 0] / supports[supports > 0]
        return float(recalls.mean())
    # The correlation still shows an improvement if the targets were scaled too.
    covariance = ((actual - actual.mean(axis=0)) * (expected - expected.mean(axis=0))).mean(axis=0)
    squared_correlation = np.square(covariance) / (actual.var(axis=0) * expected.var(axis=0))
    r2 = 1 - np.square(actual - expected).mean(axis=0) / expected.var(axis=0)
    return float(np.nan_to_num([squared_correlation, r2]).clip(0, 1).mean())
