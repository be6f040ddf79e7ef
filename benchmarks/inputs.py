"""Synthetic networks and tables for the timed benchmarks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

import mlpalg
from mlpalg.graph import build
from mlpalg.graph.arrays import Floats, Integers

TABLE_WIDTHS = (32, 64, 64, 1)  # of the network that the table commands run
ROW_COUNTS = (2000, 50_000, 500_000)

# The start of a peer script: features `x` and labels `y` from data.csv.
READ_WITH_PANDAS = """
import numpy, pandas
table = pandas.read_csv("data.csv")
x, y = table.drop(columns="label").to_numpy("float32"), table["label"].to_numpy()
"""
# The `scores` of net.onnx on `x`.
RUN_WITH_ONNXRUNTIME = """
import onnxruntime
session = onnxruntime.InferenceSession("net.onnx")
scores = session.run(None, {"input": x})[0][:, 0]
"""


def build_relu_network(rng: np.random.Generator, widths: Sequence[int]) -> mlpalg.Network:
    """Build a ReLU chain with random weights, and a sigmoid or softmax head."""
    activations = ["relu"] * (len(widths) - 2) + ["sigmoid" if widths[-1] == 1 else "softmax"]
    layers = [
        (rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, rng.normal(0, 0.1, shape[1]), activation)
        for shape, activation in zip(pairwise(widths), activations, strict=True)
    ]
    return mlpalg.Network(build.chain(layers))


def format_widths(widths: Sequence[int]) -> str:
    return "-".join(map(str, widths))


def write_table_network(rng: np.random.Generator, stem: str = "net") -> mlpalg.Network:
    """Save a network of `TABLE_WIDTHS` as `stem`.h5 and `stem`.onnx, and return it."""
    network = build_relu_network(rng, TABLE_WIDTHS)
    for suffix in ".h5", ".onnx":
        mlpalg.save(network, stem + suffix)
    return network


def build_frame(x: Floats, y: Integers | None = None) -> pl.DataFrame:
    frame = pl.DataFrame(x, [f"f{index}" for index in range(x.shape[1])], orient="row")
    return frame if y is None else frame.with_columns(label=y)


def generate_frame(rng: np.random.Generator, network: mlpalg.Network, row_count: int) -> pl.DataFrame:
    """Return normal rows, with labels drawn from the probabilities of the binary `network`."""
    x = rng.normal(size=(row_count, network.inputs))
    return build_frame(x, rng.binomial(1, network(x)[:, 0]))


def write_csv(frame: pl.DataFrame) -> None:
    frame.write_csv("data.csv", float_precision=6)
