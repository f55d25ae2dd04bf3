"""The compiled kernels. Without a C compiler the package installs all the same, on NumPy alone."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("src/isotrope/_backends/kernels")

setup(
    ext_modules=[
        Extension(
            "isotrope._backends._kernels",
            sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
            extra_compile_args=[
                "-O2",
                "-g0",
                "-Wall",
                "-Wextra",
                "-fvisibility=hidden",
                "-fno-fast-math",
            ],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
