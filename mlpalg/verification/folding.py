"""Turning the terms that some outputs depend on into layers, with every sum folded into the weights that read it."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from mlpalg.errors import OperandError
from mlpalg.graph.activations import LINEAR, Activation
from mlpalg.graph.arrays import Floats, Integers, Mask
from mlpalg.verification.expressions import FIRST_INPUT, ONE, ZERO, ExpressionGraph
from mlpalg.verification.layers import UNIT_ROUNDOFF, Block, Layer, LayeredGraph

_MIN_PRODUCT = 2.0**-1000
_MAX_SPARSE_DENSITY, _MIN_SPARSE_SIZE = 0.03, 1 << 14  # otherwise a dense product is faster


class _Form(NamedTuple):
    """A linear combination of distinct terms that are not sums.

    Attributes:
        magnitudes: The weights as folded from absolute values.
        operation_count: The most roundings behind any weight.
    """

    terms: Integers
    weights: Floats
    magnitudes: Floats
    operation_count: int


def find_dependencies(graph: ExpressionGraph, literals: Sequence[int]) -> Mask:
    """Return which terms the `literals` depend on, their own included."""
    is_needed = np.zeros(len(graph.terms), bool)
    is_needed[[abs(literal) for literal in literals]] = True
    for index in range(len(graph.terms) - 1, FIRST_INPUT + len(graph.inputs) - 1, -1):
        if is_needed[index]:
            is_needed[graph.terms[index].sources] = True
    return is_needed


@np.errstate(all="ignore")
def build_layers(graph: ExpressionGraph, outputs: Sequence[int]) -> LayeredGraph:
    """Return the layers that compute the literals `outputs`."""
    form_table, depths = _AffineFormTable(len(graph.terms)), np.zeros(len(graph.terms), np.int64)
    keys: dict[int, tuple[int, Activation]] = {}
    for index in np.flatnonzero(find_dependencies(graph, outputs)).tolist():
        graph.budget.check_deadline()
        activation, sources, weights, _ = graph.terms[index]
        if activation:
            form_table.add_term(index, sources, weights, is_sum=activation == LINEAR)
            depths[index] = depth = int(depths[sources].max()) + (activation != LINEAR)
            if activation != LINEAR:
                keys[index] = depth, activation
    runs = groupby(sorted(keys, key=keys.__getitem__), keys.__getitem__)
    hidden = [(activation, list(run)) for (_, activation), run in runs]
    forms = [[form_table.forms[index] for index in terms] for _, terms in hidden]
    forms.append(
        [form_table.fold_sum(np.array([abs(each)]), np.array([-1.0 if each < 0 else 1.0])) for each in outputs]
    )
    layers = _assemble_layers(graph, [(LINEAR, graph.inputs), *hidden, (LINEAR, list(map(abs, outputs)))], forms)
    # A sum of n terms errs by at most n·u/(1 − n·u) times the sum of their magnitudes (Higham, "Accuracy and Stability
    # of Numerical Algorithms", 3.1). A term takes part in fewer than 8 such sums, and in fewer than 16 other roundings.
    operation_count = max(form.operation_count for layer_forms in forms for form in layer_forms)
    return LayeredGraph(layers, 8 * (layers[-1].span.stop + 4 * len(layers) + operation_count + 16) * UNIT_ROUNDOFF)


class _AffineFormTable:
    """The forms of the sums so far, and of the arguments of the activations, by the index of their terms."""

    def __init__(self, term_count: int) -> None:
        self.forms = {ZERO: _Form(np.empty(0, np.int64), np.empty(0), np.empty(0), 0)}
        self._is_sum = np.arange(term_count) == ZERO

    def add_term(self, index: int, sources: Integers, weights: Floats, is_sum: bool) -> None:
        self.forms[index], self._is_sum[index] = self.fold_sum(sources, weights), is_sum

    def fold_sum(self, sources: Integers, weights: Floats) -> _Form:
        is_sum = self._is_sum[sources]
        if not is_sum.any():
            form = _Form(sources, weights, np.abs(weights), len(sources))
            return form if (sources[1:] > sources[:-1]).all() else _merge_terms(form)
        parts = [self.forms[source] for source in sources[is_sum].tolist()]
        if len(sources) == 1 and abs(weights[0]) == 1:
            return parts[0]._replace(weights=parts[0].weights * weights[0])
        factors = np.repeat(weights[is_sum], [len(part.terms) for part in parts])
        terms, part_weights, part_magnitudes = (np.concatenate([part[field] for part in parts]) for field in range(3))
        products: Floats = part_magnitudes * np.abs(factors)
        if products.min(initial=1) < _MIN_PRODUCT:
            raise OperandError("cannot verify a network whose weights are so small that their products underflow")
        terms, own_weights = np.concatenate([terms, sources[~is_sum]]), weights[~is_sum]
        folded_weights = np.concatenate([part_weights * factors, own_weights])
        magnitudes = np.concatenate([products, np.abs(own_weights)])
        operation_count = max(part.operation_count for part in parts) + len(sources)
        return _merge_terms(_Form(terms, folded_weights, magnitudes, operation_count))


def _merge_terms(form: _Form) -> _Form:
    """Add up the weights of each term. Its `operation_count` already includes these additions."""
    if len(form.terms) > form.terms.max(initial=0):  # counting is then faster than sorting
        terms, positions = np.arange(form.terms.max() + 1), form.terms
    else:
        terms, positions = np.unique(form.terms, return_inverse=True)
    weights, magnitudes = np.bincount(positions, form.weights), np.bincount(positions, form.magnitudes)
    is_present = magnitudes != 0
    return _Form(terms[is_present], weights[is_present], magnitudes[is_present], form.operation_count)


def _assemble_layers(
    graph: ExpressionGraph, groups: list[tuple[Activation, list[int]]], forms: list[list[_Form]]
) -> list[Layer]:
    """Return a layer for each group of terms. All but the first, which is the input, have `forms`."""
    starts = np.cumsum([0, *(len(terms) for _, terms in groups)])
    variable_by_term = np.full(len(graph.terms), -1)
    variable_by_term[np.concatenate([terms for _, terms in groups[:-1]])] = np.arange(starts[-2])
    is_used = np.zeros(starts[-1], bool)
    layers = []
    for (activation, terms), span, layer_forms in zip(groups, pairwise(starts.tolist()), [[], *forms], strict=True):
        graph.budget.check_deadline()
        blocks, bias, bias_magnitude = [], np.zeros(len(terms)), np.zeros(len(terms))
        if layer_forms:
            units = np.repeat(np.arange(len(terms)), [len(form.terms) for form in layer_forms])
            sources, *values = (np.concatenate([form[field] for form in layer_forms]) for field in range(3))
            is_bias = sources == ONE
            bias, bias_magnitude = (np.bincount(units, each * is_bias, len(terms)).astype(float) for each in values)
            variables = variable_by_term[sources]
            is_used[variables[~is_bias & (values[0] != 0)]] = True
            blocks = _split_blocks(units, variables, values, starts, len(terms))
        layers.append(
            Layer(activation, slice(*span), np.array(terms), blocks, bias, bias_magnitude, is_used[slice(*span)])
        )
    return layers


def _split_blocks(
    units: Integers, variables: Integers, values: list[Floats], starts: Integers, width: int
) -> list[Block]:
    """Sort a layer's entries of (weights, magnitudes) by the layer of their variable, which is −1 for the bias."""
    source_layers = starts.searchsorted(variables, side="right") - 1
    blocks = []
    for source in np.flatnonzero(np.bincount(source_layers + 1)[1:]).tolist() or [0]:  # a constant reads the input
        entries, shape = source_layers == source, (width, int(starts[source + 1] - starts[source]))
        indices = units[entries], variables[entries] - starts[source]
        weights, magnitudes = (_build_matrix(each[entries], indices, shape) for each in values)
        blocks.append(Block(source, weights, abs(weights), magnitudes))
    return blocks


def _build_matrix(values: Floats, indices: tuple[Integers, Integers], shape: tuple[int, int]) -> Any:
    """Return a dense or sparse matrix, in which values with the same indices add up."""
    size = shape[0] * shape[1]
    if size < _MIN_SPARSE_SIZE or len(values) > _MAX_SPARSE_DENSITY * size:
        return np.bincount(np.ravel_multi_index(indices, shape), values, size).astype(float).reshape(shape)
    from scipy.sparse import csr_array

    return csr_array((values, indices), shape)
