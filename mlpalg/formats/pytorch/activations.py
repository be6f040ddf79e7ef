"""The modules of torch.nn that have no tensors, as they behave in evaluation mode."""

from typing import Any, NamedTuple

from mlpalg.graph import build
from mlpalg.graph.activations import LINEAR, Activation, get_activation
from mlpalg.graph.nodes import Node

_MIN_SOFTPLUS_THRESHOLD = 15  # above it, Softplus returns its input, which is then off by less than 1e-6
_IDENTITIES = {"Identity", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout"}
_FIXED_ACTIVATIONS = {
    "ReLU": "relu",
    "ReLU6": "relu6",
    "SELU": "selu",
    "SiLU": "swish",
    "Mish": "mish",
    "Hardswish": "hard_swish",
    "Hardsigmoid": "hard_sigmoid",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softsign": "softsign",
}


class ScaledActivation(NamedTuple):
    """activation((x − shift) · factor) / factor + shift."""

    activation: Activation
    factor: float = 1.0
    shift: float = 0.0

    @property
    def is_scaled(self) -> bool:
        return (self.factor, self.shift) != (1, 0)

    def build_node(self, source: Node) -> Node:
        inner = build.scale(source, self.factor, -self.shift * self.factor)
        return build.scale(build.activate(inner, self.activation), 1 / self.factor, self.shift)


def translate_activation(class_name: str, attributes: dict[Any, Any]) -> ScaledActivation | None:
    """Return the function of a torch.nn module, or None if mlpalg does not have it."""
    match class_name, attributes:
        case _ if class_name in _IDENTITIES:
            return ScaledActivation(LINEAR)
        case _ if class_name in _FIXED_ACTIVATIONS:
            return ScaledActivation(get_activation(_FIXED_ACTIVATIONS[class_name]))
        case "Flatten", {"start_dim": 1, "end_dim": -1}:
            return ScaledActivation(LINEAR)
        case "LeakyReLU", {"negative_slope": float(slope) | int(slope)}:
            return ScaledActivation(get_activation("leaky_relu", slope))
        case "RReLU", {"lower": float(lower), "upper": float(upper)}:
            return ScaledActivation(get_activation("leaky_relu", (lower + upper) / 2))
        case "ELU", {"alpha": float(alpha) | int(alpha)}:
            return ScaledActivation(get_activation("elu", alpha))
        case "CELU", {"alpha": float(alpha) | int(alpha)} if alpha > 0:
            return ScaledActivation(get_activation("elu"), factor=1 / alpha)
        case "GELU", _:
            return ScaledActivation(get_activation("gelu_tanh" if attributes.get("approximate") == "tanh" else "gelu"))
        case "Hardtanh", {"min_val": float(lower) | int(lower), "max_val": float(upper) | int(upper)}:
            return ScaledActivation(get_activation("capped_relu", upper - lower), shift=lower)
        case "Softplus", {"beta": float(beta) | int(beta), "threshold": float(threshold) | int(threshold)}:
            is_smooth = threshold >= _MIN_SOFTPLUS_THRESHOLD
            return ScaledActivation(get_activation("softplus"), factor=beta) if is_smooth else None
        case "LogSigmoid", _:
            return ScaledActivation(get_activation("softplus"), factor=-1)
        case "Softmax" | "LogSoftmax", _ if attributes.get("dim") in (None, 1, -1):
            return ScaledActivation(get_activation("softmax" if class_name == "Softmax" else "log_softmax"))
        case _:
            return None
