"""Networks that cover everything the Keras writers must lower."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from mlpalg import Network
from mlpalg.graph import activations, build
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Concat, Dense, Input, L2Normalize, LayerNorm, Product, Quotient, Reduce, Scale, Select
from mlpalg.model.input_schema import InputSchema, TensorSpec
from mlpalg.model.output_spec import Head, OutputSpec

ACTIVATIONS = [*map(get_activation, activations.NAMES), get_activation("elu", 0.4), get_activation("hard_sigmoid", 0.2)]
L2_EPSILONS = (2.0**-100, 2.0**-30, 2.0)


def build_every_node_network(rng, dtype=np.float32):
    """Return a network whose outputs are one node of each kind and activation."""
    x = Dense(Input(4, dtype), rng.normal(0, 0.5, (4, 3)), rng.normal(size=3)).with_name("hidden")
    positive = build.activate(x, "softplus")
    nodes = [build.activate(positive if function.name in ("log", "sqrt") else x, function) for function in ACTIVATIONS]
    nodes += [Scale(x, rng.normal(size=3), rng.normal(size=3)), Scale(x, 0.1, rng.normal(size=3)), Scale(x, 1, 0)]
    nodes += [Select(x, [2, 0, 0, 1]), Product([x, positive]), Quotient([positive, x]), LayerNorm(x, 1e-5)]
    nodes += [L2Normalize(x, 1e-12), L2Normalize(x, 2.0), Concat([x, positive]).with_name("odd name/with:marks")]
    nodes += [Reduce([x, positive, x], operation) for operation in ("max", "min", "sum")]
    return Network(Concat(nodes))


def build_structured_network(rng, is_keyed):
    """Return a network with several shaped inputs, of which one is an integer and one is unused, and several heads."""
    tensors = [TensorSpec("image", (2, 3), "uint8"), TensorSpec("body mass", ()), TensorSpec("unused", (2,))]
    image, mass, _ = build.split(Input(9), [6, 1, 2])
    grid = Dense(image, rng.normal(size=(6, 4))).with_name("embedding")
    heads = [Head(4, name="z_grid", shape=(2, 2)), Head(1, name="mass", shape=()), Head(4, name="a"), Head(4, name="b")]
    output = Concat([Dense(image, rng.normal(size=(6, 4))), mass, grid, grid])
    return Network(output, InputSchema(9, tensors=tensors, is_keyed=is_keyed), OutputSpec(heads, is_keyed))


def build_emulated_network(dtype):
    """Return log, sqrt, step and round of the first input, the second divided by it, and both L2-normalized."""
    x = Input(2, dtype)
    first, second = build.split(x, [1, 1])
    nodes = [build.activate(first, name) for name in ("log", "sqrt", "step", "round")]
    return Network(Concat([*nodes, Quotient([second, first]), *(L2Normalize(x, each) for each in L2_EPSILONS)]))


def sample_all_magnitudes(rng, dtype, count):
    """Return rows of two inputs. The first covers all normal floats, 0, infinity, and the ties of rounding."""
    limits = np.finfo(dtype)
    magnitudes = np.exp2(rng.uniform(limits.minexp, limits.maxexp - 0.001, count))
    ties = np.add.outer([4, 2.0 ** (limits.nmant - 1), 2.0**limits.nmant], np.arange(-7, 8) / 2).ravel()
    positive = np.concatenate([magnitudes, ties, [limits.tiny, limits.max, np.inf]])
    first = np.concatenate([positive, -positive, [0, 0, 0]])
    second = np.where(rng.random(len(first)) < 0.5, np.nan_to_num(first).clip(-limits.max, limits.max), -3.0)
    second[-3:] = 0, 1, -1
    return np.column_stack([first, second]).astype(dtype)


@np.errstate(all="ignore")
def assert_emulated_outputs(outputs, x):
    """Compare the outputs of `build_emulated_network` with IEEE arithmetic, infinities and NaN included."""
    (first, second), tolerance = x.T, 1e-5 if x.dtype == np.float32 else 1e-12
    assert_allclose(outputs[:, 0], np.log(np.float64(first)), atol=tolerance, rtol=0)
    assert_allclose(outputs[:, 1], np.sqrt(first), rtol=tolerance)
    assert_array_equal(outputs[:, 2:4].T, [first > 0, np.rint(first)])
    min_value = 4 * np.finfo(x.dtype).tiny
    assert_allclose(outputs[:, 4], second / first, rtol=tolerance, atol=min_value)
    is_finite = np.isfinite(first)
    halves = np.float64(x[is_finite]) / 2
    expected = [halves / np.maximum(np.hypot(*halves.T), epsilon / 2)[:, None] for epsilon in L2_EPSILONS]
    assert_allclose(outputs[is_finite, 5:], np.hstack(expected), rtol=tolerance, atol=np.finfo(x.dtype).eps)
