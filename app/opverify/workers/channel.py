"""Messages between the service and one worker.

A message is written to a shared memory file, and only its size goes down the socket. The files have no
name, so the kernel frees them with the last process that holds them, however that process ends.
"""

import io
import mmap
import os
import pickle
import socket
import struct
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from opverify.tensors import raw
from opverify.tensors.dtypes import Array, DType, Shape

_NOTICE = struct.Struct("QQ")
_ALIGNMENT = 64
_TRANSFER = 1 << 30
_KEPT_BYTES = 256 << 20
"""Reused pages are several times faster than fresh ones, so this much of a file stays allocated."""


def memory_file() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("opverify")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@dataclass(frozen=True)
class Channel:
    signals: socket.socket
    outbox: int
    inbox: int

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        _ArrayPickler(pickled := io.BytesIO(), 5, buffer_callback=buffers.append).dump(message)
        spans, end = [], 0
        for buffer in buffers:
            start = end + -end % _ALIGNMENT
            end = self._write(buffer.raw(), start)
            spans.append((start, end))
        size = self._write(memoryview(pickle.dumps((spans, pickled.getvalue()))), end)
        self.signals.sendall(_NOTICE.pack(end, size))

    def receive(self, *, borrow: bool = False) -> Any:
        """With `borrow`, arrays are write-protected views that last until the next message; else copies."""
        notice = self.signals.recv(_NOTICE.size)
        if not notice:
            raise EOFError
        index, size = _NOTICE.unpack(notice)
        content = self._map(size) if borrow else self._copy(size)
        spans, pickled = pickle.loads(content[index:])
        return pickle.loads(pickled, buffers=[content[start:end] for start, end in spans])

    def trim(self) -> None:
        for file in (self.outbox, self.inbox):
            if os.fstat(file).st_size > _KEPT_BYTES:
                os.ftruncate(file, _KEPT_BYTES)

    def close(self) -> None:
        self.signals.close()
        os.close(self.outbox)
        os.close(self.inbox)

    def _write(self, data: memoryview, offset: int) -> int:
        while data:
            written = os.pwrite(self.outbox, data[:_TRANSFER], offset)
            data, offset = data[written:], offset + written
        return offset

    def _map(self, size: int) -> memoryview:
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return memoryview(mmap.mmap(self.inbox, size, flags, mmap.PROT_READ))

    def _copy(self, size: int) -> memoryview:
        content, done = np.empty(size, np.uint8).data, 0
        while done < size:
            if not (count := os.preadv(self.inbox, [content[done : done + _TRANSFER]], done)):
                raise EOFError
            done += count
        return content


class _ArrayPickler(pickle.Pickler):
    """NumPy's own pickling copies bfloat16 and float8 arrays into the stream."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return NotImplemented
        return _array, (pickle.PickleBuffer(raw.to_bytes(value)), value.dtype, value.shape)


def _array(buffer: memoryview, dtype: DType, shape: Shape) -> Array:
    return np.frombuffer(buffer, np.uint8).view(dtype).reshape(shape)
