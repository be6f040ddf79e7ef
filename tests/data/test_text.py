"""Each text dialect gives the clean file's values, or an error with a line number."""

import csv
import io
import re

import numpy as np
import pytest

from mlpalg import DataError
from mlpalg.data.table import read_table

ROWS = 400
X = np.random.default_rng(0).normal(0, 30, (ROWS, 3)).round(2) + 0.001
LABELS = ["cat", "dog", "été"] * (ROWS // 3) + ["cat"]
BODY = "".join(f"{a!r},{b!r},{c!r},{label}\n" for (a, b, c), label in zip(X.tolist(), LABELS, strict=True))
CLEAN = "a,b,c,label\n" + BODY


def map_lines(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def add_row_numbers(name, text=CLEAN, start=0):
    header, *rows = text.splitlines()
    return f"{name}{header}\n" + "".join(f"{number},{row}\n" for number, row in enumerate(rows, start))


def replace_line(number, line, text=CLEAN):
    lines = text.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number:]]) + "\n"


DIALECTS = {
    "clean": CLEAN,
    "no header": BODY,
    "BOM": "\ufeff" + CLEAN,
    "no header and a BOM": "\ufeff" + BODY,
    "pandas' default header": "0,1,2,3\n" + BODY,
    "pandas' default header and a label": "0,1,2,species\n" + BODY,
    "pandas' index": add_row_numbers(","),
    "pandas' index and default header": add_row_numbers(",", "0,1,2,3\n" + BODY),
    "pandas' index, saved twice": add_row_numbers(",", add_row_numbers("Unnamed: 0,")),
    "R's row names": add_row_numbers("", start=1),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and no header": BODY.replace(",", ";").replace(".", ","),
    "decimal commas with tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas in quotes": map_lines(lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned with spaces": map_lines(lambda line: "  " + line.replace(",", "   ")),
    "numpy's comment header": "# " + CLEAN.replace(",", " "),
    "a comment and no header": "# made by hand, on Monday\n" + BODY,
    "quotes": map_lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "quotes after spaces": map_lines(lambda line: '"' + line.replace(",", '", "') + '"'),
    "spaces around cells": CLEAN.replace(",", " , "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "a title": "Results, spring 2024\n\n" + CLEAN,
    "a padded title": "Results,,,\nRows,400,,\n,,,\n" + CLEAN,
    "a title and no header": "Results\n" + BODY,
    "group names": "Size,,Colour,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n\n" + CLEAN.replace("dog\n", "dog\n\n,,,\n") + "  \n",
    "a trailing separator": map_lines(lambda line: line + ","),
    "a trailing separator on rows only": "a,b,c,label\n" + map_lines(lambda line: line + ",", BODY),
    "a trailing separator and no header": map_lines(lambda line: line + ",", BODY),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", DIALECTS)
def test_every_dialect_gives_the_same_table(read_content, form):
    table = read_content(DIALECTS[form], labels="required")
    assert table.x.tolist() == X.tolist()
    assert table.labels.tolist() == LABELS
    assert table.features == (None if "no header" in form or "default" in form else ("a", "b", "c"))


@pytest.mark.parametrize("cell", ["", " ", "n/a", "NaN", "inf", "-Infinity", "1e999", "high", "1_000", "0x10", "true"])
@pytest.mark.parametrize("line", [2, 3, 350])
def test_invalid_cell_error_names_file_line_and_column(read_content, cell, line):
    with pytest.raises(DataError, match=rf"t\.csv: line {line}, column 'b': "):
        read_content(replace_line(line, f"1.5,{cell},2.5,cat"))


@pytest.mark.parametrize("first", ["1.5,,2.5,cat", "1.5,n/a,2.5,cat", "1.5,high,2.5,cat", "nan,nan,nan,cat"])
def test_invalid_first_row_is_not_a_header(read_content, first):
    with pytest.raises(DataError, match=r"line 1, column \d"):
        read_content(replace_line(1, first, BODY), labels="required")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.5,2.5,cat", "line 300 has 3 fields, but the table has 4"),
        ("1,234.5,2.5,3.5,cat", "line 300 has 5 fields"),
        ("1.5,2.5,3.5,", "line 300, column 'label': the label is empty"),
        ("1.5,2.5,3.5,NaN", "line 300, column 'label': the label is missing"),
        ('1.5,2.5,3.5,"cat', "line 300 opens a quote"),
        ('"1,500",2.5,3.5,cat', "line 300, column 'a': '1,500' may have decimals or a thousands separator"),
    ],
)
def test_invalid_row_error_names_the_line(read_content, row, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read_content(replace_line(300, row)).labels.tolist()


def test_a_row_of_totals_is_not_data(read_content):
    with pytest.raises(DataError, match="line 403 is a row of totals"):
        read_content(add_row_numbers("id,") + "\nTotal,1.5,2.5,3.5,cat\n,,,,\n", ignore=["id"])
    assert len(read_content("label,a\n" + "part,1\ntotal,2\n" * 500).x) == 1000


def test_a_short_row_is_refused_even_if_the_last_column_is_ignored(read_content):
    with pytest.raises(DataError, match=r"line 300 has 3 fields"):
        read_content(replace_line(300, "1,2,3"), ignore=["label"])


def test_line_numbers_count_titles_empty_rows_and_quoted_line_breaks(read_content):
    text = "Title\n\na,note\n" + '1.5,"two\nlines"\n\n' * 500 + "x,end\n"
    assert len(read_content(text.removesuffix("x,end\n"), ignore=["note"]).x) == 500
    with pytest.raises(DataError, match="line 1504, column 'a'"):
        read_content(text, ignore=["note"])


@pytest.mark.parametrize(("separator", "half"), [(",", "0.5"), (";", "0,5"), (";", "0.5"), ("\t", "0,5")])
def test_a_fraction_after_many_whole_numbers(read_content, separator, half):
    table = read_content(f"a{separator}b\n" + f"1{separator}2\n" * 5000 + f"{half}{separator}3\n")
    assert table.x.shape == (5001, 2)
    assert table.x[-1].tolist() == [0.5, 3]


def test_a_chunk_may_hold_only_empty_rows(read_content, monkeypatch):
    monkeypatch.setattr("mlpalg.data.text.chunks.CHUNK_BYTES", 16)
    assert read_content("a,b\n" + "1,2\n" * 5 + "\n" * 50 + "3,4\n").x.tolist() == [[1, 2]] * 5 + [[3, 4]]


def test_thousands_are_never_taken_for_decimals(read_content):
    with pytest.raises(DataError, match=r"line 3002, column 'a': '1\.234' may have decimals"):
        read_content("a;b\n" + "1,5;2\n" * 3000 + "1.234;2\n")
    with pytest.raises(DataError, match="'1,234' may have decimals or a thousands"):
        read_content('a,b\n"1,234",2\n"12,500",3\n')
    with pytest.raises(DataError, match=r"line 3, column 'a': '12\.500' may have decimals or a thousands"):
        read_content("a;b\n950;2\n12.500;3\n")
    with pytest.raises(DataError, match=r"'250\.000' may have decimals or a thousands"):
        read_content("price;rooms\n250.000;3\n310.500;4\n")
    assert read_content("a;b\n1.250;2.5\n12.500;3\n").x[:, 0].tolist() == [1.25, 12.5]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_numbers_do_not_depend_on_chunk_size(read_content, monkeypatch, end):
    for size in range(5, 12):
        monkeypatch.setattr("mlpalg.data.text.chunks.CHUNK_BYTES", size)
        with pytest.raises(DataError, match="line 8 is not utf-8 text"):
            read_content(("a,label\n" + "1,été\n" * 6).replace("\n", end).encode() + b"1,\xe9")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("0,1\n1,0\n0,0\n1,1\n", 4),
        ("0,1,1\n1,0,1\n0,0,0\n", 3),
        ("0,1,2\n", 1),
        ("0\n0.5\n1.0\n", 3),
        ("0.0,1.0,2.0\n3.0,4.0,5.0\n", 2),
        ("0,1\n0.123456789012345,1\n0.5,3\n", 2),
        ("0\n0.123456789012345\n0.5\n", 2),
        ("0,1,2\n0.5,1.5,0\n", 1),
        ("0,1,2,3,4,5\n9,8,7,6,5,4\n", 1),
        ("0,1,2\n" + "5,7,0\n3,4,1\n" * 20, 40),
        ("0,1,2,0\n0.5,1.5,2.5,1\n0.25,1.25,2.25,0\n", 2),
        ("0,1,0,1\n1,0,1,1\n0,0,0,1\n", 3),
        ("400,410,label\n0.5,0.25,1\n0.5,0.25,0\n", 2),
        ("a\n1\n", 1),
    ],
)
def test_numeric_first_line_keeps_the_row_count(read_content, text, rows):
    assert len(read_content(text).x) == rows


@pytest.mark.parametrize("text", ["0,1,2\n3,4,5\n6,7,8\n", "0,1\n0.5,1.65\n1,2.7\n", "0,1,2,0\n5,7,1,1\n2,3,4,0\n"])
def test_ambiguous_first_line_requires_the_header_option(read_content, text):
    with pytest.raises(DataError, match="`header=True` or `header=False`"):
        read_content(text)
    assert (len(read_content(text, header=True).x), len(read_content(text, header=False).x)) == (2, 3)


def test_a_missing_value_in_a_single_column_is_not_an_empty_row(read_content):
    with pytest.raises(DataError, match="line 3002, column 'a': the value is missing"):
        read_content("a\n" + "1.5\n" * 3000 + '""\n2\n')


def test_a_column_of_booleans_is_zeros_and_ones(read_content):
    assert read_content("a,b\n" + "True,1.5\nfalse,2\n" * 500).x.tolist() == [[1, 1.5], [0, 2]] * 500


def test_labels_are_normalized(read_content):
    table = read_content("a;label\n" + "1;1.0\n1;+1\n1;1,0\n1;1,000000\n1; 1e0 \n1;e\u0301\n1;007\n" * 200)
    assert table.labels.tolist() == ["1", "1", "1", "1", "1", "é", "007"] * 200


def test_encoding_is_never_guessed(read_content):
    for encoding in "cp1252", "utf-16":
        assert read_content(CLEAN.encode(encoding), encoding=encoding).labels.tolist() == LABELS
    with pytest.raises(DataError, match=r"line 4 is not utf-8 text.*`encoding="):
        read_content(CLEAN.encode("cp1252"))
    with pytest.raises(DataError, match="unknown encoding 'rot13'"):
        read_content(CLEAN, encoding="rot13")


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), (" \n,,\n", "is empty"), ("a,b\n", "has no rows")])
def test_a_table_without_rows_is_refused(read_content, text, message):
    with pytest.raises(DataError, match=message):
        read_content(text)


def test_line_past_the_size_limit_is_refused(read_content, monkeypatch):
    monkeypatch.setattr("mlpalg.data.text.chunks.MAX_ROW_BYTES", 10_000)
    with pytest.raises(DataError, match="a line is longer than the limit"):
        read_content("a\n" + "1" * 30_000)


@pytest.mark.parametrize("separator", ",;\t|")
def test_random_text_cells_match_the_csv_module(write_file, rng, separator):
    alphabet = list('ab,;\t|"\n é')
    texts = ["x" + "".join(rng.choice(alphabet, rng.integers(6))) + "z" for _ in range(2000)]
    csv.writer(stream := io.StringIO(), delimiter=separator).writerows(
        [("label", "a"), *zip(texts, range(2000), strict=True)]
    )
    table = read_table(write_file(stream.getvalue()))
    assert (table.labels.tolist(), table.x[:, 0].tolist()) == (texts, list(range(2000)))


def test_quote_inside_an_unquoted_cell_is_text(read_content):
    assert read_content('a,label\n1,5" disk\n2,"3, ""x"""\n3,b\n').labels.tolist() == ['5" disk', '3, "x"', "b"]


def test_first_cell_that_resembles_a_zlib_header_is_text(read_content):
    assert read_content("label,a\nx^2,1\nx^3,2\n").labels.tolist() == ["x^2", "x^3"]


def test_empty_lines_cannot_exhaust_memory(read_content, monkeypatch):
    monkeypatch.setattr("mlpalg.data.text.chunks.CHUNK_BYTES", 1 << 20)
    with pytest.raises(DataError, match="nearly all empty"):
        read_content(("1.5," * 999 + "2\n") * 5 + "\n" * 100_000)


def test_header_of_years_is_not_read_as_a_row(read_content):
    text = "2019,2020,2021\n" + "".join(f"{index}.5,{index}.25,{index}.75\n" for index in range(12))
    with pytest.raises(DataError, match="line 1 may be a header or a row"):
        read_content(text)
    assert read_content(text, header=True).features == ("2019", "2020", "2021")
