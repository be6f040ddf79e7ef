"""Real Keras as the oracle. `make conformance` runs these tests in a separate environment."""

import importlib
import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")


@pytest.fixture(params=["tf_keras", "keras"], ids=["keras2", "keras3"])
def keras(request):
    module = importlib.import_module(request.param)
    module.utils.set_random_seed(0)
    return module


@pytest.fixture
def keras3():
    return importlib.import_module("keras")
