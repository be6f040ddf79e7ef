"""Exported C, compiled and run, against the evaluator."""

import shutil
import subprocess
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlpalg
from mlpalg import MlpalgError, Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Concat, Dense, Input
from mlpalg.model.encodings import (
    CategoryEncoder,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema
from tests.graph.test_rules import KINDS, build_sources
from tests.nets import build_linear_network, sample_graph, sample_layers, sample_network

WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
HARNESS = """
#include <stdio.h>
#include "model.h"
int main(void) {
    REAL input[MODEL_INPUT_COUNT], output[MODEL_OUTPUT_COUNT];
    while (fread(input, sizeof input, 1, stdin)) model_predict(input, output), fwrite(output, sizeof output, 1, stdout);
    return 0;
}
"""

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")


def run_command(*arguments, stdin=b""):
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    result = subprocess.run(arguments, input=stdin, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[:3000]
    return result.stdout


def run_program(source, *arguments, compiler="gcc", stdin=b""):
    Path("main.c").write_text(source)
    run_command(compiler, "-std=c99", *WARNINGS, "main.c", *arguments, "-lm", "-o", "main")
    return run_command("./main", stdin=stdin)


def predict_in_c(network, x, *flags, compiler="gcc", **options):
    mlpalg.save(network, "model.c", **options)
    real = f"-DREAL={'float' if network.dtype == np.float32 else 'double'}"
    output = run_program(HARNESS, "model.c", real, *flags, compiler=compiler, stdin=x.astype(network.dtype).tobytes())
    return np.frombuffer(output, network.dtype).reshape(len(x), -1)


@pytest.mark.parametrize(("compiler", "dtype"), [("gcc", np.float32), ("gcc", np.float64), ("clang", np.float32)])
def test_every_node_kind_and_activation(rng, compiler, dtype):
    sources, x = build_sources(rng, dtype), rng.normal(size=(40, 3))
    network = Network(Concat([create(*sources) for create, _ in KINDS.values()]))
    tolerance = 2e-5 if dtype == np.float32 else 1e-12
    assert_allclose(predict_in_c(network, x, "-O2", compiler=compiler), network(x), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("flags", [["-O2"], SANITIZERS], ids=["optimized", "sanitized"])
@pytest.mark.parametrize("seed", range(2))
def test_random_graphs(seed, flags):
    rng = np.random.default_rng(seed)
    wide = build.chain([(rng.normal(0, 0.3, shape), 0.1, "relu") for shape in [(5, 101), (101, 7)]])
    network, x = Network(Concat([sample_graph(rng).output, wide])), rng.normal(size=(40, 5))
    assert_allclose(predict_in_c(network, x, *flags), network(x), atol=2e-5, rtol=2e-5)


def test_int8_matches_the_quantized_network_and_keeps_features_in_small_units(rng):
    units = np.array([1e-3, 1, 1, 1e4])
    (kernel, bias, name), *rest = sample_layers(rng, hidden="relu", depth=2)
    network, x = Network(build.chain([(kernel / units[:, None], bias, name), *rest])), rng.normal(size=(99, 4)) * units
    outputs = predict_in_c(network, x, *SANITIZERS, int8=True)
    assert_allclose(outputs, mlpalg.quantize(network)(x), atol=2e-5)
    assert 0 < np.abs(outputs - network(x)).max() < 0.02


@pytest.mark.parametrize(("compiler", "dtype"), [("gcc", np.float64), ("clang", np.float32)])
def test_int8_keeps_rows_and_columns_of_any_range(rng, compiler, dtype):
    row_units, column_units = np.geomspace(1e-8, 1e8, 6), np.geomspace(1e-9, 1e9, 53)
    kernel = rng.normal(size=(6, 53)) * np.outer(row_units, column_units)
    kernel[2] = kernel[:, 7] = 0
    network, x = Network(Dense(Input(6, dtype), kernel)), rng.normal(size=(20, 6)) / row_units
    outputs = predict_in_c(network, x, "-O2", compiler=compiler, int8=True) / column_units
    assert_allclose(outputs, mlpalg.quantize(network)(x) / column_units, atol=2e-5)
    assert_allclose(outputs, x @ kernel / column_units, atol=0.3)


@pytest.mark.parametrize("widths", [(20, 32, 1), (30, 32, 16, 1)])
def test_int8_weights_are_over_three_and_a_half_times_smaller(rng, widths):
    network = Network(build.chain([(rng.normal(size=shape), 1, "relu") for shape in pairwise(widths)]))
    sizes = []
    for int8 in False, True:
        mlpalg.save(network, "model.c", int8=int8)
        run_command("gcc", "-c", "model.c")
        symbols = map(str.split, run_command("nm", "--print-size", "model.o").decode().splitlines())
        sizes.append(sum(int(fields[1], 16) for fields in symbols if fields[-2] == "r"))
    assert sizes[0] > 3.5 * sizes[1]


def test_raw_rows_with_arbitrary_names(rng):
    texts = CategoryEncoder(('a"*/??/', "größe", "west\\", "b\n"), missing_code=1)
    numbers = CategoryEncoder((3, 1, 2), unknown_code=-1)
    indicators = [IndicatorEncoding(1, texts, code) for code in range(4)]
    encodings = (
        NumericEncoding(0, 7),
        MissingIndicatorEncoding(0),
        *indicators,
        OrdinalEncoding(2, numbers),
        NumericEncoding(3),
    )
    schema = InputSchema(4, ("class", "*/ #error\n", "2nd", "CLASS"), encodings)
    mlpalg.save(Network(Input(8), schema, classes=[f"{index} */\\" for index in range(8)]), "model.c")
    source = r"""
    #include <math.h>
    #include <stdio.h>
    #include "model.h"
    int main(void) {
        const model_row rows[] = {{NAN, "west\\", 2, 5}, {1, 0, 9, 5}, {1, "a\"*/?\?/", 3, 5}, {1, "b\n", 1, 5},
                                  {1, "east", 1, 5}, {1, "gr\303\266\303\237e", 1, NAN}};
        for (int index = 0; index < 6; index++) {
            float output[8] = {0};
            printf("%d", model_predict_row(rows + index, output));
            for (int column = 0; column < 8; column++) printf(" %g", output[column]);
            printf("\n");
        }
        return puts(model_output_names[7]) < 0;
    }
    """
    assert run_program(source, "model.c", *SANITIZERS).decode().splitlines() == [
        "0 7 1 0 0 1 0 2 5",
        "0 1 0 0 1 0 0 -1 5",
        "0 1 0 1 0 0 0 0 5",
        "0 1 0 0 0 0 1 1 5",
        "2 0 0 0 0 0 0 0 0",
        "4 0 0 0 0 0 0 0 0",
        "7 */\\",
    ]
    run_command("g++", *WARNINGS, "-fsyntax-only", "-x", "c++", "model.h")


def test_boolean_column_that_is_read_as_a_category_and_as_a_number():
    encodings = NumericEncoding(0), IndicatorEncoding(0, CategoryEncoder(("False", "True")), 1)
    mlpalg.save(Network(Input(2), InputSchema(1, ("member",), encodings)), "model.c")
    source = """#include "model.h"
    int main(void) { model_row row = {1}; float y[2]; return model_predict_row(&row, y) || y[0] != 1 || y[1] != 1; }
    """
    assert run_program(source, "model.c") == b""


def test_two_models_link_into_one_cpp_program():
    mlpalg.save(build_linear_network([[2.0]], head="linear", features=["x"]), "2 times.c")
    mlpalg.save(build_linear_network([[3.0]], head="linear", features=["x"]), "other.c", name="Triple")
    run_command("gcc", "-std=c99", *WARNINGS, "-c", "2 times.c", "other.c")
    Path("main.cpp").write_text("""
    #include "2 times.h"
    #include "other.h"
    int main() { float x = 1;
        model_2_times_predict(&x, &x); Triple_predict(&x, &x); return x != 6 * TRIPLE_INPUT_COUNT; }
    """)
    run_command("g++", *WARNINGS, "main.cpp", "2 times.o", "other.o", "-o", "main")
    assert run_command("./main") == b""


@pytest.mark.parametrize("existing", ["model.c", "model.h"])
def test_a_hand_written_file_is_not_replaced(rng, existing):
    Path(existing).write_text("int main(void);\n")
    with pytest.raises(MlpalgError, match=f"cannot write {existing}: .* hand-written"):
        mlpalg.save(sample_network(rng), "model.c")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(existing, "int main(void);\n")]


def test_a_refused_export_changes_neither_file(rng):
    mlpalg.save(network := sample_network(rng), "model.c")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for arguments in {"name": "a-b"}, {"network": replace(network, schema=InputSchema(4, ("a", "b", "c", "\0")))}:
        with pytest.raises(MlpalgError, match=r"C (identifier|string)"):
            mlpalg.save(**{"network": network, "target": "model.c"} | arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
