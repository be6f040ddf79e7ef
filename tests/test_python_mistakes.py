"""Common mistakes with the Python interface raise an error that names the remedy."""

import pytest

import mlpalg
from tests.nets import build_linear_network

NETWORK = build_linear_network([[1.0]])


@pytest.mark.parametrize("operation", [lambda a: a and ~a, lambda a: a or ~a, lambda a: not a])
def test_boolean_keywords_are_refused(operation):
    with pytest.raises(TypeError, match=r"combine networks with &, \| and ~"):
        operation(NETWORK)


@pytest.mark.parametrize("name", ["accuracy", "predict", "info", "plot", "threshold", "calibrate", "compare", "add"])
def test_a_path_in_place_of_a_network_names_load(name):
    with pytest.raises(TypeError, match=r"expected a Network; read files with mlpalg\.load"):
        getattr(mlpalg, name)("model.h5", "rows.csv")


def test_a_list_in_place_of_several_arguments_is_refused():
    with pytest.raises(TypeError, match="argument of its own"):
        mlpalg.add([NETWORK, NETWORK])
    with pytest.raises(TypeError, match="argument of its own"):
        mlpalg.component(NETWORK, [0])


def test_a_path_in_place_of_rows_is_refused():
    with pytest.raises(mlpalg.NetworkError, match=r"not the path 'rows\.csv'"):
        NETWORK("rows.csv")


def test_a_formula_name_that_is_no_identifier_is_explained():
    with pytest.raises(mlpalg.OperandError, match="'half-plane' is not an identifier"):
        mlpalg.expr("a & half-plane", {"a": NETWORK, "half-plane": NETWORK})
