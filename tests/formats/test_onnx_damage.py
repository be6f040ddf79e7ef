"""Broken ONNX files, oversized ones, and external data."""

import numpy as np
import onnx
import pytest

import mlpalg
from mlpalg.errors import FormatError, MlpalgError
from tests.formats.onnx_models import create_model, load_model


def create_dense_model():
    return create_model("h = Gemm(x, w, b) y = Relu(h)", w=(4, 3), b=(3,))


def create_functions(count, body):
    head = '<domain: "local", opset_import: ["" : 17]>'
    return " ".join(f"{head} f{i} (t) => (r) {{{body.format(f'local.f{i + 1}')}}}" for i in range(count))


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("h = Add(x, y) y = Relu(h)", {}, "cycle"),
        ("y = Relu(nowhere)", {}, "'nowhere'"),
        ("h = Relu(x)", {}, "'y'"),
        ("y = Relu(x) y = Tanh(x)", {}, "two nodes define"),
        ("y = MatMul(x, w)", {"w": (5, 3)}, r"MatMul.*\(5, 3\) cannot take 4"),
        ("y = Add(x, b)", {"b": (3,)}, r"'y' \(Add\)"),
        ("y = Add(x)", {}, r"'y' \(Add\)"),
        ("y = Gather<axis=1>(x, at)", {"at": [4]}, "Gather"),
        ("y = MatMul(x, w)", {"w": np.full((4, 1), np.nan)}, "MatMul.*non-finite"),
        ("y = Sigmoid(x)", {"x": "float[N,9000000] x"}, "limit is 1,000,000"),
        ("y = Relu(x)", {"x": "float[N,100000,100000] x"}, "limit"),
        ("w = ConstantOfShape(d) y = MatMul(x, w)", {"d": [4, 10**10]}, "limit"),
        ("y = Expand(x, d)", {"d": [10**9, 1, 4]}, "limit"),
        ("a = ConstantOfShape(d) t = Transpose(a) s = Add(a, t) y = Add(x, s)", {"d": [10**6, 1]}, "limit"),
        ("r = Range(a, z, a) y = Add(x, r)", {"a": 1, "z": 10**12}, "limit"),
        ("y = local.f0(x)", {"functions": create_functions(1, "r = local.f0(t)")}, "nested"),
        ("y = local.f0(x)", {"functions": create_functions(40, "h = {0}(t) r = {0}(h)")}, "limit"),
    ],
)
def test_invalid_graph_raises_single_line_error(body, options, message):
    with pytest.raises(MlpalgError, match=message) as caught:
        load_model(create_model(body, **options))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("dims", "message"), [([4, 10**12], "limit"), ([4, -3], "limit"), ([4, 10**8], "size 12")])
def test_declared_shape_must_match_data(dims, message):
    model = create_dense_model()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(FormatError, match=f"tensor 'w'.*{message}"):
        load_model(model)


@pytest.fixture
def save_external(tmp_path):
    """Save a model with external data, and return a function that changes the external_data entries of a tensor."""
    path = tmp_path / "model" / "net.onnx"
    path.parent.mkdir()
    onnx.save(create_dense_model(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "outside.bin").write_bytes((path.parent / "weights.bin").read_bytes())

    def change_entries(**changes):
        model = onnx.load(path, load_external_data=False)
        for entry in model.graph.initializer[0].external_data:
            entry.value = str(changes.get(entry.key, entry.value))
        path.write_bytes(model.SerializeToString())
        return path

    return change_entries


def test_external_data_is_found_from_a_linked_directory(save_external, tmp_path):
    (tmp_path / "linked").symlink_to("model")
    assert mlpalg.load(save_external()).output == load_model(create_dense_model()).output
    assert mlpalg.load(tmp_path / "linked" / "net.onnx").output == load_model(create_dense_model()).output


def test_external_data_stays_in_the_model_directory(save_external, tmp_path):
    (tmp_path / "model" / "link.bin").symlink_to("../outside.bin")
    (tmp_path / "model" / "up").symlink_to("..")
    for location in ("../outside.bin", tmp_path / "outside.bin", "link.bin", "up/outside.bin"):
        with pytest.raises(FormatError, match="cannot read tensor 'w'"):
            mlpalg.load(save_external(location=location))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"location": "gone.bin"}, "gone.bin"),
        ({"location": "."}, "should name a file"),
        ({"offset": 10**6}, "exceeds file size"),
        ({"offset": -4}, "non-negative"),
        ({"length": 8}, "size 2"),
    ],
)
def test_external_data_that_is_missing_or_truncated(save_external, changes, message):
    with pytest.raises(FormatError, match=message):
        mlpalg.load(save_external(**changes))


def test_external_data_needs_a_path(save_external):
    with pytest.raises(FormatError, match="by its path"):
        load_model(save_external().read_bytes())
