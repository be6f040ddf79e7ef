import json
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import FormatError, MlpalgError
from tests.formats.keras_files import (
    build_call,
    build_functional,
    build_layer,
    build_sequential,
    write_archive,
    write_h5,
    write_weights_h5,
)

DENSE = build_layer("Dense", "d", units=1)
SUM_WEIGHTS = {"d": [np.ones((2, 1)), np.zeros(1)]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.h5"


def build_unary_model(kind, **options):
    return build_sequential(2, build_layer(kind, "d", **options))


def build_operation_model(function, dtype="float32", **keywords):
    operation = build_layer("TFOpLambda", "op", [["in", 0, 0, keywords]], function=function)
    return build_functional(2, operation, dtype=dtype)


def build_exponential_model(depth):
    """Return a short configuration that runs 2^depth layers."""
    model = build_functional(2, build_layer("Dropout", "drop", build_call("in")))
    for _ in range(depth):
        model = build_functional(2, model | {"name": "inner", "inbound_nodes": build_call("in") + build_call("inner")})
    return model


@pytest.mark.parametrize(("version", "expected"), [("1.2.2", 0.7), ("2.15.0", 0.7), ("3.8.0", 2 / 3)])
def test_hard_sigmoid_depends_on_the_version(path, version, expected):
    write_h5(path, build_unary_model("Dense", units=1, activation="hard_sigmoid"), SUM_WEIGHTS, version)
    assert_allclose(mlpalg.load(path)([1, 0]), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("layer", "slope"),
    [
        (build_layer("LeakyReLU", "a"), 0.3),
        (build_layer("LeakyReLU", "a", alpha=0.1), 0.1),
        (build_layer("LeakyReLU", "a", negative_slope=0.4), 0.4),
        (build_layer("Activation", "a", activation="leaky_relu"), 0.2),
        (build_layer("Activation", "a", activation="LeakyReLU"), 0.3),
        (build_layer("Activation", "a", activation=build_layer("LeakyReLU", "b", alpha=0.5)), 0.5),
    ],
)
def test_leaky_relu_slope_in_each_serialization(path, layer, slope):
    network = mlpalg.load(write_h5(path, build_sequential(2, DENSE, layer), SUM_WEIGHTS))
    assert_allclose(network([-1, 0]), -slope, rtol=1e-6)


def test_keras_1_option_names(path):
    layers = [
        build_layer("Dense", "d", output_dim=1, bias=False, batch_input_shape=[None, 2], init="uniform"),
        build_layer("Dropout", "drop", p=0.5),
        build_layer("BatchNormalization", "bn", mode=0, epsilon=0.0, axis=-1, gamma_regularizer=None),
    ]
    weights = {"d": [[[1], [2]]], "bn": [[3], [1], [2], [4]]}
    network = mlpalg.load(write_h5(path, {"class_name": "Sequential", "config": layers}, weights, "1.0.8"))
    assert network([2, 2]).tolist() == [3 * (6 - 2) / 2 + 1]


def test_nested_model_lists_trainable_weights_first(path):
    inner = build_sequential(2, build_layer("BatchNormalization", "bn", epsilon=0.0), DENSE)
    gamma, beta, mean, variance = [2, 2], [1, 1], [5, 5], [4, 4]
    write_h5(path, build_sequential(2, inner), {"model": [gamma, beta, *SUM_WEIGHTS["d"], mean, variance]})
    assert mlpalg.load(path)([6, 8]).tolist() == [6]


@pytest.mark.parametrize(("is_trainable", "expected"), [(False, 2 * 3 + 1), (True, 3 * (2 + 1))])
def test_frozen_keras_3_parent_keeps_weights_in_layer_order(path, is_trainable, expected):
    inner = build_sequential(1, build_layer("Dense", "a", units=1, trainable=False), build_layer("Dense", "b", units=1))
    inner["config"]["trainable"] = is_trainable
    write_h5(path, build_sequential(1, inner), {"model": [[[3]], [0], [[1]], [1]]}, "3.8.0")
    assert mlpalg.load(path)([2]).tolist() == [expected]


def test_undeclared_input_width_comes_from_the_weights(path):
    model = build_sequential(None, build_layer("Normalization", "n", axis=[-1]), DENSE)
    assert mlpalg.load(write_h5(path, model, {"n": [[1, 2], [4, 16], 9], **SUM_WEIGHTS}))([3, 6]).tolist() == [2]


def test_chunked_name_list(path):
    write_h5(path, build_sequential(2, DENSE, build_layer("Dense", "e", units=1)), SUM_WEIGHTS | {"e": [[[3]], [0]]})
    with h5py.File(path, "r+") as file:
        attributes = file["model_weights"].attrs
        attributes["layer_names0"], attributes["layer_names1"] = ["d"], ["e"]
        del attributes["layer_names"]
    assert mlpalg.load(path)([1, 1]).tolist() == [6]


def test_user_block(path):
    write_h5(path, build_sequential(2, DENSE), SUM_WEIGHTS, userblock_size=1024)
    assert mlpalg.load(path)([1, 2]).tolist() == [3]


@pytest.mark.parametrize("group", ["layers/dense{}", "layers\\dense{}", "_layer_checkpoint_dependencies/dense{}"])
def test_archive_groups_are_named_by_class_and_counter(tmp_path, rng, group):
    kernels, step = rng.normal(size=(12, 2, 2)), 2 if "checkpoint" in group else 1
    weights = {group.format(f"_{index * step}" if index else ""): [kernel] for index, kernel in enumerate(kernels)}
    layers = [build_layer("Dense", f"dense_{20 - index}", units=2, use_bias=False) for index in range(12)]
    archive_path = write_archive(tmp_path / "m.keras", build_sequential(2, *layers), weights)
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(tmp_path / "unzipped")
    bare = mlpalg.load(tmp_path / "m.weights.h5", activations=["linear"] * 12)
    for network in mlpalg.load(archive_path), mlpalg.load(tmp_path / "unzipped"), bare:
        assert_allclose(network(np.eye(2)), np.linalg.multi_dot(kernels), rtol=1e-4)


def test_bfloat16_weights(tmp_path):
    kernel = np.array([[0x3FC0], [0xC000]], "<u2").view("V2")  # 1.5 and -2
    model = build_unary_model("Dense", units=1, use_bias=False, dtype="bfloat16")
    assert mlpalg.load(write_archive(tmp_path / "m.keras", model, {"layers/dense": [kernel]}))([2, 1]).tolist() == [1]


def test_float64_model_is_not_rounded(tmp_path):
    model = build_sequential(1, build_layer("Dense", "d", units=1, dtype="float64"), dtype="float64")
    weights = {"layers/dense": [np.ones((1, 1)), np.array([-1_700_000_001.0])]}
    assert mlpalg.load(write_archive(tmp_path / "m.keras", model, weights))([1_700_000_004]).tolist() == [3]


def test_weights_file_needs_an_architecture(path, tmp_path):
    write_h5(path, None, {"other_name": SUM_WEIGHTS["d"]})
    with pytest.raises(FormatError, match=r"(?s)activations.*`architecture=`"):
        mlpalg.load(path)
    (tmp_path / "other.json").write_text(json.dumps(json.dumps(build_sequential(2, DENSE))))
    assert mlpalg.load(path, architecture=tmp_path / "other.json")([1, 2]).tolist() == [3]
    (tmp_path / "other.json").rename(tmp_path / "m.json")
    assert mlpalg.load(path)([1, 2]).tolist() == [3]


def test_bare_weights_of_a_subclassed_model_are_all_used(path):
    kernels = {"fc1": np.ones((2, 3)), "fc2": np.ones((3, 4)), "layers/dense_2": np.ones((4, 1))}
    write_weights_h5(path, {name: [kernel] for name, kernel in kernels.items()} | {"optimizer": [0, 0.1]})
    assert mlpalg.load(path, activations=["linear"] * 3)([1, 1]).tolist() == [24]
    with pytest.raises(FormatError, match="3 layers"):
        mlpalg.load(path, activations=["linear"])


@pytest.mark.parametrize("options", [{"activations": ["relu"]}, {"layers": ["d"]}, {"architecture": "m.json"}])
def test_option_without_effect_is_refused(tmp_path, path, options):
    model = build_sequential(2, DENSE)
    paths = [write_archive(tmp_path / "m.keras", model, {"layers/dense": SUM_WEIGHTS["d"]}), tmp_path / "own.h5"]
    mlpalg.save(mlpalg.load(paths[0]), paths[1])
    if "architecture" not in options:  # which replaces the architecture in an .h5 file
        paths.append(write_h5(path, model, SUM_WEIGHTS))
    for model_path in paths:
        with pytest.raises(FormatError, match="no effect"):
            mlpalg.load(model_path, **options)


CUSTOM_GELU = {"module": None, "class_name": "function", "config": "gelu", "registered_name": "gelu"}
OVERSIZED_GATHER = [
    build_layer("Reshape", "r", build_call("in"), target_shape=[1000, 1000]),
    build_layer("TFOpLambda", "op", [["r", 0, 0, {"indices": [0] * 10**5, "axis": 2}]], function="gather"),
]
CYCLE = [build_layer("Dropout", "a", build_call("b")), build_layer("Dropout", "b", build_call("a"))]


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        (build_unary_model("Conv1D"), {}, "layer 'd': its type is Conv1D"),
        (build_unary_model("Lambda", function=["4wEAAAA=", None, None]), {}, "layer 'd': its type is Lambda"),
        (build_sequential(2, DENSE | {"module": "mine"}), SUM_WEIGHTS, "its type is mine.Dense"),
        (build_sequential(2, DENSE | {"module": None}), SUM_WEIGHTS, "its type is __main__.Dense"),
        (build_unary_model("Dense", units=1, gain=2), SUM_WEIGHTS, "option gain=2 of Dense"),
        (build_unary_model("Dense", units=1, dtype="int8_from_float32"), SUM_WEIGHTS, "dtype=int8_from_float32"),
        (build_unary_model("Rescaling", scale=0.5, dtype="int32"), {}, "dtype=int32"),
        (build_unary_model("Activation", activation="step"), {}, "layer 'd': unknown activation 'step'"),
        (build_unary_model("Activation", activation=CUSTOM_GELU), {}, "'gelu' is a custom function"),
        (build_unary_model("Dense", units=1, activation=build_layer("PReLU", "p")), {}, "PReLU is not supported as"),
        (build_functional(10**6, *OVERSIZED_GATHER), {}, r"shape \(1000, 100000\); the limit is"),
        (build_unary_model("Softmax", axis=0), {}, "axis=0 includes the batch axis"),
        (build_unary_model("StringLookup", num_oov_indices=10**12), {}, "num_oov_indices.*the limit is"),
        (build_unary_model("StringLookup"), {}, "vocabulary is not in the file"),
        (build_operation_model("math.sin"), {}, "layer 'op': the operation sin is not supported"),
        (build_operation_model("math.reduce_sum"), {}, "includes the batch axis"),
        (build_operation_model("math.add", y=1, extra=2), {}, "arguments of the operation add"),
        (build_operation_model("math.subtract", "uint8", y=128), {}, "integer arithmetic"),
        (build_operation_model("__operators__.getitem", slice_spec=0), {}, "whole batch axis"),
        (build_sequential(2, DENSE, dtype="string"), SUM_WEIGHTS, "string input"),
        (build_sequential(2, build_sequential(2, dtype="int32")), {}, "casts floating-point values to int32"),
        (build_sequential(2, DENSE), {"d": [[[np.inf], [0]], [0]]}, "layer 'd': the kernel holds non-finite"),
        (build_unary_model("BatchNormalization"), {"d": [[1, 1]] * 3 + [[np.inf, 1]]}, "non-finite"),
        (build_sequential(3, DENSE), SUM_WEIGHTS, r"layer 'd': a kernel of shape \(2, 1\) cannot take 3 inputs"),
        (build_unary_model("Dense", units=5), SUM_WEIGHTS, "it has 5 units"),
        (build_sequential(2, DENSE), {}, "has 1 layers with weights"),
        (build_sequential(2, DENSE), {"d": SUM_WEIGHTS["d"][:1]}, "needs 2 arrays"),
        (build_functional(2, *CYCLE), {}, "cycle"),
        (build_functional(2, build_layer("Dropout", "a", build_call("absent"))), {}, "reads from 'absent'"),
        (build_sequential(10**12, DENSE), SUM_WEIGHTS, "the limit is"),
        (build_unary_model("CategoryEncoding", num_tokens=10**9, output_mode="one_hot"), {}, "the limit is"),
        (build_sequential(10**6, *[build_layer("Dropout", "d")] * 101), {}, "limit of 100,000,000 units"),
        (build_exponential_model(40), {}, "more than 1,000,000 layers"),
        (build_exponential_model(60), {}, "nested more than 50 deep"),
        ({"class_name": "MyModel", "config": {}}, {}, "custom class MyModel"),
        ({"class_name": "Sequential", "config": {}}, {}, "damaged or malformed"),
    ],
)
def test_error_names_the_file_and_the_cause(path, model, weights, message):
    with pytest.raises(FormatError, match=f"m.h5: .*{message}"):
        mlpalg.load(write_h5(path, model, weights, "3.8.0" if "custom function" in message else "2.15.0"))


@pytest.mark.parametrize("storage", ["link", "external", "virtual", "unwritten", "oversized"])
def test_weights_must_be_stored_in_the_file(path, tmp_path, storage):
    other_path = write_h5(tmp_path / "other.h5", None, SUM_WEIGHTS)
    with h5py.File(write_h5(path, build_sequential(2, DENSE), SUM_WEIGHTS), "r+") as file:
        group = file["model_weights/d"]
        del group["w0"]
        if storage == "link":
            group["w0"] = h5py.ExternalLink(other_path, "d/w0")
        elif storage == "external":
            group.create_dataset("w0", (2, 1), "f4", external=[(other_path, 0, 8)])
        elif storage == "virtual":
            layout = h5py.VirtualLayout((2, 1), "f4")
            layout[:] = h5py.VirtualSource(other_path, "d/w0", (2, 1))
            group.create_virtual_dataset("w0", layout)
        else:
            group.create_dataset("w0", (2, 1) if storage == "unwritten" else (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(FormatError, match=r"in the file itself|does not hold that much|the limit is"):
        mlpalg.load(path)


def test_damaged_string_heap_is_an_error_and_not_a_hang(path):
    contents = bytearray(write_h5(path, build_sequential(2, DENSE), SUM_WEIGHTS).read_bytes())
    first_entry = contents.index(b"GCOL") + 16
    contents[first_entry : first_entry + 16] = bytes(16)
    path.write_bytes(contents)
    with pytest.raises(FormatError, match="damaged"):
        mlpalg.load(path)


def test_error_on_a_truncated_file_can_outlive_the_interpreter(path):
    path.write_bytes(write_h5(path, build_sequential(2, DENSE), SUM_WEIGHTS).read_bytes()[:1000])
    script = """
import gc, sys, mlpalg
try:
    mlpalg.load(sys.argv[1])
except mlpalg.FormatError as error:
    error.cycle = error
    gc.freeze()
    sys.exit(1)
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (1, b"")


def test_incomplete_or_oversized_directory_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(FormatError, match=r"lacks .*model\.weights\.h5"):
        mlpalg.load(tmp_path)
    with (tmp_path / "config.json").open("wb") as sparse_file:
        sparse_file.truncate(1 << 29)
    with pytest.raises(FormatError, match=r"config\.json has .* the limit is"):
        mlpalg.load(tmp_path)


def test_compressed_vocabulary_of_excessive_size_is_refused(tmp_path):
    model = build_sequential(1, build_layer("StringLookup", "s", trainable=True), dtype="string")
    assets = {"assets/layers/string_lookup/vocabulary.txt": bytes(80 << 20)}
    with pytest.raises(FormatError, match=r"vocabulary\.txt declares"):
        mlpalg.load(write_archive(tmp_path / "m.keras", model, {}, assets, zipfile.ZIP_DEFLATED))


def test_vocabulary_outside_the_directory_is_refused(tmp_path):
    model = build_sequential(1, build_layer("StringLookup", "s"), dtype="string")
    with zipfile.ZipFile(write_archive(tmp_path / "m.keras", model, {})) as archive:
        archive.extractall(tmp_path / "unzipped")
    (tmp_path / "other.txt").write_text("text")
    (asset_directory := tmp_path / "unzipped/assets/layers/string_lookup").mkdir(parents=True)
    (asset_directory / "vocabulary.txt").symlink_to(tmp_path / "other.txt")
    with pytest.raises(FormatError, match="outside the directory"):
        mlpalg.load(tmp_path / "unzipped")


def test_lookup_becomes_the_input_schema(tmp_path):
    lookup = build_layer("StringLookup", "s", output_mode="one_hot", oov_token="[UNK]")
    model = build_sequential(1, lookup, build_layer("Dense", "d", units=1, use_bias=False), dtype="string")
    assets = {"assets/layers/string_lookup/vocabulary.txt": "[UNK]\nwest\neast"}
    network = mlpalg.load(write_archive(tmp_path / "m.keras", model, {"layers/dense": [[[1], [2], [3]]]}, assets))
    assert network([["east"], ["north"], ["west"]]).ravel().tolist() == [3, 1, 2]


def test_embedding_reads_a_lookup_concatenated_with_a_raw_index(path):
    layers = [
        build_layer("IntegerLookup", "codes", build_call("in"), vocabulary=[2, 0], oov_token=-1),
        build_layer("Concatenate", "joined", build_call("codes", "in")),
        build_layer("Embedding", "e", build_call("joined"), output_dim=1),
    ]
    network = mlpalg.load(write_h5(path, build_functional(1, *layers, dtype="int64"), {"e": [[[10], [20], [30]]]}))
    assert network([[0], [1], [2]]).tolist() == [[30, 10], [10, 20], [20, 30]]


def test_integer_input_refuses_a_fraction(path):
    model = build_sequential(2, build_layer("Rescaling", "r", scale=0.5), dtype="uint8")
    network = mlpalg.load(write_h5(path, model, {}))
    assert network([3, 4]).tolist() == [1.5, 2]
    with pytest.raises(MlpalgError, match="not an integer"):
        network([3.5, 4])


def test_scalar_inputs_and_outputs_keep_their_names(path):
    def load_model(names, is_keyed):
        layers = [build_layer("InputLayer", name, [], batch_input_shape=[None, 1]) for name in names]
        endpoints = {key: [name, 0, 0] for key, name in zip("zy", names, strict=True)}
        endpoints = endpoints if is_keyed else list(endpoints.values())
        config = {"layers": layers, "input_layers": endpoints, "output_layers": endpoints}
        return mlpalg.load(write_h5(path, {"class_name": "Functional", "config": config}, {}))

    keyed, listed = load_model("ba", True), load_model("ba", False)
    assert (keyed.features, keyed.classes, listed.features) == (("y", "z"), ("y", "z"), ("b", "a"))
    assert load_model(["input_1", "input_layer_2"], False).features is None


def test_layers_keep_their_names(path):
    hidden = build_layer("Dense", "d", units=1, activation="relu")
    model = build_sequential(
        2, hidden, build_layer("Dropout", "drop"), build_layer("Activation", "a", activation="tanh")
    )
    assert [layer.name for layer in mlpalg.load(write_h5(path, model, SUM_WEIGHTS)).layers] == ["in", "d", "a"]


def build_logit_loss(class_name):
    return {"class_name": class_name, "config": {"from_logits": True}}


@pytest.mark.parametrize(
    ("units", "activation", "loss", "expected"),
    [
        (1, "linear", None, ("unknown", False, None)),
        (3, "linear", "mse", ("regression", False, None)),
        (1, "relu", {"class_name": "Huber", "config": {}}, ("regression", False, None)),
        (1, "sigmoid", "mean_squared_error", ("binary", True, None)),
        (1, "sigmoid", "binary_crossentropy", ("binary", False, None)),
        (3, "sigmoid", None, ("multilabel", True, None)),
        (3, "sigmoid", ["binary_crossentropy"], ("multilabel", False, None)),
        (3, "sigmoid", {"d": "categorical_crossentropy"}, ("multiclass", True, None)),
        (3, "softmax", "binary_crossentropy", ("multiclass", False, None)),
        (3, "softmax", build_logit_loss("CategoricalCrossentropy"), ("multiclass", False, None)),
        (1, "linear", build_logit_loss("BinaryCrossentropy"), ("binary", False, "sigmoid")),
        (3, "linear", build_logit_loss("BinaryCrossentropy"), ("multilabel", False, "sigmoid")),
        (3, "linear", build_logit_loss("SparseCategoricalCrossentropy"), ("multiclass", False, "softmax")),
    ],
)
def test_task_comes_from_the_loss_and_the_activation(path, units, activation, loss, expected):
    model = build_unary_model("Dense", units=units, activation=activation)
    head = mlpalg.load(write_h5(path, model, {"d": [np.ones((2, units)), np.zeros(units)]}, loss=loss)).head
    assert (head.task, head.is_task_assumed, head.logits) == expected
