"""The pickle stack machine, over the opcodes that `pickletools` decodes.

`pickle.Unpickler` is not used: it cannot read joblib's inline arrays, and it limits neither allocation nor hashing.
"""

import io
import pickletools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.joblib import JoblibArrayReader, is_array_wrapper
from mlpalg.formats.pickles.records import Global, Record, describe_value, make_key
from mlpalg.formats.pickles.reducers import apply_state, reduce_call

PERSISTENT_ID = "pickle.persistent_id"  # the name of the record whose one argument is a persistent ID

_MAX_NAME_LENGTH = 1000
_RENAMED_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
_LITERAL_OPCODES = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING"),  # Python 2's str, decoded as Latin-1
    *("UNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINUNICODE", "BINBYTES", "BINBYTES8", "SHORT_BINBYTES"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY_CONTAINERS = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_IGNORED_OPCODES = {"PROTO", "FRAME", "READONLY_BUFFER", "STOP"}


def parse_pickle(stream: io.BytesIO, budget: Budget, directory: Path | None = None) -> Any:
    """Parse one pickle and leave `stream` after its end. `directory` holds the sidecar files of old joblib versions."""
    joblib_reader = JoblibArrayReader(
        directory, budget, lambda nested: _StackMachine(nested, budget, None).run_opcodes()
    )
    return _StackMachine(stream, budget, joblib_reader).run_opcodes()


class _StackMachine:
    def __init__(self, stream: io.BytesIO, budget: Budget, joblib_reader: JoblibArrayReader | None) -> None:
        self._stream, self._budget, self._joblib_reader = stream, budget, joblib_reader
        self._stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []  # one for each open MARK
        self._memo: dict[int, Any] = {}
        self._materialized: dict[Record, Any] = {}  # an array is memoized as a record, before it has its state

    def run_opcodes(self) -> Any:
        for opcode, argument, _ in _decode_opcodes(self._stream):
            self._budget.count_opcode()
            if opcode.name in _LITERAL_OPCODES:
                self._stack.append(argument)
            elif opcode.name not in _IGNORED_OPCODES:
                self._execute_opcode(opcode.name, argument)
        return self._stack.pop()

    def _execute_opcode(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "MEMOIZE":
                self._memo[len(self._memo)] = self._stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[make_key(argument)] = self._stack[-1]
            case "MARK":
                self._outer_stacks.append(self._stack)
                self._stack = []
            case "POP" if self._stack:
                self._stack.pop()
            case "POP" | "POP_MARK":
                self._pop_to_mark()
            case "APPEND" | "APPENDS":
                items = self._pop_values(1) if opcode == "APPEND" else self._pop_to_mark()
                self._append_items(self._stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop_values(2) if opcode == "SETITEM" else self._pop_to_mark()
                self._set_items(self._stack[-1], items)
            case "ADDITEMS":
                items = self._pop_to_mark()
                set.update(self._stack[-1], map(make_key, items))
            case _:
                value = self._create_value(opcode, argument)  # may replace self._stack
                self._stack.append(value)

    def _create_value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                value = self._memo[argument]
                value = self._materialized.get(value, value) if isinstance(value, Record) else value
                self._budget.count_reuse(value)
                return value
            case "DUP":
                self._budget.count_reuse(self._stack[-1])
                return self._stack[-1]
            case "BYTEARRAY8":
                return bytes(argument)
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._create_tuple(self._pop_values(int(opcode[-1])))
            case "TUPLE":
                return self._create_tuple(self._pop_to_mark())
            case "LIST":
                return self._append_items([], self._pop_to_mark())
            case "DICT":
                return self._set_items({}, self._pop_to_mark())
            case "FROZENSET":
                return set(map(make_key, self._pop_to_mark()))
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case _ if opcode in _EMPTY_CONTAINERS:
                return _EMPTY_CONTAINERS[opcode]()
            case _:
                return self._create_object(opcode, argument)

    def _create_object(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "GLOBAL":
                return _create_global(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _create_global(*self._pop_values(2))
            case "REDUCE" | "NEWOBJ":
                return self._reduce_call(*self._pop_values(2))
            case "NEWOBJ_EX":
                class_reference, args, kwargs = self._pop_values(3)
                if not isinstance(args, tuple) or not isinstance(kwargs, dict):
                    raise FormatError("the arguments of a call in the pickle are not a tuple and a dict")
                return Record(describe_value(class_reference), args, kwargs)
            case "INST":
                class_reference = _create_global(*argument.split(" ", 1))
                return self._reduce_call(class_reference, self._create_tuple(self._pop_to_mark()))
            case "OBJ":
                class_reference, *args = self._pop_to_mark()
                return self._reduce_call(class_reference, self._create_tuple(args))
            case "BUILD":
                return self._set_state(*self._pop_values(2))
            case "PERSID" | "BINPERSID":
                return Record(PERSISTENT_ID, (argument if opcode == "PERSID" else self._stack.pop(),))
            case _:
                raise FormatError(f"the pickle uses the opcode {opcode}, which refers to data outside the file")

    def _pop_values(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        values, self._stack = self._stack, self._outer_stacks.pop()
        return values

    def _create_tuple(self, items: list[Any]) -> tuple[Any, ...]:
        result = tuple(items)
        self._budget.register_children(result, items)
        return result

    def _append_items(self, target: Any, items: list[Any]) -> Any:
        self._budget.register_children(target, items)
        list.extend(target.list_items if isinstance(target, Record) else target, items)
        return target

    def _set_items(self, target: Any, items: list[Any]) -> Any:
        """Add alternating keys and values to a dict, or to the record of a dict subclass."""
        self._budget.register_children(target, items)
        pairs = zip(map(make_key, items[::2]), items[1::2], strict=True)
        dict.update(target.dict_items if isinstance(target, Record) else target, pairs)
        return target

    def _reduce_call(self, callee: Any, args: Any) -> Any:
        if not isinstance(args, tuple):
            raise FormatError(f"the arguments of a call in the pickle are a {describe_value(args)}, not a tuple")
        result = reduce_call(callee, args, self._budget)
        if isinstance(result, Record | dict):
            self._budget.register_children(result, (callee, args))
        return result

    def _set_state(self, target: Any, state: Any) -> Any:
        if not isinstance(target, Record):  # attributes of an OrderedDict, such as a state dict's _metadata
            return target
        self._budget.register_children(target, (state,))
        target.state = state
        if self._joblib_reader and is_array_wrapper(target):
            self._materialized[target] = self._joblib_reader.read_array(target, self._stream)
        else:
            self._materialized[target] = apply_state(target, self._budget)
        return self._materialized[target]


def _decode_opcodes(stream: io.BytesIO) -> Iterator[tuple[pickletools.OpcodeInfo, Any, int | None]]:
    try:
        yield from pickletools.genops(stream)
    except ValueError as error:
        fault = "damaged" if stream.read(1) else "truncated"
        raise FormatError(f"the pickle is {fault} ({str(error)[:100]})") from error


def _create_global(module: Any, name: Any) -> Global:
    if not isinstance(module, str) or not isinstance(name, str) or len(module) + len(name) > _MAX_NAME_LENGTH:
        raise FormatError(f"a name in the pickle is not a string of at most {_MAX_NAME_LENGTH} characters")
    qualified_name = f"{_RENAMED_MODULES.get(module, module)}.{name}"
    if not qualified_name.isprintable():
        raise FormatError(f"the name {qualified_name!r} in the pickle has control characters")
    return Global(qualified_name)
