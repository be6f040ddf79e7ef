"""Fitting networks to data: supervised training, one-class networks, merging and distillation."""

# Defined here, without numpy, so that the command line can list them in its help.
TRAINABLE_TASKS = ("binary", "multiclass", "multilabel", "regression")
TRAINABLE_ACTIVATIONS = (
    "relu",
    "sigmoid",
    "tanh",
    "leaky_relu",
    "elu",
    "selu",
    "gelu",
    "gelu_tanh",
    "swish",
    "hard_swish",
    "mish",
    "softplus",
    "softsign",
)
