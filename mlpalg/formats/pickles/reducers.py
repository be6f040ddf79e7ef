"""The result of a call in a pickle: a plain value for a fixed set of constructors, and otherwise a `Record`."""

from typing import Any

import numpy as np

from mlpalg.formats.pickles import arrays
from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.records import Global, Record, make_key

_BYTES_PER_HASH_ENTRY = 64
_MAX_TYPE_NAME_LENGTH = 100


def reduce_call(callee: Any, args: tuple[Any, ...], budget: Budget) -> Any:
    """Return the inert equivalent of `callee(*args)`."""
    callee = _resolve_class(callee)
    if not isinstance(callee, Global):
        return Record("operator.call", (callee, args))
    match callee.name, args:
        case "copyreg._reconstructor", (Global(name), _, base_value):  # an instance, in protocols 0 and 1
            list_items = base_value if isinstance(base_value, list) else []
            return Record(name, list_items=list_items, dict_items=base_value if isinstance(base_value, dict) else {})
        case ("collections.OrderedDict" | "builtins.dict", ()) | ("collections.defaultdict", _):
            return {}
        case "collections.OrderedDict", (list(pairs),):  # Python 2
            budget.reserve_bytes(_BYTES_PER_HASH_ENTRY * len(pairs))
            return {make_key(key): value for key, value in pairs}
        case "builtins.set" | "builtins.frozenset", (list(members),):
            budget.reserve_bytes(_BYTES_PER_HASH_ENTRY * len(members))
            return set(map(make_key, members))
        case "builtins.slice", (int() | str() | None, int() | str() | None, int() | None):
            return slice(*args)
        case "builtins.bytes" | "builtins.bytearray", () | (bytes(),):
            return args[0] if args else b""
        case "_codecs.encode" | "builtins.bytearray", (str(text), "latin1" | "latin-1"):  # bytes, in protocols 0 to 2
            budget.reserve_bytes(len(text))
            return text.encode("latin-1")
        case "dill._dill._load_type", (str(type_name),):
            return Global(f"builtins.{type_name[:_MAX_TYPE_NAME_LENGTH]}")
        case "dill._dill._create_array", (Global(name), tuple(constructor_args), state, *_):
            return apply_state(Record(name, constructor_args, state=state), budget)
        case _:
            return _reduce_numpy_call(callee.name, args, budget)


def _resolve_class(callee: Any) -> Any:
    """PyTorch's legacy container pickles a module's class as the persistent ID ("module", class, file, source)."""
    match callee:
        case Record(args=(("module", Global() as class_reference, _, _),)):
            return class_reference
        case _:
            return callee


def _reduce_numpy_call(name: str, args: tuple[Any, ...], budget: Budget) -> Any:
    match name, args:
        case "numpy._core.multiarray.scalar", (np.dtype() as dtype, data):
            return arrays.build_scalar(dtype, data, budget)
        case "numpy._core.multiarray.scalar", (Record("numpy.dtype", ("U0", *_)), _):
            return ""
        case "numpy._core.numeric._frombuffer", (data, np.dtype() as dtype, shape, "C" | "F" as order):
            return arrays.build_array(shape, dtype, order, data, budget)
        case "numpy._core.numeric._frombuffer", (bytes(data), np.dtype() as dtype, shape, "K", tuple(axis_order)):
            return arrays.build_array(shape, dtype, "C", data, budget).transpose(axis_order)
        case "numpy._core._internal._convert_to_stringdtype_kwargs", _:  # StringDType arrays pickle as lists of str
            return np.dtype(object)
        case _:
            return Record(name, args)


def apply_state(record: Record, budget: Budget) -> Any:
    """Return the dtype or array that `record` describes now that it has its state, or else the record."""
    match record.name:
        case "numpy.dtype":
            return arrays.build_dtype(record)
        case "numpy._core.multiarray._reconstruct" | "numpy.ma.core._mareconstruct":
            return arrays.build_array_from_state(record, record.state, budget)
        case _:
            return record
