"""Runs tests/core/core_test.cc on every kernel family: natively, under SIMDe and under QEMU."""

import platform
import shutil
from pathlib import Path

import pytest
from core_programs import (
    BASELINE,
    CONFIG,
    CXX,
    PATHS,
    ROOT,
    TEST,
    assert_covered,
    compile_all,
    link,
    require,
    run,
    sources,
)

from tf_octet.ops.library import supported_isas

ARM_CXX = ["aarch64-linux-gnu-g++"]
VNNI = ["avx_vnni", "avx512_vnni", "amx"]
WIDE = ["avx512", *VNNI]
SCREENS = ["pairs", "chains", "centred pairs", "centred chains"]
SCREENED = SCREENS + [f"{use} {screen}" for use in ("dynamic", "recurrent") for screen in SCREENS]
WINOGRAD = ["winograd2", "winograd4"]
VNNI_METHODS = ["indirect", "interleaved", "interleaved codes"]

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """The library's own objects, and the test's."""
    shipped = BASELINE | sources(CONFIG["ISA_FOLDERS"][platform.machine()])
    objects = {source: ROOT / "build/native" / f"{source}.o" for source in shipped}
    require(all(map(Path.exists, objects.values())), "the objects that `make library` builds")
    return compile_all(CXX, TEST, tmp_path_factory.mktemp("native")) | objects


def test_this_cpus_families_equal_the_reference(native, tmp_path):
    output = run(link(CXX, native, tmp_path), "500")
    assert_covered(output, supported_isas(), PATHS)
    assert_covered(output, ["portable"], WINOGRAD)
    if "avx2" in supported_isas():
        assert_covered(output, ["avx2"], SCREENED + WINOGRAD)
    assert_covered(output, set(VNNI) & set(supported_isas()), VNNI_METHODS + WINOGRAD)


def test_a_family_shares_no_code_with_the_others(native):
    """The linker could give an inline function with wide instructions to any caller."""
    for source in sources(CONFIG["ISA_FOLDERS"][platform.machine()]):
        symbols = run("nm", "--defined-only", "--extern-only", "-C", native[source]).splitlines()
        assert [s for s in symbols if s.split()[1] in "TW"] == []
        assert any("octet::k" in symbol for symbol in symbols)


@pytest.mark.extended
def test_the_core_equals_the_reference_when_clang_compiles_it(tmp_path):
    """TensorFlow Serving is built with clang. What this CPU runs has the flags that ship."""
    clang = [shutil.which("clang++-19") or shutil.which("clang++")]
    require(clang[0], "clang (Debian: clang-19)")
    shipped = dict.fromkeys(BASELINE, ())
    for source, flags in sources(CONFIG["ISA_FOLDERS"][platform.machine()]).items():
        runs = source.parent.name in supported_isas()
        shipped[source] = flags if runs else [*flags, "-O0"]
    program = link(clang, compile_all(clang, TEST | shipped, tmp_path), tmp_path)
    assert_covered(run(program, "200"), supported_isas(), PATHS)


@pytest.mark.extended
@on_x86
def test_emulated_x86_families_equal_the_reference(native, tmp_path):
    require(Path("/usr/include/simde").is_dir(), "SIMDe (Debian: libsimde-dev)")
    flags = [
        "-DOCTET_SIMDE",
        "-DOCTET_UNROLL=",
        "-O1",
        "-w",
        *["-mavx2"] * ("avx2" in supported_isas()),
    ]
    emulated = sources({f"core/families/{name}": flags for name in WIDE})
    objects = native | compile_all(CXX, emulated, tmp_path)
    output = run(link(CXX, objects, tmp_path), "60", *WIDE)
    assert_covered(output, WIDE, PATHS + WINOGRAD)
    assert_covered(output, ["avx512"], SCREENED)
    assert_covered(output, VNNI, VNNI_METHODS)


@pytest.mark.extended
@on_x86
def test_arm_families_equal_the_reference_under_qemu(tmp_path):
    require(shutil.which(ARM_CXX[0]), "an Arm compiler (Debian: g++-aarch64-linux-gnu)")
    require(shutil.which("qemu-aarch64"), "QEMU (Debian: qemu-user)")
    objects = compile_all(
        ARM_CXX, TEST | BASELINE | sources(CONFIG["ISA_FOLDERS"]["aarch64"]), tmp_path
    )
    program = link(ARM_CXX, objects, tmp_path, "-static")
    output = run("qemu-aarch64", "-cpu", "max", program, "60")
    assert_covered(output, ["portable", "neon_dot", "neon_i8mm"], PATHS)
    # The dispatch leaves out what a CPU lacks.
    assert "neon" not in run("qemu-aarch64", "-cpu", "cortex-a53", program, "1")
