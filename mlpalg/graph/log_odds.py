"""Log-odds of probability outputs, computed from the logits behind them, so that saturation loses nothing.

σ(30) and σ(40) are both 1.0 in float32. Their log-odds are 30 and 40.
"""

from collections.abc import Sequence

import numpy as np

from mlpalg.graph import build
from mlpalg.graph.activations import LOG_SOFTMAX, SIGMOID, SOFTMAX
from mlpalg.graph.arrays import Floats
from mlpalg.graph.evaluation import Program
from mlpalg.graph.nodes import Activate, Concat, Dense, Node, Reduce, Scale, Select
from mlpalg.graph.output_analysis import find_logit, is_activation, is_one_minus, subtract_from_one
from mlpalg.graph.traversal import traverse_post_order

_MIN_PROBABILITY = 1e-30  # keeps a logarithm finite, where no logit lies behind the probability


class LogOdds:
    """Computes log(p / (1 − p)) for each output of a graph of probabilities.

    The graph is cut at its last sigmoids and softmaxes. What lies below runs as usual, and the steps above are
    carried out on log-odds.
    """

    def __init__(self, output: Node) -> None:
        self._output = output
        above = traverse_post_order([output], lambda node: _get_operands(node) if _has_odds_rule(node) else ())
        self._leaves = [node for node in above if not _has_odds_rule(node)]
        below = [leaf.source if _has_logits(leaf) else leaf for leaf in self._leaves]
        self._program = Program(Concat(below) if len(below) > 1 else below[0])
        self._head_nodes = above

    def __call__(self, rows: Floats) -> Floats:
        ends = np.cumsum([leaf.width for leaf in self._leaves])[:-1]
        below = dict(zip(self._leaves, np.split(self._program(rows).astype(np.float64), ends, axis=1), strict=True))
        odds: dict[Node, Floats] = {}
        with np.errstate(divide="ignore", invalid="ignore"):
            for node in self._head_nodes:
                if node in below:
                    odds[node] = _compute_leaf_odds(node, below[node])
                else:
                    odds[node] = _apply_odds_rule(node, [odds[operand] for operand in _get_operands(node)])
        return odds[self._output]


def _has_logits(node: Node) -> bool:
    return is_activation(node, SIGMOID) or is_activation(node, SOFTMAX)


def _is_mixture(weights: Floats, offsets: Floats) -> bool:
    """Return whether each column of `weights` defines a weighted mean."""
    return bool(weights.min() >= 0 and np.allclose(weights.sum(axis=0), 1, atol=1e-5) and not np.any(offsets))


def _has_odds_rule(node: Node) -> bool:
    if isinstance(node, Reduce) and node.operation == "sum":
        terms = [source for source in node.sources if isinstance(source, Scale)]
        weights, offsets = np.array([term.factor for term in terms]), np.array([term.shift for term in terms])
        return len(terms) == len(node.sources) and _is_mixture(weights, offsets)
    if isinstance(node, Dense):
        return _is_mixture(node.kernel, node.bias)
    return isinstance(node, Select | Concat | Reduce) or is_one_minus(node)


def _get_operands(node: Node) -> tuple[Node, ...]:
    """Return the probabilities that a node reads: for a weighted mean, those under the weights."""
    if isinstance(node, Reduce) and node.operation == "sum":
        return tuple(term.source for term in node.sources)
    return node.sources


def _compute_leaf_odds(node: Node, values: Floats) -> Floats:
    if is_activation(node, SIGMOID):
        return values
    if is_activation(node, SOFTMAX):
        # Each logit against the log-sum-exp of all the others: those to its left, and those to its right.
        padded = np.pad(values, ((0, 0), (1, 1)), constant_values=-np.inf)
        left = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
        right = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, ::-1][:, 2:]
        return np.asarray(values - np.logaddexp(left, right))
    probabilities = np.clip(values, 0, 1)
    return np.asarray(np.log(probabilities) - np.log1p(-probabilities))


def _apply_odds_rule(node: Node, odds: list[Floats]) -> Floats:
    match node:
        case Select() | Concat() | Reduce(operation="max" | "min"):  # these commute with an increasing function
            return node.forward(odds, ())
        case Reduce():
            weights = np.array([term.factor for term in node.sources if isinstance(term, Scale)])
            return _compute_mixture_odds(np.stack(odds), weights[:, None, :])
        case Dense():
            means = [
                _compute_mixture_odds(odds[0].T[weights > 0], weights[weights > 0, None]) for weights in node.kernel.T
            ]
            return np.stack(means, axis=1)
        case Scale():  # 1 − p
            return -odds[0]
    raise NotImplementedError(f"no log-odds rule for {node.kind}")


def _compute_mixture_odds(odds: Floats, weights: Floats) -> Floats:
    """Return the log-odds of a weighted mean over the first axis: log Σw·σ(t) − log Σw·σ(−t)."""
    log_weights = np.log(weights.astype(np.float64))
    terms = [log_weights - np.logaddexp(0, signed_odds) for signed_odds in (-odds, odds)]
    positive, negative = (np.logaddexp.reduce(term, axis=0) for term in terms)
    return np.asarray(positive - negative)


def build_logarithm(probability: Node, offset: float = _MIN_PROBABILITY) -> Node:
    """Return log(p + offset) as a node, finite also where p underflows."""
    positive = Scale(build.activate(probability, "relu"), shift=offset)
    return build.activate(positive, "log")


def build_logit(probability: Node) -> Node:
    """Return log(p / (1 − p)) as a node. It is computed from logarithms, so neither p nor 1 − p can underflow."""
    if (logit := find_logit(probability)) is not None:
        return logit
    pairs: dict[Node, tuple[Node, Node]] = {}  # log p and log(1 − p)
    for node in traverse_post_order([probability], lambda node: _get_operands(node) if _has_odds_rule(node) else ()):
        if not _has_odds_rule(node):
            pairs[node] = _build_leaf_logarithms(node)
        elif is_one_minus(node):
            pairs[node] = pairs[node.source][1], pairs[node.source][0]
        else:
            values, complements = zip(*(pairs[operand] for operand in _get_operands(node)), strict=True)
            pairs[node] = _apply_log_rule(node, values, False), _apply_log_rule(node, complements, True)
    value, complement = pairs[probability]
    return Reduce([value, Scale(complement, -1)], "sum")


def _build_leaf_logarithms(node: Node) -> tuple[Node, Node]:
    if is_activation(node, SIGMOID):
        value, complement = (build.activate(build.scale(node.source, sign), "softplus") for sign in (-1, 1))
        return Scale(value, -1), Scale(complement, -1)
    if is_activation(node, SOFTMAX):  # 1 − p underflows for the largest output alone
        return Activate(node.source, LOG_SOFTMAX), build_logarithm(Dense(node, 1 - np.eye(node.width)))
    return build_logarithm(node), build_logarithm(subtract_from_one(node))


def _apply_log_rule(node: Node, operands: Sequence[Node], is_complement: bool) -> Node:
    """Return the logarithm of `node`, or of its complement, from the same of its operands."""
    match node:
        case Dense():
            return build_logarithm(Dense(build.activate(operands[0], "exponential"), node.kernel))
        case Reduce(operation="sum"):  # a log-sum-exp
            largest = build.reduce(operands, "max")
            ratios = (build.activate(Reduce([each, Scale(largest, -1)], "sum"), "exponential") for each in operands)
            terms = [Scale(ratio, term.weights[0]) for term, ratio in zip(node.sources, ratios, strict=True)]
            return Reduce([largest, build_logarithm(Reduce(terms, "sum"))], "sum")
        case Reduce() if is_complement:  # De Morgan's laws
            return Reduce(operands, "min" if node.operation == "max" else "max")
    return node.with_sources(operands).with_name(None)
