import io
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy_format

from opverify.errors import InvalidCase, LimitExceeded
from opverify.tensors import npy
from opverify.tensors.dtypes import DTYPES
from opverify.tensors.limits import Allowance, Limits

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def zipped(name, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    "array",
    [X, np.asfortranarray(X), X.astype(">f4"), X[0, 0, 1], X[:0], X > 3, X.astype(DTYPES["bfloat16"])],
)
def test_any_layout_gives_the_same_values(array):
    alone = npy.read_npy(saved(np.save, array), "x")
    member = npy.read_npz(saved(np.savez_compressed, x=array), "x", Allowance())["x"]
    for read in (alone, member):
        assert read.dtype == DTYPES[array.dtype.name]
        assert read.flags.c_contiguous
        np.testing.assert_array_equal(read.astype(float), array.astype(float), strict=True)


@pytest.mark.parametrize(
    ("array", "words"), [(np.array([{}]), "pickled"), (np.array(["a"]), "<U1"), (np.array([1j]), "complex")]
)
def test_other_contents_are_refused(array, words):
    with pytest.raises(InvalidCase, match=words):
        npy.read_npy(saved(np.save, array), "x")


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_is_not_called_damaged(dtype):
    with pytest.raises(InvalidCase, match="float8"):
        npy.read_npy(saved(np.save, np.ones(2, DTYPES[dtype])), "x")


def test_every_truncation_is_refused():
    alone, archive = saved(np.save, X), saved(np.savez_compressed, x=X)
    for length in range(len(alone)):
        with pytest.raises(InvalidCase):
            npy.read_npy(alone[:length], "x")
    for length in range(len(archive)):
        with pytest.raises(InvalidCase):
            npy.read_npz(archive[:length], "x", Allowance())


def test_a_damaged_archive_is_refused_or_gives_the_same_values():
    archive = saved(np.savez_compressed, x=X)
    for place in range(len(archive)):
        damaged = archive[:place] + bytes([archive[place] ^ 0x55]) + archive[place + 1 :]
        try:
            arrays = npy.read_npz(damaged, "x", Allowance())
        except InvalidCase:
            continue
        assert all(np.array_equal(array, X) for array in arrays.values())


def test_a_header_that_claims_a_terabyte_allocates_nothing():
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**38,)}
    content = saved(npy_format.write_array_header_1_0, header)
    with pytest.raises(InvalidCase, match="truncated"):
        npy.read_npy(content, "x")
    with pytest.raises(LimitExceeded):
        npy.read_npz(zipped("x.npy", content), "x", Allowance())


def test_members_count_against_the_limit_together():
    archive = saved(np.savez_compressed, a=np.zeros(1000), b=np.zeros(1000))
    assert len(npy.read_npz(archive, "x", Allowance(Limits(max_case_bytes=16_000)))) == 2
    with pytest.raises(LimitExceeded):
        npy.read_npz(archive, "x", Allowance(Limits(max_case_bytes=15_999)))


@pytest.mark.parametrize(
    ("archive", "words"),
    [
        (zipped("x.npy", saved(np.save, X) + bytes(10**6)), "header describes 96"),
        (zipped("x.npy", saved(np.save, X), zipfile.ZIP_BZIP2), "savez_compressed"),
        (zipped("x/data.pkl", b""), "torch.save"),
    ],
    ids=["padded", "bzip2", "torch"],
)
def test_other_archives_are_refused(archive, words):
    with pytest.raises(InvalidCase, match=words):
        npy.read_npz(archive, "x", Allowance())
