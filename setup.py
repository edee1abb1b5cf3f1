"""Builds the `c` backend's extension. Everything else about the package is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("backends/opverify_backends/c/src")
FLAGS = [
    "-std=gnu11",
    "-O2",
    "-g0",
    "-fwrapv",
    "-ftree-vectorize",
    "-ffp-contract=fast",
    "-fvisibility=hidden",
]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
BASELINE = {"baseline": ["-DVECTOR_BYTES=16"]}
X86 = {
    "avx2": ["-DVECTOR_BYTES=32", *AVX2],
    "avx512": ["-DVECTOR_BYTES=64", *AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}


class BuildVariants(build_ext):
    """Compiles the kernels once for each instruction set and working type, and links them all in."""

    def build_extension(self, extension: Extension) -> None:
        is_x86 = self.plat_name.endswith("x86_64")
        instruction_sets = BASELINE | X86 if is_x86 else BASELINE
        # Repeated so that a CFLAGS such as -O1 has the last word.
        flags = [*FLAGS, *os.environ.get("CFLAGS", "").split()]

        def compile_variant(variant: tuple[str, int]) -> str:
            instruction_set, bits = variant
            name = f"{instruction_set}_float{bits}"
            (compiled,) = self.compiler.compile(
                [str(SOURCES / "variant.c")],
                output_dir=str(Path(self.build_temp, name)),
                macros=[("VARIANT", name), ("REAL_BITS", str(bits))],
                extra_postargs=[*flags, *instruction_sets[instruction_set]],
            )
            return compiled

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            extension.extra_objects = list(pool.map(compile_variant, product(instruction_sets, (32, 64))))
        extension.extra_compile_args = [*flags, *(["-DHAVE_X86_VARIANTS"] if is_x86 else [])]
        super().build_extension(extension)


setup(
    ext_modules=[
        Extension(
            "opverify_backends.c._native",
            sources=[str(SOURCES / "module.c"), str(SOURCES / "pool.c")],
            depends=sorted(map(str, SOURCES.iterdir())),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            libraries=["m"],
            extra_link_args=["-pthread"],
            py_limited_api=True,
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildVariants},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
