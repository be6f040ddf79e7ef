"""The text that says how a network was made."""

import re
from collections.abc import Sequence

from mlpalg.model.network import Network

_MAX_LENGTH = 20_000  # a formula that uses its operands twice doubles at each step, though the graph does not
_ASSOCIATIVE_OPERATORS = frozenset("|&*")


class _Formula(str):
    """A formula that knows its operators outside parentheses, so that nesting it does not scan it again."""

    operators: frozenset[str]


def get_expression(network: Network) -> str:
    return network.expression or "net"


def format_call(function: str, networks: Sequence[Network], *options: str) -> str:
    """Return `function(a, b, option)`."""
    return f"{function}({_truncate_formula(', '.join([*map(get_expression, networks), *options]))})"


def format_infix(operator: str, networks: Sequence[Network]) -> str:
    """Return `a | b | c`, with parentheses around any operand that has another operator."""
    allowed_operators = _ASSOCIATIVE_OPERATORS & {operator}
    operands = [_parenthesize_operand(get_expression(network), allowed_operators) for network in networks]
    return _create_formula(f" {operator} ".join(operands), frozenset(operator))


def format_negation(network: Network) -> str:
    return _create_formula(f"~{_parenthesize_operand(get_expression(network), frozenset())}", frozenset())


def _create_formula(text: str, operators: frozenset[str]) -> _Formula:
    formula = _Formula(_truncate_formula(text))
    formula.operators = operators
    return formula


def _parenthesize_operand(text: str, allowed_operators: frozenset[str]) -> str:
    operators = text.operators if isinstance(text, _Formula) else _find_outer_operators(text)
    return text if operators <= allowed_operators else f"({text})"


def _find_outer_operators(text: str) -> frozenset[str]:
    depth, operators = 0, set()
    for token in re.findall(r"[()]|(?<= )[-|&*^](?= )", text):
        if token in "()":
            depth += 1 if token == "(" else -1
        elif depth == 0:
            operators.add(token)
    return frozenset(operators)


def _truncate_formula(text: str) -> str:
    if len(text) <= _MAX_LENGTH:
        return text
    start = text[:_MAX_LENGTH]
    return f"{start}...{')' * (start.count('(') - start.count(')'))}"
