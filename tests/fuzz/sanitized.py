"""Builds the core's test programs with sanitizers."""

import platform
from pathlib import Path

from core_programs import BASELINE, CONFIG, CXX, ROOT, compile_all, link, sources

from tf_octet.ops.library import supported_isas

# The first finding ends the program. Without optimization the vector code would run too slowly,
# and -O1 takes over twice as long as -Og to compile the checks for undefined behaviour.
_COMMON = ["-Og", "-g1", "-DOCTET_UNROLL=", "-fno-sanitize-recover=all", "-Wno-error"]
SANITIZERS = {
    "address": ["-fsanitize=address,undefined,float-cast-overflow", "-D_GLIBCXX_ASSERTIONS"],
    "thread": ["-fsanitize=thread", "-O1"],
}
FAMILIES = sorted({"portable", supported_isas()[-1]})
# The amx family has only products of its own.
_FOLDERS = [*FAMILIES, "avx512_vnni"] if "amx" in FAMILIES else FAMILIES
_PROGRAMS = [Path("tests/core/core_test.cc"), Path("tests/fuzz/allocation_test.cc")]


def build(sanitizer, folder):
    """Returns core_test and allocation_test. The other families are the library's own objects."""
    flags = [*_COMMON, *SANITIZERS[sanitizer]]
    isas = sources(CONFIG["ISA_FOLDERS"][platform.machine()])
    checked = {source: own for source, own in isas.items() if source.parent.name in _FOLDERS}
    units = checked | dict.fromkeys([*_PROGRAMS, *BASELINE], ())
    objects = {source: ROOT / "build/native" / f"{source}.o" for source in isas}
    objects |= compile_all(CXX, {source: [*own, *flags] for source, own in units.items()}, folder)
    mains = {source: objects.pop(source) for source in _PROGRAMS}
    return [
        link(CXX, {source: main} | objects, folder, *flags).rename(folder / f"{source.stem}.run")
        for source, main in mains.items()
    ]
