"""Lowers each node kind to operators of opset 13."""

from collections.abc import Sequence

import numpy as np

from mlpalg.errors import FormatError
from mlpalg.formats.onnx.builder import GraphBuilder
from mlpalg.formats.onnx.formulas import FORMULAS, PARAMETER, Formula, X
from mlpalg.graph.nodes import (
    Activate,
    Concat,
    Dense,
    L2Normalize,
    LayerNorm,
    Node,
    Product,
    Quotient,
    Reduce,
    Scale,
    Select,
)

# Activation -> operator. onnxruntime implements those of the second and third table for float32 only.
_OPERATORS = {
    "abs": "Abs",
    "exponential": "Exp",
    "linear": "Identity",
    "log": "Log",
    "log_softmax": "LogSoftmax",
    "relu": "Relu",
    "round": "Round",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_FLOAT32_OPERATORS = {"selu": "Selu", "softplus": "Softplus", "softsign": "Softsign"}
_FLOAT32_ALPHA_OPERATORS = {"elu": "Elu", "hard_sigmoid": "HardSigmoid", "leaky_relu": "LeakyRelu"}

# The reader needs no pattern for these.
_LITERAL_FORMULAS = {
    "capped_relu": Formula("Clip", X, 0, PARAMETER),
    "square": Formula("Pow", X, 2),
    "step": Formula("Cast", Formula("Greater", X, 0)),
}


def lower_node(builder: GraphBuilder, node: Node, sources: Sequence[str]) -> str:
    """Append the operators of `node`, and return the name of its result. The last operator computes it."""
    match node:
        case Dense():
            weights = builder.add_constant(node.kernel), builder.add_constant(node.bias)
            return builder.add_operator("Gemm", *sources, *weights)
        case Scale():
            # The Add is written even for a shift of 0: it separates this node from a following one when it is read.
            if not (node.factor == 1).all():
                sources = [builder.add_operator("Mul", *sources, builder.add_constant(node.factor))]
            return builder.add_operator("Add", *sources, builder.add_constant(node.shift))
        case Activate():
            return _lower_activation(builder, sources[0], node.activation.name, node.activation.parameter)
        case Select():
            return builder.add_gather(sources[0], node.columns)
        case Concat():
            return builder.add_concat(list(sources))
        case Reduce(operation="sum") if len(sources) == 2:
            return builder.add_operator("Add", *sources)
        case Reduce():
            return builder.add_operator(node.operation.capitalize(), *sources)
        case Product():
            return builder.add_operator("Mul", *sources)
        case Quotient():
            return builder.add_operator("Div", *sources)
        case LayerNorm():
            return _lower_formula(builder, FORMULAS["layer_norm"][0], {X: sources[0]}, node.epsilon)
        case L2Normalize():
            return _lower_l2_normalize(builder, sources[0], node.epsilon)
    raise FormatError(f"mlpalg cannot write a {node.kind} node as ONNX")


def _lower_l2_normalize(builder: GraphBuilder, source: str, epsilon: float) -> str:
    if epsilon == 0:  # the formula would compute 0 / 0 for a row of zeros
        return builder.add_operator("LpNormalization", source, axis=1, p=2)
    return _lower_formula(builder, FORMULAS["l2_normalize"][0], {X: source}, epsilon)


def _lower_activation(builder: GraphBuilder, source: str, name: str, parameter: float) -> str:
    if name in _OPERATORS:
        return builder.add_operator(_OPERATORS[name], source)
    if builder.dtype == np.float32 and name in _FLOAT32_OPERATORS:
        return builder.add_operator(_FLOAT32_OPERATORS[name], source)
    if builder.dtype == np.float32 and name in _FLOAT32_ALPHA_OPERATORS:
        return builder.add_operator(_FLOAT32_ALPHA_OPERATORS[name], source, alpha=parameter)
    return _lower_formula(builder, _LITERAL_FORMULAS.get(name) or FORMULAS[name][0], {X: source}, parameter)


def _lower_formula(builder: GraphBuilder, formula: Formula | float, names: dict[Formula, str], parameter: float) -> str:
    """Append the operators of `formula`. `names` holds the tensors of X and of the subformulas written so far."""
    if not isinstance(formula, Formula):
        return builder.add_constant(formula)
    if formula == PARAMETER:
        return builder.add_constant(parameter)
    if formula not in names:
        operands = [_lower_formula(builder, operand, names, parameter) for operand in formula.operands]
        if formula.operator == "Cast":
            names[formula] = builder.add_cast(operands[0], "bool")
        elif formula.operator == "Erf":  # onnxruntime implements it for float32 only
            result = builder.add_operator("Erf", builder.add_cast(operands[0], builder.dtype.name, "float32"))
            names[formula] = builder.add_cast(result, "float32")
        elif formula.operator.startswith("Reduce"):
            names[formula] = builder.add_operator(formula.operator, *operands, axes=[-1])
        else:
            names[formula] = builder.add_operator(formula.operator, *operands)
    return names[formula]
