"""The inert pickle reader, with the pickle module and joblib as the writers and oracles."""

import bz2
import collections
import io
import os
import pickle
import struct
import subprocess
import sys
import zlib

import joblib
import numpy as np
import pytest

from mlpalg.errors import FormatError
from mlpalg.formats.pickles.compression import is_pickle
from mlpalg.formats.pickles.read import read_pickle
from mlpalg.formats.pickles.records import Global, Record, iterate_records

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def parse_bytes(data):
    return read_pickle(io.BytesIO(data))


def create_arrays():
    matrix = np.arange(6.0).reshape(2, 3)
    return {
        **{dtype: matrix.astype(dtype) for dtype in ("f2", "f4", ">f8", "i1", "u8", "c8", "?", "U4", ">U4", "S3")},
        "fortran": np.asfortranarray(matrix),
        "strided": matrix[:, ::2],
        "permuted": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        "empty": np.zeros((0, 3)),
        "rank 0": np.array(2.5),
        "objects": np.asfortranarray(np.array([["größe", None], [1, 2.5]], object)),
        "strings": np.array(["a", "bc"], np.dtypes.StringDType()),
    }


def assert_arrays_equal(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].shape, actual[name].tolist()) == (array.shape, array.tolist()), name
        assert array.dtype.hasobject or actual[name].dtype == array.dtype.newbyteorder("="), name


class Estimator:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Bunch(dict):
    pass


class Call:
    def __init__(self, function, *args):
        self.function, self.args = function, args

    def __reduce__(self):
        return self.function, self.args


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_values_round_trip(protocol):
    values = {
        "scalars": [None, True, False, -1, 255, 70000, 2**70, 0.1, "größe\n", b"", b"\xff\0", bytearray(b"\xfe")],
        "tuples": [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)],
        "sets": [set(), {1, "a"}, frozenset({2})],
        "mappings": [collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1]), {None: 1, 2.5: 2}],
        "numpy": [np.float32(0.5), np.int64(-3), np.bool_(True), np.str_("ab"), np.str_(""), np.dtype("f4")],
        "slice": slice(1, None),
    }
    assert parse_bytes(pickle.dumps(values, protocol)) == values


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_round_trip(protocol):
    arrays = create_arrays() | {"masked": np.ma.MaskedArray(np.array(["a", 1], object), [True, False])}
    arrays["shared"] = arrays["f4"]
    assert_arrays_equal(parse_bytes(pickle.dumps(arrays, protocol)), arrays)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_objects_become_records(protocol):
    estimator = Estimator(dtype=np.float64, steps=Bunch(first=1))
    estimator.parent = estimator
    record = parse_bytes(pickle.dumps(estimator, protocol))
    assert (record.class_name, record.attributes["dtype"]) == ("Estimator", Global("numpy.float64"))
    assert record.attributes["steps"].dict_items == {"first": 1}
    assert record.attributes["parent"] is record
    assert [found.class_name for found in iterate_records(record)] == ["Estimator", "Bunch"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_name_is_called(tmp_path, protocol):
    record = parse_bytes(pickle.dumps(Call(os.mkdir, str(tmp_path / "created")), protocol))
    assert (record.class_name, record.args) == ("mkdir", (str(tmp_path / "created"),))
    assert not (tmp_path / "created").exists()


def test_no_name_is_imported():
    assert parse_bytes(b"(cthis\ns\n(ithis\nd\n(cthis\nc\nol.")[0] == Global("this.s")
    assert "this" not in sys.modules


@pytest.mark.parametrize("compress", [0, ("zlib", 1), ("zlib", 9), "gzip", "bz2", "xz", "lzma"])
@pytest.mark.parametrize("protocol", [2, 5])
def test_joblib_round_trip(compress, protocol):
    stream = io.BytesIO()
    other_dtypes = [np.zeros(3, "i4,f8"), np.zeros(2, "i4,O"), np.zeros(2, "M8[s]")]
    joblib.dump([other_dtypes, create_arrays()], stream, compress, protocol)
    records, arrays = parse_bytes(stream.getvalue())
    assert is_pickle(io.BytesIO(stream.getvalue()))
    assert all(isinstance(record, Record) for record in records)
    assert_arrays_equal(arrays, create_arrays())


def test_python_2_array_in_old_style_instance():
    data = (
        b"(imodels\nNet\np0\n(dp1\nS'weights'\np2\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\n"
        b"tR(I1\n(L1L\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\x00\\x00\\xc0?'\ntbsb."
    )
    assert is_pickle(io.BytesIO(data))
    assert parse_bytes(data).attributes["weights"].tolist() == [1.5]


def dump_joblib_wrapper(class_name, **attributes):
    state_opcodes = pickle.dumps(attributes, 2)[2:-1]
    return b"\x80\x02csklearn.externals.joblib.numpy_pickle\n%b\n)\x81%bb" % (class_name.encode(), state_opcodes)


def compress_zfile(data):
    return b"ZF" + hex(len(data)).ljust(19).encode() + zlib.compress(data)


def test_joblib_array_without_alignment():
    wrapper = dump_joblib_wrapper("NumpyArrayWrapper", shape=(2,), order="C", dtype=np.dtype("<f4"))
    assert parse_bytes(wrapper + struct.pack("<2f", 1, 2) + b".").tolist() == [1, 2]


@pytest.mark.parametrize("array", [np.asfortranarray([[1.0, 2.0], [3.0, 4.0]]), np.array(["a", None])])
def test_joblib_npy_sidecar(tmp_path, array):
    np.save(tmp_path / "m.pkl_01.npy", array)
    data = dump_joblib_wrapper("NDArrayWrapper", filename="m.pkl_01.npy") + b"."
    assert read_pickle(io.BytesIO(data), tmp_path / "m.pkl").tolist() == array.tolist()


def test_joblib_zfile_with_sidecar(tmp_path):
    *state, array_bytes = np.arange(3.0).__reduce__()[2]
    (tmp_path / "m.pkl_01.npy.z").write_bytes(compress_zfile(array_bytes))
    data = compress_zfile(dump_joblib_wrapper("ZNDArrayWrapper", filename="m.pkl_01.npy.z", state=tuple(state)) + b".")
    assert read_pickle(io.BytesIO(data), tmp_path / "m.pkl").tolist() == [0, 1, 2]


@pytest.mark.parametrize("filename", ["../outside_01.npy", "link_01.npy", "missing_01.npy"])
def test_sidecar_must_be_beside_the_pickle(tmp_path, filename):
    np.save(tmp_path / "outside_01.npy", [1.0])
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link_01.npy").symlink_to(tmp_path / "outside_01.npy")
    data = dump_joblib_wrapper("NDArrayWrapper", filename=filename) + b"."
    with pytest.raises(FormatError, match=r"not named like|no such file"):
        read_pickle(io.BytesIO(data), tmp_path / "model/m.pkl")


@pytest.mark.parametrize("text", [b"color\nred\npink\n", b"x^2,y\n1,2\n", b"(a),b\n1,2\n", bz2.compress(b"a,b\n1,2\n")])
def test_table_is_not_a_pickle(text):
    assert not is_pickle(io.BytesIO(text))


def test_shared_tuples_as_a_key_are_not_hashed():
    (key,) = parse_bytes(b"\x80\x02}N" + b"2\x86" * 100 + b"Ns.")
    assert len(list(iterate_records(key))) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x02N" + b"\x85" * 1000 + b".", "nests objects"),
        (b"\x80\x04\x8e" + (1 << 60).to_bytes(8, "little"), "truncated"),
        (b"\x80\x02N\xffN.", "damaged .at position 3"),
        (pickle.dumps([{"kernel": np.zeros(10**5)}] * 1000), "expands"),
        (dump_joblib_wrapper("NumpyArrayWrapper", shape=(1 << 40,), order="C", dtype=np.dtype("f8")), "the limit"),
        (dump_joblib_wrapper("NumpyArrayWrapper", shape=(1 << 29,), order="C", dtype=np.dtype("f8")), "does not have"),
        (pickle.dumps([Call(bytearray, text, "latin1") for text in ["x" * 10**6] * 1000]), "expands"),
        (zlib.compress(bytes(1 << 27), 1), "decompresses to"),
        (zlib.compress(pickle.dumps(1))[:-2], "truncated"),
        (b"\x80\x02\x82\x01.", "outside the file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_are_enforced(data, message):
    with pytest.raises(FormatError, match=message):
        parse_bytes(data)


def test_mutated_files_parse_or_raise_format_error(tmp_path):
    estimator = Estimator(arrays=create_arrays(), mask=np.ma.MaskedArray([1, 2], [True, False]), labels={1, 2})
    for protocol in (0, 2, 5):
        (tmp_path / f"{protocol}.pkl").write_bytes(pickle.dumps(estimator, protocol))
    for compress in (0, 3):
        joblib.dump(estimator, tmp_path / f"{compress}.joblib", compress)
    subprocess.run([sys.executable, "-m", "tests.formats.fuzz", "300", *sorted(tmp_path.iterdir())], check=True)


def test_dill_arrays_and_builtin_types():
    """dill pickles an array as _create_array(function, args, state, attributes), and a type as _load_type(name)."""
    array = np.arange(6.0).reshape(2, 3)
    arguments = pickle.dumps((*array.__reduce__(), None), 2)[2:-1]
    np.testing.assert_array_equal(read_pickle(io.BytesIO(b"cdill._dill\n_create_array\n" + arguments + b"R.")), array)
    assert read_pickle(io.BytesIO(b"cdill._dill\n_load_type\n(Vslice\ntR(I1\nI3\nNtR.")) == slice(1, 3)
