"""The .params and symbol formats. MXNet 1.9.1 wrote the fixtures, from the arrays and the model that are built here."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import symrt as mx

FIXTURES = Path(__file__).parent / "fixtures"
MATRIX = np.array([[0, 2, 0], [0, 0, 0], [3, 0, -1]])


def fixture_arrays():
    return {
        "dense": mx.nd.array(MATRIX),
        "ids": mx.nd.array([2**40 + 1, -1], dtype="int64"),
        "csr": mx.nd.array(MATRIX, dtype="float64").tostype("csr"),
        "row_sparse": mx.nd.array(MATRIX, dtype="float16").tostype("row_sparse"),
        "empty csr": mx.nd.sparse.zeros("csr", (3, 3)),
        "empty row_sparse": mx.nd.sparse.zeros("row_sparse", (3, 3)),
        "größe": mx.nd.array([7], dtype="uint8"),
    }


def fixture_model():
    sym = mx.sym
    with mx.name.NameManager():
        weight = sym.var("w", shape=(3, 2), stype="row_sparse", lr_mult=0.5, init=mx.init.Normal(0.1))
        hidden = sym.BatchNorm(sym.dot(sym.var("x", stype="csr"), weight), fix_gamma=False, name='norm "ü"')
        left, right = sym.split(hidden, num_outputs=2)
        return sym.Group([sym.concat(right, left) * 2, sym.LinearRegressionOutput(left, name="out")])


def test_arrays_are_written_as_mxnet_writes_them(tmp_path):
    mx.nd.save(tmp_path / "saved", fixture_arrays())
    assert (tmp_path / "saved").read_bytes() == (FIXTURES / "arrays.params").read_bytes()


def test_arrays_that_mxnet_wrote_are_read():
    path, want = FIXTURES / "arrays.params", fixture_arrays()
    for loaded in (mx.nd.load(path), mx.nd.load(str(path)), mx.nd.load_frombuffer(path.read_bytes())):
        assert list(loaded) == list(want)
        for name, array in loaded.items():
            assert array.stype == want[name].stype
            assert_array_equal(array.asnumpy(), want[name].asnumpy(), strict=True)
    loaded["dense"][:] = 1  # what is loaded can be written to


def test_a_file_from_numpy_shape_mode():
    matrix, scalar = mx.nd.load(FIXTURES / "numpy-shapes.params")
    assert_array_equal(matrix, MATRIX)
    assert (scalar.shape, scalar.asscalar()) == ((1,), 3)


@pytest.mark.parametrize("start", [struct.pack("<Ii2q", 0xF993FAC8, 2, 1, 2), struct.pack("<3I", 2, 1, 2)])
def test_files_from_before_sparse_storage_and_from_a_gpu_that_is_not_here(start):
    content = struct.pack("<3Q", 0x112, 0, 1) + start + struct.pack("<3i2fQ", 2, 999, 0, 1.5, -2, 0)
    (array,) = mx.nd.load_frombuffer(content)
    assert array.context == mx.cpu()
    assert_array_equal(array, [[1.5, -2]])


def test_any_array_can_be_saved_and_keeps_its_dtype(tmp_path):
    given = [np.array([2**40]), np.zeros((0, 3), "f"), np.array([True]), MATRIX.T[::2], sp.coo_array(MATRIX / 3)]
    mx.nd.save(tmp_path / "saved", given)
    for got, want in zip(mx.nd.load(tmp_path / "saved"), given, strict=True):
        assert_array_equal(got.asnumpy(), want.toarray() if sp.issparse(want) else want, strict=True)


def test_a_huge_sparse_table_costs_only_its_rows(tmp_path):
    mx.nd.save(tmp_path / "saved", mx.nd.sparse.row_sparse_array(([[1, 2]], [2**50]), shape=(2**51, 2)))
    assert mx.nd.load(tmp_path / "saved")[0].indices.asscalar() == 2**50


MALFORMED = mx.nd.sparse.row_sparse_array(([[1]], [5]), shape=(2, 1))


@pytest.mark.parametrize(
    "data", ["text", [1], {1: MATRIX}, {"\ud800": MATRIX}, [mx.nd.ones(1), MALFORMED]], ids=range(5)
)
def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, data):
    (tmp_path / "saved").write_text("old")
    with pytest.raises(mx.MXNetError):
        mx.nd.save(tmp_path / "saved", data)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("load", [mx.nd.load, mx.sym.load])
def test_a_file_that_cannot_be_read(tmp_path, load):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(mx.MXNetError, match=f"cannot read .*{path.name}") as caught:
            load(path)
        assert isinstance(caught.value, OSError)
    with pytest.raises(mx.MXNetError, match="not a file name"):
        load(3)


def test_a_symbol_is_written_as_mxnet_writes_it(tmp_path):
    want = (FIXTURES / "model-symbol.json").read_bytes()
    mx.sym.load(FIXTURES / "model-symbol.json").save(tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == want
    fixture_model().save(tmp_path / "saved")
    versions = b'{\n    "mxnet_version": ["int", 10901], \n    "symrt_version": ["int", 2]\n  }'
    assert (tmp_path / "saved").read_bytes() == want.replace(b'{"mxnet_version": ["int", 10901]}', versions)


def test_a_loaded_symbol_keeps_its_declarations():
    net = mx.sym.load(FIXTURES / "model-symbol.json")
    assert net.infer_shape(x=(4, 3))[1:] == ([(4, 2), (4, 1)], [(2,), (2,)])
    assert net.infer_storage_type()[0][:2] == ["csr", "row_sparse"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_symbol_file_that_an_editor_saved(tmp_path, encoding):
    text = fixture_model().tojson()
    (tmp_path / "saved").write_text(text, encoding, newline="\r\n")
    assert mx.sym.load(tmp_path / "saved").tojson() == text


def test_a_symbol_file_from_an_older_mxnet():
    variables = [{"op": "null", "name": name, "attr": {"lr_mult": "2"}, "inputs": []} for name in "xw"]
    layer = {"op": "FullyConnected", "name": "fc", "param": {"num_hidden": "2L", "no_bias": "1"}}
    document = {"nodes": [*variables, layer | {"inputs": [[0, 0], [1, 0]]}], "heads": [[2, 0]]}
    net = mx.sym.load_json(json.dumps(document))
    assert net.infer_shape(x=(1, 3))[0] == [(1, 3), (2, 3)] and net.attr_dict()["w"]["__lr_mult__"] == "2"


@pytest.mark.parametrize("name", ['"}], \\', "line\nbreak\0", "\u2028\U0001f600", "\ud800"])
def test_names_stay_text(tmp_path, name):
    mx.sym.var(name, attr={name: name}).save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved").read_bytes())["nodes"][0]["name"] == name
    assert mx.sym.load(tmp_path / "saved").attr_dict() == {name: {name: name}}
