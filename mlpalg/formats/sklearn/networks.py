"""A network from another framework as the last step of a pipeline."""

from collections.abc import Sequence
from dataclasses import replace

from mlpalg.errors import OperandError
from mlpalg.formats.sklearn.features import Feature, RawValue, apply_subgraph, impute_feature
from mlpalg.formats.sklearn.steps import Estimator, Stage, Step
from mlpalg.graph.traversal import substitute_input
from mlpalg.model.encodings import Encoding, NumericEncoding
from mlpalg.model.network import Network


def wrap_network(network: Network) -> Estimator:
    def transform(features: Sequence[Feature]) -> list[Feature]:
        encoded = [_apply_encoding(each, features[each.column]) for each in network.schema.list_encodings()]
        return apply_subgraph(encoded, lambda node: substitute_input(network.output, node), [None] * network.outputs)

    step = Step(network.title, Stage.PROJECTION, network.schema.column_count, transform, network.features)
    return Estimator(step, network.output_spec, network.dtype)


def _apply_encoding(encoding: Encoding, feature: Feature) -> Feature:
    """Apply an encoding of the network's own schema to the feature that now takes the place of its column."""
    match encoding, feature.source:
        case NumericEncoding(_, fill_value), _:
            return feature if fill_value is None else impute_feature(feature, fill_value)
        case _, RawValue(column, None) if not feature.is_scaled:
            return Feature(replace(encoding, column=column), feature.name)
        case _:
            raise OperandError(f"it already encodes the column {feature.name or encoding.column}, so no step can")
