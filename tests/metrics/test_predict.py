"""`predict` from Python. Gradients are checked against finite differences."""

import numpy as np
import polars as pl
import pytest

from mlpalg import Network
from mlpalg.graph import build
from mlpalg.metrics.predict import predict
from tests.metrics.networks import build_schema_network
from tests.nets import evaluate_layers, sample_layers, sigmoid


@pytest.mark.parametrize("head", ["softmax", "sigmoid", "linear"])
def test_the_gradient_matches_central_differences(rng, monkeypatch, head):
    monkeypatch.setattr("mlpalg.metrics.predict.BATCH_VALUE_COUNT", 500)
    layers, x = sample_layers(rng, 4, 3, head, "tanh", 2), rng.normal(size=(40, 4))
    expected = (
        np.stack(
            [evaluate_layers(layers, x + step) - evaluate_layers(layers, x - step) for step in 1e-6 * np.eye(4)], 2
        )
        / 2e-6
    )
    result = predict(Network(build.chain(layers)), x, gradient=True)
    np.testing.assert_allclose(result.gradient, expected, atol=1e-5)
    np.testing.assert_allclose(result.outputs, evaluate_layers(layers, x), atol=1e-5)


def test_a_frame_with_text_has_a_gradient_by_its_numeric_columns():
    frame = pl.DataFrame({"id": ["p", "q"], "age": [1.0, None], "region": ["west", "east"]})
    result, scores = predict(build_schema_network(), frame, gradient=True, keep=["id"]), sigmoid(np.array([4.0, -3.0]))
    assert (result.gradient_features, result.gradient.shape) == (("age",), (2, 1, 1))
    assert pl.DataFrame(result.columns).select("id", "decision").rows() == [("p", 1), ("q", 0)]
    np.testing.assert_allclose(result.columns["d(score)/d(age)"], scores * (1 - scores), rtol=1e-4)
