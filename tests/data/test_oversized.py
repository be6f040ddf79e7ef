"""Workbooks, Parquet directories and label files that are damaged, or would take too much memory."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from mlpalg import DataError, read_table

SHEET = "xl/worksheets/sheet1.xml"
STRAY_CELL = b'<row r="9999"><c r="XFD9999"><v>1</v></c></row></sheetData>'


@pytest.fixture
def workbook(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([["a", "b"], [1.5, 2], [3, 4]]):
            sheet.write_row(index, 0, row)
        sheet.write_blank("XFD9999", None, book.add_format({"bold": True}))
    return path


def edit_archive(path, replacements, method=zipfile.ZIP_DEFLATED):
    """Apply the replacements to the name and the contents of each member."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w", method) as target:
        for name in source.namelist():
            member = name.encode(), source.read(name)
            for old, new in replacements.items():
                member = [part.replace(old, new) for part in member]
            target.writestr(member[0].decode(), member[1], compresslevel=1)


def test_formatted_empty_cell_does_not_count(workbook):
    assert read_table(workbook, labels="none").x.tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("edit", [{}, {b"A1:XFD9999": b"A1"}, {b"sheet1.xml": b"sheet7.xml"}])
def test_stray_cell_is_refused_whatever_the_sheet_declares(workbook, edit):
    edit_archive(workbook, {b"</sheetData>": STRAY_CELL} | edit)
    with pytest.raises(DataError, match="extends to cell XFD9999"):
        read_table(workbook)


def test_workbook_that_expands_too_much_is_refused(workbook):
    with zipfile.ZipFile(workbook, "a") as archive:
        archive.writestr("xl/large.xml", b"")
        archive.getinfo("xl/large.xml").file_size = 10**9
    with pytest.raises(DataError, match="decompresses to 1,000,0"):
        read_table(workbook)


def test_changed_digit_in_a_workbook_is_detected(workbook):
    edit_archive(workbook, {}, zipfile.ZIP_STORED)
    workbook.write_bytes(workbook.read_bytes().replace(b"<v>1.5<", b"<v>1.7<"))
    with pytest.raises(DataError, match=f"{SHEET} does not match its checksum"):
        read_table(workbook)


def test_damaged_parquet_part_is_named(tmp_path):
    pd.DataFrame({"a": [1.0], "label": [0]}).to_parquet(tmp_path / "part0.parquet")
    (tmp_path / "part1.parquet").write_bytes((tmp_path / "part0.parquet").read_bytes()[:-9])
    with pytest.raises(DataError, match=r"its part part1\.parquet"):
        read_table(tmp_path)


def test_label_file_with_one_array_named_y(workbook, tmp_path):
    np.savez(tmp_path / "labels.npz", y=["no", "yes"])
    assert read_table(workbook, label_file=tmp_path / "labels.npz").labels.tolist() == ["no", "yes"]
