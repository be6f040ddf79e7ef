"""Regression through step units: `min-units --codes`, a multi-label `train`, and `compose --decisions`."""

import json

import numpy as np
import polars as pl

import mlpalg


def test_recipe_recovers_surcharges_and_predicts_exact_prices(cli, rng):
    x = rng.uniform(size=(900, 3))
    prices = 100 + (x > [0.3, 0.5, 0.6]) @ [13, 29, 71]
    pl.DataFrame(x[:600], ["weight", "length", "distance"]).with_columns(price=prices[:600]).write_csv("parcels.csv")
    result = cli("min-units", "parcels.csv", "--column", "price", "--codes", "codes.csv", "-o", "head.h5", "--json")
    assert json.loads(result.stdout)["weights"] == ["13", "29", "71"]
    cli("train", "parcels.csv", "--ignore", "price", "--label-file", "codes.csv", "--hidden", 16, "-o", "units.h5")
    cli("compose", "--decisions", "units.h5", "head.h5", "-o", "price.h5")
    network = mlpalg.load("price.h5")
    predictions = network(x[600:])[:, 0]
    assert network.task == "regression"
    assert set(predictions) == set(prices)
    assert np.mean(predictions == prices[600:]) > 0.9
