import copy
import operator
import os
import signal
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from opverify.tensors.dtypes import DTYPES
from opverify.workers.failures import Died, Raised
from opverify.workers.process import Worker


@pytest.fixture
def worker():
    with closing(Worker(memory=2**31)) as started:
        yield started


def test_arrays_of_every_dtype_and_shape_go_there_and_back(worker):
    shapes = [(), (0, 2), (3,), (300, 500)]
    arrays = [np.arange(np.prod(shape)).reshape(shape) % 7 for shape in shapes]
    sent = [np.asarray(array).astype(dtype).T for array in arrays for dtype in DTYPES.values()]
    returned = worker.call(partial(copy.copy, sent), 60)
    worker.call(partial(np.negative, np.ones(10**6)), 60)  # overwrites the shared memory
    for before, after in zip(sent, returned, strict=True):
        np.testing.assert_array_equal(after, before, strict=True)


def test_arrays_are_read_only_there(worker):
    with pytest.raises(Raised, match="read-only"):
        worker.call(partial(operator.setitem, np.ones(3, DTYPES["bfloat16"]), 0, 2), 60)


def test_a_death_is_explained(worker):
    with pytest.raises(Died, match="crashed with SIGABRT"):
        worker.call(partial(signal.raise_signal, signal.SIGABRT), 60)


def test_the_token_is_withheld(monkeypatch):
    monkeypatch.setenv("OPVERIFY_TOKEN", "secret")
    with closing(Worker(memory=2**31)) as worker:
        assert worker.call(partial(os.getenv, "OPVERIFY_TOKEN"), 60) is None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_descriptor_leaks():
    before = os.listdir("/proc/self/fd")
    Worker(memory=2**31).close()
    assert os.listdir("/proc/self/fd") == before
