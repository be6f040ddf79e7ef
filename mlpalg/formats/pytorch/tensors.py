"""The tensors of a PyTorch pickle: strided views of storages that the container holds."""

import io
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mlpalg.errors import FormatError
from mlpalg.formats.bfloat16 import decode_bfloat16
from mlpalg.formats.pickles.arrays import count_elements
from mlpalg.formats.pickles.budget import Budget
from mlpalg.formats.pickles.parser import PERSISTENT_ID, parse_pickle
from mlpalg.formats.pickles.records import Global, Record, describe_value, iterate_records

LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C

_BFLOAT16_STORAGE = "BFloat16Storage"
_STORAGE_DTYPES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    _BFLOAT16_STORAGE: "u2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


def is_tensor(value: Any) -> bool:
    """Test for a tensor, a parameter, or a numpy array in the place of one."""
    if isinstance(value, Record):
        return value.name.startswith(("torch._utils._rebuild_", "torch._tensor._rebuild_", "torch.nn.parameter."))
    return isinstance(value, np.ndarray)


class TensorReader:
    """Materializes tensors on request. Equal views of one storage give the same array object.

    `read_storage` returns the bytes of a storage by its key.
    """

    def __init__(
        self, read_storage: Callable[[str], bytes], budget: Budget, byte_order: Literal["<", ">"] = "<"
    ) -> None:
        self._read_storage, self._budget, self._byte_order = read_storage, budget, byte_order
        self._storages: dict[Any, NDArray[Any]] = {}
        self._views: dict[tuple[Any, ...], NDArray[Any]] = {}

    def read_tensor(self, value: Any) -> NDArray[Any]:
        array = self._resolve_tensor(value)
        self._budget.reserve_bytes(array.nbytes)  # each use is a copy, and a stride of 0 makes a view of any size
        return array

    def _resolve_tensor(self, value: Any) -> NDArray[Any]:
        match value:
            case np.ndarray():
                return np.asarray(value)
            case Record("torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state", (data, *_)):
                return self._resolve_tensor(data)
            case Record("torch.nn.parameter.Parameter", (data, *_)):  # PyTorch 0.4
                return self._resolve_tensor(data)
            case Record("torch._tensor._rebuild_from_type_v2", (Global(name), _, tuple(args), _)):
                return self._resolve_tensor(Record(name, args))
            case Record(
                "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2",
                (storage, int(offset), shape, strides, *rest),
            ) if not any(rest[2:]):  # after requires_grad and the hooks come flags such as lazy negation
                return self._create_view(self._resolve_storage(storage), offset, shape, strides)
            case _:
                raise FormatError(f"it is not a dense tensor of a standard dtype ({describe_value(value)})")

    def _resolve_storage(self, storage: Any) -> NDArray[Any]:
        match storage:
            case Record("torch.storage._load_from_bytes", (bytes(data),)):  # pickle.dump nests a legacy container
                if storage not in self._storages:
                    self._budget.reserve_bytes(len(data))
                    stream = io.BytesIO(data)
                    parse_pickle(stream, self._budget)
                    root, reader = read_legacy_container(stream, self._budget)
                    self._storages[storage] = reader._resolve_storage(root)
                return self._storages[storage]
            case _:
                type_name, key = _parse_storage_id(storage)
                if key not in self._storages:
                    dtype = np.dtype(_STORAGE_DTYPES[type_name])
                    stored = np.frombuffer(self._read_storage(key), dtype.newbyteorder(self._byte_order))
                    elements = stored.astype(dtype, copy=False)
                    self._storages[key] = decode_bfloat16(elements) if type_name == _BFLOAT16_STORAGE else elements
                return self._storages[key]

    def _create_view(self, storage: NDArray[Any], offset: int, shape: Any, strides: Any) -> NDArray[Any]:
        if count_elements(shape) == 0:
            return np.zeros(shape, storage.dtype)
        if not isinstance(strides, tuple) or not all(isinstance(stride, int) and stride >= 0 for stride in strides):
            raise FormatError("its strides are not non-negative integers")
        last_index = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if not 0 <= offset <= last_index < storage.size:
            raise FormatError(f"its offset, shape and strides exceed its storage of {storage.size:,} elements")
        byte_strides = [stride * storage.itemsize for stride in strides]
        view = np.lib.stride_tricks.as_strided(storage[offset:], shape, byte_strides, writeable=False)
        return self._views.setdefault((id(storage), offset, shape, strides), view)


def read_legacy_container(stream: io.BytesIO, budget: Budget) -> tuple[Any, TensorReader]:
    """Read the format of PyTorch before 1.6, from after its magic number: four pickles, then the storages."""
    _version, _system_info, root, keys = (parse_pickle(stream, budget) for _ in range(4))
    storage_ids = [record for record in iterate_records(root) if _is_storage_id(record)]
    type_names = {key: type_name for type_name, key in map(_parse_storage_id, storage_ids)}
    storages = {}
    for key in keys:
        if not isinstance(key, str) or key not in type_names or key in storages:
            raise FormatError("its list of storages does not match its tensors")
        byte_count = int.from_bytes(stream.read(8), "little") * np.dtype(_STORAGE_DTYPES[type_names[key]]).itemsize
        storages[key] = stream.read(byte_count)
        if len(storages[key]) != byte_count:
            raise FormatError(f"it is truncated: a storage has {len(storages[key]):,} of {byte_count:,} bytes")
    return root, TensorReader(storages.__getitem__, budget)


def _is_storage_id(record: Record) -> bool:
    match record:
        case Record(name, (("storage", *_),)):
            return name == PERSISTENT_ID
        case _:
            return False


def _parse_storage_id(storage: Any) -> tuple[str, str]:
    """Return the name of a storage's type, and its key."""
    match storage:
        case Record(
            args=(("storage", Global(name), str(key), _, _) | ("storage", Global(name), str(key), _, _, None),)
        ):
            type_name = name.rpartition(".")[2]
            if type_name not in _STORAGE_DTYPES:
                raise FormatError(f"mlpalg does not read tensors in a {name}")
            return type_name, key
        case _:
            raise FormatError("a tensor does not refer to a whole storage")
