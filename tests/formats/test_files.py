import gzip
import os
import pickle
import stat
import zipfile
import zlib

import h5py
import numpy as np
import pytest

import mlpalg
from mlpalg import FormatError, MlpalgError
from mlpalg.files import open_atomic
from mlpalg.formats.detection import is_network_file
from tests.nets import sample_network


@pytest.mark.parametrize("suffix", [".h5", ".onnx", ".safetensors"])
def test_format_is_detected_from_contents(tmp_path, rng, suffix):
    network = sample_network(rng, hidden="relu")
    mlpalg.save(network, tmp_path / f"m{suffix}")
    loaded = mlpalg.load((tmp_path / f"m{suffix}").rename(tmp_path / "m.pt"))
    assert (loaded.output, loaded.expression) == (network.output, "m.pt")


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("wrapping", ["plain", "old", "zlib", "gzip", "torch"])
def test_pickle_is_never_executed(tmp_path, wrapping):
    path = tmp_path / ("m.joblib" if wrapping in ("old", "gzip") else "m.h5")
    contents = pickle.dumps(Payload(tmp_path / "ran"), 0 if wrapping == "old" else 4)
    path.write_bytes({"zlib": zlib.compress, "gzip": gzip.compress}.get(wrapping, bytes)(contents))
    if wrapping == "torch":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", contents)
    with pytest.raises(FormatError, match="pickle"):
        mlpalg.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"x,y\n1,2\n", "not a network"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"class_name": "Sequential"}', "`architecture=`"),
        (b"\x89HDF\r\n\x1a\n", "damaged"),
        (b"PK\x03\x04", "damaged"),
        (None, "No such file"),
    ],
)
def test_other_files_are_diagnosed(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "m.h5").write_bytes(contents)
    with pytest.raises(FormatError, match=f"m.h5: .*{message}"):
        mlpalg.load(tmp_path / "m.h5")


def test_hdf5_table_is_not_a_network(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = [[1.0]]
    with pytest.raises(FormatError, match="holds no Keras model"):
        mlpalg.load(tmp_path / "data.h5")


@pytest.mark.parametrize("name", ["m.mlmodel", "m.nnet", "m.TFLITE", "m.pt", "m.7z", "m.h5.gz", "m.pb.tmp", "tmp.mat"])
def test_suffix_without_writer_is_refused(tmp_path, rng, name):
    with pytest.raises(FormatError, match="does not write networks as"):
        mlpalg.save(sample_network(rng), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("m", ".h5"),
        ("m.hdf5", ".h5"),
        ("m.h5.tmp", ".h5"),
        ("m.tmp", ".h5"),
        ("m-0.25", ".h5"),
        ("tmp.x8Fq2LmZ0a", ".h5"),
        ("m.onnx.tmp.4711", ".onnx"),
        ("m.h5.ONNX", ".onnx"),
    ],
)
def test_temporary_name_gets_the_format_of_the_final_name(tmp_path, rng, name, suffix):
    network = sample_network(rng)
    mlpalg.save(network, tmp_path / name)
    mlpalg.save(network, tmp_path / f"expected{suffix}")
    assert (tmp_path / name).read_bytes() == (tmp_path / f"expected{suffix}").read_bytes()


@pytest.mark.parametrize("suffix", [".h5", ".onnx", ".safetensors"])
@pytest.mark.parametrize("option", [{"layers": ["0"]}, {"activations": ["relu"]}, {"architecture": "m.json"}])
def test_option_without_effect_is_refused(tmp_path, rng, suffix, option):
    mlpalg.save(sample_network(rng), tmp_path / f"m{suffix}")
    with pytest.raises(FormatError, match=f"`{next(iter(option))}=` would have no effect"):
        mlpalg.load(tmp_path / f"m{suffix}", **option)


@pytest.mark.parametrize("user_block_size", [512, 4096])
def test_hdf5_with_user_block_is_read(tmp_path, rng, user_block_size):
    network = sample_network(rng)
    mlpalg.save(network, tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as source, h5py.File(tmp_path / "b", "w", userblock_size=user_block_size) as copy:
        copy.attrs.update(source.attrs)
        for name in source:
            source.copy(name, copy)
    assert mlpalg.load(tmp_path / "b").output == network.output


@pytest.mark.parametrize(
    ("name", "options"),
    [("m.h5", {"int8": True}), ("m.onnx", {"name": "m"}), ("m.c", {"like": "m.pth"}), ("m.c.tmp", {})],
)
def test_write_option_for_another_format_is_refused(tmp_path, rng, name, options):
    with pytest.raises(FormatError, match=r"\.c\b"):
        mlpalg.save(sample_network(rng), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_convert_writes_quantized_c(cli, tmp_path, rng):
    mlpalg.save(sample_network(rng), "m.h5")
    assert "synthetic rows" in cli("convert", "m.h5", "--int8", "--name", "sensor", "-o", "m.c").stderr
    assert "sensor_predict" in (tmp_path / "m.h").read_text()
    quantized_source = (tmp_path / "m.c").read_text()
    cli("convert", "m.h5", "--name", "sensor", "-o", "m.c")
    assert (tmp_path / "m.c").read_text() != quantized_source


def test_save_does_not_replace_a_table(tmp_path, rng):
    (tmp_path / "table").write_text("x,y\n1,2\n")
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["x"] = [[1.0]]
    for path in tmp_path.iterdir():
        with pytest.raises(MlpalgError, match="is a table, not a network"):
            mlpalg.save(sample_network(rng), path)


def test_network_files_are_distinguished_from_tables(tmp_path, rng):
    network_names = {"m.h5", "m.onnx", "m.safetensors"}
    for name in network_names:
        mlpalg.save(sample_network(rng), tmp_path / name)
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["x"] = [[1.0]]
    np.savez(tmp_path / "table.npz", x=[[1.0]])
    (tmp_path / "table.csv").write_text("color,x\nred,1\n")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"color,x\nred,1\n"))
    os.mkfifo(tmp_path / "pipe")
    assert {path.name for path in [*tmp_path.iterdir(), tmp_path / "missing"] if is_network_file(path)} == network_names


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_failed_write_preserves_the_existing_file(tmp_path, failure):
    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises((KeyboardInterrupt, MlpalgError)), open_atomic(tmp_path / "out") as stream:
        stream.write(b"new")
        raise failure
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old"}


def test_atomic_write_preserves_permissions_and_symlinks(tmp_path):
    (tmp_path / "ordinary").touch()
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    for name in ("new", "link"):
        with open_atomic(tmp_path / name) as stream:
            stream.write(b"new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    assert (tmp_path / "link").is_symlink()
    assert (stat.S_IMODE((tmp_path / "private").stat().st_mode), (tmp_path / "private").read_bytes()) == (0o600, b"new")


def test_named_pipe_is_written_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with open_atomic(tmp_path / "pipe") as stream:
        stream.write(b"new")
    assert (os.read(reader, 9), (tmp_path / "pipe").is_fifo()) == (b"new", True)
    os.close(reader)
