"""ONNX models. Importing this package requires the `onnx` extra."""

from mlpalg.errors import import_extra

import_extra("onnx", "ONNX")
