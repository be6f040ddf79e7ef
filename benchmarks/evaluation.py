"""Calling a network from Python, beside onnxruntime on the same cores."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import onnxruntime

import mlpalg
from benchmarks.inputs import build_relu_network, format_widths
from benchmarks.timing import Cost, format_comparison, format_heading, format_row, measure_interleaved, time_call

type Model = Callable[[np.ndarray], np.ndarray]

_SAMPLE_SECONDS = 0.05
_SPIN_SECONDS = 0.15  # the idle threads of the other library spin for up to this long


def _create_session(network: mlpalg.Network) -> Model:
    mlpalg.save(network, "net.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()
    session = onnxruntime.InferenceSession("net.onnx", options)
    return lambda x: session.run(None, {"input": x})[0]


def _time_model(model: Model, x: np.ndarray) -> Cost:
    time.sleep(_SPIN_SECONDS)
    first_cost = time_call(partial(model, x))
    call_count = int(_SAMPLE_SECONDS / first_cost.seconds)
    return time_call(partial(model, x), call_count) if call_count else first_cost


def _compare_models(models: Sequence[Model], x: np.ndarray) -> list[str]:
    for model in models[1:]:
        np.testing.assert_allclose(model(x[:2000]), models[0](x[:2000]), atol=1e-4)
    measurements = [partial(_time_model, model, x) for model in models]
    return format_comparison(*measure_interleaved(measurements, 5, max_seconds=1))


def time_chains(rng: np.random.Generator) -> Iterator[str]:
    """`network(x)` on a float32 array. To serve single rows, export to ONNX or [C](#c-export)."""
    yield format_heading("Network", "Rows", "mlpalg", "onnxruntime")
    for widths in (2, 16, 16, 1), (32, 64, 64, 1), (100, 128, 64, 10), (784, 256, 128, 10):
        network = build_relu_network(rng, widths)
        models = [network, _create_session(network)]
        for row_count in 1, 2000, 20_000, 200_000:
            x = rng.standard_normal((row_count, widths[0]), np.float32)
            yield format_row(format_widths(widths), f"{row_count:,}", *_compare_models(models, x))


def time_sums(rng: np.random.Generator) -> Iterator[str]:
    """The union of 64 networks on 20,000 rows. Its published form, which `flatten` builds, is block-diagonal."""
    yield format_heading("Operand", "mlpalg", "onnxruntime, block-diagonal", "onnxruntime, mlpalg's export")
    for widths in (2, 16, 16, 1), (32, 64, 64, 1):
        union = mlpalg.add(*(build_relu_network(rng, widths) for _ in range(64)), gate="sigmoid")
        models = [union, _create_session(mlpalg.flatten(union)), _create_session(union)]
        x = rng.standard_normal((20_000, widths[0]), np.float32)
        yield format_row(format_widths(widths), *_compare_models(models, x))
