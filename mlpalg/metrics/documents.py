"""An accuracy report in the formats that CI systems show: Markdown for a job summary, and JUnit XML."""

import re
from xml.etree import ElementTree

from mlpalg.escaping import escape_control_characters
from mlpalg.metrics.figures import FigureSelector, format_figure
from mlpalg.metrics.report import Section, build_details, build_overview, build_summary, build_worse_rows
from mlpalg.metrics.score import Score

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# What starts emphasis, code, a link, a cell, a formula, an emoji or a mention. An _ inside a word starts nothing.
_MARKDOWN_SYNTAX = re.compile(r"[<>&\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def format_markdown(*scores: Score) -> str:
    """Return the report of `accuracy --markdown`."""
    parts = ["## Accuracy", _format_markdown_table(build_summary(scores))]
    for score in scores:
        if len(scores) > 1:
            parts.append(f"### {_escape_markdown(score.network)} on {_escape_markdown(score.data)}")
        for check in score.checks:
            parts.append(f"**{'Passed' if check.passed else 'Failed'}:** {_escape_markdown(check.message)}.")
        for section in build_details(score):
            parts += [f"**{_escape_markdown(section.title)}**", _format_markdown_table(section)]
    return "\n\n".join(parts) + "\n"


def _format_markdown_table(section: Section) -> str:
    rule = [":--" if side == "<" else "--:" for side in section.align]
    header, *rows = ([_escape_markdown(cell) for cell in row] for row in (section.header, *section.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), escape_control_characters(text))


def format_junit(*scores: Score) -> str:
    """Return the report of `accuracy --junit`: a suite for each score, a test case for each check, and no times."""
    root = ElementTree.Element("testsuites", name="mlpalg accuracy")
    root.extend(map(_build_suite, scores))
    for element in (root, *root):
        test_count, failure_count = (len(element.findall(f".//{tag}")) for tag in ("testcase", "failure"))
        element.attrib.update(tests=str(test_count), failures=str(failure_count), errors="0", skipped="0")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _build_suite(score: Score) -> ElementTree.Element:
    suite_name = _escape_xml(f"{score.network} on {score.data}")
    suite = ElementTree.Element("testsuite", name=suite_name)
    properties = ElementTree.SubElement(suite, "properties")
    for head in score.heads:
        for figure, value in head.get_figures().items():
            if value is not None:
                name = _escape_xml(str(FigureSelector(head.name, figure)))
                ElementTree.SubElement(properties, "property", name=name, value=str(value))
    primary_name = score.lowest_head.figure_names[0]
    cases = [(check.name, check.passed, _escape_xml(check.message)) for check in score.checks]
    for name, passed, message in cases or [(primary_name, True, f"{primary_name} {format_figure(float(score))}")]:
        case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=_escape_xml(name))
        if passed:
            ElementTree.SubElement(case, "system-out").text = message
        else:
            failure = ElementTree.SubElement(case, "failure", message=message, type="CheckFailed")
            failure.text = "\n\n".join([message, *map(_format_plain_table, build_worse_rows(score))])
    sections = [*build_overview(score), *build_details(score)]
    ElementTree.SubElement(suite, "system-out").text = "\n\n".join(map(_format_plain_table, sections))
    return suite


def _format_plain_table(section: Section) -> str:
    rows = ("\t".join(map(_escape_xml, row)).rstrip() for row in ([section.title], section.header, *section.rows))
    return "\n".join(filter(None, rows))


def _escape_xml(text: str) -> str:
    """Replace the characters that XML cannot hold, even as entities, by escape sequences."""
    return re.sub(r"[\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], escape_control_characters(text))
