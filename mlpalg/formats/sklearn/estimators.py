"""Multilayer perceptrons, linear models, and the meta-estimators that wrap them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mlpalg.errors import FormatError
from mlpalg.formats.pickled_keras import find_keras_archive, read_keras_archive
from mlpalg.formats.pickles.records import Record, describe_value
from mlpalg.formats.sklearn.attributes import (
    convert_to_floats,
    convert_to_scalars,
    format_classes,
    get_attribute,
    get_class_name,
    get_floats,
    get_version,
)
from mlpalg.formats.sklearn.features import Feature, apply_subgraph
from mlpalg.formats.sklearn.networks import wrap_network
from mlpalg.formats.sklearn.steps import Estimator, Stage, Step, chain_steps
from mlpalg.formats.sklearn.targets import apply_targets
from mlpalg.formats.sklearn.transformers import add_input_names, list_pipeline_parts, read_transformer
from mlpalg.graph import build
from mlpalg.graph.activations import get_activation
from mlpalg.graph.nodes import Dense, Node
from mlpalg.graph.output_analysis import find_logit
from mlpalg.model.output_spec import Head, OutputSpec

_LINEAR_REGRESSORS = """ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso LassoCV
    LassoLars LassoLarsCV LassoLarsIC LinearRegression LinearSVR MultiTaskElasticNet MultiTaskElasticNetCV
    MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV PassiveAggressiveRegressor
    QuantileRegressor Ridge RidgeCV SGDRegressor TheilSenRegressor"""
_MARGIN_CLASSIFIERS = "LinearSVC PassiveAggressiveClassifier Perceptron RidgeClassifier RidgeClassifierCV"
_SEARCHES = "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV"
# One-vs-rest probabilities tie once two sigmoids saturate, and scikit-learn then predicts the larger logit. This
# multiple of the logit keeps that order, and changes a probability by a factor of 1 + 1e-13 · |z|.
_TIE_BREAK_SLOPE = 1e-13


def read_estimator(value: Any) -> Estimator:
    if archive := find_keras_archive(value):
        return wrap_network(read_keras_archive(archive))
    reader = _READERS.get(get_class_name(value) or "")
    if reader is None:
        raise FormatError(f"it holds {describe_value(value)}, which mlpalg does not read")
    estimator = reader(value)
    return estimator._replace(step=add_input_names(estimator.step, value))


def _create_estimator(
    record: Record, input_count: int, build_node: Callable[[Node], Node], head: Head, weights_dtype: DTypeLike
) -> Estimator:
    def transform(features: Sequence[Feature]) -> list[Feature]:
        return apply_subgraph(features, build_node, [None] * head.width)

    step = Step(record.class_name, Stage.PROJECTION, input_count, transform)
    return Estimator(step, OutputSpec((head,)), np.result_type(weights_dtype, np.float32))


def _read_class_head(record: Record, width: int) -> Head:
    """Return the head of a classifier with `width` scores. A binary classifier has one."""
    binarizer = record.attributes.get("_label_binarizer") or record.attributes.get("label_binarizer_")
    if binarizer and get_attribute(binarizer, "y_type_").startswith("multilabel"):
        return Head(width, "multilabel")
    classes = format_classes(convert_to_scalars(get_attribute(binarizer or record, "classes_"), "classes_"))
    return Head(width, "binary" if width <= 2 else "multiclass", classes)


def _read_mlp(record: Record) -> Estimator:
    stored_kernels = get_attribute(record, "coefs_")
    kernels = [convert_to_floats(kernel, "coefs_") for kernel in stored_kernels]
    biases = [convert_to_floats(bias, "intercepts_") for bias in get_attribute(record, "intercepts_")]
    output_activation = get_attribute(record, "out_activation_")
    activations = [get_attribute(record, "activation")] * (len(kernels) - 1)
    activations.append("exponential" if output_activation == "exp" else output_activation)

    def build_node(node: Node) -> Node:
        for index, (kernel, bias, activation) in enumerate(zip(kernels, biases, activations, strict=True)):
            node = build.activate(Dense(node, kernel, bias).with_name(f"dense_{index}"), get_activation(activation))
        return node

    width = kernels[-1].shape[1]
    head = _read_class_head(record, width) if record.class_name == "MLPClassifier" else Head(width, "regression")
    return _create_estimator(record, len(kernels[0]), build_node, head, stored_kernels[0].dtype)


def _read_linear_model(record: Record, link: Callable[[Node], Node], is_classifier: bool) -> Estimator:
    kernel, bias = np.atleast_2d(get_floats(record, "coef_")).T, get_floats(record, "intercept_").squeeze()
    input_count, width = kernel.shape
    head = _read_class_head(record, width) if is_classifier else Head(width, "regression")

    def build_node(node: Node) -> Node:
        return link(Dense(node, kernel, bias).with_name("dense_0"))

    return _create_estimator(record, input_count, build_node, head, get_attribute(record, "coef_").dtype)


def _read_linear_regressor(record: Record) -> Estimator:
    return _read_linear_model(record, lambda node: node, is_classifier=False)


def _read_log_linear_regressor(record: Record) -> Estimator:
    return _read_linear_model(record, lambda node: build.activate(node, "exponential"), is_classifier=False)


def _read_margin_classifier(record: Record) -> Estimator:
    """Read a classifier without probabilities. Its outputs are those of decision_function."""
    estimator = _read_linear_model(record, lambda node: node, is_classifier=True)
    (head,) = estimator.heads
    if head.task == "multiclass":
        return estimator
    return estimator._replace(output_spec=OutputSpec((replace(head, logits="sigmoid"),)))  # positive above 0


def _read_sgd_classifier(record: Record) -> Estimator:
    if get_attribute(record, "loss") in ("log", "log_loss"):
        return _read_linear_model(record, _build_one_vs_rest, is_classifier=True)
    return _read_margin_classifier(record)


def _read_logistic_regression(record: Record) -> Estimator:
    scheme = record.attributes.get("multi_class", "auto")  # the parameter was removed in 1.8
    binary_solvers = ("liblinear", "newton-cholesky") if get_version(record) < (1, 6) else ("liblinear",)

    def build_link(logits: Node) -> Node:
        if scheme == "multinomial" and logits.width == 1:
            return build.activate(build.scale(logits, 2), "sigmoid")  # softmax(−z, z)
        is_binary_problem = logits.width == 1 or get_attribute(record, "solver") in binary_solvers
        if scheme in ("ovr", "warn") or (scheme != "multinomial" and is_binary_problem):
            return _build_one_vs_rest(logits)
        return build.activate(logits, "softmax")

    return _read_linear_model(record, build_link, is_classifier=True)


def _build_one_vs_rest(logits: Node) -> Node:
    """Return σ(z) / Σσ(z), as softmax(log σ(z))."""
    if logits.width == 1:
        return build.activate(logits, "sigmoid")
    log_sigmoids = build.scale(build.activate(build.scale(logits, -1), "softplus"), -1)
    return build.activate(build.reduce([log_sigmoids, build.scale(logits, _TIE_BREAK_SLOPE)], "sum"), "softmax")


def _read_pipeline(record: Record) -> Estimator:
    *transformers, last = list_pipeline_parts(record)
    steps = list(map(read_transformer, transformers))
    estimator = read_estimator(last)
    return estimator._replace(step=chain_steps(record.class_name, [*steps, estimator.step]))


def _read_search(record: Record) -> Estimator:
    return read_estimator(get_attribute(record, "best_estimator_"))


def _read_transformed_target_regressor(record: Record) -> Estimator:
    target = replace(read_transformer(get_attribute(record, "transformer_")), input_names=None)
    return apply_targets(read_estimator(get_attribute(record, "regressor_")), [target])


def _read_members(record: Record) -> Estimator:
    """Read `estimators_` as one estimator with the heads of all."""
    members = list(map(read_estimator, get_attribute(record, "estimators_")))

    def transform(features: Sequence[Feature]) -> list[Feature]:
        return [output for member in members for output in member.step.apply(features)]

    step = replace(members[0].step, title=record.class_name, transform=transform)
    heads = tuple(head for member in members for head in member.heads)
    return Estimator(step, OutputSpec(heads), members[0].dtype)


def _read_multi_output_regressor(record: Record) -> Estimator:
    """The targets share one head, as those of MLPRegressor do."""
    members = _read_members(record)
    return members._replace(output_spec=OutputSpec((Head(members.output_spec.width, "regression"),)))


def _read_one_vs_rest(record: Record) -> Estimator:
    members = _read_members(record)
    if any(head.task != "binary" or head.width > 1 for head in members.heads):
        raise FormatError("OneVsRestClassifier holds an estimator that is not a binary classifier")
    head, logits = _read_class_head(record, len(members.heads)), members.heads[0].logits
    if head.task != "multiclass" or logits:
        spec = OutputSpec((head if head.task == "multiclass" else replace(head, logits=logits),))
        return members._replace(output_spec=spec)

    def build_node(probabilities: Node) -> Node:
        sigmoids = build.split(probabilities, [1] * head.width)
        return _build_one_vs_rest(build.concat([find_logit(sigmoid) or sigmoid for sigmoid in sigmoids]))

    step = replace(
        members.step, transform=lambda features: apply_subgraph(members.step.transform(features), build_node)
    )
    return Estimator(step, OutputSpec((head,)), members.dtype)


_READERS: dict[str, Callable[[Record], Estimator]] = {
    "MLPClassifier": _read_mlp,
    "MLPRegressor": _read_mlp,
    "LogisticRegression": _read_logistic_regression,
    "LogisticRegressionCV": _read_logistic_regression,
    "SGDClassifier": _read_sgd_classifier,
    "PoissonRegressor": _read_log_linear_regressor,
    "GammaRegressor": _read_log_linear_regressor,
    "Pipeline": _read_pipeline,
    "TransformedTargetRegressor": _read_transformed_target_regressor,
    "OneVsRestClassifier": _read_one_vs_rest,
    "MultiOutputClassifier": _read_members,
    "MultiOutputRegressor": _read_multi_output_regressor,
    **dict.fromkeys(_LINEAR_REGRESSORS.split(), _read_linear_regressor),
    **dict.fromkeys(_MARGIN_CLASSIFIERS.split(), _read_margin_classifier),
    **dict.fromkeys(_SEARCHES.split(), _read_search),
}
