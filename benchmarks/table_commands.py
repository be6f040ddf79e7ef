"""The commands that inspect or tune a network on a table, beside the scripts that a user would write instead."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.inputs import (
    READ_WITH_PANDAS,
    ROW_COUNTS,
    RUN_WITH_ONNXRUNTIME,
    generate_frame,
    write_csv,
    write_table_network,
)
from benchmarks.jobs import Job, format_job_heading, measure_job_row

_COMPARE = """
other_scores = onnxruntime.InferenceSession("other.onnx").run(None, {"input": x})[0][:, 0]
difference = abs(scores - other_scores)
print(difference.max(), ((scores > 0.5) == (other_scores > 0.5)).mean(), difference.argpartition(-5)[-5:])
"""
_PLOT = """
import onnxruntime
from matplotlib.figure import Figure
u, v = numpy.meshgrid(*(numpy.linspace(x[:, index].min(), x[:, index].max(), 600) for index in (0, 1)))
grid = numpy.tile(numpy.median(x, axis=0), (u.size, 1))
grid[:, 0], grid[:, 1] = u.ravel(), v.ravel()
scores = onnxruntime.InferenceSession("net.onnx").run(None, {"input": grid})[0]
axes = Figure((6, 6), dpi=130).add_subplot()
axes.contourf(u, v, scores.reshape(u.shape), [0, 0.5, 1])
axes.scatter(x[:3000, 0], x[:3000, 1], c=y[:3000], s=4)
axes.figure.savefig("peer.png")
"""
_SKETCH = """
from sklearn.cluster import KMeans
for label in numpy.unique(y):
    rows = x[y == label]
    clusters = KMeans(8, random_state=0).fit_predict(rows)
    moments = [(rows[clusters == index].mean(axis=0), numpy.cov(rows[clusters == index].T)) for index in range(8)]
"""
_THRESHOLD = """
from sklearn.metrics import precision_recall_curve
precision, recall, thresholds = precision_recall_curve(y, scores)
print(thresholds[recall[:-1] >= 0.9].max())
"""
_CALIBRATE = """
from scipy import optimize, special
margins = special.logit(scores.astype(float)) * (2 * y - 1)
print(optimize.minimize_scalar(lambda t: -special.log_expit(margins / t).mean(), bounds=(0.01, 100)).x)
"""
_PREPROCESS = """
import joblib
from sklearn import impute, pipeline, preprocessing
joblib.dump(pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()).fit(x), "steps.joblib")
"""
_LOAD = "network = mlpalg.load('net.h5')\n"
_LOAD_WITH_TABLE = _LOAD + "table = mlpalg.read_table('data.csv')\n"
_SCORE = READ_WITH_PANDAS + RUN_WITH_ONNXRUNTIME

_INSPECTION_JOBS = [
    Job(
        "compare net.h5 other.h5 data.csv",
        _LOAD + "mlpalg.compare(network, mlpalg.load('other.h5'), 'data.csv')",
        _SCORE + _COMPARE,
    ),
    Job(
        "plot net.h5 data.csv -o out.png",
        _LOAD_WITH_TABLE + "mlpalg.plot(network, table.x, table.labels).figure.savefig('out.png')",
        READ_WITH_PANDAS + _PLOT,
    ),
    Job(
        "sketch net.h5 data.csv -o out.h5",
        _LOAD_WITH_TABLE + "mlpalg.save(mlpalg.sketch(network, table.x, table.labels), 'out.h5')",
        READ_WITH_PANDAS + _SKETCH,
    ),
]
_TUNING_JOBS = [
    Job(
        "threshold net.h5 data.csv --recall 0.9 -o out.h5",
        _LOAD + "mlpalg.save(mlpalg.threshold(network, 'data.csv', recall=0.9), 'out.h5')",
        _SCORE + _THRESHOLD,
    ),
    Job(
        "calibrate net.h5 data.csv -o out.h5",
        _LOAD + "mlpalg.save(mlpalg.calibrate(network, 'data.csv'), 'out.h5')",
        _SCORE + _CALIBRATE,
    ),
    Job(
        "preprocess net.h5 --fit data.csv --impute mean --scale standard -o out.h5",
        _LOAD + "mlpalg.save(mlpalg.preprocess(network, fit='data.csv', impute='mean', scale='standard'), 'out.h5')",
        READ_WITH_PANDAS + _PREPROCESS,
    ),
]


def _time_jobs(rng: np.random.Generator, jobs: Sequence[Job]) -> Iterator[str]:
    yield format_job_heading("Rows")
    frame = generate_frame(rng, write_table_network(rng), ROW_COUNTS[-1])
    write_table_network(rng, "other")
    for row_count in ROW_COUNTS:
        write_csv(frame.head(row_count))
        yield from (measure_job_row(job, f"{row_count:,}", 0.7) for job in jobs)


def time_inspection(rng: np.random.Generator) -> Iterator[str]:
    """32-64-64-1 networks on a CSV file. The scripts use pandas and onnxruntime, and matplotlib for `plot`.

    The script for `sketch` takes the means and covariances of k-means clusters, and does nothing to hide rows.
    """
    return _time_jobs(rng, _INSPECTION_JOBS)


def time_tuning(rng: np.random.Generator) -> Iterator[str]:
    """A 32-64-64-1 network on a CSV file. The scripts use pandas and onnxruntime, and scikit-learn or SciPy.

    They only compute the threshold, the temperature or the scaler. mlpalg also writes it into the network.
    """
    return _time_jobs(rng, _TUNING_JOBS)
