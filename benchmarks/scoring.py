"""`accuracy` and `predict` beside the scripts that a user would write instead."""

import gzip
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import h5py
import joblib
import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.inputs import (
    READ_WITH_PANDAS,
    ROW_COUNTS,
    RUN_WITH_ONNXRUNTIME,
    TABLE_WIDTHS,
    build_frame,
    generate_frame,
    write_csv,
    write_table_network,
)
from benchmarks.jobs import Job, format_job_heading, measure_job_row
from benchmarks.timing import MLPALG, format_comparison, format_heading, format_row, measure_interleaved, time_process

_READ_WITH_POLARS = """
import polars
table = polars.read_csv("data.csv")
x, y = table.drop("label").cast(polars.Float32).to_numpy(), table["label"].to_numpy()
"""
_PRINT_ACCURACY = "print(((scores > 0.5) == y).mean())"
_WRITE_PREDICTIONS = (
    "pandas.DataFrame({'score': scores, 'decision': (scores > 0.5) * 1}).to_csv('peer.csv', index=False)"
)
_ACCURACY_JOB = Job(
    "accuracy net.h5 data.csv",
    "mlpalg.accuracy(mlpalg.load('net.h5'), 'data.csv')",
    READ_WITH_PANDAS + RUN_WITH_ONNXRUNTIME + _PRINT_ACCURACY,
)
_POLARS_ACCURACY_JOB = _ACCURACY_JOB._replace(script=_READ_WITH_POLARS + RUN_WITH_ONNXRUNTIME + _PRINT_ACCURACY)
_PREDICT_JOB = Job(
    "predict net.h5 data.csv -o out.csv",
    "import polars; polars.DataFrame(mlpalg.predict(mlpalg.load('net.h5'), 'data.csv').columns).write_csv('out.csv')",
    READ_WITH_PANDAS + RUN_WITH_ONNXRUNTIME + _WRITE_PREDICTIONS,
)
_PIPELINE_JOB = Job(
    "accuracy pipeline.joblib data.csv",
    "mlpalg.accuracy(mlpalg.load('pipeline.joblib'), 'data.csv')",
    "import joblib, pandas; table = pandas.read_csv('data.csv')\n"
    "print(joblib.load('pipeline.joblib').score(table.drop(columns='label'), table['label']))",
)
_NUMERIC_COLUMNS = [f"x{index}" for index in range(10)]
_CATEGORY_COUNTS = {"gender": 2, "plan": 4, "region": 8, "occupation": 16}

_DEFINE_MODULE = """
import torch
from torch import nn
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())
"""
_SAVE_MODULE = "torch.save(model, 'module.pth'); torch.save(model.state_dict(), 'state_dict.pth')"
_LOAD_MODULE = "import torch; model = torch.load('module.pth', weights_only=False)"
_LOAD_STATE_DICT = _DEFINE_MODULE + "model.load_state_dict(torch.load('state_dict.pth'))"
_SCORE_MODULE = """
import numpy
table = numpy.loadtxt("data.csv", numpy.float32, delimiter=",", skiprows=1)
with torch.no_grad():
    scores, y = model.eval()(torch.from_numpy(table[:, :-1])).numpy()[:, 0], table[:, -1]
"""


def _assert_same_accuracy(*commands: Sequence[str]) -> None:
    np.testing.assert_allclose(*(float(subprocess.check_output(command)) for command in commands), atol=1e-3)


def _compare_processes(command: Sequence[str], script: str) -> list[str]:
    measurements = [partial(time_process, each) for each in (command, [sys.executable, "-c", script])]
    return format_comparison(*measure_interleaved(measurements, 5, max_seconds=3))


def time_csv_files(rng: np.random.Generator) -> Iterator[str]:
    """A 32-64-64-1 network on a CSV file of 300 bytes a row. The script uses onnxruntime, and pandas or polars."""
    yield format_job_heading("Rows, the script's reader")
    frame = generate_frame(rng, write_table_network(rng), ROW_COUNTS[-1])
    for row_count in ROW_COUNTS:
        write_csv(frame.head(row_count))
        if row_count == ROW_COUNTS[0]:
            _assert_same_accuracy(
                [*MLPALG, *_ACCURACY_JOB.command.split()], [sys.executable, "-c", _ACCURACY_JOB.script]
            )
        yield measure_job_row(_ACCURACY_JOB, f"{row_count:,}, pandas", 4 if row_count == ROW_COUNTS[-1] else 1.5)
        yield measure_job_row(_POLARS_ACCURACY_JOB, f"{row_count:,}, polars")
        yield measure_job_row(_PREDICT_JOB, f"{row_count:,}, pandas")
    pl.concat([frame.lazy()] * 10).sink_csv("data.csv", float_precision=6)
    cells = _compare_processes([*MLPALG, *_ACCURACY_JOB.command.split()], _ACCURACY_JOB.script)
    yield format_row(f"`accuracy`, {10 * len(frame):,}, pandas", *cells, "", "")


def _write_table(path: Path, frame: pl.DataFrame) -> None:
    """Write `frame` in the format that the suffix of `path` names."""
    x, y = frame.drop("label").to_numpy(order="c"), frame["label"].to_numpy()
    match path.suffix:
        case ".gz":
            path.write_bytes(gzip.compress(frame.write_csv(float_precision=6).encode(), 1))
        case ".parquet":
            frame.write_parquet(path, compression="snappy")
        case ".npy":
            np.save(path, np.column_stack([x, y]))
        case ".npz":
            np.savez(path, x=x, y=y)
        case ".h5":
            with h5py.File(path, "w") as file:
                file["x"], file["y"] = x, y


def time_table_formats(rng: np.random.Generator) -> Iterator[str]:
    """The same network on 500,000 rows in other formats. `--json` adds the figures that need all scores."""
    yield format_heading("Format", "File", "`accuracy --json`", "`predict`")
    frame = generate_frame(rng, write_table_network(rng), ROW_COUNTS[-1])
    for suffix in ".npy", ".npz", ".h5", ".parquet", ".csv.gz":
        _write_table(path := Path(f"data{suffix}"), frame)
        operands = ["net.h5", path.name, *["--label=-1"] * (suffix == ".npy")]
        commands = [*MLPALG, "accuracy", *operands, "--json"], [*MLPALG, "predict", *operands, "-o", "out.csv"]
        costs = measure_interleaved([partial(time_process, command) for command in commands], 3, max_seconds=1)
        yield format_row(suffix, f"{path.stat().st_size / 1e6:.0f} MB", *costs)
        path.unlink()


def _generate_raw_table(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    numbers = rng.normal(100, 20, (len(_NUMERIC_COLUMNS), row_count)).round(2)
    labels = np.where(numbers[0] > numbers[1], "yes", "no")
    numbers[rng.random(numbers.shape) < 0.02] = np.nan
    columns = {"id": np.arange(row_count), **dict(zip(_NUMERIC_COLUMNS, numbers, strict=True))}
    for name, count in _CATEGORY_COUNTS.items():
        columns[name] = pl.Series([f"{name}_{index}" for index in range(count)])[rng.integers(count, size=row_count)]
    return pl.DataFrame({**columns, "label": labels}, nan_to_null=True)


def time_pipelines(rng: np.random.Generator) -> Iterator[str]:
    """A pickled scikit-learn pipeline, with an imputer, a scaler and a one-hot encoder, beside its own `score`.

    The CSV file has an identifier, ten numeric columns with missing values, and four text columns.
    """
    numeric_steps = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = make_column_transformer((numeric_steps, _NUMERIC_COLUMNS), (OneHotEncoder(), list(_CATEGORY_COUNTS)))
    pipeline = make_pipeline(encoder, MLPClassifier((64, 32), max_iter=30, random_state=0))
    frame = _generate_raw_table(rng, 2000)
    joblib.dump(pipeline.fit(frame.drop("label").to_pandas(), frame["label"].to_list()), "pipeline.joblib")
    frame.write_csv("data.csv")
    _assert_same_accuracy([*MLPALG, *_PIPELINE_JOB.command.split()], [sys.executable, "-c", _PIPELINE_JOB.script])
    yield format_job_heading("Rows")
    for row_count in 2000, 100_000, 1_000_000:
        _generate_raw_table(rng, row_count).write_csv("data.csv")
        yield measure_job_row(_PIPELINE_JOB, f"{row_count:,}")


def time_pytorch_files(rng: np.random.Generator) -> Iterator[str]:
    """A `.pth` file on 2,000 rows, beside a PyTorch script."""
    subprocess.run([sys.executable, "-c", _DEFINE_MODULE + _SAVE_MODULE], check=True)
    write_csv(build_frame(rng.normal(size=(2000, TABLE_WIDTHS[0])), rng.integers(2, size=2000)))
    program = shlex.join(MLPALG)
    pipeline = f"{program} convert state_dict.pth --activations relu,relu,sigmoid | {program} accuracy - data.csv"
    cases = {
        "Pickled `Sequential`: `accuracy`": ([*MLPALG, "accuracy", "module.pth", "data.csv"], _LOAD_MODULE),
        "State dict: `convert` piped to `accuracy`": (["/bin/sh", "-c", pipeline], _LOAD_STATE_DICT),
    }
    yield format_heading("File", "Command", "Script")
    for title, (command, load_statements) in cases.items():
        script = load_statements + _SCORE_MODULE + _PRINT_ACCURACY
        _assert_same_accuracy(command, [sys.executable, "-c", script])
        yield format_row(title, *_compare_processes(command, script))
