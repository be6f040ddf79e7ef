"""Models that Keras 2 and Keras 3 save, in each of their file formats, give the same outputs in mlpalg."""

import os

import numpy as np
import polars
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import FormatError
from tests.conformance.keras_models import RandomModelBuilder, concatenate_rows, create_random_inputs, randomize_weights

FILE_NAMES = ("m.h5", "m.keras", "m.weights.h5")
SEED_COUNT = int(os.environ.get("MLPALG_SEED_COUNT", "5"))


@pytest.fixture
def assert_matches(tmp_path, rng):
    def compare_outputs(model, file_names=FILE_NAMES, tolerance=2e-5):
        randomize_weights(model, rng)
        inputs = create_random_inputs(model, rng)
        expected = concatenate_rows(model(inputs))
        for name in file_names:
            if "weights" in name:
                (tmp_path / "m.json").write_text(model.to_json())
            (model.save_weights if "weights" in name else model.save)(str(tmp_path / name))
            actual = mlpalg.load(tmp_path / name)(concatenate_rows(inputs))
            assert_allclose(actual, expected, atol=tolerance, rtol=tolerance, err_msg=name)

    return compare_outputs


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_nested_shared_and_frozen_models(keras, assert_matches, tmp_path, seed):
    model = RandomModelBuilder(keras, np.random.default_rng(seed)).create_model(depth=2)
    assert_matches(model, FILE_NAMES[1:], tolerance=1e-4)
    try:
        assert_matches(model, FILE_NAMES[:1], tolerance=1e-4)
    except FormatError:  # Keras 2 can write invalid connections for a layer that two Functional models share
        with pytest.raises((KeyError, ValueError)):
            keras.models.load_model(tmp_path / FILE_NAMES[0])


def test_every_unary_layer(keras, assert_matches):
    layers = keras.layers
    chain = [
        *(layers.Normalization(), layers.Rescaling(0.5, -0.1), layers.Reshape((3, 2)), layers.Dense(4, "relu")),
        *(layers.BatchNormalization(axis=1), layers.Softmax(axis=1), layers.LayerNormalization(axis=1)),
        layers.Normalization(axis=(1, 2), mean=[1, 2, 3, 4], variance=[1, 2, 3, 4]),
        *(layers.UnitNormalization(), layers.Permute((2, 1)), layers.PReLU(shared_axes=[1])),
        *(layers.Flatten(data_format="channels_first"), layers.Dropout(0.5), layers.GaussianNoise(1.0)),
        *(layers.GaussianDropout(0.5), layers.AlphaDropout(0.5), layers.ActivityRegularization(l1=1.0)),
        *(layers.Dense(5), layers.LeakyReLU(), layers.Dense(5), layers.ELU(0.5), layers.ReLU(0.7, 0.1)),
        *(layers.Normalization(mean=[1, 2, 3, 4, 5], variance=[1, 2, 0.5, 1, 3], invert=True), layers.Dense(5)),
        *(layers.BatchNormalization(renorm=True), layers.Dense(4, layers.LeakyReLU(0.1))),
        *(layers.Normalization(axis=None, mean=1.0, variance=9.0), layers.Activation("exponential")),
    ]
    assert_matches(keras.Sequential([keras.Input((6,)), *chain]))


def test_keras_3_layers_and_activations(keras3, assert_matches):
    x = keras3.Input((4,))
    functions = ["hard_swish", "celu", "glu", "hard_tanh", "log_sigmoid", "relu6", keras3.ops.gelu, keras3.ops.square]
    outputs = [keras3.layers.Dense(4, function)(x) for function in functions]
    assert_matches(keras3.Model(x, [*outputs, keras3.layers.RMSNormalization()(x)]))


def test_lora(keras3, assert_matches):
    inner = keras3.Sequential([keras3.Input((3,)), keras3.layers.Dense(3), keras3.layers.Dense(3)])
    model = keras3.Sequential([inner, keras3.layers.Dense(3)])
    for layer in inner.layers[0], model.layers[1]:
        layer.enable_lora(2, lora_alpha=3)
    assert_matches(model)


def test_bfloat16(keras3, assert_matches):
    layers = [keras3.layers.Dense(3, dtype="bfloat16"), keras3.layers.Dense(2)]
    assert_matches(keras3.Sequential([keras3.Input((3,)), *layers]), FILE_NAMES[1:], tolerance=2e-2)


def test_more_than_ten_layers_built_by_the_first_call(keras, assert_matches):
    model = keras.Sequential([keras.layers.Dense(3, "tanh") for _ in range(12)])
    model(np.zeros((1, 3), np.float32))
    assert_matches(model)


def test_arithmetic_and_gating(keras, assert_matches):
    x = keras.Input((4,))
    hidden, gate = keras.layers.Dense(4, "tanh")(x), keras.layers.Dense(1, "sigmoid")(x)
    outputs = [(1 - hidden * 2.0 + x) / 4, -hidden[:, 1:3], hidden * np.float32([1, 2, 3, 4]), x[:, 0], x[:, None]]
    outputs += [keras.layers.Multiply()([hidden, gate, x]), hidden * x, hidden / gate, 2 / gate, abs(x), x**2]
    assert_matches(keras.Model(x, [*outputs, keras.layers.Dense(2)(inputs=x)]))


def test_keras_3_operations(keras3, assert_matches):
    ops, x, y = keras3.ops, keras3.Input((4,)), keras3.Input((4,))
    outputs = [
        *(ops.gelu(x), keras3.activations.gelu(x), keras3.activations.relu(x, 0.1, 1.0), ops.leaky_relu(x, 0.1)),
        *(ops.softmax(x), ops.hard_silu(x), ops.elu(x, 0.5), ops.normalize(x), ops.round(x), ops.hard_sigmoid(x)),
        *(ops.sum(x, 1, keepdims=True), ops.mean(x, -1), ops.max(ops.stack([x, y], 1), 1), ops.clip(x, -0.5, 1)),
        *(ops.maximum(x, 0.0), ops.minimum(0.5, x), ops.maximum(x, y), ops.log(ops.exp(x)), ops.sqrt(ops.square(x))),
        *(ops.concatenate([x, y], 1), ops.reshape(x, (-1, 2, 2)), ops.squeeze(ops.expand_dims(x, 1), 1), x[..., 0]),
        *(ops.cast(x, "float32"), ops.split(x, [1], 1)[1], ops.take(x, [3, 1], axis=1), x @ np.tri(4, dtype="f")),
    ]
    assert_matches(keras3.Model([x, y], outputs))


def test_tensorflow_functions_in_keras_2(assert_matches):
    x, y = tf_keras.Input((4,)), tf_keras.Input((4,))
    outputs = [
        *(tf.nn.gelu(x, True), tf.nn.gelu(x), tf.nn.leaky_relu(x, 0.1), tf.nn.softmax(x), tf.nn.silu(x), tf.exp(x)),
        *(tf.reduce_sum(x, 1, keepdims=True), tf.reduce_mean(x, -1), tf.reduce_min(tf.stack([x, y], 2), 2)),
        *(tf.clip_by_value(x, -0.5, 1), tf.maximum(x, 0.5), tf.math.l2_normalize(x, -1), tf.subtract(y=x, x=y)),
        *(tf.concat([x, y], 1), tf.reshape(x, (-1, 2, 2)), tf.squeeze(tf.expand_dims(x, 1), 1), tf.stop_gradient(x)),
        *(tf.split(x, [1, 3], 1)[1], tf.gather(x, [3, 1], axis=1), tf.matmul(x, np.tri(4, dtype="f"))),
        *(tf.constant([1.0, 2, 3, 4]) - x, tf.cast(x, "float32")),
    ]
    assert_matches(tf_keras.Model([x, y], outputs))


def test_table_with_categorical_columns(keras, tmp_path, rng):
    layers = keras.layers
    table = {
        "region": np.array(["west", "east", "other", ""]),
        "grade": np.array([7, 5, 9, 0]),
        "count": np.array([0, 2, 1, 2]),
        "age": np.float32([0.5, 1, 2, 3]),
    }
    dtypes = {"region": "string", "grade": "int64", "count": "int64", "age": "float32"}
    inputs = {name: keras.Input((1,), name=name, dtype=dtype) for name, dtype in dtypes.items()}
    region_lookup, grade_lookup = layers.StringLookup(output_mode="one_hot"), layers.IntegerLookup(mask_token=0)
    region_lookup.adapt(["east", "west", "west"])
    grade_lookup.adapt([5, 7, 7])
    masked_lookup = layers.StringLookup(vocabulary=["east", "other"], mask_token="", output_mode="multi_hot")
    features = [
        *(inputs["age"], region_lookup(inputs["region"]), masked_lookup(inputs["region"])),
        layers.CategoryEncoding(4)(grade_lookup(inputs["grade"])),
        layers.CategoryEncoding(3, "one_hot")(inputs["count"]),
        layers.Flatten()(layers.Embedding(4, 2)(grade_lookup(inputs["grade"]))),
    ]
    model = keras.Model(inputs, layers.Dense(2)(layers.Concatenate()([layers.Dense(3)(x) for x in features])))
    model.save(str(tmp_path / "m.keras"))
    expected = model({name: tf.constant(column[:, None]) for name, column in table.items()})
    network = mlpalg.load(tmp_path / "m.keras")
    mlpalg.save(network, tmp_path / "copy.h5")
    for copy in network, mlpalg.load(tmp_path / "copy.h5"):
        assert_allclose(copy(polars.DataFrame(table)), expected, atol=1e-5)


@pytest.mark.parametrize("name", FILE_NAMES[:2])
def test_each_output_has_the_task_of_its_loss(keras, tmp_path, name):
    x = keras.Input((2,))
    losses = {
        "fraud": keras.losses.BinaryCrossentropy(from_logits=True),
        "color": keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        "price": "mse",
    }
    model = keras.Model(
        x, [keras.layers.Dense(units, name=key)(x) for key, units in zip(losses, (1, 3, 1), strict=True)]
    )
    model.compile("sgd", losses)
    model.save(str(tmp_path / name))
    assert [(head.name, head.task, head.logits) for head in mlpalg.load(tmp_path / name).heads] == [
        ("fraud", "binary", "sigmoid"),
        ("color", "multiclass", "softmax"),
        ("price", "regression", None),
    ]


@pytest.mark.parametrize(
    ("apply_layer", "message"),
    [
        (lambda layers, x: layers.Lambda(lambda t: t * 2, name="mine")(x), "'mine': its type is Lambda"),
        (lambda layers, x: layers.ReLU(threshold=0.5)(x), "threshold=0.5"),
        (lambda layers, x: layers.Dropout(0.5)(x, training=True), "training=True"),
    ],
)
def test_unsupported_layer_is_refused_by_name(keras, tmp_path, apply_layer, message):
    x = keras.Input((3,))
    keras.Model(x, apply_layer(keras.layers, x)).save(str(tmp_path / "m.h5"))
    with pytest.raises(FormatError, match=message):
        mlpalg.load(tmp_path / "m.h5")


def test_custom_class_with_a_builtin_name_is_refused(keras, tmp_path):
    class Dense(keras.layers.Dense):
        def call(self, inputs):
            return 2 * super().call(inputs)

    keras.Sequential([keras.Input((3,)), Dense(2)]).save(str(tmp_path / "m.keras"))
    with pytest.raises(FormatError, match=r"its type is \S+\.Dense"):
        mlpalg.load(tmp_path / "m.keras")
