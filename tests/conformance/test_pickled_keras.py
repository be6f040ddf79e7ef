"""Keras models that were saved with pickle or joblib, alone or beside their scaler."""

import joblib
import numpy as np
from sklearn.preprocessing import StandardScaler

import mlpalg
from tests.raw_tables import load_pickled


def test_pickled_model_alone_and_in_a_bundle(keras, rng, tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1, "sigmoid")])
    x = rng.normal(5, 3, (20, 3))
    np.testing.assert_allclose(load_pickled(model)(x), model(x), atol=1e-5)
    scaler = StandardScaler().fit(x)
    joblib.dump({"model": model, "scaler": scaler}, tmp_path / "bundle.joblib")
    np.testing.assert_allclose(mlpalg.load(tmp_path / "bundle.joblib")(x), model(scaler.transform(x)), atol=1e-5)
