"""Small ONNX models from their text form, and onnxruntime as the oracle for them."""

import io

import numpy as np
import onnx
import onnxruntime

import mlpalg


def create_model(body, x="float[N,4] x", y="float[] y", opset=17, functions="", **constants):
    """Build a model. A constant given as a tuple is a random array of that shape."""
    imports = f'["" : {opset}, "ai.onnx.ml" : 2, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: {imports}> g ({x}) => ({y}) {{{body}}} {functions}")
    rng = np.random.default_rng(0)
    for name, value in constants.items():
        array = np.float32(rng.normal(0, 1, value)) if isinstance(value, tuple) else np.asarray(value)
        array = np.float32(array) if array.dtype == float and not isinstance(value, np.ndarray) else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def load_model(model):
    return mlpalg.load(io.BytesIO(model if isinstance(model, bytes) else model.SerializeToString()))


def create_session(data, **overrides):
    options = onnxruntime.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, "log_severity_level": 4, **overrides}.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(data, options)


def run_rows(model, x):
    """Run each row by itself, repeated to fill a fixed batch, and concatenate all outputs."""
    session = create_session(model.SerializeToString())
    shapes = {
        entry.name: [size if isinstance(size, int) else 1 for size in entry.shape] for entry in session.get_inputs()
    }
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    batch_size = sum(np.prod(shape) for shape in shapes.values()) // x.shape[1]
    ends = np.cumsum([np.prod(shape) // batch_size for shape in shapes.values()])

    def run_row(row):
        parts = zip(shapes.items(), np.split(row.astype(dtype), ends[:-1]), strict=True)
        outputs = session.run(None, {name: np.resize(part, shape) for (name, shape), part in parts})
        return np.concatenate([output.reshape(batch_size, -1)[0] for output in outputs])

    return np.array([run_row(row) for row in x])


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * max(1, np.abs(expected).max())


def assert_matches_runtime(model, tolerance=1e-5):
    """Read a model, check it against onnxruntime, and return the network."""
    network = load_model(model)
    x = np.float32(np.random.default_rng(1).normal(0, 2, (20, network.inputs)))
    x[::2] = np.round(2 * x[::2]) / 2  # values at the thresholds of comparisons and rounding
    x[-1] = 0
    assert_close(network(x), run_rows(model, x), tolerance)
    return network
