"""The rules of every node kind, against formulas and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mlpalg import Network
from mlpalg.graph import build, nodes
from mlpalg.graph.activations import NAMES
from mlpalg.graph.autodiff import DifferentiableGraph
from mlpalg.graph.nodes import Concat, Dense, Input, L2Normalize, LayerNorm, Product, Quotient, Reduce, Scale, Select
from mlpalg.graph.traversal import list_nodes
from mlpalg.transforms.unused_units import remove_unused_units
from tests.nets import FORMULAS, SPECIAL_FORMULAS

WIDTH = 4
KERNEL = np.arange(16).reshape(4, 4) / 8 - 1

# Each kind as a node of two positive sources, and as a formula of their values.
KINDS = {
    "dense": (lambda a, b: Dense(a, KERNEL, 0.5), lambda a, b: a @ KERNEL + 0.5),
    "scale": (lambda a, b: Scale(a, [1, -2, 0, 3], 0.5), lambda a, b: a * [1, -2, 0, 3] + 0.5),
    "select": (lambda a, b: Select(a, [3, 0, 0, 1]), lambda a, b: a[:, [3, 0, 0, 1]]),
    "concat": (lambda a, b: Concat([a, b, a]), lambda a, b: np.hstack([a, b, a])),
    "max": (lambda a, b: Reduce([a, b, a], "max"), np.maximum),
    "min": (lambda a, b: Reduce([a, b], "min"), np.minimum),
    "sum": (lambda a, b: Reduce([a, b, a], "sum"), lambda a, b: 2 * a + b),
    "product": (lambda a, b: Product([a, b]), np.multiply),
    "self-product": (lambda a, b: Product([a, a]), lambda a, b: a * a),
    "quotient": (lambda a, b: Quotient([a, b]), np.divide),
    "layernorm": (
        lambda a, b: LayerNorm(a, 0.125),
        lambda a, b: (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 0.125),
    ),
    "l2normalize": (lambda a, b: L2Normalize(a, 2), lambda a, b: a / np.linalg.norm(a, axis=1)[:, None].clip(2)),
}
for name, formula in (FORMULAS | SPECIAL_FORMULAS).items():
    offset = 0 if name in ("log", "sqrt") else -4
    KINDS[name] = (
        lambda a, b, name=name, offset=offset: build.activate(Scale(a, 4, offset), name),
        lambda a, b, formula=formula, offset=offset: formula(4 * a + offset),
    )


def build_sources(rng, dtype=np.float64):
    layers = [Dense(Input(3, dtype), rng.normal(size=(3, WIDTH)), rng.normal(size=WIDTH)) for _ in range(2)]
    return [Scale(build.activate(layer, "sigmoid"), 2, 0.1) for layer in layers]


def test_every_kind_and_activation_is_covered(rng):
    sources = build_sources(rng)
    covered = {type(node).__name__ for create, _ in KINDS.values() for node in list_nodes(create(*sources))}
    assert covered == set(nodes.__all__) - {"Node", "Operation", "UnitSelection"}
    assert set(NAMES) <= set(KINDS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_forward_matches_the_formula_within_the_bounds(rng, kind, dtype):
    create, formula = KINDS[kind]
    sources, x = build_sources(rng, dtype), rng.normal(size=(50, 3))
    node = create(*sources)
    outputs = Network(node)(x)
    assert outputs.dtype == dtype
    expected = formula(*(Network(source)(x).astype(float) for source in sources))
    assert_allclose(outputs, expected, atol=1e-5 if dtype == np.float32 else 1e-7)
    source_values = [Network(source)(x) for source in node.sources]
    lower, upper = node.compute_bounds([np.array([values.min(0), values.max(0)]) for values in source_values])
    assert (outputs >= lower - 1e-5).all() and (outputs <= upper + 1e-5).all()


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences(rng, kind):
    output, x = KINDS[kind][0](*build_sources(rng)), rng.normal(size=(6, 3))
    graph = DifferentiableGraph(output, list_nodes(output))
    cotangent, values = rng.normal(size=(6, output.width)), graph.forward(x)
    input_gradient = graph.compute_input_gradient(values, cotangent)
    graph.backward(values, cotangent)
    for variable, gradient in (x, input_gradient), (graph.parameters, graph.gradients):
        direction = 1e-6 * rng.normal(size=variable.shape)
        variable += direction
        above = np.vdot(graph.forward(x)[-1], cotangent)
        variable -= 2 * direction
        below = np.vdot(graph.forward(x)[-1], cotangent)
        variable += direction
        assert np.vdot(gradient, direction) == pytest.approx((above - below) / 2, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_unit_selection_keeps_the_selected_outputs(rng, kind):
    output, x = Select(KINDS[kind][0](*build_sources(rng)), [2, 1]), rng.normal(size=(20, 3))
    original, reduced = Network(output), Network(remove_unused_units(output))
    assert_allclose(reduced(x), original(x), atol=1e-12)
    assert reduced.parameters <= original.parameters


def test_training_changes_only_trainable_nodes_and_keeps_names(rng):
    frozen = Dense(Input(3), rng.normal(size=(3, 4))).with_name("frozen")
    trainable = Dense(build.activate(frozen, "relu"), rng.normal(size=(4, 2))).with_name("trainable")
    graph = DifferentiableGraph(trainable, [trainable])
    graph.parameters += 1
    rebuilt = graph.build_output()
    assert (rebuilt.name, rebuilt.source.source.name, rebuilt.source.source) == ("trainable", "frozen", frozen)
    assert_allclose(rebuilt.kernel, trainable.kernel + 1)


def test_a_kind_without_all_rules_cannot_be_instantiated():
    class Incomplete(nodes.Node):
        def forward(self, sources, weights, overwrite=False):
            return sources[0]

    with pytest.raises(TypeError, match="backward"):
        Incomplete()
