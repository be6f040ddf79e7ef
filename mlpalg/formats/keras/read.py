"""Reading Keras files: HDF5 models, `.keras` archives and directories, and weights with or without an architecture."""

import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import h5py

from mlpalg.errors import FormatError, prefix_errors
from mlpalg.formats.keras import hdf5, metadata_group
from mlpalg.formats.reading import MAX_PARAMETERS, MAX_TEXT_BYTES, ReadOptions, check_expansion
from mlpalg.graph.nodes import Node
from mlpalg.hdf5 import open_hdf5
from mlpalg.model.network import Network
from mlpalg.model.output_spec import OutputSpec

_MemberReader = Callable[[str, int], bytes | None]  # of a name and a size limit; None if there is no such member


def read_hdf5(stream: BinaryIO, options: ReadOptions) -> Network:
    """Read an HDF5 file."""
    with open_hdf5(stream, rdcc_nbytes=0) as file:  # each chunk is read once, so a cache would only add a copy
        architecture = hdf5.decode_text(file.attrs.get("model_config", ""))
        if architecture and metadata_group.NAME in file:
            return _read_own_file(file, architecture)
        root = hdf5.get_member(file, "model_weights") if "model_weights" in file else file
        version = file.attrs.get("keras_version")
        if architecture and not options.architecture:
            return _build_network(architecture, root, version, json.loads(file.attrs.get("training_config", "null")))
        return _read_weights_file(root, version, options)


def read_archive(stream: BinaryIO, options: ReadOptions) -> Network:
    """Read a `.keras` archive."""
    from mlpalg.formats import zip_archive

    with zip_archive.open_archive(stream) as archive:
        entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}

        def read_member(name: str, limit: int) -> bytes | None:
            if name not in entries:
                return None
            check_expansion(f"its {name}", entries[name].compress_size, entries[name].file_size)
            _check_member_size(name, entries[name].file_size, limit)
            return zip_archive.read_member(archive, entries[name].filename)

        return _read_members(read_member)


def read_directory(path: Path, options: ReadOptions) -> Network:
    """Read an unzipped `.keras` archive."""

    def read_member(name: str, limit: int) -> bytes | None:
        if not (path / name).is_file():
            return None
        # Any text file would parse as a vocabulary, and be copied into the network.
        if name.startswith("assets/") and not (path / name).resolve().is_relative_to(path.resolve()):
            raise FormatError(f"its {name} is a link to a file outside the directory")
        _check_member_size(name, (path / name).stat().st_size, limit)
        return (path / name).read_bytes()

    return _read_members(read_member)


def _check_member_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise FormatError(f"its {name} has {size:,} bytes; the limit is {limit:,}")


def _read_members(read_member: _MemberReader) -> Network:
    def read_text(name: str) -> str | None:
        contents = read_member(name, MAX_TEXT_BYTES)
        return None if contents is None else contents.decode()

    architecture, contents = read_text("config.json"), read_member("model.weights.h5", 4 * MAX_PARAMETERS)
    if architecture is None or contents is None:
        raise FormatError("it lacks the config.json or the model.weights.h5 of a Keras model")
    version = json.loads(read_text("metadata.json") or "{}").get("keras_version")
    with open_hdf5(io.BytesIO(contents)) as file:
        if metadata_group.NAME in file:
            return _read_own_file(file, architecture)
        return _build_network(architecture, file, version, read_asset=read_text)


def _read_own_file(file: h5py.File, architecture: str) -> Network:
    def build_version_1_graph() -> Node:
        return _build_network(architecture, hdf5.get_member(file, "model_weights"), "2").output

    return metadata_group.read_network(file, architecture, build_version_1_graph)


def _build_network(
    architecture: str,
    root: h5py.Group,
    version: str | bytes | None,
    training_config: Any = None,
    read_asset: Callable[[str], str | None] = lambda name: None,
) -> Network:
    from mlpalg.formats.keras import config, heads, topology, weights  # not needed for mlpalg's own files

    entry = json.loads(architecture)
    if isinstance(entry, str):  # json.dump(model.to_json()) encodes twice
        entry = json.loads(entry)
    # Only Keras 3 writes `batch_shape`, and only its weights files and architectures can omit the version.
    is_keras_3 = re.search(r'"batch_shape\\?":', architecture)
    version = entry.get("keras_version") or ("3" if is_keras_3 else version or "2")
    model = config.parse_layer(entry, int(hdf5.decode_text(version).partition(".")[0]))
    topology.check_layers(model)
    weights.assign_weights(model, root)
    weights.assign_vocabularies(model, read_asset)
    trace = topology.trace_model(model)
    loss = (training_config or entry.get("compile_config") or {}).get("loss")
    output_spec = OutputSpec(heads.infer_heads(trace.outputs, loss), trace.has_keyed_outputs)
    return Network(trace.node, trace.schema, output_spec)


def _read_weights_file(root: h5py.Group, version: str | bytes | None, options: ReadOptions) -> Network:
    from mlpalg.formats.keras import weights

    if not weights.has_weights(root):
        raise FormatError("it is an HDF5 file, but holds no Keras model or weights")
    path = options.architecture or (None if options.activations else _find_architecture(options.path))
    if path is None:
        return Network(_build_bare_chain(root, options))
    with prefix_errors(f"with the architecture {path}"):
        if not path.is_file():
            raise FormatError("there is no such file")
        return _build_network(path.read_text(encoding="utf-8-sig"), root, version)


def _find_architecture(weights_path: Path | None) -> Path | None:
    """Return the JSON file of the same stem in the directory of a weights file, if there is one."""
    if weights_path is None:
        return None
    stems = (weights_path.stem, weights_path.stem.removesuffix(".weights").removesuffix("_weights"))
    return next(filter(Path.is_file, (weights_path.with_name(f"{stem}.json") for stem in stems)), None)


def _build_bare_chain(root: h5py.Group, options: ReadOptions) -> Node:
    from mlpalg.formats import bare
    from mlpalg.formats.keras import weights

    stored, is_ordered = weights.read_bare_weights(root)
    try:
        for name, arrays in stored.items():
            if [array.ndim for array in arrays] not in ([2], [2, 1]):
                raise FormatError(f"layer {name!r} is not a Dense layer, so the weights alone are not enough.")
        layers = {name: bare.Linear(*arrays) for name, arrays in stored.items()}
        return bare.build_chain_from_weights(layers, options, is_ordered)
    except FormatError as error:
        raise FormatError(f"{error}\nIf you have the model's JSON, give it as `architecture=`.") from error
