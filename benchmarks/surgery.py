"""The surgery commands beside the Keras and onnx.compose scripts that they replace."""

import operator
import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path

import numpy as np

import mlpalg
from benchmarks.inputs import TABLE_WIDTHS, build_relu_network
from benchmarks.jobs import MAX_RUN_COUNT, Job, format_job_heading, measure_job_row, time_job
from benchmarks.timing import (
    KERAS_PYTHON,
    MLPALG,
    format_heading,
    format_row,
    measure_interleaved,
    time_call,
    time_process,
)

SMALL_WIDTHS = (13, 64, 32, 16)  # without the head
LARGE_WIDTHS = ((784, 640, 512, 320), (784, 2560, 2560, 560))  # 1 and 10 million parameters
IMPORT_BASELINE = [sys.executable, "-c", "import numpy, h5py, click"]

_KERAS_TEMPLATE = """
import keras
from keras import layers
def load(name):
    model = keras.models.load_model(name + ".h5")
    model.name = name
    return model
def save(inputs, outputs):
    keras.Model(inputs, outputs).save("peer.h5")
a = load({first_operand!r})
x, z = (keras.Input(a.input_shape[1:]) for _ in range(2))
{statement}
"""
_KERAS_FIX_INPUT = """
kernel, bias, *others = a.get_weights()
fixed = keras.models.clone_model(a, keras.Input((len(kernel) - 1,)))
fixed.set_weights([kernel[1:], bias + kernel[0], *others])
fixed.save("peer.h5")
"""
_ONNX_COMPOSE = """
import onnx
from onnx import compose, helper
a, b = (compose.add_prefix(onnx.load(name + ".onnx"), name + "/") for name in "ab")
del a.metadata_props[:], b.metadata_props[:]
both = compose.merge_models(a, b, io_map=[])
both.graph.node.insert(0, helper.make_node("Identity", ["a/input"], ["b/input"]))
both.graph.node.append(helper.make_node("Max", ["a/output", "b/output"], ["output"]))
del both.graph.input[1:], both.graph.output[1:]
both.graph.output[0].name = "output"
onnx.save(both, "peer.onnx")
"""


def _define_job(command: str, expression: str, keras_statement: str | None) -> Job:
    """Return a job that writes a network. In `expression`, each operand is a variable named after its file."""
    stems = [word.removesuffix(".h5") for word in command.split() if word.endswith(".h5")]
    load_statements = "".join(f"{stem} = mlpalg.load('{stem}.h5')\n" for stem in stems)
    function = f"{load_statements}mlpalg.save({expression}, 'out.h5')"
    script = keras_statement and _KERAS_TEMPLATE.format(first_operand=stems[0], statement=keras_statement)
    return Job(f"{command} -o out.h5", function, script, KERAS_PYTHON)


_KERAS_SUMMARY = _KERAS_TEMPLATE.format(first_operand="a", statement="a.summary()")
_JOBS = [
    Job("info a.h5", "mlpalg.info(mlpalg.load('a.h5'))", _KERAS_SUMMARY, KERAS_PYTHON),
    _define_job("convert a.h5", "a", "a.save('peer.h5')"),
    _define_job("complement a.h5", "~a", "save(x, layers.Rescaling(-1, 1)(a(x)))"),
    _define_job("component k.h5 --index 1", "mlpalg.component(k, 1)", "save(x, a(x)[:, 1:2])"),
    _define_job("compose k.h5 head.h5", "mlpalg.compose(k, head)", "save(x, load('head')(a(x)))"),
    _define_job("slice a.h5 --to 3", "mlpalg.slice(a, to_layer=3)", "save(a.inputs[0], a.layers[2].output)"),
    _define_job("fix-inputs a.h5 0=1", "mlpalg.fix_inputs(a, {0: 1})", _KERAS_FIX_INPUT),
    _define_job("flatten union.h5", "mlpalg.flatten(union)", None),
    _define_job("add a.h5 b.h5", "a | b", "save(x, layers.Maximum()([a(x), load('b')(x)]))"),
]
# The Keras script of each differs from that of `add` only in layers without weights.
_JOBS_LIKE_ADD = [
    _define_job("intersect a.h5 b.h5", "a & b", "save(x, layers.Minimum()([a(x), load('b')(x)]))"),
    _define_job("subtract a.h5 b.h5", "a - b", "save(x, layers.Minimum()([a(x), 1 - load('b')(x)]))"),
    _define_job("multiply a.h5 b.h5", "a * b", "save([x, z], layers.Minimum()([a(x), load('b')(z)]))"),
    _define_job("expr '~(a|b)' a.h5 b.h5", "~(a | b)", "save(x, 1 - layers.Maximum()([a(x), load('b')(x)]))"),
    _define_job("stack a.h5 b.h5", "mlpalg.stack(a, b)", "save(x, layers.Concatenate()([a(x), load('b')(x)]))"),
    _define_job("average a.h5 b.h5", "mlpalg.average(a, b)", "save(x, layers.Average()([a(x), load('b')(x)]))"),
]
_ONNX_JOB = Job(
    "add a.onnx b.onnx -o out.onnx",
    "mlpalg.save(mlpalg.load('a.onnx') | mlpalg.load('b.onnx'), 'out.onnx')",
    _ONNX_COMPOSE,
)


def _write_operands(rng: np.random.Generator, widths: Sequence[int]) -> str:
    """Write the operands of `_JOBS`, and return the formatted parameter count of one."""
    a, b, k = (build_relu_network(rng, [*widths, output_count]) for output_count in (1, 1, 10))
    for stem, network in {"a": a, "b": b, "k": k, "union": a | b, "head": build_relu_network(rng, [10, 1])}.items():
        mlpalg.save(network, f"{stem}.h5")
    return f"{a.parameters:,}"


def time_small_files(rng: np.random.Generator) -> Iterator[str]:
    """Each script loads the operands in Keras, builds the same function and saves it. Keras has no `flatten`.

    *Over imports* divides the command's time by that of `python -c "import numpy, h5py, click"`.
    """
    yield format_job_heading(f"{_write_operands(rng, SMALL_WIDTHS)} parameters each", "Script", "Over imports")
    for job in _JOBS + _JOBS_LIKE_ADD:
        costs = time_job(job, 1.5)
        commands = [*MLPALG, *shlex.split(job.command)], IMPORT_BASELINE
        own_cost, baseline = measure_interleaved([partial(time_process, each) for each in commands], MAX_RUN_COUNT)
        ratio = own_cost.seconds / baseline.seconds
        yield format_row(f"`{job.command.split()[0]}`", *costs.format_cells(), f"{ratio:.2f}×")


def time_large_files(rng: np.random.Generator) -> Iterator[str]:
    """On large files, mlpalg computes checksums and waits until the disk has the file. Keras does neither.

    `flatten` also verifies its result, which has twice the weights of its input. The commands after `add` have no
    script here, because theirs differ from that of `add` only in layers without weights.
    """
    yield format_job_heading("Parameters each")
    for widths in LARGE_WIDTHS:
        size = _write_operands(rng, widths)
        for job in _JOBS + [job._replace(script=None) for job in _JOBS_LIKE_ADD]:
            yield measure_job_row(job, size, 0.5)


def time_onnx_files(rng: np.random.Generator) -> Iterator[str]:
    """ONNX files, beside a script that uses `onnx.compose`."""
    yield format_job_heading("Parameters each")
    for widths in SMALL_WIDTHS, *LARGE_WIDTHS:
        for stem in "ab":
            mlpalg.save(network := build_relu_network(rng, [*widths, 1]), f"{stem}.onnx")
        yield measure_job_row(_ONNX_JOB, f"{network.parameters:,}")


def time_sums(rng: np.random.Generator) -> Iterator[str]:
    """The union of many 32-64-64-1 networks. *Repeated* applies the operator to one operand at a time."""
    yield format_heading("Operands", "Command", "File", "`add(*networks)`", "Repeated", "Evaluating 1,000 rows")
    x = rng.standard_normal((1000, TABLE_WIDTHS[0]), np.float32)
    for count in 10, 100, 1000:
        networks = [build_relu_network(rng, TABLE_WIDTHS) for _ in range(count)]
        paths = [f"{index}.h5" for index in range(count)]
        for network, path in zip(networks, paths, strict=True):
            mlpalg.save(network, path)
        calls = partial(mlpalg.add, *networks), partial(reduce, operator.or_, networks)
        measurements = [partial(time_process, [*MLPALG, "add", *paths, "-o", "out.h5"])]
        measurements += [partial(time_call, call) for call in (*calls, partial(mlpalg.add(*networks), x))]
        command_cost, *call_costs = measure_interleaved(measurements, 3, max_seconds=1)
        yield format_row(f"{count:,}", command_cost, f"{Path('out.h5').stat().st_size / 1e6:.2f} MB", *call_costs)
