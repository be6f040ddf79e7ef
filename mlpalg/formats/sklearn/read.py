"""Reading a pickled scikit-learn model, with any steps that are saved beside it in the same file."""

from typing import Any

from mlpalg.errors import FormatError, OperandError, format_list
from mlpalg.formats.pickles.records import iterate_records
from mlpalg.formats.reading import ReadOptions
from mlpalg.formats.sklearn.bundle import Bundle, check_input_statistics, check_target_statistics, read_bundle
from mlpalg.formats.sklearn.estimators import read_estimator
from mlpalg.formats.sklearn.ordering import ColumnHints, arrange_steps
from mlpalg.formats.sklearn.steps import Estimator
from mlpalg.formats.sklearn.targets import apply_targets
from mlpalg.model.network import Network


def is_sklearn_pickle(root: Any) -> bool:
    package_names = {record.name.partition(".")[0] for record in iterate_records(root)}
    return "sklearn" in package_names and "torch" not in package_names  # a checkpoint may hold a scaler


def read_network(root: Any, options: ReadOptions) -> Network:
    bundle = read_bundle(root)
    estimator = read_model(bundle)
    steps, targets = bundle.assign_roles(estimator.step.input_names or ())
    try:
        check_input_statistics(bundle.constants, steps, estimator.step)
        check_target_statistics(bundle.constants, targets, estimator)
        arrangement = arrange_steps(steps, estimator.step, ColumnHints(column_lists=bundle.column_lists))
        network = apply_targets(estimator, targets).build_network(arrangement.features, arrangement.columns)
    except OperandError as error:
        raise FormatError(f"its steps need more information, which `preprocess()` takes: {error}") from error
    options.ignored_tensors += [*dict.fromkeys(bundle.ignored_keys), *bundle.constants]
    options.ignored_tensors += [step.title for step in arrangement.unused_steps]
    return network


def read_model(bundle: Bundle) -> Estimator:
    """Return the bundle's only model."""
    estimators = list(map(read_estimator, bundle.models.values()))
    if len(estimators) > 1:
        raise FormatError(f"it holds several models: {format_list(list(bundle.models))}. Save one in a file of its own")
    if not estimators:
        titles = format_list([step.title for _, step in bundle.steps]) or "no step"
        raise FormatError(f"it holds {titles} and no model. To put steps in front of a network, use `preprocess()`")
    return estimators[0]
