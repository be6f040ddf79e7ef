"""Reconciling the inputs of networks whose schemas were fitted to different tables.

Two sites impute with different means and know different categories, so the aligned schema has several inputs of one
meaning, and each sketch covers only its own site's.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from mlpalg.cells import normalize_label
from mlpalg.errors import OperandError
from mlpalg.model.encodings import Category, CategoryEncoder, Encoding, IndicatorEncoding, NumericEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.sketch import Sketch
from mlpalg.training.features.sketches import select_columns

_FOREIGN_CODE = -1.0  # of a category that only other networks know; no indicator has it


def pool_categories(schema: InputSchema) -> InputSchema:
    """Let each one-hot encoder accept the categories that others of its column know, and encode them as zeros."""
    categories: defaultdict[int, dict[str, Category]] = defaultdict(dict)
    indicators = [encoding for encoding in schema.encodings or () if isinstance(encoding, IndicatorEncoding)]
    for column, encoder in dict.fromkeys((indicator.column, indicator.encoder) for indicator in indicators):
        categories[column].update((normalize_label(str(category)), category) for category in encoder.categories)

    @cache
    def extend_encoder(column: int, encoder: CategoryEncoder) -> CategoryEncoder:
        foreign = [category for text, category in categories[column].items() if encoder.find_code(text) is None]
        codes = encoder.codes + (_FOREIGN_CODE,) * len(foreign)
        return replace(encoder, categories=(*encoder.categories, *foreign), codes=codes)

    extended: dict[Encoding, Encoding] = {
        each: replace(each, encoder=extend_encoder(each.column, each.encoder)) for each in indicators
    }
    return replace(schema, encodings=tuple(extended.get(each, each) for each in schema.list_encodings()))


def find_common_inputs(schema: InputSchema, sketches: Sequence[Sketch]) -> tuple[list[int], list[Sketch]]:
    """Return one graph input for each meaning that all sketches describe, and the sketches of those inputs."""
    encodings = schema.list_encodings()
    keys = [_get_meaning(encoding) for encoding in encodings]
    inputs = list({key: index for index, key in enumerate(keys)}.values())
    positions = []  # sketches × inputs: an index into the sketch's arrays, -1 for the constant 0, or None
    for sketch in sketches:
        position_of = {keys[column]: position for position, column in enumerate(sketch.columns)}
        own = [encodings[column] for column in sketch.columns]
        encoders = {each.column: each.encoder for each in own if isinstance(each, IndicatorEncoding)}
        positions.append([position_of.get(keys[i], -1 if _is_unseen(encodings[i], encoders) else None) for i in inputs])
    is_common = [None not in column for column in zip(*positions, strict=True)]
    if not any(is_common):
        raise OperandError("cannot merge: no input is covered by all sketches. Add new ones with `sketch()`")
    common_positions = np.array([list(compress(own_positions, is_common)) for own_positions in positions])
    return list(compress(inputs, is_common)), list(map(select_columns, sketches, common_positions, strict=True))


def _get_meaning(encoding: Encoding) -> Hashable:
    """Return a key that ignores the fill value of a number, and the other categories of an indicator."""
    if isinstance(encoding, NumericEncoding):
        return NumericEncoding(encoding.column)
    if isinstance(encoding, IndicatorEncoding) and (categories := _list_categories(encoding)):
        return encoding.column, frozenset(categories)
    return encoding


def _list_categories(indicator: IndicatorEncoding) -> list[str]:
    pairs = zip(indicator.encoder.categories, indicator.encoder.codes, strict=True)
    return [normalize_label(str(category)) for category, code in pairs if code == indicator.code]


def _is_unseen(encoding: Encoding, encoders: dict[int, CategoryEncoder]) -> bool:
    """Return whether `encoding` indicates categories that the data behind `encoders`, by column, did not have."""
    if not isinstance(encoding, IndicatorEncoding) or encoding.column not in encoders:
        return False
    encoder = encoders[encoding.column]
    codes = {encoder.find_code(category) for category in _list_categories(encoding)}
    return bool(codes) and codes <= {None, _FOREIGN_CODE, encoder.unknown_code}
