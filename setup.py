"""Compiles tf_ops/ into one shared object against the installed TensorFlow.

Ninja does the work, so builds are parallel and follow changes to headers and flags.
docs/reference/install.md lists the environment variables.
"""

import os
import platform
import re
import runpy
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ninja
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CONFIG = runpy.run_path("tf_ops/build_config.bzl")
BACKEND = runpy.run_path("tools/build_backend.py")
TENSORFLOW = BACKEND["find_tensorflow"]()
BUILD_DIR = Path("build/native")
LIBRARY = BUILD_DIR / CONFIG["LIBRARY_NAME"]
CXX = shlex.split(os.environ.get("CXX", "c++"))
NVCC = shlex.split(os.environ.get("NVCC", "nvcc"))
WERROR = os.environ.get("TF_OCTET_WERROR") == "1"


class Unit(NamedTuple):
    """A source file and the compiler, with its flags, that turns it into an object."""

    source: Path
    compiler: list[str]


def tensorflow_flags() -> tuple[list[str], list[str]]:
    """For the compiler, with TensorFlow's as system headers to mute them, and for the linker."""
    if not (TENSORFLOW and TENSORFLOW.supported):
        found = f"TensorFlow {TENSORFLOW.version}" if TENSORFLOW else "no TensorFlow"
        raise SystemExit(f"tf-octet: found {found}. Run `pip install '{BACKEND['SUPPORTED']}'`.")
    compiler, linker = TENSORFLOW.flags()
    print(f"tf-octet: compiling against TensorFlow {TENSORFLOW.version} in {linker[0][2:]}")
    return ["-isystem" + flag[2:] if flag.startswith("-I") else flag for flag in compiler], linker


def find_cuda() -> Path | None:
    """The CUDA toolkit's folder, or None after saying why the CUDA kernels are left out."""
    wanted = os.environ.get("TF_OCTET_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise SystemExit(f"TF_OCTET_CUDA must be 0, 1 or unset, but is {wanted!r}")
    if wanted == "0":
        reason = "TF_OCTET_CUDA is 0"
    elif not shutil.which(NVCC[0]):
        reason = f"{NVCC[0]} was not found"
    else:
        command = [*NVCC, "--dryrun", "-E", "tf_ops/cuda/runtime.cu"]
        plan = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        release = re.search(r"__CUDACC_VER_MAJOR__=(\d+)", plan)
        toolkit = re.search(r"^#\$ TOP=(.*)", plan, re.MULTILINE)
        if release and toolkit and int(release[1]) >= CONFIG["OLDEST_NVCC"]:
            return Path(toolkit[1])
        reason = f"{NVCC[-1]} is not a working nvcc of release {CONFIG['OLDEST_NVCC']} or later"
    if wanted == "1":
        raise SystemExit(f"TF_OCTET_CUDA is 1, but {reason}")
    print(f"tf-octet: building without CUDA kernels, because {reason}")
    return None


def cuda_units() -> Iterator[Unit]:
    compiler = [*NVCC, "-I.", *CONFIG["CUDA_FLAGS"], *CONFIG["CUDA_TARGET_FLAGS"]]
    if WERROR:
        compiler.append("-Werror=all-warnings")
    for source in sorted(Path("tf_ops", CONFIG["CUDA_FOLDER"]).glob("*.cu")):
        yield Unit(source, compiler)


def cxx_units(tensorflow: list[str], with_cuda: bool) -> Iterator[Unit]:
    """Every C++ file, in link order."""
    compiler = [*CXX, "-I.", *CONFIG["COMMON_FLAGS"], *shlex.split(os.environ.get("CXXFLAGS", ""))]
    if WERROR:
        compiler.append("-Werror")
    cuda = {CONFIG["CUDA_FOLDER"]: [], CONFIG["CUDA_TENSORFLOW_FOLDER"]: tensorflow}
    folders: dict[str, list[str]] = {
        **{folder: [] for folder in CONFIG["BASELINE_FOLDERS"]},
        **dict.fromkeys(CONFIG["TENSORFLOW_FOLDERS"], tensorflow),
        **(cuda if with_cuda else {}),
        **CONFIG["ISA_FOLDERS"].get(platform.machine(), {}),
    }
    for folder, flags in folders.items():
        for source in sorted(Path("tf_ops", folder).glob("*.cc")):
            yield Unit(source, compiler + flags)


def link_flags(tensorflow: list[str], toolkit: Path | None) -> list[str]:
    extra = shlex.split(os.environ.get("LDFLAGS", ""))
    if toolkit:
        extra += [f"-L{toolkit / 'lib64'}", f"-L{toolkit / 'lib'}", "-lcudart_static"]
        extra += CONFIG["CUDA_LINK_FLAGS"]
    # The default linker takes several times as long to read TensorFlow's symbols.
    linker = ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
    # TensorFlow comes last: its GPU build exports the CUDA runtime, and tensorflow-cpu does not.
    return [*linker, *CONFIG["LINK_FLAGS"], *extra, *tensorflow]


def write_build_file(path: Path, toolkit: Path | None) -> None:
    compiling, linking = tensorflow_flags()
    units = [*(cuda_units() if toolkit else []), *cxx_units(compiling, with_cuda=bool(toolkit))]

    def command(words: list[str]) -> str:
        return ninja.escape(shlex.join(words))

    with path.open("w") as file:
        writer = ninja.Writer(file)
        writer.variable("builddir", str(BUILD_DIR))
        # The comment makes another release recompile, even if its headers have older dates.
        compile_command = f"$compiler -MD -MF $out.d -c $in -o $out # {TENSORFLOW.version}"
        writer.rule("compile", compile_command, "compile $in", depfile="$out.d", deps="gcc")
        flags = command(link_flags(linking, toolkit))
        writer.rule("link", f"{command(CXX)} -shared $in -o $out {flags}", "link $out")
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
        write_build_file(build_file, find_cuda())
        jobs = self.parallel or len(os.sched_getaffinity(0))
        self.spawn([os.path.join(ninja.BIN_DIR, "ninja"), "-f", str(build_file), f"-j{jobs}"])

        target = Path(self.get_ext_fullpath(self.extensions[0].name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # Writing over it would crash a process that has it loaded.
        shutil.copy(LIBRARY, target)
        target.with_suffix(".tf_version").write_text(TENSORFLOW.version)


setup(
    license="Apache-2.0",
    install_requires=[
        *BACKEND["pinned"](TENSORFLOW),
        "h5py>=3.11",
        "jinja2>=3.1",
        "imagecodecs>=2024.9.22",
        "keras>=3.15",
        "numpy>=1.26",
        "pillow>=10.1",
        "scipy>=1.11",
        "tabulate>=0.9",
        "threadpoolctl>=3.5",
        "tqdm>=4.60",
        "typing_extensions>=4.5",
    ],
    ext_modules=[Extension(f"tf_octet.ops.{LIBRARY.stem}", sources=[])],
    cmdclass={"build_ext": BuildLibrary},
)
