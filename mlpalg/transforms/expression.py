"""Formulas over networks. They are parsed here, token by token, and never executed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mlpalg.errors import OperandError, format_list
from mlpalg.graph.nodes import Node
from mlpalg.model.network import Network
from mlpalg.transforms import logic

# As in Python, so that a formula means the same here and as operators on networks.
_PRECEDENCE = {"(": 0, "|": 1, "^": 2, "&": 3, "+": 4, "-": 4, "*": 5, "~": 6}
_OPERATIONS: dict[str, Callable[..., Network]] = {
    "|": logic.add,
    "+": logic.add,
    "&": logic.intersect,
    "*": logic.multiply,
    "-": logic.subtract,
    "^": logic.exclusive_or,
}
_CHAINING = "|+&*^"  # a | b | c is one sum of three, which matters to the sigmoid gate


@dataclass
class _Step:
    """A name, or an operator with the number of its operands."""

    token: str
    operand_count: int = 0


def expr(
    text: str,
    networks: Mapping[str, Network] | None = None,
    /,
    *,
    gate: logic.Gate = "exact",
    steepness: float = logic.DEFAULT_GATE_LAMBDA,
    **named: Network,
) -> Network:
    """Return the network of a formula such as `(a | b) & ~c`, its names bound by a mapping or by keywords.

    | and + are `add`, & is `intersect`, * is `multiply`, - is `subtract`, ^ is exclusive or, and ~ is `complement`.
    """
    bound = {**(networks or {}), **named}
    steps = _parse_formula(text)
    used_names = dict.fromkeys(step.token for step in steps if not step.operand_count)
    if unknown := [name for name in used_names if name not in bound]:
        message = (
            f"the formula uses {format_list(unknown)}, but the names given are: {format_list(list(bound)) or 'none'}"
        )
        if invalid := [name for name in bound if name in text and name not in used_names and not name.isidentifier()]:
            message += f". {invalid[0]!r} is not an identifier: bind that network to another name, as NAME=NET"
        raise OperandError(message)
    values: list[Network] = []
    negations: dict[Node, Node] = {}
    for step in steps:
        if not step.operand_count:
            values.append(bound[step.token])
        elif step.token == "~":
            values[-1] = logic.build_complement(values[-1], negations)
        else:
            operands = values[-step.operand_count :]
            values[-step.operand_count :] = [_OPERATIONS[step.token](*operands, gate=gate, steepness=steepness)]
    return values[0]


def _parse_formula(text: str) -> list[_Step]:
    """Put a formula in postfix order, by Dijkstra's shunting yard."""
    steps: list[_Step] = []
    operator_stack = [_Step("(")]
    expects_operand = True
    for match in re.finditer(r"(\w+)|\S", text):
        token = match[0]
        if expects_operand and match[1]:
            steps.append(_Step(token))
            expects_operand = False
        elif expects_operand and token == "~" and [step.token for step in operator_stack[-2:]] == ["~", "~"]:
            operator_stack.pop()  # ~~~a is ~a. A pair is kept, since ~~a checks a and turns logits into probabilities.
        elif expects_operand and token in "(~":
            operator_stack.append(_Step(token, 1))
        elif not expects_operand and token in _OPERATIONS:
            _push_operator(token, operator_stack, steps)
            expects_operand = True
        elif not expects_operand and token == ")" and _close_parenthesis(operator_stack, steps):
            continue
        else:
            expected = "a name, ~ or (" if expects_operand else "one of | + & * - ^"
            raise OperandError(f"the formula has {token!r} at character {match.start() + 1}, where it needs {expected}")
    if expects_operand:
        raise OperandError("the formula ends where it needs a name")
    if _close_parenthesis(operator_stack, steps):
        raise OperandError("the formula has a ( that is never closed")
    return steps


def _push_operator(operator: str, operator_stack: list[_Step], steps: list[_Step]) -> None:
    """Finish the operators that bind at least as tightly, then start this one or lengthen its chain."""
    while _PRECEDENCE[operator_stack[-1].token] >= _PRECEDENCE[operator]:
        if operator_stack[-1].token == operator and operator in _CHAINING:
            operator_stack[-1].operand_count += 1
            return
        steps.append(operator_stack.pop())
    operator_stack.append(_Step(operator, 2))


def _close_parenthesis(operator_stack: list[_Step], steps: list[_Step]) -> bool:
    """Finish everything since the last open parenthesis. Return whether that was one of the formula's own."""
    while (step := operator_stack.pop()).token != "(":
        steps.append(step)
    return bool(operator_stack)
