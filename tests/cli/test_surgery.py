"""Each surgery command does what its function does."""

import json

import numpy as np
import pytest

import mlpalg
from tests.nets import sample_network, sample_sketch


@pytest.fixture
def nets(cli, rng):
    made = {name: sample_network(rng, hidden="relu", depth=depth) for depth, name in enumerate("abc")}
    made["k"] = sample_network(rng, outputs=4, head="softmax", hidden="relu", classes=["1", "x, y", "0", "z"])
    for name, network in made.items():
        mlpalg.save(network, f"{name}.h5")
    return {name: mlpalg.load(f"{name}.h5") for name in made}


@pytest.mark.parametrize(
    ("command", "call"),
    [
        ("complement a.h5", "complement(a)"),
        ("add a.h5 b.h5 c.h5", "add(a, b, c)"),
        ("add a.h5 b.h5 --gate sigmoid --lambda 5", "add(a, b, gate='sigmoid', steepness=5)"),
        ("intersect a.h5 b.h5 --gate sigmoid", "intersect(a, b, gate='sigmoid')"),
        ("multiply a.h5 b.h5 a.h5", "multiply(a, b, a)"),
        ("subtract a.h5 b.h5", "a - b"),
        ("subtract a.h5 b.h5 --or-not", "a | ~b"),
        ("expr (x|y)&~c x=a.h5 y=b.h5 c.h5", "(a | b) & ~c"),
        ("component k.h5 --index 3", "component(k, 3)"),
        ("component k.h5 --index 3,0 --index 1", "component(k, 3, 0, 1)"),
        ("component k.h5 --name z,0", "component(k, 'z', '0')"),
        ("component k.h5 --drop 0", "component(k, '0', drop=True)"),
        ("component k.h5 --drop 3 --drop 1", "component(k, 3, '1', drop=True)"),
        ("component k.h5 --drop --index 0", "component(k, 0, drop=True)"),
        ("component k.h5 --name z --drop", "component(k, 'z', drop=True)"),
        ("stack a.h5 b.h5 --names p,q", "stack(a, b, names=['p', 'q'])"),
        ("average a.h5 b.h5 --weights 2,1", "average(a, b, weights=[2, 1])"),
        ("average a.h5 b.h5 c.h5 --vote", "average(a, b, c, vote=True)"),
        ("compose k.h5 a.h5", "compose(k, a)"),
        ("flatten a.h5", "a"),
        ("convert k.h5 --head linear --features p,q,r,s", "convert(k, head='linear', features=list('pqrs'))"),
    ],
)
def test_commands(cli, nets, command, call):
    cli(*command.split(), "-o", "out.h5")
    assert mlpalg.load("out.h5") == eval(
        call, {name: getattr(mlpalg, name) for name in mlpalg.__all__ if name in call}, nets
    )


def test_a_class_name_may_hold_a_comma(cli, nets):
    cli("component", "k.h5", "--name", "x, y", "-o", "out.h5")
    assert mlpalg.load("out.h5").classes == ("x, y",)


def test_a_pipe_gives_the_same_bytes_as_files(cli, nets, tmp_path):
    cli("complement", "b.h5", "-o", "not-b.h5")
    cli("intersect", "a.h5", "not-b.h5", "-o", "a.h5")
    mlpalg.save(nets["a"], "first.h5")
    piped = cli("intersect", "first.h5", "-", stdin=cli("complement", "b.h5").stdout_bytes)
    assert piped.stdout_bytes == (tmp_path / "a.h5").read_bytes()


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("add a.h5", 2, "at least two"),
        ("add - -", 2, "only one file"),
        ("add a.h5 b.h5 --lambda 3", 2, "--gate sigmoid"),
        ("add a.h5 b.h5 --gate sigmoid --lambda nan", 2, "finite"),
        ("component k.h5", 2, "--index"),
        ("expr a a=a.h5 a=b.h5", 2, "two files"),
        ("ad a.h5 b.h5", 2, "No such command"),
        ("add a.h5 missing.h5", 1, "missing.h5: No such file"),
        ("add a.h5 k.h5", 1, "k.h5: it has 4 outputs"),
        ("add a.h5 -", 1, "command before it in the pipe"),
    ],
)
def test_failures_leave_the_output_alone(cli, nets, tmp_path, command, code, message):
    (tmp_path / "out.h5").write_text("old")
    result = cli(*command.split(), "-o", "out.h5", code=code, stdin=b"")
    assert message in result.stderr
    assert (result.stdout, (tmp_path / "out.h5").read_text()) == ("", "old")


def test_info_as_json(cli, nets):
    cli("subtract", "a.h5", "b.h5", "-o", "out.h5")
    description = json.loads(cli("info", "out.h5", "--json").stdout)
    expected = {"inputs": 4, "outputs": 1, "plain": False, "features": None, "classes": None}
    expected |= {"expression": "a.h5 - b.h5", "parameters": nets["a"].parameters + nets["b"].parameters}
    assert {key: description[key] for key in expected} == expected
    assert [layer["kind"] for layer in description["layers"]] == ["input", "dense", "dense", "dense", "min"]


def test_info_shows_names_as_text(cli, rng):
    names = ["[red]", "[/tmp]", ":x:", "\x1b[2J"]
    mlpalg.save(sample_network(rng, features=names, sketches=[sample_sketch(rng, label="cat")], epsilon=0.5), "m.h5")
    shown = cli("info", "m.h5").stdout
    assert r"[red], [/tmp], :x:, \x1b[2J" in shown
    assert "70 rows of cat" in shown


def test_info_shortens_a_long_list_of_layers(cli, rng):
    mlpalg.save(mlpalg.add(*(sample_network(rng, depth=0) for _ in range(60))), "m.h5")
    assert "(27 more)" in cli("info", "m.h5").stdout
    assert "more)" not in cli("info", "m.h5", "--all").stdout


def test_two_models_that_strangers_trained(cli, shared):
    a, b = (shared / "wild" / f"k23_adult_{name}.h5" for name in "ab")
    x = np.load(shared / "wild" / "k23_adult_a.expected.npz")["x"]
    neither = (mlpalg.load(a)(x) <= 0.5) & (mlpalg.load(b)(x) <= 0.5)
    np.savetxt("test.csv", np.hstack([x, neither]), delimiter=",")
    cli("add", a, b, "-o", "c.h5")
    result = cli("accuracy", "-", "test.csv", "--min", 0.8, stdin=cli("complement", "c.h5").stdout_bytes)
    assert float(result.stdout) == 1
