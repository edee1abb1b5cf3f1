import base64
import json

import numpy as np
import pytest

from opverify.errors import InvalidCase, LimitExceeded
from opverify.tensors import literal
from opverify.tensors.dtypes import DTYPES


def read(value):
    reader = literal.Reader()
    array = reader.read(value, "x", lambda values: DTYPES["float32"])
    reader.draw()
    return array


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2, np.float32(2)),
        ([], np.zeros(0, np.float32)),
        ([[], []], np.zeros((2, 0), np.float32)),
        ([[1, 2.5], [True, "4"]], np.float32([[1, 2.5], [1, 4]])),
        (["NaN", "-Infinity", "inf", float("nan")], np.float32([np.nan, -np.inf, np.inf, np.nan])),
        ({"dtype": "FP16", "shape": [2, 1], "data": [1, 2]}, np.float16([[1], [2]])),
        ({"dtype": "torch.int8", "data": [[1.0, -128]]}, np.int8([[1, -128]])),
        ({"dtype": "uint64", "data": [2**64 - 1, 0]}, np.uint64([2**64 - 1, 0])),
        ({"dtype": "int64", "data": [2**53 + 1, -1]}, np.int64([2**53 + 1, -1])),
        ({"dtype": "bool", "data": [1, 0]}, np.array([True, False])),
        ({"shape": [], "data": [3]}, np.float32(3)),
        ({"shape": [0, 3], "data": []}, np.zeros((0, 3), np.float32)),
        ({"shape": [40], "base64": base64.encodebytes(bytes(160)).decode()}, np.zeros(40, np.float32)),
        ({"dtype": "bool", "shape": [2], "base64": "AAc="}, np.array([False, True])),
        (np.arange(6, dtype=">f8").reshape(2, 3).T, np.arange(6.0).reshape(2, 3).T),
    ],
)
def test_reads(value, expected):
    array = read(value)
    np.testing.assert_array_equal(array, expected, strict=True)
    assert isinstance(array, np.ndarray)
    assert array.flags.c_contiguous


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1, 2], [3]], r"\[0\] is a list of 2, but \[1\] is a list of 1"),
        ([[1, [2]]], r"\[0, 1\] is a list of 1"),
        ([1, None], r"null at \[1\]"),
        ([1, "1,5"], "'1,5' at"),
        ([{}], "{} at"),
        ([10**400], "too large"),
        ([1e39], "float32 cannot hold"),
        ({"dtype": "float8_e4m3fn", "data": ["Infinity"]}, "cannot hold"),
        ({"dtype": "int8", "data": [128]}, "int8 cannot hold"),
        ({"dtype": "uint64", "data": [-1]}, "cannot hold"),
        ({"dtype": "int32", "data": [1.5]}, "cannot hold"),
        ({"dtype": "bool", "data": [2]}, "cannot hold"),
        ({"dtype": "flaot32", "data": [1]}, "did you mean 'float32'"),
        ({"shape": [3], "data": [1, 2]}, "needs 3"),
        ({"shape": [2, 3], "data": [[1, 2], [3, 4], [5, 6]]}, r"shape \[3, 2\]"),
        ({"shape": [1], "data": [1], "base64": ""}, "data and base64"),
        ({"shape": [1]}, "no values"),
        ({"base64": "AAAAAA=="}, "x.shape"),
        ({"shape": [1], "base64": "AA$AAA=="}, "x.base64"),
        ({"shape": [2], "base64": "AAAAAA=="}, "needs 8"),
        ({"shape": [1], "random": {"low": 1}}, "x.random.low"),
        ({"shape": [1], "random": {"distribution": "uniform", "low": 2}}, "low first"),
        (np.array([1j]), "complex128"),
    ],
)
def test_refuses(value, words):
    with pytest.raises(InvalidCase, match=words):
        read(value)


@pytest.mark.parametrize("shape", [[10**6, 10**6], [0, 10**12], [10**400]])
def test_a_huge_shape_is_refused(shape):
    with pytest.raises(LimitExceeded):
        read({"shape": shape, "random": {}})


def test_random_values_are_numpys_across_blocks():
    size = 2**20 + 5
    drawn = read({"shape": [size], "random": {"distribution": "Normal", "seed": 3, "mean": 1, "std": 2}})
    np.testing.assert_array_equal(drawn, np.random.default_rng(3).normal(1, 2, size).astype(np.float32))


def test_uniform_integers_cover_their_range():
    tensor = {"dtype": "int8", "shape": [9000], "random": {"distribution": "uniform"}}
    assert len(np.unique(read(tensor))) == 256
    tensor["random"] |= {"low": -1, "high": 2}
    assert np.unique(read(tensor)).tolist() == [-1, 0, 1]


@pytest.mark.parametrize("listed", [0, 100])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_what_is_written_is_strict_json_and_reads_back(dtype, listed, monkeypatch):
    monkeypatch.setattr(literal, "MAX_LISTED", listed)
    values = [[0, 1, 100, 7]] if dtype.kind in "iub" else [[-0.1, np.nan, np.inf, -np.inf]]
    array = np.array(values).astype(dtype)
    again = read(json.loads(json.dumps(literal.write(array), allow_nan=False)))
    assert again.dtype == dtype
    np.testing.assert_array_equal(again.astype(float), array.astype(float), strict=True)
