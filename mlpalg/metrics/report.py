"""The content of an accuracy report, as tables of text. The terminal, Markdown and JUnit each lay them out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlpalg.errors import format_count
from mlpalg.metrics.figures import COUNT_FIGURES, FIGURES, FigureSelector, format_distinct, format_figure
from mlpalg.metrics.results import ClassificationFigures, DecisionFigures, HeadFigures, RegressionFigures
from mlpalg.metrics.score import Score

MAX_SHOWN_ROW_COUNT = 20
_MAX_MATRIX_CLASS_COUNT = 16  # a larger confusion matrix is replaced by a list of the most frequent errors
_LIMIT_TITLES = {"minimum": "Minimum", "maximum": "Maximum", "max_drop": "Maximum drop"}


class Section(NamedTuple):
    """A table of text. `align` has < or > for each column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str


def build_report(scores: Sequence[Score]) -> list[Section]:
    """Return the full report of one score, or a summary of several."""
    if len(scores) == 1:
        return [*build_overview(scores[0]), *build_details(scores[0])]
    sections = [build_summary(scores)]
    for score in scores:
        sections += [each._replace(title=prefix_subject(score, each.title)) for each in build_worse_rows(score)]
    return sections


def prefix_subject(score: Score, text: str) -> str:
    return f"{score.network} on {score.data}: {text}"


def build_summary(scores: Sequence[Score]) -> Section:
    """Return a row for each head of each score, without the columns that are empty."""
    rows = [_build_summary_row(score, head) for score in scores for head in score.heads]
    text_columns = [name for name in ("network", "data", "head") if any(row[name] != "-" for row in rows)]
    titles = [*(figure.title for figure in FIGURES.values()), "95% interval", "baseline", "worse", "better", "check"]
    figure_columns = [title for title in titles if any(row.get(title, "-") != "-" for row in rows)]
    header = [*text_columns, *figure_columns]
    cells = [[row.get(name, "-") for name in header] for row in rows]
    return Section("", header, cells, "<" * len(text_columns) + ">" * len(figure_columns))


def _build_summary_row(score: Score, head: HeadFigures) -> dict[str, str]:
    row = {"network": score.network, "data": score.data, "head": head.name or "-"}
    row |= {FIGURES[name].title: _format_value(score, head, name, value) for name, value in head.get_figures().items()}
    if isinstance(head, DecisionFigures):
        row["95% interval"] = _format_interval(head)
    if score.baseline is not None:
        row["baseline"] = format_distinct(score.baseline.heads[score.heads.index(head)].primary, head.primary)
    if score.changes is not None:
        row |= {"worse": f"{score.changes.worse:,}", "better": f"{score.changes.better:,}"}
    if verdicts := [check.passed for check in score.checks if check.selector.head == head.name]:
        row["check"] = "pass" if all(verdicts) else "FAIL"
    return row


def _format_value(score: Score, head: HeadFigures, figure: str, value: float | None, member: str | None = None) -> str:
    """Format a figure so that rounding does not take it across any of its limits."""
    selector = FigureSelector(head.name, figure, member)
    limits = [check.limit for check in score.checks if check.selector == selector and check.kind != "max_drop"]
    return format_figure(value, *limits)


def build_overview(score: Score) -> list[Section]:
    """Return the figures of each head, one on a line, and then the baseline and the checks."""
    sections = [
        Section(f"Head {head.name}" if head.name else "", (), _list_figure_lines(score, head), "<<<")
        for head in score.heads
    ]
    lines = []
    if score.baseline is not None:
        changes = score.changes and f"rows that got worse: {score.changes.worse:,}; better: {score.changes.better:,}"
        for head, old in zip(score.heads, score.baseline.heads, strict=True):
            lines.append([f"Baseline {head.name or ''}".strip(), format_distinct(old.primary, head.primary), ""])
        lines[-1][2] = changes or ""
    for check in score.checks:
        verdict = "met" if check.passed else "NOT MET"
        lines.append([f"{_LIMIT_TITLES[check.kind]} {check.selector}", f"{check.limit:.15g}", verdict])
    return [*sections, Section("Checks", (), lines, "<<<")] if lines else sections


def _list_figure_lines(score: Score, head: HeadFigures) -> list[list[str]]:
    lines = []
    for name, value in head.get_figures().items():
        if name not in COUNT_FIGURES and (value is not None or name == head.figure_names[0]):
            title = FIGURES[name].title.replace("Top-k", f"Top-{getattr(head, 'top_k', 'k')}")
            lines.append([title, _format_value(score, head, name, value), ""])
    lines[0][2] = _describe_row_counts(head)
    return lines


def _describe_row_counts(head: HeadFigures) -> str:
    rows = format_count(head.total, "row")
    if isinstance(head, DecisionFigures):
        return f"{head.correct:,} of {rows}; 95% interval {_format_interval(head)}"
    return rows


def _format_interval(head: DecisionFigures) -> str:
    return " to ".join(map(format_figure, head.interval))


def build_details(score: Score) -> list[Section]:
    """Return the classes or targets of each head, their confusion, and the rows that got worse."""
    sections = []
    for head in score.heads:
        own = [_build_members(score, head)]
        if isinstance(head, ClassificationFigures):
            own.append(_build_confusion(head))
        sections += [each._replace(title=f"{head.name}: {each.title}") if head.name else each for each in own]
    return [section for section in (*sections, *build_worse_rows(score)) if section.rows]


def _build_members(score: Score, head: HeadFigures) -> Section:
    members, figures = head.members, head.members[0]._fields[1:]
    if isinstance(head, RegressionFigures):
        title, noun, members = "Targets", "target", members if len(members) > 1 else []
    else:
        title, noun = ("Labels", "label") if head.task == "multilabel" else ("Classes", "class")
    if isinstance(head, DecisionFigures) and len(members) > _MAX_MATRIX_CLASS_COUNT:
        members = [each for each in head.per_class if each.f1 is not None]
    rows = [
        [each.name, *(_format_value(score, head, name, getattr(each, name), each.name) for name in figures)]
        for each in members
    ]
    return Section(title, [noun, *(FIGURES[name].title for name in figures)], rows, "<>>>>")


def _build_confusion(head: ClassificationFigures) -> Section:
    names = head.classes
    if len(names) <= _MAX_MATRIX_CLASS_COUNT:
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, head.confusion, strict=True)]
        return Section("Confusion (true class down, decision across)", ["", *names], rows, "<" + ">" * len(names))
    errors = head.cells[head.cells[:, 0] != head.cells[:, 1]]
    most_frequent = errors[(-errors[:, 2]).argsort(kind="stable")[:MAX_SHOWN_ROW_COUNT]]
    rows = [[names[expected], names[decided], f"{count:,}"] for expected, decided, count in most_frequent]
    return Section("Most frequent errors", ["class", "decision", "rows"], rows, "<<>")


def build_worse_rows(score: Score) -> list[Section]:
    """Return a section with the first rows that got worse, or no section if none did."""
    if score.changes is None or not score.changes.worse:
        return []
    shown, count = score.changes.worse_rows[:MAX_SHOWN_ROW_COUNT], score.changes.worse
    title = "Rows that got worse" + (f" (the first {len(shown)} of {count:,})" if count > len(shown) else "")
    rows = [[str(row.line or row.row), row.label, row.decision] for row in shown]
    return [Section(title, ["line" if shown[0].line else "row index", "class", "decision"], rows, "><<")]


def build_json_object(scores: Sequence[Score]) -> dict[str, Any]:
    """Return the keys of the lowest score and, if there are several, all scores under `results`."""
    results = [score.to_dict() for score in scores]
    if len(results) == 1:
        return results[0]
    lowest = min(range(len(scores)), key=scores.__getitem__)
    return results[lowest] | {"passed": all(score.passed for score in scores), "results": results}


def build_score_columns(scores: Sequence[Score]) -> dict[str, list[str]]:
    """Return the unrounded figures of several scores, for a script. A figure that a task lacks is empty."""
    columns = {"network": [score.network for score in scores], "data": [score.data for score in scores]}
    columns["accuracy"] = [repr(float(score)) for score in scores]
    for name in "correct", "total", "balanced_accuracy":
        columns[name] = [str(getattr(score, name, "")) for score in scores]
    return columns
