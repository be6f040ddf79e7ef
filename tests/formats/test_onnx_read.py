"""Reading the operators and subgraphs that exporters emit, against onnxruntime."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import mlpalg
from mlpalg.errors import FormatError, MlpalgError
from tests.formats.onnx_models import (
    assert_close,
    assert_matches_runtime,
    create_model,
    create_session,
    load_model,
    run_rows,
)

NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "six": 6.0, "root": 2**0.5, "twenty": 20.0}
NUMBERS |= {"three": 3.0, "cubic": 0.044715, "gain": (2 / np.pi) ** 0.5}
INDICES = {"i0": [0], "i1": [1], "i2": [2], "last": [-1], "end": [2**63 - 1], "first": 0}
CONSTANTS = {"w": (4, 3), "b": (3,), "s": (4, 4), "v": (4,), **NUMBERS, **INDICES}
NORM = {"g": (3,), "m": (3,), "var": [0.5, 1.0, 2.0]}


def create_graph(body, **options):
    return create_model(body, **CONSTANTS | options)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("y = Gemm<alpha=0.5, beta=2.0, transB=1>(x, t, b)", {"t": (3, 4)}),
        ("t = Transpose(x) h = Gemm<transA=1, transB=0>(w, t, c) y = Transpose(h)", {"c": (3, 1)}),
        ("h = MatMul(x, w) y = Gemm(x, w, h)", {}),
        ("y = MatMul(x, v)", {}),
        ('y = Einsum<equation="bi,oi->bo">(x, s)', {}),
        ('y = Einsum<equation="...i, io -> ...o">(x, s)', {"x": "float[N,2,4] x"}),
        ("y = Pad(x, pads)", {"pads": [0, 1, 0, 2]}),
        ("y = Pad(x, pads, six, last)", {"x": "float[N,2,2] x", "pads": [1, 0], "opset": 18}),
        ("y = Pad<pads=[0,0,0,1], value=3.0>(x)", {"opset": 10}),
        ("h = MatMul(s, x) y = Softmax<axis=0>(h)", {"x": "float[4] x"}),
        ("y = MatMul(x, w)", {"x": "float[N,2,4] x"}),
        ("h = MatMul(x, w) y = Reshape(h, to)", {"x": "float[7,4] x", "to": [7, 3, 1]}),
        ("h = Sub(x, c) f = Flatten(h) y = MatMul(f, w)", {"x": "float[1,1,1,4] x", "c": (1, 1, 1, 4)}),
        ("h = Conv(x, k, b) y = Flatten(h)", {"x": "float[N,2,2,3] x", "k": (3, 2, 2, 3)}),
        ("h = Conv(x, k, b) y = Flatten(h)", {"x": "float[N,1,1,3] x", "k": (3, 1, 1, 3)}),
        ("n = ReduceL2<axes=[0]>(w) u = Div(w, n) k = Mul(u, b) y = MatMul(x, k)", {}),
        ("h = MatMul(x, s) p = Sigmoid(h) y = Mul(x, p)", {}),
        ("a = Abs(x) d = Add(a, two) h = MatMul(x, s) y = Div(h, d)", {}),
        (
            "a = Abs(x) d = Add(a, half) p = Pow(d, exponent) q = Pow(x, cube) y = Add(p, q)",
            {"exponent": -1.5, "cube": 3.0},
        ),
        ("y = LayerNormalization<epsilon=0.1>(x, v, v)", {}),
        ("y = LayerNormalization<axis=1>(x, c)", {"x": "float[N,3,2] x", "c": (3, 2)}),
        ("y = LayerNormalization(x, v)", {"x": "float[N,3,4] x"}),
        ("y = RMSNormalization(x, v)", {"opset": 23}),
        ("y = InstanceNormalization<epsilon=0.1>(x, b, b)", {"x": "float[N,3,4] x"}),
        *((f"y = LpNormalization<p={order}>(x)", {}) for order in (1, 2)),
        *((f'y = ai.onnx.ml.Normalizer<norm="{norm}">(x)', {}) for norm in ("L1", "L2", "MAX")),
        *(
            (f"y = Reduce{kind}<axes=[1], keepdims=0>(x)", {})
            for kind in ("L1", "L2", "LogSumExp", "Prod", "SumSquare")
        ),
        ("y = ReduceL1<noop_with_empty_axes=1>(x)", {"opset": 18}),
        *(
            (f"y = {operator}(x)", {"opset": 18})
            for operator in ("Floor", "Ceil", "Round", "Sign", "Mish", "HardSwish")
        ),
        ('y = Gelu<approximate="tanh">(x)', {"opset": 20}),
        ("y = com.microsoft.FastGelu(x, v)", {}),
        *(
            (f"c = {operator}(x, half) y = Where(c, v, x)", {})
            for operator in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
        ),
        *(
            (f"a = Greater(x, v) c = Cast<to=9>(x) n = Not(a) d = {operator}(n, c) y = Cast<to=1>(d)", {})
            for operator in ("And", "Or", "Xor")
        ),
        ("r = Relu(x) c = Greater(r, zero) q = Div(v, r) y = Where(c, q, x)", {}),
        ("i = Cast<to=7>(x) y = Cast<to=1>(i)", {}),
        ("y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=0.0>(x)", {}),
        ("y = ai.onnx.ml.Binarizer<threshold=1.0>(x)", {}),
        ("d = Shape(x) c = Expand(v, d) t = ReduceSum(c, i1) y = Mul(x, t)", {}),
        ("y = Tile(x, repeats)", {"repeats": [1, 3]}),
        ("y = GlobalAveragePool(x)", {"x": "float[N,2,3] x"}),
        (
            "d = Shape(x) n = Gather(d, first) u = Unsqueeze(n, i0) to = Concat<axis=0>(u, last) "
            "f = Reshape(x, to) y = MatMul(f, w)",
            {"x": "float[N,2,2] x"},
        ),
        (
            "f = Reshape(x, flat) h = MatMul(f, w) d = Shape(x) lead = Slice(d, i0, i2) "
            "to = Concat<axis=0>(lead, last) y = Reshape(h, to)",
            {"x": "float[N,5,4] x", "flat": [-1, 4]},
        ),
        ("y = Reshape(x, to)", {"to": [0, 2, -1]}),
        ("h = MatMul(x, w) y = Reshape(h, to)", {"to": [-1, 1]}),
        ("h = MatMul(x, w) y = BatchNormalization<epsilon=0.1>(h, g, b, m, var)", NORM),
        ("y = BatchNormalization(x, g, b, m, var)", {"x": "float[N,3,2] x", **NORM}),
        ("y = Softmax<axis=1>(x)", {"x": "float[N,3,2] x"}),
        ("y = Softmax<axis=1>(x)", {"x": "float[N,3,2] x", "opset": 11}),
        ("y = PRelu(x, v)", {}),
        ("y = LeakyRelu<alpha=-0.5>(x)", {}),
        ("y = Clip(x, half, two)", {}),
        ("y = Clip(x, , half)", {}),
        ("y = Clip<min=-1.0, max=1.0>(x)", {"opset": 9}),
        ("y = HardSigmoid<alpha=0.3, beta=0.2>(x)", {}),
        ("y = Selu<alpha=1.2, gamma=0.7>(x)", {}),
        ("y = Celu<alpha=0.5>(x)", {}),
        ("a = Abs(x) n = Sub(v, a) y = Div(n, v)", {}),
        ("y, mask = Dropout(x, half)", {}),
        ("h = MatMul(x, s) a = Max(x, h, v) c = Min(x, h) y = Mean(a, c, x)", {}),
        ("p, q = Split<axis=1>(x, parts) y = Concat<axis=-1>(q, p, q)", {"parts": [1, 3]}),
        ("p, q = Split<axis=1>(x) y = Sub(p, q)", {"opset": 11}),
        ("q = SplitToSequence<axis=1>(x, size) y = SequenceAt(q, at)", {"size": 3, "at": 1}),
        ("y = Slice(x, from, to, axes, steps)", {"from": [0, -1], "to": [2**62, -9], "axes": [0, 1], "steps": [1, -2]}),
        ("y = Slice<starts=[1], ends=[3], axes=[1]>(x)", {"opset": 9}),
        ("y = Gather<axis=1>(x, at)", {"at": [[3, 0], [-1, 1]]}),
        ("t = Transpose(x) h = GatherND(t, at) y = Transpose(h)", {"at": [[3], [1]]}),
        ("m = ReduceMean<axes=[1]>(x) t = ReduceMax<axes=[-1]>(x) h = Sub(x, m) y = Add(h, t)", {}),
        ("d = Shape(x) ones = Expand(one, d) y = Concat<axis=1>(x, ones)", {}),
        ("c = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>() r = Sqrt(c) y = Div(x, r)", {}),
        ("h = Cast<to=1>(x) y = MatMul(h, w)", {"x": "double[N,4] x"}),
        ("y = MatMul(x, d)", {"x": "double[N,4] x", "y": "double[] y", "d": np.eye(4) / 3}),
        ("c = Cast<to=1>(d) y = MatMul(x, c)", {"d": np.float16(np.eye(4) / 3)}),
        (
            "c = Concat<axis=1>(z, x) y = MatMul(c, w) p = Sigmoid(z)",
            {"x": "float[N,3] x, float[N,1] z", "y": "float[] p, float[] y"},
        ),
        (
            "d = Shape(x) n = Gather(d, i2) c = Equal(n, i1) y = If(c) <then_branch = t () => (float[] a) "
            "{a = Squeeze(x, i2)}, else_branch = e () => (float[] a) {a = Neg(x)}>",
            {"x": "float[N,4,1] x"},
        ),
        (
            "y = local.leak<slope=0.3>(x)",
            {
                "functions": '<domain: "local", opset_import: ["" : 17]> '
                "leak<slope>(t) => (r) {r = LeakyRelu<alpha: float = @slope>(t)}"
            },
        ),
    ],
)
def test_operators_match_the_runtime(body, options):
    assert_matches_runtime(create_graph(body, **options))


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("a = Div(h, root) e = Erf(a) p = Add(e, one) m = Mul(h, p) y = Mul(m, half)", "gelu"),
        ("m = Mul(half, h) a = Div(h, root) e = Erf(a) p = Add(one, e) y = Mul(m, p)", "gelu"),
        ("a = Div(h, root) e = Erf(a) p = Add(e, one) m = Mul(p, half) y = Mul(h, m)", "gelu"),
        (
            "c = Pow(h, three) m = Mul(c, cubic) a = Add(m, h) u = Mul(gain, a) t = Tanh(u) p = Add(t, one) "
            "q = Mul(p, half) y = Mul(h, q)",
            "gelu_tanh",
        ),
        ("p = Sigmoid(h) y = Mul(p, h)", "swish"),
        ("p = Softplus(h) t = Tanh(p) y = Mul(h, t)", "mish"),
        ("p = HardSigmoid<alpha=0.16666667>(h) y = Mul(h, p)", "hard_swish"),
        ("a = Add(h, three) c = Clip(a, zero, six) m = Mul(h, c) y = Div(m, six)", "hard_swish"),
        ("e = Exp(h) p = Add(e, one) y = Log(p)", "softplus"),
        ("p = Softplus(h) big = Greater(h, twenty) y = Where(big, h, p)", "softplus"),
        ("a = Abs(h) p = Add(a, one) y = Div(h, p)", "softsign"),
        ("n = Neg(h) e = Exp(n) p = Add(e, one) y = Reciprocal(p)", "sigmoid"),
        ("up = Greater(h, zero) m = Mul(h, half) y = Where(up, h, m)", "leaky_relu(0.5)"),
        ("up = Greater(h, zero) e = Elu(h) m = Mul(e, two) y = Where(up, e, m)", "elu(2)"),
        ("d = Shape(h) z = ConstantOfShape(d) up = Greater(h, z) y = Where(up, h, z)", "relu"),
        (
            "up = Greater(h, zero) down = Not(up) u = Cast<to=1>(up) d = Cast<to=1>(down) e = Elu(h) p = Mul(u, e) "
            "m = Mul(e, half) q = Mul(d, m) y = Add(p, q)",
            "elu(0.5)",
        ),
        ("y = Max(h, zero)", "relu"),
        ("y = Clip(h, zero, six)", "capped_relu(6)"),
        ("y = PRelu(h, half)", "leaky_relu(0.5)"),
        ("e = Exp(h) total = ReduceSum(e, i1) y = Div(e, total)", "softmax"),
        ("p = Softmax(h) y = Log(p)", "log_softmax"),
    ],
)
def test_decomposed_activation_becomes_one_node(formula, name):
    network = assert_matches_runtime(create_graph(f"product = MatMul(x, w) h = Add(product, b) {formula}"))
    assert network.plain
    assert str(network.output.activation) == name


def test_decomposed_layer_norm_becomes_one_node():
    decomposed = create_graph(
        "m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) q = Mul(c, c) r = ReduceMean<axes=[1]>(q) a = Add(half, r) "
        "d = Sqrt(a) i = Reciprocal(d) n = Mul(i, c) y = Mul(n, v)"
    )
    assert assert_matches_runtime(decomposed) == load_model(create_graph("y = LayerNormalization<epsilon=0.5>(x, v)"))


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("a = Add(x, offset) d = Abs(a) c = Less(d, half) y = Where(c, zero, x)", {"offset": 999.0}),
        ("c = Greater(x, tiny) y = Where(c, x, zero)", {"tiny": 1e-3}),
        ("c = Greater(x, huge) r = Relu(x) y = Where(c, zero, r)", {"huge": 1e12}),
        ("a = Mul(x, almost_one) p = Sigmoid(a) y = Mul(x, p)", {"almost_one": 1.001}),
        ("c = Greater(x, zero) m = Mul(x, v) y = Where(c, x, m)", {}),
        ("c = Greater(x, zero) m = Neg(x) y = Where(c, x, m)", {}),
    ],
)
def test_subgraph_that_resembles_an_activation_is_read_literally(body, constants):
    model, x = create_graph(body, **constants), np.float32([[-999, 5e-4, 2e12, -3], [-3, 2, -1, 1]])
    np.testing.assert_allclose(load_model(model)(x), run_rows(model, x), rtol=1e-5, atol=1e-6)


def test_gemm_keeps_leading_axes_from_opset_29():
    actual = load_model(create_graph("y = Gemm(x, w, b)", x="float[N,2,4] x", opset=29))
    assert actual == assert_matches_runtime(create_graph("h = MatMul(x, w) y = Add(h, b)", x="float[N,2,4] x"))


@pytest.mark.parametrize(("operator", "activation"), [("SwiGLU", "Swish"), ("GeGLU", "Gelu")])
def test_gated_unit_equals_its_definition(operator, activation):
    definition = create_graph(f"h = MatMul(x, s) a = {activation}(h) y = Mul(a, x)", opset=29)
    assert load_model(create_graph(f"h = MatMul(x, s) y = {operator}(h, x)", opset=29)) == load_model(definition)


@pytest.mark.parametrize(
    ("body", "options", "dtype"),
    [
        ("h = Sub(x, start) y = Cast<to=1>(h)", {"start": np.array(1.7e9)}, np.float64),
        ("h = Cast<to=1>(x) y = Sub(h, start)", {"start": 1.7e9}, np.float32),
    ],
)
def test_network_has_the_precision_that_the_graph_computes_in(body, options, dtype):
    model, x = create_graph(body, x="double[N,2] x", **options), np.array([[1_700_000_001.0, 1_700_000_486.0]])
    assert load_model(model).dtype == dtype
    assert load_model(model)(x).tolist() == run_rows(model, x).tolist()


@pytest.mark.parametrize("is_per_channel", [False, True])
@pytest.mark.parametrize("activation_type", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_quantized_model_matches_runtime(tmp_path, rng, is_per_channel, activation_type):
    x = np.float32(rng.normal(0, 1, (200, 4)))
    batches = iter([{"x": x[:50]}])  # the other rows partly exceed the calibrated range
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    model = create_model("h = Gemm(x, s, v) r = Relu(h) y = Gemm(r, w, b)", y="float[N,3] y", **CONSTANTS)
    onnx.save(model, tmp_path / "float.onnx")
    options = {"per_channel": is_per_channel, "activation_type": activation_type}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", reader, **options)
    unoptimized = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = create_session(tmp_path / "int8.onnx", graph_optimization_level=unoptimized).run(None, {"x": x})
    assert_close(mlpalg.load(tmp_path / "int8.onnx")(x), expected)
    assert np.abs(load_model(model)(x) - expected).max() > 1e-3


@pytest.mark.parametrize("step_size", [1 / 255, 0.1, 0.3])
def test_quantization_rounds_ties_as_runtime_does(step_size):
    body = "q = QuantizeLinear(x, step, point) y = DequantizeLinear(q, step, point)"
    model = create_model(body, x="float[N,300] x", step=step_size, point=np.array(3, np.uint8))
    x = np.float32([(np.arange(300) - 9.5) * step_size])
    assert_close(load_model(model)(x), run_rows(model, x), 1e-6)


def test_embedding_becomes_a_categorical_column():
    model = create_graph("e = Gather(w, x) y = Flatten(e)", x="int64[N,2] x")
    x = np.array([[0, 3], [2, 2], [1, 0]])
    assert_close(load_model(model)(x), run_rows(model, x))
    with pytest.raises(MlpalgError, match="category '4' is unknown"):
        load_model(model)([[0, 4]])


def test_embeddings_of_one_column_share_their_indicators():
    model = create_graph("a = Gather(t, x) c = Gather(u, x) y = Mul(a, c)", x="int64[N] x", t=(5000, 2), u=(5000, 2))
    network, x = load_model(model), np.array([[0], [4999]])
    assert network.inputs == 5000
    assert_close(network(x), run_rows(model, x))


def test_string_lookup_and_one_hot_become_a_categorical_column():
    model = create_graph(
        'i = ai.onnx.ml.CategoryMapper<cats_strings=["b", "a"], cats_int64s=[1, 3], default_int64=0>(x) '
        "e = OneHot(i, depth, off_on) f = Flatten(e) y = MatMul(f, w)",
        x="string[N,1] x",
        depth=4,
        off_on=[0.0, 1.0],
    )
    x = np.array([["a"], ["other"], ["b"]], object)
    assert_close(load_model(model)(x), run_rows(model, x))


def test_nan_replacement_becomes_a_fill_value():
    model = create_graph("h = Mul(x, v) n = IsNaN(h) f = Where(n, two, h) y = MatMul(f, w)")
    x = np.float32([[1, np.nan, 3, np.nan], [np.nan, 0, np.nan, 2]])
    assert_close(load_model(model)(x), run_rows(model, x))


def test_outputs_become_heads_and_node_names_become_layer_names():
    model = create_graph(
        "[trunk] h = MatMul(x, s) [scores] z = MatMul(h, w) color = Softmax(z) t = MatMul(h, v) ok = Sigmoid(t)",
        y="float[N,3] color, float[N] ok, float[N,4] h",
    )
    network = assert_matches_runtime(model)
    assert [(head.name, head.task, head.shape) for head in network.heads] == [
        ("color", "multiclass", None),
        ("ok", "binary", ()),
        ("h", "unknown", None),
    ]
    assert [layer.name for layer in network.layers[:3]] == ["x", "trunk", "scores"]


def test_gelu_with_erfc_is_recognized():
    model = create_graph("m = Mul(half, x) n = Neg(x) a = Div(n, root) e = Erfc(a) y = Mul(m, e)")
    assert load_model(model) == load_model(create_graph("y = Gelu(x)", opset=20))


def test_broadcasting_as_in_opset_6():
    network = load_model(
        create_graph("y = Add<broadcast=1, axis=1>(x, c)", x="float[N,2,2] x", opset=6, c=[10.0, 20.0])
    )
    assert network([1, 2, 3, 4]).tolist() == [11, 12, 23, 24]


def test_an_undeclared_width_comes_from_the_first_layer():
    body = "h = Cast<to=1>(x) y = MatMul(h, w)"
    assert load_model(create_graph(body, x="float[N,M] x")) == load_model(create_graph(body))


def test_unsorted_nodes_and_initializers_listed_as_inputs():
    unsorted = create_graph("y = Relu(h) h = MatMul(x, w) unused = Sin(x)", x="float[4,3] w, float[N,4] x")
    assert load_model(unsorted) == load_model(create_graph("h = MatMul(x, w) y = Relu(h)"))


@pytest.mark.parametrize("element", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE])
def test_values_that_are_not_stored_raw(element):
    model = create_model("y = Mul(x, c)")
    model.graph.initializer.append(onnx.helper.make_tensor("c", element, [4], [1.5, -2, 0.25, 3]))
    assert load_model(model)(np.ones(4)).tolist() == [1.5, -2, 0.25, 3]


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("h = Sin(x) y = Relu(h)", {}, r"node 'h' \(Sin\)"),
        ("y = custom.Relu(x)", {}, r"custom\.Relu"),
        ("y = com.microsoft.Relu(x)", {}, r"com\.microsoft\.Relu"),
        ("y = Relu(x)", {"opset": 30}, "opset 30 of ai.onnx"),
        ("m = ReduceMean<axes=[1]>(x) y = Cast<to=1>(m)", {"x": "int32[N,4] x"}, "ReduceMean.*int32"),
        ("m = Add(x, x) y = Cast<to=1>(m)", {"x": "uint8[N,4] x"}, "Add.*uint8"),
        ("m = Cast<to=2>(x) y = Cast<to=1>(m)", {"x": "int64[N,4] x"}, "cast from int64 to uint8"),
        ("d = Shape(x) c = Expand(one, d) n = ReduceSum(c, i0) y = Div(x, n)", {}, "mixes the rows"),
        ("y = Tile(x, repeats)", {"repeats": [2, 1]}, "Tile"),
        ('y = Einsum<equation="bi,bi->bb">(x, s)', {"x": "float[4,4] x"}, "not that of a dense layer"),
        ('y = Einsum<equation="bi,bo->bo">(x, s)', {"x": "float[4,4] x"}, "not that of a dense layer"),
        ("y = Pad(x, pads)", {"pads": [1, 0, 0, 0]}, "mixes the rows"),
        ("y = Pad(x, pads)", {"pads": [0, 0, 0, 10**12]}, "the limit is"),
        ('y = Pad<mode="edge">(x, pads)', {"pads": [0, 1, 0, 0]}, "mode constant"),
        ("c = Greater(x, zero) l = Log(x) y = Where(c, l, x)", {}, "non-finite"),
        ("c = Greater(x, zero) p = Div(x, x) q = Div(p, p) y = Where(c, q, x)", {}, "non-finite"),
        ("y, step, point = DynamicQuantizeLinear(x)", {}, "static quantization"),
        ("t = Transpose(x) y = MatMul(t, x)", {}, "both matrices"),
        ("a = Div(x, two) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)", {}, "Erf"),
        ("y = Conv(x, k)", {"x": "float[N,1,4] x", "k": (2, 1, 2)}, "convolution"),
        ("y = Conv<pads=[1, 1]>(x, k)", {"x": "float[N,1,4] x", "k": (2, 1, 4)}, "convolution"),
        ("e = Erf(x) y = Mul(e, tiny)", {"tiny": 1e-9}, "Erf"),
        ("y = Cast<to=7>(x)", {}, "integer arithmetic"),
        ("y = Dropout(x, half, on)", {"on": True}, "training mode"),
        ("h, y = Dropout(x)", {}, "only its first output"),
        ("y = ArgMax<axis=1>(x)", {}, "ArgMax"),
        ("h = MatMul(x, w) y = ArgMax<axis=1>(h) p = Softmax(x)", {"y": "int64[] y, float[] p"}, "ArgMax"),
        ("y = Softmax<axis=0>(x)", {}, "mixes the rows"),
        ("y = ReduceMean<axes=[0]>(x)", {"x": "float[8,4] x"}, "mixes the rows"),
        ("y = Slice(x, i0, i1, i0)", {}, "mixes the rows"),
        ("y = Reshape(x, to)", {"to": [4, -1]}, "mixes the rows"),
        ("t = Transpose(x) y = Add(x, t)", {"x": "float[N,1] x"}, "mixes the rows"),
        ("y = Add(x, s)", {"x": "float[4,4] x"}, "differs between the rows"),
        ("d = Shape(x) n = Gather(d, i0) f = Cast<to=1>(n) y = Div(x, f)", {}, "number of rows"),
        ("y = Relu(x)", {"x": "float[N,T,4] x"}, "dynamic axis"),
        ("y = Sub(x, mean)", {"x": "float[N,4] x, float[1,4] mean"}, "'mean' cannot take a batch"),
        ("y = Relu(x)", {"x": "string[N,4] x"}, "its input is text"),
        ("y = Relu(v)", {}, "does not depend"),
    ],
)
def test_unsupported_graph_is_refused_by_name(body, options, message):
    with pytest.raises(FormatError, match=message):
        load_model(create_graph(body, **options))


def test_public_files_match_recorded_outputs(shared):
    files = sorted((shared / "wild").glob("ox_*.onnx"))
    assert files
    for file in files:
        recorded = np.load(file.with_suffix(".expected.npz"))
        assert_close(mlpalg.load(file)(recorded["x"]), recorded["y" if "y" in recorded else "y_rebuilt"])
    with pytest.raises(FormatError, match=r"no_conv\.onnx: node '.+' \(Conv\)"):
        mlpalg.load(shared / "wild" / "no_conv.onnx")
