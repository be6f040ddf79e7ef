"""Reading the network and the saved steps that `preprocess` is given."""

import io
import json
import math
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from mlpalg.errors import FormatError, OperandError, prefix_errors
from mlpalg.files import PathLike
from mlpalg.formats.detection import Format, detect_format
from mlpalg.formats.files import load
from mlpalg.formats.pytorch.container import Container, read_container
from mlpalg.formats.pytorch.tensors import is_tensor
from mlpalg.formats.reading import check_expansion, open_seekable, translate_parser_errors
from mlpalg.formats.sklearn.bundle import Bundle, read_bundle
from mlpalg.formats.sklearn.estimators import read_estimator
from mlpalg.formats.sklearn.features import create_raw_features
from mlpalg.formats.sklearn.networks import wrap_network
from mlpalg.formats.sklearn.read import is_sklearn_pickle, read_model
from mlpalg.formats.sklearn.steps import Estimator, Stage, Step
from mlpalg.formats.zip_archive import open_archive, read_member
from mlpalg.model.network import Network


class Transformer(Protocol):
    """A fitted scikit-learn transformer in this process."""

    def transform(self, x: Any, /) -> Any: ...


type StepSource = PathLike | BinaryIO | Transformer


class Model(NamedTuple):
    """A network as an estimator, and the steps that were saved in the same file."""

    estimator: Estimator
    bundle: Bundle
    network: Network | None


def read_model_source(
    source: Network | PathLike, activations: Sequence[str] | None, layers: Sequence[str] | None
) -> Model:
    """Read a network. The steps in the same pickle stay separate, since they may need the other arguments."""
    has_options = activations is not None or layers is not None
    if isinstance(source, Network):
        if has_options:
            raise OperandError("`activations=` and `layers=` need the network as a path")
        return Model(wrap_network(source), Bundle(), source)
    title, bundle = os.fspath(source), Bundle()
    if Path(source).is_file():  # a pipe can be read only once
        with prefix_errors(title), translate_parser_errors(), open_seekable(source) as stream:
            container = read_container(stream, Path(source)) if detect_format(stream) is Format.PICKLE else None
            if container and is_sklearn_pickle(container.root) and not has_options:
                bundle = read_bundle(container.root, title)
                estimator = read_model(bundle)
                _check_step(estimator.step)
                return Model(estimator._replace(step=replace(estimator.step, title=title)), bundle, None)
            if container and isinstance(container.root, dict | list | tuple):
                bundle = _read_steps_bundle(_read_entries(container), title)
    network = load(source, activations=activations, layers=layers, on_ignored=lambda names: None)
    return Model(wrap_network(network), bundle, network)


def read_steps(source: StepSource | Mapping[str, StepSource]) -> Bundle:
    """Read a file of steps, or a mapping from column names, joined by commas, to files of one step."""
    if not isinstance(source, Mapping):
        return _read_step_file(source)
    bundle = Bundle()
    for columns, step_source in source.items():
        step = _get_only_step(_read_step_file(step_source), step_source)
        names = (columns,) if step.input_count == 1 else tuple(name.strip() for name in columns.split(","))
        if step.input_count not in (None, len(names)):
            raise OperandError(f"{step.title} takes {step.input_count} columns, but {columns!r} names {len(names)}")
        bundle.steps.append((None, replace(step, input_names=names, input_count=len(names))))
    return bundle


def read_target(source: StepSource) -> Step:
    """Read a scaler, an encoder, or a list of class names."""
    bundle = _read_step_file(source)
    if not bundle.steps and len(bundle.column_lists) == 1:
        return Step(_get_title(source), Stage.ENCODING, 1, list, classes=bundle.column_lists[0])
    return _get_only_step(bundle, source)


def _get_only_step(bundle: Bundle, source: StepSource) -> Step:
    if len(bundle.steps) != 1:
        raise OperandError(f"{_get_title(source)} holds {len(bundle.steps)} steps, where exactly one is expected")
    return bundle.steps[0][1]


def _get_title(source: StepSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", type(source).__name__)).replace("<stdin>", "standard input")


def _read_step_file(source: Any) -> Bundle:
    title, path = _get_title(source), Path(source) if isinstance(source, str | os.PathLike) else None
    is_file = path is not None or hasattr(source, "read")
    with prefix_errors(title), translate_parser_errors():
        with open_seekable(source if is_file else io.BytesIO(pickle.dumps(source))) as stream:
            bundle = _read_steps_bundle(_parse_step_file(stream, path), title)
        if not bundle.steps and not bundle.column_lists and not bundle.constants:
            raise FormatError("it holds a model, not a step" if bundle.models else "it holds no step, names or numbers")
    return bundle


def _parse_step_file(stream: BinaryIO, path: Path | None) -> Any:
    match path.suffix.lower() if path else None:
        case ".json":
            return json.load(stream)
        case ".npy":
            return _parse_npy(stream.read())
        case ".npz":
            with open_archive(stream) as archive:
                expanded_size = sum(member.file_size for member in archive.infolist())
                check_expansion("the archive", stream.seek(0, os.SEEK_END), expanded_size)
                names = archive.namelist()
                return {name.removesuffix(".npy"): _parse_npy(read_member(archive, name)) for name in names}
        case _ if detect_format(stream) is Format.PICKLE:
            return _read_entries(read_container(stream, path))
        case _:
            raise FormatError("it is not a pickle, joblib, .json, .npy or .npz file, as a step must be")


def _parse_npy(data: bytes) -> Any:
    """Validate the header first: `numpy.load` allocates the declared shape before it finds the data missing."""
    from mlpalg.data.binary.npy import NpyArray

    header = NpyArray(io.BytesIO(data), make_seekable=lambda stream: stream)
    if math.prod(header.shape) * max(header.dtype.itemsize, 1) > len(data):
        raise FormatError(f"it is truncated: it ends inside an array of shape {header.shape}")
    return np.load(io.BytesIO(data))


def _read_steps_bundle(root: Any, title: str) -> Bundle:
    bundle = read_bundle(root, title)
    for record in bundle.models.values():
        read_estimator(record)  # refuses an unsupported step by name
    for _, step in bundle.steps:
        _check_step(step)
    return bundle


def _read_entries(container: Container) -> Any:
    """Return the root without PyTorch's layers, and with the other tensors at its top level as arrays."""
    root, read_tensor = container.root, container.tensor_reader.read_tensor
    if not isinstance(root, dict):
        return read_tensor(root) if is_tensor(root) else root
    entries = {key: value for key, value in root.items() if not _is_layer_entry(key, value)}
    return {key: read_tensor(value) if is_tensor(value) else value for key, value in entries.items()}


def _is_layer_entry(key: Any, value: Any) -> bool:
    """Return whether the entry is a tensor of a layer, such as fc1.bias, or a dict that holds one."""
    entries = value.items() if isinstance(value, dict) else [(key, value)]
    return any("." in str(name) and is_tensor(each) for name, each in entries)


def _check_step(step: Step) -> None:
    """Apply the step once, so that malformed attributes fail while the error can name their file."""
    step.transform(create_raw_features(step.input_count or 1))
