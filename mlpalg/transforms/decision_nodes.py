"""The decisions of a network as nodes whose values are exactly 0 or 1."""

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.log_odds import build_logit
from mlpalg.graph.nodes import Activate, Dense, Node, Reduce, Scale
from mlpalg.model.network import Network
from mlpalg.model.output_spec import Head, OutputSpec
from mlpalg.transforms import formula
from mlpalg.transforms.operands import get_positive_probability


def build_decisions(network: Network, expected_width: int) -> Network:
    """Return a network of 0/1 outputs: one for each label of a multilabel head, and one-hot for a multiclass head.

    A binary head of two outputs gives one decision, unless only its one-hot form makes `expected_width` outputs.
    """
    nodes, heads = [], []
    for part in network.head_networks:
        if part.task == "multilabel":
            node = build.activate(build_logit(part.require_probabilities()), "step")
        elif part.outputs == 1 or part.task == "regression" or (part.is_yes_no and network.outputs != expected_width):
            part.require_probabilities()
            node = build.activate(build_logit(get_positive_probability(part, "take the decisions of")), "step")
        else:
            node = _build_one_hot_argmax(_get_scores(part))
        nodes.append(node)
        names = part.head.output_names
        heads.append(Head(node.width, classes=names and names[-node.width :], name=part.head.name))
    return Network(
        build.concat(nodes),
        network.schema,
        OutputSpec(tuple(heads), network.output_spec.is_keyed),
        expression=formula.format_call("decisions", [network]),
        origin=network.origin,
    )


def _get_scores(network: Network) -> Node:
    """Return values in the order of the outputs that do not saturate."""
    output = network.output
    if network.probabilities is not output:
        return output
    is_softmax = isinstance(output, Activate) and not output.activation.elementwise
    return output.source if is_softmax else build_logit(output)


def _build_one_hot_argmax(scores: Node) -> Node:
    width = scores.width
    maximum = Reduce([build.select(scores, [index]) for index in range(width)], "max")
    shortfall = Reduce([build.select(maximum, [0] * width), Scale(scores, -1)], "sum")
    is_maximal = Scale(build.activate(shortfall, "step"), -1, 1)
    # In a tie the first wins: a unit fires if it is maximal and no earlier one is.
    return build.activate(Dense(is_maximal, np.eye(width) - np.triu(np.ones((width, width)), 1), -0.5), "step")
