"""Detection of a text table's separator and decimal mark from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse

from mlpalg.cells import has_thousands_pattern, is_number
from mlpalg.data.text.header import Record

_SEPARATORS = "\t;|, "  # a tie goes to the first
_SAMPLED_ROW_COUNT = 16  # from each end of the head
_COMMENT_PREFIX = re.compile(r"#(?: +|(?=[^\W\d])|$)(?!N/A)")  # numpy.savetxt writes its header as a comment


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that gives the most lines the same number of cells. One column counts as tab-separated."""
    text = re.sub(r'"[^"]*"', "0", "".join(filterfalse(_COMMENT_PREFIX.match, lines)))
    rows = [row for line in text.split("\n") if (row := line.strip(" "))]
    del rows[_SAMPLED_ROW_COUNT:-_SAMPLED_ROW_COUNT]
    if not rows or _is_one_named_column(rows):
        return "\t"
    scores = {separator: _count_consistent_rows(rows, separator) for separator in _SEPARATORS if separator in text}
    best = max(scores, key=scores.__getitem__, default="\t")
    return best if 2 * scores.get(best, 0) >= len(rows) // 2 + 1 else "\t"


def _is_one_named_column(rows: Sequence[str]) -> bool:
    """Return whether the rows are single numbers under a single name. A comma in them is then a decimal comma."""
    start = next((index for index, row in enumerate(rows[:10]) if is_number(row)), 0)
    has_one_name = start > 0 and not re.search("[\t;|,]", rows[start - 1])
    return has_one_name and 2 * sum(map(is_number, rows[start:])) > len(rows) - start


def _count_consistent_rows(rows: Sequence[str], separator: str) -> int:
    if separator == " ":
        # Spaces also pad other separators and occur in text, so they count only between numbers.
        cell_lists = [re.sub(r" *([\t;|,]) *", r"\1", row).split() for row in rows]
        has_numbers = any(is_number(cell) for cells in cell_lists[-3:] for cell in cells)
        counts = [len(cells) - 1 for cells in cell_lists if has_numbers]
    else:
        counts = [row.count(separator) for row in rows]
    return max(Counter(filter(None, counts)).values(), default=0)


def split_records(lines: Sequence[str], separator: str) -> list[Record]:
    """Split the first lines for header detection. Unlike pyarrow, the csv module accepts titles of any shape."""
    comments = [_COMMENT_PREFIX.match(line) for line in lines]
    contents = (line[comment.end() :] if comment else line for line, comment in zip(lines, comments, strict=True))
    reader = csv.reader(contents, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                records.append(Record(start + 1, reader.line_num, cells, is_comment=bool(comments[start])))
            start = reader.line_num
    except csv.Error:  # a cell past the module's size limit; pyarrow reads it, or reports its line
        records.append(Record(start + 1, start + 1, lines[start].strip().split(separator)))
    return records


def detect_decimal_mark(sample: Sequence[Sequence[str]], separator: str) -> str:
    """Return the mark of most numbers that cannot be thousands. With no such number, semicolons imply the comma."""
    if separator != ";" and "," not in "".join(map("".join, sample)):
        return "."
    numbers = [cell for row in sample for cell in row if is_number(cell) and not has_thousands_pattern(cell)]
    comma_count, point_count = (sum(mark in number for number in numbers) for mark in ",.")
    if comma_count != point_count:
        return "," if comma_count > point_count else "."
    return "," if separator == ";" else "."
