"""Giving each raw column one type, for the formats whose inputs are either numbers or text."""

from dataclasses import replace
from functools import cache

from mlpalg.cells import BOOLEANS, is_numeric_value
from mlpalg.errors import FormatError
from mlpalg.model.encodings import CategoryEncoder, Encoding, IndicatorEncoding, OrdinalEncoding
from mlpalg.model.input_schema import InputSchema


def unify_column_types(schema: InputSchema) -> InputSchema:
    """Return the schema with 1 and 0 for the categories true and false of each column that is also read as a number.

    Raise FormatError if such a column has other text.
    """
    encodings = schema.encodings or ()
    numeric_columns = {each.column for each in encodings if not isinstance(each, OrdinalEncoding | IndicatorEncoding)}

    @cache  # the indicators of a column share their encoder
    def convert_encoder(column: int, encoder: CategoryEncoder) -> CategoryEncoder:
        if not all(is_numeric_value(str(category)) for category in encoder.categories):
            name = schema.column_names[column] if schema.column_names else column
            raise FormatError(f"column {name!r} is read both as text and as a number")
        return replace(
            encoder, categories=tuple(BOOLEANS.get(str(each).strip().lower(), each) for each in encoder.categories)
        )

    def convert_encoding(encoding: Encoding) -> Encoding:
        if isinstance(encoding, OrdinalEncoding | IndicatorEncoding) and encoding.column in numeric_columns:
            return replace(encoding, encoder=convert_encoder(encoding.column, encoding.encoder))
        return encoding

    return replace(schema, encodings=tuple(map(convert_encoding, encodings)) or None)
