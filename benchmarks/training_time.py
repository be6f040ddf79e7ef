"""The time of the commands that train, beside scikit-learn and Keras scripts."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import make_classification

import mlpalg
from benchmarks.datasets import DATASETS, draw_ring, generate_clusters, load_split
from benchmarks.inputs import READ_WITH_PANDAS, build_frame, build_relu_network, format_widths, write_csv
from benchmarks.jobs import Job, format_job_heading, measure_job_row
from benchmarks.learning import build_classifier
from benchmarks.timing import (
    KERAS_PYTHON,
    format_comparison,
    format_heading,
    format_row,
    measure_interleaved,
    time_call,
)
from mlpalg.graph.arrays import Floats

ROW_COUNTS = (200, 1000, 10_000)

_FIT_CLASSIFIER = """
import joblib
from sklearn import neural_network, pipeline, preprocessing
classifier = neural_network.MLPClassifier({hidden}, random_state=0)
joblib.dump(pipeline.make_pipeline(preprocessing.StandardScaler(), classifier).fit(x, y), "peer.joblib")
"""
_FINETUNE = """
import keras
keras.utils.set_random_seed(0)
model = keras.models.load_model("net.h5", compile=False)
model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
stopping = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
model.fit(x, y, batch_size=200, epochs=100, validation_split=0.1, callbacks=[stopping], verbose=0)
model.save("peer.keras")
"""
_FIT_FOREST = """
import joblib, pandas
from sklearn.ensemble import IsolationForest
joblib.dump(IsolationForest(random_state=0).fit(pandas.read_csv("data.csv")), "peer.joblib")
"""
_MATCH_ACTIVATIONS = """
import numpy
from scipy.optimize import linear_sum_assignment
a, b = (list(numpy.load(name + ".npz").values()) for name in "ab")
values_a = values_b = numpy.load("rows.npy")
for index in range(0, len(a) - 2, 2):
    values_a = (values_a @ a[index] + a[index + 1]).clip(0)
    values_b = (values_b @ b[index] + b[index + 1]).clip(0)
    scores_a, scores_b = ((each - each.mean(axis=0)) / (each.std(axis=0) + 1e-6) for each in (values_a, values_b))
    order = linear_sum_assignment(scores_a.T @ scores_b, maximize=True)[1]
    b[index : index + 3] = b[index][:, order], b[index + 1][order], b[index + 2][order]
    values_b = values_b[:, order]
numpy.savez("peer.npz", *((first + second) / 2 for first, second in zip(a, b)))
"""
_TRAIN_JOB = Job(
    "train data.csv -o out.h5",
    "mlpalg.save(mlpalg.train('data.csv'), 'out.h5')",
    READ_WITH_PANDAS + _FIT_CLASSIFIER.format(hidden=(100,)),
)
_FINETUNE_JOB = Job(
    "finetune net.h5 data.csv -o out.h5",
    "mlpalg.save(mlpalg.finetune(mlpalg.load('net.h5'), 'data.csv'), 'out.h5')",
    READ_WITH_PANDAS + _FINETUNE,
    KERAS_PYTHON,
)
_ONE_CLASS_JOB = Job(
    "train-characteristic data.csv -o out.h5",
    "mlpalg.save(mlpalg.train_characteristic(mlpalg.read_table('data.csv').x), 'out.h5')",
    _FIT_FOREST,
)
_MERGE_JOB = Job(
    "merge a.h5 b.h5 -o out.h5",
    "mlpalg.save(mlpalg.merge(mlpalg.load('a.h5'), mlpalg.load('b.h5')), 'out.h5')",
    READ_WITH_PANDAS + _FIT_CLASSIFIER.format(hidden=(128,)),
)
_COMPRESS_JOB = Job(
    "compress merged.h5 --hidden 64,64 --min-agreement 0 -o out.h5",
    "mlpalg.save(mlpalg.compress(mlpalg.load('merged.h5'), hidden=(64, 64), min_agreement=0), 'out.h5')",
    READ_WITH_PANDAS + _FIT_CLASSIFIER.format(hidden=(64, 64)),
)
_FUSE_JOB = Job(
    "fuse a.h5 b.h5 --data rows.npy -o out.h5",
    "import numpy; mlpalg.save(mlpalg.fuse(*map(mlpalg.load, ['a.h5', 'b.h5']), x=numpy.load('rows.npy')), 'out.h5')",
    _MATCH_ACTIVATIONS,
)


def _format_shape(x: Floats) -> str:
    return f"{len(x):,} × {x.shape[1]:,}"


def time_training(rng: np.random.Generator) -> Iterator[str]:
    """Six classes in a CSV file, beside `StandardScaler` and `MLPClassifier`. Both sides use their defaults."""
    yield format_job_heading("Rows × features")
    for x, y in map(generate_clusters, ROW_COUNTS):
        write_csv(build_frame(x, y))
        yield measure_job_row(_TRAIN_JOB, _format_shape(x))


def time_data_sets(rng: np.random.Generator) -> Iterator[str]:
    """The same two on arrays, in a running interpreter. [Training quality](#training-quality) has the accuracies."""
    yield format_heading("Data, rows × features", "`train`", "`MLPClassifier`")
    data_sets = {"wide": make_classification(100, 2000, n_redundant=200, random_state=0)}
    data_sets |= {name: load_split(name, 0)[::2] for name in DATASETS}
    for name, (x, y) in data_sets.items():
        measurements = [partial(time_call, partial(fit, x, y)) for fit in (mlpalg.train, build_classifier().fit)]
        yield format_row(f"{name}, {_format_shape(x)}", *format_comparison(*measure_interleaved(measurements, 5, 1)))


def time_finetuning(rng: np.random.Generator) -> Iterator[str]:
    """A 30-128-64-6 network, beside a Keras script with Adam, batches of 200 rows and early stopping."""
    yield format_job_heading("Rows × features")
    for x, y in map(generate_clusters, ROW_COUNTS):
        mlpalg.save(build_relu_network(rng, (30, 128, 64, 6)), "net.h5")
        write_csv(build_frame(x, y))
        yield measure_job_row(_FINETUNE_JOB, _format_shape(x))


def time_one_class(rng: np.random.Generator) -> Iterator[str]:
    """Clusters in 30 features, and a ring in two, beside scikit-learn's `IsolationForest`, which is not a network.

    [One-class quality](#one-class-quality) compares the results.
    """
    yield format_job_heading("Rows × features")
    for x in *(generate_clusters(row_count)[0] for row_count in (200, 10_000, 100_000)), draw_ring(rng, 2000):
        write_csv(build_frame(x))
        yield measure_job_row(_ONE_CLASS_JOB, _format_shape(x))


def time_merging(rng: np.random.Generator) -> Iterator[str]:
    """`merge` of two networks with three classes each, and `compress` of the result to 64-64. Neither reads data.

    The scripts train an `MLPClassifier` again on all rows behind the two networks.
    """
    yield format_job_heading("Rows × features")
    for x, y in map(generate_clusters, ROW_COUNTS):
        a, b = (mlpalg.train(x[mask], y[mask], sketch=True) for mask in (y < 3, y >= 3))
        for stem, network in {"a": a, "b": b, "merged": mlpalg.merge(a, b)}.items():
            mlpalg.save(network, f"{stem}.h5")
        write_csv(build_frame(x, y))
        yield from (measure_job_row(job, _format_shape(x)) for job in (_MERGE_JOB, _COMPRESS_JOB))


def time_fusion(rng: np.random.Generator) -> Iterator[str]:
    """`fuse` of two networks on 4,000 rows, beside Git Re-Basin's activation matching in numpy.

    The script only permutes and averages the weights. [Fusion quality](#fusion-quality) compares the results.
    """
    yield format_job_heading("Network")
    for widths in (30, 64, 32, 6), (100, 160, 64, 10), (784, 256, 128, 10):
        for stem in "ab":
            mlpalg.save(network := build_relu_network(rng, widths), f"{stem}.h5")
            np.savez(f"{stem}.npz", *(weight for node in network.nodes for weight in node.weights))
        np.save("rows.npy", rng.standard_normal((4000, widths[0]), np.float32))
        yield measure_job_row(_FUSE_JOB, format_widths(widths))
