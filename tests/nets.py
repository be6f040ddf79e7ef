"""Random networks for tests, and a float64 reference implementation that shares no code with mlpalg."""

import math
from itertools import pairwise

import numpy as np

from mlpalg import Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Concat, Dense, Input, Reduce, Scale, Select
from mlpalg.model.sketch import Sketch


def sigmoid(t):
    return np.exp(-np.logaddexp(0, -t))


def log_softmax(t):
    return t - np.logaddexp.reduce(t, axis=1, keepdims=True)


def elu(t, alpha=1.0):
    return np.where(t > 0, t, alpha * np.expm1(np.minimum(t, 0)))


FORMULAS = {
    "linear": lambda t: t,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda t: np.maximum(t, 0),
    "capped_relu": lambda t: np.clip(t, 0, 6),
    "leaky_relu": lambda t: np.where(t > 0, t, 0.2 * t),
    "elu": elu,
    "selu": lambda t: 1.0507009873554805 * elu(t, 1.6732632423543772),
    "gelu": lambda t: t * (1 + np.vectorize(math.erf)(t / math.sqrt(2))) / 2,
    "swish": lambda t: t * sigmoid(t),
    "softplus": lambda t: np.logaddexp(0, t),
    "softsign": lambda t: t / (1 + np.abs(t)),
    "hard_sigmoid": lambda t: np.clip(t / 6 + 0.5, 0, 1),
    "exponential": np.exp,
    "softmax": lambda t: np.exp(log_softmax(t)),
    "log_softmax": log_softmax,
}
HIDDEN_ACTIVATIONS = [name for name in FORMULAS if name not in ("exponential", "softmax", "log_softmax")]
# Activations with a restricted domain, a discontinuity or no stock layer in Keras 2, which random networks do not use.
SPECIAL_FORMULAS = {
    "gelu_tanh": lambda t: t * (1 + np.tanh(math.sqrt(2 / math.pi) * (t + 0.044715 * t**3))) / 2,
    "mish": lambda t: t * np.tanh(np.logaddexp(0, t)),
    "hard_swish": lambda t: t * np.clip(t + 3, 0, 6) / 6,
    "log": np.log,
    "sqrt": np.sqrt,
    "square": lambda t: t * t,
    "abs": np.abs,
    "step": lambda t: (t > 0) * 1.0,
    "round": np.round,
}


def sample_layers(rng, inputs=4, outputs=1, head="sigmoid", hidden=None, depth=None):
    """Return layers of (kernel, bias, activation). Depth and hidden activations are random unless given."""
    depth = rng.integers(0, 4) if depth is None else depth
    widths = [inputs, *rng.integers(3, 9, depth), outputs]
    names = [hidden or str(rng.choice(HIDDEN_ACTIVATIONS)) for _ in range(depth)] + [head]
    return [
        (np.float32(rng.normal(0, 1.5 / math.sqrt(rows), (rows, units))), np.float32(rng.normal(0, 0.5, units)), name)
        for (rows, units), name in zip(pairwise(widths), names, strict=True)
    ]


def evaluate_layers(layers, x):
    values = np.asarray(x, np.float64)
    for kernel, bias, name in layers:
        values = FORMULAS[name](values @ kernel + bias)
    return values


def sample_network(rng, inputs=4, outputs=1, head="sigmoid", hidden=None, depth=None, **metadata):
    return Network(build.chain(sample_layers(rng, inputs, outputs, head, hidden, depth)), **metadata)


def build_linear_network(kernel, bias=0.0, head="sigmoid", **metadata):
    """Return a network of one layer with the given weights."""
    return Network(build.chain([(kernel, bias, head)]), **metadata)


def sample_graph(rng, inputs=5, node_count=25):
    """Return a network with every kind of node, shared nodes, and many branches of equal shape."""
    width = 3
    pool = [Dense(Input(inputs), rng.normal(0, 0.5, (inputs, width)), rng.normal(0, 0.5, width)) for _ in range(3)]
    for _ in range(node_count):
        first, second, third = (pool[index] for index in rng.integers(0, len(pool), 3))
        match rng.integers(0, 7):
            case 0 | 1:
                dense = Dense(first, rng.normal(0, 0.5, (width, width)), rng.normal(0, 0.5, width))
                node = build.activate(dense, str(rng.choice(HIDDEN_ACTIVATIONS)))
            case 2:
                node = Scale(first, rng.normal(0, 0.8, width), rng.normal(0, 0.5, width))
            case 3:
                node = build.activate(build.activate(first, "tanh"), str(rng.choice(list(FORMULAS))))
            case 4:
                node = Select(Concat([first, second]), rng.integers(0, 2 * width, width))
            case _:
                node = Reduce([first, second, third][: rng.integers(2, 4)], str(rng.choice(["max", "min", "sum"])))
        pool.append(node)
    return Network(Concat(pool[-6:]))


def sample_sketch(rng, inputs=4, label=None):
    """Return a sketch of two groups around the origin."""
    shapes = {"centres": (2, inputs), "factors": (2, 1, inputs), "spreads": (2, inputs)}
    arrays = {name: rng.uniform(0.1, 1, shape) for name, shape in shapes.items()}
    bounds = {"low": np.full(inputs, -3.0), "high": np.full(inputs, 3.0), "counts": [30, 40]}
    return Sketch(label, tuple(range(inputs)), arrays | bounds)
