"""Imports point one way, in the order that docs/internals/architecture.md gives."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "python" / "tf_octet"


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """The modules that `module` imports anywhere, those of other packages included."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


GRAPH = {m: {i for i in imports(m) if i in MODULES} for m in MODULES}


def test_each_part_imports_only_those_after_it():
    text = (ROOT / "docs/internals/architecture.md").read_text()
    order = re.search(r"^cli > .*$", text, re.MULTILINE).group().split(" > ")

    def place(module):
        return order.index([*module.split("."), "__init__"][1])

    assert not [(m, i) for m in GRAPH for i in GRAPH[m] if place(i) < place(m)]


def test_no_modules_import_each_other():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_private_tensorflow_and_keras_are_imported_in_one_place():
    private = ("tensorflow.python", "keras.src", "tf_keras.src")
    users = {m for m in MODULES for i in imports(m) if i.startswith(private)}
    assert users == {"tf_octet._tf_private"}
