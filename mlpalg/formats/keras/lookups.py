"""The layers that take categories. They become encodings in the input schema."""

from dataclasses import dataclass
from typing import Any

from mlpalg.errors import FormatError
from mlpalg.formats.feature_table import Feature, FeatureTable
from mlpalg.formats.keras.config import Layer
from mlpalg.formats.reading import MAX_WIDTH, check_size
from mlpalg.formats.tensors import Tensor
from mlpalg.model.encodings import CategoryEncoder, NumericEncoding, OrdinalEncoding


@dataclass(frozen=True)
class DiscreteTensor:
    """A tensor of integers or strings: an input, the result of a lookup, or a rearrangement of those."""

    tensor: Tensor
    is_string: bool = False


def apply_lookup(layer: Layer, x: Tensor, table: FeatureTable) -> DiscreteTensor | Tensor:
    """Apply a StringLookup or IntegerLookup. Indices are: the mask token, the out-of-vocabulary slots, the tokens."""
    features = _get_features(layer, x, table)
    if not all(isinstance(feature, NumericEncoding) for feature in features):
        raise FormatError(f"a {layer.kind} is supported only on the model's inputs")
    options = layer.options
    output_mode, mask_token = options.get("output_mode", "int"), options.get("mask_token")
    oov_count = options.get("num_oov_indices", 1)
    check_size("num_oov_indices", [oov_count], MAX_WIDTH)
    oov_index = int(mask_token is not None and output_mode == "int")
    tokens = _get_vocabulary(layer)
    special_tokens = [mask_token] * oov_index + [options.get("oov_token")] * oov_count
    if tokens[: len(special_tokens)] == special_tokens:
        tokens = tokens[len(special_tokens) :]
    codes = {token: code for code, token in enumerate(tokens, len(special_tokens))}
    if mask_token is not None:
        codes[mask_token] = 0 if output_mode == "int" else -1  # no indicator has the code -1
    # Several out-of-vocabulary slots are selected by a hash, so there an unknown category is an error.
    encoder = CategoryEncoder(tuple(codes), tuple(codes.values()), oov_index if oov_count == 1 else None)
    encoded = Tensor(table.select_features([OrdinalEncoding(each.column, encoder) for each in features]), x.shape)
    if output_mode == "int":
        return DiscreteTensor(encoded)
    depth = options["max_tokens"] if options.get("pad_to_max_tokens") else len(special_tokens) + len(tokens)
    return _apply_output_mode(_encode_one_hot(layer, encoded, table, depth), output_mode)


def apply_category_encoding(layer: Layer, x: Tensor, table: FeatureTable) -> Tensor:
    one_hot = _encode_one_hot(layer, x, table, layer.options["num_tokens"])
    return _apply_output_mode(one_hot, layer.options["output_mode"])


def apply_embedding(layer: Layer, x: Tensor, table: FeatureTable) -> Tensor:
    embeddings = layer.weights["embeddings"]
    return _encode_one_hot(layer, x, table, len(embeddings)).apply_dense(embeddings)


def _get_vocabulary(layer: Layer) -> list[Any]:
    vocabulary = layer.vocabulary or layer.options.get("vocabulary")
    if not isinstance(vocabulary, list):
        raise FormatError("its vocabulary is not in the file. Save the model as .keras, which stores it.")
    return list(map(int if layer.kind == "IntegerLookup" else str, vocabulary))


def _get_features(layer: Layer, x: Tensor, table: FeatureTable) -> list[Feature]:
    features = table.find_features(x.node)
    if features is None or not all(isinstance(feature, NumericEncoding | OrdinalEncoding) for feature in features):
        raise FormatError(f"a {layer.kind} is supported only on the model's inputs, or on the output of a lookup")
    return features


def _encode_one_hot(layer: Layer, x: Tensor, table: FeatureTable, depth: int) -> Tensor:
    """Return the indicators of the codes 0 to `depth` - 1, along a new last axis."""
    check_size("a one-hot encoding", (*x.shape, depth), MAX_WIDTH)
    identity = CategoryEncoder(tuple(range(depth)))
    encodings = [
        feature if isinstance(feature, OrdinalEncoding) else OrdinalEncoding(feature.column, identity)
        for feature in _get_features(layer, x, table)
    ]
    return Tensor(table.select_indicators(encodings, depth), (*x.shape, depth))


def _apply_output_mode(one_hot: Tensor, output_mode: str) -> Tensor:
    *shape, depth = one_hot.shape
    if output_mode == "one_hot":
        return one_hot.reshape([*shape[:-1], depth]) if shape[-1:] == [1] else one_hot
    if output_mode not in ("multi_hot", "binary", "count") or len(shape) != 1:
        raise FormatError(f"output_mode={output_mode!r} is not supported on rows of shape {tuple(shape)}")
    combined = one_hot if shape == [1] else one_hot.reduce_axes([0], "sum" if output_mode == "count" else "max")
    return combined.reshape([depth])
