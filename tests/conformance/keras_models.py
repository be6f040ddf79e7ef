"""Random Keras models, and the conversion between their tensors and mlpalg's rows."""

import numpy as np

WIDTH = 3
ACTIVATIONS = [
    *("sigmoid", "tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "swish", "mish", "softplus", "softsign"),
    *("hard_sigmoid", "linear", "softmax", "log_softmax"),
]


def flatten_structure(structure):
    if isinstance(structure, dict):
        return [structure[key] for key in sorted(structure)]
    return list(structure) if isinstance(structure, list | tuple) else [structure]


def concatenate_rows(structure):
    return np.hstack([np.reshape(array, (len(array), -1)) for array in flatten_structure(structure)])


def randomize_weights(model, rng):
    for weight in model.weights:
        if "float" in str(weight.dtype):
            is_positive = "var" in weight.name or "gamma" in weight.name
            values = rng.uniform(0.5, 2, weight.shape) if is_positive else rng.normal(0, 0.5, weight.shape)
            weight.assign(values.astype(weight.numpy().dtype))
    for layer in model.layers:
        getattr(layer, "finalize_state", lambda: None)()


class RandomModelBuilder:
    """Builds models whose tensors all have one shape, so that no wrong connection or weight order raises an error."""

    def __init__(self, keras, rng):
        self.keras, self.rng = keras, rng
        self.reusable_layers = []

    def choose_option(self, items):
        return items[self.rng.integers(len(items))]

    def create_layer(self):
        layers, rng = self.keras.layers, self.rng
        if self.reusable_layers and rng.random() < 0.15:
            return self.choose_option(self.reusable_layers)
        layer = self.choose_option(
            [
                *[lambda: layers.Dense(WIDTH, self.choose_option(ACTIVATIONS), use_bias=rng.random() < 0.8)] * 3,
                lambda: layers.BatchNormalization(center=rng.random() < 0.7, scale=rng.random() < 0.7),
                lambda: layers.LayerNormalization(epsilon=0.1),
                layers.PReLU,
            ]
        )()
        self.reusable_layers.append(layer)
        return layer

    def create_model(self, depth):
        is_sequential = self.rng.random() < 0.3
        model = self.create_sequential(depth) if is_sequential else self.create_functional(depth)
        if self.rng.random() < 0.4:
            model.trainable = False
        for layer in model.layers:
            if self.rng.random() < 0.25:
                layer.trainable = not layer.trainable
        return model

    def create_sequential(self, depth):
        layers = list(dict.fromkeys(self.create_layer() for _ in range(3)))
        if depth and self.rng.random() < 0.5:
            layers.insert(1, self.create_sequential(depth - 1))
        return self.keras.Sequential([self.keras.Input((WIDTH,)), *layers])

    def create_functional(self, depth):
        keras, rng = self.keras, self.rng
        inputs = [keras.Input((WIDTH,), name=f"in{rng.integers(10**9)}") for _ in range(rng.integers(1, 4))]
        tensors = [keras.layers.Dense(WIDTH)(keras.layers.Concatenate()([*inputs, inputs[0]]))]
        nested_models = [self.create_model(depth - 1) for _ in range(min(depth, 2))]
        for _ in range(3 + 2 * depth):
            candidates = [*inputs, *tensors]
            if nested_models and rng.random() < 0.5:
                tensors += self.call_nested_model(self.choose_option(nested_models), candidates)
            elif rng.random() < 0.3:
                merge = getattr(keras.layers, self.choose_option(["Add", "Subtract", "Average", "Maximum", "Minimum"]))
                tensors.append(merge()([tensors[-1], self.choose_option(candidates)]))
            else:
                tensors.append(self.create_layer()(self.choose_option(candidates)))
        outputs = [keras.layers.Add()([tensors[0], tensors[-1]]), *tensors[-rng.integers(1, 4) : -1]]
        return keras.Model(self.create_structure(inputs), self.create_structure(outputs))

    def create_structure(self, tensors):
        if self.rng.random() < 0.3:
            return {f"key{9 - index}": tensor for index, tensor in enumerate(tensors)}
        return tensors if len(tensors) > 1 else tensors[0]

    def call_nested_model(self, model, candidates):
        structure = get_input_structure(model)
        if isinstance(structure, list) and self.rng.random() < 0.5:
            structure = {tensor.name: tensor for tensor in structure}
        return flatten_structure(model(map_structure(lambda _: self.choose_option(candidates), structure)))


def get_input_structure(model):
    if type(model).__name__ == "Sequential":
        return model.inputs[0]
    endpoints = model.get_config()["input_layers"]
    if isinstance(endpoints, dict):
        return dict(zip(sorted(endpoints), model.inputs, strict=True))
    return list(model.inputs) if len(model.inputs) > 1 else model.inputs[0]


def map_structure(function, structure):
    if isinstance(structure, dict):
        return {key: function(item) for key, item in structure.items()}
    return list(map(function, structure)) if isinstance(structure, list) else function(structure)


def create_random_inputs(model, rng):
    return map_structure(
        lambda tensor: np.float32(rng.normal(size=(16, *tensor.shape[1:]))), get_input_structure(model)
    )
