"""The order and activations of layers that come without an architecture."""

import numpy as np
import pytest

from mlpalg.errors import FormatError, MlpalgError
from mlpalg.formats.bare import BatchNorm, Linear, PReLU, Unsupported, build_chain_from_weights
from mlpalg.formats.reading import ReadOptions
from mlpalg.graph.traversal import list_nodes

AUTOENCODER = {"encoder": (8, 2), "decoder": (2, 8)}
MIRRORED_AUTOENCODER = {"enc1": (4, 8), "enc2": (8, 3), "dec2": (3, 8), "dec1": (8, 4)}
ACTOR_CRITIC = {"net.pi.0": (4, 8), "net.pi.2": (8, 2), "net.vf.0": (4, 8), "net.vf.2": (8, 1), "log_std": None}


def create_module(specification):
    """A pair of widths is a Linear layer, an int a batch norm, a float a PReLU, and None an unsupported tensor."""
    match specification:
        case tuple():
            return Linear(np.ones(specification))
        case int():
            return BatchNorm(*np.ones((2, specification)), 1e-5, *np.ones((2, specification)))
        case float():
            return PReLU(np.array([specification]))
    return Unsupported("the tensor 'log_std'")


def list_steps(specifications, activations=None, layers=None, options=None, **keywords):
    """Return the names of the chained layers and the activations between them."""
    items = specifications.items() if keywords else reversed(specifications.items())
    modules = {name: create_module(specification) for name, specification in items}
    options = options or ReadOptions(activations=activations, layers=layers)
    nodes = list_nodes(build_chain_from_weights(modules, options, **keywords))[1:]
    return [str(node.activation) if node.kind == "activate" else node.name for node in nodes]


@pytest.mark.parametrize(
    "specifications",
    [
        {"first": (4, 8), "body": (8, 8), "answer": (8, 1)},
        {f"net.{2 * index}": (3, 3) for index in range(1500)},
        {"input": (4, 8), "fc1": (8, 8), "fc2": (8, 8), "fc": (8, 1)},
        {"up3": (2, 4), "up2": (4, 6), "up1": (6, 8)},
        {"fc1": (4, 8), "middle": (8, 6), "fc2": (6, 1)},
        {"fc1": (4, 8), "bn1": 8, "fc2": (8, 8), "bn2": 8, "fc3": (8, 1)},
    ],
)
def test_unique_order_is_found(specifications):
    assert list_steps(specifications, ["linear"] * len(specifications)) == list(specifications)


@pytest.mark.parametrize(
    "specifications",
    [
        AUTOENCODER,
        MIRRORED_AUTOENCODER,
        {"in": (4, 8), "left": (8, 8), "right": (8, 8), "out": (8, 1)},
        {"x" * length: (3, 3) for length in range(1, 30)} | {"apart": (7, 7)},
    ],
)
def test_ambiguous_order_is_refused(specifications):
    with pytest.raises(FormatError, match=r"ambiguous.*load\(layers="):
        list_steps(specifications, ["linear"] * len(specifications))


@pytest.mark.parametrize("specifications", [AUTOENCODER, MIRRORED_AUTOENCODER, {"a": (4, 8), "n": 8, "b": (8, 8)}])
def test_definition_order_decides_first_layer_and_normalizations(specifications):
    steps = list_steps(specifications, ["linear"] * len(specifications), is_definition_order=True)
    assert steps == list(specifications)


def test_ambiguity_error_shows_the_orders_that_follow_the_numbers():
    with pytest.raises(FormatError, match='"enc1", "enc2", "dec2", "dec1"'):
        list_steps(MIRRORED_AUTOENCODER)


def test_definition_order_does_not_decide_between_square_layers():
    with pytest.raises(FormatError, match=r'ambiguous.*layers=\["in", "b", "a", "out"\]'):
        list_steps({"in": (4, 8), "b": (8, 8), "a": (8, 8), "out": (8, 1)}, is_definition_order=True)


def test_numbers_that_contradict_definition_order_are_refused():
    specifications = {"fc1": (4, 8), "fc3": (8, 8), "fc2": (8, 8), "fc4": (8, 1)}
    with pytest.raises(FormatError, match="ambiguous"):
        list_steps(specifications, ["linear"] * 4, is_definition_order=True)


def test_layers_option_gives_the_order():
    assert list_steps(AUTOENCODER, ["linear"] * 2, ["decoder", "encoder"]) == ["decoder", "encoder"]
    with pytest.raises(MlpalgError, match=r"layer 'a'.*cannot take 1"):
        list_steps({"a": (4, 8), "b": (8, 1)}, ["linear"] * 2, ["b", "a"])


@pytest.mark.parametrize("layers", [["net.pi.0", "net.pi.2"], ["net.pi"], ["pi.0", "pi.2"], ["pi"]])
def test_layers_option_selects_a_branch_and_reports_the_rest(layers):
    options = ReadOptions(activations=["tanh", "linear"], layers=layers)
    assert list_steps(ACTOR_CRITIC, options=options) == ["net.pi.0", "tanh", "net.pi.2"]
    assert set(options.ignored_tensors) == {"net.vf.0", "net.vf.2", "log_std"}


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (None, "'log_std'.*`layers=`"),
        (["net"], "no single chain"),
        (["0"], "ambiguous"),
        (["pi", "pi.2"], "more than once"),
        (["q"], "not among"),
    ],
)
def test_invalid_selection_is_refused(layers, message):
    with pytest.raises(FormatError, match=message):
        list_steps(ACTOR_CRITIC, ["tanh", "linear"], layers)


@pytest.mark.parametrize("activations", [None, ["relu"], ["relu"] * 3])
def test_wrong_activation_count_is_refused(activations):
    with pytest.raises(FormatError, match=r'a \(4 -> 8\), b \(8 -> 1\).*activations=\["relu", "linear"\]'):
        list_steps({"a": (4, 8), "b": (8, 1)}, activations)


def test_leaky_relu_requires_a_slope():
    assert list_steps({"a": (4, 8)}, ["leaky_relu(0.01)"]) == ["a", "leaky_relu(0.01)"]
    with pytest.raises(FormatError, match="defaults differ"):
        list_steps({"a": (4, 8)}, ["leaky_relu"])


def test_sequential_indices_place_the_activation():
    assert list_steps({"0": (4, 8), "1": 8, "3": (8, 1)}, ["relu", "tanh"]) == ["0", "1", "relu", "3", "tanh"]
    assert list_steps({"0": (4, 8), "2": 8, "3": (8, 1)}, ["relu", "tanh"]) == ["0", "relu", "2", "3", "tanh"]


@pytest.mark.parametrize(
    ("names", "first_example"),
    [
        (("fc1", "bn1", "fc2"), '"linear", "elu", "tanh"'),
        (("layers.0", "norms.0", "layers.1"), '"linear", "elu", "tanh"'),
        (("0", "1", "2"), '"linear", "elu", "tanh"'),
        (("0", "2", "4"), '"elu", "linear", "tanh"'),
    ],
)
def test_uncertain_activation_position_is_refused_with_both_examples(names, first_example):
    with pytest.raises(FormatError, match=rf"before or after.*activations=\[{first_example}\]\)` or `load"):
        list_steps(dict(zip(names, [(4, 8), 8, (8, 1)], strict=True)), ["elu", "tanh"])


def test_prelu_modules_are_used_in_order_or_shared():
    layers, activations = {"fc1": (4, 8), "fc2": (8, 8), "fc3": (8, 1)}, ["prelu", "prelu", "linear"]
    assert list_steps(layers | {"a1": 0.5, "a2": 0.25}, activations)[1::2] == ["leaky_relu(0.5)", "leaky_relu(0.25)"]
    assert list_steps(layers | {"a": 0.5}, activations)[1::2] == ["leaky_relu(0.5)"] * 2
    with pytest.raises(FormatError, match="ambiguous"):
        list_steps(layers | {"a": 0.5, "b": 0.25}, activations)
    with pytest.raises(FormatError, match="no layer uses the weights of a"):
        list_steps(layers | {"a": 0.5}, ["relu", "relu", "linear"])
