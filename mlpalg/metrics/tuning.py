"""Choosing a decision threshold or a temperature on labelled rows, and storing it in the network."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from mlpalg.data.options import TableOptions
from mlpalg.errors import MlpalgError, OperandError
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.output_analysis import sums_to_one
from mlpalg.metrics.batches import open_rows
from mlpalg.metrics.scoring import list_positive_labels
from mlpalg.metrics.targets import LabelledHead, TargetEncoder, assign_labels
from mlpalg.metrics.temperature import TemperatureFit, fit_temperature
from mlpalg.metrics.threshold_search import Goal, ThresholdFit, find_threshold
from mlpalg.model.label_mapping import list_output_names
from mlpalg.model.network import Network
from mlpalg.transforms.logit_scaling import compute_logit, divide_logits, shift_logits
from mlpalg.transforms.operands import check_operands

_CERTAIN_LOG_ODDS = 69.0  # what `build_logit` gives for a probability of exactly 1


class TuningReport[Fit](NamedTuple):
    """The fit for each head or label, by name, and what the table reader assumed. A lone fit has the name ""."""

    fits: dict[str, Fit]
    notes: tuple[str, ...]


class _ScoredHead(NamedTuple):
    """The log-odds of a head, rows × outputs, and 1 where an output's class or label is true, else 0."""

    head: LabelledHead
    log_odds: Floats
    truth: Integers


def threshold(
    network: Network,
    x: Any = None,
    y: Any = None,
    *,
    value: float | None = None,
    recall: float | None = None,
    precision: float | None = None,
    maximize: Literal["f1", "accuracy", "balanced_accuracy"] | None = None,
    positive: object = None,
    report: Callable[[TuningReport[ThresholdFit]], None] | None = None,
    **table_options: Any,
) -> Network:
    """Return the network with its logit shifted, so that it outputs 0.5 at the chosen threshold.

    Give exactly one of `value`, the old probability that becomes 0.5; `recall`, for the highest threshold that reaches
    it; `precision`, for the lowest that does; and `maximize`. The last three need labelled rows, as for `accuracy`, and
    choose a threshold for each label of a multilabel head. If no threshold reaches `precision`, raise CheckError.
    """
    check_operands([network], "set the threshold of")
    goal = Goal(None if value is None else compute_logit(value), recall, precision, maximize)
    has_threshold = list(map(_has_threshold, network.head_networks))
    if not any(has_threshold):
        network.head_networks[0].require_probabilities()
        raise OperandError(f"{network.title} decides by argmax, not by a threshold. Select a class with `component()`")
    if x is None:
        if value is None:
            raise MlpalgError("`recall=`, `precision=` and `maximize=` need labelled rows")
        return shift_logits(network, [goal.logit if flag else None for flag in has_threshold], f"value={value:g}")
    scored_heads, notes = _score_heads(network, x, y, positive, TableOptions(**table_options))
    scored_heads = [scored for scored in scored_heads if _has_threshold(scored.head.network)]
    fits_by_head = {scored.head.name: _fit_thresholds(scored, goal) for scored in scored_heads}
    if not fits_by_head:
        raise OperandError(f"the labels belong to no binary or multilabel head of {network.title}")
    fits = {name: fit for head_fits in fits_by_head.values() for name, fit in head_fits.items()}
    if report:
        report(TuningReport(fits, notes))
    logits = {name: [fit.logit for fit in head_fits.values()] for name, head_fits in fits_by_head.items()}
    values = ",".join(f"{fit.value:.4g}" for fit in fits.values())
    return shift_logits(network, _order_by_head(network, logits), f"value={values}")


def _has_threshold(network: Network) -> bool:
    return network.task in ("binary", "multilabel")


def _fit_thresholds(scored: _ScoredHead, goal: Goal) -> dict[str, ThresholdFit]:
    """Return a fit for each label of a multilabel head, or for the positive class of a binary head, by name."""
    head, log_odds, truth = scored
    if head.network.is_yes_no:
        return {head.name or "": find_threshold(log_odds[:, -1], truth[:, -1], goal)}
    prefix = f"{head.name}." if head.name else ""
    return {
        prefix + name: find_threshold(log_odds[:, index], truth[:, index], goal)
        for index, name in enumerate(list_output_names(head.network.head))
    }


def calibrate(
    network: Network,
    x: Any = None,
    y: Any = None,
    *,
    temperature: float | None = None,
    positive: object = None,
    report: Callable[[TuningReport[TemperatureFit]], None] | None = None,
    **table_options: Any,
) -> Network:
    """Return the network with its logits divided by a temperature. No decision changes.

    Give either `temperature`, or labelled rows as for `accuracy`, on which each head gets the temperature that
    minimizes its log loss.
    """
    check_operands([network], "calibrate")
    if (x is None) == (temperature is None):
        raise MlpalgError("give either labelled rows or `temperature=`")
    has_logits = [part.probabilities is not None for part in network.head_networks]
    if not any(has_logits):
        network.head_networks[0].require_probabilities()
    if x is None:
        return divide_logits(network, [temperature if flag else None for flag in has_logits])
    scored_heads, notes = _score_heads(network, x, y, positive, TableOptions(**table_options))
    fits = {}
    for head, log_odds, truth in scored_heads:
        is_distribution = head.network.task != "multilabel" and sums_to_one(head.network.require_probabilities())
        fits[head.name] = fit_temperature(log_odds, truth, is_distribution)
    if report:
        report(TuningReport({name or "": fit for name, fit in fits.items()}, notes))
    return divide_logits(network, _order_by_head(network, {name: fit.temperature for name, fit in fits.items()}))


def _order_by_head[Value](network: Network, by_name: dict[str | None, Value]) -> list[Value | None]:
    return [by_name.get(head.name if len(network.heads) > 1 else None) for head in network.heads]


def _score_heads(
    network: Network, x: Any, y: Any, positive: object, options: TableOptions
) -> tuple[list[_ScoredHead], tuple[str, ...]]:
    """Return the log-odds and labels of each head that has probabilities and label columns, and the reader's notes."""
    encoders: dict[LabelledHead, TargetEncoder] = {}
    batches: list[list[_ScoredHead]] = []
    with open_rows([network], x, y, options, "required") as stream:
        for batch in stream.read_batches():
            assert batch.labels is not None
            if not batches:
                heads = assign_labels(network, batch.labels, is_classifier=positive is not None)
                encoders = _create_encoders(heads, list_positive_labels(positive))
            batches.append([])
            for head, encoder in encoders.items():
                truth = _expand_classes(encoder.encode(head.select_columns(batch.labels)), head.network.outputs)
                batches[-1].append(_ScoredHead(head, head.network.log_odds(batch.xs[0]), truth))
    for encoder in encoders.values():
        encoder.check_labels()
    return [_concatenate_batches(parts) for parts in zip(*batches, strict=True)], stream.notes


def _create_encoders(heads: Sequence[LabelledHead], positive: Sequence[str]) -> dict[LabelledHead, TargetEncoder]:
    classifiers = [head for head in heads if head.network.probabilities is not None]
    if not classifiers:
        heads[0].network.require_probabilities()
    return {head: TargetEncoder(head, positive) for head in classifiers}


def _expand_classes(targets: Integers, width: int) -> Integers:
    """Return multilabel targets as they are, and class indices as one-hot rows. A single output stands for class 1."""
    if targets.ndim == 2:
        return targets
    classes = np.arange(width) if width > 1 else 1
    return (targets[:, None] == classes).astype(np.int8)


def _concatenate_batches(parts: Sequence[_ScoredHead]) -> _ScoredHead:
    heads, log_odds, truth = zip(*parts, strict=True)
    finite_log_odds = np.nan_to_num(np.concatenate(log_odds), posinf=_CERTAIN_LOG_ODDS, neginf=-_CERTAIN_LOG_ODDS)
    return _ScoredHead(heads[0], finite_log_odds, np.concatenate(truth))
