"""Students are checked on rows that the tests draw, not by their own reports."""

from dataclasses import replace

import numpy as np
import pytest

import mlpalg
from mlpalg import Network
from mlpalg.errors import MlpalgError, OperandError
from mlpalg.graph import build
from mlpalg.graph.nodes import Input
from mlpalg.model.output_spec import Head, OutputSpec
from mlpalg.training.fidelity import FidelityError
from mlpalg.training.one_class import margins

UNITS = np.array([1e-2, 1, 30, 1e3, 5, 5])

pytestmark = pytest.mark.usefixtures("short_distillation")


@pytest.fixture
def short_distillation(monkeypatch):
    monkeypatch.setattr("mlpalg.training.distillation.student._QUERY_VALUE_COUNT", 60_000)
    monkeypatch.setattr("mlpalg.training.distillation.student._FULL_STEP_RANGE", (800, 800))
    monkeypatch.setattr("mlpalg.training.distillation.student._MIN_TRAINING_COST", 0)


def build_linear_network(kernel, bias=0.0, activation="softmax", **settings):
    return Network(build.chain([(kernel, bias, activation)]), **settings)


def build_ball(center, rng):
    """Return a one-class network for the unit ball, with a sketch of its members."""
    members = rng.normal(size=(1000, len(center)))
    members *= rng.random((1000, 1)) ** (1 / len(center)) / np.linalg.norm(members, axis=1, keepdims=True)
    return mlpalg.sketch(Network(margins.build_probability(margins.build_ball_margin(center, 1))), center + members)


def build_ensemble(rng):
    """Return a classifier on mixed units that is far larger than its function needs."""
    kernels = (np.eye(6, 3) + rng.normal(0, 0.2, (20, 6, 3))) / UNITS[:, None]
    return mlpalg.average(*(build_linear_network(3 * kernel, classes=tuple("abc")) for kernel in kernels))


def build_wide_layers(rng, source, width):
    layers = [
        (rng.normal(0, 0.5, (2, 200)), rng.normal(size=200), "tanh"),
        (rng.normal(0, 0.2, (200, width)), 1, "linear"),
    ]
    return build.chain(layers, source)


def sample_rows(rng, count=3000):
    return rng.normal(size=(count, 6)) * UNITS


def compute_lowest_agreement(teacher, student, x):
    expected, actual = teacher.decide(x), student.decide(x)
    return min(np.mean(actual[expected == decision] == decision) for decision in np.unique(expected))


def test_search_finds_a_small_network_from_sketches_and_stores_none(rng):
    teacher, reports = mlpalg.sketch(build_ensemble(rng), sample_rows(rng)), []
    student = mlpalg.compress(teacher, report=reports.append)
    assert student.parameters == reports[0].parameters < teacher.parameters / 3
    assert (student.classes, student.sketches, student.plain) == (teacher.classes, (), True)
    assert [score.subject for score in reports[0].scores] == ["decision 'a'", "decision 'b'", "decision 'c'"]
    assert 0.95 <= reports[0].agreement <= compute_lowest_agreement(teacher, student, sample_rows(rng, 20_000))


def test_estimate_from_sketches_is_conservative_for_sparse_counts_and_skewed_classes(rng):
    y, reports = rng.choice(3, 22_000, p=[0.8, 0.15, 0.05]), []
    x = rng.poisson(0.2 * rng.lognormal(0, 0.7, (3, 25))[y])
    teacher = mlpalg.train(x[:2000], y[:2000], sketch=True)
    student = mlpalg.compress(teacher, hidden=[16], min_agreement=0, report=reports.append)
    assert 0.5 < reports[0].agreement <= compute_lowest_agreement(teacher, student, x[2000:])


def test_agreement_on_rare_decisions_with_few_held_out_rows_is_not_overstated(rng):
    y, reports = rng.choice(3, 22_000, p=[0.85, 0.1, 0.05]), []
    x = rng.poisson(0.1 * rng.lognormal(0, 0.8, (3, 60))[y])
    teacher = mlpalg.train(x[:2000], y[:2000])
    student = mlpalg.compress(teacher, x[:400], hidden=[16], min_agreement=0, report=reports.append)
    assert reports[0].agreement <= compute_lowest_agreement(teacher, student, x[2000:])


def test_rows_may_be_the_path_of_a_table(rng, tmp_path):
    teacher, x = build_ensemble(rng), sample_rows(rng, 500).astype(np.float32)
    np.save(path := tmp_path / "rows.npy", x)
    settings = {"hidden": [4], "min_agreement": 0}
    assert mlpalg.compress(teacher, path, **settings) == mlpalg.compress(teacher, x, **settings)


def test_result_is_independent_of_the_row_order(rng):
    teacher, x = build_ensemble(rng), sample_rows(rng)
    student = mlpalg.compress(teacher, x, hidden=[12])
    assert student.parameters == 7 * 12 + 13 * 3
    assert compute_lowest_agreement(teacher, student, sample_rows(rng)) > 0.95
    assert mlpalg.compress(teacher, x[::-1], hidden=[12]) == student


@pytest.mark.parametrize(
    ("activation", "task"), [("linear", None), ("linear", "regression"), ("sigmoid", None), ("softmax", "unknown")]
)
def test_values_are_kept_unless_the_network_is_a_classifier(rng, activation, task):
    teacher = Network(build.activate(build_wide_layers(rng, Input(2), 2), activation), task=task)
    x = rng.uniform(-2, 2, (1000, 2))
    student = mlpalg.compress(teacher, x[:500], hidden=[16, 16])
    assert student.output_spec == teacher.output_spec
    assert np.abs(student(x) - teacher(x)).max() < 0.03 * np.ptp(teacher(x))


def test_several_heads_in_float64_keep_their_values(rng):
    source, offset = Input(2, np.float64), [1.7e12, 0]
    heads = [build_wide_layers(rng, build.scale(source, shift=np.negative(offset)), width) for width in (1, 3)]
    output_spec = OutputSpec((Head(1, "regression"), Head(3, "multiclass")))
    teacher = Network(build.concat([heads[0], build.activate(heads[1], "softmax")]), output_spec=output_spec)
    x = rng.uniform(-2, 2, (500, 2)) + offset
    student = mlpalg.compress(teacher, x, hidden=[24, 24], max_error=0.2)
    assert (student.dtype, student.output_spec) == (np.float64, output_spec)
    assert np.abs(student(x) - teacher(x)).max() <= 0.2
    with pytest.raises(FidelityError, match=r"maximum error is .* above 0\.001"):
        mlpalg.compress(teacher, x, hidden=[2], max_error=0.001)


def test_softmax_of_one_unit_stays_constant(rng):
    x = sample_rows(rng, 100)
    assert np.allclose(mlpalg.compress(build_linear_network(np.ones((6, 1))), x, hidden=[1])(x), 1)


def test_schema_is_kept(rng):
    table = {"region": rng.choice(["east", "west", "north"], 500), "size": rng.normal(size=500)}
    teacher = mlpalg.train(table, (table["region"] == "west") ^ (table["size"] > 0))
    student = mlpalg.compress(teacher, table, hidden=[12])
    assert student.schema == teacher.schema
    assert compute_lowest_agreement(teacher, student, table) > 0.95


@pytest.mark.parametrize(("width", "is_inverted"), [(2, True), (6, False)])
def test_bounded_network_stays_bounded(rng, width, is_inverted):
    teacher = build_ball(np.zeros(width), rng) | build_ball(np.eye(width)[0] * 1.5, rng)
    teacher = ~teacher if is_inverted else teacher
    x = None if width == 2 else rng.normal(0, 0.6, (3000, width))
    student = mlpalg.compress(teacher, x, hidden=[32, 32], min_agreement=0.5)
    directions = np.concatenate([rng.normal(size=(2000, width)), np.eye(width), -np.eye(width)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for distance in 6, 100, 1e4, 1e12:
        assert (student.decide(distance * directions) == is_inverted).all()
    assert compute_lowest_agreement(teacher, student, rng.normal(0, 0.6, (5000, width))) > 0.85


@pytest.mark.parametrize("min_agreement", [None, 0])
def test_set_in_many_dimensions_requires_data(rng, min_agreement):
    ball = build_ball(np.zeros(6), rng)
    half_space = mlpalg.sketch(build_linear_network(np.eye(6, 1), 3, "sigmoid"), rng.normal(size=(200, 6)))
    for teacher in ball, ~ball, ball - build_ball(np.eye(6)[0], rng), half_space:
        with pytest.raises(FidelityError, match=r"only the members.*`x=`"):
            mlpalg.compress(teacher, hidden=[8], min_agreement=min_agreement)


@pytest.mark.parametrize("width", [2, 3])
def test_estimate_for_a_set_is_conservative_for_an_adjacent_class(rng, width):
    teacher, reports = build_ball(np.zeros(width), rng), []
    student = mlpalg.compress(teacher, hidden=[8], min_agreement=0, report=reports.append)
    for center in np.vstack([np.eye(width), -np.eye(width)]):
        assert reports[0].agreement <= compute_lowest_agreement(
            teacher, student, rng.normal(center, 0.3, (5000, width))
        )


def test_student_that_is_too_small_is_refused(rng):
    with pytest.raises(FidelityError, match=r"the agreement on decision .* below 95%") as caught:
        mlpalg.compress(build_ball(np.zeros(2), rng) | build_ball(np.full(2, 3.0), rng), hidden=[1])
    assert caught.value.report.agreement < 0.95


def test_unmeasurable_decisions_require_data(rng):
    with pytest.raises(FidelityError, match="cannot be measured"):
        mlpalg.compress(
            build_linear_network(np.eye(6, 1), 1, "sigmoid"), sample_rows(rng) * [0, 1, 1, 1, 1, 1], hidden=[2]
        )
    teacher = build_linear_network(np.eye(6, 3) / UNITS[:, None], [0, 0, -1000], classes=tuple("abc"))
    with pytest.raises(FidelityError, match=r"never decides c.*`x=`"):
        mlpalg.compress(mlpalg.sketch(teacher, sample_rows(rng)), hidden=[2])


@pytest.mark.parametrize(("activation", "width", "logits"), [("log_softmax", 3, None), ("linear", 2, "softmax")])
def test_outputs_are_of_the_same_kind(rng, activation, width, logits):
    teacher = build_linear_network(np.eye(6, width) / UNITS[:, None], 0, activation, logits=logits)
    student = mlpalg.compress(teacher, x := sample_rows(rng), hidden=[8])
    assert student.output_spec == teacher.output_spec
    assert np.abs(student.log_odds(x) - teacher.log_odds(x)).mean() < 0.1


def test_invalid_requests_are_refused(rng):
    with pytest.raises(OperandError, match=r"no sketch.*`x=`.*`train\(sketch=True\)`"):
        mlpalg.compress(build_ensemble(rng))
    ball = build_ball(np.zeros(2), rng)
    with pytest.raises(OperandError, match="no sketch of the inputs 2, 3"):
        mlpalg.compress(ball * replace(ball, sketches=()))
    with pytest.raises(OperandError, match=r"fits in 5\. Give a larger `max_parameters=`"):
        mlpalg.compress(build_ensemble(rng), sample_rows(rng), max_parameters=5)
    with pytest.raises(MlpalgError, match="not both"):
        mlpalg.compress(build_ensemble(rng), sample_rows(rng), hidden=[4], max_parameters=50)


def test_student_reads_the_few_directions_that_its_teacher_reads(rng):
    """They are not among the principal axes of the data, which is isotropic."""
    teacher = build_linear_network(rng.normal(size=(300, 3)))
    student = mlpalg.compress(teacher, rng.normal(size=(500, 300)), hidden=[16])
    assert student.parameters < 1100
    assert compute_lowest_agreement(teacher, student, rng.normal(size=(3000, 300))) > 0.97


def test_student_takes_the_logarithms_that_a_merged_teacher_takes(rng):
    x = np.exp(1.5 * rng.normal(size=(4000, 4)) + [[0, 0, 0, 0], [3, -3, 0, 0]] * 2000)
    operands = [mlpalg.train_characteristic(x[label:2000:2], name=str(label), sketch=True) for label in (0, 1)]
    student = mlpalg.compress(teacher := mlpalg.merge(*operands), hidden=[2], min_agreement=0)
    assert not student.plain
    assert compute_lowest_agreement(teacher, student, x[2000:]) > 0.95


def test_missing_value_code_does_not_mask_the_ordinary_values(rng):
    y = np.arange(1800) % 3
    x = np.where(rng.random((1800, 4)) < 0.03, -9999, rng.normal(size=(1800, 4)) + 5 * np.eye(4)[y])
    teacher = mlpalg.train(x[:900], y[:900])
    assert compute_lowest_agreement(teacher, mlpalg.compress(teacher, x[:900], hidden=[24]), x[900:]) > 0.97
