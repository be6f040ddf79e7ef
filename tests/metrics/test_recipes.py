"""The Dask recipe of docs/accuracy.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mlpalg
from tests.metrics.networks import build_schema_network

ROOT = Path(__file__).parents[2]
*_, DASK_RECIPE = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/accuracy.md").read_text(), re.S | re.M)


def test_the_dask_recipe_gives_the_figures_of_accuracy(rng, tmp_path):
    ages = np.where(rng.random(900) < 0.1, np.nan, rng.normal(0, 3, 900))
    frame = pl.DataFrame({"age": ages, "region": rng.choice(["east", "west"], 900)})
    frame = frame.with_columns(churn=np.where(rng.normal(ages, 2) > 0, "yes", "no")).sort("churn")
    (tmp_path / "parts").mkdir()
    for index, part in enumerate([*frame.iter_slices(300), frame.head(0)]):  # with a single class, and with no rows
        part.write_parquet(tmp_path / "parts" / f"{index}.parquet")
    mlpalg.save(network := build_schema_network(), tmp_path / "model.h5")
    (tmp_path / "score.py").write_text(DASK_RECIPE)
    command = [sys.executable, "score.py", "model.h5", "parts", "churn"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    figures, expected = json.loads(result.stdout), mlpalg.accuracy(network, frame, label="churn")
    assert {name: figures[name] for name in expected.get_figures()} == pytest.approx(expected.get_figures())
    assert (figures["confusion"], figures["classes"]) == (expected.confusion.tolist(), ["no", "yes"])
