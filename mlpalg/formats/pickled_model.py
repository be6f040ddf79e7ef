"""Dispatch of a pickle to the reader of the framework that wrote it."""

from typing import BinaryIO

from mlpalg.errors import FormatError
from mlpalg.formats.pickled_keras import find_keras_archive, read_keras_archive
from mlpalg.formats.pickles.records import iterate_records
from mlpalg.formats.pytorch import read as pytorch_reader
from mlpalg.formats.pytorch.container import read_container
from mlpalg.formats.reading import ReadOptions
from mlpalg.formats.sklearn import read as sklearn_reader
from mlpalg.formats.sklearn.attributes import get_class_name
from mlpalg.model.network import Network


def read(stream: BinaryIO, options: ReadOptions) -> Network:
    container = read_container(stream, options.path)
    if archive := find_keras_archive(container.root):
        return read_keras_archive(archive)
    if sklearn_reader.is_sklearn_pickle(container.root):
        return sklearn_reader.read_network(container.root, options)
    options.ignored_steps += filter(None, map(get_class_name, iterate_records(container.root)))
    try:
        return pytorch_reader.read_network(container, options)
    except FormatError as error:
        if options.ignored_steps:
            advice = f"To apply its {options.ignored_steps[0]} too, give those arguments to `preprocess()`"
            error.args = (f"{error}\n{advice}",)
        raise
