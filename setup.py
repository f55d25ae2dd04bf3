"""The dependencies and the compiled kernels.

Without a C compiler the package installs all the same, on NumPy alone.

Microsoft's compiler lacks the vector extensions that the kernels are written in, so on Windows
they are built by the Clang in the ziglang package. It also builds them for other systems, when
ISOTROPE_PLATFORM names a key of TARGETS, as `make wheels` does.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

IS_FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")
DEPENDENCIES = [
    "click>=8.2",
    "jinja2>=3.1",
    "matplotlib>=3.9",
    "numpy>=2.1",
    "pillow>=11",
    "psutil>=6",
    "pyarrow>=26",
    # No older version has wheels for free-threaded Python.
    "safetensors>=0.9.0rc1" if IS_FREE_THREADED else "safetensors>=0.5",
    "scikit-learn>=1.6",
    "scipy>=1.16",
    "threadpoolctl>=3.8",
    "tifffile>=2026.3.3",
    "tqdm>=4.66",
    "webencodings>=0.6.1",
]
# The detector of encodings has no wheels for free-threaded Python or for 3.15, and building it
# needs Rust. Without it, text that is not Unicode needs its encoding named.
DETECTOR = "chardetng-py>=0.3.5; python_version < '3.15'"

SOURCES = Path("src/isotrope/_backends/kernels")
HEADERS = Path(sysconfig.get_path("include"))
FLAGS = ["-O2", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-fast-math"]
FLAGS += ["-fno-math-errno"]  # A square root is then one instruction, and needs no library.
# What the kernels may call of Windows' C runtime.
C_NAMES = ["calloc", "free", "malloc", "memchr", "memcpy", "memmove", "memset", "strcmp", "strlen"]
C_NAMES += ["strstr", "frexp", "ldexp", "sqrt", "sqrtf", "rint", "rintf", "floor", "ceil"]
# Each wheel's platform tag, and Zig's name for that system.
TARGETS = {
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
}
REQUESTED = os.environ.get("ISOTROPE_PLATFORM")
PLATFORM = REQUESTED or sysconfig.get_platform().replace("-", "_")
IS_WINDOWS = PLATFORM == "win_amd64"


class BuildWithZig(build_ext):
    def get_ext_filename(self, fullname):
        return str(Path(*fullname.split("."))) + (".pyd" if IS_WINDOWS else ".abi3.so")

    def build_extension(self, ext):
        output = Path(self.get_ext_fullpath(ext.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as name:
            scratch = Path(name)
            headers = portable_headers(scratch) if REQUESTED else HEADERS
            if IS_WINDOWS:
                build_for_windows(ext.sources, headers, scratch / output.name)
            else:
                flags = ["-target", TARGETS[PLATFORM], "-shared", "-s", f"-I{headers}", *FLAGS]
                flags += ["-Wl,-undefined,dynamic_lookup"] * PLATFORM.startswith("macosx")
                zig("cc", *ext.sources, *flags, "-o", scratch / output.name)
            shutil.copy(scratch / output.name, output)


def zig(*arguments):
    if subprocess.run([sys.executable, "-m", "ziglang", *arguments]).returncode:
        raise CompileError(f"zig {arguments[0]} failed")


def portable_headers(scratch):
    """Copy Python's headers, with the little that the stable ABI needs to know of the target."""
    settings = {"SIZEOF_VOID_P": 8, "SIZEOF_SIZE_T": 8, "SIZEOF_INT": 4, "SIZEOF_LONG_LONG": 8}
    settings |= {"SIZEOF_LONG": 8, "SIZEOF_WCHAR_T": 4, "HAVE_SSIZE_T": 1, "HAVE_WCHAR_H": 1}
    if IS_WINDOWS:
        settings |= {"SIZEOF_LONG": 4, "SIZEOF_WCHAR_T": 2}
        settings |= {"MS_WINDOWS": 1, "Py_ENABLE_SHARED": 1, "HAVE_DECLSPEC_DLL": 1}
    lines = [f"#define {name} {value}\n" for name, value in settings.items()]
    folder = shutil.copytree(HEADERS, scratch / "include")
    (folder / "pyconfig.h").write_text("".join(["#include <sys/types.h>\n", *lines]))
    return folder


def build_for_windows(sources, headers, output):
    """Call Clang and the linker directly. `zig cc` builds a C runtime, which fails in wine."""
    library = Path(find_spec("ziglang").origin).with_name("lib")
    includes = [library / "include", library / "libc/include/any-windows-any"]
    flags = [f"--target={TARGETS[PLATFORM]}", "-nostdinc", "-D_UCRT", f"-I{headers}", *FLAGS]
    flags += [f"-isystem{folder}" for folder in includes]
    inputs = [output.with_name(f"{Path(source).stem}.o") for source in sources]
    for source, compiled in zip(sources, inputs, strict=True):
        zig("clang", "-c", source, *flags, "-o", compiled)
    text = "".join(path.read_text("utf-8") for path in HEADERS.glob("*.h"))
    python_names = sorted(set(re.findall(r"\b_?Py\w+", text)))
    for name, exports in ("python3", python_names), ("ucrtbase", C_NAMES), ("ntdll", ["__chkstk"]):
        definition = output.with_name(f"{name}.def")
        definition.write_text("\n".join([f"LIBRARY {name}.dll", "EXPORTS", *exports, ""]))
        inputs.append(definition.with_suffix(".lib"))
        zig("dlltool", "-m", "i386:x86-64", "-d", definition, "-l", inputs[-1])
    zig(
        "lld-link",
        "-dll",
        "-noentry",
        "-alternatename:___chkstk_ms=__chkstk",
        f"-out:{output}",
        *inputs,
    )


if IS_FREE_THREADED:
    setup(install_requires=DEPENDENCIES)  # Free-threaded Python has no stable ABI to build for.
else:
    setup(
        install_requires=[*DEPENDENCIES, DETECTOR],
        ext_modules=[
            Extension(
                "isotrope._backends._kernels",
                sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
                depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
                extra_compile_args=FLAGS,
                py_limited_api=True,
                optional=not REQUESTED,
            )
        ],
        cmdclass={"build_ext": BuildWithZig} if REQUESTED or IS_WINDOWS else {},
        options={"bdist_wheel": {"py_limited_api": "cp311", "plat_name": REQUESTED}},
    )
