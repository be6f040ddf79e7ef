"""A pickled Keras model, which is a `.keras` archive as the argument of a call."""

import io
from typing import Any

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.records import Record
from mlpalg.formats.reading import ReadOptions
from mlpalg.model.network import Network


def find_keras_archive(value: Any) -> bytes | None:
    """Return the saved model that the value holds, if it is a pickled Keras model."""
    match value:
        case Record(args=(Record(args=(_, "_unpickle_model")), (Record(state=(bytes(archive), *_)),))):  # Keras 3
            return archive
        case Record(args=(archive,)) if value.class_name == "deserialize_model_from_bytecode":  # Keras 2
            return memoryview(archive).tobytes()
        case _:
            return None


def read_keras_archive(archive: bytes) -> Network:
    from mlpalg.formats.keras.read import read_archive  # imports h5py, which other pickles do not need

    if not archive.startswith(b"PK"):
        raise FormatError("it is a pickled TensorFlow SavedModel. Load it in Keras, and call model.save('model.h5').")
    return read_archive(io.BytesIO(archive), ReadOptions())
