import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import mlpalg
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from mlpalg.graph.traversal import substitute_input
from mlpalg.plotting.coloring import lighten_color
from mlpalg.plotting.view import build_view
from tests.metrics.networks import build_schema_network, build_two_head_network
from tests.nets import build_linear_network, sample_graph

LIMITS = ("--xlim", "-1,1", "--ylim", "-1,1")


@pytest.fixture(autouse=True)
def write_files(cli):
    upper_right = build_linear_network([[1.0], [0.0]]) & build_linear_network([[0.0], [1.0]])
    mlpalg.save(mlpalg.convert(upper_right, features=["x", "y"]), "corner.h5")
    mlpalg.save(build_linear_network([[0.0], [1.0], [1.0]], features=["a", "b", "c"]), "three.h5")


def read_canvas(result):
    return np.array([list(line[10:]) for line in result.stdout.splitlines()[1:-2]])


def test_the_terminal_shows_the_region_with_y_increasing_upwards(cli):
    cells = read_canvas(cli("plot", "corner.h5", *LIMITS))
    rows, columns = np.array(cells.shape) // 2
    assert (cells[:rows, -columns:] == "#").all()
    assert (cells[-rows:] == ".").all() and (cells[:, :columns] == ".").all()


def test_points_are_drawn_with_the_marks_of_their_labels(cli):
    cells = read_canvas(
        cli("plot", "corner.h5", "-", *LIMITS, stdin="y,x,label\n0.99,-0.99,no\n-0.99,0.99,yes\n5,5,no\n")
    )
    assert (cells[0, 0], cells[-1, -1], np.isin(cells, ["o", "X"]).sum()) == ("o", "X", 2)


def test_a_color_terminal_gets_half_blocks(cli, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "NO_COLOR": ""}.items():
        monkeypatch.setenv(name, value)
    shown = cli("plot", "corner.h5", *LIMITS).stdout
    assert "▀" in shown and "48;2;{};{};{}".format(*lighten_color((0, 114, 178))) in shown


def test_other_features_are_fixed_at_stated_values(cli):
    result = cli("plot", "three.h5", "--axes", "b,0", "--at", "c=5", *LIMITS)
    assert "at c=5" in result.stdout and (read_canvas(result) == "#").all()
    assert "at c=-7" in cli("plot", "three.h5", "-", stdin="a,b,c\n0,0,-9\n1,1,-7\n2,2,40\n").stdout


def test_a_net_with_one_input():
    assert build_view(build_linear_network([[1.0]]), xlim=(-1, 1)).compute_categories(4, 1).tolist() == [[0, 0, 1, 1]]


def test_a_png_has_the_region_in_a_quarter_of_the_plane(cli):
    cli("plot", "corner.h5", *LIMITS, "-o", "x.png")
    pixels = np.round(imread("x.png")[..., :3] * 255)
    no, yes = (
        (np.abs(pixels - lighten_color(color)) <= 1).all(axis=2)
        for _, color in build_view(mlpalg.load("corner.h5")).coloring.legend
    )
    assert yes.sum() / no.sum() == pytest.approx(1 / 3, abs=0.02)
    assert np.argwhere(yes)[:, 0].mean() < np.argwhere(no)[:, 0].mean()


def test_an_svg_is_reproducible_and_keeps_names_as_text(cli):
    mlpalg.save(
        build_linear_network(np.eye(2), head="softmax", features=["$\\bad{$", "<b>"], classes=["_a", "\x07--"]),
        "odd.h5",
    )
    for name in ("1.svg", "2.svg"):
        cli("plot", "odd.h5", "-o", name)
    assert Path("1.svg").read_bytes() == Path("2.svg").read_bytes()
    assert ElementTree.parse("1.svg").getroot().tag.endswith("svg")


def test_from_python():
    ax = mlpalg.plot(mlpalg.load("three.h5"), np.eye(3), [0, 1, 1], axes=["c", "b"])
    assert (ax.get_xlabel(), sum(len(points.get_offsets()) for points in ax.collections)) == ("c", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--axes a,z", "no column 'z'"),
        ("--axes a,a", "2 different numeric features"),
        ("--at a=1", "is an axis"),
        ("--xlim 1,0", "the lower first"),
        ("-o x.gif", ".png, .svg"),
    ],
)
def test_refusals(cli, arguments, message):
    assert message in cli("plot", "three.h5", *arguments.split(), code=1).stderr


def test_only_a_picture_file_needs_matplotlib(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    cli("plot", "corner.h5")
    assert "pip install matplotlib" in cli("plot", "corner.h5", "-o", "x.png", code=1).stderr


@pytest.mark.parametrize("seed", range(10))
def test_each_cell_shows_what_the_network_decides_there(seed):
    rng = np.random.default_rng(seed)
    centre = rng.normal(0, 1000, 5)
    scaled = build.select(build.standardize(Input(5), centre, 0.5), rng.permutation(5))
    network = mlpalg.Network(substitute_input(sample_graph(rng).output, scaled), task="multiclass")
    view = build_view(network, centre + rng.normal(size=(50, 5)), axes=[3, 1])
    (left, right), (bottom, top) = view.plane.limits
    rows = np.tile(view.plane.origin, (20, 30, 1))
    rows[:, :, 3] = np.linspace(left, right, 61)[1::2]
    rows[:, :, 1] = np.linspace(top, bottom, 41)[1::2, None]
    outputs = network(rows.reshape(-1, 5))
    shown = np.take_along_axis(outputs, view.compute_categories(30, 20).reshape(-1, 1), axis=1)[:, 0]
    np.testing.assert_allclose(shown, outputs.max(axis=1), atol=1e-3, rtol=1e-3)


def test_a_regression_is_drawn_in_intervals_of_its_value():
    network = build_linear_network(
        [[1.0, 0.0], [0.0, 1.0]], head="linear", task="regression", classes=["east", "north"]
    )
    limits = {"xlim": (0, 8), "ylim": (0, 8)}
    assert build_view(network, **limits).compute_categories(8, 1).tolist() == [list(range(8))]
    assert build_view(network, name="north", **limits).compute_categories(1, 8)[::-1, 0].tolist() == list(range(8))
    assert len(mlpalg.plot(network, np.eye(2), [[0.5, 9], [0.1, 9]]).collections) == 2


def test_a_multilabel_network_is_drawn_in_combinations_of_labels():
    view = build_view(build_linear_network(np.eye(2), classes=["a", "b"]), xlim=(-1, 1), ylim=(-1, 1))
    names = np.array([name for name, _ in view.coloring.legend])
    assert names[view.compute_categories(2, 2)].tolist() == [["b", "a + b"], ["none", "a"]]


def test_one_head_is_drawn_at_a_time(cli):
    mlpalg.save(build_two_head_network(), "n.h5")
    table = "a,b,color,size\n1,0,red,small\n0,1,blue,large\n"
    assert "blue" in cli("plot", "n.h5", "-", stdin=table).stdout
    assert "large" in cli("plot", "n.h5", "-", "--name", "size", stdin=table).stdout
    assert "has no head or output 'weight'" in cli("plot", "n.h5", "--name", "weight", code=1).stderr


def test_a_category_is_fixed_at_its_mode_or_a_given_value(cli):
    mlpalg.save(build_schema_network(), "n.h5")
    assert "at region=west" in cli("plot", "n.h5", "-", stdin="region,age\neast,1\nwest,\nwest,2\n").stdout
    for region, mark in ("east", "."), ("west", "#"):
        assert (read_canvas(cli("plot", "n.h5", "--at", f"region={region}", "--xlim", "-1,1")) == mark).all()


def test_plot_and_info_read_a_table_from_python():
    network, rows = mlpalg.load("corner.h5"), [[0.5, 1.0], [-1.0, 2.0]]
    Path("rows.csv").write_text("y,inside,x\n1,yes,0.5\n2,no,-1\n")
    axes = mlpalg.plot(network, "rows.csv", label="inside")
    points = np.vstack([collection.get_offsets() for collection in axes.collections])
    assert sorted(points.tolist()) == sorted(rows)
    assert mlpalg.info(network, "rows.csv") == mlpalg.info(network, rows)


@pytest.mark.parametrize("command", ["plot", "info"])
def test_quiet_omits_the_notes_on_the_table(cli, command):
    mlpalg.save(build_linear_network([[1.0], [1.0]]), "unnamed.h5")
    Path("rows.csv").write_text("a,b,inside\n1,2,yes\n3,-4,no\n")
    assert "'inside'" in cli(command, "unnamed.h5", "rows.csv").stderr
    assert cli(command, "unnamed.h5", "rows.csv", "-q").stderr == ""
