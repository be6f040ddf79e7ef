"""The C function of a Dense layer, in a form that compilers vectorize at -O2.

A dot product does not vectorize without -ffast-math. So the kernel is stored input-major, and each input is added to a
block of accumulators that are separate variables in the source. Inputs that are zero, as half of them are after a ReLU,
are skipped through an index list that is built without branches.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlpalg.formats.c.quantization import EncodedScales, quantize_kernel
from mlpalg.formats.c.syntax import define_array, get_type_name
from mlpalg.graph.nodes import Dense

_LANE_COUNT = 4  # of the narrowest vector registers
_MAX_BLOCK_WIDTH = 48  # twelve registers of four lanes, which leaves some for the operands

_FUNCTION = """\
static void {name}(const {real} *restrict x, {real} *restrict y)
{{
    long offsets[{input_count}], count = 0;
    {real} inputs[{input_count}];
    for (long i = 0; i < {input_count}; i++) {{
        offsets[count] = i * {row_stride};
        inputs[count] = {input};
        count += x[i] != 0;
    }}
    for (long start = 0; start < {padded_width}; start += {block_width}) {{
        const {weight_type} *block = {name}_kernel + start * {block_stride};
{declarations}
        for (long i = 0; i < count; i++) {{
            const {weight_type} *w = block + offsets[i];
            const {real} v = inputs[i];
{additions}
        }}
{stores}
    }}
    for (long i = 0; i < {output_count}; i++) y[i] = {output} + {name}_bias[i];
}}
"""


def get_padded_width(width: int) -> int:
    """Return how many values a Dense layer writes: whole blocks, of which the first `width` are its units."""
    block_width = _get_block_width(width)
    return math.ceil(width / block_width) * block_width


def _get_block_width(width: int) -> int:
    block_count = math.ceil(width / _MAX_BLOCK_WIDTH)
    return math.ceil(width / block_count / _LANE_COUNT) * _LANE_COUNT


class _Layout(NamedTuple):
    """The arrays of a layer by the suffix of their names, and how its function reads them."""

    arrays: dict[str, NDArray[Any]]
    row_stride: int
    block_stride: int  # for each output before the block
    input_expression: str = "x[i]"
    output_expression: str = "y[i]"


def define_dense(name: str, node: Dense, int8: bool) -> str:
    """Return the arrays and the function `name(x, y)` of the layer."""
    layout = _create_int8_layout(name, node) if int8 else _create_float_layout(node)
    block_width, real = _get_block_width(node.width), get_type_name(node.dtype)
    function = _FUNCTION.format(
        name=name,
        real=real,
        weight_type=get_type_name(layout.arrays["kernel"].dtype),
        input_count=node.source.width,
        output_count=len(layout.arrays["bias"]),
        padded_width=get_padded_width(node.width),
        block_width=block_width,
        row_stride=layout.row_stride,
        block_stride=layout.block_stride,
        input=layout.input_expression,
        output=layout.output_expression,
        declarations=_unroll_statement(f"{real} s{{0}} = 0;", block_width, indent=8),
        additions=_unroll_statement("s{0} += v * w[{0}];", block_width, indent=12),
        stores=_unroll_statement("y[start + {0}] = s{0};", block_width, indent=8),
    )
    return "".join(define_array(f"{name}_{suffix}", values) for suffix, values in layout.arrays.items()) + function


def _create_float_layout(node: Dense) -> _Layout:
    """Store each block contiguously, padded to whole vector registers."""
    block_width, padded_width = _get_block_width(node.width), get_padded_width(node.width)
    blocks = _pad_columns(node.kernel, padded_width).reshape(node.source.width, -1, block_width).swapaxes(0, 1)
    return _Layout({"bias": _pad_columns(node.bias, padded_width), "kernel": blocks}, block_width, node.source.width)


def _create_int8_layout(name: str, node: Dense) -> _Layout:
    """Pad only the last row. The surplus accumulators of the last block read the next row, and are discarded."""
    levels, output_scales, input_scales = quantize_kernel(node.kernel)
    kernel = _pad_columns(levels.ravel(), levels.size + get_padded_width(node.width) - node.width)
    arrays = {"bias": node.bias, "output_scales": output_scales.codes, "kernel": kernel}
    input_expression = "x[i]"
    if input_scales is not None:
        arrays["input_scales"] = input_scales.codes
        input_expression += f" * {_format_scale(f'{name}_input_scales[i]', input_scales)}"
    output_expression = f"y[i] * {_format_scale(f'{name}_output_scales[i]', output_scales)}"
    return _Layout(arrays, node.width, 1, input_expression, output_expression)


def _format_scale(code: str, scales: EncodedScales) -> str:
    """Return the expression that decodes the element `code` of `scales.codes`."""
    bit_count, real = 8 * scales.values.itemsize, get_type_name(scales.values.dtype)
    bits = f"{scales.max_bits:#x} - UINT{bit_count}_C({scales.step:#x}) * {code}"
    return f"(union {{ uint{bit_count}_t bits; {real} value; }}){{{bits}}}.value"


def _pad_columns(values: NDArray[Any], width: int) -> NDArray[Any]:
    padded = np.zeros((*values.shape[:-1], width), values.dtype)
    padded[..., : values.shape[-1]] = values
    return padded


def _unroll_statement(statement: str, count: int, indent: int) -> str:
    lines = (map(statement.format, range(start, start + _LANE_COUNT)) for start in range(0, count, _LANE_COUNT))
    return "\n".join(" " * indent + " ".join(line) for line in lines)
