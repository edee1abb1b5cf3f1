"""NumPy's .npy and .npz files. Headers are checked first, as `numpy.load` allocates whatever they claim."""

import io
import tokenize
import zipfile
import zlib
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from opverify.errors import InvalidCase, LimitExceeded
from opverify.tensors import raw
from opverify.tensors.dtypes import DTYPES, Array, Spec
from opverify.tensors.limits import MAX_TENSORS, Allowance

_MAX_HEADER_BYTES = 1 << 14
_BLOCK = 1 << 22
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def is_npy(buffer: raw.Buffer) -> bool:
    return buffer[:6] == npy_format.MAGIC_PREFIX


def is_npz(buffer: raw.Buffer) -> bool:
    return buffer[:4] in (b"PK\x03\x04", b"PK\x05\x06")


def read_npy(buffer: raw.Buffer, path: str) -> Array:
    spec, fortran, start = _header(buffer[:_MAX_HEADER_BYTES], path)
    return _array(memoryview(buffer)[start:], spec, fortran, path)


def read_npz(buffer: raw.Buffer, path: str, allowance: Allowance) -> dict[str, Array]:
    # Opening an archive builds an object for each entry of its directory, so they are counted first.
    if (count := (content := bytes(buffer)).count(b"PK\x01\x02")) > MAX_TENSORS:
        raise LimitExceeded(path, f"has {count} members. Accepted: up to {MAX_TENSORS}.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            arrays = {}
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                if name == member.filename:
                    raise InvalidCase(
                        path,
                        f"holds {name!r}, so it is no .npz file. For torch.save's files, "
                        "use safetensors.torch.save_file.",
                    )
                # Python inflates the other methods without bound, however little is asked for.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InvalidCase(path, "is not compressed as numpy.savez_compressed does it.")
                with archive.open(member) as stream:
                    arrays[name] = _member(stream, member.file_size, f"{path}[{name}]", allowance)
            return arrays
    except InvalidCase:
        raise
    except _ZIP_ERRORS as error:
        raise InvalidCase(path, f"is a damaged or truncated .npz file: {error}.") from None


def _member(stream: IO[bytes], size: int, path: str, allowance: Allowance) -> Array:
    spec, fortran, start = _header(stream.read(_MAX_HEADER_BYTES), path)
    allowance.unpack(spec, path)
    if size - start != (needed := spec.size * spec.dtype.itemsize):
        raise InvalidCase(path, f"has {size - start} bytes, but its header describes {needed}.")
    stream.seek(start)
    data = bytearray()
    while block := stream.read(_BLOCK):
        data += block
    return _array(data, spec, fortran, path)


def _header(opening: raw.Buffer, path: str) -> tuple[Spec, bool, int]:
    stream = io.BytesIO(opening)
    try:
        major, _ = npy_format.read_magic(stream)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        if "'<f1'" in str(error):  # how numpy.save writes float8_e5m2, which numpy.load refuses too
            raise InvalidCase(path, "is float8, which .npy cannot hold. Use a .safetensors file.") from None
        raise InvalidCase(path, f"is a damaged or truncated .npy file: {str(error)[:200]}.") from None
    if dtype.hasobject:
        raise InvalidCase(path, "holds pickled objects, which are never loaded. Save an array of numbers.")
    if dtype == np.dtype("V2"):  # how numpy.save writes bfloat16; no other dtype of ours looks like it
        dtype = DTYPES["bfloat16"]
    if dtype.name not in DTYPES:
        raise InvalidCase(path, f"has dtype {dtype}. Accepted: {', '.join(DTYPES)} (float8 not in .npy).")
    return Spec(tuple(map(int, shape)), dtype), fortran, stream.tell()


def _array(data: raw.Buffer, spec: Spec, fortran: bool, path: str) -> Array:
    array = raw.from_bytes(data, spec, path)
    return raw.plain(array.reshape(spec.shape[::-1]).T if fortran else array, path)
