import numpy as np

from mlpalg import Network
from mlpalg.graph.nodes import Input
from mlpalg.training.one_class import margins


def test_the_ball_is_round_even_in_many_dimensions(rng):
    center = np.float32(1000 + rng.normal(size=500))
    x = np.float32(center + rng.normal(size=(200, 500)) * rng.uniform(0, 0.2, (200, 1)))
    assert np.allclose(
        Network(margins.build_ball_margin(center, 3))(x)[:, 0], 1 - ((x - center) ** 2).sum(axis=1) / 9, atol=1e-3
    )


def test_the_box_falls_with_the_distance_outside():
    network = Network(margins.build_box_margin([0, 10], [1, 20], [0.5, 2]))
    assert network([[0.5, 15], [1.5, 15], [-1, 22]])[:, 0].tolist() == [1, 0, -2]


def test_scores_keep_their_order_far_out():
    network = Network(margins.build_probability(Input(1)))
    assert np.allclose(network.log_odds([1, 0.25, 0, -2])[:, 0], [8, 2, 0, -16], atol=1e-4)
    scores = network(-np.geomspace(0.01, 1e5, 2000))[:, 0]
    assert (np.diff(scores) < 0).all()
    assert np.finfo(np.float32).tiny < network([-1e30])[0] < 1e-30
