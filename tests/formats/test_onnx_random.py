"""Seeded random ONNX graphs. Each one matches onnxruntime on a whole batch, or is refused."""

import numpy as np
import onnxruntime
import pytest

from mlpalg.errors import FormatError
from mlpalg.formats.onnx.write import encode_onnx
from tests.formats.onnx_models import assert_close, create_model, create_session, load_model

# Each step maps tensors $a and $b of shape batch × 2 × 3 to $y of that shape. $t and $u are temporaries.
STEPS = [
    *(f"$y = {operator}($a)" for operator in ("Relu", "Sigmoid", "Tanh", "Softplus", "Abs", "Neg", "Elu", "Identity")),
    *(f"$y = {operator}($a, {other})" for operator in ("Add", "Sub", "Mul", "Max", "Min") for other in ("$b", "@")),
    *(f"$y = {operator}(@, $a)" for operator in ("Add", "Sub", "Mul")),
    "$y = Div($a, half)",
    "$y = Clip($a, zero, one)",
    "$y = HardSigmoid($a)",
    "$t = Softplus($b) $u = Add($t, one) $y = Div($a, $u)",
    "$y = MatMul($a, square)",
    "$y = MatMul(mixer, $a)",
    "$y = Softmax<axis=#>($a)",
    "$y = LayerNormalization<axis=2, epsilon=0.1>($a, vector)",
    *(f"$t = Reduce{kind}<axes=[#]>($a) $y = Sub($b, $t)" for kind in ("Mean", "Max", "L2")),
    "$t = Greater(x, @) $y = Where($t, $a, $b)",
    "$t = Less(x, zero) $y = Where($t, @, $a)",
    "$t = Shape($a) $y = Expand(@, $t)",
    "$t = Transpose<perm=[0, 2, 1]>($a) $y = Reshape($t, shape)",
    "$t = Transpose<perm=[1, 0, 2]>($a) $u = Mul($t, vector) $y = Transpose<perm=[1, 0, 2]>($u)",
    "$t = Concat<axis=2>($a, $b) $y = Gather<axis=2>($t, columns)",
    "$t = Reshape($a, rows) $u = Gemm($t, square, vector) $y = Reshape($u, shape)",
]
SCALARS = {"zero": 0.0, "half": 0.5, "one": 1.0}
CONSTANTS = {"vector": (3,), "column": (2, 1), "square": (3, 3), "mixer": (2, 2), **SCALARS}
INDICES = {"shape": [-1, 2, 3], "rows": [-1, 3], "columns": [4, 0, 3]}


def create_random_model(rng, step_count=8):
    names, lines = ["x"], []
    for index in range(step_count):
        output = "y" if index == step_count - 1 else f"h{index}"
        substitutions = {
            "$a": names[-1],
            "$b": rng.choice(names[-3:]),
            "$y": output,
            "$t": f"t{index}",
            "$u": f"u{index}",
            "@": rng.choice(["vector", "column", *SCALARS]),
            "#": rng.choice([0, 1, 2, -1], p=[0.1, 0.3, 0.3, 0.3]),  # axis 0 mixes the rows
        }
        line = str(rng.choice(STEPS))
        for placeholder, text in substitutions.items():
            line = line.replace(placeholder, str(text))
        lines.append(line)
        names.append(output)
    return create_model(" ".join(lines), x="float[N,2,3] x", **CONSTANTS, **INDICES)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_match_runtime_or_are_refused(seed):
    rng, refusal_count = np.random.default_rng(seed), 0
    unoptimized = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for _ in range(25):
        model, x = create_random_model(rng), np.float32(rng.normal(0, 1, (5, 2, 3)))
        try:
            network = load_model(model)
        except FormatError:
            refusal_count += 1
            continue
        for data in model.SerializeToString(), encode_onnx(network):
            (expected,) = create_session(data, graph_optimization_level=unoptimized).run(None, {"x": x})
            assert_close(network(x).reshape(x.shape), expected, 1e-4)
        assert_close(load_model(encode_onnx(network))(x), network(x))
    assert refusal_count <= 8
