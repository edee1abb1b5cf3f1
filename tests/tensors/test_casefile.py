import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from opverify.errors import InvalidCase
from opverify.tensors import casefile
from opverify.tensors.dtypes import DTYPES


def file_of(header, data=b""):
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_survives_without_a_copy(shape):
    values = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    arrays = {name: values.astype(dtype) for name, dtype in reversed(DTYPES.items())}
    content = casefile.write({"note": "é"}, arrays)
    metadata, read = casefile.read(content)
    assert metadata == {"note": "é"}
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
        assert not array.size or np.shares_memory(read[name], np.frombuffer(content, np.uint8))


def test_the_safetensors_library_agrees_in_both_directions():
    arrays = {"a": np.arange(3, dtype=np.int8), "b": np.eye(2, 3).T.copy(), "c": np.array([True, False])}
    theirs = safetensors.numpy.load(casefile.write({}, arrays))
    _, ours = casefile.read(safetensors.numpy.save(arrays))
    for name, array in arrays.items():
        np.testing.assert_array_equal(theirs[name], array, strict=True)
        np.testing.assert_array_equal(ours[name], array, strict=True)


def test_a_misaligned_tensor_is_aligned():
    content = casefile.write({}, {"x": np.array([1.5, 2.5])})
    _, arrays = casefile.read(memoryview(b"\0" + content)[1:])
    assert arrays["x"].flags.aligned
    assert arrays["x"].tolist() == [1.5, 2.5]


def test_every_truncation_is_refused():
    content = casefile.write({}, {"x": np.ones(4, np.float32)})
    for length in range(len(content)):
        with pytest.raises(InvalidCase):
            casefile.read(content[:length])


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"dtype": "C64", "shape": [1], "data_offsets": [8, 16]}, "unknown dtype"),
        ({"dtype": "F32", "shape": [3], "data_offsets": [8, 16]}, "needs 12"),
        ({"dtype": "F32", "shape": [2], "data_offsets": [4, 12]}, "overlaps"),
        ({"dtype": "F32", "shape": [-2], "data_offsets": [8, 16]}, "y.shape.0"),
        ({"dtype": "F32", "shape": [0, 2**62, 2**62], "data_offsets": [8, 8]}, "spans"),
        ({"dtype": "F32", "shape": [1] * 99, "data_offsets": [8, 12]}, "99 dimensions"),
    ],
)
def test_a_bad_entry_is_named(entry, words):
    header = {"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "y": entry}
    with pytest.raises(InvalidCase, match=words):
        casefile.read(file_of(header, bytes(16)))


@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_byte_is_read_or_refused(place, byte):
    content = bytearray(casefile.write({"request": "{}"}, {"x": np.ones((2, 2), np.float32)}))
    content[place % len(content)] = byte
    try:
        _, arrays = casefile.read(content)
    except InvalidCase:
        return
    assert sum(array.nbytes for array in arrays.values()) <= 16
