"""Written ONNX models: valid, equal under onnxruntime, and equal when read back."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import mlpalg
from mlpalg import Network
from mlpalg.errors import FormatError
from mlpalg.formats.onnx import write
from mlpalg.formats.onnx.write import encode_onnx
from mlpalg.graph import activations, build
from mlpalg.graph.nodes import Dense, Input, L2Normalize, LayerNorm, Product, Quotient, Reduce, Scale
from mlpalg.model.encodings import (
    CategoryEncoder,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.labels import LabelSet
from tests.formats.onnx_models import assert_close, create_model, create_session, load_model
from tests.formats.samples import assert_damage_is_caught, with_all_facts
from tests.nets import build_linear_network, sample_graph, sample_network

NODE_FACTORIES = {
    **{name: lambda node, name=name: build.activate(node, name) for name in activations.NAMES},
    **{name: lambda node, name=name: build.activate(build.activate(node, "abs"), name) for name in ("log", "sqrt")},
    "elu(0.5)": lambda node: build.activate(node, activations.get_activation("elu", 0.5)),
    "layer_norm": lambda node: LayerNorm(node, 1e-3),
    "l2_normalize": lambda node: L2Normalize(node, 2.0),
    "l2_normalize(0)": lambda node: L2Normalize(node, 0),
    "product": lambda node: Product([node, build.activate(node, "tanh")]),
    "quotient": lambda node: Quotient([node, build.activate(node, "exponential")]),
    "scales": lambda node: Scale(Scale(Scale(node, 1, 3), 2), 1, 5),
    **{name: lambda node, name=name: Reduce([node, Scale(node, -2, 1)], name) for name in ("max", "min", "sum")},
}


def run_model(data, inputs):
    onnx.checker.check_model(data, full_check=True)
    return create_session(data).run(None, inputs)


def remove_metadata(data):
    model = onnx.load_from_string(data)
    del model.metadata_props[:]
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NODE_FACTORIES)
def test_each_node_kind_matches_runtime_and_reads_back(rng, name, dtype):
    hidden = Dense(Input(4, dtype), rng.normal(0, 1, (4, 3)))
    network, x = Network(NODE_FACTORIES[name](hidden)), rng.normal(0, 2, (30, 4)).astype(dtype)
    (actual,) = run_model(encode_onnx(network), {"input": x})
    assert actual.dtype == dtype
    assert_close(actual, network(x), 1e-5 if dtype == np.float32 or name == "gelu" else 1e-12)
    assert load_model(encode_onnx(network)) == network


@pytest.mark.parametrize("seed", range(8))
def test_random_graph_matches_runtime_and_is_reproducible(seed):
    rng = np.random.default_rng(seed)
    network, x = sample_graph(rng), np.float32(rng.normal(0, 1, (30, 5)))
    data = encode_onnx(network)
    assert_close(run_model(data, {"input": x})[0], network(x))
    assert_close(load_model(data)(x), network(x), 1e-6)
    assert encode_onnx(sample_graph(np.random.default_rng(seed))) == data


def test_network_without_layers():
    assert run_model(encode_onnx(Network(Input(2))), {"input": [[1, 2]]})[0].tolist() == [[1, 2]]


def test_algebra_results_read_back_equal(rng):
    a, b, c = (sample_network(rng) for _ in range(3))
    classifier = sample_network(rng, outputs=3, head="softmax")
    results = [(a | b) & ~c, a * b, mlpalg.average(a, b, c), ~mlpalg.average(a, b), mlpalg.stack(a, b), ~classifier]
    for network in results:
        assert load_model(encode_onnx(network)) == network


@pytest.mark.parametrize(
    ("inputs", "outputs", "body", "shapes"),
    [
        ("float[N,2,2] image", "float[N,2,2] mask", "mask = Sigmoid(image)", {"image": (5, 2, 2)}),
        ("float[1,1,1,4] a", "float[1,3] b", "f = Flatten(a) b = MatMul(f, w)", {"a": (1, 1, 1, 4)}),
        ("float[4] a", "float[3] b", "b = MatMul(a, w)", {"a": (4,)}),
        ("float[1,4] a", "float b", "h = MatMul(a, v) b = Squeeze(h)", {"a": (1, 4)}),
        (
            "float[N,3] state, int64[N,1] day",
            "float[N,3] action, float[N] value",
            "d = Cast<to=1>(day) h = Concat<axis=1>(d, state) action = MatMul(h, w) value = MatMul(h, v)",
            {"state": (5, 3), "day": (5, 1)},
        ),
    ],
)
def test_caller_of_the_original_can_call_the_copy(rng, tmp_path, inputs, outputs, body, shapes):
    model = create_model(body, inputs, outputs, w=(4, 3), v=(4,))
    feed = {name: rng.normal(0, 3, shape).astype(np.int64 if name == "day" else "f") for name, shape in shapes.items()}
    mlpalg.save(load_model(model), tmp_path / "copy.h5")
    data = encode_onnx(mlpalg.load(tmp_path / "copy.h5"))
    names = [output.name for output in model.graph.output]
    expected = create_session(model.SerializeToString()).run(names, feed)
    for actual_output, expected_output in zip(create_session(data).run(names, feed), expected, strict=True):
        assert_close(actual_output, expected_output)
    assert load_model(data).output == load_model(model).output


def test_named_layers_read_back_with_their_names_and_activations(rng):
    selection = build.select(Input(3), [2, 0]).with_name("selection")
    dense = Dense(selection, rng.normal(0, 1, (2, 2))).with_name("hidden")
    hidden = build.activate(dense, "gelu").with_name("hidden")
    network = Network(build.concat([hidden, Scale(hidden, 2).with_name("doubled")]).with_name("joined"))
    layers = load_model(encode_onnx(network)).layers[1:]
    assert [(layer.name, layer.output) for layer in layers] == [(each.name, each.output) for each in network.layers[1:]]


def test_layer_names_are_written_and_made_unique(rng):
    node = Input(2)
    for name in ("hidden", None, "hidden", "output"):
        node = Dense(node, rng.normal(0, 1, (2, 2))).with_name(name)
    data = encode_onnx(Network(Scale(build.activate(node, "gelu").with_name("gate"), 2).with_name("last")))
    run_model(data, {"input": [[1, 2]]})
    assert [layer.name for layer in load_model(data).layers[1:]] == [
        "hidden",
        "dense",
        "hidden_1",
        "output",
        "gate",
        "last",
    ]


def create_random_encodings(rng, column, has_text):
    """Return the encodings of one raw column, and the values that it accepts."""
    if rng.random() < 0.4:
        fill_value = rng.choice([None, rng.normal()])
        encodings = [NumericEncoding(column, fill_value)]
        if fill_value is not None and rng.random() < 0.5:
            encodings.append(MissingIndicatorEncoding(column))
        return encodings, [*rng.normal(0, 1, 3), *([] if fill_value is None else [np.nan])]
    categories = [(3, 1, 7), (0.5, 0.1, 2.0), ("west", "süd", "1")][rng.integers(3 if has_text else 2)]
    is_text = isinstance(categories[0], str)
    codes, unknown_code, missing_code = rng.integers(0, 3, 3), rng.choice([None, -1, 2]), rng.choice([None, 1])
    encoder = CategoryEncoder(categories, tuple(codes), unknown_code, missing_code)
    values = [*categories]
    values += [] if unknown_code is None else ["other" if is_text else 99]
    values += [] if missing_code is None else ["" if is_text else np.nan]
    indicators = [IndicatorEncoding(column, encoder, code) for code in range(rng.integers(0, 4))]
    return indicators or [OrdinalEncoding(column, encoder)], values


@pytest.mark.parametrize("seed", range(30))
def test_random_schema_runs_in_runtime_and_reads_back(seed):
    rng = np.random.default_rng(seed)
    columns = {name: create_random_encodings(rng, index, seed % 3) for index, name in enumerate("abcd")}
    encodings = rng.permutation([encoding for each, _ in columns.values() for encoding in each])
    dtype = (np.float32, np.float64)[seed % 2]
    output = Dense(Input(len(encodings), dtype), rng.normal(0, 1, (len(encodings), 2)))
    network = Network(output, InputSchema(4, tuple(columns), tuple(encodings)))
    table = {name: rng.choice(values, 40) for name, (_, values) in columns.items()}
    data = encode_onnx(network)
    feed = {"input": np.column_stack(list(table.values())).astype(dtype)} if not has_text(table) else {}
    for entry in onnx.load_from_string(data).graph.input if has_text(table) else ():
        input_dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        feed[entry.name] = table[entry.name].astype(input_dtype)[:, None]
    assert_close(run_model(data, feed)[0], network(table))
    assert load_model(data) == network
    assert_close(load_model(remove_metadata(data)).with_features(list(table))(table), network(table))


def has_text(table):
    return any(column.dtype.kind == "U" for column in table.values())


@pytest.mark.parametrize(
    ("categories", "unknown"), [(("a", "b"), "c"), (("a", "b"), ""), ((1, 2), 1.5), ((1, 2), np.nan)]
)
@pytest.mark.parametrize("is_ordinal", [False, True])
def test_unknown_category_fails_in_runtime(categories, unknown, is_ordinal):
    encoder = CategoryEncoder(categories)
    encoding = OrdinalEncoding(0, encoder) if is_ordinal else IndicatorEncoding(0, encoder, 1)
    session = create_session(encode_onnx(Network(Input(1), InputSchema(1, ("region",), (encoding,)))))
    name = session.get_inputs()[0].name
    assert session.run(None, {name: [[categories[1]]]})[0].tolist() == [[1]]
    with pytest.raises(Exception, match="unknown category in column region"):
        session.run(None, {name: [[unknown]]})


def test_column_that_is_read_as_a_category_and_as_a_number():
    def build_network(*categories):
        encodings = NumericEncoding(0), IndicatorEncoding(0, CategoryEncoder(categories), 0)
        return Network(Input(2), InputSchema(1, ("member",), encodings))

    contents = encode_onnx(network := build_network("False", "True"))
    assert create_session(contents).run(None, {"input": [[1], [0]]})[0].tolist() == [[1, 0], [0, 1]]
    assert load_model(contents) == network
    with pytest.raises(FormatError, match="'member' is read both as text and as a number"):
        encode_onnx(build_network("1", "other"))


def test_categories_that_collide_in_float32_are_refused():
    encoding = OrdinalEncoding(0, CategoryEncoder((2**24, 2**24 + 1)))
    with pytest.raises(FormatError, match="not distinct in float32"):
        encode_onnx(Network(Input(1), InputSchema(1, None, (encoding,))))


def test_saturated_outputs_still_decide():
    network = load_model(encode_onnx(build_linear_network([[30.0, 40.0]], task="multiclass")))
    assert network([1.0]).tolist() == [1, 1]
    assert network.decide([[1.0]]).tolist() == [1]


def test_metadata_reads_back_and_is_json(rng):
    network = with_all_facts(rng)
    assert load_model(encode_onnx(network)) == network
    stored = create_session(encode_onnx(network)).get_modelmeta().custom_metadata_map
    assert json.loads(stored["mlpalg"])["schema"]["column_names"] == list(network.features)


@pytest.mark.parametrize("has_checksum", [False, True])
def test_format_version_1_keeps_its_metadata(has_checksum):
    model = create_model("output = Gemm(input, w, b)", "float[N,2] input", "float[N,1] output", w=(2, 1), b=(1,))
    names = {"features": ["x", "y"], "classes": ["no", "yes"], "yes_labels": {"names": ["cat"], "inverted": True}}
    others = {"logits": "sigmoid", "expression": "~a.h5", "epsilon": 0.5, "sketches": [], "arrays": {}}
    metadata = json.dumps({"format_version": 1} | names | others)
    model.metadata_props.add(key="mlpalg", value=metadata)
    if has_checksum:
        parts = [*model.graph.node, *model.graph.initializer, *model.graph.input, *model.graph.output]
        digest = hashlib.sha256(metadata.encode() + b"".join(part.SerializeToString() for part in parts))
        checksum = model.metadata_props.add(key="mlpalg.checksum", value=f"{0:012}:{digest.hexdigest()}")
        checksum.value = f"{model.ByteSize():012}:{digest.hexdigest()}"
    network = load_model(model)
    assert (network.features, network.classes, network.task) == (("x", "y"), ("no", "yes"), "binary")
    assert (network.head.logits, network.expression, network.epsilon) == ("sigmoid", "~a.h5", 0.5)
    assert network.head.positive_labels == LabelSet(("cat",), inverted=True)


def test_file_saved_again_by_another_tool(rng):
    network = with_all_facts(rng)
    model = onnx.load_from_string(encode_onnx(network))
    model.ir_version, model.opset_import[0].version = 8, 14
    assert load_model(model) == network
    assert load_model(onnx.shape_inference.infer_shapes(model)) == network
    converted = load_model(onnx.version_converter.convert_version(model, 20))
    assert (converted.output, converted.features, converted.sketches) == (
        network.output,
        network.features,
        network.sketches,
    )


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "hard_sigmoid", "gelu", "gelu_tanh", "swish", "layer_norm"])
def test_file_optimized_by_runtime(rng, tmp_path, name):
    hidden = Scale(NODE_FACTORIES[name](Dense(Input(4), rng.normal(0, 1, (4, 3)))), [1, 2, 3], 1)
    network = Network(build.chain([(rng.normal(0, 1, (3, 1)), 0, "sigmoid")], hidden), classes=("no", "yes"))
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    create_session(
        encode_onnx(network), optimized_model_filepath=str(tmp_path / "a.onnx"), graph_optimization_level=level
    )
    optimized, x = mlpalg.load(tmp_path / "a.onnx"), rng.normal(0, 2, (30, 4))
    assert_close(optimized(x), network(x))
    assert optimized.classes == ("no", "yes")


def test_metadata_that_an_edit_invalidated_is_dropped(rng):
    model = onnx.load_from_string(
        encode_onnx(sample_network(rng, 4, 3, "linear", logits="softmax", classes=tuple("abc")))
    )
    model.graph.node.append(onnx.helper.make_node("Softmax", ["output"], ["p"]))
    model.graph.output[0].name = "p"
    head = load_model(model).head
    assert (head.name, head.logits, head.classes) == ("p", None, tuple("abc"))
    model.graph.node.append(onnx.helper.make_node("Concat", ["p", "p"], ["twice"], axis=1))
    model.graph.output[0].name = "twice"
    assert load_model(model).classes is None


def test_bit_flips_and_truncation_are_detected_or_harmless():
    network = load_model(create_model("y = Elu(x)", "float[N,2] x")).with_features(["a", "b"])
    assert_damage_is_caught(encode_onnx(network), network)


def test_network_too_large_for_protobuf(rng, monkeypatch):
    monkeypatch.setattr(write, "MAX_FILE_SIZE", 10)
    with pytest.raises(FormatError, match=r"2 GiB.*Write \.h5"):
        encode_onnx(sample_network(rng))


def test_name_that_is_not_unicode_is_refused(rng):
    output = sample_network(rng).output.source.with_name("caf\udce9")
    with pytest.raises(FormatError, match="only UTF-8"):
        encode_onnx(Network(output))


def test_missing_package_reports_install_command():
    script = "import sys; sys.modules['onnx'] = None; import mlpalg.formats.onnx.read"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "pip install onnx" in result.stderr
