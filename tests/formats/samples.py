"""What the tests of ONNX and safetensors share."""

import io
from dataclasses import replace

import numpy as np
import pytest

import mlpalg
from mlpalg.errors import FormatError, MlpalgError
from mlpalg.model.labels import LabelSet
from mlpalg.model.sketch import Sketch
from tests.nets import sample_network


def assert_damage_is_caught(data, network):
    """Flip each bit of a file, and cut it at each byte. Only a one-line error or the same network may come of it."""
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            assert mlpalg.load(io.BytesIO(flipped)) == network, bit
        except MlpalgError as error:
            assert "\n" not in str(error)
    for size in range(len(data)):
        with pytest.raises(FormatError):
            mlpalg.load(io.BytesIO(data[:size]))


def with_all_facts(rng):
    """A network that has every fact that a file can store."""
    shapes = {"low": 2, "counts": 1, "centres": (1, 2), "factors": (1, 1, 2), "spreads": (1, 2)}
    arrays = {name: rng.uniform(1, 2, shape) for name, shape in shapes.items()} | {"high": np.full(2, 3.0)}
    network = sample_network(
        rng,
        inputs=2,
        head="linear",
        depth=1,
        features=("größe", '"[b]"'),
        classes=("no", "yes"),
        logits="sigmoid",
        expression="~a.h5",
        epsilon=0.1,
        sketches=(Sketch("yes", (0, 1), arrays),),
    )
    return network.with_head(replace(network.head, label_sets=(LabelSet(("cat",), inverted=True),)))
