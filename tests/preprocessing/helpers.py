"""Raw tables, networks and `preprocess` runs that the tests of this directory share."""

import numpy as np
from sklearn.preprocessing import (
    LabelEncoder,
)

import mlpalg
from mlpalg.graph import build
from tests.raw_tables import TEXT, make_labels


def write_table(frame, labels=None):
    labels = make_labels(frame, [0, 1]) if labels is None else labels
    frame.assign(outcome=labels).rename_axis("customer_id").to_csv("raw.csv")
    return frame


def write_network(encoded, activation="sigmoid", width=1, features=None):
    """Write a random net.h5 that takes `encoded`, and return its outputs there."""
    rng, rows = np.random.default_rng(1), np.asarray(encoded, float)
    kernel = rng.normal(size=(rows.shape[1], 5)) / (1 + np.abs(rows).max(axis=0))[:, None]
    layers = [(kernel, 0.1, "tanh"), (rng.normal(size=(5, width)), 0, activation)]
    network = mlpalg.Network(build.chain(layers), features=features)
    mlpalg.save(network, "net.h5")
    return network(rows)


def assert_predicts(cli, arguments, expected, network="net.h5"):
    cli("preprocess", network, *arguments.split(), "-o", "out.h5")
    cli("predict", "out.h5", "raw.csv", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected, rtol=1e-5, atol=1e-5)
    return mlpalg.load("out.h5")


def get_error(cli, arguments, network="net.h5"):
    return cli("preprocess", network, *arguments.split(), "-o", "out.h5", code=1).stderr


def encode_labels(frame):
    encoders = {name: LabelEncoder().fit(frame[name]) for name in TEXT}
    return encoders, frame.assign(**{name: each.transform(frame[name]) for name, each in encoders.items()})
