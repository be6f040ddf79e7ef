"""Raw tables: inferred types, identifiers, encoding by a network's schema, and label files."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mlpalg import DataError, Network
from mlpalg.data.options import TableOptions
from mlpalg.data.stream import open_table
from mlpalg.data.table import load_table, read_raw_table
from mlpalg.errors import CellError
from mlpalg.graph.build import chain
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, NumericEncoding
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.output_spec import Head, OutputSpec

ROW_COUNT = 600
REGIONS = ("east", "north", "south west")


@pytest.fixture
def customers(rng):
    return pd.DataFrame(
        {
            "Kundennummer": rng.permutation(ROW_COUNT) + 5000,
            "name": [f"Doe, J{index}" for index in range(ROW_COUNT)],
            "income": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.integers(1, 10**9, ROW_COUNT) / 64),
            "region": rng.choice(REGIONS, ROW_COUNT),
            "label": rng.integers(0, 2, ROW_COUNT),
        }
    )


def make_network(schema):
    return Network(chain([(np.ones((schema.width, 1)), [0.0], "sigmoid")]), schema=schema)


def make_customer_network(fill_value=7.0):
    indicators = [IndicatorEncoding(0, CategoryEncoder(REGIONS), code) for code in range(len(REGIONS))]
    return make_network(InputSchema(2, ("region", "income"), (*indicators, NumericEncoding(1, fill_value))))


def write_parts(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for index, part in enumerate(pl.from_pandas(frame).iter_slices(50)):
        part.write_parquet(path / f"part.{index}.parquet")


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "na.csv": lambda frame, path: frame.to_csv(path, na_rep="NA"),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", na_rep="n/a"),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, engine="xlsxwriter"),
    "parts": write_parts,
    "pandas": lambda frame, path: frame,
    "polars": lambda frame, path: pl.from_pandas(frame),
}


@pytest.fixture(params=WRITERS)
def customer_table(request, customers, tmp_path):
    in_memory = WRITERS[request.param](customers, path := tmp_path / request.param)
    return path if in_memory is None else in_memory


def test_raw_table_has_inferred_types_and_no_identifiers(customers, customer_table):
    table = read_raw_table(customer_table)
    assert table.names == ("income", "region")
    np.testing.assert_array_equal(table.columns[0], customers["income"])
    assert table.columns[1].to_array().tolist() == customers["region"].tolist()
    assert table.label_columns.to_numbers()[:, 0].tolist() == customers["label"].tolist()
    assert [name in " ".join(table.notes) for name in ("'Kundennummer'", "'name'")] == [True, True]


def test_encoded_rows_match_get_dummies(customers, customer_table):
    expected = pd.get_dummies(customers["region"]).assign(income=customers["income"].fillna(7)).to_numpy(float)
    np.testing.assert_array_equal(load_table(customer_table, make_customer_network()).x, expected)


def test_encoding_errors_name_line_and_column(customers, write_file):
    missing_line = customers["income"].isna().idxmax() + 2
    with pytest.raises(DataError, match=rf"t\.csv: line {missing_line}, column 'income': the value is missing"):
        load_table(write_file(customers.to_csv(index=False)), make_customer_network(fill_value=None))
    customers.loc[500, "region"] = "mars"
    with pytest.raises(DataError, match=r"t\.csv: line 502, column 'region': the category 'mars' is unknown"):
        load_table(write_file(customers.to_csv(index=False)), make_customer_network())


def test_raw_table_locates_a_cell_error(customers, write_file):
    table = read_raw_table(write_file(customers.to_csv(index=False)))
    with pytest.raises(DataError, match=r"t\.csv: line 402, column 'region': invalid"), table.locate_errors():
        raise CellError("invalid", 400, 1)


def test_width_mismatch_reports_the_one_hot_width(customers, write_file):
    path = write_file(customers.sort_values("Kundennummer").assign(tier=["a"] * 599 + ["b"]).to_csv(index=False))
    with pytest.raises(
        DataError, match=r"region \(3 categories\), tier \(2 .* gives 6 inputs, or 4 .*preprocess\(fit="
    ):
        load_table(path, make_network(InputSchema(6)))


def test_repeated_words_among_few_numbers_are_categories(write_file):
    table = read_raw_table(write_file("children,b\n" + "0,0.5\n1,0.5\n2,0.5\n" * 900 + "3+,1\n3+,1\n"))
    assert sorted(table.columns[0].values) == ["0", "1", "2", "3+"]


@pytest.mark.parametrize("template", ["{:,.2f}", "${:.2f}", "({:.1f})", "{:.1f}%"])
def test_formatted_numbers_are_refused(write_file, template):
    rows = "".join(f"{template.format(value)}\t1\n" for value in np.linspace(1000, 9000, 50))
    with pytest.raises(DataError, match=r"line 2, column 'price': .* is not a number"):
        read_raw_table(write_file("price\tb\n" + rows))


def test_integer_measurements_are_not_identifiers(rng):
    frame = {"salary": rng.choice(10**6, 300, replace=False), "age": rng.integers(18, 90, 300), "b": rng.random(300)}
    assert read_raw_table(frame).names == ("salary", "age", "b")


def test_identifier_is_kept_if_listed_or_alone():
    frame = {"番号": np.arange(50), "a": np.zeros(50)}
    assert read_raw_table(frame).names == ("a",)
    assert read_raw_table(frame, TableOptions(features=["番号", "a"])).names == ("番号", "a")
    assert read_raw_table(frame, TableOptions(label="a")).names == ("番号",)


def test_identifier_is_left_out_if_the_width_fits_without_it(read_content):
    table = read_content("PassengerId,a,b\n70,0.5,1\n8,1.5,0\n", width=2, labels="none")
    assert (table.x.tolist(), "'PassengerId'" in table.notes[0]) == ([[0.5, 1], [1.5, 0]], True)


@pytest.mark.parametrize("header", ["state_0,state_1,action", "State 1,State 2,action", "state[0],state[1],action[0]"])
def test_named_input_tensors_follow_the_header(write_file, header):
    network = make_network(InputSchema(3, tensors=(TensorSpec("action", (1,)), TensorSpec("state", (2,)))))
    assert load_table(write_file(f"{header}\n1.5,2.5,3.5\n"), network).x.tolist() == [[3.5, 1.5, 2.5]]
    with pytest.raises(DataError, match="the header names only some"):
        load_table(write_file("state_0,state_1,torque\n1.5,2.5,3.5\n"), network)


@pytest.mark.parametrize(
    ("columns", "header"), [(["label"], True), (["label"], False), (["Kundennummer", "label"], True)]
)
def test_label_file_is_aligned_across_batches(customers, write_file, columns, header):
    labels = customers[columns].rename(columns={"label": "churned"}).to_csv(index=False, header=header)
    options = TableOptions(label_file=write_file(labels, "y.csv"))
    path = write_file(customers.drop(columns="label").to_csv(index=False))
    with open_table(path, [make_customer_network()], options, "required") as table:
        batches = [batch.labels.to_numbers() for batch in table.read_batches()]
    assert len(batches) > 1
    assert np.concatenate(batches)[:, 0].tolist() == customers["label"].tolist()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("kind\ncat\ndog\n", "the labels end after 2 rows"),
        ("cat\ndog\ncat\ndog\n", "there are more labels than the table's 3 rows"),
        ("id,kind\n1,cat\n3,dog\n2,cat\n", "column 'id' has '3' where the table has '2'"),
        ("kind\ncat\nNA\ndog\n", "line 3, column 'kind': the label is missing"),
    ],
)
def test_label_file_errors_name_that_file(read_content, write_file, labels, message):
    with pytest.raises(DataError, match=rf"y\.csv: {message}"):
        read_content("id,a\n1,0.5\n2,1.5\n3,2.5\n", label_file=write_file(labels, "y.csv")).labels.tolist()


@pytest.mark.parametrize("labels", ["required", "none"])
def test_columns_named_after_the_outputs_are_the_labels(write_file, labels):
    network = Network(chain([(np.ones((1, 2)), [0.0, 0.0], "linear")]), classes=["price", "rent"], task="regression")
    table = load_table(write_file("rent,area,price\n1.5,2.5,3.5\n"), network, labels=labels)
    assert table.x.tolist() == [[2.5]]
    assert labels == "none" or table.label_columns.to_numbers().tolist() == [[3.5, 1.5]]


def test_label_columns_of_several_heads_are_found_by_name(write_file):
    heads = Head(1, "regression", name="price"), Head(2, "regression", ("low", "high"), name="range")
    network = Network(chain([(np.ones((1, 3)), np.zeros(3), "linear")]), output_spec=OutputSpec(heads))
    table = load_table(write_file("high,low,area,price\n1.5,2.5,3.5,4.5\n"), network, labels="required")
    assert table.label_columns.names == ("price", "low", "high")
