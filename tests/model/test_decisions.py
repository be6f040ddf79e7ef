import numpy as np
import pytest

import mlpalg
from mlpalg import Network, OperandError
from mlpalg.graph.nodes import Concat
from mlpalg.graph.output_analysis import subtract_from_one
from tests.nets import build_linear_network, sample_network

FIRST, SECOND = build_linear_network([[1.0], [0.0]]), build_linear_network([[0.0], [1.0]])
SATURATED = [[30, 40], [40, 30], [-200, -300], [-300, -200]]


def test_the_larger_logit_wins_when_both_saturate():
    stacked = mlpalg.stack(FIRST, SECOND)
    assert stacked(SATURATED).tolist() == [[1, 1], [1, 1], [0, 0], [0, 0]]
    assert stacked.decide(SATURATED).tolist() == [1, 0, 0, 1]
    assert (~stacked).decide(SATURATED).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "second",
    [
        mlpalg.component(build_linear_network([[0.0, 0, 0], [0, 1, -0.0]], head="softmax"), 1),
        mlpalg.average(SECOND, build_linear_network([[0.0], [1.01]])),
        ~mlpalg.average(~SECOND, build_linear_network([[0.0], [-1.01]])),
        SECOND | mlpalg.average(SECOND, build_linear_network([[0.0], [1.01]])),
        mlpalg.flatten(mlpalg.average(SECOND, build_linear_network([[0.0], [1.01]]))),
    ],
    ids=["softmax column", "mean", "complemented mean", "union with a mean", "flattened mean"],
)
def test_saturation_is_seen_through_every_head(second):
    assert mlpalg.stack(FIRST, second).decide(SATURATED).tolist() == [1, 0, 0, 1]


def test_a_logit_too_small_to_move_the_probability_still_decides():
    x = [[1e-9, 0], [-1e-9, 0], [0, 0]]
    assert FIRST.decide(x).tolist() == [1, 0, 0]
    assert (~FIRST).decide(x).tolist() == [0, 1, 0]


@pytest.mark.parametrize(("outputs", "head"), [(1, "sigmoid"), (3, "sigmoid"), (2, "softmax"), (4, "softmax")])
def test_log_odds_match_the_probabilities(rng, outputs, head):
    networks = [sample_network(rng, outputs=outputs, head=head, hidden="tanh") for _ in range(3)]
    x = rng.normal(0, 0.5, size=(100, 4))
    for network in (networks[0], ~networks[0], mlpalg.average(*networks, weights=[1, 2, 3])):
        p = network(x).astype(float)
        np.testing.assert_allclose(network.log_odds(x), np.log(p / (1 - p)), atol=1e-3)


def test_what_counts_as_a_yes_no_net(rng):
    pairs = [sample_network(rng, outputs=2, head="softmax") for _ in range(2)]
    one_minus_p_and_p = Network(Concat([subtract_from_one(FIRST.output), FIRST.output]))
    yes_no = [FIRST, *pairs, mlpalg.average(*pairs), one_minus_p_and_p, ~one_minus_p_and_p]
    yes_no += [sample_network(rng, head="hard_sigmoid"), sample_network(rng, outputs=2, head="log_softmax")]
    assert all(network.is_yes_no for network in yes_no)
    others = [sample_network(rng, head=head) for head in ("linear", "tanh", "relu")]
    others += [mlpalg.stack(FIRST, SECOND), sample_network(rng, outputs=3, head="softmax")]
    assert not any(network.is_yes_no for network in others)


def test_a_linear_head_that_stays_between_0_and_1_by_chance_is_no_probability():
    assert mlpalg.compose(FIRST, build_linear_network([[0.3]], 0.2, head="linear")).probabilities is None


def test_a_linear_output_decides_only_if_it_is_said_to_be_a_logit():
    assert build_linear_network([[1.0]], head="linear", logits="sigmoid").decide([[0.2], [-0.2]]).tolist() == [1, 0]
    with pytest.raises(OperandError, match=r"convert.head=.sigmoid"):
        build_linear_network([[1.0]], head="linear").decide([[0.2]])
