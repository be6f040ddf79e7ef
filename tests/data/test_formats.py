"""Every format gives the same table, from a file or a pipe; and a damaged one never gives a traceback."""

import bz2
import gzip
import io
import lzma
import pickle
import zipfile
from types import SimpleNamespace

import h5py
import numpy as np
import polars as pl
import pytest
import xlsxwriter

from mlpalg import DataError
from mlpalg.data.table import read_table

X = np.random.default_rng(0).integers(-99, 99, (50, 6)) / 4
Y = np.arange(50) % 3
FRAME = pl.DataFrame(X, list("abcdef")).with_columns(label=Y)
CSV = FRAME.write_csv().encode()


def serialize(write, *arguments, **arrays):
    write(stream := io.BytesIO(), *arguments, **arrays)
    return stream.getvalue()


def write_zip(stream, **members):
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_hdf5(stream, options=(), **arrays):
    with h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **dict(options))


FILES = {
    "csv": CSV,
    "gzip": gzip.compress(CSV),
    "bz2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zip": serialize(write_zip, table=CSV),
    "parquet": serialize(FRAME.write_parquet),
    "parquet with pandas' index": serialize(FRAME.with_row_index("__index_level_0__").write_parquet),
    "parquet of arrays": serialize(pl.DataFrame({"x": X.reshape(50, 2, 3), "y": Y.astype(float)}).write_parquet),
    "parquet of lists": serialize(pl.DataFrame({"x": X.tolist(), "y": Y.astype(str)}).write_parquet),
    "parquet of categories": serialize(FRAME.cast({"label": pl.String}).cast({"label": pl.Categorical}).write_parquet),
    "npy": serialize(np.save, np.column_stack([X, Y])),
    "npy by columns": serialize(np.save, np.asfortranarray(np.column_stack([X, Y]))),
    "npy of records": serialize(np.save, FRAME.to_numpy(structured=True)),
    "npy of text": serialize(np.save, np.column_stack([X, Y]).astype(str)),
    "npy in gzip": gzip.compress(serialize(np.save, np.column_stack([X, Y]))),
    "npz": serialize(np.savez, x=X, y=Y),
    "npz compressed": serialize(np.savez_compressed, X=X.astype(">f2"), Y=Y[:, None].astype(float)),
    "npz without names": serialize(np.savez, X, Y),
    "npz of images, one-hot": serialize(np.savez, x_test=np.asfortranarray(X.reshape(50, 2, 3)), y_test=np.eye(3)[Y]),
    "hdf5": serialize(write_hdf5, x=X.reshape(50, 3, 2), y=Y),
    "hdf5 compressed": serialize(write_hdf5, {"compression": "gzip", "chunks": True}, x=X, y=Y.astype("S")),
    "hdf5 with strings": serialize(write_hdf5, x=X, y=Y.astype(str).astype(object)),
}


@pytest.mark.parametrize(
    ("kind", "piped"), [(kind, False) for kind in FILES] + [(kind, True) for kind in FILES if "parquet " not in kind]
)
def test_every_format_gives_the_same_table(read_content, monkeypatch, kind, piped):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(FILES[kind])))
    table = read_table("-", labels="required") if piped else read_content(FILES[kind], labels="required")
    assert table.x.dtype == np.float64
    assert table.x.tolist() == X.tolist()
    assert table.labels.tolist() == Y.astype(str).tolist()


def replace_cell(value):
    x = X.copy()
    x[40, 1] = value
    return x


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (serialize(np.save, replace_cell(np.nan)), r"row 41 \(index 40\), column 2 \(index 1\): the value is missing"),
        (serialize(write_hdf5, x=replace_cell(np.inf)), r"row 41 \(index 40\), column 2"),
        (
            serialize(pl.DataFrame(replace_cell(np.nan), list("abcdef")).fill_nan(None).write_parquet),
            r"row 41.*'b'.*missing",
        ),
        (serialize(FRAME.with_columns(b=pl.lit("high")).write_parquet), r"row 1 .*'b': 'high' is not a number"),
        (serialize(pl.DataFrame({"x": [[1.0, 2.0], [1.0, 2.0, 3.0]]}).write_parquet), "row 2"),
        (serialize(np.savez, x=X, y=replace_cell(np.nan)[:, 1]), r"row 41.*the labels: the label is missing"),
        (serialize(np.savez, x=X, y=np.full((50, 2), 0.5)), "one-hot labels must have one 1"),
        (serialize(np.savez, x=X, y=Y[:49]), r"50 rows, but labels of shape \(49,\)"),
        (serialize(np.savez, x_train=X, x_test=X), "has: x_train, x_test"),
        (serialize(np.save, X.astype(complex)), "neither real numbers nor text"),
        (serialize(np.save, X.astype(object)), "pickled Python objects, which are never loaded"),
        (serialize(np.save, np.empty((0, 3))), "has no rows"),
        (serialize(np.save, 3.0), "not a table of rows"),
        (serialize(np.save, X) * 2, "must hold one array"),
        (serialize(np.save, X).replace(b"(50, 6), }          ", b"(500000000000, 6), }"), "truncated"),
        (serialize(np.save, X).replace(b"(50, 6), }          ", b"(50, 60000000000), }"), "60,000,000,000 columns"),
        (gzip.compress(CSV)[:-20], "truncated"),
        (pickle.dumps(X), "a pickle, which is never loaded"),
        (serialize(write_zip, **{"[Content_Types].xml": "", "xl/workbook.xml": ""}), "cannot read it as a workbook"),
        (serialize(write_zip, a=CSV, b=CSV), "must hold one table"),
        (b'[{"a": 1}]', "this is JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_error_names_the_cause(read_content, content, message):
    with pytest.raises(DataError, match=rf"t\.csv: .*{message}"):
        read_content(content).labels.tolist()


def test_hdf5_is_read_only_from_the_file_itself(tmp_path):
    (other := tmp_path / "other.h5").write_bytes(FILES["hdf5"])
    layout = h5py.VirtualLayout((50, 3, 2), float)
    layout[:] = h5py.VirtualSource(other, "x", (50, 3, 2))
    for make, message in [
        (lambda file: file.update(x=h5py.ExternalLink(other, "x")), "links are not followed"),
        (lambda file: file.create_virtual_dataset("x", layout), "stored in other files"),
        (lambda file: file.create_dataset("x", (4, 2), "f4", external=[(other, 0, 32)]), "stored in other files"),
        (lambda file: file.create_dataset("x", (10**12, 4), "f4", chunks=(9, 4)), "not all of it was written"),
        (lambda file: file.create_dataset("x", (10**9, 4), "f4"), "not all of it was written"),
        (lambda file: file.create_group("model_weights"), "this is a network"),
    ]:
        with h5py.File(tmp_path / "t.h5", "w") as file:
            make(file)
        with pytest.raises(DataError, match=message):
            read_table(tmp_path / "t.h5")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


def test_label_selects_a_pair_of_arrays(read_content):
    both = serialize(np.savez, x_train=X[:30], y_train=Y[:30], x_test=X[30:], y_test=Y[30:])
    with pytest.raises(DataError, match='label="y_test"'):
        read_content(both)
    np.testing.assert_array_equal(read_content(both, label="y_test").x, X[30:])


def test_parquet_column_names_are_not_patterns(read_content):
    frame = pl.DataFrame({"ab": [1.0], "^a.*$": [2.0], "*": [3.0], "^l$": [[4.0, 5.0]], "^y.*$": ["cat"]})
    table = read_content(serialize(frame.write_parquet), features=["*", "^a.*$", "^l$_1"], label="^y.*$")
    assert (table.x.tolist(), table.labels.tolist()) == ([[3, 2, 5]], ["cat"])


def test_parquet_partition_keys_are_columns(tmp_path):
    for label in range(3):
        (directory := tmp_path / "parts" / f"label={label}").mkdir(parents=True)
        FRAME.filter(label=label).drop("label").write_parquet(directory / "0.parquet")
    table = read_table(tmp_path / "parts")
    assert table.x.tolist() == X[np.argsort(Y, kind="stable")].tolist()
    assert table.labels.tolist() == sorted(Y.astype(str))


def test_every_parquet_part_counts_once(tmp_path):
    (root := tmp_path / "parts").mkdir()
    (linked := tmp_path / "elsewhere").mkdir()
    (root / "z").symlink_to(linked)
    (root / "loop").symlink_to(root)
    FRAME[:0].write_parquet(root / "0.parquet")
    FRAME[:10].with_row_index("__index_level_0__").write_parquet(root / "2.parquet.gzip")
    FRAME[10:20].cast({"label": pl.String}).write_parquet(root / "10.PARQUET")
    FRAME[20:].select(reversed(FRAME.columns)).write_parquet(linked / "000000_0")
    for name in "_SUCCESS", ".2.parquet.crc", "LICENSE":
        (root / name).write_text("x")
    table = read_table(root)
    assert (table.x.tolist(), table.labels.tolist()) == (X.tolist(), Y.astype(str).tolist())
    FRAME.drop("b").write_parquet(root / "3.parquet")
    with pytest.raises(DataError, match=r"its part 3\.parquet lacks the columns b"):
        read_table(root)
    (root / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake"):
        read_table(root)


def test_float32_labels_keep_their_spelling_beside_nulls(read_content):
    frame = pl.DataFrame({"a": [1, 2, 3], "label": pl.Series([0.1, None, 2], dtype=pl.Float32)})
    (labels,) = read_content(serialize(frame.write_parquet)).label_columns.to_strings(classes=[""])
    assert labels.to_array().tolist() == ["0.1", "", "2.0"]


@pytest.mark.parametrize("rows", [X, X.tolist()], ids=["arrays", "lists"])
def test_list_column_of_a_data_frame_is_read_as_in_parquet(rows):
    frame = pl.DataFrame({"x": rows, "label": Y})
    for table in read_table(frame), read_table(frame.to_pandas()):
        assert (table.features, table.x.tolist()) == (tuple(f"x_{index}" for index in range(6)), X.tolist())


def test_worksheet_keeps_precision_and_row_numbers(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["Title"], [], ["a", "b"], [1.5e-12, 2], [], [0.123456789012, "high"], [1, 3]]):
            sheet.write_row(index + 1, 1, row)
    assert read_table(path, ignore=["b"]).x.tolist() == [[1.5e-12], [0.123456789012], [1]]
    with pytest.raises(DataError, match="line 7, column 'b': 'high' is not a number"):
        read_table(path)


@pytest.mark.parametrize("options", [{"header": True}, {"encoding": "cp1252"}])
def test_text_options_are_refused_for_binary_formats(read_content, options):
    with pytest.raises(DataError, match="have no effect on this format"):
        read_content(FILES["parquet"], **options)


def test_unused_parquet_columns_may_have_any_dtype(read_content):
    others = {"image": b"\xff\0", "age": pl.duration(days=1), "point": pl.struct("a"), "day": pl.date(2024, 1, 1)}
    content = serialize(FRAME.with_columns(**others).write_parquet)
    assert read_content(content, features=list("abcdef")).x.tolist() == X.tolist()
