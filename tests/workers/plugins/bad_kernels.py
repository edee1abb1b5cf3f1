"""Backends that sum all of `x`, each with a vice."""

import ctypes
import os
import time

import numpy as np

from opverify.backend import Description, Result, Unavailable, Unsupported


class Good:
    def describe(self):
        return Description(about="", version="1", device="cpu", ops=["reduce"], details={"pid": os.getpid()})

    def supports(self, call):
        return True

    def run(self, call):
        return Result({"y": call.inputs["x"].sum()})


class Noisy(Good):
    def run(self, call):
        os.write(1, b"\0noise\n" * 20_000)
        return super().run(call)


class Segfault(Good):
    def run(self, call):
        ctypes.string_at(0)


class Exit(Good):
    def run(self, call):
        os._exit(3)


class Raises(Good):
    def run(self, call):
        class PrivateError(Exception):
            pass

        raise PrivateError("no luck \udc80")


class Greedy(Good):
    def run(self, call):
        hoard = []
        while len(hoard) < 40:
            hoard.append(np.ones(2**26, np.uint8))
        time.sleep(60)


class Rubbish(Good):
    def run(self, call):
        return {"y": 6}


class Forgetful(Good):
    def run(self, call):
        return Result()


class ForwardOnly(Good):
    def run(self, call):
        return Result(super().run(call).outputs, omitted=("gradients.x",))


class OmitsAll(Good):
    def run(self, call):
        return Result(omitted=tuple(call.specs))


class DeclinesLate(Good):
    def run(self, call):
        raise Unsupported("no kernel for this dtype")


class Scribbler(Good):
    def run(self, call):
        ctypes.memset(call.inputs["x"].ctypes.data, 0, 4)
        return super().run(call)


class WrongShape(Good):
    def run(self, call):
        return Result({"y": call.inputs["x"]})


class Flaky(Good):
    """Gives each of two neighbouring values in turn, always in the same buffer."""

    def __init__(self):
        self.y = np.array(6, np.float32)

    def run(self, call):
        self.y.view(np.int32)[...] ^= 1
        return Result({"y": self.y})


class Declines(Good):
    def supports(self, call):
        return "Only on weekdays."


class Lacking:
    def __init__(self):
        raise Unavailable("Install the missing part.")
