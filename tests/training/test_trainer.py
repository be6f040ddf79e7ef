import numpy as np
import pytest
from sklearn.metrics import log_loss

from mlpalg import Network, NetworkError
from mlpalg.graph import build
from mlpalg.graph.nodes import Dense, Input
from mlpalg.training.chains import build_standardized_chain, extract_layers, initialize_chain
from mlpalg.training.losses import (
    ClassIndexLoss,
    Huber,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
    SquaredError,
    combine_losses,
)
from mlpalg.training.trainer import Trainer, generate_batches


@pytest.mark.parametrize(
    "loss",
    [
        SoftmaxCrossEntropy(),
        SigmoidCrossEntropy(),
        SquaredError(),
        Huber(),
        Huber(0.3, 0.2, 0.5),
        combine_losses([SquaredError(), SigmoidCrossEntropy()], [1, 2], [1, 2]),
    ],
)
def test_loss_gradient_matches_finite_differences(rng, loss):
    outputs, targets, direction = rng.normal(size=(20, 3)), rng.dirichlet(np.ones(3), 20), rng.normal(size=(20, 3))
    expected = (loss(outputs + 1e-6 * direction, targets) - loss(outputs - 1e-6 * direction, targets)) / 2e-6
    assert np.sum(loss.compute_gradient(outputs, targets) * direction) / 20 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("class_count", [2, 4])
def test_smoothed_cross_entropy_is_a_mixture_of_log_losses(rng, class_count):
    logits, labels = rng.normal(size=(30, class_count)), np.arange(30) % class_count
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    outputs, loss = (np.diff(logits), SigmoidCrossEntropy()) if class_count == 2 else (logits, SoftmaxCrossEntropy())
    expected = 0.9 * log_loss(labels, probabilities) - 0.1 * np.log(probabilities).mean()
    assert ClassIndexLoss(loss, smoothing=0.1)(outputs, labels[:, None]) == pytest.approx(expected, abs=1e-5)


def test_steps_match_textbook_adamw(rng):
    rows, weights = rng.normal(size=(8, 2)), rng.normal(size=3)
    trainer = Trainer(Dense(Input(2, np.float64), weights[:2, None], weights[2]), SquaredError(), weight_decay=0.1)
    trainer.run(rows, np.full((8, 1), 3.0), generate_batches(np.arange(8), 8, rng), [0.05] * 20)
    design, mean, square = np.column_stack([rows, np.ones(8)]), 0, 0
    for step in range(1, 21):
        gradient = design.T @ (design @ weights - 3) / 8
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        weights = weights * (1 - 0.05 * 0.1) - 0.05 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
    assert np.allclose(Network(trainer.build_output())(rows)[:, 0], design @ weights, atol=1e-5)


def test_soap_fits_fine_detail_in_fewer_steps(rng):
    rows = rng.uniform(-2, 2, (256, 2))
    targets, chain = np.sin(2 * rows).prod(axis=1, keepdims=True), initialize_chain(rows, [32, 32, 1], "tanh", rng)
    errors = []
    for soap in False, True:
        trainer = Trainer(chain, Huber(), soap=soap)
        trainer.fit(rows, targets, rng, step_count=500, learning_rate=0.02)
        errors.append(np.abs(trainer.predict(rows) - targets).mean())
    assert errors[1] < 0.75 * errors[0] < 0.2


def test_calibrated_training_is_invariant_to_the_units_of_the_inputs(rng):
    rows, scales, offsets = rng.normal(size=(100, 3)), np.array([1e-3, 1, 1e4]), np.array([0, 500, -1e5])
    kernel, head, predictions = rng.normal(size=(3, 8)), (rng.normal(size=(8, 1)), 0, "linear"), []
    for scale, offset in (np.ones(3), np.zeros(3)), (scales, offsets):
        raw_rows, raw_kernel = rows * scale + offset, kernel / scale[:, None]
        chain = build.chain([(raw_kernel, -offset @ raw_kernel, "tanh"), head], Input(3, np.float64))
        trainer = Trainer(chain, SquaredError(), calibration_rows=raw_rows)
        trainer.fit(raw_rows, rows[:, :1], rng, step_count=200, learning_rate=0.05)
        predictions.append(trainer.predict(raw_rows))
    assert np.allclose(*predictions, atol=1e-4)
    assert np.abs(predictions[1] - rows[:, :1]).mean() < 0.2


def test_each_epoch_contains_each_row_once(rng):
    batches = generate_batches(np.arange(10), 4, rng)
    for _ in range(2):
        assert sorted(np.concatenate([next(batches) for _ in range(3)])) == list(range(10))


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize(("offset", "is_plain"), [(3, True), (1e5 + 0.3, False)])
def test_chain_on_raw_inputs_equals_chain_on_standardized_inputs(rng, activation, offset, is_plain):
    rows, factor = (offset + rng.normal(size=(50, 3))).astype(np.float32), np.array([0.5, 1, 2])
    standardized = (rows.astype(float) - offset) * factor
    chain = initialize_chain(standardized, [6, 5, 2], activation, rng)
    layers = extract_layers(chain, activation, gain=2, offset=[1, -1])
    network = Network(build_standardized_chain(layers, np.full(3, offset), factor, Input(3)))
    assert (network.plain, layers[0].activation.name) == (is_plain, activation)
    assert np.allclose(network(rows), 2 * Network(chain)(standardized) + [1, -1], atol=1e-4)


@pytest.mark.parametrize(
    ("widths", "activation", "message"),
    [([4, 1], "softmax", "choose from"), ([0, 1], "relu", "one unit"), ([10**6, 10**6], "relu", "the limit")],
)
def test_invalid_chains_are_refused(rng, widths, activation, message):
    with pytest.raises(NetworkError, match=message):
        initialize_chain(np.zeros((5, 2)), widths, activation, rng)
