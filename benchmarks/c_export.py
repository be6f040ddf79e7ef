"""The C export beside emlearn: the speed of the generated code, and the time to generate it."""

import pickle
import subprocess
from collections.abc import Iterator
from pathlib import Path

import emlearn
import numpy as np
import onnxruntime
from sklearn.neural_network import MLPClassifier

import mlpalg
from benchmarks.inputs import build_relu_network, format_widths
from benchmarks.jobs import Job, format_job_heading, time_job
from benchmarks.timing import Cost, format_comparison, format_heading, format_row, time_call

NETWORK_WIDTHS = [(30, 32, 16, 1), (64, 128, 64, 10), (100, 256, 256, 3), (784, 300, 100, 10)]
ROW_COUNT = 512

# Prints the least CPU time per row of seven repetitions, in seconds.
_HARNESS = """
#include <stdio.h>
#include <time.h>
#include "%(header)s"
static float rows[%(row_count)d][%(inputs)d], output[16];
int main(void) {
    double best = 1e30;
    if (!fread(rows, sizeof rows, 1, stdin)) return 1;
    for (int repetition = 0; repetition < 7; repetition++) {
        const clock_t start = clock();
        long count = 0;
        for (; clock() - start < CLOCKS_PER_SEC / 30; count += %(row_count)d)
            for (int index = 0; index < %(row_count)d; index++) %(call)s;
        const double seconds = (double) (clock() - start) / CLOCKS_PER_SEC / count;
        best = seconds < best ? seconds : best;
    }
    return printf("%%g %%g", best, output[0]) < 0;
}
"""

_EXPORT_JOB = Job(
    "convert model.pkl -o model.c",
    "mlpalg.save(mlpalg.load('model.pkl'), 'model.c')",
    "import emlearn, joblib; emlearn.convert(joblib.load('model.pkl'), method='loadable').save(file='a.h', name='a')",
)


def _build_classifier(network: mlpalg.Network) -> MLPClassifier:
    """Return the ReLU chain `network` as the scikit-learn estimator that emlearn converts."""
    kernels, biases = zip(*(layer.node.weights for layer in network.layers[1:]), strict=True)
    labels = np.arange(max(2, network.outputs))
    model = MLPClassifier([len(bias) for bias in biases[:-1]], max_iter=1)
    model.fit(np.zeros((len(labels), network.inputs), np.float32), labels)
    model.coefs_, model.intercepts_ = list(kernels), list(biases)
    del model._optimizer, model._best_coefs  # training state, several times the size of the weights
    return model


def _time_program(rows: np.ndarray, header: str, call: str, *arguments: str) -> Cost:
    fields = {"header": header, "call": call, "row_count": len(rows), "inputs": rows.shape[1]}
    Path("main.c").write_text(_HARNESS % fields)
    subprocess.run(["gcc", "-O2", "main.c", *arguments, "-lm", "-o", "main"], check=True)
    return Cost(float(subprocess.check_output(["./main"], input=rows.tobytes()).split()[0]))


def _time_mlpalg(network: mlpalg.Network, rows: np.ndarray, int8: bool = False) -> Cost:
    mlpalg.save(network, "model.c", int8=int8)
    return _time_program(rows, "model.h", "model_predict(rows[index], output)", "model.c")


def _time_emlearn(network: mlpalg.Network, rows: np.ndarray) -> Cost:
    emlearn.convert(_build_classifier(network), method="loadable").save(file="peer.h", name="peer")
    call = f"eml_net_predict_proba(&peer, rows[index], {network.inputs}, output, {max(2, network.outputs)})"
    return _time_program(rows, "peer.h", call, f"-I{emlearn.includedir}")


def _time_onnxruntime(network: mlpalg.Network, rows: np.ndarray) -> Cost:
    mlpalg.save(network, "model.onnx")
    session, feed = onnxruntime.InferenceSession("model.onnx"), {"input": rows[:1]}
    return min(time_call(lambda: session.run(None, feed), 2000) for _ in range(3))


def time_inference(rng: np.random.Generator) -> Iterator[str]:
    """The least time for one row. Both C programs are compiled with `gcc -O2`."""
    yield format_heading("Network", "mlpalg", "emlearn", "onnxruntime, from Python", "mlpalg, `--int8`")
    for widths in NETWORK_WIDTHS:
        network, rows = build_relu_network(rng, widths), rng.standard_normal((ROW_COUNT, widths[0]), np.float32)
        costs = [measure(network, rows) for measure in (_time_mlpalg, _time_emlearn, _time_onnxruntime)]
        yield format_row(format_widths(widths), *format_comparison(*costs), _time_mlpalg(network, rows, int8=True))


def time_export(rng: np.random.Generator) -> Iterator[str]:
    """`convert -o model.c` of a pickled `MLPClassifier`, beside emlearn's converter, which also compiles it."""
    yield format_job_heading("Parameters")
    for widths in (30, 32, 16, 1), (100, 256, 10), (784, 300, 100, 10):
        network = build_relu_network(rng, widths)
        Path("model.pkl").write_bytes(pickle.dumps(_build_classifier(network)))
        yield format_row(f"{network.parameters:,}", *time_job(_EXPORT_JOB).format_cells())
