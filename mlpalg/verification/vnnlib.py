"""A parser of VNN-LIB 1: Boolean combinations of linear comparisons of the inputs X_i and the outputs Y_i.

Numbers are exact fractions. Anything outside this subset of SMT-LIB is an error that names the line.
"""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from mlpalg.errors import FormatError, prefix_errors
from mlpalg.files import PathLike
from mlpalg.verification.budget import UNLIMITED_BUDGET, Budget
from mlpalg.verification.compression import read_decompressed

MAX_FILE_BYTES = 16 << 20
MAX_CLAUSE_COUNT = 100_000
_MAX_COMPARISON_COUNT = 5_000_000  # in all clauses together
_MAX_DEPTH = 100
_MAX_NUMBER_BITS = 1200  # of a numerator or denominator; the smallest float64 needs 1,075
_MAX_MAGNITUDE = 10**100

_TOKEN = re.compile(r"[()]|[^\s()]+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400})(?:[eE][+-]?[0-9]{1,3})?")
_VARIABLE = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")
_IGNORED_COMMANDS = ("set-logic", "set-info", "set-option")
_FINAL_COMMANDS = ("check-sat", "get-model", "exit")
_NEGATED_RELATIONS = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}


class Variable(NamedTuple):
    is_output: bool
    position: int

    def __str__(self) -> str:
        return f"{'Y' if self.is_output else 'X'}_{self.position}"


class Comparison(NamedTuple):
    """Σ coefficient · variable > threshold if `is_strict`, else ≥. No coefficient is zero."""

    terms: tuple[tuple[Variable, Fraction], ...]
    threshold: Fraction
    is_strict: bool


class Specification(NamedTuple):
    """The declared variables, and the assertions in disjunctive normal form: `common`, and one of `clauses`."""

    variables: frozenset[Variable]
    common: list[Comparison]
    clauses: list[list[Comparison]]


class _Expression(NamedTuple):
    """A list in parentheses, and the line on which it opens."""

    line: int
    items: list[str | _Expression]


type _Sum = dict[Variable | None, Fraction]  # None stands for the constant 1
type _Clauses = list[list[Comparison]]


def read_specification(path: PathLike, budget: Budget) -> Specification:
    """Read a VNN-LIB file, which may be compressed with gzip."""
    with prefix_errors(str(path)):
        contents = read_decompressed(path, MAX_FILE_BYTES)
        return parse_specification(contents.decode("utf-8-sig", errors="replace"), budget)


def parse_specification(text: str, budget: Budget = UNLIMITED_BUDGET) -> Specification:
    """Parse the text of a VNN-LIB file.

    >>> parse_specification("(declare-const Y_0 Real) (assert (< (* 2 Y_0) 0.5))").common[0].threshold
    Fraction(-1, 2)
    """
    parser, has_assertion, is_ended = _Parser(budget), False, False
    common: list[Comparison] = []
    clauses: _Clauses = [[]]
    for line, items in _read_expressions(text, budget):
        match items:
            case [str(command)] if command in _FINAL_COMMANDS:
                is_ended = True
            case _ if is_ended:
                raise _create_error(line, f"only one query is supported, but {_show(items)} follows its end")
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), _Expression(_, []), "Real"]:
                parser.declare_variable(name, line)
            case ["assert", formula]:
                assertion, has_assertion = parser.parse_formula(formula, line, is_negated=False), True
                if len(assertion) == 1:
                    common += assertion[0]
                else:
                    clauses = _conjoin([clauses, assertion], line)
            case [str(command), *_] if command in _IGNORED_COMMANDS:
                continue
            case _:
                raise _create_error(line, f"expected (declare-const NAME Real) or (assert FORMULA), not {_show(items)}")
    if not has_assertion:
        raise FormatError("the specification has no assertion")
    return Specification(frozenset(parser.variables.values()), common, clauses)


def _read_expressions(text: str, budget: Budget) -> Iterator[_Expression]:
    stack: list[_Expression] = []
    for line, content in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        for token in _TOKEN.findall(content.partition(";")[0]):
            if token == "(":
                budget.check_deadline()
                stack.append(_Expression(line, []))
                if len(stack) > _MAX_DEPTH:
                    raise _create_error(line, f"the nesting exceeds {_MAX_DEPTH} levels")
            elif not stack:
                raise _create_error(line, f"expected '(', not {_show(token)}")
            elif token != ")":
                stack[-1].items.append(token)
            elif len(stack) > 1:
                stack[-2].items.append(stack.pop())
            else:
                yield stack.pop()
    if stack:
        raise _create_error(stack[0].line, "this '(' is never closed")


class _Parser:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.variables: dict[str, Variable] = {}

    def declare_variable(self, name: str, line: int) -> None:
        if not (match := _VARIABLE.fullmatch(name)):
            raise _create_error(line, f"a variable must be named X_i or Y_i, not {_show(name)}")
        if name in self.variables:
            raise _create_error(line, f"{name} is declared twice")
        self.variables[name] = Variable(match[1] == "Y", int(match[2]))

    def parse_formula(self, formula: str | _Expression, line: int, is_negated: bool) -> _Clauses:
        if formula in ("true", "false"):
            return [[]] if (formula == "true") != is_negated else []
        if isinstance(formula, str):
            raise _create_error(line, f"expected a comparison, not {_show(formula)}")
        line = formula.line
        match formula.items:
            case ["<=" | "<" | ">=" | ">" | "=" as relation, *operands] if len(operands) > 1:
                pairs = list(pairwise(self._parse_sum(operand, line) for operand in operands))
                relations = ("<=", ">=") if relation == "=" else (relation,)
                parts = [[[_compare(*pair, each, is_negated)]] for pair in pairs for each in relations]
                is_conjunction = True
            case ["and" | "or" as connective, *operands] if operands:
                parts = [self.parse_formula(operand, line, is_negated) for operand in operands]
                is_conjunction = connective == "and"
            case ["not", operand]:
                return self.parse_formula(operand, line, not is_negated)
            case ["=>", premise, conclusion]:
                parts = [
                    self.parse_formula(premise, line, not is_negated),
                    self.parse_formula(conclusion, line, is_negated),
                ]
                is_conjunction = False
            case items:
                raise _create_error(line, f"expected and, or, not, => or a comparison of two terms, not {_show(items)}")
        return _conjoin(parts, line) if is_conjunction != is_negated else _disjoin(parts, line)

    def _parse_sum(self, term: str | _Expression, line: int) -> _Sum:
        self._budget.check_deadline()
        if isinstance(term, str):
            if term in self.variables:
                return {self.variables[term]: Fraction(1)}
            if _NUMBER.fullmatch(term):
                return _check_size({None: Fraction(term)}, line)
            raise _create_error(line, f"{_show(term)} is neither a number nor a declared variable")
        match term.items:
            case ["+" | "-" | "*" | "/" as operator, first, *rest] if rest or operator in "+-":
                result = self._parse_sum(first, term.line)
                for operand in rest:
                    result = _apply_operator(operator, result, self._parse_sum(operand, term.line), term.line)
                return _scale(result, Fraction(-1)) if operator == "-" and not rest else result
        raise _create_error(term.line, f"expected +, -, * or / with its operands, not {_show(term.items)}")


def _apply_operator(operator: str, left: _Sum, right: _Sum, line: int) -> _Sum:
    """Return the result, which may be `left` itself."""
    if operator in "+-":
        left |= _check_size(
            {key: left.get(key, 0) + (value if operator == "+" else -value) for key, value in right.items()}, line
        )
        return left
    if operator == "*" and left.keys() == {None}:
        left, right = right, left
    if right.keys() != {None}:
        raise _create_error(line, f"only linear terms are supported, but this '{operator}' is not by a constant")
    if operator == "/" and not right[None]:
        raise _create_error(line, "division by zero")
    return _check_size(_scale(left, right[None] if operator == "*" else 1 / right[None]), line)


def _scale(terms: _Sum, factor: Fraction) -> _Sum:
    return {key: value * factor for key, value in terms.items()}


def _check_size(terms: _Sum, line: int) -> _Sum:
    for value in terms.values():
        if (
            value.denominator.bit_length() > _MAX_NUMBER_BITS
            or abs(value.numerator) > _MAX_MAGNITUDE * value.denominator
        ):
            raise _create_error(line, "a number exceeds 1e100 or has more than 360 decimal places")
    return terms


def _compare(left: _Sum, right: _Sum, relation: str, is_negated: bool) -> Comparison:
    relation = _NEGATED_RELATIONS[relation] if is_negated else relation
    greater, lesser = (left, right) if relation.startswith(">") else (right, left)
    difference = greater | {key: greater[key] - value if key in greater else -value for key, value in lesser.items()}
    terms = tuple((variable, value) for variable, value in difference.items() if variable is not None and value)
    return Comparison(terms, -difference.get(None, Fraction(0)), "=" not in relation)


def _conjoin(operands: Sequence[_Clauses], line: int) -> _Clauses:
    count = prod(map(len, operands))
    _check_expansion(count, 0, line)  # first, since dividing a huge count for each operand would take quadratic time
    _check_expansion(count, count and sum(count // len(each) * sum(map(len, each)) for each in operands), line)
    return [[comparison for clause in choice for comparison in clause] for choice in product(*operands)]


def _disjoin(operands: Sequence[_Clauses], line: int) -> _Clauses:
    clauses = [clause for operand in operands for clause in operand]
    _check_expansion(len(clauses), sum(map(len, clauses)), line)
    return clauses


def _check_expansion(clause_count: int, comparison_count: int, line: int) -> None:
    if clause_count > MAX_CLAUSE_COUNT or comparison_count > _MAX_COMPARISON_COUNT:
        limits = f"{MAX_CLAUSE_COUNT:,} clauses or {_MAX_COMPARISON_COUNT:,} comparisons"
        raise _create_error(line, f"the disjunctive normal form exceeds {limits}")


def _show(syntax: str | list[str | _Expression]) -> str:
    """Quote a token, or the start of a list."""
    if isinstance(syntax, str):
        return repr(syntax[:40])
    words = [item[:40] if isinstance(item, str) else "(...)" for item in syntax[:4]]
    return repr(f"({' '.join(words)}{' ...' * (len(syntax) > 4)})")


def _create_error(line: int, message: str) -> FormatError:
    return FormatError(f"line {line}: {message}")
