import numpy as np
import pytest
from sklearn.metrics import r2_score

import mlpalg
from mlpalg import MlpalgError, Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Dense, Input, LayerNorm, Scale

UNITS = np.array([1e-2, 1, 1e3, 50])
OFFSETS = np.array([0, 0, 2e4, -100])


def sample_rows(rng, count=900):
    """Return standard normal rows, and the same rows in mixed units."""
    latent = rng.normal(size=(count, 4))
    return latent, latent * UNITS + OFFSETS


def build_residual_network(rng, width, activation, dtype=np.float32, **settings):
    """Return random named layers on mixed units, with a skip connection, a batch norm and a LayerNorm."""
    kernel = rng.normal(0, 0.5, (4, 24)) / UNITS[:, None]
    first = build.activate(Dense(Input(4, dtype), kernel, -OFFSETS @ kernel).with_name("first"), "relu")
    normalized = Scale(first, rng.uniform(0.5, 2, 24), -0.3).with_name("batch_norm")
    second = build.activate(Dense(normalized, rng.normal(0, 0.2, (24, 24))).with_name("second"), "tanh")
    features = LayerNorm(build.reduce([normalized, second], "sum"), 1e-5)
    last = Dense(features, rng.normal(0, 0.2, (24, width))).with_name("last")
    return Network(build.activate(last, activation), **settings)


def get_weight_bytes(network):
    return {layer.name: b"".join(weight.tobytes() for weight in layer.node.weights) for layer in network.layers}


@pytest.mark.parametrize(
    ("width", "activation", "build_labels", "task"),
    [
        (1, "sigmoid", lambda latent: latent[:, 0] * latent[:, 1] > 0, "binary"),
        (2, "softmax", lambda latent: latent[:, 2] > 0, "binary"),
        (3, "softmax", lambda latent: latent[:, :3].argmax(axis=1), "multiclass"),
        (3, "log_softmax", lambda latent: latent[:, :3].argmax(axis=1), "multiclass"),
        (3, "linear", lambda latent: latent[:, :3].argmax(axis=1), "multiclass"),
        (3, "sigmoid", lambda latent: latent[:, :3].argmax(axis=1), "multiclass"),
        (3, "sigmoid", lambda latent: latent[:, :3] > 0, "multilabel"),
    ],
)
def test_classifiers_learn_and_keep_their_layers(rng, width, activation, build_labels, task):
    (latent, x), original = sample_rows(rng), build_residual_network(rng, width, activation)
    y = build_labels(latent)
    network = mlpalg.finetune(original, x[:600], y[:600], epochs=40)
    assert network.task == task
    assert np.mean(network.decide(x[600:]) == y[600:]) > 0.92
    assert [(layer.name, layer.node.kind) for layer in network.layers] == [
        (layer.name, layer.node.kind) for layer in original.layers
    ]


def test_float64_regressor_learns_and_frozen_layers_keep_their_bytes(rng):
    (latent, x), original = sample_rows(rng), build_residual_network(rng, 1, "linear", np.float64)
    y = latent[:, 0] + np.abs(latent[:, 2])
    network = mlpalg.finetune(original, x[:600], y[:600], freeze_to="first")
    before, after = get_weight_bytes(original), get_weight_bytes(network)
    assert {name for name in before if before[name] != after[name]} == {"second", "last"}
    assert not network.layers[-1].node.bias.any()
    assert (network.task, network.dtype) == ("regression", np.float64)
    assert r2_score(y[600:], network(x[600:])) > 0.9


def test_network_that_already_fits_is_not_damaged(rng):
    (_, x), original = sample_rows(rng), build_residual_network(rng, 1, "linear", task="regression")
    y = original(x)[:, 0]
    assert r2_score(y[600:], mlpalg.finetune(original, x[:600], y[:600], epochs=5)(x[600:])) > 0.99999


def test_new_head_changes_the_task(rng):
    (latent, x), original = sample_rows(rng), build_residual_network(rng, 3, "softmax", classes=list("abc"))
    y = 1e5 + 1e4 * latent[:, 1]
    network = mlpalg.finetune(original, x[:600], {"price": y[:600]}, new_head=True, freeze_to="second")
    before, after = get_weight_bytes(original), get_weight_bytes(network)
    assert {name for name in before if before[name] != after[name]} == {"last"}
    assert (network.task, network.classes) == ("regression", ("price",))
    assert r2_score(y[600:], network(x[600:])) > 0.8


@pytest.mark.parametrize("new_head", [False, True])
def test_saturated_units_do_not_get_huge_weights(rng, new_head):
    x, biases = rng.normal(size=(300, 2)), np.repeat([0, -20, -80], [12, 2, 2])
    original = Network(build.chain([(rng.normal(size=(2, 16)), biases, "sigmoid"), (np.ones((16, 1)), -6, "sigmoid")]))
    network = mlpalg.finetune(original, x, x[:, 0] > 0, new_head=new_head, epochs=100)
    assert np.mean(network.decide(x) == (x[:, 0] > 0)) > 0.95
    assert np.abs(network.layers[-1].node.kernel).max() < 100


@pytest.mark.parametrize("combine", [mlpalg.average, mlpalg.add])
def test_combined_network_learns_and_still_outputs_probabilities(rng, combine):
    latent, x = sample_rows(rng)
    original, y = combine(*(build_residual_network(rng, 1, "sigmoid") for _ in range(2))), latent[:, 3] > 0
    network = mlpalg.finetune(original, x[:600], y[:600], epochs=40)
    assert network.probabilities is network.output
    assert np.mean(network.decide(x[600:]) == y[600:]) > 0.95


def test_several_heads_with_a_schema_and_reordered_label_columns(rng):
    region, size = rng.choice(["east", "west"], 400), rng.normal(size=400)
    labels = {"side": np.where(region == "east", "left", "right"), "sign": np.where(size > 0, "plus", "minus")}
    original = mlpalg.train({"region": region, "size": size}, labels, hidden=[16])
    shifted, reports = {"size": size + 1, "region": region}, []
    network = mlpalg.finetune(original, shifted, dict(reversed(labels.items())), report=reports.append)
    assert network.schema == original.schema
    assert np.mean(network.decide(shifted) == np.column_stack([region == "west", size > 0])) > 0.98
    assert reports[0].initial_scores[1].accuracy < 0.85 < reports[0].scores[1].accuracy


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("abd", {}, "does not know the label 'd'.*new_head"),
        ("abc", {"freeze_to": "last"}, "no Dense layer left"),
        ("abc", {"freeze_to": "missing"}, "there is no layer 'missing'"),
        ("abc", {"task": "regression"}, "needs `new_head=True`"),
    ],
)
def test_invalid_requests_are_refused(rng, labels, options, message):
    original = build_residual_network(rng, 3, "softmax", classes=list("abc"))
    with pytest.raises(MlpalgError, match=message):
        mlpalg.finetune(original, sample_rows(rng, 30)[1], list(labels) * 10, **options)
