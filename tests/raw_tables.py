"""A seeded raw table with text categories and missing values, and helpers to pickle models of it."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import mlpalg

NUMERIC = ["age", "income", "score"]
TEXT = ["region", "gender", "plan"]


def make_frame(rng, row_count=240, has_missing=False):
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count).astype(float),
            "region": rng.choice(["west", "east", "North", "south", "isles"], row_count, p=[0.4, 0.3, 0.2, 0.06, 0.04]),
            "income": rng.normal(50_000, 20_000, row_count).round(2),
            "gender": rng.choice(["Male", "Female"], row_count),
            "floor": rng.choice([1, 2, 10], row_count),
            "plan": rng.choice(["basic", "plus", "pro"], row_count),
            "score": rng.normal(size=row_count),
        }
    )
    for name in ("age", "score", "region") if has_missing else ():
        frame.loc[rng.random(row_count) < 0.1, name] = np.nan
    return frame


def compute_signal(frame):
    """Return a regression target that depends on numeric and text columns."""
    return (frame.score.fillna(0) + frame.income / 20_000 + (frame.gender == "Male") + (frame.plan == "pro")).to_numpy()


def make_labels(frame, classes):
    signal = compute_signal(frame)
    return np.array(classes)[np.digitize(signal, np.quantile(signal, np.linspace(0, 1, len(classes) + 1)[1:-1]))]


def load_pickled(value):
    return mlpalg.load(io.BytesIO(pickle.dumps(value)))


def write_pickles(**values):
    """Write each value to NAME.pkl in the working directory."""
    for name, value in values.items():
        Path(f"{name}.pkl").write_bytes(pickle.dumps(value))
