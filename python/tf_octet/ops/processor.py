"""Writes the source of a typed `Ops` from the `@operator` classes.

python -m tf_octet.ops.processor                             rewrites generated.py
python -m tf_octet.ops.processor --output my_ops.py my.mod   also covers the classes of my.mod
"""

import argparse
import ast
import importlib
import inspect
import json
import pathlib
import sys
import textwrap
from collections.abc import Iterable, Iterator

from tf_octet.ops import registry
from tf_octet.ops.registry import Endpoint, Path

GENERATED = pathlib.Path(__file__).with_name("generated.py")
_HEADER = '''\
"""The typed `Ops`. Written by `python -m tf_octet.ops.processor`: do not edit."""

from __future__ import annotations
'''


def generate(endpoints: Iterable[Endpoint]) -> str:
    """The source of a module that defines `Ops` and a class for each of its groups."""
    factories = [_Factory(endpoint) for endpoint in sorted(endpoints, key=lambda e: e.path)]
    imports = {"_groups": "from tf_octet.ops import groups as _groups"}
    for factory in factories:
        for name, statement in factory.imports():
            if imports.setdefault(name, statement) != statement:
                raise ValueError(
                    f"{factory.endpoint.origin}: `{statement}` clashes with `{imports[name]}`"
                )
    paths = [factory.endpoint.path for factory in factories]
    groups = sorted({path[:depth] for path in paths for depth in range(len(path))})
    head = _HEADER + "\n" + "".join(f"{line}\n" for line in sorted(imports.values()))
    return "\n\n".join([head, *(_group_source(group, groups, factories) for group in groups)])


def _class_name(group: Path) -> str:
    return "".join(part[0].upper() + part[1:] for part in group) + "Ops"


def _group_source(group: Path, groups: list[Path], factories: list["_Factory"]) -> str:
    if group:
        base, summary = "Group", f"The ops under `ops.{'.'.join(group)}`."
    else:
        base, summary = (
            "Root",
            "Builds ops with the settings of a `Scope`. Start at `Ops.create()`.",
        )
    members = [f'"""{summary}"""\n']
    members += [_property_source(child) for child in groups if child and child[:-1] == group]
    members += [factory.source() for factory in factories if factory.endpoint.path[:-1] == group]
    return f"class {_class_name(group)}(_groups.{base}):\n" + _indent("\n".join(members))


def _property_source(group: Path) -> str:
    name = _class_name(group)
    return (
        f"@property\ndef {group[-1]}(self) -> {name}:\n"
        f'    return {name}(self._scope, (*self._path, "{group[-1]}"))\n'
    )


def _indent(text: str) -> str:
    return textwrap.indent(text, "    ")


def _one_per_line(items: Iterable[str]) -> str:
    return "(\n" + _indent("".join(f"{item},\n" for item in items)) + ")"


class _Factory:
    """A `create` function, read from its source so that annotations keep their spelling."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        cls = endpoint.cls
        if "<locals>" in cls.__qualname__:
            raise ValueError(f"{endpoint.origin} is local to a function and cannot be imported")
        self._create = inspect.unwrap(cls.create)
        self._module = sys.modules[self._create.__module__]
        self._tree = ast.parse(inspect.getsource(self._module))
        first_line = self._create.__code__.co_firstlineno  # that of its first decorator
        functions = (node for node in ast.walk(self._tree) if isinstance(node, ast.FunctionDef))
        self._node = min((f for f in functions if f.lineno >= first_line), key=lambda f: f.lineno)
        self._deprecation = getattr(cls.create, "__deprecated__", vars(cls).get("__deprecated__"))

    def imports(self) -> Iterator[tuple[str, str]]:
        """Each global name that the method needs, with the statement that binds it."""
        cls = self.endpoint.cls
        outermost = cls.__qualname__.split(".")[0]
        yield outermost, f"from {cls.__module__} import {outermost}"
        if self._deprecation is not None:
            yield "_deprecated", "from typing_extensions import deprecated as _deprecated"
        parameters, _ = self._parameters()
        signature = ast.parse(f"def f({', '.join(parameters)}){self._returns()}: ...")
        for node in ast.walk(signature):
            if isinstance(node, ast.Name) and node.id in vars(self._module):
                yield node.id, self._import_of(node.id)

    def source(self) -> str:
        """The method, laid out as `ruff format` leaves it."""
        cls = self.endpoint.cls
        parameters, arguments = self._parameters()
        text = inspect.cleandoc(self._create.__doc__ or cls.__doc__ or f"Builds a {cls.__name__}.")
        text = text.replace("\\", "\\\\").replace('"', '\\"') if _needs_escapes(text) else text
        docstring = f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'
        body = f"{docstring}\nreturn {cls.__qualname__}.create{_one_per_line(arguments)}\n"
        head = f"def {self.endpoint.path[-1]}{_one_per_line(parameters)}{self._returns()}:\n"
        if self._deprecation is not None:
            # The class or its factory gives the warning at run time; this is for type checkers.
            head = f"@_deprecated({json.dumps(self._deprecation)}, category=None)\n{head}"
        return head + _indent(body)

    def _parameters(self) -> tuple[list[str], list[str]]:
        """The method's parameters, and the arguments that pass them on to `create`."""
        args = self._node.args
        positional = args.posonlyargs + args.args
        defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
        parameters = ["self", *map(_declare, positional[1:], defaults[1:])]
        arguments = ["self._scope", *(arg.arg for arg in positional[1:])]
        if args.posonlyargs:
            parameters.insert(len(args.posonlyargs), "/")
        if args.vararg:
            parameters.append(f"*{_declare(args.vararg)}")
            arguments.append(f"*{args.vararg.arg}")
        elif args.kwonlyargs:
            parameters.append("*")
        parameters += map(_declare, args.kwonlyargs, args.kw_defaults)
        arguments += [f"{arg.arg}={arg.arg}" for arg in args.kwonlyargs]
        if args.kwarg:
            parameters.append(f"**{_declare(args.kwarg)}")
            arguments.append(f"**{args.kwarg.arg}")
        return parameters, arguments

    def _returns(self) -> str:
        return f" -> {_annotation(self._node.returns)}" if self._node.returns else ""

    def _import_of(self, name: str) -> str:
        """Repeats the module's own absolute import of `name`, or else takes it from the module."""
        for node in self._tree.body:
            if isinstance(node, ast.Import) or (
                isinstance(node, ast.ImportFrom) and not node.level
            ):
                origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return f"{origin}import {ast.unparse(alias)}"
        return f"from {self._module.__name__} import {name}"


def _needs_escapes(docstring: str) -> bool:
    return "\\" in docstring or '"""' in docstring or docstring.endswith('"')


def _string(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _annotation(node: ast.expr) -> str:
    return _string(node) or ast.unparse(node)


def _declare(arg: ast.arg, default: ast.expr | None = None) -> str:
    text = f"{arg.arg}: {_annotation(arg.annotation)}" if arg.annotation else arg.arg
    if default is None:
        return text
    string = _string(default)
    value = ast.unparse(default) if string is None else json.dumps(string, ensure_ascii=False)
    return f"{text} = {value}" if arg.annotation else f"{text}={value}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a typed Ops from the @operator classes.")
    parser.add_argument("modules", nargs="*", help="modules that hold more @operator classes")
    parser.add_argument("--output", type=pathlib.Path, help="the file to write")
    args = parser.parse_args()
    if args.modules and not args.output:
        parser.error("--output is required with modules of your own")
    for module in args.modules:
        importlib.import_module(module)
    (args.output or GENERATED).write_text(generate(registry.endpoints.values()), encoding="utf-8")


if __name__ == "__main__":
    main()
