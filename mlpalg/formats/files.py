"""Loading and saving networks. The contents of a file select its reader, and the suffix selects its writer."""

import os
import pkgutil
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from mlpalg.errors import FormatError, format_list, prefix_errors
from mlpalg.files import PathLike, open_atomic
from mlpalg.formats.detection import Format, detect_format
from mlpalg.formats.file_kinds import check_destination
from mlpalg.formats.reading import ReadOptions, open_seekable, translate_parser_errors
from mlpalg.model.network import Network

# Readers and writers are named as module:function in `mlpalg.formats`, and imported on first use.
_DIRECTORY_READER = "keras.read:read_directory"
_WRITERS = {
    ".h5": "keras.write:encode_hdf5",
    ".hdf5": "keras.write:encode_hdf5",
    ".keras": "keras.archive:encode_archive",
    ".onnx": "onnx.write:encode_onnx",
    ".safetensors": "safetensors:encode_safetensors",
}
_LIKE_WRITER = "pytorch.like:encode_like"
_C_WRITER = "c.write:save_c"  # writes two files itself
_DEFAULT_SUFFIX = ".h5"
_C_SUFFIX = ".c"
_LIKE_SUFFIX = ".safetensors"
# Endings that name no format: a temporary-file marker, a version or process number, or a whole name from mktemp.
_NON_FORMAT_ENDING = re.compile(r"(\.(te?mp\d*|part|partial|new|old|bak|v?\d+)|~)+$|^tmp\.[a-z0-9]{10}$")


def load(
    source: PathLike | BinaryIO,
    *,
    architecture: PathLike | None = None,
    activations: Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    on_ignored: Callable[[Sequence[str]], None] | None = None,
) -> Network:
    """Read a network from a path or a binary stream: Keras, ONNX, safetensors, PyTorch or scikit-learn.

    Bare weights also need a Keras `architecture` JSON, or `activations` with one entry for each layer. `layers` names
    the layers from input to output, to select one branch or to resolve an ambiguous order. `on_ignored` receives the
    names of the tensors that the network does not use, if there are any. Without it, a preprocessing step that would be
    left out is an error. So is an option without effect.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    origin = str(path) if path else str(getattr(source, "name", "the stream")).replace("<stdin>", "standard input")
    options = ReadOptions(path, None if architecture is None else Path(architecture), activations, layers)
    with prefix_errors(origin), translate_parser_errors():
        network = _read_directory(path, options) if path and path.is_dir() else _read_file(source, options)
        options.check_all_used()
        if options.ignored_steps and on_ignored is None:
            raise FormatError(
                f"it holds a {options.ignored_steps[0]} beside the network. "
                "Apply that with `preprocess()`, or take the network alone with `convert()`"
            )
    if on_ignored and options.ignored_tensors:
        on_ignored(options.ignored_tensors)
    return replace(network, origin=origin, expression=network.expression or (path.name if path else None))


def save(
    network: Network,
    target: PathLike | BinaryIO,
    *,
    like: PathLike | None = None,
    name: str | None = None,
    int8: bool = False,
) -> None:
    """Write a network in the format that the suffix of `target` names. A stream gets Keras HDF5.

    With `like`, the path of a PyTorch or safetensors model, write safetensors under the keys of that model's state
    dict. For C, `name` is the prefix of the symbols, and `int8` quantizes the kernels. A file is replaced atomically,
    and only if it is a network.
    """
    if not isinstance(network, Network):
        raise TypeError(f"save(network, target) expects a Network first, not {type(network).__name__}")
    suffix = _DEFAULT_SUFFIX if like is None else _LIKE_SUFFIX
    if not isinstance(target, str | os.PathLike):
        _check_write_options(suffix, like, name, int8)
        _write_all(target, _encode_network(network, suffix, like))
        return
    with prefix_errors(f"cannot write {os.fspath(target)}"):
        suffix = get_format_suffix(target, suffix)
        _check_write_options(suffix, like, name, int8)
        check_destination(target, "network")
        contents = None if suffix == _C_SUFFIX else _encode_network(network, suffix, like)
    if contents is None:
        _import_function(_C_WRITER)(network, Path(target), name, int8)
        return
    with open_atomic(target) as stream:
        _write_all(stream, contents)


def get_format_suffix(target: PathLike, default: str = _DEFAULT_SUFFIX) -> str:
    """Return the suffix that selects the writer for `target`. Raise FormatError if it has no writer.

    >>> [get_format_suffix(name) for name in ("model.onnx.tmp", "model-0.5", "/dev/stdout")]
    ['.onnx', '.h5', '.h5']
    """
    suffix = Path(_NON_FORMAT_ENDING.sub("", Path(target).name.lower())).suffix or default
    supported_suffixes = [*_WRITERS, _C_SUFFIX]
    if suffix not in supported_suffixes:
        raise FormatError(f"mlpalg does not write networks as {suffix}. Use one of {format_list(supported_suffixes)}.")
    if suffix == _C_SUFFIX and Path(target).suffix != _C_SUFFIX:
        raise FormatError(f"the name of a C file must end in {_C_SUFFIX}, because its header is named after it")
    return suffix


def _check_write_options(suffix: str, like: PathLike | None, name: str | None, int8: bool) -> None:
    if like is not None and suffix != _LIKE_SUFFIX:
        raise FormatError(f"`like=` writes {_LIKE_SUFFIX}, not {suffix}")
    if (name is not None or int8) and suffix != _C_SUFFIX:
        raise FormatError(f"`{'int8' if int8 else 'name'}=` has an effect only on {_C_SUFFIX} output, not on {suffix}")


def _read_directory(path: Path, options: ReadOptions) -> Network:
    if (path / "saved_model.pb").exists():
        raise FormatError("it is a TensorFlow SavedModel. Load it in Keras, and call model.save('model.h5').")
    if not (path / "config.json").exists():
        raise FormatError("it is a directory without the config.json of an unzipped .keras archive")
    read: Callable[[Path, ReadOptions], Network] = _import_function(_DIRECTORY_READER)
    return read(path, options)


def _read_file(source: PathLike | BinaryIO, options: ReadOptions) -> Network:
    if getattr(source, "name", None) == "<stdin>":
        _import_function(Format.HDF5.value)  # a pipe nearly always carries HDF5: import while its writer still runs
    with open_seekable(source) as stream:
        file_format = detect_format(stream)
        if file_format is None:
            raise FormatError(_describe_unknown_file(stream.read(256), is_stream=options.path is None))
        read: Callable[[BinaryIO, ReadOptions], Network] = _import_function(file_format.value)
        return read(stream, options)


def _describe_unknown_file(header: bytes, is_stream: bool) -> str:
    if not header:
        return "it is empty" + (". Did the command before it in the pipe fail?" if is_stream else "")
    if header.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the model itself. Fetch that with 'git lfs pull'."
    if b"class_name" in header:
        return "it is a Keras architecture without weights. Read the weights file, and give this as `architecture=`."
    return "it is not a network in a format that mlpalg reads: Keras, ONNX, safetensors, PyTorch or scikit-learn"


def _encode_network(network: Network, suffix: str, like: PathLike | None) -> memoryview:
    if like is None:
        return memoryview(_import_function(_WRITERS[suffix])(network))
    return memoryview(_import_function(_LIKE_WRITER)(network, like))


def _import_function(name: str) -> Any:
    return pkgutil.resolve_name(f"mlpalg.formats.{name}")


def _write_all(stream: BinaryIO, contents: memoryview) -> None:
    while contents:  # an unbuffered stream may accept only a prefix
        contents = contents[stream.write(contents) :]
    stream.flush()
