"""Limits on the figures of a score, and on how far they may fall behind those of a baseline."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mlpalg.cells import normalize_label
from mlpalg.errors import MlpalgError, format_count, format_list
from mlpalg.metrics.figures import FIGURES, FigureSelector, format_distinct, format_figure
from mlpalg.metrics.results import ClassFigures, ClassificationFigures, DecisionFigures, HeadFigures, TargetFigures
from mlpalg.model.labels import parse_boolean, parse_booleans

type Limits = float | Mapping[str, float] | Sequence[tuple[str, float]] | None
type ThresholdKind = Literal["minimum", "maximum", "max_drop"]

_DROP_TOLERANCE = 1e-9  # relative: 0.95 − 0.94 exceeds 0.01 in floating point


class Threshold(NamedTuple):
    kind: ThresholdKind
    selector: FigureSelector
    limit: float


class Check(NamedTuple):
    """The verdict on the one figure that `selector` names."""

    name: str
    passed: bool
    message: str
    selector: FigureSelector
    kind: ThresholdKind
    value: float | None
    limit: float


class _SelectedFigure(NamedTuple):
    selector: FigureSelector
    value: float | None
    head: HeadFigures


@dataclass(frozen=True)
class MetricThresholds:
    thresholds: tuple[Threshold, ...] = ()

    @classmethod
    def from_limits(cls, minimum: Limits = None, maximum: Limits = None, max_drop: Limits = None) -> MetricThresholds:
        """Parse limits: a number for the primary figure, or a number for each [HEAD.]METRIC[:CLASS]."""
        return cls((*_parse("minimum", minimum), *_parse("maximum", maximum), *_parse("max_drop", max_drop)))

    @property
    def figure_names(self) -> set[str]:
        return {threshold.selector.figure for threshold in self.thresholds if threshold.selector.figure}

    def check_figures(self, heads: Sequence[HeadFigures], baseline: Sequence[HeadFigures] = ()) -> tuple[Check, ...]:
        """Return a check for each figure that a threshold selects.

        `baseline` has a counterpart for each head. Without a `max_drop`, its primary figures must not be better.
        """
        thresholds = list(self.thresholds)
        if baseline and all(threshold.kind != "max_drop" for threshold in thresholds):
            thresholds.append(Threshold("max_drop", FigureSelector(), 0.0))
        checks = []
        for threshold in thresholds:
            for selected in _select_figures(heads, threshold.selector):
                if threshold.kind == "max_drop":
                    checks.append(_check_drop(threshold, selected, baseline[heads.index(selected.head)]))
                else:
                    checks.append(_check_limit(threshold, selected))
        return tuple(checks)


def _parse(kind: ThresholdKind, limits: Limits) -> Iterator[Threshold]:
    if limits is None:
        return
    if isinstance(limits, Mapping):
        limits = list(limits.items())
    pairs = limits if isinstance(limits, Iterable) else [("", limits)]
    for text, limit in pairs:
        selector = FigureSelector.parse(text)
        figure = FIGURES[selector.figure or "r2"]  # of the two primary figures, R² has the wider range
        low, high = (0, figure.high - figure.low) if kind == "max_drop" else (figure.low, figure.high)
        if not (math.isfinite(limit) and low <= limit <= high):
            subject = text or "accuracy or R²"
            bounds = [
                f"{word} {bound}" for word, bound in (("at least", low), ("at most", high)) if math.isfinite(bound)
            ]
            raise MlpalgError(f"`{kind}=` for {subject} must be finite and {' and '.join(bounds)}, not {limit:.15g}")
        yield Threshold(kind, selector, float(limit))


def _select_figures(heads: Sequence[HeadFigures], selector: FigureSelector) -> list[_SelectedFigure]:
    candidates = [head for head in heads if selector.head in (None, head.name)]
    if not candidates:
        names = format_list([head.name for head in heads if head.name]) or "none, because there is only one"
        raise MlpalgError(f"cannot check {selector}: there is no head {selector.head!r}; the head names are: {names}")
    if selected := [each for head in candidates for each in _select_head_figures(head, selector)]:
        return selected
    available = dict.fromkeys(name for head in candidates for name in head.get_figures())
    available |= dict.fromkeys(f"{name}:NAME" for head in candidates for name in head.members[0]._fields[1:])
    classes = format_list([name for head in candidates for name in head.classes])
    raise MlpalgError(
        f"cannot check {selector}: the metrics are {', '.join(available)}, where NAME is one of {classes}"
    )


def _select_head_figures(head: HeadFigures, selector: FigureSelector) -> list[_SelectedFigure]:
    """A per-class figure without a class selects every class that occurs in the labels."""
    figure, figures = selector.figure or head.figure_names[0], head.get_figures()
    if selector.member is None and figure in figures:
        return [_SelectedFigure(FigureSelector(head.name, figure), figures[figure], head)]
    if figure not in head.members[0]._fields:
        return []
    if selector.member is None:
        members = [each for each in head.members if isinstance(each, TargetFigures) or each.support]
    else:
        members = _find_members(head, selector.member)
    return [
        _SelectedFigure(FigureSelector(head.name, figure, each.name), getattr(each, figure), head) for each in members
    ]


def _find_members(head: HeadFigures, name: str) -> list[ClassFigures | TargetFigures]:
    """Match as written, else in any case or number format, else as a label of a class, else as a Boolean."""
    label = normalize_label(name)
    members = [each for each in head.members if each.name == name]
    members = members or [each for each in head.members if normalize_label(each.name).casefold() == label.casefold()]
    if members or not isinstance(head, ClassificationFigures):
        return members
    if label in head.class_by_label:
        return [head.members[head.class_by_label[label]]]
    is_boolean = head.task == "binary" and parse_booleans(head.classes)
    return [each for each in head.members if is_boolean and parse_boolean(each.name) == parse_boolean(label)]


def _check_limit(threshold: Threshold, selected: _SelectedFigure) -> Check:
    (kind, _, limit), (selector, value, head) = threshold, selected
    is_minimum = kind == "minimum"
    name = f"{selector} is {'at least' if is_minimum else 'at most'} {limit:.15g}"
    if value is None:
        return Check(name, False, f"{selector} is undefined on these rows", selector, kind, None, limit)
    passed = value >= limit if is_minimum else value <= limit
    subject, shortfall = f"{selector} {format_figure(value, limit)}", format_figure(abs(value - limit))
    if isinstance(head, DecisionFigures) and selector.figure == "accuracy":
        subject += f" ({head.correct:,} of {head.total:,})"
        shortfall += f", or {format_count(_count_missing_rows(head, limit), 'row')}" if is_minimum else ""
    bound = f"the {kind} {limit:.15g}"
    verdict = f"meets {bound}" if passed else f"is {'under' if is_minimum else 'over'} {bound} by {shortfall}"
    return Check(name, passed, f"{subject} {verdict}", selector, kind, value, limit)


def _count_missing_rows(head: DecisionFigures, minimum: float) -> int:
    required_count = bisect_left(range(head.total), minimum, key=lambda count: count / head.total)
    return required_count - head.correct


def _check_drop(threshold: Threshold, selected: _SelectedFigure, baseline: HeadFigures) -> Check:
    (kind, _, limit), (selector, value, _) = threshold, selected
    is_loss = FIGURES[str(selector.figure)].is_loss
    name = f"{selector} {'rises' if is_loss else 'drops'} by at most {limit:.15g}"
    counterparts = _select_head_figures(baseline, selector)
    if not counterparts:
        raise MlpalgError(f"cannot compare {selector}: the baseline, a {baseline.task} network, has no such metric")
    if value is None or (old := counterparts[0].value) is None:
        message = f"{selector} of the {'network' if value is None else 'baseline'} is undefined on these rows"
        return Check(name, False, message, selector, kind, value, limit)
    drop = value - old if is_loss else old - value
    passed = drop <= limit * (1 + _DROP_TOLERANCE)
    change = f"from the baseline's {format_distinct(old, value)} to {format_distinct(value, old)}"
    if passed:
        return Check(name, True, f"{selector} went {change}", selector, kind, value, limit)
    excess = f"which is {format_figure(drop - limit)} more than the {limit:.15g} allowed"
    message = f"{selector} {'rose' if is_loss else 'dropped'} by {format_figure(drop, limit)}, {change}, {excess}"
    return Check(name, False, message, selector, kind, value, limit)
