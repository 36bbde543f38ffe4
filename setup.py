"""Compiles tf_ops/ into one shared object against the installed TensorFlow.

Ninja does the work, so builds are parallel and follow changes to headers and flags.
docs/building.md lists the environment variables.
"""

import os
import platform
import runpy
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ninja
import tensorflow as tf
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CONFIG = runpy.run_path("tf_ops/build_config.bzl")
BUILD_DIR = Path("build/native")
LIBRARY = BUILD_DIR / CONFIG["LIBRARY_NAME"]
CXX = shlex.split(os.environ.get("CXX", "c++"))


class Unit(NamedTuple):
    """A source file and the compiler, with its flags, that turns it into an object."""

    source: Path
    compiler: list[str]


def tensorflow_flags() -> list[str]:
    """TensorFlow's compile flags, with its headers as system headers to mute their warnings."""
    flags = tf.sysconfig.get_compile_flags()
    return ["-isystem" + flag[2:] if flag.startswith("-I") else flag for flag in flags]


def cxx_units() -> Iterator[Unit]:
    """Every C++ file, in link order."""
    compiler = [*CXX, "-I.", *CONFIG["COMMON_FLAGS"], *shlex.split(os.environ.get("CXXFLAGS", ""))]
    if os.environ.get("TF_OCTET_WERROR") == "1":
        compiler.append("-Werror")
    folders: dict[str, list[str]] = {
        **{folder: [] for folder in CONFIG["BASELINE_FOLDERS"]},
        **{folder: tensorflow_flags() for folder in CONFIG["TENSORFLOW_FOLDERS"]},
        **CONFIG["ISA_FOLDERS"].get(platform.machine(), {}),
    }
    for folder, flags in folders.items():
        for source in sorted(Path("tf_ops", folder).glob("*.cc")):
            yield Unit(source, compiler + flags)


def link_flags() -> list[str]:
    extra = shlex.split(os.environ.get("LDFLAGS", ""))
    return [*CONFIG["LINK_FLAGS"], *tf.sysconfig.get_link_flags(), *extra]


def write_build_file(path: Path, units: list[Unit]) -> None:
    def command(words: list[str]) -> str:
        return ninja.escape(shlex.join(words))

    with path.open("w") as file:
        writer = ninja.Writer(file)
        writer.variable("builddir", str(BUILD_DIR))
        compile_command = "$compiler -MD -MF $out.d -c $in -o $out"
        writer.rule("compile", compile_command, "compile $in", depfile="$out.d", deps="gcc")
        link_command = f"{command(CXX)} -shared $in -o $out {command(link_flags())}"
        writer.rule("link", link_command, "link $out")
        objects = [f"{BUILD_DIR / unit.source}.o" for unit in units]
        for target, (source, compiler) in zip(objects, units, strict=True):
            writer.build(target, "compile", str(source), variables={"compiler": command(compiler)})
        writer.build(str(LIBRARY), "link", objects)


class BuildLibrary(build_ext):
    """Builds the op library, which is a plain shared object and not a Python extension."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + LIBRARY.suffix

    def run(self) -> None:
        BUILD_DIR.mkdir(parents=True, exist_ok=True)
        build_file = BUILD_DIR / "build.ninja"
        write_build_file(build_file, list(cxx_units()))
        jobs = self.parallel or len(os.sched_getaffinity(0))
        self.spawn([os.path.join(ninja.BIN_DIR, "ninja"), "-f", str(build_file), f"-j{jobs}"])

        target = Path(self.get_ext_fullpath(self.extensions[0].name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # Writing over it would crash a process that has it loaded.
        shutil.copy(LIBRARY, target)
        target.with_suffix(".tf_version").write_text(tf.__version__)


setup(
    ext_modules=[Extension(f"tf_octet.ops.{LIBRARY.stem}", sources=[])],
    cmdclass={"build_ext": BuildLibrary},
)
