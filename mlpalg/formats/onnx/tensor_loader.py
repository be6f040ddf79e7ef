"""Decoding the tensors that a model stores, in its own file or as external data."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from mlpalg.errors import FormatError
from mlpalg.formats.reading import check_size

Array = NDArray[Any]


class TensorLoader:
    """Decodes the tensors of the model at `path`, which is None for a stream."""

    def __init__(self, path: Path | None, file_size: int) -> None:
        self._path = path
        self._external_sizes: dict[str, int] = {}
        self._file_size = file_size

    @property
    def byte_count(self) -> int:
        """The size of the model file plus that of the external data files read so far."""
        return self._file_size + sum(self._external_sizes.values())

    def load_array(self, tensor: onnx.TensorProto) -> Array:
        array = self._decode_tensor(tensor)
        return array.astype(np.float32) if tensor.data_type == onnx.TensorProto.BFLOAT16 else array

    def _decode_tensor(self, tensor: onnx.TensorProto) -> Array:
        subject = f"tensor {tensor.name!r}"
        check_size(subject, tensor.dims)
        try:
            if not onnx.external_data_helper.uses_external_data(tensor):
                return onnx.numpy_helper.to_array(tensor)
            if self._path is None:
                raise FormatError(f"{subject} is external data, so pass the model by its path, not as a stream")
            # onnx refuses a location outside the directory, and a range outside the file.
            array = onnx.numpy_helper.to_array(tensor, str(self._path.parent))
        except (onnx.checker.ValidationError, LookupError, OSError, TypeError, ValueError) as error:
            cause = " ".join(str(error).partition(" Failed to reshape")[0].split())
            raise FormatError(f"cannot read {subject}: {cause}") from error
        status = (self._path.parent / onnx.external_data_helper.ExternalDataInfo(tensor).location).stat()
        self._external_sizes[f"{status.st_dev}:{status.st_ino}"] = status.st_size
        return array
