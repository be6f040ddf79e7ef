"""An input schema as C: a struct of raw columns, and the statements that encode it."""

from typing import Any, NamedTuple, assert_never

import numpy as np

from mlpalg.cells import is_number
from mlpalg.formats.c.syntax import format_number, format_string, to_identifier
from mlpalg.formats.column_types import unify_column_types
from mlpalg.model.encodings import (
    CategoryEncoder,
    Encoding,
    IndicatorEncoding,
    MissingIndicatorEncoding,
    NumericEncoding,
    OrdinalEncoding,
)
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.names import make_unique

_DOUBLE = np.dtype(np.float64)
# Both return the code of a category by bisection in a sorted table, or `unknown_code`.
_FIND_TEXT_CODE = """\
struct text_category { const char *value; double code; };
static double find_text_code(const struct text_category *table, long count, const char *value, double unknown_code)
{
    while (count > 0) {
        const struct text_category *middle = table + count / 2;
        const unsigned char *a = (const unsigned char *)value, *b = (const unsigned char *)middle->value;
        while (*a && *a == *b) a++, b++;
        if (*a == *b) return middle->code;
        if (*a > *b) table = middle + 1, count--;
        count /= 2;
    }
    return unknown_code;
}
"""
_FIND_NUMBER_CODE = """\
struct number_category { double value, code; };
static double find_number_code(const struct number_category *table, long count, double value, double unknown_code)
{
    while (count > 0) {
        const struct number_category *middle = table + count / 2;
        if (value == middle->value) return middle->code;
        if (value > middle->value) table = middle + 1, count--;
        count /= 2;
    }
    return unknown_code;
}
"""


class SchemaCode(NamedTuple):
    fields: str  # of the struct
    definitions: str
    statements: str  # from the struct `row` to the array `input`; they return 1 + the index of an invalid column


def generate_schema(schema: InputSchema, dtype: np.dtype[Any]) -> SchemaCode:
    names = schema.column_names or [str(index) for index in range(schema.column_count)]
    fields = make_unique([to_identifier(name, "column") for name in names])
    encodings = unify_column_types(schema).list_encodings()
    categorical = [each for each in encodings if isinstance(each, OrdinalEncoding | IndicatorEncoding)]
    column_encoders = dict.fromkeys((encoding.column, encoding.encoder) for encoding in categorical)
    lookups = {key: f"code{index}" for index, key in enumerate(column_encoders)}
    text_columns = {column for column, encoder in lookups if not all(map(is_number, map(str, encoder.categories)))}
    definitions = {_FIND_TEXT_CODE if column in text_columns else _FIND_NUMBER_CODE: None for column, _ in lookups}
    statements = []
    for (column, encoder), variable in lookups.items():
        table, statement = _generate_lookup(variable, f"row->{fields[column]}", encoder, column in text_columns)
        definitions[table] = None
        statements += [statement, f"if (isnan({variable})) return {column + 1};"]
    for index, encoding in enumerate(encodings):
        statements += _generate_encoding(f"input[{index}]", f"row->{fields[encoding.column]}", encoding, lookups, dtype)
    declarations = [
        f"{'const char *' if column in text_columns else 'double '}{field}; /* {format_string(name[:100])} */"
        for column, (field, name) in enumerate(zip(fields, names, strict=True))
    ]
    return SchemaCode("\n".join(declarations), "".join(definitions), "\n".join(statements))


def _generate_lookup(variable: str, field: str, encoder: CategoryEncoder, is_text: bool) -> tuple[str, str]:
    """Return the table of an encoder, and the statement that sets `variable` to the code of `field`, or to NaN."""
    pairs = zip(map(str, encoder.categories), encoder.codes, strict=True)
    if is_text:  # Python's order of strings is that of their UTF-8 bytes
        kind, is_missing = "text", f"!{field} || !*{field}"
        entries = [f"{{{format_string(text)}, {code!r}}}" for text, code in sorted(pairs)]
    else:
        kind, is_missing = "number", f"isnan({field})"
        entries = [f"{{{number!r}, {code!r}}}" for number, code in sorted((float(text), code) for text, code in pairs)]
    table = f"static const struct {kind}_category {variable}_table[] = {{\n    {',\n    '.join(entries)}\n}};\n"
    unknown, missing = (_format_code(code) for code in (encoder.unknown_code, encoder.find_code("")))
    lookup = f"find_{kind}_code({variable}_table, {len(entries)}, {field}, {unknown})"
    return table, f"const double {variable} = {is_missing} ? {missing} : {lookup};"


def _format_code(code: float | None) -> str:
    return "(double)NAN" if code is None else format_number(code, _DOUBLE)


def _generate_encoding(
    target: str, field: str, encoding: Encoding, lookups: dict[tuple[int, CategoryEncoder], str], dtype: np.dtype[Any]
) -> list[str]:
    cast = "(float)" if dtype == np.float32 else ""
    match encoding:
        case NumericEncoding():
            fill_value = encoding.fill_value
            value = field if fill_value is None else f"(isnan({field}) ? {float(fill_value)!r} : {field})"
            return [f"{target} = {cast}{value};", f"if (!isfinite({target})) return {encoding.column + 1};"]
        case MissingIndicatorEncoding():
            return [f"{target} = isnan({field}) != 0;"]
        case OrdinalEncoding():
            return [f"{target} = {cast}{lookups[encoding.column, encoding.encoder]};"]
        case IndicatorEncoding():
            return [f"{target} = {lookups[encoding.column, encoding.encoder]} == {float(encoding.code)!r};"]
        case _:
            assert_never(encoding)
