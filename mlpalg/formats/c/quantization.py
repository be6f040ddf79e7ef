"""Rounding the kernels of Dense layers to 8-bit integers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.graph.arrays import Floats
from mlpalg.graph.nodes import Dense, Node
from mlpalg.graph.traversal import fold_graph
from mlpalg.model.network import Network

_MAX_LEVEL = 127
_MAX_CODE = 255
_MAX_ROW_RANGE_RATIO = 16  # beyond it, the smallest row would keep fewer than four bits


class EncodedScales(NamedTuple):
    """Positive floats in one byte each. The bit pattern of each is `max_bits - step · code`.

    Equal steps of a bit pattern are nearly equal ratios, so 256 codes span any range, and decode without a logarithm.
    """

    codes: NDArray[np.uint8]
    max_bits: int
    step: int
    values: Floats


class QuantizedKernel(NamedTuple):
    """kernel ≈ input_scales[:, None] · levels · output_scales. Rows of similar range need no input scales."""

    levels: NDArray[np.int8]
    output_scales: EncodedScales
    input_scales: EncodedScales | None

    def dequantize(self) -> Floats:
        kernel: Floats = self.levels * self.output_scales.values
        if self.input_scales is not None:
            kernel *= self.input_scales.values[:, None]
        return kernel


def quantize_kernel(kernel: Floats) -> QuantizedKernel:
    """Round symmetrically, with a scale for each output, and for each input if those are in different units."""
    row_scales = _encode_scales(np.abs(kernel).max(axis=1))
    input_scales = row_scales if row_scales.values.max() / _MAX_ROW_RANGE_RATIO > row_scales.values.min() else None
    balanced = kernel if input_scales is None else kernel / input_scales.values[:, None]
    output_scales = _encode_scales(np.abs(balanced).max(axis=0) / _MAX_LEVEL)
    return QuantizedKernel(np.rint(balanced / output_scales.values).astype(np.int8), output_scales, input_scales)


def _encode_scales(scales: Floats) -> EncodedScales:
    """Round each scale up to a normal float that has a code. A scale of 0 is arbitrary, so it gets the largest."""
    positive = np.where(scales == 0, scales.max(), scales).clip(min=np.finfo(scales.dtype).tiny)
    bits = positive.view(f"i{scales.itemsize}")
    max_bits = bits.max()
    step = (max_bits - bits.min()) // (_MAX_CODE + 1) + 1
    codes = (max_bits - bits) // step
    return EncodedScales(codes.astype(np.uint8), int(max_bits), int(step), (max_bits - step * codes).view(scales.dtype))


def quantize(network: Network) -> Network:
    """Return the network that `save(network, "model.c", int8=True)` computes, to `compare` with the original."""

    def visit(node: Node, sources: list[Node]) -> Node:
        if isinstance(node, Dense):
            return node.with_sources(sources, kernel=quantize_kernel(node.kernel).dequantize())
        return node.with_sources(sources)

    return replace(network, output=fold_graph(network.output, visit))
