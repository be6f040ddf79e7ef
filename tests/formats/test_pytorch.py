"""PyTorch files without PyTorch, through the command line. tests/conformance compares with the real library."""

import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import mlpalg
from mlpalg.errors import FormatError

STORAGE = np.arange(8, dtype="<f4")


def dump_tensor(offset, shape, strides):
    """Return the pickle opcodes of a view of storage 0."""
    storage_id = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcuda:0\nI8\ntQ"
    layout = b"".join(pickle.dumps(value, 2)[2:-1] for value in (offset, shape, strides))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage_id + layout + b"I00\n}tR"


def write_archive(path, opcodes, byte_order="little"):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data/0", STORAGE.astype(STORAGE.dtype.newbyteorder(byte_order)).tobytes())
        archive.writestr("archive/data.pkl", b"\x80\x02" + opcodes + b".")
        archive.writestr("archive/byteorder", byte_order)
    return path


@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_view_of_a_storage(tmp_path, byte_order):
    path = write_archive(tmp_path / "m.pth", b"}Vfc.weight\n" + dump_tensor(1, (2, 3), (1, 2)) + b"s", byte_order)
    assert mlpalg.load(path, activations=["linear"])(np.eye(3)).tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(("offset", "strides"), [(3, (3, 1)), (-1, (3, 1)), (4, (-3, 1)), (0, (1 << 62, 1))])
def test_view_outside_its_storage_is_refused(tmp_path, offset, strides):
    path = write_archive(tmp_path / "m.pth", b"}Vfc.weight\n" + dump_tensor(offset, (2, 3), strides) + b"s")
    with pytest.raises(FormatError, match=r"tensor 'fc\.weight'.*strides"):
        mlpalg.load(path, activations=["linear"])


def test_torchscript_archive_is_read_as_a_state_dict(tmp_path):
    linear = b"c__torch__.torch.nn.modules.linear\nLinear\n)\x81}Vweight\n" + dump_tensor(2, (1, 2), (2, 1)) + b"sb"
    path = write_archive(tmp_path / "m.pt", b"c__torch__\nNet\n)\x81}Vfc\n" + linear + b"sb")
    network = mlpalg.load(path, activations=["relu"])
    assert (network.layers[1].name, network([[1, 1], [-1, 0]]).tolist()) == ("fc", [[5], [0]])


def test_pickle_without_a_model_is_described(tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps({"W1": np.eye(2), "history": [0.5]}))
    with pytest.raises(FormatError, match="a dict of W1, history"):
        mlpalg.load(tmp_path / "m.pkl")


def test_convert_selects_a_branch_and_writes_it_back(cli, rng):
    shapes = {"pi.0.weight": (3, 2), "pi.2.weight": (1, 3), "vf.weight": (1, 2), "log_std": (1,)}
    tensors = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, "original.safetensors")
    options = ["--layers", "pi", "--activations", "tanh,sigmoid"]
    assert "log_std, vf" in cli("convert", "original.safetensors", *options, "-o", "pi.h5").stderr
    negated = cli("complement", "pi.h5").stdout_bytes
    written = cli("convert", "-", "--like", "original.safetensors", stdin=negated).stdout_bytes
    np.testing.assert_equal(safetensors.numpy.load(written), tensors | {"pi.2.weight": -tensors["pi.2.weight"]})
    assert ".safetensors" in cli("convert", "pi.h5", "--like", "original.safetensors", "-o", "b.h5", code=1).stderr


def test_convert_prints_an_example_and_stores_the_task(cli):
    safetensors.numpy.save_file({"0.weight": np.ones((3, 2)), "2.weight": np.ones((2, 3))}, "m.safetensors")
    assert "--activations relu,linear" in cli("convert", "m.safetensors", "-o", "m.h5", code=1).stderr
    cli("convert", "m.safetensors", "--activations", "relu,linear", "--task", "regression", "-o", "m.h5")
    assert mlpalg.load("m.h5").task == "regression"


def test_public_iris_classifier(shared):
    network = mlpalg.load(shared / "cases/pytorch/pt_zip_state_iris.pth", activations=["relu", "relu", "linear"])
    assert network([[5.1, 3.5, 1.4, 0.2], [5.7, 2.8, 4.1, 1.3], [6.3, 3.3, 6, 2.5]]).argmax(1).tolist() == [0, 1, 2]


def test_public_legacy_file(shared):
    network = mlpalg.load(shared / "cases/pytorch/pt_legacy_state_dqn.pth", activations=["relu", "relu", "linear"])
    assert [layer.output.width for layer in network.layers] == [8, 64, 64, 4]
