"""C identifiers, literals and arrays. Users' text passes through here, so that it can never become code."""

import re
import unicodedata
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import FormatError

_MAX_STRING_BYTES = 4095  # the longest string literal that C99 requires a compiler to accept
_MAX_IDENTIFIER_LENGTH = 48
_VALUES_PER_LINE = 8
_C_TYPES = {"float32": "float", "float64": "double", "int8": "signed char", "uint8": "unsigned char", "int64": "long"}
# The keywords of C and C++, and the lowercase macros of their standard headers and of common compilers.
_RESERVED_WORDS = re.compile(
    "align(as|of)|and(_eq)?|asm|auto|bit(and|or)|bool|break|case|catch|char(8_t|16_t|32_t)?|class|compl(ex)?|concept"
    "|const(eval|expr|init)?|(const|dynamic|reinterpret|static)_cast|continue|co_(await|return|yield)|decltype|default"
    "|delete|do(uble)?|else|enum|errno|explicit|export|extern|false|float|for|friend|goto|i386|if|imaginary|inline|int"
    "|linux|long|math_errhandling|mutable|namespace|new|noexcept|noreturn|not(_eq)?|nullptr|operator|x?or(_eq)?|private"
    "|protected|public|register|requires|restrict|return|short|(un)?signed|sizeof|static(_assert)?|std(in|out|err)"
    "|struct|switch|template|this|thread_local|throw|true|try|type(def|id|name|of|of_unqual)|union|unix|using|virtual"
    "|void|volatile|wchar_t|while"
)


def get_type_name(dtype: np.dtype[Any]) -> str:
    return _C_TYPES[dtype.name]


def to_identifier(text: str, prefix: str) -> str:
    """Return a lowercase identifier that resembles `text`. `prefix` precedes one that would not be valid.

    >>> [to_identifier(text, "column") for text in ("Größe (m²)", "class", "2nd", "年齢")]
    ['grosse_m2', 'column_class', 'column_2nd', 'column']
    """
    ascii_text = unicodedata.normalize("NFKD", text.casefold()).encode("ascii", "ignore").decode()
    identifier = "_".join(re.findall("[a-z0-9]+", ascii_text.lower()))[:_MAX_IDENTIFIER_LENGTH].rstrip("_")
    is_valid = identifier[:1].isalpha() and not _RESERVED_WORDS.fullmatch(identifier)
    return identifier if is_valid else f"{prefix}_{identifier}".rstrip("_")


def format_string(text: str) -> str:
    r"""Return a literal of the UTF-8 bytes, which is also safe inside a comment, and free of trigraphs.

    >>> print(format_string('a "b" */'))
    "a \042b\042 \052\057"
    """
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) > _MAX_STRING_BYTES or b"\0" in encoded:
        raise FormatError(f"the name {text[:40]!r} has a NUL or over {_MAX_STRING_BYTES} bytes, so it is no C string")
    escaped = re.sub(rb'[^ -~]|["\\?*/]', lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{escaped.decode()}"'


def format_number(value: float, dtype: np.dtype[Any]) -> str:
    """Return a floating-point literal of that precision."""
    return f"{dtype.type(value)!s}f" if dtype == np.float32 else repr(float(value))


def define_array(name: str, values: NDArray[Any]) -> str:
    """Return the definition of a constant array of the values in row-major order."""
    if values.dtype.kind == "f":  # subnormal weights have no effect on a result, and slow most processors down
        values = np.where(np.abs(values) < np.finfo(values.dtype).tiny, 0, values)
    template = {"float32": "{:.9g}"}.get(values.dtype.name, "{!r}")
    literals = map(template.format, values.ravel().tolist())
    lines = ",\n    ".join(map(", ".join, batched(literals, _VALUES_PER_LINE, strict=False)))
    return f"static const {get_type_name(values.dtype)} {name}[{values.size}] = {{\n    {lines}\n}};\n"
