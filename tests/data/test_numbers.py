from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from mlpalg import DataError
from mlpalg.data.numbers import read_decimals


def parse_decimals(text):
    return [Decimal(number) for number in text.split()]


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("0\n0.1\n-2\n", None, "0 0.1 -2"),
        ("0 1 2 3.5", None, "0 1 2 3.5"),
        ("0,1,2,3\n", None, "0 1 2 3"),
        ("1, 2.5, 1e3", None, "1 2.5 1000"),
        ("1,5; 2,25; 3", None, "1.5 2.25 3"),
        ("7", None, "7"),
        ("clôture\n87,87\n91\n90,9\n", None, "87.87 91 90.9"),
        (
            "name,price\npen,0.1000000000000000000001\nink,12345678901234567891\n",
            None,
            "0.1000000000000000000001 12345678901234567891",
        ),
        (",price\n0,1.5\n1,2\n", None, "1.5 2"),
        ("a;Unit Price\n1;0,10\n2;3\n", "unit_price", "0.1 3"),
        ("1,2\n3,4\n", "1", "2 4"),
    ],
)
def test_text_is_read_exactly(tmp_path, text, column, expected):
    (path := tmp_path / "t.csv").write_text(text)
    assert read_decimals(path, column) == parse_decimals(expected)


def test_binary_floats_count_as_their_shortest_decimal(tmp_path):
    values = np.float32([0.1, 2.5, 0.1])
    np.save(tmp_path / "t.npy", values)
    np.savez(tmp_path / "t.npz", x=np.eye(3), y=values)
    pl.DataFrame({"price": values, "name": list("abc")}).write_parquet(tmp_path / "t.parquet")
    for suffix in "npy", "npz", "parquet":
        assert read_decimals(tmp_path / f"t.{suffix}") == parse_decimals("0.1 2.5 0.1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "`column=`; there are: a, b"),
        ("1\n2\nnan\n", "line 3, column 1.*not a finite number"),
        ("1\n1e-999999999999999999999\n", "line 2.*exponent"),
        ("1 2 3\n4 5 6\n", "`column=`"),
    ],
)
def test_invalid_target_column_is_refused(tmp_path, text, message):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_decimals(path)


@pytest.mark.parametrize(
    ("keys", "total_key", "total"),
    [("0{}.01.2013", "Summe", "12,5"), ("{}", "合計", "9"), ("item {}", "Итого", "9"), ("pen{}", "Suma 2013", "15")],
)
def test_totals_row_is_refused_in_any_language(write_file, keys, total_key, total):
    rows = "".join(f"{keys.format(number)};{number}\n" for number in range(1, 6))
    assert read_decimals(write_file(f"key;price\n{rows}"), "price") == [1, 2, 3, 4, 5]
    with pytest.raises(DataError, match="line 7 is a row of totals"):
        read_decimals(write_file(f"key;price\n{rows}{total_key};{total}\n"), "price")


def test_subtotal_row_is_refused(write_file):
    with pytest.raises(DataError, match="line 4 is a row of totals"):
        read_decimals(write_file("day,price\n2024-01-01,1\n2024-01-02,2\nSous-total,3\n2024-02-01,4\n"))
