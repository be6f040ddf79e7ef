"""Model and step files that are damaged, or declare more data than they hold."""

import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import OneHotEncoder

import mlpalg
from mlpalg import FormatError
from mlpalg.formats.onnx.write import encode_onnx
from mlpalg.formats.safetensors import deserialize_tensors, encode_safetensors, serialize_tensors
from tests.nets import sample_network

ARCHIVE_MEMBERS = ["config.json", "archive/data.pkl"]  # of Keras and of PyTorch


def create_archive(name, contents, declared_size=None):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, contents)
        archive.getinfo(name).file_size = declared_size or len(contents)
    return stream.getvalue()


def create_npy_header(shape, dtype):
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {"shape": shape, "descr": dtype, "fortran_order": False}
    )
    return stream.getvalue()


@pytest.mark.parametrize("name", ARCHIVE_MEMBERS)
def test_truncated_archive_is_diagnosed(name):
    with pytest.raises(FormatError, match="truncated or damaged zip archive"):
        mlpalg.load(io.BytesIO(create_archive(name, b"contents")[:-30]))


@pytest.mark.parametrize("name", ARCHIVE_MEMBERS)
def test_member_is_not_decompressed_past_its_declared_size(name):
    contents = create_archive(name, bytes(1 << 25), declared_size=100)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=f"{name}' is missing or damaged"):
            mlpalg.load(io.BytesIO(contents))
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("mean.npy", create_npy_header((10**12,), "<f8"), "truncated"),
        ("mean.npy", create_npy_header((10**12,), "<U0"), "truncated"),
        ("mean.npy", b"a,b\n1,2\n", "header is damaged"),
        ("mean.npz", create_archive("mean.npy", create_npy_header((10**12,), "<f8")), "truncated"),
        ("mean.npz", create_npy_header((1,), "<f8"), "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_array_of_a_step_is_checked_before_it_is_allocated(tmp_path, rng, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(mlpalg.MlpalgError, match=f"{name}: .*{message}"):
        mlpalg.preprocess(sample_network(rng), tmp_path / name, formula="x - mean")


def test_encoder_with_too_many_categories_is_refused(rng):
    encoder = OneHotEncoder().fit([[0, 0]])
    encoder.categories_ = [np.arange(600_000)] * 2
    with pytest.raises(FormatError, match="the limit is 1,000,000"):
        mlpalg.preprocess(sample_network(rng), encoder)


def test_activation_that_is_no_name_is_refused():
    model = MLPRegressor(hidden_layer_sizes=2).partial_fit([[0.0]], [0.0])
    model.activation = None
    with pytest.raises(FormatError, match="malformed"):
        mlpalg.load(io.BytesIO(pickle.dumps(model)))


def test_schema_with_too_many_columns_is_refused(rng):
    tensors, entries = deserialize_tensors(encode_safetensors(sample_network(rng)))
    metadata = json.loads(entries["mlpalg"])
    metadata["schema"]["column_count"] = 10**9
    with pytest.raises(FormatError, match="its input schema declares"):
        mlpalg.load(io.BytesIO(serialize_tensors(tensors, {"mlpalg": json.dumps(metadata | {"mlpalg.checksum": ""})})))


def test_onnx_checksum_that_is_not_text_is_damage(rng):
    contents = bytearray(encode_onnx(sample_network(rng)))
    contents[contents.index(b"mlpalg.checksum") + 40] |= 0x80
    with pytest.raises(FormatError, match="checksum does not match"):
        mlpalg.load(io.BytesIO(contents))
